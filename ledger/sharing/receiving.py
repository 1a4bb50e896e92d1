"""What a parcel must be before a ledger takes it, so that the ledger still verifies afterwards."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from evalledger.ledger import blobs, tables
from evalledger.ledger import events as ev
from evalledger.ledger.batches import decode_envelope
from evalledger.ledger.database import chunks
from evalledger.ledger.runs import run_starts
from evalledger.ledger.sharing import streams
from evalledger.ledger.sharing.parcels import Incomplete, Parcel, Refused
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import PinnedTask
from evalledger.ledger.values import loads

_LAST_MOMENT = 253_402_300_799 * 10**6  # Of the year 9999.


def decoded(body: bytes) -> ev.Envelope:
    try:
        return decode_envelope(body)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refused(f"an event is invalid ({error})") from None


def types_of(ledger: Ledger, ids: Collection[str]) -> dict[str, str]:
    """Of those events that the ledger has."""
    c = tables.events.c
    queries = (sa.select(c.id, c.type).where(c.id.in_(chunk)) for chunk in chunks(ids))
    return {event_id: kind for query in queries for event_id, kind in ledger.rows(query)}


def missing_blobs(ledger: Ledger, names: Collection[str]) -> set[str]:
    """An erased one is not missing."""
    with ledger.database.connected() as connection:
        return set(names) - blobs.locate(connection, names).keys()


def _check_references(ledger: Ledger, envelopes: dict[str, ev.Envelope]) -> None:
    earlier: dict[str, str] = {}
    wanted: set[tuple[str, str]] = set()
    for event_id, envelope in envelopes.items():
        wanted.update(streams.references(envelope.event))
        earlier[event_id] = ev.TYPE_NAMES[type(envelope.event)]
    known = earlier | types_of(ledger, {name for _, name in wanted} - earlier.keys())
    for field, name in wanted:
        if known.get(name) not in map(ev.TYPE_NAMES.get, streams.REFERENCES[field]):
            raise Incomplete(f"the `{field}` of an event is missing")


def _check_erasure(ledger: Ledger, event: ev.PayloadsErased, read: streams.Read) -> None:
    """A ledger cannot be read at all without its suites and its stand-ins."""
    vital = {event.stand_ins, *(earlier.stand_ins for earlier in ledger.erasures())}
    vital.update(start.suite for start in run_starts(ledger).values())
    if not vital.isdisjoint(event.erased) or event.stand_ins in ledger.erased():
        raise Refused("an erasure names what cannot be erased")
    if len(loads(read(event.stand_ins), list[str])) != len(event.erased):
        raise Refused("an erasure lacks stand-ins")


def _check_contents(ledger: Ledger, parcel: Parcel, envelopes: Collection[ev.Envelope]) -> None:
    def read(name: str) -> bytes:
        if not missing_blobs(ledger, [name]):
            return next(ledger.payloads([name]))
        if name not in parcel.blobs:
            raise Incomplete("a payload is missing")
        return parcel.blobs[name]

    named, versions, c = set[str](), set[str](), tables.graders.c
    erasures = [e.event for e in envelopes if isinstance(e.event, ev.PayloadsErased)]
    for envelope in envelopes:
        named.update(streams.blobs_of(envelope, read))
        versions.update(streams.versions(event := envelope.event, read))
        if isinstance(event, ev.RunStarted):
            named.update(streams.replayed(event, read))
            loads(read(event.suite), list[PinnedTask])
    for erasure in erasures:
        _check_erasure(ledger, erasure, read)
        if any(other.stand_ins in erasure.erased for other in erasures):
            raise Refused("an erasure names what cannot be erased")
        named.difference_update(erasure.erased)
    if missing_blobs(ledger, named - parcel.blobs.keys()):
        raise Incomplete("a payload is missing")
    for chunk in chunks(versions):
        defined = sa.select(c.grader_version).where(c.grader_version.in_(chunk)).distinct()
        if len(ledger.rows(defined)) < len(chunk):
            raise Incomplete("a grader's definition is missing")


def receive(ledger: Ledger, stream: str, parcel: Parcel) -> int:
    """Returns how many events were new. The parcel's hashes have been checked."""
    envelopes = {event_id: decoded(body) for event_id, body in parcel.events.items()}
    for event_id, envelope in envelopes.items():
        moments = envelope.at, getattr(envelope.event, "began_at", None) or 0
        if envelope.at < 0 or max(map(abs, moments)) > _LAST_MOMENT:
            raise Refused("an event has an impossible time")
        if streams.stream_of(event_id, envelope.event) != stream:
            raise Refused("an event is in the wrong place")
    _check_references(ledger, envelopes)
    try:
        _check_contents(ledger, parcel, envelopes.values())
    except (msgspec.DecodeError, ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise Refused(f"a payload is invalid ({error})") from None
    try:
        return ledger.receive(list(parcel.events.values()), parcel.blobs)
    except OverflowError:
        raise Refused("an event has a number that is too large") from None
