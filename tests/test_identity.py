"""What changes a config hash, a grader version and a suite version, and what does not."""

import importlib
import shutil
import sqlite3
import sys
import textwrap
from contextlib import closing

import pytest

import evalledger
from evalledger import InputError

GRADER = '''
    import json
    import re
    from dataclasses import dataclass
    from functools import lru_cache, partial
    from pathlib import Path

    import helpers
    from evalledger import grader

    HERE = Path(__file__).parent
    LIMIT = 3
    BANNED = {"a", "b", "c"}
    PATTERN = re.compile("x+")
    UNUSED = 1

    @dataclass
    class Policy:
        strict: bool = True
        def allows(self, n):
            return n < 100

    def at_least(n):
        return lambda text: len(text) >= n

    long_enough = at_least(1)
    scaled = partial(helpers.scale, by=2)

    @lru_cache
    def words():
        return (HERE / "words.txt").read_text().split()

    @grader
    def check(t, slack=0):
        """Says whether it is fine."""
        import late
        label = f"{t.task.id!r:>{LIMIT}} is {json.dumps(sorted(BANNED))}" "!"
        ok = long_enough(label) and not PATTERN.match(label) and Policy().allows(scaled(slack))
        return ok and helpers.count(t) <= late.MOST and t.output not in words()
'''
HELPERS = """
    def count(t):
        return _size(t.tool_calls)

    def _size(items):
        return len(items)

    def scale(n, by):
        return n * by

    def unrelated():
        return 1
"""


@pytest.fixture
def version(project):
    project.write("rules.py", GRADER)
    project.write("helpers.py", HELPERS)
    project.write("late.py", "MOST = 9")
    project.write("words.txt", "rude\n")
    project.run(lambda t: "hello", name="r")
    return lambda: evalledger.rescore("r", "rules.py:check").grader_version


@pytest.mark.parametrize(
    "edit",
    [
        ("helpers.py", "len(items)", "len(items) + 1"),
        ("rules.py", "LIMIT = 3", "LIMIT = 4"),
        ("rules.py", '"c"}', '"d"}'),
        ("rules.py", "x+", "y+"),
        ("rules.py", "n < 100", "n < 200"),
        ("rules.py", "bool = True", "bool = False"),
        ("rules.py", "at_least(1)", "at_least(2)"),
        ("rules.py", "by=2", "by=3"),
        ("rules.py", "slack=0", "slack=1"),
        ("late.py", "9", "8"),
        ("words.txt", "rude", "hello"),
    ],
)
def test_an_edit_to_anything_that_a_grader_reaches_makes_a_new_version(project, version, edit):
    before = version()

    project.edit(*edit)
    after = version()

    assert after != before
    project.edit(edit[0], edit[2], edit[1])
    assert version() == before


def test_comments_formatting_and_unreached_code_change_nothing(project, version):
    before = version()

    project.edit("rules.py", "LIMIT = 3", "# Why three?\n\nLIMIT = (3)")
    project.edit("rules.py", "Says whether it is fine.", "Reworded.")
    project.edit("rules.py", "UNUSED = 1", "UNUSED = 2")
    project.edit("helpers.py", "return 1", "return 2")
    project.edit("helpers.py", "len(items)", "len(\n        items,\n    )  # all of them")
    for name in ("rules.py", "words.txt"):
        path = project.folder / name
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))

    assert version() == before


def test_another_checkout_path_changes_nothing(project, version, monkeypatch):
    before = version()
    elsewhere = shutil.copytree(project.folder, project.folder.with_name("elsewhere"))
    monkeypatch.chdir(elsewhere)

    again = project.cli("rescore", "r", "--grader", "rules.py:check", "--json")

    assert (again["grader_version"], again["graded"]) == (before, 0)


