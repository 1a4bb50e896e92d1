"""The grader versions that have been pinned."""

import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.events import GraderPinned
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import Record


class Pin(Record, frozen=True, kw_only=True):
    grader: str
    grader_version: str
    snapshots: dict[str, list[str]]  # The models that answered, by the name asked for.
    rubric_version: str | None  # With the next: None for a grader that is code.
    prompt_hash: str | None
    configs: list[str]  # Of the agents whose trials were labelled.
    items: int
    kappa: float | None
    min_kappa: float
    min_labels: int


def pins(ledger: Ledger, where: sa.ColumnElement[bool]) -> list[Pin]:
    """Oldest first. `where` is on the pins table."""
    positions = sa.select(tables.pins.c.position).where(where)
    found = [e for *_, e in ledger.events(tables.events.c.position.in_(positions))]
    events = (envelope.event for envelope in sorted(found, key=lambda e: e.at))
    return [ledger.load(e.details, Pin) for e in events if isinstance(e, GraderPinned)]


def pins_of(ledger: Ledger, version: str) -> list[Pin]:
    return pins(ledger, tables.pins.c.grader_version == version)


def latest_pin(ledger: Ledger, name: str) -> Pin | None:
    return next(reversed(pins(ledger, tables.pins.c.grader == name)), None)
