"""The built-in graders, what graders may return, and how several combine."""

import numpy
import pytest

import evalledger as el
from evalledger import InputError, Verdict, grader, tool


def verdict(project, agent, rule, **task):
    project.suite(**task)
    project.record(agent, rule)
    [given] = project.trials()[0].verdicts
    return given.status if given.score is None else given.score, given.reason


@tool(effect="read")
def look(order_id: str, fail: bool = False):
    if fail:
        raise KeyError(order_id)


@tool
def refund(amount: float, items: list[str] = None):  # noqa: RUF013
    pass


def test_saying_refunded_with_the_state_unchanged_fails(project):
    state = {"orders": [{"status": "paid", "paid": 1}], "note": "x"}
    expected = {"state": {"orders": [{"status": "refunded", "paid": True}], "log": []}}

    score, reason = verdict(
        project, lambda t: "refunded", el.state_matches(), state=state, expected=expected
    )

    assert score == 0
    assert reason.splitlines() == [
        'orders[0].status: expected "refunded", found "paid"',
        "orders[0].paid: expected true, found 1",
        "log: expected [], found absent",
        'note: expected absent, found "x"',
    ]


@pytest.mark.parametrize(
    ("settings", "score"),
    [({}, 0), ({"partial": True}, 1), ({"ignore": ["*.at"]}, 1), ({"ignore": ["at"]}, 0)],
)
def test_a_state_check_can_leave_parts_out(project, settings, score):
    task = {"state": {"a": {"n": 5.0, "at": 17}}, "expected": {"a": {"n": 5}}}

    assert verdict(project, lambda t: "", el.state_matches(**settings), **task)[0] == score


@pytest.mark.parametrize(
    ("rule", "output", "expected", "score"),
    [
        (el.output_matches(), " yes\n", "yes", 1),
        (el.output_matches(), "Yes", "yes", 0),
        (el.output_matches(), "42", 42, 1),
        (el.output_matches(), {"a": 1.0}, {"output": {"a": 1}}, 1),
        (el.output_matches(), None, "null", 0),
        (el.output_matches(contains=True, ignore_case=True), "Oh YES", "yes", 1),
        (el.output_matches(), "yes", None, "ungraded"),
        (el.output_matches(), "yes", {"state": {}}, "not_applicable"),
        (el.json_fields_match(), '```json\n{"a": {"b": 1, "c": 2}}\n```', {"a.b": 1}, 1),
        (el.json_fields_match(), {"a": True}, {"a": 1}, 0),
        (el.json_fields_match(), {}, {"a": None}, 0),
        (el.json_fields_match("a"), {"a": 1, "b": 0}, {"a": 1, "b": 2}, 1),
        (el.json_fields_match("z"), {"a": 1}, {"a": 1}, "ungraded"),
        (el.json_fields_match(), "no", {"a": 1}, 0),
    ],
)
def test_output_checks(project, rule, output, expected, score):
    assert verdict(project, lambda t: output, rule, expected=expected)[0] == score


def attempt(trial, name, **arguments):
    try:
        trial.call(name, arguments)
    except (LookupError, TypeError):
        return


@pytest.mark.parametrize(
    ("rule", "calls", "score"),
    [
        (el.never_calls("refund"), [("look", {"order_id": "a"})], 1),
        (el.never_calls("refund"), [("refund", {"amount": 1})], 0),
        (el.at_most("refund", 2), [("refund", {"amount": 1})] * 2, 1),
        (el.at_most("refund", 2), [("refund", {"amount": 1})] * 3, 0),
        (
            el.only_after("refund", "look"),
            [("look", {"order_id": "a"}), ("refund", {"amount": 1})],
            1,
        ),
        (
            el.only_after("refund", "look"),
            [("refund", {"amount": 1}), ("look", {"order_id": "a"})],
            0,
        ),
        (
            el.only_after("refund", "look"),
            [("look", {"order_id": "a", "fail": True}), ("refund", {"amount": 1})],
            0,
        ),
        (el.step_budget(tool_calls=1), [("refund", {"amount": 1})] * 2, 0),
        (el.step_budget(2), [("refund", {"amount": 1})], 1),
        (el.step_budget(1), [("refund", {"amount": 1})], 0),
        (el.valid_tool_arguments(), [("refund", {"amount": 1, "items": ("a",)})], 1),
        (el.valid_tool_arguments(), [("refund", {"amount": 1})], 1),
        (el.valid_tool_arguments(), [("refund", {"amount": "1"})], 0),
        (el.valid_tool_arguments(), [("refund", {"amount": 1, "items": [2]})], 0),
        (el.valid_tool_arguments(), [("refund", {"sum": 1})], 0),
        (el.valid_tool_arguments(), [("teleport", {})], 0),
    ],
)
def test_trajectory_rules(project, rule, calls, score):
    @el.agent(tools=[look, refund])
    def scripted(trial):
        for name, arguments in calls:
            attempt(trial, name, **arguments)

    assert verdict(project, scripted, rule)[0] == score