def test_hashes_are_the_same_on_every_python(project, version):
    """The suite runs on each supported Python against these same values."""
    project.write(
        "a.py",
        '''
        import enum
        from typing import Literal, NamedTuple, Optional
        from evalledger import agent, tool

        class Mode(enum.Enum):
            FAST = 1

        class Pair(NamedTuple):
            a: int = 1

        @tool(effect="read")
        def find(name: str, kind: Literal["a", "b"] = "a", n: Optional[int] = None) -> dict:
            """Find it.

            Quickly.
            """
            return {f"{name:{n or ''}}": Pair().a}

        @agent(model="m", prompt="p", tools=[find], temperature=0.5)
        async def support(trial):
            match trial.input:
                case {"a": [first, *_]}:
                    return first
            return [find(name) for name in ("\\u00e9", "b")], Mode.FAST
        ''',
    )
    project.suite([{"id": "t0", "input": {"b": 1.0, "a": []}, "expected": "é", "tags": ["x"]}])

    report = project.record("a.py:support")

    assert project.trials()[0].failure is None
    assert [version(), report.config_hash, report.suite_version] == [
        "ab03bba74fc8cefe86131d69cd98b6c5",
        "5bbb411bd87036c4a28d31c1bb1a9b0e",
        "8c499f0b4f4b19b04109d62b5b186a92",
    ]


def test_a_verdict_follows_the_word_list(project, version):
    version()
    project.write("words.txt", "hello\n")

    result = evalledger.rescore("r", "rules.py:check")

    assert (result.graded, result.runs[0].pass_rate) == (1, 0)


def test_a_new_file_in_a_folder_that_a_grader_lists_makes_a_new_version(project):
    project.write("banned/a.txt", "rude")
    project.write(
        "g.py",
        """
        from pathlib import Path
        def polite(t):
            return all(p.read_text() != t.output for p in Path("banned").glob("*.txt"))
        """,
    )
    assert project.run(lambda t: "hello", "g.py:polite").pass_rate == 1

    project.write("banned/b.txt", "hello")

    assert evalledger.rescore("latest", "g.py:polite").runs[0].pass_rate == 0


def test_graders_that_share_a_cached_file_both_follow_it(project):
    project.write("words.txt", "rude")
    project.write(
        "g.py",
        """
        _words = None
        def words():
            global _words
            if _words is None:
                _words = open("words.txt").read().split()
            return _words
        def first(t):
            return bool(words())
        def second(t):
            return t.output not in words()
        """,
    )
    assert project.run(lambda t: "hello", ["g.py:first", "g.py:second"]).pass_rate == 1
    assert evalledger.rescore("latest", "g.py:second").graded == 0

    project.write("words.txt", "hello")

    assert evalledger.rescore("latest", "g.py:second").runs[0].pass_rate == 0


def test_a_graders_own_counter_is_no_edit_but_a_change_from_outside_is(project):
    project.run(lambda t: "hello", name="r")
    calls, banned = [], ["rude"]

    def polite(t):
        calls.append(1)
        return t.output not in banned

    assert [evalledger.rescore("r", polite).graded for _ in range(2)] == [1, 0]
    banned.append("hello")
    assert evalledger.rescore("r", polite).runs[0].pass_rate == 0


def test_code_edited_after_its_import_is_not_filed_under_the_new_text(project, monkeypatch):
    project.run(lambda t: "hello", name="r")
    project.write("imported_rule.py", "def rule(t):\n    return True")
    monkeypatch.syspath_prepend(project.folder)
    old = importlib.import_module("imported_rule").rule
    monkeypatch.delitem(sys.modules, "imported_rule")
    project.edit("imported_rule.py", "True", "False")

    assert evalledger.rescore("r", old).runs[0].pass_rate == 1
    assert evalledger.rescore("r", "imported_rule.py:rule").runs[0].pass_rate == 0
    sys.modules.pop("imported_rule")


def test_the_version_of_an_imported_library_counts(project):
    site = project.folder.with_name("site-packages")
    project.write(site / "shiny.py", "def ok():\n    return True")
    project.write(site / "shiny-1.dist-info/METADATA", "Name: shiny\nVersion: 1.0")
    project.write(
        "g.py",
        f"import sys\nsys.path.append({str(site)!r})\nimport shiny\nrule = lambda t: shiny.ok()",
    )
    project.run(lambda t: "", name="r")
    rescore = ["rescore", "r", "--grader", "g.py:rule", "--json"]
    before = project.cli(*rescore)["grader_version"]

    project.edit(site / "shiny-1.dist-info/METADATA", "1.0", "1.1")

    assert project.cli(*rescore)["grader_version"] != before


