"""Tasks that no longer tell one version of an agent from another."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evalledger.analysis.compare import natural
from evalledger.analysis.pooling import as_in
from evalledger.ledger.scores import Scores
from evalledger.ledger.tasks import PinnedTask

FEWEST_VERSIONS = 3


class Saturation(NamedTuple):
    solved: list[str]
    unsolved: list[str]
    too_new: list[str]


def saturation(versions: Sequence[Sequence[Scores]], tasks: dict[str, PinnedTask]) -> Saturation:
    """`versions` has the runs of each. A task is solved if every trial of it passed, and unsolved
    if none did. A trial that is unreplayable or ungraded might have gone either way, so it rules
    out both; an errored one says nothing."""
    tried, passed, failed = Counter[str](), set[str](), set[str]()
    for runs in versions:
        graded = set[str]()
        for scores in (as_in(run, tasks) for run in runs):
            for task, values in scores.by_task.items():
                graded.add(task)
                passed.update([task] * (max(values) == 1))
                failed.update([task] * (min(values) < 1))
            unknown = ("unreplayable", "ungraded")
            unsure = {t.task_id for t in scores.trials if scores.standing(t) in unknown}
            passed |= unsure
            failed |= unsure
        tried.update(graded)
    ordered = sorted(tasks, key=natural)
    known = [task for task in ordered if tried[task] >= FEWEST_VERSIONS]
    return Saturation(
        [task for task in known if task not in failed],
        [task for task in known if task not in passed],
        [task for task in ordered if tried[task] < FEWEST_VERSIONS],
    )
