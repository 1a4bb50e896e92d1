"""The installed command on public tau-bench results, against their published figures."""

import json

import pytest
from pytest import approx

import evalledger

RETAIL = {
    "plain": "tool-calling-none-*.json",
    "preconditions": "tool-calling-with-*.json",
    "assertions": "assertions-*.json",
}


@pytest.fixture
def retail(project, shared_data):
    for name, pattern in RETAIL.items():
        [file] = (shared_data / "tau-bench-retail-versions").glob(pattern)
        evalledger.import_run(file, name)
    return project


def test_the_airline_results_give_the_published_figures(project, shared_data):
    command = ["import", shared_data / "tau-bench-airline", "--name", "airline", "--json"]
    imported = project.cli(*command)

    report = project.cli("report", "airline", "--json")

    assert (imported["trials"], imported["tool_calls"]) == (200, 1164)
    assert list(report["pass_hat_k"].values()) == approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert (report["se"], report["config_hash"]) == (approx(0.0522, abs=5e-5), None)
    assert project.cli(*command)["added"] is False


def test_the_retail_versions_compare_as_published_and_do_not_ship(retail):
    result = retail.cli("compare", "plain", "preconditions", "--json")

    assert (result["delta"], result["se"]) == approx((-0.030, 0.0502), abs=5e-5)
    assert result["fixed"] == "3 12 21 32 34 47 55 63 80 82 98".split()  # noqa: SIM905
    assert (len(result["regressed"]), result["tasks"]) == (14, 100)
    retail.cli("gate", "plain", "preconditions", "--margin", "0.02", code=3)


def test_the_version_with_34_errors_is_blocked_and_the_errors_are_counted(retail):
    result = evalledger.gate("plain", "assertions")

    assert (result.tasks, result.b.errored, result.decision) == (66, 34, "block")
    assert (result.delta, result.worst_case.delta) == approx((-0.197, -0.38), abs=5e-4)


def test_a_new_rule_rescores_history_and_explain_puts_the_change_on_it(retail):
    retail.write("limits.py", "def allowed():\n    return 4")
    retail.write(
        "graders.py",
        """
        from limits import allowed
        def few_lookups(t):
            return sum(c.name == "get_order_details" for c in t.tool_calls) <= allowed()
        """,
    )
    rescore = ["rescore", "plain", "preconditions", "--grader", "graders.py:few_lookups", "--json"]

    first, second = retail.cli(*rescore), retail.cli(*rescore)
    retail.edit("limits.py", "4", "2")
    third = retail.cli(*rescore)
    versions = [f"few_lookups@{result['grader_version']}" for result in (first, third)]
    audit = retail.cli(
        "explain", "plain", "plain", "--grader-a", versions[0], "--grader-b", versions[1], "--json"
    )

    assert [(r["graded"], r["cached"]) for r in (first, second, third)] == [
        (200, 0),
        (0, 200),
        (200, 0),
    ]
    assert versions[0] != versions[1]
    assert audit["grader"] == approx(audit["total"]) and audit["total"] < -0.1
    assert [audit[part] for part in ("suite", "agent", "missing", "corrections")] == [0] * 4


def test_a_rule_combined_with_the_imported_scores_fails_trials_that_had_passed(retail):
    rule = evalledger.never_calls("cancel_pending_order")

    combined = evalledger.rescore("plain", ["imported", rule])

    assert combined.runs[0].pass_rate < evalledger.report("plain").pass_rate == approx(0.73)


SCRIPTED_AIRLINE = '''
    """Repeats the calls of real trials. Live, each tool gives the answer that the real one gave."""
    import json
    from evalledger import agent, current_trial, tool

    SCRIPTS = json.load(open("scripts.json"))

    def make(name):
        def real(**arguments):
            return current_trial().real_answer
        reads = name.startswith(("get_", "search_", "list_"))
        effect = "local" if name in ("think", "calculate") else "read" if reads else "write"
        ignore = ["summary"] if name == "transfer_to_human_agents" else []
        return tool(real, name=name, effect=effect, ignore=ignore)

    NAMES = {call[0] for calls in SCRIPTS.values() for call in calls}
    TOOLS = [make(name) for name in sorted(NAMES)]

    @agent(tools=TOOLS)
    def repeat(trial):
        for name, arguments, real in SCRIPTS[f"{trial.task_id}/{WHICH[trial.index]}"]:
            trial.real_answer = real
            if trial.call(name, arguments) != real:
                trial.message("audit", "wrong answer")
'''


@pytest.fixture
def airline(project, shared_data):
    scripts = {}
    for trial in json.loads((shared_data / "tau-bench-airline/gpt-4o-airline.json").read_text()):
        calls = [c["function"] for m in trial["traj"] for c in m.get("tool_calls") or ()]
        answers = [m["content"] for m in trial["traj"] if m["role"] == "tool"]
        scripts[f"{trial['task_id']}/{trial['trial']}"] = [
            (call["name"], json.loads(call["arguments"]), answer)
            for call, answer in zip(calls, answers, strict=True)
        ]
    project.write("scripts.json", json.dumps(scripts))
    project.suite([{"id": str(task)} for task in range(50)])

    def run(trials, *options):

        project.write("a.py", SCRIPTED_AIRLINE.replace("WHICH", str(trials)))
        command = ["run", "suite.jsonl", "--agent", "a.py:repeat", "-k", len(trials), "--json"]
        return project.cli(*command, *options)

    return run


def wrong_answers(ledger=None):
    return [e for e in evalledger.log(types="message", ledger=ledger) if e.data["role"] == "audit"]


RECORD = ("--tools", "record", "--allow-live-writes")


def test_every_airline_trial_replays_against_its_own_recording(airline):
    airline([0, 1, 2, 3], *RECORD)

    report = airline([0, 1, 2, 3])

    assert (report["trials"], report["unreplayable"], report["tool_calls"]) == (200, 0, 1164)
    assert not wrong_answers()


def test_against_the_other_trials_recordings_no_answer_is_wrong(airline):
    replayed = 0
    for own in range(4):
        ledger = f"ledger-{own}"
        airline([other for other in range(4) if other != own], *RECORD, "--ledger", ledger)
        replayed += 50 - airline([own], "--ledger", ledger)["unreplayable"]

        assert not wrong_answers(ledger)
    assert replayed >= 103