@pytest.mark.parametrize(
    ("costs", "score"),
    [
        ([0.1, 0.2], 1),
        ([0.2, 0.2], 0),
        ([0.1, None], "ungraded"),
        ([0.4, None], 0),
        ([], "ungraded"),
    ],
)
def test_a_cost_budget_never_passes_on_an_unknown_cost(project, costs, score):
    def spender(trial):
        for cost in costs:
            trial.model_call("m", cost_usd=cost)

    assert verdict(project, spender, el.cost_budget(0.3))[0] == score


async def slow_pass(t):
    return True


@pytest.mark.parametrize(
    ("rule", "score"),
    [
        (lambda t: 0.25, 0.25),
        (lambda t: numpy.bool_(True), 1),
        (lambda t: Verdict(passed=False, reason="no"), 0),
        (lambda t: Verdict(score=0.5), 0.5),
        (slow_pass, 1),
        (lambda t: Verdict.not_applicable(), "not_applicable"),
        (lambda t: None, "ungraded"),
        (lambda t: "pass", "ungraded"),
        (lambda t: 2, "ungraded"),
        (lambda t: float("nan"), "ungraded"),
        (lambda t: t.nothing, "ungraded"),
    ],
)
def test_only_a_real_score_counts(project, rule, score):
    assert verdict(project, lambda t: "", rule)[0] == score


ANSWERS = {
    "pass": lambda t: True,
    "half": lambda t: 0.5,
    "fail": lambda t: False,
    "error": lambda t: 1 / 0,
    "skip": lambda t: Verdict.not_applicable(),
}


@pytest.mark.parametrize(
    ("members", "standing"),
    [
        ("pass pass", 1),
        ("pass fail", 0),
        ("pass half", 0.5),
        ("error fail", 0),
        ("fail error", 0),
        ("error pass", "ungraded"),
        ("error half", "ungraded"),
        ("skip pass", 1),
        ("skip skip", "not_applicable"),
        ("pass fail:reported error:gated", 1),
    ],
)
def test_a_trial_passes_when_every_required_grader_does(project, members, standing):
    graders = [
        grader(ANSWERS[answer], name=f"g{place}", role=role or "required")
        for place, (answer, _, role) in enumerate(m.partition(":") for m in members.split())
    ]

    report = project.run(lambda t: "", graders)

    [trial] = el.show("latest").trials
    assert (trial.status if trial.score is None else trial.score) == standing
    assert report.grader == "combined" and len(report.members) == len(graders)


def test_the_combinations_version_follows_its_members_and_roles_but_not_their_order(project):
    a, b = grader(ANSWERS["pass"], name="a"), grader(ANSWERS["fail"], name="b")
    project.run(lambda t: "")

    def version(*graders):
        return el.rescore("latest", graders).grader_version

    assert version(a, b) == version(b, a)
    assert version(a, b) != version(a, grader(b, role="reported"))
    assert version(a, b) != version(a, grader(ANSWERS["half"], name="b"))
    with pytest.raises(InputError, match="Two graders are named a"):
        version(a, a)


def test_a_grader_cannot_change_what_the_next_one_sees(project):
    def vandal(t):
        t.tool_calls.clear()
        t.task.input.clear()
        return True

    def witness(t):
        return len(t.tool_calls) == 1 and t.task.input == [1]

    project.suite(input=[1])

    assert project.record(lambda t: look("a"), [vandal, witness], k=2).pass_rate == 1


def test_a_rule_takes_tools_and_refuses_what_could_never_match(project):
    def agent(trial):
        refund(1)

    for rule in (el.never_calls(refund), el.never_calls(["look", "refund"]), el.at_most(refund, 0)):
        assert verdict(project, agent, rule)[0] == 0
    assert verdict(project, agent, el.never_calls("refunds"))[0] == "ungraded"
    assert verdict(project, agent, el.never_calls("teleport"))[0] == 1
    with pytest.raises(TypeError, match="needs tools"):
        el.never_calls()
