"""Seeded draws of whole comparisons, each with the interval that the gate would give it.

The chance of each per-task difference is worked out once, and a suite is one multinomial draw from
those chances. So a million tasks take no longer than ten.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from math import comb, lcm
from typing import NamedTuple

import msgspec

from evalledger.analysis.interval_bounds import Floats, difference_intervals, drawn_inflation

DRAWS = 2000
_BINS = 200
_STEPS = 60  # Of the grid of differences, on each side of zero.
_EDGE = 1e-6


class Differences(NamedTuple):
    """Each value that candidate minus baseline can take on one task, and its chance."""

    values: Floats
    chances: Floats


class Draws(NamedTuple):
    delta: Floats
    low: Floats
    high: Floats


class Simulated(msgspec.Struct, frozen=True, kw_only=True):
    """From `b_wins` to `below_zero`, shares of the draws."""

    pass_rate: float
    effect: float
    tasks: int
    k: int
    paired: bool
    draws: int
    seed: int
    b_wins: float
    ties: float
    a_wins: float
    clears_zero: float  # The interval does, on either side.
    above_zero: float
    below_zero: float
    delta_range: tuple[float, float]  # Holds 95% of the measured changes.
    notes: list[str] = []


def _task_chances(pass_rate: float, luck: float) -> tuple[Floats, Floats]:
    """Chances of passing, and the share of tasks at each: a beta with this mean and this luck."""
    import numpy as np
    from scipy.special import betainc

    mean = min(max(pass_rate, _EDGE), 1 - _EDGE)
    by_luck = min(max(luck / (mean * (1 - mean)), _EDGE), 1 - _EDGE)
    a, b = (side * by_luck / (1 - by_luck) for side in (mean, 1 - mean))
    edges = np.linspace(0, 1, _BINS + 1)
    shares, passes = np.diff(betainc(a, b, edges)), mean * np.diff(betainc(a + 1, b, edges))
    held = shares > 1e-12
    return np.clip(passes[held] / shares[held], 0, 1), shares[held]


def _passes(chances: Floats, k: int) -> Floats:
    """For each chance, a row with the probability of 0 to k passes."""
    import numpy as np

    hits, p = np.arange(k + 1), chances[:, None]
    ways = np.array([float(comb(k, hit)) for hit in range(k + 1)])
    return np.asarray(ways * p**hits * (1 - p) ** (k - hits))


def changed_share(pass_rate: float, effect: float) -> float:
    """The share of tasks that a change must fix, or break, outright to have this effect."""
    return min(abs(effect) / (1 - pass_rate if effect > 0 else pass_rate), 1.0) if effect else 0.0


def differences(
    pass_rate: float,
    luck: float,
    k: int,
    *,
    baseline_k: int | None = None,
    effect: float = 0.0,
    miss_rate: float = 0.0,
    unpaired: bool = False,
) -> Differences:
    """A missed trial passes for the baseline and fails for the candidate."""
    import numpy as np

    old_k = baseline_k or k
    chances, shares = _task_chances(pass_rate, luck)
    kept, changed = 1 - miss_rate, changed_share(pass_rate, effect)
    old = _passes(1 - (1 - chances) * kept, old_k)
    new = (1 - changed) * _passes(chances * kept, k)
    new += changed * _passes(np.array([kept * (effect > 0)]), k)
    joint = np.outer(shares @ old, shares @ new) if unpaired else (old.T * shares) @ new

    # A difference between two grid points is shared between them, which keeps the mean.
    steps = min(lcm(k, old_k), _STEPS)
    places = (np.arange(k + 1) / k - np.arange(old_k + 1)[:, None] / old_k + 1) * steps
    below = np.minimum(places.astype(int), 2 * steps - 1).ravel()
    upper = joint.ravel() * (places.ravel() - below)
    grid = np.bincount(np.append(below, below + 1), np.append(joint.ravel() - upper, upper))
    held = grid > 1e-12
    return Differences(np.flatnonzero(held) / steps - 1, grid[held] / grid[held].sum())


def draw(
    per_task: Differences,
    tasks: int,
    clusters: Sequence[Hashable | None] | None = None,
    *,
    draws: int = DRAWS,
    seed: int = 0,
) -> Draws:
    """One task, or one cluster, has no interval: here that is -1 to 1."""
    import numpy as np

    rng = np.random.default_rng(seed)
    shares = rng.multinomial(tasks, per_task.chances, draws) / tasks
    delta = np.clip(shares @ per_task.values, -1, 1).round(12)
    if tasks < 2 or (clusters and clusters[0] is not None and len(set(clusters)) == 1):
        return Draws(delta, -np.ones(draws), np.ones(draws))
    inflation = drawn_inflation(clusters, draws, rng) if clusters else 1.0
    return Draws(delta, *difference_intervals(per_task.values, shares, delta, tasks, inflation))


def simulated(
    pass_rate: float,
    luck: float,
    effect: float,
    tasks: int,
    k: int,
    unpaired: bool,
    clusters: Sequence[Hashable | None] | None = None,
    draws: int = DRAWS,
    seed: int = 0,
) -> Simulated:
    import numpy as np

    per_task = differences(pass_rate, luck, k, effect=effect, unpaired=unpaired)
    delta, low, high = draw(per_task, tasks, clusters, draws=draws, seed=seed)
    return Simulated(
        pass_rate=pass_rate,
        effect=effect,
        tasks=tasks,
        k=k,
        paired=not unpaired,
        draws=draws,
        seed=seed,
        b_wins=float((delta > 0).mean()),
        ties=float((delta == 0).mean()),
        a_wins=float((delta < 0).mean()),
        clears_zero=float(((low > 0) | (high < 0)).mean()),
        above_zero=float((low > 0).mean()),
        below_zero=float((high < 0).mean()),
        delta_range=(float(np.quantile(delta, 0.025)), float(np.quantile(delta, 0.975))),
    )
