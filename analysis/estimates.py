"""pass@k and pass^k from each task's passes and trials."""

from collections import Counter
from collections.abc import Sequence

__all__ = ["pass_at_k", "pass_hat_k"]


def pass_at_k(counts: Sequence[tuple[int, int]]) -> dict[int, float]:
    """The chance that at least one of k trials passes, from (passes, trials) per task.

    It is the mean of 1 - C(trials - passes, k) / C(trials, k). A k above any task's number of
    trials is undefined and absent.
    """
    _check(counts)
    all_fail = _all_of_k([(trials - passes, trials) for passes, trials in counts])
    return {k: 1.0 - chance for k, chance in all_fail.items()}


def pass_hat_k(counts: Sequence[tuple[int, int]]) -> dict[int, float]:
    """The chance that all of k trials pass, from (passes, trials) per task.

    It is the mean of C(passes, k) / C(trials, k). A k above any task's number of trials is
    undefined and absent.
    """
    _check(counts)
    return _all_of_k(counts)


def _check(counts: Sequence[tuple[int, int]]) -> None:
    for position, (passes, trials) in enumerate(counts):
        if not 0 <= passes <= trials or passes % 1 or trials % 1:
            raise ValueError(
                f"counts[{position}] has {passes} passes in {trials} trials. "
                "Give whole numbers as (passes, trials), with 0 <= passes <= trials."
            )


def _all_of_k(counts: Sequence[tuple[int, int]]) -> dict[int, float]:
    """The mean of C(hits, k) / C(trials, k), as a running product that cannot overflow."""
    import numpy as np

    drawn = np.arange(int(min((trials for _, trials in counts), default=0)))
    total = np.zeros(len(drawn))
    for (hits, trials), tasks in sorted(Counter(map(tuple, counts)).items()):
        possible = drawn[: int(hits)]
        total[: len(possible)] += tasks * np.cumprod((hits - possible) / (trials - possible))
    return {k: chances / len(counts) for k, chances in enumerate(total.tolist(), start=1)}
