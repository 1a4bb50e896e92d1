"""A ledger that stays open, is only read, and remembers what was worked out from each run."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.batches import Encoded
from evalledger.ledger.errors import InputError
from evalledger.ledger.store import Ledger

T = TypeVar("T")

MOST_ROWS = 3_000_000  # About 600 MB.


class WouldWrite(InputError):
    def __str__(self) -> str:
        return "This would add to the ledger, which a page does not do by itself."


class Watched(Ledger):
    """For one thread at a time. A `with` block leaves it open."""

    is_read_only = True

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._known: dict[str | None, dict[Hashable, Any]] = {}  # Least recently used first.
        self._rows: dict[str | None, int] = {}
        self.position = 0
        self.catch_up()

    def __exit__(self, *_: object) -> None:
        return None

    def _commit(self, events: Encoded, *given: Any) -> int:
        raise WouldWrite

    def catch_up(self) -> None:
        """Forget each run that has new events. One of no run, such as a seal, may bear on all."""
        last, c = self.last_position(), tables.events.c
        if last == self.position:
            return
        if self._known:
            news = self.rows(sa.select(c.run, c.type).where(c.position > self.position).distinct())
            touch_all = any(run is None and kind != "grader_defined" for run, kind in news)
            for run in list(self._known) if touch_all else {None, *(run for run, _ in news)}:
                self._forget(run)
        self.position = last

    def _forget(self, run: str | None) -> None:
        self._known.pop(run, None)
        self._rows.pop(run, None)

    def remembered(self, run: str | None, key: Hashable, work_out: Callable[[], T]) -> T:
        known = self._known[run] = self._known.pop(run, {})
        if key not in known:
            known[key] = value = work_out()
            size = len(value) if isinstance(value, list | dict) else 1
            self._rows[run] = self._rows.get(run, 0) + size
            while sum(self._rows.values()) > MOST_ROWS and len(self._known) > 1:
                self._forget(next(iter(self._known)))
        found: T = known[key]
        return found