AGENT = '''
    import logging, os, string
    from pathlib import Path
    import jsonschema
    from evalledger import agent, tool

    log = logging.getLogger(__name__)
    checker = jsonschema.Draft7Validator({"maxLength": 80})
    GREETING = string.Template("Hi $name")

    @tool(effect="read")
    def find(name: str):
        """Find someone."""
        return name

    @agent(model="m-1", prompt="Be kind.", tools=[find], temperature=0.2)
    def support(trial):
        log.info("started")
        with open("trace.log", "a") as trace:
            trace.write("x")
        text = (Path(__file__).parent / "prompts" / "main.txt").read_text()
        checker.validate(text)
        traced = open("trace.log").read()
        return [text, GREETING.substitute(name=find("a")), os.getenv("TONE"), traced]
'''


@pytest.fixture
def config_hash(project):
    project.write("a.py", AGENT)
    project.write("prompts/main.txt", "Answer briefly.")
    return lambda: project.record("a.py:support").config_hash


@pytest.mark.parametrize(
    "edit",
    [
        ("a.py", "m-1", "m-2"),
        ("a.py", "Be kind.", "Be curt."),
        ("a.py", "0.2", "0.3"),
        ("a.py", "Find someone.", "Find anyone."),
        ("a.py", "name: str", "name: str | int"),
        ("a.py", "Hi $name", "Yo $name"),
        ("a.py", "80", "90"),
        ("prompts/main.txt", "briefly", "at length"),
    ],
)
def test_what_shapes_the_agent_changes_its_config_hash(project, config_hash, edit):
    before = config_hash()
    assert project.trials()[0].failure is None
    assert config_hash() == before

    project.edit(*edit)

    assert config_hash() != before


def test_a_setting_read_from_the_environment_counts(config_hash, monkeypatch):
    before = config_hash()

    monkeypatch.setenv("TONE", "curt")

    assert config_hash() != before


def test_a_file_edited_in_mid_run_is_refused(project):
    template = project.write("prompt.txt", "old")

    def editing(trial):
        text = template.read_text()
        evalledger.identity.reads.current_watcher.set(None)  # The edit is someone else's.
        template.write_text("new")
        return text

    with pytest.raises(InputError, match=r"prompt\.txt changed while the agent"):
        project.run(editing)
    assert not evalledger.report("latest").finished


def test_the_suite_version_ignores_format_and_order_but_not_expectations(project):
    def suite_version(name, text):
        project.write(name, text)
        return project.run(lambda t: "", suite=name).suite_version

    as_json = '[{"id": 1, "input": {"a": 1, "b": 2}, "tags": ["x", "y"]}, {"id": 2, "input": "q"}]'
    as_yaml = "- {id: '2', input: q}\n- {tags: [y, x], input: {b: 2, a: 1.0}, id: 1}"

    first = suite_version("s.json", as_json)

    assert suite_version("s.yaml", as_yaml) == first
    for field in ('"expected": 1', '"critical": true', '"cluster": "c"', '"state": {"a": 1}'):
        assert suite_version("s.json", as_json.replace('"q"', f'"q", {field}')) != first


def test_a_file_that_a_grader_looked_for_counts_once_it_exists(project):
    project.write(
        "g.py",
        """
        from pathlib import Path
        def rule(t):
            gold = Path("gold") / t.task.id
            return not gold.exists() or gold.read_text() == t.output
        """,
    )
    assert project.run(lambda t: "hello", "g.py:rule").pass_rate == 1

    project.write("gold/t0", "goodbye")

    assert evalledger.rescore("latest", "g.py:rule").runs[0].pass_rate == 0


