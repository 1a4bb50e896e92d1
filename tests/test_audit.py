"""Corrections, explanations, history, the ledger as it stood, and choosing what to rescore."""

import gc
import math
import subprocess
from datetime import UTC, datetime, timedelta, timezone

import pytest
from click.testing import CliRunner
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx

import evalledger
from evalledger import InputError, correct
from evalledger.analysis.changes import Differences
from evalledger.analysis.explain import explain
from evalledger.analysis.report import pass_rate
from evalledger.api.settings import open_ledger
from evalledger.cli.main import cli
from evalledger.ledger.events import BaselineSet, ModelAnswered
from evalledger.ledger.origins import git
from evalledger.ledger.scores import Corrected, GraderRef, Scores, TrialRow, VerdictRow
from evalledger.ledger.tasks import PinnedTask

GRADERS = """
    from evalledger import Verdict

    BAR = 1

    def rule(t):
        return Verdict(int(t.task.id[1:]) >= BAR, f"the bar is {BAR}")

    def other(t):
        return t.task.id != "t1"
"""
BOTH = ["g.py:rule", "g.py:other"]


@pytest.fixture
def scored(project, monkeypatch):
    """Of four tasks, `rule` fails t0 and `other` fails t1."""
    monkeypatch.setenv("EVALLEDGER_ACTOR", "ada")
    project.suite(4)
    project.write("g.py", GRADERS)
    project.run(lambda t: "a", "g.py:rule", name="one")
    project.run(lambda t: "b", "g.py:rule", name="two")
    return project


def test_a_correction_is_applied_counted_attributed_and_revocable(scored):
    before = evalledger.report("two")

    said = scored.cli("correct", "two", "t3", "--fail", "--reason", "it was rude")

    assert "1 -> 0" in said and "by ada" in said
    report, compared = evalledger.report("two"), evalledger.compare("one", "two")
    assert (report.pass_rate, report.corrected) == (0.5, 1)
    assert "4 of 4 graded; 1 corrected" in str(report)
    assert (compared.regressed, compared.a.corrected, compared.b.corrected) == (["t3"], 0, 1)
    assert evalledger.flips("one", "two").regressed[0].reason == "(corrected) it was rude"
    assert evalledger.gate("two", "one").a.corrected == 1
    shown = scored.cli("show", "two", "t3")
    assert "0, corrected from 1" in shown and "it was rude" in shown and "by ada" in shown

    correct("two", "t3", score=0.5, reason="only a little")
    assert evalledger.report("two").pass_rate == 0.625
    correct("two", "t3", revoke=True)
    assert evalledger.report("two") == before
    assert [c.state for c in evalledger.corrections()] == ["replaced", "revoked"]
    assert len(list(evalledger.log(task="t3", types="correction"))) == 3
    assert evalledger.rebuild().ok


def test_correcting_a_member_changes_the_combination(scored):
    scored.run(lambda t: "c", BOTH, name="r")

    correct("r", "t0", score=True, reason="fine", grader="rule")
    correct("r", "t1", score=True, reason="fine, but the other still fails it", grader="rule")

    report = evalledger.report("r")
    assert (report.pass_rate, report.corrected) == (0.75, 2)
    assert [(m.pass_rate, m.corrected) for m in report.members] == [(1, 2), (0.75, 0)]
    correct("r", "t0", score=False, reason="the whole outranks its member")
    assert evalledger.report("r").pass_rate == 0.5
    with pytest.raises(InputError, match="corrections of rule, combined"):
        correct("r", "t0", revoke=True)


def test_a_correction_survives_rescoring_and_is_flagged_until_confirmed(scored):
    correct("one", "t0", score=1, reason="fine")
    scored.edit("g.py", "BAR = 1", "BAR = 2")
    evalledger.rescore("one", "g.py:rule")

    new = evalledger.report("one", "rule")

    assert (new.pass_rate, new.corrected, new.corrected_stale) == (0.75, 1, 1)
    assert evalledger.report("one").corrected_stale == 0
    assert "REVIEW" in scored.cli("corrections")
    correct("one", "t0", score=1, reason="still fine")
    assert evalledger.report("one", "rule").corrected_stale == 0


