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

LEVEL = 0.95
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


def spread_of(
    residuals: Floats, clusters: Sequence[Hashable | None] | None, level: float = LEVEL
) -> Spread | None:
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
    return Spread(cr1, float(_inflation(design_effect, freedom, tasks, level)))


def _inflation(design_effect: Floats | float, freedom: float, tasks: int, level: float) -> Floats:
    import numpy as np

    # Few clusters often look alike by luck, so clustering may widen an interval but not narrow it.
    widened = design_effect * (_t(freedom, level) / _t(tasks - 1, level)) ** 2
    return np.asarray(np.maximum(1.0, widened))


def drawn_inflation(
    clusters: Sequence[Hashable | None], draws: int, rng: np.random.Generator
) -> Floats:
    """What two or more clusters cost by luck alone, in suites whose tasks are independent."""
    import numpy as np

    tasks = len(clusters)
    sizes = [len(group) for group in _group(np.zeros(tasks), clusters)]
    if len(sizes) == tasks:
        return np.ones(draws)
    _, freedom = _jackknife([0.0] * len(sizes), sizes)
    between = rng.beta(freedom / 2, (tasks - 1 - freedom) / 2, draws)
    return _inflation(between * (tasks - 1) / freedom, freedom, tasks, LEVEL)


def difference_interval(
    differences: Floats, delta: float, inflation: float, level: float = LEVEL
) -> tuple[float, float]:
    """The score interval for the mean of values in [-1, 1]."""
    low, high = difference_intervals(
        *_tally(differences), delta, len(differences), inflation, level
    )
    return float(low), float(high)


def difference_intervals(
    values: Floats,
    shares: Floats,
    delta: Floats | float,
    tasks: int,
    inflation: Floats | float,
    level: float = LEVEL,
) -> tuple[Floats, Floats]:
    """The same for many suites at once: a row of `shares` says how much of one has each value."""
    import numpy as np

    critical = inflation * _t(tasks - 1, level) ** 2 / (tasks - 1)
    residuals = values - np.asarray(delta)[..., None]
    below, above = _score_gap(
        np.array([residuals, -residuals[..., ::-1]]),
        np.array([shares, shares[..., ::-1]]),
        np.array([1 + delta, 1 - delta]),
        critical,
    )
    return np.maximum(delta - below, -1.0), np.minimum(delta + above, 1.0)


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


def _tally(values: Floats) -> tuple[Floats, Floats]:
    import numpy as np

    distinct, counts = np.unique(values, return_counts=True)
    return distinct, counts / len(values)


def _t(freedom: float, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + level) / 2))


def _rate_floor(residuals: Floats, mean: float, critical: float) -> float:
    """The exact binomial bound, at the number of coin flips that the score bound is worth.

    The score bound alone is too hopeful when one or two tasks differ from all the rest.
    """
    from scipy.special import betaincinv

    if mean < _ROUNDING:
        return 0.0
    gap = float(_score_gap(*_tally(residuals), mean, critical))
    flips = _Z**2 * (mean - gap) * (1 - mean + gap) / gap**2
    return float(betaincinv(flips * mean, flips * (1 - mean) + 1, _TAIL)) if flips > 0 else 0.0


def _score_gap(
    residuals: Floats, shares: Floats, room: Floats | float, critical: Floats | float
) -> Floats:
    """How far below the sample mean the true mean can lie, given `room` down to the worst value.

    The gap solves gap^2 = critical * V, where V is the variance of the likeliest distribution
    whose mean is that far down. That distribution weights each task by 1 / (1 + tilt * residual),
    and once the tilt reaches 1 / room it puts the remaining weight on the worst value, seen or
    not. Both conditions reduce to: the mean of those weights is 1 + critical.
    """
    import numpy as np

    target = 1 / (1 + critical)
    values = np.where(shares > 0, residuals, 0.0)
    lowest = values.min(-1)
    varies = lowest <= -_ROUNDING
    its_share = (shares * (values == lowest[..., None])).sum(-1)
    # The lowest value alone reaches the required mean at this tilt, so the root is no higher.
    tilt = (1 - its_share * target) / np.maximum(-lowest, _ROUNDING)
    tilt = np.where(varies, np.minimum(tilt, 1 / np.maximum(room, _ROUNDING)), 1.0)
    # The harmonic mean is concave in the tilt, so Newton's method descends without overshooting.
    for _ in range(100):
        weights = 1 / (1 + tilt[..., None] * values)
        weighted = shares * weights
        harmonic = 1 / weighted.sum(-1)
        slope = harmonic**2 * (weighted * weights * values).sum(-1)
        step = (harmonic - target) / np.where(varies & (harmonic < target), slope, np.inf)
        tilt = tilt - step
        if (step < 1e-10 * tilt).all():
            break
    return critical * target * np.where(varies, 1 / tilt, room)
