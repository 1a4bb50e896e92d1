"""`report`, `compare`, `explain` and `gate` on score tables and scripted runs."""

import itertools

import pytest
from pytest import approx

import evalledger
from evalledger import InputError, gate, grader


def steady(tasks, **changed):
    return {f"t{n}": [1] for n in range(tasks)} | changed


def test_nan_is_ungraded_and_no_zero(project):
    project.table("r", {"a": [1], "b": [0], "c": [float("nan")]})

    report = evalledger.report("r")

    assert (report.pass_rate, report.ungraded, report.graded_tasks) == (0.5, 1, 2)


def test_one_cluster_has_no_standard_error(project):
    project.table("r", {"a": [1], "b": [0]}, cluster={"a": "x", "b": "x"})

    assert evalledger.report("r").se is None
    assert "SE unknown" in project.cli("report", "r")
    assert gate("r", "r", margin=0.9).decision == "inconclusive"


def test_pass_at_k_is_defined_only_up_to_the_trials_run(project):
    project.table("r", {"a": [1, 0, 1, 0]})

    report = project.cli("report", "r", "--json")

    assert (report["pass_at_k"]["2"], report["pass_hat_k"]["2"]) == approx((5 / 6, 1 / 6))
    assert "5" not in report["pass_at_k"]


def test_one_pass_and_three_grader_errors_is_inconclusive(project):
    def rule(t):
        return t.output == "old" or 1 / (t.task.id == "t0")

    project.suite(4)
    project.run(lambda t: "old", rule, name="a")
    project.run(lambda t: "new", rule, name="b")

    assert "1 of 4 graded" in project.cli("report", "b")
    assert "1 of 4 graded" in project.cli("gate", "a", "b", code=3)


def test_the_gate_ships_blocks_or_says_that_it_cannot_tell(project):
    project.table("base", steady(400))
    project.table("same", steady(400))
    project.table("slightly", steady(400, **{f"t{n}": [0] for n in range(3)}))
    project.table("worse", steady(400, **{f"t{n}": [0] for n in range(30)}))

    assert project.cli("gate", "base", "same", "--json")["decision"] == "ship"
    assert "tasks would decide" in project.cli("gate", "base", "slightly", code=3)
    assert project.cli("gate", "base", "worse", "--json", code=1)["decision"] == "block"
    assert gate("base", "worse", margin=0.2).decision == "ship"
    decisions = [entry.data["decision"] for entry in evalledger.log(types="gate")]
    assert decisions == ["ship", "inconclusive", "block", "ship"]


def test_no_flips_on_a_small_suite_prove_little(project):
    project.table("a", steady(50))
    project.table("b", steady(50))

    assert gate("a", "b").decision == "inconclusive"
    project.write("evalledger.toml", "[gate]\nmargin = 0.1")
    assert gate("a", "b").decision == "ship"


@pytest.mark.parametrize("status", ["errored", "unreplayable", "ungraded"])
def test_missing_trials_on_either_side_count_against_the_candidate(project, status):
    hit = [f"t{n}" for n in range(30)]
    project.table("clean", steady(400))
    project.table("gaps", steady(400, **{task: [status] for task in hit}))
    project.table("worse", steady(400, **{task: [0] for task in hit}))

    for a, b in (("clean", "gaps"), ("gaps", "worse")):
        result = gate(a, b)
        assert (result.delta, result.decision) == (0, "inconclusive")
        assert result.worst_case.delta == approx(-30 / 400)
    assert gate("gaps", "clean").decision == "ship"


def test_dropping_the_tasks_that_regressed_does_not_ship(project):
    project.table("a", steady(400))
    project.table("b", steady(390))

    result = gate("a", "b")

    assert result.decision == "inconclusive" and "drops 10 tasks" in result.reasons[0]
    assert gate("b", "a").decision == "ship"


def test_changing_what_a_task_expects_does_not_ship(project):
    check = evalledger.output_matches()
    project.suite(400, expected="yes")
    project.run(lambda t: "yes", check, name="a")
    project.suite([{"id": f"t{n}", "expected": "yes" if n else "no"} for n in range(400)])
    project.run(lambda t: "no" if t.task_id == "t0" else "yes", check, name="b")

    result = gate("a", "b")

    assert (result.decision, result.changed, result.tasks) == ("inconclusive", ["t0"], 399)
    assert evalledger.compare("a", "b", pair_by="id").tasks == 400