def test_a_correction_never_enters_the_cache(scored):
    correct("one", "t0", score=1, reason="fine")
    scored.run(lambda t: "a", name="same")

    result = evalledger.rescore("same", "g.py:rule")

    assert (result.cached, result.runs[0].pass_rate, result.runs[0].corrected) == (4, 0.75, 0)


def test_only_a_completed_trial_can_be_corrected(project):
    project.table("r", {"a": ["errored", "unreplayable", "ungraded", 0]})
    for index, options, problem in [
        (0, {}, "is errored"),
        (1, {}, "is unreplayable"),
        (None, {}, "has trials 0, 1, 2, 3"),
        (9, {}, "no trial 9"),
        (3, {"score": float("nan")}, "from 0 to 1"),
        (3, {"score": None}, "Give one of"),
        (3, {"reason": " "}, "needs a reason"),
        (3, {"grader": "nobody"}, "No grader 'nobody'"),
        (3, {"score": None, "revoke": True}, "no correction to revoke"),
    ]:
        with pytest.raises(InputError, match=problem):
            correct("r", "a", index, **{"score": 1, "reason": "why"} | options)

    correct("r", "a", 2, score=1, reason="read it")

    report = evalledger.report("r")
    assert (report.pass_rate, report.ungraded, report.corrected) == approx((0.5, 0, 1))


PARTS = ("suite", "grader", "agent", "missing", "corrections")


def test_explain_charges_a_grader_only_with_the_trials_that_it_graded(scored):
    scored.edit("g.py", "int(t.task.id[1:]) >= BAR", "t.task.id != 't1' and t.expected")
    evalledger.rescore("one", "g.py:rule")

    result = evalledger.explain("one", "one")

    assert (result.grader, result.missing) == (-0.25, -0.5)
    assert "expected" in result.notes[0]


def test_explain_keeps_corrections_apart_from_the_agent_and_the_grader(scored):
    correct("two", "t0", score=1, reason="fine")

    result = evalledger.explain("one", "two")

    assert [getattr(result, part) for part in PARTS] == [0, 0, 0, 0, 0.25]
    assert scored.cli("explain", "one", "two").splitlines()[0] == (
        "The score went from 75.0% to 100.0% (+25.0 points), all of it from corrections."
    )
    scored.edit("g.py", "BAR = 1", "BAR = 0")
    evalledger.rescore("two", "g.py:rule")
    caught_up = evalledger.explain("two", "two")
    assert (caught_up.total, caught_up.grader, caught_up.corrections) == (0, 0.25, -0.25)


_score = st.sampled_from([0.0, 1.0, 0.1, 1 / 3])
_given = st.none() | _score
_trial = st.tuples(st.sampled_from(["completed"] * 4 + ["errored"]), _given, _given, _given)
_run = st.dictionaries(
    st.sampled_from("abcde"), st.lists(_trial, min_size=1, max_size=3), min_size=1
)


def made_up(name, run, version):
    trials, verdicts = [], {}
    for task, drawn in run.items():
        for index, (outcome, *own_scores, correction) in enumerate(drawn):
            trials.append(trial := TrialRow(f"{task}{index}", task, index, outcome, False))
            own = VerdictRow(
                "ungraded" if own_scores[version] is None else "graded", own_scores[version]
            )
            if outcome == "completed":
                overruled = correction is not None and index == 0
                verdicts[trial.id] = (
                    Corrected("graded", correction, None, own) if overruled else own
                )
    unknown = dict.fromkeys(["config_hash", "tool_mode", "recordings"])
    return Scores(
        **unknown,
        run_id=name,
        name=name,
        suite_version="",
        planned=len(trials),
        finished=True,
        grader=GraderRef("g", str(version)),
        reads_tags=False,
        tasks={task: PinnedTask(task, "") for task in run},
        trials=trials,
        verdicts=verdicts,
    )


@given(_run, _run, st.booleans())
def test_the_five_parts_sum_to_the_total_exactly(first, second, on_first):
    a, b = made_up("a", first, 0), made_up("b", second, 1)
    assume(pass_rate(a) is not None and pass_rate(b) is not None)
    bridge = made_up("a", first, 1) if on_first else made_up("b", second, 0)

    result = explain(a, b, bridge, Differences())

    parts = [getattr(result, part) for part in PARTS]
    assert sum(parts) == sum(reversed(parts)) == math.fsum(parts) == result.total
    assert result.total == approx(pass_rate(b) - pass_rate(a), abs=1e-11)
    assert result.corrections == 0 or a.corrections or b.corrections


