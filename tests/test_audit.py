"""Corrections, explanations, history, the ledger as it stood, and choosing what to rescore."""

import pytest
from pytest import approx

import evalledger
from evalledger import InputError, correct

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
    assert evalledger.gate("one", "two").b.corrected == 1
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
