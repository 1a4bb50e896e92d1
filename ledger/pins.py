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
    stored = ledger.in_order(tables.events.c.position.in_(positions), GraderPinned)
    return [ledger.load(each.event.details, Pin) for each in stored]


def pins_of(ledger: Ledger, version: str) -> list[Pin]:
    return pins(ledger, tables.pins.c.grader_version == version)


def latest_pin(ledger: Ledger, name: str) -> Pin | None:
    return next(reversed(pins(ledger, tables.pins.c.grader == name)), None)
