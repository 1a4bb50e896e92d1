"""Splitting a change of score into what caused it.

The score moves from A to B in steps, each of which changes one thing:

    suite        to the tasks that both runs share, unchanged
    grader       to the other grader, on the very same trials
    agent        to the other run, under one grader, on the same tasks
    missing      to the rest of B's score, which comes from trials that one view could not score
    corrections  from the graders' own verdicts, which the steps above use, to the corrected ones
"""

import msgspec

from evalledger.analysis.changes import Change, Confounder, Differences, confounders, is_same_agent
from evalledger.analysis.compare import PairBy, Pairing, difference, notes_on, pair
from evalledger.analysis.intervals import Paired
from evalledger.analysis.report import Outcomes, mean, outcomes, pass_rate, task_means
from evalledger.analysis.wording import percent, points, span
from evalledger.ledger.errors import InputError
from evalledger.ledger.scores import Scores, by_task, filled

_NIL = 1e-12
_GRAIN = 2.0**-50  # Multiples of this add up with no rounding, in any order.
_CAUSES = {
    "suite": "the suite",
    "grader": "the grader",
    "missing": "missing trials",
    "corrections": "corrections",
}


class View(Outcomes, frozen=True, kw_only=True):
    run: str
    name: str
    grader: str
    grader_version: str
    pass_rate: float


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    """The five parts sum to `total`."""

    summary: str
    a: View
    b: View
    total: float
    suite: float
    grader: float
    agent: float
    missing: float
    corrections: float
    agent_ci: tuple[float, float] | None
    within_noise: bool  # The agent's part cannot be told from luck.
    dropped: list[str]
    added: list[str]
    changed: list[str]
    task_changes: dict[str, list[str]]  # The fields that changed, by task id.
    changes: list[Change]
    confounders: list[Confounder]
    notes: list[str]


def _view(scores: Scores) -> View:
    if (rate := pass_rate(scores)) is None or scores.grader is None:
        raise InputError(f"Run {scores.name} has no score to explain: {outcomes(scores)}.")
    return View(
        **msgspec.structs.asdict(outcomes(scores)),
        run=scores.run_id,
        name=scores.name,
        grader=scores.grader.name,
        grader_version=scores.grader.version,
        pass_rate=rate,
    )


def _grader_effect(before: Scores, after: Scores, tasks: set[str]) -> float:
    """Two graders on one run. A trial that one of them left ungraded shows no change: what the
    other trials show need not hold for it."""
    old, new = ({trial.id: score for trial, score in each.graded()} for each in (before, after))
    moved = by_task(
        (trial, new[trial.id] - old[trial.id] if trial.id in old and trial.id in new else 0.0)
        for trial in before.trials
        if (trial.id in old or trial.id in new)
        and "not_applicable" not in (before.standing(trial), after.standing(trial))
    )
    shifts = [mean(values) for task, values in moved.items() if task in tasks]
    return mean(shifts) if shifts else 0.0


def _agent_effect(a: Scores, b: Scores, tasks: list[str]) -> Paired | None:
    """Two runs under one grader. Of each task's change, only what holds however its missing trials
    would have ended: were the failures the ones to go missing, the rest would be no gain."""
    if a.run_id == b.run_id:
        return None
    old_low, old_high, new_low, new_high = (filled(s, fill) for s in (a, b) for fill in (0.0, 1.0))
    gain = {task: max(new_low[task] - old_high[task], 0.0) for task in tasks}
    loss = {task: max(old_low[task] - new_high[task], 0.0) for task in tasks}
    return difference(a, b, loss, gain, tasks)