def test_one_id_for_different_tasks_does_not_pair(project):
    for name in "ab":
        project.suite(2, input=name)
        project.run(lambda t: "", evalledger.step_budget(9), name=name)

    with pytest.raises(InputError, match="--pair-by id"):
        evalledger.compare("a", "b")


def says_yes(t):
    return t.output == "yes"


def test_a_critical_task_that_starts_to_fail_blocks(project):
    project.suite([{"id": f"t{n}", "critical": n == 0} for n in range(100)])
    project.run(lambda t: "yes", says_yes, name="a", k=2)
    project.run(
        lambda t: "no" if (t.task_id, t.index) == ("t0", 1) else "yes", says_yes, name="b", k=2
    )

    result = gate("a", "b", margin=0.2)

    assert (result.decision, result.reasons) == (
        "block",
        ["Critical tasks that always passed now fail: t0."],
    )


@pytest.mark.parametrize(("margin", "decision"), [(0.05, "block"), (0.5, "ship")])
def test_a_gated_grader_is_held_to_its_own_margin(project, margin, decision):
    project.suite(200)
    graders = [evalledger.step_budget(9), grader(says_yes, role="gated", margin=margin)]
    project.run(lambda t: "yes", graders, name="a")
    project.run(lambda t: "no" if t.task_id < "t12" else "yes", graders, name="b")

    result = gate("a", "b")

    assert (result.delta, result.decision) == (0, decision)


def test_running_again_until_green_gains_nothing(project):
    calls = itertools.count()

    def lucky_later(trial):
        return "no" if next(calls) < 40 else "yes"

    project.suite(300)
    project.run(lambda t: "yes", says_yes, name="main")
    project.run(lucky_later, says_yes, name="first")
    assert project.run(lucky_later, says_yes, name="second").pass_rate == 1

    result = gate("main", "second")

    assert (result.decision, result.attempts) == ("block", ["second", "first"])


def test_compare_counts_flips_and_clusters_its_error(project):
    clusters = {"a": "x", "b": "x", "c": "y", "d": "y", "e": "z"}
    project.table("old", {"a": [1], "b": [1], "c": [0], "d": [0], "e": [1, 0]}, cluster=clusters)
    project.table("new", {"a": [0], "b": [1], "c": [1], "d": [0], "e": [0, 1]}, cluster=clusters)

    result = evalledger.compare("old", "new")

    assert (result.fixed, result.regressed) == (["c"], ["a"])
    assert (result.stable_pass, result.stable_fail, result.stable_mixed) == (1, 1, 1)
    assert (result.delta, result.se) == approx((0, (2 * 3 / 2) ** 0.5 / 5))
    assert "pair by id alone" in result.notes[0]


def parts(explanation):
    names = ("suite", "grader", "agent", "missing", "corrections")
    assert sum(getattr(explanation, name) for name in names) == approx(explanation.total)
    return {name: value for name in names if (value := getattr(explanation, name))}


def test_explain_separates_suite_missing_trials_and_agent(project):
    project.table("a", {"x": [1], "y": [0], "z": [0], "w": [1]})
    project.table("dropped", {"x": [1], "y": [0], "w": [1]})
    project.table("errored", {"x": [1], "y": [0], "z": ["errored"], "w": [1]})
    project.table("better", {"x": [1], "y": [1], "z": [0], "w": [1]})

    assert parts(evalledger.explain("a", "dropped")) == approx({"suite": 1 / 6})
    assert parts(evalledger.explain("a", "errored")) == approx({"missing": 1 / 6})
    assert parts(better := evalledger.explain("a", "better")) == approx({"agent": 1 / 4})
    assert "within noise" in better.summary


def test_explain_separates_grader_from_agent_and_shows_both_edits(project):
    project.suite(10)
    project.write("a.py", "BONUS = 0\ndef agent(trial):\n    return int(trial.task_id[1]) + BONUS")
    project.write("g.py", "def bar():\n    return 5\ndef rule(t):\n    return t.output >= bar()")
    project.run("a.py:agent", "g.py:rule", name="a")
    project.edit("a.py", "= 0", "= 1")
    project.edit("g.py", "5", "8")
    project.run("a.py:agent", "g.py:rule", name="b")
    with pytest.raises(InputError, match="evalledger rescore a"):
        evalledger.explain("a", "b")
    evalledger.rescore("a", "g.py:rule")

    result = evalledger.explain("a", "b")

    assert parts(result) == approx({"grader": -0.3, "agent": 0.1})
    changed = {(change.of, change.part): change.diff for change in result.changes}
    assert changed.keys() == {("grader", "function bar"), ("agent", "value BONUS")}
    assert "+    return 8" in changed["grader", "function bar"]


