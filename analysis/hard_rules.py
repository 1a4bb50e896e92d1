"""The gate's rules that no interval outweighs: the suite, critical tasks, budgets and limits."""

from collections.abc import Callable, Iterator
from math import comb
from typing import NamedTuple

import msgspec

from evalledger.analysis.compare import Comparison
from evalledger.analysis.estimates import pass_hat_k
from evalledger.analysis.policy import Policy
from evalledger.analysis.report import mean, quantile
from evalledger.analysis.wording import count, percent, some
from evalledger.ledger.events import Decision
from evalledger.ledger.scores import Scores, by_task, filled

_LUCK = 0.025


class Finding(NamedTuple):
    decision: Decision
    reason: str


class Figure(msgspec.Struct, frozen=True):
    """Of the paired tasks. None means unknown."""

    name: str
    unit: str
    a: float | None
    b: float | None

    def spell(self, value: float | None) -> str:
        forms = {"usd": "${:,.4f}", "ms": "{:,.1f} ms", "rate": "{:.1%}"}
        return "unknown" if value is None else forms[self.unit].format(value)


class Figures(msgspec.Struct, frozen=True):
    cost: Figure
    median_latency: Figure
    p95_latency: Figure
    critical: Figure | None


def critical_tasks(a: Scores, b: Scores) -> list[str]:
    return [t for t, own in b.tasks.items() if own.critical or a.tasks.get(t, own).critical]


def figures(a: Scores, b: Scores, tasks: list[str]) -> Figures:
    wanted = set(tasks)

    def cost(scores: Scores) -> float | None:
        done = [t for t in scores.trials if t.outcome == "completed" and t.task_id in wanted]
        costs = by_task((trial, trial.cost_usd) for trial in done if trial.cost_usd is not None)
        is_known = done and sum(map(len, costs.values())) == len(done)
        return mean([mean(values) for values in costs.values()]) if is_known else None

    def latency(share: float) -> Callable[[Scores], float | None]:
        def of(scores: Scores) -> float | None:
            done = (t for t in scores.trials if t.outcome == "completed" and t.task_id in wanted)
            return quantile(sorted(t.latency_ms for t in done if t.latency_ms is not None), share)

        return of

    def both(name: str, unit: str, of: Callable[[Scores], float | None]) -> Figure:
        return Figure(name, unit, of(a), of(b))

    critical = None
    if names := critical_tasks(a, b):
        old, new = (
            [(found.count(1.0), len(found)) for task in names if (found := graded.get(task))]
            for graded in (a.by_task, b.by_task)
        )
        k = min((trials for _, trials in new), default=1)
        critical = Figure(f"critical pass^{k}", "rate", *(pass_hat_k(c).get(k) for c in (old, new)))
    return Figures(
        both("cost a trial", "usd", cost),
        both("median latency", "ms", latency(0.5)),
        both("p95 latency", "ms", latency(0.95)),
        critical,
    )


def _budget(figure: Figure, limit: float | None, is_increase: bool) -> Iterator[Finding]:
    if limit is None:
        return
    if figure.b is None or (is_increase and figure.a is None):
        hint = " Give each model's price under [prices]." * (figure.unit == "usd")
        yield Finding("inconclusive", f"The {figure.name} is unknown, and has a budget.{hint}")
        return
    most = (figure.a or 0) * (1 + limit) if is_increase else limit
    if figure.b > most * (1 + 1e-9):
        basis = f", which is {limit:.0%} over the baseline's" * is_increase
        spent, allowed = figure.spell(figure.b), figure.spell(most)
        yield Finding("block", f"The {figure.name} is {spent}. Its budget is {allowed}{basis}.")


def _chance_of_so_few(old: list[float], new: list[float]) -> float:
    """Fisher's exact test, for the candidate's passes."""
    total, passes = len(old) + len(new), (old + new).count(1.0)
    ways = (comb(passes, n) * comb(total - passes, len(new) - n) for n in range(new.count(1.0) + 1))
    return sum(ways) / comb(total, len(new))


def _critical_rules(a: Scores, b: Scores) -> Iterator[Finding]:
    old, new, at_worst = a.by_task, b.by_task, filled(b, 0.0)
    critical = critical_tasks(a, b)
    steady = [task for task in critical if min(old.get(task, [1.0])) == 1]
    flaky = [task for task in critical if task in new and min(old.get(task, [1.0])) < 1]
    if failed := [task for task in steady if task in old and min(new.get(task, [1.0])) < 1]:
        yield Finding("block", f"Critical tasks that always passed now fail: {some(failed)}.")
    elif unsure := [task for task in steady if at_worst.get(task, 1.0) < 1]:
        why = "have missing trials, or fail and have no baseline"
        yield Finding("inconclusive", f"Critical tasks {why}: {some(unsure)}.")
    if fell := [t for t in flaky if _chance_of_so_few(old[t], new[t]) < _LUCK / len(flaky)]:
        yield Finding("block", f"Critical tasks pass less often than luck explains: {some(fell)}.")


def _suite(comparison: Comparison, may_drop: bool) -> Iterator[Finding]:
    if comparison.dropped and not may_drop:
        yield Finding("inconclusive", dropping(comparison.dropped))
    if changed := comparison.changed:
        yield Finding(
            "inconclusive",
            f"The candidate's suite changes {count(len(changed), 'task')} ({some(changed)}), "
            "which could hide a regression. Run the baseline's agent on them, as `evalledger ci` "
            "does.",
        )


def dropping(tasks: list[str]) -> str:
    return (
        f"The candidate's suite drops {count(len(tasks), 'task')} of the baseline's "
        f"({some(tasks)}), which could hide a regression. Put them back, or give --override REASON."
    )


def crashes(comparison: Comparison) -> Iterator[Finding]:
    for side in (comparison.a, comparison.b):
        if 0 < side.graded <= side.agent_failures:
            reason = f"The agent crashed in every trial: see `evalledger report {side.name}`."
            yield Finding("inconclusive", f"{reason} That run will not count against another.")


def broken_rules(
    a: Scores, b: Scores, comparison: Comparison, measured: Figures, policy: Policy, may_drop: bool
) -> Iterator[Finding]:
    yield from _suite(comparison, may_drop)
    yield from crashes(comparison)
    yield from _critical_rules(a, b)
    least, critical = policy.min_critical_pass_hat_k, measured.critical
    if least and critical and (critical.b or 0) < least - 1e-9:
        reason = f"The {critical.name} is {percent(critical.b)}, and must be {percent(least)}."
        yield Finding("inconclusive" if critical.b is None else "block", reason)
    yield from _budget(measured.cost, policy.max_cost_usd, False)
    yield from _budget(measured.cost, policy.max_cost_increase, True)
    yield from _budget(measured.p95_latency, policy.max_latency_ms, False)
    yield from _budget(measured.median_latency, policy.max_latency_increase, True)
    for kind, limit in (("errored", policy.max_errored), ("unreplayable", policy.max_unreplayable)):
        share = getattr(comparison.b, kind) / max(comparison.b.trials, 1)
        if limit is not None and share > limit:
            reason = (
                f"{percent(share)} of the trials are {kind}, and the limit is {percent(limit)}."
            )
            yield Finding("inconclusive", reason)
