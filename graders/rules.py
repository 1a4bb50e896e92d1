"""Built-in rules on how a trial got there: what must never happen, and budgets."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from evalledger.graders.grader import Grader, Verdict
from evalledger.graders.trajectory import CannotGrade, Trajectory
from evalledger.ledger.diffs import spell
from evalledger.ledger.secrets import secrets_in
from evalledger.ledger.steps import Branch, ToolCall, are_parallel

ToolName = str | Callable[..., Any]


def _names(rule: str, tools: Iterable[Any]) -> list[str]:
    """A rule that names no real tool would pass every trial, so nothing else is taken."""
    flat = [item for tool in tools for item in (tool if isinstance(tool, list | tuple) else [tool])]
    names = [getattr(tool, "__name__", tool) for tool in flat]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise TypeError(f"{rule}() needs tools, or their names")
    return names


@lru_cache(maxsize=64)
def _misspelt(name: str, known: tuple[str, ...]) -> list[str]:
    return [] if name in known else get_close_matches(name, known, 1, 0.85)


def _calls(t: Trajectory, names: list[str]) -> list[ToolCall]:
    calls = [call for call in t.tool_calls if call.name in names]
    for name in set(names) - {call.name for call in calls}:
        for close in _misspelt(name, tuple(t.tools)):
            raise CannotGrade(f"The agent has no tool {name!r}. Did you mean {close!r}?")
    return calls


def at_most(tool: ToolName, times: int) -> Grader:
    """`tool` is called at most this often. A call that raised counts."""
    names = _names("at_most", [tool])

    def at_most(t: Trajectory) -> Verdict:
        count = len(_calls(t, names))
        if count <= times:
            return Verdict(passed=True)
        return Verdict(False, f"{' or '.join(names)} was called {count} times; {times} allowed")

    return Grader(at_most)


def never_calls(*tools: ToolName) -> Grader:
    names = _names("never_calls", tools)

    def never_calls(t: Trajectory) -> Verdict:
        for call in _calls(t, names):
            return Verdict(False, f"{call.name} was called with {spell(call.arguments)}")
        return Verdict(passed=True)

    return Grader(never_calls)


def only_after(tool: ToolName, *earlier: ToolName) -> Grader:
    """`tool` is called only once one of `earlier` has answered without an error."""
    guarded, needed = _names("only_after", [tool]), _names("only_after", earlier)

    def only_after(t: Trajectory) -> Verdict:
        answered: list[Branch] = []
        for call in _calls(t, guarded + needed):
            if call.name in guarded and all(are_parallel(call.branch, b) for b in answered):
                return Verdict(False, f"{call.name} was called before {' or '.join(needed)}")
            if call.name in needed and call.error is None and call.source != "unanswered":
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