HIDDEN_INPUTS = {
    "a file read into a library's object": """
        import configparser
        C = configparser.ConfigParser()
        C.read(HERE / "conf" / "word.ini")
        rule = lambda t: C["a"]["word"] == t.output
    """,
    "a default factory": """
        from collections import defaultdict
        WORDS = defaultdict(lambda: "hello")
        rule = lambda t: WORDS["any"] == t.output
    """,
    "a registered implementation": """
        from functools import singledispatch
        word = singledispatch(lambda value: None)
        word.register(str, lambda value: "hello")
        rule = lambda t: word("") == t.output
    """,
    "a subclass": """
        class Rule: pass
        class Greeting(Rule):
            word = "hello"
        rule = lambda t: all(r.word == t.output for r in Rule.__subclasses__())
    """,
    "an object set up by a call": """
        ENV = jinja2.Environment()
        def set_up(env):
            env.globals["word"] = "hello"
        set_up(ENV)
        rule = lambda t: ENV.from_string("{{ word }}").render() == t.output
    """,
    "an object set through global": """
        def set_up(word):
            global T
            T = jinja2.Template(word)
        set_up("hello")
        rule = lambda t: T.render() == t.output
    """,
    "an object from a star import": """
        from shared_template import *
        rule = lambda t: T.render() == t.output
    """,
    "an object in a closure": """
        def says(template):
            return lambda t: template.render() == t.output
        rule = [says(jinja2.Template("hello"))]
    """,
    "a template that another grader loaded first": """
        ENV = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE / "conf"))
        def first(t):
            return bool(ENV.get_template("word.ini"))
        def second(t):
            return t.output in ENV.get_template("word.ini").render()
        rule = [first, second]
    """,
    "a variable read through a helper": """
        import os
        def setting(name):
            return os.environ[name]
        rule = lambda t: setting("WORD") == t.output
    """,
}


@pytest.mark.parametrize("code", HIDDEN_INPUTS.values(), ids=HIDDEN_INPUTS)
def test_no_stale_verdict_is_served_when_a_less_visible_input_changes(project, monkeypatch, code):
    def pass_rate_with(word):
        opening = "import jinja2, pathlib\nHERE = pathlib.Path(__file__).parent"
        project.write("g.py", opening + textwrap.dedent(code).replace("hello", word))
        project.write("conf/word.ini", f"[a]\nword = {word}")
        project.write("shared_template.py", f"import jinja2\nT = jinja2.Template({word!r})")
        monkeypatch.setenv("WORD", word)
        return evalledger.rescore("latest", "g.py:rule").runs[0].pass_rate

    project.run(lambda t: "hello")

    assert [pass_rate_with("hello"), pass_rate_with("other")] == [1, 0]


def test_the_clock_and_chance_do_not_change_a_config_hash(project):
    project.write(
        "a.py",
        """
        import datetime, time, uuid
        START, SESSION = time.time(), uuid.uuid4().hex
        PROMPT = f"It is {datetime.datetime.now()}. Be kind."
        def agent(trial):
            return [START, SESSION, PROMPT]
        """,
    )
    before = project.run("a.py:agent").config_hash
    assert project.run("a.py:agent").config_hash == before

    project.edit("a.py", "kind", "curt")

    assert project.run("a.py:agent").config_hash != before


def test_a_marker_file_that_picks_a_variant_changes_the_config_hash(project):
    project.write("a.py", "import os\ndef agent(trial):\n    return os.path.exists('BAD')")
    before = project.run("a.py:agent").config_hash

    project.write("BAD", "")

    assert project.run("a.py:agent").config_hash != before


def test_a_database_that_a_grader_queries_is_part_of_its_version(project):
    project.write(
        "g.py",
        """
        import sqlite3
        from contextlib import closing
        def rule(t):
            with closing(sqlite3.connect("allowed.db")) as database:
                return database.execute("pragma user_version").fetchone()[0]
        """,
    )
    project.run(lambda t: "")
    for score in (1, 0):
        with closing(sqlite3.connect("allowed.db")) as database:
            database.execute(f"pragma user_version = {score}")

        assert evalledger.rescore("latest", "g.py:rule").runs[0].pass_rate == score


def test_code_typed_at_a_prompt_records_replays_and_is_versioned(project):
    typed = """
import evalledger
LIMIT = {limit}
@evalledger.tool(effect="read")
def price(): return 3
def support(trial):
    import math
    return math.floor(price()) < LIMIT
def right(t): return t.output
"""

    def run(limit, **options):
        exec(typed.format(limit=limit), names := {"__name__": "__main__"})
        return project.run(names["support"], names["right"], **options)

    first, again, edited = run(5, tools="record"), run(5), run(2)

    assert [each.pass_rate for each in (first, again, edited)] == [1, 1, 0]
    assert first.config_hash == again.config_hash != edited.config_hash
