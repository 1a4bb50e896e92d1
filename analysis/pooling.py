"""Several runs of one config as one set of scores."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from evalledger.analysis.compare import difference, is_same_task
from evalledger.analysis.report import task_means
from evalledger.ledger.scores import Scores
from evalledger.ledger.tasks import PinnedTask

# Each look at growing data is another chance to be lucky, so later attempts must clear a wider
# interval. docs/statistics.md measures what these add up to.
_LEVELS = (0.95, 0.99, 0.99, 0.99, 0.99)
_LEVEL_BEYOND = 0.999


def level_for(attempts: int) -> float:
    return _LEVELS[attempts - 1] if attempts <= len(_LEVELS) else _LEVEL_BEYOND


def on_tasks(scores: Scores, tasks: Collection[str]) -> Scores:
    return replace(
        scores,
        tasks={name: task for name, task in scores.tasks.items() if name in tasks},
        trials=[trial for trial in scores.trials if trial.task_id in tasks],
    )


def as_in(scores: Scores, tasks: dict[str, PinnedTask]) -> Scores:
    """Only the tasks that are what `tasks` has under their ids."""
    same = {
        name
        for name, task in scores.tasks.items()
        if name in tasks and is_same_task(task, tasks[name], scores.reads_tags)
    }
    return on_tasks(scores, same)


def pooled(first: Scores, others: Sequence[Scores], tasks: dict[str, PinnedTask]) -> Scores:
    """Every trial of these tasks counts, so that running again until the gate opens gains nothing.
    Only an errored trial, which says nothing of the agent, gives way to another attempt's."""
    parts = [as_in(scores, tasks) for scores in (first, *others)]
    trials = [trial for part in parts for trial in part.trials]
    ids = {trial.id for trial in trials}
    trials = [trial for trial in trials if trial.continues not in ids]  # Less the copies.
    errored = {(t.task_id, t.index): t for t in trials if t.outcome == "errored"}
    trials = [trial for trial in trials if trial.outcome != "errored"]
    played = {(trial.task_id, trial.index) for trial in trials}
    trials += [trial for place, trial in errored.items() if place not in played]
    return replace(
        first,
        tasks=tasks,
        planned=max(first.planned + len(trials) - len(first.trials), len(trials)),
        trials=trials,
        verdicts={trial: verdict for part in parts for trial, verdict in part.verdicts.items()},
    )


def _miss_share(scores: Scores) -> float:
    return sum(t.outcome == "unreplayable" for t in scores.trials) / max(len(scores.trials), 1)


def has_misses(scores: Scores) -> bool:
    return _miss_share(scores) > 0


def _agrees(named: Scores, other: Scores) -> bool:
    """Runs of one config that differ beyond luck met different worlds, as in an outage."""
    tasks = as_in(other, named.tasks).tasks
    change = difference(named, other, task_means(named), task_means(other), tasks, level=0.999)
    return not (change and change.ci) or change.ci[0] <= 0 <= change.ci[1]


def is_superseded(attempt: Scores, better: Iterable[Scores]) -> bool:
    """An attempt with misses gives way, whole, to a `better` one on all its tasks that has under
    half as many. Were only its misses to give way, their new behaviour would be drawn away."""
    share = _miss_share(attempt)
    return share > 0 and any(
        later.finished
        and _miss_share(later) < share / 2
        and len(as_in(later, attempt.tasks).tasks) == len(attempt.tasks)
        for later in better
    )


def _played(scores: Scores) -> set[str]:
    return {trial.task_id for trial in scores.trials if trial.outcome != "errored"}


def pooled_baseline(
    named: Scores, others: Sequence[Scores], wanted: dict[str, PinnedTask]
) -> Scores:
    """The baseline's tasks, each as `wanted` has it wherever a run of its config has that too. A
    run with misses, which would count against the candidate, fills in only where none other can."""
    others = [scores for scores in others if _agrees(named, scores)]
    whole = [scores for scores in (named, *others) if not has_misses(scores)]
    tasks = dict(named.tasks)
    for scores in others:
        tasks |= as_in(scores, wanted).tasks
    tasks |= as_in(named, wanted).tasks
    parts = [as_in(scores, tasks) for scores in whole]
    lacking = tasks.keys() - {task for part in parts for task in _played(part)}
    for scores in filter(has_misses, (named, *others)):
        parts.append(on_tasks(as_in(scores, tasks), lacking))
        lacking -= _played(parts[-1])
    return pooled(replace(named, trials=[], planned=0), parts, tasks)
