"""Which payloads belong to some trials or tasks, and who else has a share in them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from itertools import chain, product
from typing import NamedTuple

import sqlalchemy as sa

from evalledger.ledger import stand_ins, tables
from evalledger.ledger.database import chunks
from evalledger.ledger.events import TYPE_NAMES, Event, GateDecided, JurorReplied, VerdictGiven
from evalledger.ledger.hashing import digest
from evalledger.ledger.runs import of_any_run, run_starts
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import PinnedTask
from evalledger.ledger.values import decode, encode, loads
from evalledger.ledger.verdicts import definition_of

TaskKey = tuple[str, str]  # Its id and its hash.
_OF_ONE_TRIAL = [
    name
    for kind, name in TYPE_NAMES.items()
    if kind.blobs and {"index", "trial"} & {*kind.__struct_fields__}
]


class Spot(NamedTuple):
    """One trial with all its attempts. The run may be a folder's import of recordings."""

    run: str
    task_id: str
    number: int


def spots_of(ledger: Ledger, trials: Collection[str]) -> dict[str, Spot]:
    c = tables.trials.c
    query = sa.select(c.id, c.run, c.task_id, c["index"])
    rows = (row for chunk in chunks(trials) for row in ledger.rows(query.where(c.id.in_(chunk))))
    return {trial: Spot(*place) for trial, *place in rows}


class Scope:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.spots: set[Spot] = set()
        self.tasks: set[tuple[str, str]] = set()  # By run and id: those that go with all trials.
        self.task_blobs: set[str] = set()
        self.namesakes: set[tuple[str, str]] = set()  # One id or one content, but not both.
        self._trials = cache(self._trials_in)
        self._own: dict[object, list[Event]] = {}

    def _trials_in(self, run: str) -> dict[str, Spot]:
        c = tables.trials.c
        rows = self._ledger.rows(sa.select(c.id, c.task_id, c["index"]).where(c.run == run))
        return {trial: Spot(run, *place) for trial, *place in rows}

    def add_tasks(self, keys: Collection[TaskKey]) -> None:
        """In every run, and in the imports that gave them recordings."""
        c, ids, hashes = tables.recordings.c, {k[0] for k in keys}, {k[1] for k in keys}
        for chunk in chunks(hashes):
            query = sa.select(c.run, c.task_id, c.task_hash).where(c.task_hash.in_(chunk))
            self.tasks.update((r, t) for r, t, h in self._ledger.rows(query) if (t, h) in keys)
        runs_of = defaultdict(list)
        for run, start in run_starts(self._ledger).items() if keys else ():
            runs_of[start.suite].append(run)
        for runs, suite in zip(runs_of.values(), self._ledger.payloads(runs_of), strict=True):
            for task, run in product(loads(suite, list[PinnedTask]), runs):
                if (task.id, task.task_hash) in keys or (run, task.id) in self.tasks:
                    self.tasks.add((run, task.id))
                    self.task_blobs.update([task.blob] if task.task_hash else [])
                elif task.task_hash and (task.id in ids or task.task_hash in hashes):
                    self.namesakes.add((run, task.id))

    def has(self, spot: Spot) -> bool:
        return spot in self.spots or spot[:2] in self.tasks

    @property
    def runs(self) -> set[str]:
        return {spot.run for spot in self.spots} | {run for run, _ in self.tasks}

    @property
    def trials(self) -> dict[str, Spot]:
        return {t: s for run in self.runs for t, s in self._trials(run).items() if self.has(s)}

    def _blobs(self, event: Event) -> dict[str, bytes]:
        """A combination's reason is made of its members' names alone."""
        if (
            type(event) is VerdictGiven
            and definition_of(self._ledger, event.grader_version).members
        ):
            return {}
        named = ((getattr(event, field), field) for field in event.blobs)
        found = {name: stand_ins.BY_FIELD.get(f, stand_ins.TEXT) for name, f in named if name}
        found.pop(digest(encode(stand_ins.NO_VERDICT)), None)
        return found

    def _spot(self, event: Event) -> Spot | None:
        run = getattr(event, "run", "")
        if trial := getattr(event, "trial", None):
            return self._trials(run).get(trial)
        return Spot(run, getattr(event, "task_id", None) or "", getattr(event, "index", None) or 0)

    def _events(self, *where: sa.ColumnElement[bool]) -> Iterator[Event]:
        stored = self._ledger.events(tables.events.c.type.in_(_OF_ONE_TRIAL), *where)
        return (envelope.event for *_, envelope in stored)

    def _own_events(self) -> list[Event]:
        """They are read again only if the scope has changed."""
        if (scope := (frozenset(self.spots), frozenset(self.tasks))) not in self._own:
            of_runs = (self._events(tables.events.c.run.in_(runs)) for runs in chunks(self.runs))
            events = chain.from_iterable(of_runs)
            self._own[scope] = [e for e in events if (spot := self._spot(e)) and self.has(spot)]
        return self._own[scope]

    def _pairwise(self) -> Iterator[Event]:
        """A judge of two trials has its reply stored with only one of them."""
        c, trials = tables.replies.c, {spot[1:] for spot in self.trials.values()}
        for (version,) in self._ledger.rows(sa.select(c.grader_version).distinct()):
            if (definition_of(self._ledger, version).judge or {}).get("type") == "pairwise":
                positions = sa.select(c.position).where(c.grader_version == version)
                for event in self._events(tables.events.c.position.in_(positions)):
                    assert isinstance(event, JurorReplied)
                    if (spot := self._spot(event)) and spot[1:] in trials:
                        yield event

    def _decisions(self) -> Iterator[tuple[str, bytes]]:
        ids, runs = {spot.task_id for spot in self.trials.values()}, self.runs
        for *_, envelope in list(self._ledger.events(of_any_run(GateDecided))):
            event = envelope.event
            assert isinstance(event, GateDecided)
            details = next(self._ledger.payloads([event.details]))
            about = {event.run, event.baseline, *re.findall("[0-9a-f]{32}", details.decode())}
            if about & runs and stand_ins.quotes(decode(details), ids):
                yield event.details, stand_ins.for_decision(details)

    def payloads(self) -> dict[str, bytes]:
        """Each with its stand-in."""
        found = dict.fromkeys(self.task_blobs, stand_ins.TASK)
        for event in chain(self._own_events(), self._pairwise()):
            found |= self._blobs(event)
        return found | dict(self._decisions())

    def twins(self) -> set[Spot]:
        """Other trials that came out the same, and so lose their trajectory with these."""
        own = {getattr(event, "transcript", None) for event in self._own_events()}
        c = tables.trials.c
        query = sa.select(c.run, c.task_id, c["index"])
        rows = (self._ledger.rows(query.where(c.transcript.in_(n))) for n in chunks(own - {None}))
        return {spot for found in rows for row in found if not self.has(spot := Spot(*row))}

    def sharers(self, names: Collection[str]) -> dict[Spot, set[str]]:
        """Other trials that name one of these blobs, with the fields that do."""
        found: dict[Spot, set[str]] = defaultdict(set)
        for event in self._events():
            fields = {field for field in event.blobs if getattr(event, field) in names}
            if fields and (spot := self._spot(event)) and not self.has(spot):
                found[spot] |= fields
        return found
