"""What to say, before anything is spent, of whether a suite can resolve its margin."""

from math import ceil
from typing import NamedTuple

from evalledger.analysis import power
from evalledger.analysis.report import outcomes
from evalledger.analysis.wording import count
from evalledger.ledger.scores import MISSING, Scores

DOUBTFUL, HOPELESS = 0.7, 0.2  # How often an unchanged agent ships.


class Outlook(NamedTuple):
    text: str
    is_hopeless: bool = False


def outlook(baseline: Scores, tasks: int, k: int, margin: float, of: int | None) -> Outlook | None:
    """`of` is the size of the suite, where `tasks` are a sample of it."""
    if not any(baseline.graded()):
        return None
    profile = power.profile_of(baseline)
    baseline_k = max(len(baseline.trials) // len(baseline.tasks), 1)
    ships = power.ship_chance(profile, margin, k, tasks=tasks, baseline_k=baseline_k)
    size, points = f"{count(tasks, 'task')} x {k}", f"{margin * 100:g}-point margin"
    if of:
        seen = power.detectable(profile, k, tasks=tasks)
        return Outlook(
            f"This is a sample of {size} from {of:,} tasks. It blocks a loss of {seen * 100:.0f} "
            f"points or more 80% of the time, and ships an unchanged agent at most {ships:.0%} of "
            f"the time at a {points}."
        )
    if ships >= DOUBTFUL:
        return None
    counts = outcomes(baseline)
    if any(getattr(counts, kind) for kind in MISSING):
        remedy = f"The baseline's missing trials count against it ({counts}), so mend those first."
    else:
        needed = power.margin_for(profile, k, tasks=tasks, baseline_k=baseline_k)
        remedy = (
            f"It would 80% of the time at margin = {ceil(needed * 200) / 200:g}: see "
            f"`evalledger power {baseline.name}`."
        )
    text = f"With {size}, an unchanged agent ships {ships:.0%} of the time at a {points}. {remedy}"
    return Outlook(text, ships < HOPELESS)
