"""A mean score and a paired difference, each with its textbook SE and a 95% interval."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from evalledger.analysis.interval_bounds import (
    LEVEL,
    Floats,
    difference_interval,
    mean_of,
    rate_interval,
    spread_of,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["Estimate", "Paired", "mean_score", "paired"]

Scores: TypeAlias = "Sequence[float] | NDArray[Any]"
Clusters: TypeAlias = "Sequence[Hashable | None] | NDArray[Any]"


class Estimate(msgspec.Struct, frozen=True):
    """A mean of task scores. None means unknown."""

    value: float | None
    se: float | None
    ci: tuple[float, float] | None


class Paired(msgspec.Struct, frozen=True):
    """The mean over tasks of candidate minus baseline. None means unknown."""

    delta: float
    se: float | None
    ci: tuple[float, float] | None
    tasks: int


def mean_score(scores: Scores, clusters: Clusters | None = None) -> Estimate:
    """The mean of per-task scores in [0, 1], with its SE (CR1 where clustered) and 95% interval.

    A task whose cluster is None is its own cluster. One task or one cluster gives no `se` and no
    `ci`; no tasks give no `value` either. Raises ValueError for a score outside [0, 1] or NaN.
    """
    values = _checked_scores("scores", scores, None)
    labels = _checked_clusters(clusters, len(values), None)
    if len(values) == 0:
        return Estimate(None, None, None)
    mean = mean_of(values)
    spread = spread_of(values - mean, labels)
    if spread is None:
        return Estimate(mean, None, None)
    return Estimate(mean, spread.se, rate_interval(values, mean, spread.inflation))


def paired(
    baseline: Scores | Mapping[Any, float],
    candidate: Scores | Mapping[Any, float],
    clusters: Clusters | Mapping[Any, Hashable | None] | None = None,
    *,
    level: float = LEVEL,
) -> Paired:
    """Compare per-task scores in [0, 1], given in the same order or as mappings from task id.

    `se` is the textbook figure (CR1 where clustered). `ci` is the interval that the gate uses, at
    `level`. It is not `delta` plus or minus 1.96 `se`: it allows for few flips and for few
    clusters. A task whose cluster is None is its own cluster. One task or one cluster gives no `se`
    and no `ci`.

    Raises ValueError if there are no tasks, the inputs cover different tasks, or a score is NaN
    or outside [0, 1].
    """
    if not 0.5 <= level < 1:
        raise ValueError(f"level is {level}. Give a fraction from 0.5 to below 1, such as 0.95.")
    ids = None
    if isinstance(baseline, Mapping) and isinstance(candidate, Mapping):
        ids = list(baseline)
        _check_same_tasks(baseline, candidate)
        baseline, candidate = [baseline[i] for i in ids], [candidate[i] for i in ids]
    elif isinstance(baseline, Mapping) or isinstance(candidate, Mapping):
        raise ValueError(
            "Only one of baseline and candidate is a mapping, so their tasks cannot be paired. "
            "Pass two mappings from task id, or two sequences in the same task order."
        )
    before = _checked_scores("baseline", baseline, ids)
    after = _checked_scores("candidate", candidate, ids)
    tasks = len(before)
    if len(after) != tasks:
        raise ValueError(
            f"baseline has {tasks} scores and candidate has {len(after)}. "
            "Pass one score per task on each side, in the same task order."
        )
    if tasks == 0:
        raise ValueError("There are no tasks to compare. Pass at least one score on each side.")
    differences = after - before
    delta = mean_of(differences)
    spread = spread_of(differences - delta, _checked_clusters(clusters, tasks, ids), level)
    if spread is None:
        return Paired(delta, None, None, tasks)
    ci = difference_interval(differences, delta, spread.inflation, level)
    return Paired(delta, spread.se, ci, tasks)


def _check_same_tasks(baseline: Mapping[Any, float], candidate: Mapping[Any, float]) -> None:
    for name, side, other in ("baseline", baseline, candidate), ("candidate", candidate, baseline):
        if unpaired := [task for task in side if task not in other]:
            raise ValueError(
                f"Only {name} has a score for {_some(unpaired)}. "
                "Score the same tasks on both sides, or pass only the tasks that they share."
            )


def _checked_scores(name: str, scores: Scores, ids: list[Any] | None) -> Floats:
    import numpy as np

    try:
        values = np.asarray(scores, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{name} is not a sequence of numbers ({error}). Pass one score in [0, 1] per task."
        ) from error
    if values.ndim != 1:
        raise ValueError(
            f"{name} has shape {values.shape}, not one score per task. "
            "Pass a flat sequence that holds the mean of each task's trials."
        )
    valid = (values >= 0) & (values <= 1)
    if not valid.all():
        position = int(valid.argmin())
        where = f"{name}[{position if ids is None else ids[position]!r}]"
        if np.isnan(values[position]):
            raise ValueError(f"{where} is NaN or None. Grade that task, or leave it out.")
        raise ValueError(f"{where} is {values[position]}, outside [0, 1]. Rescale the scores.")
    return values


def _checked_clusters(
    clusters: Clusters | Mapping[Any, Hashable | None] | None, tasks: int, ids: list[Any] | None
) -> list[Hashable | None] | None:
    if clusters is None:
        return None
    if not isinstance(clusters, Mapping):
        labels: list[Hashable | None] = list(clusters)
    elif ids is None:
        raise ValueError(
            "clusters is a mapping, but the scores have no task ids. "
            "Pass clusters as a sequence in the order of the scores."
        )
    elif missing := [task for task in ids if task not in clusters]:
        raise ValueError(
            f"clusters has no entry for {_some(missing)}. "
            "Give every task a cluster, or None for a task that stands alone."
        )
    else:
        labels = [clusters[task] for task in ids]
    if len(labels) != tasks:
        raise ValueError(
            f"clusters has {len(labels)} entries for {tasks} tasks. "
            "Give every task a cluster, or None for a task that stands alone."
        )
    try:
        distinct = set(labels)
    except TypeError as error:
        raise ValueError(
            f"A cluster cannot be used as a label ({error}). Use strings, numbers or tuples."
        ) from error
    if any(label != label for label in distinct):
        raise ValueError("A cluster is NaN. Use None for a task that stands alone.")
    return labels


def _some(tasks: list[Any]) -> str:
    return f"task {tasks[0]!r}" + (f" and {len(tasks) - 1} more" if len(tasks) > 1 else "")
