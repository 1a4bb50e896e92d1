"""Applying one grader to stored trials. No agent and no tool runs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from evalledger.executors.choice import Execution
from evalledger.graders.court import Adjourned, Case, Court
from evalledger.graders.grader import Grader, Result
from evalledger.graders.judges import Panel, Rubric, definition_of_judge
from evalledger.graders.spreading import Grading, Stored, grade
from evalledger.graders.work import Sample, subjects_of, work_on
from evalledger.identity.fingerprint import Fingerprint, Unchanging
from evalledger.ledger import tables
from evalledger.ledger.batches import Batch
from evalledger.ledger.definitions import Definition
from evalledger.ledger.events import VerdictGiven
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef, TrialRow, VerdictRow
from evalledger.ledger.secrets import reveal
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import begin_scoring, define, definitions

COMMIT_EVERY_S = 0.5
_NO_TRAJECTORY: Result = (
    "ungraded",
    None,
    "The trial was imported as a score, with no trajectory.",
)

Progress = Callable[[int], object]


class Pending(NamedTuple):
    trial: str
    result: Result | VerdictRow  # A row is a verdict that the ledger already holds elsewhere.
    subject: str | None = None


class Counts:
    """`graded` trials got a verdict now, `cached` had one, and `ungraded` still have none."""

    def __init__(self) -> None:
        self.graded = self.cached = self.ungraded = 0

    def add(self, result: Result) -> None:
        if result[0] == "ungraded":
            self.ungraded += 1
        else:
            self.graded += 1


def add_verdicts(
    batch: Batch, run: Run, version: str, pending: list[Pending], held: dict[str, VerdictRow]
) -> None:
    """A failure to grade that the ledger holds already is not stored twice."""
    reasons: dict[str | None, str | None] = {None: None}
    for trial, result, subject in pending:
        if not isinstance(result, VerdictRow):
            status, score, text = result
            if text not in reasons:
                reasons[text] = batch.put(text)
            result = VerdictRow(status, score, reasons[text])
        if held.get(trial) != result:
            batch.add(
                VerdictGiven(
                    run=run.id,
                    trial=trial,
                    grader_version=version,
                    status=result.status,
                    score=result.score,
                    reason=result.reason,
                    subject=subject,
                )
            )


def fingerprint(ledger: Ledger, grader: Grader) -> Fingerprint | Unchanging:
    if isinstance(grader.function, Rubric | Panel):
        return Unchanging(definition_of_judge(grader.function))
    code = Fingerprint(grader, files=grader.files, outside=grader.outside)
    code.tie_to_unseen_objects()
    code.watcher.sees_databases = True
    code.recall(definitions(ledger, tables.graders.c.code_hash == code.code_hash))
    return code


class Scoring:
    """A version is known only when the grader has read all its files. Until a pass over the runs
    meets no new file, results are kept back, so none is stored under a version that omits one."""

    def __init__(
        self,
        ledger: Ledger,
        court: Court,
        grader: Grader,
        name: str,
        headline: bool,
        progress: Progress,
        sample: Sample,
        execution: Execution,
    ) -> None:
        self._ledger, self._grader, self._name = ledger, grader, name
        self._headline, self._progress, self._sample = headline, progress, sample
        self._court = court
        self._code = fingerprint(ledger, grader)
        self._kept_back: dict[str, Result] = {}
        self._cached: dict[str, VerdictRow] = {}  # By subject.
        self._asked_a_judge = False
        self._defined: Definition | None = None  # The last that it stored.
        self._closing, self._grading = ExitStack(), None
        if isinstance(self._code, Fingerprint):
            self._grading = Grading(execution, grader, self._code, self._closing)

    def score(self, runs: Sequence[Run]) -> tuple[GraderRef, Counts]:
        try:
            while True:
                self._files_met = self._code.files_met
                definition, counts = self._code.definition(), Counts()
                later = sum(run.started.planned for run in runs)
                for run in runs:
                    later -= run.started.planned
                    self._score_run(run, definition, counts, later * (self._sample is None))
                if self._is_settled():
                    return GraderRef(self._name, definition.hash), counts
        finally:
            self._closing.close()
            self._code.settle()

    def _is_settled(self) -> bool:
        return self._code.files_met == self._files_met

    def _stored(self, run: Run, trials: list[TrialRow], tasks: list[str]) -> Iterator[Stored]:
        read = self._ledger.payloads
        tools = next(read([run.started.tools])) if run.started.tools else None
        transcripts = read(trial.transcript for trial in trials if trial.transcript)
        # A grader that holds a credential compares with it, so it is shown the real one.
        held = self._code.secrets
        for trial, transcript, task in zip(trials, transcripts, read(tasks), strict=True):
            yield Stored(trial.id, reveal(transcript, held), reveal(task, held), tools)

    def _score_run(self, run: Run, definition: Definition, counts: Counts, later: int) -> None:
        ledger, version = self._ledger, definition.hash
        completed, held, due = work_on(ledger, run, version, self._sample)
        tasks, subjects, cached = subjects_of(ledger, run, version, due, self._cached)
        pending = [Pending(trial, cached[s], s) for trial, s in subjects.items() if s in cached]
        counts.cached += len(completed) - len(due) + len(pending)
        pending += [Pending(trial.id, _NO_TRAJECTORY) for trial in due if not trial.transcript]
        counts.ungraded += len(due) - len(subjects)
        due = [trial for trial in due if trial.transcript and subjects[trial.id] not in cached]
        fresh = [trial for trial in due if trial.id not in self._kept_back]
        self._progress(len(completed) - len(due) - len(pending))
        stored = self._stored(run, fresh, [tasks[t.task_id].blob for t in fresh])

        def commit(is_last: bool = True) -> None:
            """Only the last makes this the run's grader: a later trial may read a new file."""
            taken, pending[:] = pending[:], []
            if not self._is_settled():
                self._kept_back |= {t: r for t, r, _ in taken if not isinstance(r, VerdictRow)}
                return
            self._code.check_unchanged("grader")
            with ledger.write() as batch:
                seen = replace(definition, asked_a_judge=self._asked_a_judge)
                if seen != self._defined:
                    define(ledger, batch, seen, self._code.code_hash)
                if self._sample is None and is_last:
                    ref = GraderRef(self._name, version)
                    begin_scoring(ledger, batch, run, ref, self._headline)
                add_verdicts(batch, run, version, taken, held)
            self._defined = seen
            self._progress(len(taken))

        def here(given: Stored) -> Result:
            case = Case(run.id, given.trial, version, self._code.secrets)
            result = grade(self._court, case, self._grader, self._code, given)
            self._asked_a_judge |= bool(case.worth) and not definition.judge
            return result

        if self._grading:  # Users' own graders need not be safe in threads.
            results = self._grading.results(stored, len(fresh), later, here)
        else:
            results = self._court.each(here, stored)
        deadline = time.monotonic() + COMMIT_EVERY_S
        try:
            for trial in due:
                result = self._kept_back.get(trial.id)
                if result is None:
                    result = next(results)
                pending.append(Pending(trial.id, result, subjects[trial.id]))
                counts.add(result)
                if time.monotonic() > deadline:
                    commit(is_last=False)
                    deadline = time.monotonic() + COMMIT_EVERY_S
        except (KeyboardInterrupt, Adjourned):
            commit()
            raise
        finally:
            getattr(results, "close", int)()
        commit()
