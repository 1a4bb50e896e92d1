"""The arithmetic of the 95% intervals. docs/statistics.md explains and measures the method.

Sums are exact or run over sorted values, so no result depends on the order of the tasks.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import msgspec

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.float64]"

_TAIL = 0.025
_Z = 1.959963984540054
_ROUNDING = 1e-12  # Scores this close differ by floating-point error, as 0.3 - 0.2 and 0.1 do.


class Spread(msgspec.Struct, frozen=True):
    se: float
    inflation: float  # How many tasks carry the evidence of one independent task; at least 1.


def mean_of(values: Floats) -> float:
    """The mean, kept from rounding past the values so that equal values have no spread."""
    mean = math.fsum(values.tolist()) / len(values)
    return min(max(mean, float(values.min())), float(values.max()))


def spread_of(residuals: Floats, clusters: Sequence[Hashable | None] | None) -> Spread | None:
    """The textbook SE and the cost of clustering, or None for one task or one cluster."""
    tasks = len(residuals)
    groups = [] if clusters is None else _group(residuals, clusters)
    if tasks < 2 or len(groups) == 1:
        return None
    task_se = math.sqrt(math.fsum((residuals**2).tolist()) / (tasks * (tasks - 1)))
    if clusters is None or len(groups) == tasks:
        return Spread(task_se, 1.0)

    sums = [math.fsum(group) for group in groups]
    cr1 = math.sqrt(math.fsum(s * s for s in sums) * len(sums) / (len(sums) - 1)) / tasks
    variance, freedom = _jackknife(sums, [len(group) for group in groups])
    design_effect = variance / task_se**2 if task_se > _ROUNDING else 1.0
    # Few clusters often look alike by luck, so clustering may widen an interval but not narrow it.
    return Spread(cr1, max(1.0, design_effect * (_t(freedom) / _t(tasks - 1)) ** 2))


def difference_interval(differences: Floats, delta: float, inflation: float) -> tuple[float, float]:
    """The score interval for the mean of values in [-1, 1]."""
    tasks = len(differences)
    critical = inflation * _t(tasks - 1) ** 2 / (tasks - 1)
    low = delta - _score_gap(differences - delta, 1 + delta, critical)
    high = delta + _score_gap(delta - differences, 1 - delta, critical)
    return max(low, -1.0), min(high, 1.0)


def rate_interval(scores: Floats, mean: float, inflation: float) -> tuple[float, float]:
    """The interval for the mean of values in [0, 1]: Clopper-Pearson for independent 0s and 1s."""
    critical = inflation * _Z**2 / len(scores)
    low = _rate_floor(scores - mean, mean, critical)
    high = 1 - _rate_floor(mean - scores, 1 - mean, critical)
    return min(low, mean), max(high, mean)


def _group(residuals: Floats, clusters: Sequence[Hashable | None]) -> list[list[float]]:
    named: defaultdict[Hashable, list[float]] = defaultdict(list)
    alone: list[list[float]] = []
    for residual, cluster in zip(residuals.tolist(), clusters, strict=True):
        if cluster is None:
            alone.append([residual])
        else:
            named[cluster].append(residual)
    return [*named.values(), *alone]


def _jackknife(sums: list[float], sizes: list[int]) -> tuple[float, float]:
    """The leave-one-cluster-out variance of the mean, and its degrees of freedom.

    Its scale and Satterthwaite degrees of freedom are those that match its first two moments
    for independent tasks. G equal clusters give CR1 and G - 1; dominant clusters give fewer.
    """
    tasks = sum(sizes)
    shifts = math.fsum((s / (tasks - size)) ** 2 for s, size in zip(sums, sizes, strict=True))
    odds = [size / (tasks - size) for size in sizes]
    scale = math.fsum(odds)
    squares = math.fsum(o**2 for o in odds)
    cross = math.fsum(o**2 * (squares - o**2) for o in odds)
    return shifts / scale, scale**2 / (squares + cross)


def _t(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - _TAIL))


def _rate_floor(residuals: Floats, mean: float, critical: float) -> float:
    """The exact binomial bound, at the number of coin flips that the score bound is worth.

    The score bound alone is too hopeful when one or two tasks differ from all the rest.
    """
    from scipy.special import betaincinv

    if mean < _ROUNDING:
        return 0.0
    gap = _score_gap(residuals, mean, critical)
    flips = _Z**2 * (mean - gap) * (1 - mean + gap) / gap**2
    return float(betaincinv(flips * mean, flips * (1 - mean) + 1, _TAIL)) if flips > 0 else 0.0


def _score_gap(residuals: Floats, room: float, critical: float) -> float:
    """How far below the sample mean the true mean can lie, given `room` down to the worst value.

    The gap solves gap^2 = critical * V, where V is the variance of the likeliest distribution
    whose mean is that far down. That distribution weights each task by 1 / (1 + tilt * residual),
    and once the tilt reaches 1 / room it puts the remaining weight on the worst value, seen or
    not. Both conditions reduce to: the mean of those weights is 1 + critical.
    """
    import numpy as np

    target = 1 / (1 + critical)
    unseen_gap = critical * target * room
    values, counts = np.unique(residuals, return_counts=True)
    if values[0] > -_ROUNDING:
        return unseen_gap
    shares = counts / len(residuals)
    # The lowest value alone reaches the required mean at this tilt, so the root is no higher.
    tilt = float((1 - shares[0] * target) / -values[0])
    if tilt * room > 1:
        tilt = 1 / room
    # The harmonic mean is concave in the tilt, so Newton's method descends without overshooting.
    for _ in range(100):
        weights = 1 / (1 + tilt * values)
        harmonic = 1 / float((shares * weights).sum())
        if harmonic >= target:
            break
        step = (harmonic - target) / (harmonic**2 * float((shares * values * weights**2).sum()))
        tilt -= step
        if step < 1e-10 * tilt:
            break
    return critical * target / tilt
