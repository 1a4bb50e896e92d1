import gzip
import json
import random
from itertools import combinations, pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalledger
from evalledger import InputError, Task
from evalledger.harness.leaks import Scanner
from evalledger.harness.similarity import THRESHOLD, redundant, related
from evalledger.harness.suite_edits import CANARY, edited, new_canary
from evalledger.harness.suites import read_suite

ASK = "Hello, I would like to move my flight to Denver from Monday to Friday, and keep my seat"
FILES = {
    "s.jsonl": '{"id": "a", "input": "one}"}\n\n{"ID": "b",\n "input": "two", "own": "x"}',
    "s.json": '{"name": "mine", "tasks": [{"id": "a", "input": "one}"}, '
    '{"id": "b", "input": "two", "own": "x"}]}',
    "s.yaml": "# mine\ntasks:\n  - id: a\n    input: one}\n  # why\n  -\n    id: b  # keep\n"
    "    input: two\n    own: x\nname: last\n",
    "s.yml": "id: a\ninput: one}\n---\nid: b  # keep\ninput: two\nown: x\n",
    "s.csv": "\ufeffmine\r\nID;Input;own\r\na;one};\r\n\r\nb;two;x\r\n",
    "s.tsv": "id\tinput\town\na\tone}\t\nb\ttwo\tx\n",
}
NEW = Task(
    "c",
    {"text": 'no; "1e3"\né', "n": [1.5, None]},
    expected="012",
    tags=["t"],
    critical=True,
    source="production",
    user=["yes"],
    metadata={"a key": "on"},
)


@pytest.mark.parametrize("name", FILES)
def test_a_suite_is_changed_in_its_own_format_and_gets_a_canary(project, name):
    path = Path(name)
    path.write_bytes(FILES[name].encode())
    a, b = read_suite(path)

    assert evalledger.suite_add([NEW], name).added == ["c"]
    assert read_suite(path) == [a, b, NEW]

    path.write_bytes(edited(path, [], {"a"}, CANARY.search(path.read_text())[0]))
    text = path.read_bytes().decode()
    assert read_suite(path) == [b, NEW] and len(set(CANARY.findall(text))) == 1
    assert all(
        kept in text
        for kept in ("mine", "# keep", "# why", "last", "\ufeff", "ID;")
        if kept in FILES[name]
    )
    again = evalledger.suite_add([NEW], name)
    assert (again.known, path.read_bytes().decode()) == (["c"], text)


@pytest.mark.parametrize("name", FILES)
def test_a_new_suite_can_be_started_in_any_format(project, name):
    evalledger.suite_add([NEW], name)

    assert read_suite(Path(name)) == [NEW] and evalledger.suite_check(name).ok


