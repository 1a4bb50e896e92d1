"""The mistakes of a first day, and what evalledger says to each."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import evalledger
from evalledger import InputError
from evalledger.cli.gate_files import markdown

AGENT = """
from evalledger import tool
SHELF = "a"

@tool(effect="read")
def look(shelf):
    return "found"

def desk(trial):
    return look(SHELF)
"""
SETTINGS = """
[run]
suite = "suite.jsonl"
agent = "desk.py:desk"
graders = ["checks.py:right"]
[gate]
margin = 0.5
"""


def commit(*paths):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in ["init"], ["add", *paths], [*who, "commit", "-m", "Change"]:
        subprocess.run(["git", *command], check=True, capture_output=True)


@pytest.fixture
def desk(project):
    project.write("desk.py", AGENT)
    project.write("checks.py", "def right(t):\n    return t.output == t.task.expected")
    project.write("evalledger.toml", SETTINGS)
    project.suite(12, expected="found")
    return project


def test_what_an_agent_wrote_to_a_file_that_it_left_open_is_not_lost(desk):
    desk.edit("desk.py", 'SHELF = "a"', 'SHELF, log = "a", open("log.txt", "w")')
    desk.edit("desk.py", "    return look", "    log.write('.')\n    return look")

    desk.cli("run", "--tools", "live", cold=True)

    assert Path("log.txt").read_text() == "." * 12


def test_a_baseline_says_until_it_is_committed_that_its_agent_is_not(desk):
    commit("evalledger.toml")
    [note] = evalledger.baseline_promote(tools="record").notes
    commit("desk.py")
    again = evalledger.baseline_promote()

    assert "uncommitted" in note and (again.notes, again.ran) == ([], False)


def test_a_grader_that_looks_for_the_tasks_field_on_the_trajectory_is_told_where_it_is(desk):
    desk.edit("checks.py", "t.task.expected", "t.expected")

    baseline = evalledger.baseline_promote(tools="record")

    assert baseline.report.examples["ungraded"].endswith("Did you mean `task.expected`?")
    assert "Once the grader is fixed" in baseline.notes[0]


def test_a_baselines_bare_name_is_answered_with_its_spelling(desk):
    evalledger.baseline_promote(tools="record")

    with pytest.raises(InputError, match="Did you mean 'baseline:main'"):
        evalledger.report("main")


def test_a_comment_names_the_call_that_left_nothing_to_compare(desk):
    evalledger.baseline_promote(tools="record")
    desk.edit("desk.py", 'SHELF = "a"', 'SHELF = "b"')

    comment = markdown(evalledger.ci())

    assert 'First unreplayable: task t0: look(shelf="b")' in comment
    assert "No task could be compared." in comment and "-k 2" not in comment


def test_a_comment_says_that_it_lists_only_some_regressions(desk):
    evalledger.baseline_promote(tools="record")
    desk.edit("desk.py", "look(SHELF)", "look(SHELF).upper()")

    comment = markdown(evalledger.ci())

    assert "12 regressed" in comment and "Up to 10 of each are listed." in comment


@pytest.mark.parametrize("refused_at", ["t0", "t6"])
def test_a_refused_run_hides_no_task_that_the_baseline_lacks(desk, refused_at):
    late = "tool(lambda: None, name='note', effect='write')()"  # Unknown until it is called.
    writes = f"    if trial.input == {refused_at!r}:\n        {late}\n"
    desk.edit("desk.py", "    return look", f"{writes}    return look")
    commit(".")
    live = {"tools": "live", "allow_live_writes": True}
    evalledger.baseline_promote(**live)
    desk.suite(14, expected="found")
    with pytest.raises(InputError):
        evalledger.run(tools="live", name="refused", concurrency=1)
    desk.edit("desk.py", 'SHELF = "a"', 'SHELF = "b"')

    result = evalledger.ci(**live)

    assert "refused" in [run.name for run in evalledger.runs()]
    assert (result.tasks, "refused" in result.baseline_runs) == (14, refused_at != "t0")


@pytest.mark.parametrize(
    ("columns", "reads", "is_noted"),
    [
        ("Answer,note", "expected", True),
        ("target,note", "metadata['target']", False),
        ("answer,expected", "expected", False),
    ],
)
def test_a_run_that_fails_for_want_of_an_expected_column_says_so(desk, columns, reads, is_noted):
    desk.write("suite.csv", f"id,input,{columns}\na,x,found,other\nb,y,found,other\n")
    desk.edit("checks.py", "expected", reads)

    notes = evalledger.run("suite.csv", tools="live").notes

    assert ["Rename `Answer` to `expected`" in note for note in notes] == [True] * is_noted


def test_a_grader_that_the_settings_still_name_points_to_them(desk):
    desk.edit("checks.py", "def right", "def ok")

    with pytest.raises(InputError, match=r"no 'right'\. Correct the name, in evalledger\.toml"):
        evalledger.run()


def test_adding_a_workflow_lists_what_its_first_run_would_lack(desk):
    lacks = evalledger.init(workflow=True).to_do
    with pytest.raises(InputError, match="Remove it to have it written anew"):
        evalledger.init(workflow=True)
    Path(".github/workflows/evals.yml").unlink()
    desk.write("requirements.txt", "evalledger")
    desk.suite([{"id": "a", "critical": True}, {"id": "b", "tags": ["holdout"]}])

    assert all(
        word in step for word, step in zip(("requirements", "smoke", "seal"), lacks, strict=True)
    )
    assert evalledger.init(workflow=True).to_do == []


@pytest.mark.parametrize(
    ("source", "line"),
    [
        (None, None),
        (
            {"url": "https://example.com/e.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "evalledger @ git+https://example.com/e.git@abc",
        ),
        (
            {"url": "ssh://git@example.com/e.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "evalledger @ git+ssh://git@example.com/e.git@abc",
        ),
        ({"url": "file:///home/me/e.whl", "archive_info": {}}, None),
        ({"url": "https://example.com/e.whl?private_token=hush", "archive_info": {}}, None),
        ({"url": "https://hush@example.com/e.whl", "archive_info": {}}, None),
        ({"url": "https://git:hush@example.com/e.whl", "archive_info": {}}, None),
    ],
)
def test_a_new_projects_workflow_installs_evalledger_from_where_this_one_came(
    project, monkeypatch, source, line
):
    installed = SimpleNamespace(read_text=lambda _: source and json.dumps(source))
    monkeypatch.setattr("evalledger.api.workflows.distribution", lambda _: installed)

    made, listed = evalledger.init(workflow=True), Path("requirements.txt")

    assert (listed.read_text().strip() if listed.exists() else None) == line
    assert bool(made.to_do) == (line is None) and "hush" not in str(made.to_do)
