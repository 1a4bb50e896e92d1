import pytest

import evalledger
from evalledger import InputError, tool

RULE = """
    def enough():
        return 1

    def rule(t):
        return int(t.task.id[1:]) >= enough()
"""


@pytest.fixture
def history(project):
    project.suite(4)
    project.write("g.py", RULE)
    project.run(lambda t: "a", "g.py:rule", name="one")
    project.run(lambda t: "b", "g.py:rule", name="two")
    return project


def test_a_second_version_leaves_the_first_ones_report_as_it_was(history):
    first = f"rule@{evalledger.report('one').grader_version[:8]}"
    forms = [[], ["--json"], ["--grader", first]]
    before = [history.start("report", "one", *form).communicate()[0] for form in forms]
    history.edit("g.py", "return 1", "return 3")

    result = evalledger.rescore(graders="g.py:rule", all=True)

    assert (result.graded, [run.pass_rate for run in result.runs]) == (8, [0.25, 0.25])
    assert [history.start("report", "one", *form).communicate()[0] for form in forms] == before
    assert "75.0%" in before[0]
    assert evalledger.report("one", "rule").pass_rate == 0.25
    assert evalledger.report("one", "g.py:rule").pass_rate == 0.25


def test_a_second_rescore_grades_nothing_and_stores_nothing(history):
    head = evalledger.verify().head

    result = evalledger.rescore(["one", "two"], "g.py:rule")

    assert (result.graded, result.cached, evalledger.verify().head) == (0, 8, head)


def test_going_back_to_an_old_version_is_cached_and_current_again(history):
    history.edit("g.py", "return 1", "return 3")
    evalledger.rescore("one", "g.py:rule")
    history.edit("g.py", "return 3", "return 1")

    assert evalledger.rescore("one", "g.py:rule").graded == 0
    assert evalledger.report("one", "rule").pass_rate == 0.75


def test_an_equal_trajectory_shares_its_verdict_unless_the_expectation_changed(project):
    project.suite(expected="a")
    project.run(lambda t: "a", evalledger.output_matches())
    project.run(lambda t: "a", name="same")
    project.suite(expected="b")
    project.run(lambda t: "a", name="other")

    result = evalledger.rescore(["same", "other"], evalledger.output_matches())

    assert (result.cached, result.graded) == (1, 1)
    assert [run.pass_rate for run in result.runs] == [1, 0]


def test_rescoring_that_stops_early_never_averages_over_two_versions(project):
    project.suite(3)
    project.run(lambda t: t.task_id, evalledger.grader(lambda t: True, name="rule"), name="r")
    seen = []

    def rule(t):
        seen.append(1)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return False

    with pytest.raises(KeyboardInterrupt):
        evalledger.rescore("r", rule)

    report = evalledger.report("r", "rule")
    assert (report.graded, report.ungraded, report.pass_rate) == (1, 2, 0)
    assert "1 of 3 graded" in project.cli("report", "r", "--grader", "rule")
    assert evalledger.rescore("r", rule).graded == 2


def test_rescoring_needs_neither_the_agent_nor_its_tools(project):
    project.write(
        "a.py",
        """
        from evalledger import tool
        @tool(effect="read")
        def find(name):
            return {"name": name}
        def agent(trial):
            return find(trial.task_id)
        """,
    )
    project.write("g.py", "def rule(t):\n    return t.tool_calls[0].result['name'] == 't1'")
    project.suite(2)
    project.record("a.py:agent", name="r")
    (project.folder / "a.py").unlink()
    (project.folder / "suite.jsonl").unlink()

    result = project.cli("rescore", "r", "--grader", "g.py:rule", "--json")

    assert (result["graded"], result["runs"][0]["pass_rate"]) == (2, 0.5)


def test_a_grader_cannot_run_a_tool(project):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay")
    project.run(lambda t: "")

    result = evalledger.rescore("latest", lambda t: pay() is None)

    assert (result.ungraded, paid) == (1, [])
    assert "pay was called outside a trial" in result.runs[0].why_ungraded


def test_a_trial_left_ungraded_is_tried_again(project):
    project.run(lambda t: "")
    attempts = []

    def shaky(t):
        attempts.append(1)
        return 1 / (len(attempts) - 1) == 1

    assert evalledger.rescore("latest", shaky).ungraded == 1
    assert evalledger.rescore("latest", shaky).runs[0].pass_rate == 1


def test_runs_under_different_versions_are_not_compared(history):
    history.edit("g.py", "return 1", "return 3")
    history.run(lambda t: "c", "g.py:rule", name="three")

    for grader in (None, "rule"):
        with pytest.raises(InputError, match="evalledger rescore one"):
            evalledger.compare("one", "three", grader)

    evalledger.rescore("one", "g.py:rule")
    assert evalledger.compare("one", "three").delta == 0


def test_a_score_table_has_nothing_to_rescore(project):
    project.table("t", {"a": [1]})

    result = evalledger.rescore("t", evalledger.never_calls("refund"))

    assert (result.ungraded, result.runs[0].pass_rate) == (1, None)
