"""Whether a task's flip is more than luck, and how many flips luck alone would give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from math import comb, fsum, sqrt
from typing import TYPE_CHECKING, Any

from evalledger.analysis.wording import count

if TYPE_CHECKING:
    from numpy.typing import NDArray

Trials = Sequence[float]
_MOST_DEALS = comb(16, 8)
_SAME = 1e-9


@lru_cache(maxsize=8)
def _hands(trials: int, size: int) -> NDArray[Any]:
    """Every way to pick `size` of the trials, or a seeded sample of the ways."""
    import numpy as np

    if comb(trials, size) <= _MOST_DEALS:
        return np.array(list(combinations(range(trials), size)))
    rng = np.random.default_rng(0)
    return np.array([rng.choice(trials, size, replace=False) for _ in range(_MOST_DEALS)])


@lru_cache(maxsize=4096)
def _dealt(few: tuple[float, ...], many: tuple[float, ...]) -> tuple[float, float]:
    """Were the trials dealt to the two sides at random: the chance of a gap between their means as
    wide as this one, and of any gap."""
    pool, size = sorted(few + many), len(few)
    highs, ways = pool.count(pool[-1]), comb(len(pool), size)
    lows, even = len(pool) - highs, fsum(pool) * size / len(pool)
    least_gaps = abs(fsum(few) - even) - _SAME, _SAME
    if len(set(pool)) <= 2:
        deals = [
            (hit * pool[-1] + (size - hit) * pool[0], comb(highs, hit) * comb(lows, size - hit))
            for hit in range(size + 1)
        ]
        as_wide, any_gap = (
            sum(n for total, n in deals if abs(total - even) > gap) / ways for gap in least_gaps
        )
    else:
        import numpy as np

        sums = np.array(pool)[_hands(len(pool), size)].sum(1)
        if ways > _MOST_DEALS:  # Counting the real deal keeps a sampled p-value above zero.
            sums = np.append(sums, fsum(few))
        as_wide, any_gap = (float((abs(sums - even) > gap).mean()) for gap in least_gaps)
    return float(f"{as_wide:.12g}"), any_gap


def _deal(before: Trials, after: Trials) -> tuple[float, float]:
    return _dealt(*sorted((tuple(sorted(side)) for side in (before, after)), key=len))


def p_value(before: Trials, after: Trials) -> float:
    """A two-sided permutation test on one task's trials."""
    return _deal(before, after)[0]


def flip_chance(before: Trials, after: Trials) -> float | None:
    """An unbiased estimate of the chance that luck flips this task. Unknown from two trials.

    A task that is steady on each side counts for nothing, or every real break would pass for luck.
    The other deals of such trials count for more, which makes up for it.
    """
    if len(before) == len(after) == 1:
        return None
    if len(set(before)) == len(set(after)) == 1:
        return 0.0
    sizes, steady = sorted((len(before), len(after))), 0.0
    if sorted(Counter([*before, *after]).values()) == sizes:
        steady = (1 + (sizes[0] == sizes[1])) / comb(sum(sizes), sizes[0])
    return _deal(before, after)[1] / (1 - steady)


def single_flip_chance(configs: Sequence[Trials]) -> float | None:
    """The chance that two trials of one task differ, from its trials under each config."""
    pairs = sum(comb(len(trials), 2) for trials in configs)
    alike = sum(comb(n, 2) for trials in configs for n in Counter(trials).values())
    return 1 - alike / pairs if pairs else None


def expected_flips(chances: Sequence[float | None]) -> float | None:
    """Unknown unless at least half the tasks tell. The rest are taken to be like them."""
    known = [chance for chance in chances if chance is not None]
    if not known or 2 * len(known) < len(chances):
        return None
    return min(fsum(known) / len(known), 1.0) * len(chances)


def luck_in_words(
    fixed: int, regressed: int, expected: float | None, ci: tuple[float, float] | None
) -> str:
    flips = fixed + regressed
    if expected is None:
        even = f"{fixed} fixed against {regressed} regressed is within luck. "
        return (
            f"{even if ci and ci[0] <= 0 <= ci[1] else ''}An unchanged agent flips tasks too, and "
            "one trial a side cannot say how many, or which flips are real. Run with -k 2 or more."
        )
    given = f"Luck alone would give about {count(round(expected), 'flip')}"
    if not flips or flips > expected + 2 * sqrt(expected):
        return f"{given}, against {flips} here."
    if ci and not ci[0] <= 0 <= ci[1]:
        return f"{given}, against {flips} here, but would not lean one way as these do."
    return f"{given}, so the {flips} here may all be luck."
