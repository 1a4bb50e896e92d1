"""What is part of a command's identity."""

import pytest
from providers import KEY

from evalledger import InputError
from evalledger.identity.programs import Program
from evalledger.ledger.definitions import Definition


def identity(folder, *command, variables=None, **options):
    return Definition(Program(command, folder, folder, variables or {}, **options).parts)


def spellings(folder, name, value):
    flag = "--" + name.lower().replace("_", "-")
    return [
        identity(folder, "run", variables={name: value}),
        identity(folder, "run", flag, value),
        identity(folder, "run", f"{flag}={value}"),
        identity(folder, "run", f"--env={name}={value}"),
    ]


@pytest.mark.parametrize(
    ("name", "one", "other", "counts"),
    [
        ("PROMPT_KEY", "greeting-v1", "greeting-v2", True),
        ("STOP_TOKEN", "END1", "END2", True),
        ("TENANT_KEY", "AcmeWestEurope2024", "AcmeEastEurope2024", True),
        ("SECRET_NAME", "staging-db", "production-db", True),
        ("DB_PASSWORD", "swordfish", "hunter2", False),
        ("SHOP_AUTH_TOKEN", "swordfish", "hunter2", False),
        ("SHOP_KEY", KEY, KEY + "2", False),
        ("SHOP_KEY", "from-the-environment", "rotated-in-the-environment", False),
        ("SHOP_KEY", "9f8e7d6c5b4a39281706f5e4d3c2b1a0", "xK3vQ9mZp2LrT7wYb4Nc", False),
    ],
)
def test_only_a_credential_is_left_out_and_no_doubtful_text_is_kept(
    tmp_path, monkeypatch, name, one, other, counts
):
    monkeypatch.setenv("OLD_TOKEN", "from-the-environment")
    monkeypatch.setenv("NEW_TOKEN", "rotated-in-the-environment")

    for a, b in zip(spellings(tmp_path, name, one), spellings(tmp_path, name, other), strict=True):
        assert (a.hash != b.hash) == counts and one not in str(a)


def test_a_random_value_under_an_ordinary_name_counts(tmp_path):
    one, other = (identity(tmp_path, "run", "--commit", digit * 40) for digit in "ab")

    assert one.hash != other.hash


def files_of(project, command, **options):
    root = project.folder.resolve()
    program = Program(command.split(), root, root, {}, **options)
    return {path.relative_to(root).as_posix() for path in program.files}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("node agent", {"agent/index.js": 'require("./lib")', "agent/lib.js": ""}),
        ("node agent", {"agent/package.json": '{"main": "src/go"}', "agent/src/go.js": ""}),
        ("node agent", {"agent.js": ""}),
        ("python agent", {"agent/__main__.py": ""}),
    ],
)
def test_a_named_folder_counts_by_its_entry_point(project, command, files):
    for name, text in (files | {"agent/other.js": ""}).items():
        project.write(name, text)

    assert files_of(project, command) == set(files)


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("a.js", 'join(__dirname, "..", "data", "rules.md"); read(`${__dirname}/prompt.txt`)'),
        ("a.py", 'HERE.parent / "data" / "rules.md"; f"{HERE}/prompt.txt"  # "other.txt"'),
        ("a.sh", 'cat "$(dirname "$0")/prompt.txt" $ROOT/data/rules.md'),
    ],
)
def test_the_project_files_that_an_agents_script_names_count(project, script, text):
    script, read = f"agent/{script}", {"agent/prompt.txt", "data/rules.md"}
    for name in (*read, "agent/other.txt", ".env", "run.log", "../beyond.txt"):
        project.write(name, "")
    project.write(script, f'{text}\nuse(".env", "run.log", "../beyond.txt", "{"long" * 99}")')

    assert files_of(project, f"run {script}", with_data=True, outside=["run.log"]) == {
        script,
        *read,
    }
    assert files_of(project, f"run {script}") == {script}


def test_a_named_file_that_the_agent_writes_must_be_declared(project):
    project.write("agent.sh", 'echo ran >> "$(dirname "$0")/run.log"')
    project.write("run.log", "")
    project.write("a.py", 'import evalledger\nsupport = evalledger.command_agent("sh agent.sh")')
    with pytest.raises(InputError, match=r"add outside=\['run.log'\]"):
        project.run("a.py:support")

    project.edit("a.py", 'agent.sh"', 'agent.sh", outside=["run.log"]')

    assert project.run("a.py:support").finished
