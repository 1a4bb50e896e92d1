"""How much of a trial's score comes from its task, and how much from luck."""

from collections.abc import Collection, Sequence
from math import fsum

import msgspec


class Split(msgspec.Struct, frozen=True, kw_only=True):
    """The variance of one trial's score, in two parts. More trials shrink only `luck`."""

    difficulty: float  # Between the true means of tasks.
    luck: float  # Between the trials of one task.
    difficulty_share: float | None  # Unknown where no score varies.
    repeated_tasks: int  # Those with several trials, which `luck` is measured on.


def variance(values: Sequence[float]) -> float:
    """The sample variance of two or more values."""
    if min(values) == max(values):
        return 0.0
    mean = fsum(values) / len(values)
    return fsum((value - mean) ** 2 for value in values) / (len(values) - 1)


def luck_in_means(luck: float, tasks: Collection[Sequence[float]]) -> float:
    """What luck adds to the variance of the tasks' means."""
    return luck * fsum(1 / len(trials) for trials in tasks) / len(tasks)


def split_of(tasks: Collection[Sequence[float]]) -> Split | None:
    """From each task's trial scores. Unknown with one task, or with one trial of each."""
    within = [variance(trials) for trials in tasks if len(trials) > 1]
    if len(tasks) < 2 or not within:
        return None
    luck = fsum(within) / len(within)
    between = variance([fsum(trials) / len(trials) for trials in tasks])
    difficulty = max(between - luck_in_means(luck, tasks), 0.0)
    return Split(
        difficulty=difficulty,
        luck=luck,
        difficulty_share=difficulty / (difficulty + luck) if difficulty + luck else None,
        repeated_tasks=len(within),
    )
