"""The audit of confident ties: how large it is, and a paired change with it weighted back in."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import ceil, hypot, sqrt

from evalledger.analysis.interval_bounds import (
    LEVEL,
    difference_interval,
    difference_intervals,
    mean_of,
    spread_of,
)
from evalledger.analysis.intervals import Estimate, Paired, mean_score

_STAGES = (0.3, 0.6, 1.0)  # Shares of the ties, after the first.
_RISK = 0.08  # Of the whole panel's error rate, which each of the three earlier stages may add.
_UNRELIABLE = 0.02  # A missed-flip rate.


def audit_sizes(ties: int, share: float, free: int = 0) -> list[int]:
    """Stage by stage, up to all. The first `free` ties have the panel's verdicts already."""
    first = max(ceil(round(ties * share, 9)), free)
    return sorted({first, *(max(ceil(round(ties * later, 9)), first) for later in _STAGES)})


def level_at(level: float, audited: int, ties: int) -> float:
    """Each stage is another chance to be lucky, so all but the last clear a wider interval."""
    return level if audited == ties else round(1 - (1 - level) * _RISK, 9)


def missed_flips(missed: int, audited: int, is_whole: bool = False) -> Estimate:
    if is_whole and audited:
        return Estimate(missed / audited, 0.0, (missed / audited, missed / audited))
    return mean_score([1.0] * missed + [0.0] * (audited - missed))


def is_unreliable(missed: int, audited: int) -> bool:
    """Only beyond doubt: widening on every find, and never without, would bias the estimate."""
    ci = missed_flips(missed, audited).ci
    return ci is not None and ci[0] > _UNRELIABLE


def audited_change(
    differences: Sequence[float],
    audited: Sequence[bool | None],
    clusters: Sequence[Hashable | None] | None = None,
    level: float = LEVEL,
) -> Paired:
    """`audited` is None for a task that is no confident tie, and False for at least one.

    Each end of the interval joins two gaps in quadrature: the one that the whole panel would have
    left, and the audit's own score gap, which stays wide where a thin audit finds nothing.
    """
    import numpy as np

    seen = np.asarray(differences, dtype=np.float64)
    drawn, skipped = (np.array([each is flag for each in audited]) for flag in (True, False))
    tasks, size = len(seen), int(drawn.sum())
    ties = size + int(skipped.sum())
    weights = np.where(drawn, ties / size, ~skipped) if size else np.ones(tasks)
    delta = mean_of(seen * weights)
    spread, plain = (spread_of(v - mean_of(v), clusters, level) for v in (seen * weights, seen))
    if spread is None or plain is None:
        return Paired(delta, None, None, tasks)
    values, places = np.unique(seen, return_inverse=True)
    shares, inflation = np.bincount(places, weights) / tasks, max(spread.inflation, plain.inflation)
    low, high = map(float, difference_intervals(values, shares, delta, tasks, inflation, level))
    found = mean_of(seen[drawn]) if size else 0.0
    least, most = difference_interval(seen[drawn], found, 1.0, level) if size > 1 else (-1.0, 1.0)
    scale = ties / tasks * sqrt(1 - size / ties)
    below = hypot(delta - low, scale * (found - least))
    above = hypot(high - delta, scale * (most - found))
    return Paired(delta, spread.se, (max(delta - below, -1.0), min(delta + above, 1.0)), tasks)
