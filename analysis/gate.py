"""The merge decision: can a regression beyond the margin be ruled out?"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import msgspec

from evalledger.analysis.compare import Comparison, PairBy, compare, difference, pair
from evalledger.analysis.hard_rules import Figures, Finding, broken_rules, crashes, figures
from evalledger.analysis.intervals import Paired
from evalledger.analysis.policy import Policy
from evalledger.analysis.report import task_means
from evalledger.analysis.wording import count, points, span
from evalledger.ledger.events import Decision
from evalledger.ledger.scores import MISSING, Scores, filled

# A run is looked at after these shares of its trials. Each look may wrongly block 0.2% of the time,
# on top of the last one's 2.5%.
EARLY_LOOKS = (0.05, 0.1, 0.2, 0.5)
EARLY_LEVEL = 0.996
_SEVERITY: list[Decision] = ["ship", "inconclusive", "block"]


class Check(NamedTuple):
    baseline: Scores
    candidate: Scores
    margin: float


class Terms(NamedTuple):
    policy: Policy
    level: float = 0.95
    pair_by: PairBy = "content"
    may_drop: bool = False


class Ruling(msgspec.Struct, frozen=True, kw_only=True):
    decision: Decision
    reasons: list[str]
    comparison: Comparison
    worst_case: Paired | None  # With every missing trial counted against the candidate.
    figures: Figures


def worst_case(a: Scores, b: Scores, tasks: list[str], level: float = 0.95) -> Paired | None:
    """Missing trials are not missing at random: each passes for A and fails for B. So does a task
    to which the grader applies on one side only."""
    old, new = filled(a, 1.0), filled(b, 0.0)
    old, new = dict.fromkeys(new, 1.0) | old, dict.fromkeys(old, 0.0) | new
    return difference(a, b, old, new, tasks, level=level)


def best_case(a: Scores, b: Scores, tasks: list[str], level: float) -> Paired | None:
    """The unreplayable trials may as well be the candidate's good ones, so they never block it."""
    old, new = filled(a, 0.0, ("unreplayable",)), filled(b, 1.0, ("unreplayable",))
    return difference(a, b, old, new, tasks, level=level)


def _missing(comparison: Comparison) -> str:
    sides = (comparison.a, comparison.b)
    listed = "; ".join(f"{side.name}: {side}" for side in sides if side.graded < side.trials)
    missed = [f"`evalledger continue {side.name}`" for side in sides if side.unreplayable]
    remedies = {
        "unreplayable": f"run {' and '.join(missed)} where the tools are live",
        "errored": "fix what errored and run again",
        "ungraded": "rescore the ungraded trials",
    }
    kinds = [kind for kind in remedies if any(getattr(side, kind) for side in sides)]
    remedy = ", and ".join(remedies[kind] for kind in kinds) or "make the grader apply to both"
    return f"({listed}). To get an answer, {remedy}."


def _measured(result: Paired, level: float) -> str:
    return (
        f"The change is {points(result.delta)} points ({level * 100:g}% interval {span(result.ci)})"
    )


def _on_the_interval(result: Paired | None, margin: float, level: float) -> Finding:
    if result is None or result.ci is None:
        tasks = count(result.tasks if result else 0, "task")
        why = f"Only {tasks} can be compared, or all are in one cluster"
        return Finding("inconclusive", f"{why}, so there is no interval.")
    measured, (low, high) = _measured(result, level), result.ci
    feared = f"a loss beyond the {margin * 100:g}-point margin" if margin else "no gain"
    if low > -margin:
        return Finding("ship", f"{measured}: {feared} is ruled out.")
    if high < 0:
        return Finding("block", f"{measured}: the candidate is worse.")
    way_on = "As measured it falls short, so more data is unlikely to ship it."
    if (room := result.delta + margin) > 1e-9:
        needed = ceil(result.tasks * ((result.delta - low) / room) ** 2)
        way_on = (
            f"If the change stays as measured, up to about {needed:,} tasks would decide, where "
            f"{result.tasks:,} could be compared."
        )
    return Finding("inconclusive", f"{measured}: {feared} cannot be ruled out. {way_on}")