AGENT = """
    from evalledger import agent, environment, tool

    @tool(effect="read")
    def find(name: str):
        "Finds it."
        return name

    @environment
    def world(trial):
        yield

    @agent(model="m1", prompt="Be kind.", tools=[find], environment=world, user_model="u1")
    def play(trial):
        return find(trial.task_id)
"""


def test_explain_says_what_changed(project):
    project.write("a.py", AGENT)
    project.write("rubric.md", "Kind.")
    project.write("g.py", "def rule(t):\n    return 'Kind' in open('rubric.md').read()")
    project.suite([{"id": "t0", "expected": 1}, {"id": "t1", "user": ["Hi"]}, {"id": "t2"}])
    project.run("a.py:play", "g.py:rule", name="a", tools="live")
    for edit in [
        ("m1", "m2"),
        ("kind", "curt"),
        ("Finds it", "Looks"),
        ("yield", "yield None or dict"),
    ]:
        project.edit("a.py", *edit)
    project.write("rubric.md", "Curt.")
    project.suite([{"id": "t0", "expected": 2}, {"id": "t1", "user": ["Bye"]}, {"id": "t2"}])
    project.run("a.py:play", "g.py:rule", name="b", tools="live")
    evalledger.rescore("a", "g.py:rule")

    result = evalledger.explain("a", "b")

    kinds = {(change.of, change.kind) for change in result.changes}
    assert kinds == {
        *(("agent", kind) for kind in ("model", "prompt", "tool schema")),
        *[("grader", "rubric"), ("setup", "environment"), ("suite", "task")],
    }
    assert result.task_changes == {"t0": ["expected"], "t1": ["user"]}
    named = [(c.kind, c.part) for c in result.confounders]
    assert named == [("environment", "agent"), ("user", "suite")]
    text = project.cli("explain", "a", "b")
    assert "+Be curt." in text and "expected of task t0" in text and "Confounder: The sim" in text


def test_a_new_user_model_recording_or_snapshot_is_not_credited_to_the_agent(project):
    project.suite(2)
    project.write(
        "a.py", AGENT.replace("find(trial.task_id)", "find(trial.task_id) and trial.index")
    )
    project.write("g.py", "def rule(t):\n    return t.output")
    project.record("a.py:play")
    a = project.run("a.py:play", "g.py:rule", name="a")
    project.edit("a.py", "u1", "u2")
    project.record("a.py:play", k=2)
    b = project.run("a.py:play", "g.py:rule", name="b", k=2)
    with open_ledger(None) as store:
        for run, snapshot in ((a, "m1-may"), (b, "m1-june")):
            store.append(ModelAnswered(run=run.run, model="m1", snapshot=snapshot))

    result = evalledger.explain("a", "b")

    assert [c.kind for c in result.confounders] == ["user model", "recordings", "snapshot"]
    assert "all of it from luck or the changed user model or" in result.summary
    assert "the agent itself is the same; within noise" in result.summary


def set_baseline(run, name="main"):
    with open_ledger(None) as store:
        store.append(BaselineSet(run=evalledger.report(run).run, name=name))


def test_history_follows_baselines_with_a_series_for_each_grader_version(scored):
    assert "No baseline was ever set" in evalledger.history().notes[0]
    set_baseline("one")
    scored.suite([{"id": "t0"}, {"id": "t1", "expected": 1}])
    scored.run(lambda t: "c", "g.py:rule", name="three", k=2)
    set_baseline("three")
    scored.edit("g.py", "BAR = 1", "BAR = 2")
    evalledger.rescore("three", "g.py:rule")

    old, new = evalledger.history().series

    assert [(p.name, p.pass_rate, p.suite_changed, p.actor) for p in old.points] == [
        ("one", 0.75, False, "ada"),
        ("three", 0.5, True, "ada"),
    ]
    assert old.points[0].ci == evalledger.report("one").ci
    assert [(p.name, p.pass_rate) for p in new.points] == [("three", 0)]
    task = evalledger.history(task="t1", all=True).series[0].points
    assert [(p.trials, p.task_changed) for p in task] == [(1, False), (1, False), (2, True)]
    text = scored.cli("history")
    assert text.count("The suite under rule@") == 2 and text.count("suite changed") == 1
    with pytest.raises(InputError, match="No scored baseline has a task 'x'"):
        evalledger.history(task="x")
    assert "rescore --baselines" in text
    evalledger.rescore(graders="g.py:rule", baselines=True)
    assert "rescore" not in evalledger.history().notes[0]