values = st.recursive(
    st.text() | st.integers() | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@given(value=values, name=st.sampled_from(list(FILES)))
def test_a_task_is_added_whole_or_not_at_all(tmp_path_factory, value, name):
    path, task = tmp_path_factory.mktemp("s") / name, Task("new", [value], expected=value)
    try:
        path.write_bytes(edited(path, [task], (), new_canary()))
    except InputError:
        assert name not in ("s.jsonl", "s.json")
    else:
        assert read_suite(path) == [task]


@pytest.mark.parametrize(
    ("name", "text", "task", "cause"),
    [
        ("s.csv", "id,input\na,one\n", Task("n", "=HYPERLINK(1)"), "as a formula"),
        ("s.csv", "id,input\na,one\n", Task("n", "\uff1dHYPERLINK(1)"), "as a formula"),
        ("s.csv", "id,input\na,one\n", Task("n", 42), "Move to JSONL"),
        ("s.jsonl", '{"id": "a", "input": "one"}', Task("a", "x"), "another task with the id"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_and_the_file_stays(project, name, text, task, cause):
    project.write(name, text)

    with pytest.raises(InputError, match=cause):
        evalledger.suite_add([task], name)

    assert Path(name).read_text() == text


def test_a_canary_changes_no_version_and_reaches_no_task(project):
    project.suite(3)
    before = evalledger.suite_check("suite.jsonl")

    after = evalledger.suite_check("suite.jsonl", fix=True)

    assert (before.ok, after.ok, before.suite_version) == (False, True, after.suite_version)
    assert Path("suite.jsonl").read_text().count(after.canary) == 3
    assert read_suite(Path("suite.jsonl"))[0] == Task("t0", "t0")


def test_check_finds_a_credential_and_an_unknown_source(project):
    key = "sk-ant-api03-" + "x1Y2" * 12
    project.suite(
        [{"id": "a", "input": key, "source": "Zendesk"}, {"id": "b", "source": "PRODUCTION"}]
    )

    said = project.cli("suite", "check", "suite.jsonl", code=1)

    assert "A credential is in a" in said and "1 Zendesk, 1 production" in said and key not in said


def test_near_duplicates_are_merged_after_a_preview(project):
    project.suite([{"id": "kept", "input": ASK}])
    new = [
        {"id": "same", "input": ASK.upper().replace("HELLO,", "Hi!")},
        {"id": "other result", "input": ASK, "expected": "refused"},
        {"id": "other state", "input": ASK, "state": {"seats": 0}},
        {"id": "other", "input": "Hello, I would like to cancel my flight to Denver"},
    ]
    project.suite(new, "new.jsonl")

    said = project.cli("suite", "add", "new.jsonl", "--suite", "suite.jsonl", "--dry-run")
    assert "Would add 3 tasks" in said and "same is 88% like kept" in said and ASK in said
    assert len(read_suite(Path("suite.jsonl"))) == 1

    evalledger.suite_add("new.jsonl", "suite.jsonl", keep_duplicates=True, source="production")
    assert [m.task_id for m in evalledger.suite_merge("suite.jsonl").merged] == ["same"]
    evalledger.suite_merge("suite.jsonl", apply=True)
    assert len(read_suite(Path("suite.jsonl"))) == 4
    assert [(t.id, t.source) for t in read_suite(Path("suite.retired.jsonl"))] == [
        ("same", "production")
    ]


def test_a_shared_template_or_a_sign_makes_no_duplicates():
    template = [Task(f"t{n}", f"{ASK * 5} Question: what is {n} squared?") for n in range(6)]

    assert redundant(template) == {}
    assert list(redundant([*template, Task("copy", template[2].input)])) == [6]
    assert redundant([Task("a", "what is 2+2"), Task("b", "what is 2-2")]) == {}
    assert list(
        redundant(
            [
                Task("a", "请把我的航班改到下周五上午十点"),
                Task("b", "请把我的航班改到下周五上午十点吧"),
            ]
        )
    ) == [1]


def test_several_templates_make_no_duplicates_and_no_leaks():
    templates = [" ".join(f"t{t}w{n}" for n in range(60)) for t in range(4)]
    tasks = [Task(f"t{n}", f"{templates[n % 4]} What is {n} squared?") for n in range(200)]
    again = Task("again", tasks[7].input.replace("t3w20", "please"))

    assert [pair[:2] for pair in redundant([*tasks, again]).values()] == [(7, 200)]
    assert len(related(tasks)) == 200
    assert Scanner(tasks, []).scan([(1, templates[0])]) == []
    assert [hit.task.id for hit in Scanner(tasks, []).scan([(1, tasks[7].input)])] == ["t7"]


def test_a_task_is_merged_only_into_one_that_stays_and_serves_the_same_purpose():
    words = [f"w{n}" for n in range(40)]
    drifting = [Task(str(n), " ".join(words[n : n + 30])) for n in (0, 3, 6)]
    others = [
        Task("plain", {"refund": ASK}),
        Task("field", {"cancel": ASK}),
        Task("smoke", {"refund": ASK}, tags=["smoke"]),
        Task("rubric", {"refund": ASK}, metadata={"rubric": "Refuses."}),
        Task("traced", {"refund": ASK}, metadata={"origin": "a log"}),
    ]

    assert (list(redundant(drifting)), list(redundant(others))) == ([1], [4])


def test_the_index_finds_every_pair_that_comparing_all_would():
    chance, texts = random.Random(1), []
    for n in range(150):
        words = list(chance.choice(texts)) if n % 3 else chance.choices(range(400), k=20)
        words[chance.randrange(20)] = chance.randrange(400)
        texts.append(words)
    terms = [{*words, *pairwise(words)} for words in texts]
    groups = related([Task(str(n), " ".join(map(str, words))) for n, words in enumerate(texts)])
    group_of = {int(task.id): place for place, group in enumerate(groups) for task in group}

    alike = [
        (a, b)
        for a, b in combinations(range(150), 2)
        if len(terms[a] & terms[b]) >= THRESHOLD * len(terms[a] | terms[b])
    ]

    assert len(alike) > 90 and len(groups) >= 50
    assert all(group_of[a] == group_of[b] for a, b in alike)


def test_the_two_retail_tasks_with_one_content_are_found(project, shared_data):
    [path] = (shared_data / "tau-bench-retail-versions").glob("tool-calling-none*")
    rows = json.loads(path.read_text())
    tasks = [Task(str(r["task_id"]), r["info"]["task"]["instruction"]) for r in rows]

    assert any({"93", "95"} <= {task.id for task in group} for group in related(tasks))


AGENT = """
    from evalledger import agent, grader
    SOLVES = {0}
    @agent(prompt="Be brief.")
    def helper(trial):
        return trial.task_id in SOLVES
    @grader
    def solved(t):
        return t.output
"""
SETTINGS = '[run]\nsuite = "suite.jsonl"\nagent = "evals.py:helper"\ngraders = ["evals.py:solved"]'


def run_version(project, *solves, **options):
    project.write("evalledger.toml", SETTINGS)
    project.write("evals.py", AGENT.format(list(solves)))
    return evalledger.run(**options)


def test_versions_are_listed_and_diffed(project):
    project.suite([{"id": "a"}, {"id": "b", "expected": "yes"}, {"id": "c"}])
    first = run_version(project, name="first").suite_version
    project.suite([{"id": "a"}, {"id": "b", "expected": "no"}, {"id": "d", "source": "production"}])

    now, then = evalledger.suite_list().versions
    diff = evalledger.suite_diff()

    assert (now.file, now.runs, now.sources) == ("suite.jsonl", [], {"curated": 2, "production": 1})
    assert (then.suite_version, then.runs) == (first, ["first"])
    assert (diff.added, diff.removed, diff.changed) == (["d"], ["c"], {"b": ["expected"]})
    assert "-yes\n  +no" in project.cli("suite", "diff", first[:8])
    assert [task.id for task in evalledger.suite_list("first").tasks] == ["a", "b", "c"]
    assert run_version(project).suite_version == now.suite_version
    with pytest.raises(InputError, match="no file, no run"):
        evalledger.suite_diff("nothing")


def test_tasks_that_every_recent_version_solves_are_retired_on_request(project):
    tasks = [{"id": name} for name in ("easy", "hard", "flaky", "learnt", "edited")]
    tasks.append({"id": "vital", "critical": True})
    project.suite(tasks)
    always = ("easy", "edited", "vital")
    run_version(project, *always)
    run_version(project, *always, "learnt")
    run_version(project, *always, "learnt")
    with pytest.raises(InputError, match="2 versions of the agent"):
        evalledger.suite_retire()
    run_version(project, *always, "learnt", "flaky")
    project.suite([task | {"input": "new"} if task["id"] == "edited" else task for task in tasks])
    run_version(project, "learnt", *always)

    found = evalledger.suite_retire()

    assert (found.solved, found.kept, found.unsolved) == (["easy"], ["vital"], ["hard"])
    assert (found.too_new, found.versions, found.moved_to) == (["edited"], 4, None)
    assert "now in suite.retired.jsonl" in project.cli("suite", "retire", "--last", "3", "--apply")
    assert [t.id for t in read_suite(Path("suite.retired.jsonl"))] == ["easy", "learnt"]
    assert len(read_suite(Path("suite.jsonl"))) == 4


def test_scan_finds_the_canary_and_copied_text_however_it_is_wrapped(project):
    secret = "Is a café voucher from last winter still good for two people at the Oslo lounge?"
    tasks = [{"id": "move", "input": {"message": ASK}}, {"id": "short"}]
    project.suite([*tasks, {"id": "hidden", "input": secret, "tags": ["holdout"]}])
    run_version(project)
    canary = evalledger.suite_check(fix=True).canary
    evalledger.suite_seal(share=0)
    project.write("prompts/innocent.txt", "Hello, I would like to move my sofa.")
    project.write(".venv/pyvenv.cfg", ASK)
    Path("logo.png").write_bytes(b"\x89PNG\0")
    clean = evalledger.suite_scan()
    assert (clean.ok, clean.searchable, clean.skipped) == (True, 2, {"not UTF-8 text": 1})

    project.write("prompts/shots.md", "Example:\n\n> " + ASK.upper().replace(" FROM", "\n> FROM"))
    with gzip.open("train.jsonl.gz", "wt") as file:
        file.write("{}\n" + json.dumps({"text": "Q:\n" + secret, "from": canary}))
    project.write("words.txt", ASK[::-1])
    project.edit("evals.py", '"Be brief."', 'open("words.txt").read()[::-1]')

    assert [(x.where, x.line, x.kind, x.task_id) for x in evalledger.suite_scan().leaks] == [
        ("the agent's prompt", 1, "task", "move"),
        ("train.jsonl.gz", 2, "canary", None),
        ("train.jsonl.gz", 2, "sealed task", None),
        ("prompts/shots.md", 3, "task", "move"),
    ]
    assert "hidden" not in project.cli("suite", "scan", "train.jsonl.gz", code=1)
    with pytest.raises(InputError, match="Cannot be read"):
        evalledger.suite_scan("typo")