def _weigh(check: Check, terms: Terms) -> tuple[Comparison, Paired | None, list[Finding]]:
    a, b, margin = check
    comparison, tasks = compare(a, b, terms.pair_by), pair(a, b, terms.pair_by).shared
    result = difference(a, b, task_means(a), task_means(b), tasks, level=terms.level)
    findings = [_on_the_interval(result, margin, terms.level)]
    if (
        result
        and findings[0].decision == "block"
        and (comparison.a.unreplayable or comparison.b.unreplayable)
    ):
        best = best_case(a, b, tasks, terms.level)
        if not (best and best.ci and best.ci[1] < 0):
            why = "but the trials that did something new, and so have no score, could undo that"
            findings = [Finding("inconclusive", f"{_measured(result, terms.level)}, {why}.")]
    worst = worst_case(a, b, tasks, terms.level)
    holds = worst is not None and worst.ci is not None and worst.ci[0] > -margin
    gaps = any(getattr(side, kind) for side in (comparison.a, comparison.b) for kind in MISSING)
    if not holds and (gaps or (worst is not None and worst.tasks > comparison.tasks)):
        lowest = f"a change of {points(worst.ci[0])} points" if worst and worst.ci else "any loss"
        reason = f"With missing trials counted against the candidate, {lowest} cannot be ruled out"
        findings.append(Finding("inconclusive", f"{reason} {_missing(comparison)}"))
    return comparison, worst, findings


def settle(findings: Sequence[Finding]) -> tuple[Decision, list[str]]:
    """Ship only if every finding does. Otherwise block if any does."""
    ranked = sorted(findings, key=lambda finding: -_SEVERITY.index(finding.decision))
    decision = ranked[0].decision
    return decision, [f.reason for f in ranked if decision == "ship" or f.decision != "ship"]


def decide(a: Scores, b: Scores, terms: Terms, gated: Sequence[Check] = ()) -> Ruling:
    comparison, worst, findings = _weigh(Check(a, b, terms.policy.allowed_loss), terms)
    measured = figures(a, b, pair(a, b, terms.pair_by).shared)
    findings += broken_rules(a, b, comparison, measured, terms.policy, terms.may_drop)
    for check in gated:
        own, _, found = _weigh(check, terms)
        findings += [Finding(f.decision, f"Grader {own.grader}: {f.reason}") for f in found]
    decision, reasons = settle(findings)
    return Ruling(
        decision=decision,
        reasons=reasons,
        comparison=comparison,
        worst_case=worst,
        figures=measured,
    )


def is_clearly_worse(result: Paired | None, margin: float) -> bool:
    """Of an early look's interval."""
    return bool(result and result.ci and result.ci[1] < 0 and result.delta < -margin)


def needs_no_wider_audit(ruling: Ruling, margin: float) -> bool:
    """A loss within the margin blocks on a wide interval, yet may ship on a narrower one."""
    delta, ci = ruling.comparison.delta, ruling.comparison.ci
    may_yet_ship = delta is not None and ci is not None and ci[1] < 0 and delta > -margin
    return ruling.decision == "ship" or (ruling.decision == "block" and not may_yet_ship)


def decide_early(a: Scores, b: Scores, terms: Terms) -> Ruling | None:
    """A block, if the candidate's trials so far leave no doubt. Nothing ships early."""
    tasks = pair(a, b, terms.pair_by).shared
    result = best_case(a, b, tasks, EARLY_LEVEL)
    if result is None or not is_clearly_worse(result, terms.policy.allowed_loss):
        return None
    comparison = compare(a, b, terms.pair_by)
    at_best = " even if every miss went its way" * bool(
        comparison.a.unreplayable or comparison.b.unreplayable
    )
    reason = f"{_measured(result, EARLY_LEVEL)}{at_best}: it is worse, so the run stopped early."
    return Ruling(
        decision="block",
        reasons=[reason, *(finding.reason for finding in crashes(comparison))],
        comparison=comparison,
        worst_case=None,
        figures=figures(a, b, tasks),
    )