def test_a_trials_history_has_its_continuation_verdicts_and_corrections(project):
    project.write("a.py", AGENT.replace(', user_model="u1"', ""))
    project.write("g.py", GRADERS)
    project.record("a.py:play")
    project.edit("a.py", "find(trial.task_id)", "find('else')")
    project.run("a.py:play", "g.py:rule", name="r")
    missed = project.trials("r")[0].id
    evalledger.continue_run("r")
    correct("r", "t0", score=1, reason="fine")
    correct("r", "t0", revoke=True, reason="it was not")

    events = evalledger.history(trial=missed[:8]).events

    assert [(e.type, e.status) for e in events] == [
        ("trial_ended", "unreplayable"),
        ("trial_ended", "completed"),
        ("verdict_given", "graded"),
        ("correction_made", None),
        ("correction_revoked", None),
    ]
    text = project.cli("history", "--trial", project.trials("r")[0].id)
    assert "continued, and ended completed" in text and "it was not" in text


QUERIES = [
    *("report latest", "report one --grader rule", "compare one two", "flips one two"),
    *("explain one two", "history", "runs", "show two", "show two t3", "log", "corrections"),
]


def printed(*extra):
    commands = [[*query.split(), *form, *extra] for query in QUERIES for form in ([], ["--json"])]
    results = [CliRunner().invoke(cli, command) for command in commands]
    assert [result.exit_code for result in results] == [0] * len(results)
    return [result.stdout for result in results]


def test_as_of_gives_what_was_printed_then(scored, monkeypatch):
    monkeypatch.setattr(gc, "freeze", lambda: None)
    correct("two", "t3", score=0, reason="rude")
    then, position, time = printed(), evalledger.verify().events, datetime.now(UTC)
    correct("two", "t3", revoke=True)
    scored.edit("g.py", "BAR = 1", "BAR = 3")
    evalledger.rescore(graders="g.py:rule", all=True)
    scored.run(lambda t: "c", "g.py:rule", name="three")
    set_baseline("two")

    assert all(now != earlier for now, earlier in zip(printed()[:8], then, strict=False))
    assert printed("--as-of", str(position)) == then
    assert printed("--as-of", time.astimezone(timezone(timedelta(hours=-7))).isoformat()) == then
    assert evalledger.runs(as_of=datetime.now(UTC).date()) == evalledger.runs()
    assert evalledger.runs(as_of="2001-01-01") == evalledger.runs(as_of=0) == []
    assert f"as of {position}" in scored.cli("report", "three", "--as-of", position, code=2)
    for wrong, problem in (("last week", "which are UTC"), (10**6, "no position")):
        with pytest.raises(InputError, match=problem):
            evalledger.report("one", as_of=wrong)


def test_the_past_has_its_own_head_and_cannot_be_written(scored):
    then = evalledger.verify()
    set_baseline("one")

    with open_ledger(None, as_of=then.events) as past:
        assert past.head() == then.head
        with pytest.raises(InputError, match="cannot be written"):
            past.append(BaselineSet(run="x", name="main"))


