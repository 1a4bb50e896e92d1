"""`history --trial`."""

import msgspec
import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.authors import Authored, author
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import (
    TYPE_NAMES,
    AttemptErrored,
    CorrectionMade,
    CorrectionRevoked,
    TrialEnded,
)
from evalledger.ledger.log import Judgement
from evalledger.ledger.runs import MIN_PREFIX, load_run, of_run, starts_with, timestamp
from evalledger.ledger.sealing import Sealed, Seals
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import graders_of


class Happening(Authored, frozen=True, kw_only=True):
    position: int
    id: str
    at: str
    type: str
    grader: str | None  # None for a version that has only scored a sample.
    grader_version: str | None
    status: str | None  # A trial's outcome, or a verdict's status.
    score: float | None
    reason: str | None
    continues: str | None


class TrialHistory(msgspec.Struct, frozen=True, kw_only=True):
    run: str
    name: str
    task_id: str
    index: int
    events: list[Happening]


def _place(event: AttemptErrored | TrialEnded) -> tuple[str, int]:
    return event.task_id, event.index


def _bearing_on(trial: TrialEnded) -> sa.ColumnElement[bool]:
    """Its own trials and verdicts, and all of its run's errored attempts and corrections."""
    events, trials, verdicts = tables.events.c, tables.trials.c, tables.verdicts.c
    own = trials.run == trial.run, trials.task_id == trial.task_id, trials["index"] == trial.index
    judged = verdicts.run == trial.run, verdicts.trial.in_(sa.select(trials.id).where(*own))
    others = of_run(trial.run, AttemptErrored, CorrectionMade, CorrectionRevoked)
    return events.position.in_(
        sa.union_all(
            sa.select(trials.position).where(*own),
            sa.select(verdicts.position).where(*judged),
            sa.select(events.position).where(others),
        )
    )


def trial_history(store: Ledger, prefix: str) -> TrialHistory:
    """A trial and its continuation have one history, by the id of either."""
    c, is_id = tables.events.c, len(prefix) >= MIN_PREFIX
    found = list(store.events(starts_with(c.id, prefix), c.type == "trial_ended")) if is_id else []
    if len(found) != 1:
        raise InputError(
            f"{prefix!r} is not the id of one trial. `evalledger show RUN` lists a run's trial ids."
        )
    trial = found[0][2].event
    assert isinstance(trial, TrialEnded)
    if Seals(store).hides(trial):
        raise Sealed
    run = load_run(store, trial.run)
    names = {ref.version: ref.name for ref in graders_of(store, run)}
    happenings: dict[str, Happening] = {}
    for position, event_id, envelope in store.events(_bearing_on(trial)):
        event = envelope.event
        if isinstance(event, Judgement) and event.trial not in happenings:
            continue
        if isinstance(event, AttemptErrored) and _place(event) != _place(trial):
            continue
        fields = msgspec.structs.asdict(event)
        if isinstance(event, CorrectionRevoked):
            revoked = happenings[event.correction]
            fields |= {"grader": revoked.grader, "grader_version": revoked.grader_version}
        reason = fields.get("reason") or fields.get("cause")
        happenings[event_id] = Happening(
            **author(store, envelope.origin),
            position=position,
            id=event_id,
            at=timestamp(envelope.at),
            type=TYPE_NAMES[type(event)],
            grader=fields.get("grader") or names.get(fields.get("grader_version", "")),
            grader_version=fields.get("grader_version"),
            status=fields.get("outcome") or fields.get("status"),
            score=fields.get("score"),
            reason=store.load(reason, str) if reason else None,
            continues=fields.get("continues"),
        )
    return TrialHistory(
        run=run.id,
        name=run.name,
        task_id=trial.task_id,
        index=trial.index,
        events=list(happenings.values()),
    )
