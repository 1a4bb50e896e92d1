"""Which trials a grader version has yet to grade, found without running it."""

from collections.abc import Container
from typing import NamedTuple

from evalledger.ledger.hashing import digest
from evalledger.ledger.runs import Run, suite_of, trials_of
from evalledger.ledger.scores import TrialRow, VerdictRow
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import PinnedTask
from evalledger.ledger.values import encode
from evalledger.ledger.verdicts import cached_verdicts, verdicts_of

Sample = Container[str] | None  # Trial ids.


class Work(NamedTuple):
    completed: list[TrialRow]
    held: dict[str, VerdictRow]  # By trial id.
    due: list[TrialRow]  # Without a verdict on this run.


class Subjects(NamedTuple):
    tasks: dict[str, PinnedTask]
    of: dict[str, str]  # The cache key of each due trial that has a trajectory.
    cached: dict[str, VerdictRow]  # By that key.


def work_on(ledger: Ledger, run: Run, version: str, sample: Sample) -> Work:
    held = verdicts_of(ledger, run.id, version)
    completed = [
        trial
        for trial in trials_of(ledger, run)
        if trial.outcome == "completed" and (sample is None or trial.id in sample)
    ]
    due = [t for t in completed if t.id not in held or held[t.id].status == "ungraded"]
    return Work(completed, held, due)


def subjects_of(
    ledger: Ledger,
    run: Run,
    version: str,
    due: list[TrialRow],
    known: dict[str, VerdictRow] | None = None,
) -> Subjects:
    """It adds to what is `known`, so that runs of equal trials do not each search the others."""
    cached = {} if known is None else known
    tasks = suite_of(ledger, run) if due else {}
    subjects = {
        t.id: digest(encode([version, t.transcript, tasks[t.task_id].blob, run.started.tools]))
        for t in due
        if t.transcript
    }
    cached |= cached_verdicts(ledger, {s for s in subjects.values() if s not in cached})
    return Subjects(tasks, subjects, cached)