def test_trials_that_a_new_grader_cannot_score_are_missing_and_no_effect_of_it(project):
    project.suite(2)
    project.run(lambda t: t.index, lambda t: t.output, name="a", k=2)
    evalledger.rescore("a", grader(lambda t: 1 / t.output, name="new"))

    assert parts(evalledger.explain("a", "a")) == approx({"missing": 0.5})


def test_failures_that_go_missing_are_no_gain_of_the_agent(project):
    project.table("a", {"x": [1, 0], "y": [1, 0], "z": [1, 1]})
    project.table("b", {"x": [1, "unreplayable"], "y": [1, "errored"], "z": [0, "errored"]})

    assert parts(evalledger.explain("a", "b")) == approx({"agent": -1 / 6, "missing": 1 / 6})


@pytest.fixture
def regressed(project):
    """`new` says no on a fifth of the tasks, which only `says_yes` minds."""
    project.suite(200)

    def run(graders):
        project.run(lambda t: "yes", graders, name="old")
        project.run(lambda t: "no" if t.task_id[-1] in "01" else "yes", graders, name="new")

    return run


def test_a_rescore_with_one_member_does_not_replace_the_gates_grader(regressed):
    regressed([says_yes, evalledger.step_budget(9)])

    evalledger.rescore(all=True, graders=evalledger.step_budget(8))

    assert gate("old", "new").decision == "block"


def test_a_rescore_with_an_added_grader_does_replace_it(regressed):
    regressed([evalledger.step_budget(9)])
    assert gate("old", "new").decision == "ship"
    graders = [evalledger.step_budget(9), says_yes]

    evalledger.rescore("new", graders)
    with pytest.raises(InputError, match="a --grader for each of step_budget, says_yes"):
        gate("old", "new")
    evalledger.rescore("old", graders)

    assert gate("old", "new").decision == "block"


def test_a_stored_combination_keeps_its_gated_members(regressed):
    regressed([evalledger.step_budget(9), grader(says_yes, role="gated")])

    evalledger.rescore(all=True, graders=["combined", evalledger.never_calls("pay")])

    assert gate("old", "new").reasons[0].startswith("Grader says_yes:")
    assert len(evalledger.report("new", "combined").members) == 3


def test_tags_change_a_task_only_for_a_grader_that_reads_them(project):
    def lenient(t):
        return "lenient" in t.task.tags or t.output == "yes"

    for name, tags in (("a", []), ("b", ["lenient"])):
        project.suite([{"id": "t0", "tags": tags}, {"id": "t1"}])
        project.run(lambda t: "no", [lenient, says_yes], name=name)

    assert evalledger.compare("a", "b", "lenient").changed == ["t0"]
    assert evalledger.compare("a", "b", "says_yes").changed == []


def test_a_new_critical_task_that_fails_does_not_ship(project):
    project.suite(200)
    project.run(lambda t: "yes", says_yes, name="a")
    project.suite([{"id": f"t{n}", "critical": n == 200} for n in range(201)])
    project.run(lambda t: "no" if t.task_id == "t200" else "yes", says_yes, name="b")

    assert gate("a", "b").decision == "inconclusive"


def test_an_attempt_lost_to_an_outage_gives_way_to_the_next(project):
    calls = itertools.count()

    def after_outage(trial):
        if next(calls) < 200:
            raise evalledger.InfrastructureError("503")
        return "yes"

    project.suite(200)
    project.run(lambda t: "yes", says_yes, name="main")
    project.run(after_outage, says_yes, name="first", retries=0)
    assert gate("main", "first").decision == "inconclusive"
    project.run(after_outage, says_yes, name="second")

    assert gate("main", "second").decision == "ship"


def test_an_agent_that_always_crashes_is_reported_and_does_not_ship(project):
    project.suite(200)
    for name in "ab":
        report = project.run(lambda t: {}["API_KEY"], says_yes, name=name)

    assert (report.agent_failures, report.pass_rate) == (200, 0)
    assert "KeyError: 'API_KEY'" in report.examples["crash"]
    assert gate("a", "b").decision == "inconclusive"
