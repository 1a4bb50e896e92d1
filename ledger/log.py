"""The events of a ledger, steps included, filtered across runs."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import repeat
from typing import Any, get_args

import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.authors import Authored, author
from evalledger.ledger.database import chunks
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import (
    TYPE_NAMES,
    CorrectionMade,
    CorrectionRevoked,
    Envelope,
    Fact,
    GateDecided,
    JurorReplied,
    RecordingAdded,
    TrialEnded,
    VerdictGiven,
    run_of,
    type_name,
)
from evalledger.ledger.runs import Run, of_any_run, of_run, select_runs, starts_with, timestamp
from evalledger.ledger.sealing import Seals
from evalledger.ledger.steps import Step
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import name_problem
from evalledger.ledger.values import decode

STEP_TYPES = [type_name(kind) for kind in get_args(Step)]
EVENT_TYPES = [*TYPE_NAMES.values(), *STEP_TYPES]
Judgement = VerdictGiven | CorrectionMade | CorrectionRevoked
Stored = tuple[int, str, Envelope]
_MANY = {TrialEnded, RecordingAdded, VerdictGiven, JurorReplied}  # One or more for each trial.
_BY_TASK = tables.trials, tables.recordings
_UNPROJECTED = [
    kind
    for kind in TYPE_NAMES
    if kind not in tables.PROJECTIONS and {"task_id", "trial"} & {*kind.__struct_fields__}
]


class LogEntry(Authored, frozen=True, kw_only=True):
    """A step has the position of its trial, and the id `TRIAL.N`."""

    position: int
    id: str
    at: str
    type: str
    run: str | None
    task_id: str | None
    data: dict[str, Any]


def _types(wanted: Sequence[str]) -> set[str]:
    """`trial` or `verdict` will do for the one type that starts so."""
    found = set()
    for word in wanted:
        matches = [name for name in EVENT_TYPES if name.startswith(word.lower())]
        if not matches:
            raise InputError(f"There is no event type {word!r}. Use {', '.join(EVENT_TYPES)}.")
        found.update(matches)
    return found or set(EVENT_TYPES)


def _positions(
    projection: tables.Projection, run: Run | None, *where: sa.ColumnElement[bool]
) -> sa.Select[int]:
    within = [projection.c.run == run.id] if run else []
    return sa.select(projection.c.position).where(*within, *where)


def _grader_filter(version: str, run: Run | None) -> sa.ColumnElement[bool]:
    """The projections find the many events. The few others are looked at one by one."""
    sources = tables.scorings, tables.verdicts, *([] if run else [tables.graders])
    rows = [_positions(p, run, starts_with(p.c.grader_version, version)) for p in sources]
    return _among(*rows, _of_kinds(run, GateDecided, CorrectionMade))


def _task_filter(task: str, run: Run | None) -> sa.ColumnElement[bool]:
    trials, recordings = (_positions(p, run, p.c.task_id == task) for p in _BY_TASK)
    own = tables.verdicts.c.trial.in_(trials.with_only_columns(tables.trials.c.id))
    verdicts = _positions(tables.verdicts, run, own)
    return _among(trials, recordings, verdicts, _of_kinds(run, *_UNPROJECTED))


def _type_filter(names: set[str], is_narrow: bool) -> sa.ColumnElement[bool]:
    """Where no other filter narrows the search, rare events are found by the index of runs."""
    events, kinds = tables.events.c, [kind for kind, name in TYPE_NAMES.items() if name in names]
    if is_narrow or not _MANY.isdisjoint(kinds):
        return events.type.in_(names)
    of_no_run = sa.select(events.position).where(events.run.is_(None), events.type.in_(names))
    return _among(of_no_run, _of_kinds(None, *kinds))


def _of_kinds(run: Run | None, *kinds: type[Fact]) -> sa.Select[int]:
    where = of_run(run.id, *kinds) if run else of_any_run(*kinds)
    return sa.select(tables.events.c.position).where(where)


def _among(*positions: sa.Select[int]) -> sa.ColumnElement[bool]:
    return tables.events.c.position.in_(sa.union_all(*positions))


def steps_in(transcript: dict[str, Any]) -> list[dict[str, Any]]:
    """As stored: plain JSON, in which other Python values stay packed."""
    return [step | {"type": step["type"].partition(".")[0]} for step in transcript.get("steps", [])]


def steps_of(ledger: Ledger, transcript: str | None) -> list[dict[str, Any]]:
    return steps_in(decode(next(ledger.payloads([transcript])))) if transcript else []


def _with_steps(
    ledger: Ledger, stored: Iterable[Stored]
) -> Iterator[tuple[Stored, list[dict[str, Any]]]]:
    for chunk in chunks(stored, 200):
        names = [e.event.transcript if type(e.event) is TrialEnded else None for *_, e in chunk]
        payloads = ledger.payloads(filter(None, names))
        for each, name in zip(chunk, names, strict=True):
            yield each, steps_in(decode(next(payloads))) if name else []


def read_log(
    ledger: Ledger,
    *,
    run: Run | None = None,
    config_hash: str | None = None,
    grader_version: str | None = None,
    task: str | None = None,
    types: Sequence[str] = (),
    before: int | None = None,
) -> Iterator[LogEntry]:
    """Oldest first, or back from the position `before`. Hashes match by prefix. Nothing of a sealed
    task is among them."""
    for prefix in filter(None, (config_hash, grader_version)):
        if prefix.strip("0123456789abcdef"):
            raise InputError(f"{prefix!r} is not the start of a hash. See `evalledger runs`.")
    wanted, c = _types(types), tables.events.c
    with_steps = grader_version is None and not wanted.isdisjoint(STEP_TYPES)
    is_narrow = any(given is not None for given in (run, config_hash, grader_version, task))
    where = [_type_filter(wanted | ({"trial_ended"} if with_steps else set()), is_narrow)]
    if task is not None:
        where.append(sa.false() if name_problem(task) else _task_filter(task, run))
    if before is not None:
        where.append(c.position < before)
    if run is not None:
        where.append(c.run == run.id)
    if config_hash is not None:
        runs = [r.id for r in select_runs(ledger) if (r.config_hash or "-").startswith(config_hash)]
        where.append(c.run.in_(runs))
    if grader_version is not None:
        where.append(_grader_filter(grader_version, run))

    author_from, seals = cache(partial(author, ledger)), Seals(ledger)
    task_of: dict[str, str] = {}  # By trial, for the run whose verdicts are being read.
    stored = ledger.events(*where, newest_first=before is not None)
    shown = (each for each in stored if not seals.hides(each[2].event))
    entries = _with_steps(ledger, shown) if with_steps else zip(shown, repeat([]))
    for (position, event_id, envelope), steps in entries:
        event = envelope.event
        judged = event if isinstance(event, Judgement) else None
        if judged and judged.trial not in task_of:
            trials = tables.trials.c
            query = sa.select(trials.id, trials.task_id).where(trials.run == judged.run)
            task_of = dict(
                ledger.rows(query if task is None else query.where(trials.task_id == task))
            )
        task_id = task_of.get(judged.trial) if judged else getattr(event, "task_id", None)
        if task not in (None, task_id) or not getattr(event, "grader_version", "").startswith(
            grader_version or ""
        ):
            continue
        found = [(f"{event_id}.{n}", step.pop("type"), step) for n, step in enumerate(steps)]
        found.append((event_id, TYPE_NAMES[type(event)], seals.fields_of(event)))
        by, at, run_id = (
            author_from(envelope.origin),
            timestamp(envelope.at),
            run_of(event_id, event),
        )
        for entry_id, kind, data in found:
            if kind in wanted:
                yield LogEntry(
                    **by,
                    position=position,
                    id=entry_id,
                    at=at,
                    type=kind,
                    run=run_id,
                    task_id=task_id,
                    data=data,
                )