def _split(
    a: Scores, b: Scores, bridge: Scores, pairing: Pairing
) -> tuple[dict[str, float], Paired | None]:
    """The first four parts."""
    old, new, middle = task_means(a), task_means(b), task_means(bridge)
    total = mean(list(new.values())) - mean(list(old.values())) if old and new else 0.0
    on_shared = [[means[t] for t in pairing.shared if t in means] for means in (old, new)]
    suite = total - (mean(on_shared[1]) - mean(on_shared[0])) if all(on_shared) else total
    if pairing.shared and not all(on_shared):
        suite = 0.0  # Tasks are shared, but one side has scored none of them.

    tasks = [task for task in pairing.shared if task in old and task in new and task in middle]
    played = ({t.task_id for t in s.trials if t.outcome == "completed"} for s in (a, b))
    shared = set(pairing.shared).intersection(*played)
    if bridge.run_id == a.run_id:
        grader, agent = _grader_effect(a, bridge, shared), _agent_effect(bridge, b, tasks)
    else:
        grader, agent = _grader_effect(bridge, b, shared), _agent_effect(a, bridge, tasks)
    parts = {"suite": suite, "grader": grader, "agent": agent.delta if agent else 0.0}
    return parts | {"missing": total - sum(parts.values())}, agent


def _agent_cause(
    ci: tuple[float, float] | None, noise: bool, is_same: bool, others: list[Confounder]
) -> str:
    rivals = list(dict.fromkeys(f"the changed {c.kind}" for c in others if c.part == "agent"))
    if is_same and noise and not rivals:
        return "luck (the agent's config is the same in both runs)"
    first = ["luck"] * noise if is_same else ["the agent"]
    who = " or ".join(first + rivals) or "luck or a change that is in no hash"
    same = "the agent itself is the same; " * is_same
    return f"{who} ({same}{'within noise: ' * noise}95% interval {span(ci)})"


def _summary(a: View, b: View, parts: dict[str, float], agent: str) -> str:
    before, after, total = percent(a.pass_rate), percent(b.pass_rate), sum(parts.values())
    moved = f"went from {before} to {after} ({points(total)} points)"
    if abs(total) < _NIL:
        moved = f"stayed at {before}"
    named = _CAUSES | {"agent": agent}
    causes = sorted((name for name in parts if parts[name]), key=lambda name: -abs(parts[name]))
    if len(causes) < 2:
        return f"The score {moved}{''.join(f', all of it from {named[n]}' for n in causes)}."
    return f"The score {moved}: {', '.join(f'{points(parts[n])} from {named[n]}' for n in causes)}."


def explain(
    a: Scores, b: Scores, bridge: Scores, found: Differences, pair_by: PairBy = "content"
) -> Explanation:
    """`bridge` is one of the two runs under the other's grader."""
    view_a, view_b, pairing = _view(a), _view(b), pair(a, b, pair_by)
    parts, agent = _split(a.uncorrected(), b.uncorrected(), bridge.uncorrected(), pairing)
    parts["corrections"] = view_b.pass_rate - view_a.pass_rate - sum(parts.values())
    parts = {n: round(x / _GRAIN) * _GRAIN if abs(x) > _NIL else 0.0 for n, x in parts.items()}
    ci = agent.ci if agent else None
    noise = ci is None or ci[0] <= 0 <= ci[1]
    others = confounders(a, b, found, pairing.shared)
    # What is named as a confounder needs no note.
    alike = msgspec.structs.replace(b, tool_mode=None, recordings=None, snapshots={})
    return Explanation(
        summary=_summary(
            view_a, view_b, parts, _agent_cause(ci, noise, is_same_agent(found), others)
        ),
        a=view_a,
        b=view_b,
        total=sum(parts.values()),
        suite=parts["suite"],
        grader=parts["grader"],
        agent=parts["agent"],
        missing=parts["missing"],
        corrections=parts["corrections"],
        agent_ci=ci,
        within_noise=noise,
        dropped=pairing.dropped,
        added=pairing.added,
        changed=pairing.changed,
        task_changes=found.tasks,
        changes=found.changes,
        confounders=others,
        notes=notes_on(a, alike, pairing) if a.run_id != b.run_id else [],
    )
