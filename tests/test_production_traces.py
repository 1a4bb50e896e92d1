"""`suite add-trace`."""

import json
import re
from pathlib import Path

import pytest
import test_docs

import evalledger
from evalledger import InputError

pytestmark = pytest.mark.usefixtures("scrub_model")

AGENT = """
    import re
    from evalledger import agent, tool

    @tool(effect="read")
    def get_user(user_id: str) -> dict:
        open("called", "w").close()
        return {"error": "no such user"}

    @agent(tools=[get_user])
    def support(trial):
        user_id = re.search(r"\\w+_\\d+", trial.user.say("Who are you?"))[0]
        return get_user(user_id)["email"]
"""
ASKED = "my parcel never came and nobody answers the phone, so please find out where it is now"
REAL = re.compile(rb"(?i)(?<![a-z])(priya|raghavan)|48213|sk-ant-api03-a")


def trace(number, asked=ASKED, reward=0, user="priya_raghavan_48213"):
    call = {"function": {"name": "get_user", "arguments": json.dumps({"user_id": user})}}
    messages = [
        {"role": "user", "content": asked},
        {"role": "assistant", "content": "Who are you?"},
        {"role": "user", "content": f"I am {user}."},
        {"role": "user", "content": "My key is sk-ant-api03-" + "aB3x" * 12},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": json.dumps({"email": f"{user}@acme.com"})},
    ]
    return {"task_id": number, "reward": reward, "info": {}, "traj": messages}


@pytest.fixture
def desk(project):
    project.write("a.py", AGENT)
    project.write("evalledger.toml", '[run]\nsuite = "suite.jsonl"\nagent = "a.py:support"')
    traces = [trace("priya_raghavan_48213"), trace(1, "thanks", reward=1), trace(2, f"{ASKED} ok")]
    project.write("traces.json", json.dumps(traces))
    return project


def test_the_documented_path_leads_from_a_real_failure_to_a_task_that_replays(project, shared_data):
    source = shared_data / "tau-bench-airline" / "gpt-4o-airline.json"
    Path(source.name).symlink_to(source)
    [real] = [t for t in json.loads(source.read_text()) if (t["task_id"], t["trial"]) == (47, 2)]
    user = json.loads(next(m["content"] for m in real["traj"] if m["role"] == "tool"))
    people = [user["name"] | {"dob": user["dob"]}, *user["saved_passengers"]]
    details = [
        *(value for person in people for value in person.values()),
        *(user["address"][part] for part in ("address1", "address2", "zip")),
        *(name.rpartition("_")[2] for name in user["payment_methods"]),
        *(user["email"], real["info"]["task"]["user_id"]),
    ]

    test_docs.follow(project, "docs/drift.md", "run by tests/test_production_traces.py")

    report = evalledger.report("replayed")
    assert (report.trials, report.tool_calls, report.unreplayable, report.pass_rate) == (1, 3, 0, 0)
    suite = Path("suite.jsonl").read_bytes()
    [trial] = project.trials("replayed", json.loads(suite)["id"])
    assert trial.output.startswith("It is cancelled, ")
    # Compressed bytes hold any short word by chance, so a word is sought between plain characters.
    stored = project.stored_bytes() + suite
    for value in details:
        sought = rb'(?i)[ "_.]%b[ "_.,@!\\]' % re.escape(value).encode()
        assert not re.search(sought, stored), value
    assert all(name.encode() in stored for name in user["reservations"])
    assert evalledger.report("latest").pass_rate == 0


def test_failed_traces_are_added_once_less_near_duplicates_and_nothing_real_is_kept(desk):
    preview = evalledger.suite_add_trace("traces.json", dry_run=True)
    assert not desk.store.exists() and not Path("suite.jsonl").exists()

    added = evalledger.suite_add_trace("traces.json")
    suite, events = Path("suite.jsonl").read_bytes(), evalledger.verify().events
    again = evalledger.suite_add_trace("traces.json")

    assert preview.added == added.added == again.known and len(added.added) == 1
    assert [m.into for m in preview.merged] == added.added and not again.added
    assert (Path("suite.jsonl").read_bytes(), evalledger.verify().events) == (suite, events)
    assert not REAL.search(desk.stored_bytes() + suite + repr([preview, added, again]).encode())
    assert (json.loads(suite)["source"], json.loads(suite)["input"]) == ("production", ASKED)


def test_the_task_replays_in_every_tool_mode_and_again_after_its_tool_changes(desk):
    added = evalledger.suite_add_trace("traces.json", ids=["2"])
    [made] = added.tasks
    email = re.search(r"\w+_\d+", made.task.user[0])[0] + "@"

    for tools in ("record", "live", "replay"):
        desk.run("a.py:support", tools=tools)
        assert desk.outputs(task=made.task.id)[0].startswith(email)
    desk.edit("a.py", "no such user", "nobody")
    assert desk.run("a.py:support").unreplayable == 1
    evalledger.recordings_import(added.run)

    assert (last := desk.run("a.py:support")).unreplayable == 0 and not Path("called").exists()
    assert evalledger.suite_add_trace("traces.json", ids=["1"]).run
    assert evalledger.report("latest").run == last.run


def test_a_stored_run_gives_its_failed_traces_but_never_a_sealed_one(desk):
    evalledger.import_run("traces.json", "week")
    assert len(evalledger.suite_add_trace("week", keep_duplicates=True).added) == 2
    assert not REAL.search(Path("suite.jsonl").read_bytes())

    desk.write("b.py", "def echo(trial):\n    raise ValueError")
    tasks = [{"id": "open"}, {"id": "hidden", "tags": ["holdout"]}]
    desk.run("b.py:echo", suite=desk.suite(tasks, "other.jsonl"), name="both")

    assert [t.task.input for t in evalledger.suite_add_trace("both").tasks] == ["open"]
    with pytest.raises(InputError, match="No open trace"):
        evalledger.suite_add_trace("both", ids=["hidden"])


def test_refusals_give_the_next_step_and_write_nothing(desk, monkeypatch):
    def refusal(source="traces.json", **options):
        with pytest.raises(InputError) as error:
            evalledger.suite_add_trace(source, **options)
        return str(error.value)

    desk.write("passed.json", json.dumps([trace(1, reward=1)]))
    desk.write("broken.json", json.dumps([trace(1, reward="priya_raghavan_48213")]))
    desk.write("b.py", "def other(trial):\n    pass")

    assert "--all" in refusal("passed.json")
    assert "not a score" in (why := refusal("broken.json")) and not REAL.search(why.encode())
    assert "get_user, which is no Python tool" in refusal(agent="b.py:other")
    monkeypatch.setenv("EVALLEDGER_SCRUB_MODEL", "absent")
    step = re.search(r"hf download .*(?= --local-dir absent)", refusal())[0]
    assert step in (test_docs.ROOT / "docs/drift.md").read_text()
    assert not desk.store.exists() and not Path("suite.jsonl").exists()
