"""`correct` and `corrections`."""

from collections.abc import Collection
from functools import cache, partial
from typing import Literal

import sqlalchemy as sa

from evalledger.api.choosing import not_scored
from evalledger.api.settings import AsOf, Location, open_ledger
from evalledger.ledger import tables
from evalledger.ledger.authors import Authored, author
from evalledger.ledger.corrections import corrections_in, standing_corrections
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import TYPE_NAMES, CorrectionMade, CorrectionRevoked
from evalledger.ledger.runs import (
    Run,
    find_run,
    select_runs,
    timestamp,
    trial_events,
    trials_of_task,
)
from evalledger.ledger.scores import GraderRef, TrialRow
from evalledger.ledger.sealing import Sealed, Seals
from evalledger.ledger.store import Ledger, Written
from evalledger.ledger.verdicts import find_grader, own_grader, verdicts_of

State = Literal["standing", "replaced", "revoked"]


class CorrectionInfo(Authored, frozen=True, kw_only=True):
    id: str
    at: str
    run: str
    name: str
    trial: str
    task_id: str
    index: int
    grader: str
    grader_version: str  # The one that was overruled.
    was: float | None  # Its score, if it gave one.
    score: float
    reason: str
    state: State
    changed_to: str | None  # The grader's latest version on this run, if that is another.


def corrections_of(
    store: Ledger, run: Run, trial_ids: Collection[str] | None = None
) -> list[CorrectionInfo]:
    """Of these trials, or of all that are not sealed."""
    held, seals = corrections_in(store, run.id), Seals(store)
    wanted = (each for each in held.made if trial_ids is None or each.event.trial in trial_ids)
    made = [each for each in wanted if not seals.hides(each.event)]
    trials = trial_events(store, {each.event.trial for each in made})
    reasons = store.texts(each.event.reason for each in made)
    standing = {each.id for each in held.standing().values()}
    verdicts, by = cache(partial(verdicts_of, store, run.id)), cache(partial(author, store))
    latest = cache(lambda name: find_grader(store, name, run).version)

    def described(written: Written[CorrectionMade]) -> CorrectionInfo:
        at, name, origin, event = written
        was, now = verdicts(event.grader_version).get(event.trial), latest(event.grader)
        ended: State = "revoked" if name in held.revoked else "replaced"
        return CorrectionInfo(
            **by(origin),
            id=name,
            at=timestamp(at),
            run=run.id,
            name=run.name,
            trial=event.trial,
            task_id=trials[event.trial].task_id,
            index=trials[event.trial].index,
            grader=event.grader,
            grader_version=event.grader_version,
            was=was.score if was else None,
            score=event.score,
            reason=reasons[event.reason],
            state="standing" if name in standing else ended,
            changed_to=now if now != event.grader_version else None,
        )

    return list(map(described, made))


def _corrected_runs(store: Ledger) -> list[Run]:
    """Oldest first."""
    events = tables.events.c
    is_corrected = sa.exists().where(
        events.run == tables.runs.c.id, events.type == TYPE_NAMES[CorrectionMade]
    )
    return [*select_runs(store, is_corrected)][::-1]


def corrections(
    run: str | None = None, *, as_of: AsOf = None, ledger: Location = None
) -> list[CorrectionInfo]:
    """Every correction of a run, or of all runs, oldest first within each."""
    with open_ledger(ledger, as_of=as_of) as store:
        runs = _corrected_runs(store) if run is None else [find_run(store, run)]
        return [found for each in runs for found in corrections_of(store, each)]


def _one_trial(store: Ledger, run: Run, task: str, index: int | None) -> TrialRow:
    if str(task) in Seals(store).in_run(run.id):
        raise Sealed
    trial, *others = trials_of_task(store, run, task, index)
    if others:
        indexes = ", ".join(str(each.index) for each in (trial, *others))
        raise InputError(f"Task {task} has trials {indexes}. Give the index of one after the task.")
    if trial.outcome != "completed":
        way_on = "evalledger continue" if trial.outcome == "unreplayable" else "evalledger run"
        raise InputError(
            f"Trial {trial.index} of task {task} is {trial.outcome}, so it has no verdict to "
            f"correct. Get one with `{way_on}`."
        )
    return trial


def _revoke(store: Ledger, run: Run, trial: TrialRow, name: str | None, reason: str) -> str:
    standing = standing_corrections(store, run.id)
    found = {g: each.id for (g, t), each in standing.items() if t == trial.id}
    chosen = [event_id for grader, event_id in found.items() if name in (None, grader)]
    if len(chosen) != 1:
        raise InputError(
            f"That trial has corrections of {', '.join(found)}. Name one with --grader."
            if found
            else f"That trial has no correction to revoke. See `evalledger corrections {run.name}`."
        )
    with store.write() as batch:
        why = batch.put(reason) if reason else None
        batch.add(CorrectionRevoked(run=run.id, trial=trial.id, correction=chosen[0], reason=why))
    return chosen[0]


def _own_latest(store: Ledger, run: Run) -> GraderRef:
    if (own := own_grader(store, run)) is None:
        raise not_scored(store, None, run)
    return find_grader(store, own.name, run)


def correct(
    run: str,
    task: str,
    index: int | None = None,
    *,
    score: float | None = None,
    reason: str | None = None,
    grader: str | None = None,
    revoke: bool = False,
    ledger: Location = None,
) -> CorrectionInfo:
    """Overrule one verdict of the run's headline grader, or of the stored grader named; or revoke
    the correction. True and False are the scores 1 and 0."""
    reason = (reason or "").strip()
    if revoke == (score is not None):
        raise InputError("Give one of --pass, --fail, --score S and --revoke.")
    if score is not None and not 0 <= score <= 1:
        raise InputError(f"The score is {score}. Give a number from 0 to 1.")
    if not (reason or revoke):
        raise InputError("A correction needs a reason. Say why the verdict is wrong with --reason.")
    with open_ledger(ledger) as store:
        found = find_run(store, run)
        trial = _one_trial(store, found, task, index)
        ref = find_grader(store, grader, found) if grader else _own_latest(store, found)
        if score is None:
            event_id = _revoke(store, found, trial, ref.name if grader else None, reason)
        else:
            with store.write() as batch:
                event_id = batch.add(
                    CorrectionMade(
                        run=found.id,
                        trial=trial.id,
                        grader=ref.name,
                        grader_version=ref.version,
                        score=float(score),
                        reason=batch.put(reason),
                    )
                )
        return next(
            info for info in corrections_of(store, found, [trial.id]) if info.id == event_id
        )
