"""Splitting a change of score into what caused it.

The score moves from A to B in steps, each of which changes one thing:

    suite    to the tasks that both runs share, unchanged
    grader   to the other grader, on the very same trials
    agent    to the other run, under one grader, on the same tasks
    missing  whatever is left, which comes from trials that one view could not score
"""

from difflib import unified_diff

import msgspec

from evalledger.analysis.compare import PairBy, difference, notes_on, pair
from evalledger.analysis.intervals import Paired
from evalledger.analysis.report import Outcomes, mean, outcomes, task_means
from evalledger.analysis.wording import percent, points, span
from evalledger.ledger.definitions import Definition
from evalledger.ledger.errors import InputError
from evalledger.ledger.scores import Scores, by_task, filled

_NIL = 1e-12
_CAUSES = {
    "suite": "the suite",
    "grader": "the grader",
    "agent": "the agent",
    "missing": "missing trials",
    "corrections": "corrections",
}


class Change(msgspec.Struct, frozen=True):
    of: str  # "agent" or "grader".
    part: str
    diff: str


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
    dropped: list[str]
    added: list[str]
    changed: list[str]
    changes: list[Change]
    notes: list[str]


def changes(of: str, old: Definition, new: Definition) -> list[Change]:
    """The parts whose text differs. One whose text is the same changed only through another."""
    found = []
    for label in old.parts | new.parts:
        before, after = old.parts.get(label), new.parts.get(label)
        if before and after and before.hash == after.hash:
            continue
        lines = [str(part.text or "").splitlines() if part else [] for part in (before, after)]
        diff = "\n".join(list(unified_diff(lines[0], lines[1], lineterm="", n=2))[2:])
        if diff or (label.startswith(("file ", "value ", "environment ")) and not any(lines)):
            found.append(Change(of, label, diff or "(changed; its text is not stored)"))
    return found


def _view(scores: Scores, means: dict[str, float]) -> View:
    if not means or scores.grader is None:
        raise InputError(f"Run {scores.name} has no score to explain: {outcomes(scores)}.")
    return View(
        **msgspec.structs.asdict(outcomes(scores)),
        run=scores.run_id,
        name=scores.name,
        grader=scores.grader.name,
        grader_version=scores.grader.version,
        pass_rate=mean(list(means.values())),
    )


def _grader_effect(before: Scores, after: Scores, tasks: set[str]) -> float:
    """Two graders on one run, over the trials that both have scored."""
    old = {trial.id: score for trial, score in before.graded()}
    moved = by_task(
        (trial, new - old[trial.id]) for trial, new in after.graded() if trial.id in old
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


def _summary(a: View, b: View, parts: dict[str, float], noise: str) -> str:
    total = b.pass_rate - a.pass_rate
    moved = f"went from {percent(a.pass_rate)} to {percent(b.pass_rate)} ({points(total)} points)"
    causes = sorted((name for name in parts if parts[name]), key=lambda name: -abs(parts[name]))
    if not causes:
        return f"The score stayed at {percent(a.pass_rate)}."
    named = {name: _CAUSES[name] + noise * (name == "agent") for name in causes}
    if len(causes) == 1:
        return f"The score {moved}, all of it from {named[causes[0]]}."
    return (
        f"The score {moved}: "
        + ", ".join(f"{points(parts[n])} from {named[n]}" for n in causes)
        + "."
    )


def explain(
    a: Scores, b: Scores, bridge: Scores, what_changed: list[Change], pair_by: PairBy = "content"
) -> Explanation:
    """`bridge` is one of the two runs under the other's grader."""
    old, new = task_means(a), task_means(b)
    view_a, view_b = _view(a, old), _view(b, new)
    pairing = pair(a, b, pair_by)
    total = view_b.pass_rate - view_a.pass_rate
    on_shared = [[means[t] for t in pairing.shared if t in means] for means in (old, new)]
    suite = total - (mean(on_shared[1]) - mean(on_shared[0])) if all(on_shared) else total
    if pairing.shared and not all(on_shared):
        suite = 0.0  # Tasks are shared, but one side has scored none of them.

    middle = task_means(bridge)
    core = {task for task in pairing.shared if task in old and task in new and task in middle}
    tasks = [task for task in pairing.shared if task in core]
    if bridge.run_id == a.run_id:
        grader, agent = _grader_effect(a, bridge, core), _agent_effect(bridge, b, tasks)
    else:
        grader, agent = _grader_effect(bridge, b, core), _agent_effect(a, bridge, tasks)
    parts = {"suite": suite, "grader": grader, "agent": agent.delta if agent else 0.0}
    parts |= {"missing": total - sum(parts.values()), "corrections": 0.0}
    parts = {name: part if abs(part) > _NIL else 0.0 for name, part in parts.items()}

    ci = agent.ci if agent else None
    noise = f" (95% interval {span(ci)})"
    if a.config_hash is not None and a.config_hash == b.config_hash:
        noise = "'s luck (its config is the same in both runs)"
    elif ci is None or ci[0] <= 0 <= ci[1]:
        noise = f" (within noise: 95% interval {span(ci)})"
    return Explanation(
        summary=_summary(view_a, view_b, parts, noise),
        a=view_a,
        b=view_b,
        total=total,
        suite=parts["suite"],
        grader=parts["grader"],
        agent=parts["agent"],
        missing=parts["missing"],
        corrections=parts["corrections"],
        agent_ci=ci,
        dropped=pairing.dropped,
        added=pairing.added,
        changed=pairing.changed,
        changes=what_changed,
        notes=notes_on(a, b, pairing) if a.run_id != b.run_id else [],
    )
