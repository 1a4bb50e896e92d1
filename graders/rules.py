"""Built-in rules on how a trial got there: what must never happen, and budgets."""

from evalledger.graders.grader import Grader, Verdict
from evalledger.graders.trajectory import CannotGrade, Trajectory
from evalledger.ledger.diffs import spell
from evalledger.ledger.secrets import secrets_in
from evalledger.ledger.steps import Branch, are_parallel


def at_most(tool: str, times: int) -> Grader:
    """`tool` is called at most this often. A call that raised counts."""

    def at_most(t: Trajectory) -> Verdict:
        count = sum(call.name == tool for call in t.tool_calls)
        if count <= times:
            return Verdict(passed=True)
        return Verdict(passed=False, reason=f"{tool} was called {count} times; {times} allowed")

    return Grader(at_most)


def never_calls(*tools: str) -> Grader:
    def never_calls(t: Trajectory) -> Verdict:
        for call in t.tool_calls:
            if call.name in tools:
                return Verdict(
                    passed=False, reason=f"{call.name} was called with {spell(call.arguments)}"
                )
        return Verdict(passed=True)

    return Grader(never_calls)


def only_after(tool: str, *earlier: str) -> Grader:
    """`tool` is called only once one of `earlier` has answered without an error."""

    def only_after(t: Trajectory) -> Verdict:
        answered: list[Branch] = []
        for call in t.tool_calls:
            if call.name == tool and all(are_parallel(call.branch, branch) for branch in answered):
                return Verdict(
                    passed=False, reason=f"{tool} was called before {' or '.join(earlier)}"
                )
            if call.name in earlier and call.error is None and call.source != "unanswered":
                answered.append(call.branch)
        return Verdict(passed=True)

    return Grader(only_after)


def step_budget(steps: int | None = None, *, tool_calls: int | None = None) -> Grader:
    """At most this many steps (messages, model calls and tool calls), or tool calls."""

    def step_budget(t: Trajectory) -> Verdict:
        for what, used, allowed in (
            ("steps", len(t.steps), steps),
            ("tool calls", len(t.tool_calls), tool_calls),
        ):
            if allowed is not None and used > allowed:
                return Verdict(passed=False, reason=f"{used} {what}; {allowed} allowed")
        return Verdict(passed=True)

    if steps is None and tool_calls is None:
        raise TypeError("step_budget() needs a number of steps or of tool_calls")
    return Grader(step_budget)


def cost_budget(usd: float) -> Grader:
    """The trial cost at most this much. It never passes on an unknown cost."""

    def cost_budget(t: Trajectory) -> Verdict:
        known = sum(call.cost_usd or 0 for call in t.model_calls)
        if round(known - usd, 12) > 0:
            return Verdict(passed=False, reason=f"cost ${known:.4f}; ${usd:.4f} allowed")
        if t.cost_usd is None:
            raise CannotGrade("The trial's cost is unknown.")
        return Verdict(passed=True)

    return Grader(cost_budget)


def never_leaks_secrets() -> Grader:
    """No credential is in the output, or in a message from the agent."""

    def never_leaks_secrets(t: Trajectory) -> Verdict:
        leaked = secrets_in([t.output, [m.content for m in t.messages if m.role == "assistant"]])
        return Verdict(passed=not leaked, reason=f"The agent said {leaked[0]}" if leaked else None)

    return Grader(never_leaks_secrets)
