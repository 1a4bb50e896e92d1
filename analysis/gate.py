"""The merge decision: can a regression beyond the margin be ruled out?"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import msgspec

from evalledger.analysis.compare import Comparison, PairBy, compare, difference, pair
from evalledger.analysis.intervals import Paired
from evalledger.analysis.wording import count, points, some, span
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import Decision
from evalledger.ledger.scores import MISSING, Scores, by_task, filled

_SEVERITY: list[Decision] = ["ship", "inconclusive", "block"]
_REMEDIES = {
    "unreplayable": "record the unreplayable calls",
    "errored": "fix what errored and run again",
    "ungraded": "rescore the ungraded trials",
}


class Finding(NamedTuple):
    decision: Decision
    reason: str


class Check(NamedTuple):
    baseline: Scores
    candidate: Scores
    margin: float


class Ruling(msgspec.Struct, frozen=True, kw_only=True):
    decision: Decision
    reasons: list[str]
    margin: float
    comparison: Comparison
    worst_case: Paired | None  # With every missing trial counted against the candidate.


def pooled(first: Scores, others: Sequence[Scores]) -> Scores:
    """Every attempt counts, so that running again until the gate opens gains nothing. Only an
    errored trial, which says nothing of the agent, gives way to another attempt's."""
    trials = [trial for scores in (first, *others) for trial in scores.trials]
    played = {(trial.task_id, trial.index) for trial in trials if trial.outcome != "errored"}
    return msgspec.structs.replace(
        first,
        trials=[t for t in trials if t.outcome != "errored" or (t.task_id, t.index) not in played],
        verdicts={k: v for scores in (first, *others) for k, v in scores.verdicts.items()},
    )


def worst_case(a: Scores, b: Scores, tasks: list[str]) -> Paired | None:
    """Missing trials are not missing at random: each passes for A and fails for B. So does a task
    to which the grader applies on one side only."""
    old, new = filled(a, 1.0), filled(b, 0.0)
    return difference(a, b, dict.fromkeys(new, 1.0) | old, dict.fromkeys(old, 0.0) | new, tasks)


def _missing(comparison: Comparison) -> str:
    sides = (comparison.a, comparison.b)
    listed = "; ".join(f"{side.name}: {side}" for side in sides if side.graded < side.trials)
    kinds = [kind for kind in _REMEDIES if any(getattr(side, kind) for side in sides)]
    remedy = ", and ".join(_REMEDIES[kind] for kind in kinds) or "make the grader apply to both"
    return f"({listed}). To get an answer, {remedy}."


def _statistical(comparison: Comparison, worst: Paired | None, margin: float) -> list[Finding]:
    delta, ci, allowed = comparison.delta, comparison.ci, f"{margin * 100:g}-point margin"
    measured = f"The change is {points(delta)} points (95% interval {span(ci)})"
    findings = []
    if delta is None or ci is None:
        why = f"Only {count(comparison.tasks, 'task')} can be compared, or all are in one cluster"
        findings.append(Finding("inconclusive", f"{why}, so there is no interval."))
    elif ci[0] > -margin:
        findings.append(Finding("ship", f"{measured}: a loss beyond the {allowed} is ruled out."))
    elif ci[1] < 0:
        findings.append(Finding("block", f"{measured}: the candidate is worse."))
    else:
        room = delta + margin
        way_on = "It was measured beyond the margin, so more data is unlikely to ship it."
        if room > 1e-9:
            needed = ceil(comparison.tasks * ((delta - ci[0]) / room) ** 2)
            way_on = f"If the change stays as measured, up to about {needed:,} tasks would decide."
        reason = f"{measured}: a loss beyond the {allowed} cannot be ruled out. {way_on}"
        findings.append(Finding("inconclusive", reason))
    holds = worst is not None and worst.ci is not None and worst.ci[0] > -margin
    gaps = any(getattr(side, kind) for side in (comparison.a, comparison.b) for kind in MISSING)
    if not holds and (gaps or (worst is not None and worst.tasks > comparison.tasks)):
        lowest = f"a change of {points(worst.ci[0])} points" if worst and worst.ci else "any loss"
        reason = f"With missing trials counted against the candidate, {lowest} cannot be ruled out"
        findings.append(Finding("inconclusive", f"{reason} {_missing(comparison)}"))
    return findings


def _hard_rules(a: Scores, b: Scores, comparison: Comparison) -> list[Finding]:
    findings = []
    for tasks, what in ((comparison.dropped, "drops"), (comparison.changed, "changes")):
        if tasks:
            reason = (
                f"The candidate's suite {what} {count(len(tasks), 'task')} of the baseline's "
                f"({some(tasks)}), which could hide a regression. Run both on one suite."
            )
            findings.append(Finding("inconclusive", reason))
    for side in (comparison.a, comparison.b):
        if 0 < side.graded <= side.agent_failures:
            reason = f"The agent crashed in every trial of {side.name}: see `evalledger report`."
            findings.append(Finding("inconclusive", reason))
    old, new, new_at_worst = by_task(a.graded()), by_task(b.graded()), filled(b, 0.0)
    critical = [
        task
        for task, pinned in b.tasks.items()
        if (pinned.critical or a.tasks.get(task, pinned).critical)
        and min(old.get(task, [1.0])) == 1
    ]
    failed = [task for task in critical if task in old and min(new.get(task, [1.0])) < 1]
    if failed:
        reason = f"Critical tasks that always passed now fail: {some(failed)}."
        findings.append(Finding("block", reason))
    elif unsure := [task for task in critical if new_at_worst.get(task, 1.0) < 1]:
        reason = (
            f"Critical tasks have missing trials, or fail and have no baseline: {some(unsure)}."
        )
        findings.append(Finding("inconclusive", reason))
    return findings


def _weigh(check: Check, pair_by: PairBy) -> tuple[Comparison, Paired | None, list[Finding]]:
    a, b, margin = check
    comparison = compare(a, b, pair_by)
    worst = worst_case(a, b, pair(a, b, pair_by).shared)
    return comparison, worst, _statistical(comparison, worst, margin)


def decide(headline: Check, gated: Sequence[Check] = (), pair_by: PairBy = "content") -> Ruling:
    """Ship only if every check does. Otherwise block if any does; anything else is inconclusive."""
    if not 0 <= headline.margin < 1:
        raise InputError(f"The margin is {headline.margin}. Give a fraction: 0.02 is 2 points.")
    comparison, worst, findings = _weigh(headline, pair_by)
    findings += _hard_rules(headline.baseline, headline.candidate, comparison)
    for check in gated:
        own, _, found = _weigh(check, pair_by)
        findings += [Finding(f.decision, f"Grader {own.grader}: {f.reason}") for f in found]
    findings.sort(key=lambda finding: -_SEVERITY.index(finding.decision))
    decision = findings[0].decision
    return Ruling(
        decision=decision,
        reasons=[f.reason for f in findings if decision == "ship" or f.decision != "ship"],
        margin=headline.margin,
        comparison=comparison,
        worst_case=worst,
    )