def test_events_show_who_and_which_commit(project):
    for command in ("init -q", "config user.name Bo", "config user.email bo@example.com"):
        subprocess.run(["git", *command.split()], check=True)
    subprocess.run(["git", "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    project.table("r", {"a": [1]})

    [run] = evalledger.runs()

    assert run.commit == git("rev-parse", "HEAD") and run.actor
    assert {(entry.actor, entry.commit) for entry in evalledger.log()} == {(run.actor, run.commit)}
    assert run.commit[:8] in project.cli("show", "r", "a")


def test_rescore_selects_by_date_and_baseline(scored):
    between = datetime.now(UTC)
    scored.run(lambda t: "c", "g.py:rule", name="three")
    set_baseline("two")

    def selected(*runs, **options):
        return evalledger.rescore(runs, "g.py:rule", **options).selected

    assert selected(since=between) == ["three"]
    assert selected(until=between) == ["one", "two"]
    assert selected(since="2001-01-01", until=datetime.now(UTC).date()) == ["one", "two", "three"]
    assert selected(baselines=True) == selected("one", "two", baselines=True) == ["two"]
    with pytest.raises(InputError, match="no baseline to rescore in those dates"):
        selected(baselines=True, since=between)


@pytest.mark.parametrize("graders", ["g.py:rule", BOTH])
def test_a_dry_run_counts_what_the_rescore_then_does(scored, graders):
    scored.run(lambda t: "a", name="same as one")
    scored.edit("g.py", "BAR = 1", "BAR = 2")
    evalledger.rescore("two", graders)
    head = evalledger.verify().head

    dry = evalledger.rescore(graders=graders, all=True, dry_run=True)

    assert evalledger.verify().head == head
    real = evalledger.rescore(graders=graders, all=True)
    assert (dry.grader_version, dry.graded, dry.cached) == (
        real.grader_version,
        real.graded,
        real.cached,
    )
    rule = (dry.members or [dry])[0]
    assert (rule.graded, rule.cached) == (4, 8)


def test_a_dry_run_runs_no_grader(scored):
    scored.write("h.py", "def rule(t):\n    open('ran', 'w').close()")

    assert "8 to grade" in scored.cli("rescore", "--all", "--grader", "h.py:rule", "--dry-run")
    assert not (scored.folder / "ran").exists()


@pytest.mark.parametrize("graders", ["g.py:rule", BOTH])
def test_a_sample_is_seeded_cached_and_no_runs_score(scored, graders):
    def figures():
        return (
            evalledger.report("one", "rule"),
            evalledger.compare("one", "two"),
            evalledger.history(),
        )

    before = figures()
    scored.edit("g.py", "BAR = 1", "BAR = 9")

    result = evalledger.rescore(graders=graders, sample=3)

    assert (result.sample, result.graded, result.runs) == (3, 3, []) and result.flipped >= 1
    assert figures() == before
    with pytest.raises(InputError, match="has not scored"):
        evalledger.report("one", "g.py:rule")
    assert evalledger.rescore(graders=graders, sample=5).graded == 2
    assert evalledger.rescore(graders=graders, all=True).graded == 3


def test_changes_lists_flipped_verdicts_and_decisions_and_stores_no_decision(project):
    project.suite(40)
    project.write("g.py", "def short(t):\n    return len(t.output) < 9\ndef any_(t):\n    return 1")
    graders = ["g.py:short", "g.py:any_"]
    project.run(lambda t: "ok", graders, name="main")
    project.run(lambda t: "wordy", graders, name="wordy")
    project.run(lambda t: "no", graders, name="fine")
    assert [evalledger.gate("main", r, margin=0.2).decision for r in ("wordy", "fine")] == [
        "ship"
    ] * 2
    project.edit("g.py", "9", "3")

    partly = evalledger.rescore("wordy", graders, changes=True).changes
    assert (partly.decisions, partly.unchecked[0].why_not) == ([], "rescore all of main first")
    alone = evalledger.rescore(graders="g.py:short", all=True, changes=True).changes
    assert len(alone.verdicts) == 40 and "with all of" in alone.unchecked[0].why_not
    found = evalledger.rescore(graders=graders, all=True, changes=True).changes

    assert {(f.name, f.before, f.after, f.graders[0].grader) for f in found.verdicts} == {
        ("wordy", 1, 0, "short")
    }
    assert [(d.candidate, d.was, d.now) for d in found.decisions] == [("wordy", "ship", "block")]
    assert found.unchanged_decisions == 1
    assert len(list(evalledger.log(types="gate_decided"))) == 2


def test_rescore_points_to_the_changes_which_give_both_reasons(scored):
    evalledger.gate("one", "two", accept="a small suite")
    scored.edit("g.py", "BAR = 1", "BAR = 2")
    command = ["rescore", "--all", "--grader", "g.py:rule"]

    assert "2 trials flipped. Add --changes" in scored.cli(*command)
    text = scored.cli(*command, "--changes")

    assert "was: the bar is 1  now: the bar is 2" in text
    assert "0 of 1 gate decision would now differ" in text
