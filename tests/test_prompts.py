"""Code that is in no module's statements: typed at a prompt or in a notebook, or made by a call."""

import asyncio
import subprocess
import sys
from types import ModuleType

import jinja2
import pytest

import evalledger

VALIDATES = """
def g(t):
    try:
        return bool(M(text=t.output))
    except ValueError:
        return False
"""
SHORT = "\ndef g(t): return len(t.output) < "
# The grader passes with the first value, and fails with the second.
EDITS = {
    "a field's limit": (
        "class M(pydantic.BaseModel):\n    text: str = pydantic.Field(max_length=?)" + VALIDATES,
        (50, 5),
    ),
    "a field's type": ("class M(pydantic.BaseModel):\n    text: ?" + VALIDATES, ("str", "int")),
    "a private constant": ("class M:\n    _N = ?" + SHORT + "M._N", (50, 5)),
    "a default": ("class M(typing.NamedTuple):\n    n: int = ?" + SHORT + "M().n", (50, 5)),
    "a factory": (
        "@dataclass\nclass M:\n    n: int = field(default_factory=lambda: ?)" + SHORT + "M().n",
        (50, 5),
    ),
    "__call__": ("class M:\n    def __call__(self, t): return ?\ng = M()", (True, False)),
    "a getter": ("N = operator.itemgetter(?)" + SHORT + "N([50, 5])", (0, 1)),
    "a dict's method": ("N = {'n': ?}.get" + SHORT + "N('n')", (50, 5)),
    "an option": ("A = argparse.Namespace(n=?)" + SHORT + "A.n", (50, 5)),
    "an ini file": (
        "P = configparser.ConfigParser({'n': ?})" + SHORT + "P.getint('DEFAULT', 'n')",
        (50, 5),
    ),
    "a variable": ("os.environ['LIMIT'] = '?'" + SHORT + "int(os.environ['LIMIT'])", (50, 5)),
    "a template": ("T = jinja2.Template('{{ ? }}')" + SHORT + "int(T.render())", (50, 5)),
}
IMPORTS = """
import argparse, configparser, operator, os, typing, jinja2, pydantic
from dataclasses import dataclass, field
"""


@pytest.fixture
def rescored(project):
    project.run(lambda trial: "hello world", lambda t: True, name="one")

    def rescore(grader):
        result = evalledger.rescore("one", grader)
        return result.graded, result.runs[0].pass_rate

    return rescore


@pytest.mark.parametrize("in_a_notebook", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_with_no_source_gives_fresh_verdicts(rescored, monkeypatch, edit, in_a_notebook):
    monkeypatch.setenv("LIMIT", "")
    (text, (passing, failing)), results = EDITS[edit], []
    monkeypatch.setitem(sys.modules, "typed", module := ModuleType("typed"))
    cells = vars(module).setdefault("_ih", []) if in_a_notebook else []

    for value in (passing, passing, failing):
        cell = IMPORTS + text.replace("?", str(value))
        cells.append(cell)
        exec(cell, vars(module))
        results.append(rescored(module.g))

    is_unseen = edit == "a template" and not in_a_notebook
    assert results == [(1, 1), (1 if is_unseen else 0, 1), (1, 0)]


def test_only_the_options_that_code_uses_are_in_its_version(project, rescored, monkeypatch):
    project.write(
        "g.py",
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--limit", type=int)
        parser.add_argument("--name")
        args = parser.parse_args()
        def short(t): return len(t.output) < args.limit
        """,
    )

    def given(*options):
        monkeypatch.setattr(sys, "argv", ["evals", *options])
        return rescored("g.py:short")

    assert given("--limit=50") == (1, 1)
    assert given("--limit=50", "--name=other") == (0, 1)
    assert given("--limit=5") == (1, 0)


def test_a_grader_of_an_object_that_cannot_be_looked_into_is_cached_only_for_it(rescored):
    def made(limit):
        loader = jinja2.DictLoader({"limit": str(limit)})
        return lambda t: len(t.output) < int(loader.get_source(None, "limit")[0])

    lenient = made(50)

    assert [rescored(each) for each in (lenient, lenient, made(5))] == [(1, 1), (0, 1), (1, 0)]


def test_a_named_grader_sees_an_edit_to_a_module_that_the_caller_has_imported(project, rescored):
    project.write("limits.py", "LIMIT = 50")
    project.write("g.py", "from limits import LIMIT" + SHORT + "LIMIT")
    session = """
import pathlib, sys, evalledger, limits
for limit in (50, 5):
    pathlib.Path("limits.py").write_text(f"LIMIT = {limit}")
    print(evalledger.rescore("one", "g.py:g").runs[0].pass_rate, sys.modules["limits"] is limits)
"""

    printed = subprocess.check_output([sys.executable, "-B", "-c", session], text=True)

    assert printed.split() == ["1.0", "True", "0.0", "False"]


def test_an_async_grader_grades_where_a_loop_is_running(rescored):
    async def patient(t):
        return await asyncio.sleep(0, True)

    async def cell():
        return rescored(patient)

    assert asyncio.run(cell()) == (1, 1)
