"""Named baselines. Each name points to the run that it was last set to."""

import msgspec
import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.events import Origin
from evalledger.ledger.store import Ledger

MAIN = "main"
PREFIX = "baseline:"  # Before a baseline's name, where a run is to be named.


class Setting(msgspec.Struct, frozen=True):
    id: str
    at: int
    name: str
    run: str


def settings_of(ledger: Ledger, name: str | None = None) -> list[Setting]:
    """Every time that a baseline was set, oldest first."""
    c = tables.baselines.c
    query = sa.select(c.id, c.at, c.name, c.run).order_by(c.at, c.id)
    return [Setting(*row) for row in ledger.rows(query.where(c.name == name) if name else query)]


def current(ledger: Ledger, name: str) -> Setting | None:
    return next(reversed(settings_of(ledger, name)), None)


def origin_of(ledger: Ledger, event_id: str) -> Origin:
    [(_, _, envelope)] = ledger.events(tables.events.c.id == event_id)
    return ledger.load(envelope.origin, Origin)
