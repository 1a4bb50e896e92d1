"""Which of a suite's tasks each tier of the gate runs."""

from collections import defaultdict
from collections.abc import Sequence

from evalledger.harness.trials import trial_seed
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import Tier
from evalledger.ledger.tasks import Task, has_tag, is_smoke

_WAYS = {
    "smoke": "Give some critical: true, or the tag smoke.",
    "holdout": "Make some with `evalledger suite seal`.",
}


def of_tier(tasks: Sequence[Task], sealed: Sequence[Task], tier: Tier) -> list[Task]:
    chosen = list(sealed if tier == "holdout" else tasks)
    if tier == "smoke":
        chosen = list(filter(is_smoke, chosen))
    elif tier == "live":
        chosen = [task for task in chosen if has_tag(task, "live")] or chosen
    if not chosen:
        way = _WAYS.get(tier, "Add some with no holdout tag.")
        raise InputError(f"The suite has no task for the {tier} tier. {way}")
    return chosen


def sampled(tasks: Sequence[Task], size: int, seed: int) -> list[Task]:
    """Each mix of tags gets its share, spread over its clusters. Critical tasks come on top."""
    if not isinstance(size, int) or size < 2:
        raise InputError(f"sample is {size!r}. Give a number of tasks from 2 up.")
    strata = defaultdict(list)
    for task in tasks:
        strata[tuple(sorted(task.tags))].append(task)
    lined_up = [
        task
        for tags in sorted(strata)
        for task in sorted(
            strata[tags], key=lambda t: (t.cluster or "", trial_seed(seed, t.id, -2), t.id)
        )
    ]
    step, start = max(len(tasks) / size, 1), trial_seed(seed, "", -2) / 2**31
    drawn = {lined_up[int((start + n) * step)].id for n in range(min(size, len(tasks)))}
    return [task for task in tasks if task.id in drawn or task.critical]
