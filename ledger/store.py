"""The ledger: append events with their payloads, and read them back."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial, wraps
from itertools import chain, repeat
from pathlib import Path
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, cast

import sqlalchemy as sa

from evalledger.ledger import past, tables
from evalledger.ledger.batches import Batch, Bulk, Encoded, checked, decode_envelope
from evalledger.ledger.blobs import Blobs
from evalledger.ledger.database import Database, chunks, streamed
from evalledger.ledger.definitions import Definition
from evalledger.ledger.errors import InputError, StoreError
from evalledger.ledger.events import (
    TYPE_NAMES,
    Envelope,
    Event,
    Fact,
    Origin,
    PayloadsErased,
    run_of,
)
from evalledger.ledger.hashing import GENESIS, digest, link
from evalledger.ledger.locations import Place, place_of
from evalledger.ledger.origins import origin_here
from evalledger.ledger.patience import patiently
from evalledger.ledger.sqlite import Sqlite
from evalledger.ledger.values import loads

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")
F = TypeVar("F", bound=Fact, covariant=True)


class Written(NamedTuple, Generic[F]):
    at: int
    id: str
    origin: str
    event: F


def per_run(
    function: Callable[Concatenate["Ledger", R, P], T],
) -> Callable[Concatenate["Ledger", R, P], T]:
    """For a function of a ledger, a run or its id, and more: see `Ledger.remembered`."""

    @wraps(function)
    def remembering(ledger: "Ledger", run: R, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = function.__name__, *args, *kwargs.items()
        work_out = partial(function, ledger, run, *args, **kwargs)
        return ledger.remembered(str(getattr(run, "id", run)), key, work_out)

    return remembering


def project(
    database: Database, connection: sa.Connection, stored: Iterable[tuple[int, str, Envelope]]
) -> None:
    rows = defaultdict(list)
    for position, event_id, envelope in stored:
        if projection := tables.PROJECTIONS.get(type(envelope.event)):
            rows[projection.table].append(projection.row(position, event_id, envelope))
    for table, table_rows in rows.items():
        database.insert(connection, table, table_rows)


def _database_at(place: Place, create: bool) -> Database:
    if place.path:
        return Sqlite(place, create)
    from evalledger.ledger.postgres import Postgres  # psycopg loads slowly.

    return Postgres(place, create)


class Ledger:
    """With `as_of`, it reads as it stood at that time or position, and cannot be written."""

    is_read_only = False

    def __init__(
        self, location: str | Path, *, create: bool = False, as_of: past.AsOf = None
    ) -> None:
        self.database = _database_at(place_of(location), create)
        self._as_of, self._erased = as_of, dict[str, bytes]()
        self._past_head: bytes | None = None
        self._present: Ledger | None = None
        self.definitions: dict[str, Definition] = {}  # Those read so far, by the graders' versions.
        try:
            self.blobs = Blobs(self.database, self.stand_in)
            self.payloads = self.blobs.read
            if as_of is not None:
                self._go_back(as_of)
        except BaseException:
            self.database.close()
            raise

    def _go_back(self, as_of: past.Time | int) -> None:
        last, c = self.last_position(), tables.events.c
        position = past.position_at(as_of, last, self._time_of)
        links = self.rows(sa.select(c.chain).where(c.position == position))
        self._past_head = links[0].chain if links else GENESIS
        if (moment := past.moment_of(as_of)) is None:
            self.database.shadow(past.views(self.database, position))
        else:
            self.database.shadow(past.views_at(self.database, last, moment))

    @property
    def location(self) -> str:
        """To open it again. It may hold a password, which `str` leaves out."""
        return self.database.place.spelt(password=True)

    @property
    def present(self) -> "Ledger":
        """The ledger as it stands now, whatever `as_of` says."""
        if self._as_of is None:
            return self
        self._present = self._present or Ledger(self.location)
        return self._present

    def __str__(self) -> str:
        return f"{self.database.place}" + ("" if self._as_of is None else f" as of {self._as_of}")

    def remembered(self, run: str | None, key: Hashable, work_out: Callable[[], T]) -> T:
        """Something that only this run's events decide, or with None any event. It must not be
        changed, since a ledger that stays open keeps it."""
        return work_out()

    def _time_of(self, position: int) -> int:
        for *_, envelope in list(self.events(tables.events.c.position == position)):
            return envelope.at
        raise StoreError(f"The event at position {position} is missing. Run `evalledger verify`.")

    @cached_property
    def origin(self) -> Origin:
        return origin_here()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()
        if self._present:
            self._present.database.close()

    @contextmanager
    def write(self) -> Iterator[Batch]:
        """Gather a batch. It is durable when the block ends; if the block raises, it is dropped."""
        if self._as_of is not None:
            raise InputError("The past cannot be written to. Leave out --as-of.")
        batch = Batch(self.origin)
        yield batch
        # A commit whose answer was lost may have gone through, so a repeat looks first.
        may_be_known = chain([False], repeat(True))
        if events := batch.events:
            patiently(lambda: self._commit(events, batch.blobs, next(may_be_known), batch.bulk))

    def receive(self, bodies: Sequence[bytes], blobs: dict[str, bytes]) -> int:
        """Append, in one transaction, those of another ledger's encoded events that this one
        lacks. Returns how many. The caller vouches for the blobs' names."""
        events = [(digest(body), decode_envelope(body), body) for body in dict.fromkeys(bodies)]
        return patiently(lambda: self._commit(events, blobs, True))

    def _commit(
        self, events: Encoded, blobs: dict[str, bytes], may_be_known: bool, bulk: Bulk = tuple
    ) -> int:
        c = tables.events.c
        with self.database.writing() as connection:
            if may_be_known:
                asked = (sa.select(c.id).where(c.id.in_(n)) for n in chunks(e[0] for e in events))
                known = {name for query in asked for name in connection.scalars(query)}
                events = [event for event in events if event[0] not in known]
            if not (events or blobs):
                return 0
            folder = self.blobs.folder(connection)
            for _, envelope, _ in events:
                if type(envelope.event) is PayloadsErased:
                    self.blobs.erase(connection, set(envelope.event.erased), folder)
            for part in chain(bulk(), [blobs]):
                self.blobs.store(connection, part, folder)
            position, head = connection.execute(sa.select(tables.head)).one()
            rows, stored = [], []
            for event_id, envelope, body in events:
                position, head, event = position + 1, link(head, event_id), envelope.event
                kind, run = TYPE_NAMES[type(event)], run_of(event_id, event)
                rows.append((position, event_id, kind, run, body, head))
                stored.append((position, event_id, envelope))
            self.database.insert(connection, tables.events, rows)
            project(self.database, connection, stored)
            connection.execute(tables.head.update().values(position=position, chain=head))
        return len(events)

    def append(self, event: Event) -> str:
        with self.write() as batch:
            return batch.add(event)

    def load(self, name: str, kind: type[T]) -> T:
        return loads(next(self.payloads([name])), kind)

    def texts(self, names: Iterable[str | None]) -> dict[str | None, str]:
        """By name, read together."""
        wanted = list(dict.fromkeys(filter(None, names)))
        return {n: loads(data, str) for n, data in zip(wanted, self.payloads(wanted), strict=True)}

    def erasures(self) -> list[PayloadsErased]:
        """Oldest first. The past is no way round an erasure."""
        stored = self.present.in_order(tables.events.c.run.is_(None), PayloadsErased)
        return [each.event for each in stored]

    def erased(self) -> dict[str, bytes]:
        """What each erased blob reads as."""
        found: dict[str, bytes] = {}
        events = self.erasures()[::-1]
        gone = {name for event in events for name in event.erased}
        for event in (event for event in events if event.stand_ins not in gone):
            texts = (text.encode() for text in self.load(event.stand_ins, list[str]))
            found.update(zip(event.erased, texts, strict=False))
        self._erased = found
        return found

    def stand_in(self, name: str) -> bytes | None:
        return self._erased.get(name) or self.erased().get(name)

    def rows(self, query: sa.Executable) -> Sequence[Any]:
        def attempt() -> Sequence[Any]:
            with self.database.connected() as connection:
                return connection.execute(query).all()

        return patiently(attempt)

    def events(
        self, *where: sa.ColumnElement[bool], newest_first: bool = False
    ) -> Iterator[tuple[int, str, Envelope]]:
        """Stream (position, id, envelope) in order of arrival."""
        c = tables.events.c
        query = sa.select(c.position, c.id, tables.raw(c.body)).where(*where)
        query = query.order_by(c.position.desc() if newest_first else c.position)

        def begin() -> tuple[ExitStack, Iterable[Any]]:
            with ExitStack() as stack:
                connection = stack.enter_context(self.database.reading())
                rows = stack.enter_context(connection.execute(streamed(query)))
                return stack.pop_all(), rows

        reading, rows = patiently(begin)
        with reading:
            for position, event_id, body in rows:
                yield position, event_id, checked(position, event_id, body)

    def in_order(self, where: sa.ColumnElement[bool], *kinds: type[F]) -> list[Written[F]]:
        """By time and then by id, which is the same in every ledger that has these events."""
        stored = self.events(where, tables.events.c.type.in_([TYPE_NAMES[kind] for kind in kinds]))
        return sorted(Written(e.at, name, e.origin, cast(F, e.event)) for _, name, e in stored)

    def last_position(self) -> int:
        position: int = self.rows(sa.select(tables.head.c.position))[0].position
        return position

    def head(self) -> str:
        """The hash that vouches for every event so far."""
        link: bytes = self._past_head or self.rows(sa.select(tables.head.c.chain))[0].chain
        return link.hex()
