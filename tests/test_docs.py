"""The manual's examples run, its links lead somewhere, and its generated page is current.

docs/development.md says how each kind of example is read.
"""

import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from evalledger.api.settings import read_settings
from evalledger.cli.main import cli
from evalledger.cli.reference import page

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
# Their commands run in this process, which spares each of them the import of litellm.
WITH_MODELS = ("docs/agents.md", "docs/judges.md")
# A diagram, the synopses of the reference, and the benchmarks' command lines.
NO_EXAMPLES = {("docs/architecture.md", "text"), ("docs/commands.md", ""), ("docs/speed.md", "sh")}
PROGRAMS = {
    "python": [sys.executable],
    "pytest": [sys.executable, "-m", "pytest"],
    "git": ["git", "-c", "user.name=Reader", "-c", "user.email=reader@example.com"],
}
EXAMPLE = re.compile(
    r"(?:`(?P<file>[\w.]+)`:\n\n)?(?:<!-- (?P<mark>[^\n]*) -->\n)?"
    r"^```(?P<language>\w*)\n(?P<text>.*?)^```",
    re.S | re.M,
)


class Example(NamedTuple):
    language: str
    text: str
    file: str | None
    mark: str | None


def examples(name):
    for found in EXAMPLE.finditer(PAGES[name]):
        language, text = found["language"], found["text"]
        comment = re.match(r"# ([\w.]+\.\w+)\n", text)
        file = comment[1] if comment else found["file"] if language in ("jsonl", "csv") else None
        if (name, language) not in NO_EXAMPLES:
            yield Example(language, text, file, found["mark"])


def scripted_model(body):
    """The ready agent's model looks its answer up, and a judge passes what was refunded."""
    last = body["messages"][-1]["content"]
    if body.get("tools"):
        return "Paris" if "Paris" in str(last) else [("capital_of", {"country": "France"})]
    if '"tie"' in json.dumps(body["messages"][0]).replace("\\", ""):
        verdict = "tie"
    else:
        verdict = "pass" if "I have refunded" in str(last) else "fail"
    return json.dumps({"reason": "As the rubric says.", "verdict": verdict, "confidence": 0.9})


def fill_in(sheet):
    with open(sheet, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with open(sheet, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {"label": "pass" if "I have refunded" in str(row) else "fail"})


def other_program(*args):
    done = subprocess.run(args, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def command(project, line, in_process):
    program, *args = shlex.split(line, comments=True)
    code = int(stated[1]) if (stated := re.search(r"# exit (\d)", line)) else 0
    if program != "evalledger":
        return other_program(*PROGRAMS[program], *args)
    if args[0] == "label" and "--import" in args:
        fill_in(args[-1])
    if not in_process:
        return project.cli(*args, code=code)
    done = CliRunner().invoke(cli, args, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.stdout


def converse(project, text, in_process):
    for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
        line, *shown = step.splitlines()
        printed = command(project, line, in_process)
        for expected in shown:
            pattern = ".*".join(map(re.escape, expected.split("...")))
            assert re.search(f"^{pattern}$", printed, re.M), f"{expected}\nis not in\n{printed}"


def edit(project, diff):
    edits = re.findall(r"--- (.+)\n-(.+)\n\+(.+)\n", diff)
    assert len(edits) * 3 == len(diff.splitlines())
    for file, old, new in edits:
        project.edit(file, old, new)


def follow(project, name, mark=None):
    """Do as the page says, in its examples with this mark."""
    chosen = [example for example in examples(name) if example.mark == mark]
    assert chosen
    for place, (language, text, file, _) in enumerate(chosen, 1):
        if language == "toml":
            read_settings(project.write(file or "../fragment.toml", text))
        elif file:
            project.write(file, text)
            use = rf"{re.escape(file)}|import {Path(file).stem}\b"
            assert any(re.search(use, later.text) for later in chosen[place:]), f"{file} is unused"
        elif language == "console":
            converse(project, text, name in WITH_MODELS)
        elif language == "diff":
            edit(project, text)
        elif language == "python":
            exec(text, {})
        else:
            assert language == "json", f"Nothing runs this example:\n{text}"
            stored, value = project.stored_bytes(), json.loads(text)
            spellings = (json.dumps(value, separators=",:", sort_keys=s) for s in (False, True))
            assert any(spelling.encode() in stored for spelling in spellings), text


@pytest.mark.local_store  # The pages are about a project's own ledger.
@pytest.mark.parametrize("name", [name for name in PAGES if any(examples(name))])
def test_a_pages_examples_work_in_order(project, provider, name):
    provider.reply = scripted_model

    follow(project, name)

    assert bool(provider.requests) == (name in WITH_MODELS)


def test_few_examples_are_left_to_other_tests_or_to_none():
    marked = [(name, each.mark) for name in PAGES for each in examples(name) if each.mark]

    assert marked == [
        ("README.md", "not run: .ci/installs installs a wheel and a git URL"),
        ("docs/drift.md", "not run: it downloads a model"),
        *[("docs/drift.md", "run by tests/test_production_traces.py")] * 3,
        ("docs/scaling.md", "not run: it needs a Ray cluster"),
        *[("docs/teams.md", "run by tests/test_teams.py")] * 7,
    ]


def test_the_command_reference_is_current():
    assert PAGES["docs/commands.md"] == "\n".join(page()) + "\n"


def anchors(path):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.+)", EXAMPLE.sub("", path.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    links = [
        ((ROOT / name).parent / (file or Path(name).name), anchor)
        for name, text in PAGES.items()
        for file, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", text)
    ]

    assert len(links) > 100
    assert [(p, a) for p, a in links if not p.exists() or (a and a not in anchors(p))] == []


def test_the_readmes_table_has_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES["README.md"], re.M)

    assert sorted(listed) == sorted(set(PAGES) - {"README.md"})
