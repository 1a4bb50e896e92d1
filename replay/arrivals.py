"""Calls that reach a trial through an endpoint, from a caller whose threads cannot be seen.

Those that overlap in time are parallel. A replay answers at once, so nothing would overlap: it
holds a call back for a moment where the recording says that others should come with it or first.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from evalledger.replay.chores import in_thread
from evalledger.replay.context import Strand, current_strand
from evalledger.replay.replaying import NotYet, Replay
from evalledger.replay.session import Session

T = TypeVar("T")

PATIENCE_S = 1.0
_POLL_S = 0.002
_MOST_A_POLL_COUNTS_S = 0.01  # While the process stands still, no other call can arrive either.
_FIRST_FAN_OUT = 1_000_000  # Apart from those of the agent's own threads.


class Arrivals:
    """One for each trial. All its calls must come on one event loop."""

    def __init__(self, session: Session) -> None:
        self._session, self._fan_out = session, _FIRST_FAN_OUT
        self._group: list[Strand] = []
        self._in_flight = 0

    def _join(self) -> Strand:
        if not self._in_flight:
            self._fan_out, self._group = self._fan_out + 1, []
        self._in_flight += 1
        self._group.append(strand := Strand(self._session, []))
        if len(self._group) > 1:
            for child, member in enumerate(self._group):
                member.branch = [[self._fan_out, child]]
        return strand

    async def _hold(self) -> float:
        """Returns how much patience that took."""
        began = time.monotonic()
        with self._session.paused():
            await asyncio.sleep(_POLL_S)
        return min(time.monotonic() - began, _MOST_A_POLL_COUNTS_S)

    async def answer(self, tool: str | None, call: Callable[[Strand], Awaitable[T]]) -> T:
        """`call` makes one call to `tool` on the strand, which is also the current one. It may be
        tried several times, but runs a tool at most once."""
        strand, session = self._join(), self._session
        token, waited = current_strand.set(strand), 0.0
        try:
            source = session.source
            company = source.company(tool) if isinstance(source, Replay) else 1
            while len(self._group) < company and waited < PATIENCE_S / 2:
                waited += await self._hold()
            while True:
                strand.patient = waited < PATIENCE_S
                try:
                    return await call(strand)
                except NotYet:
                    waited += await self._hold()
        finally:
            current_strand.reset(token)
            self._in_flight -= 1


async def arrive(session: Session, tool: str | None, call: Callable[[], T]) -> T:
    """Make one blocking call to `tool`, on a thread of its own. From the background loop."""
    return await session.own(Arrivals).answer(tool, lambda _: asyncio.wrap_future(in_thread(call)))


async def apart(session: Session, work: Callable[[], T]) -> T:
    """Blocking work for the trial that is no tool call, and so is parallel to none."""
    token = current_strand.set(Strand(session, []))
    try:
        return await asyncio.wrap_future(in_thread(work))
    finally:
        current_strand.reset(token)
