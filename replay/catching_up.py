"""Going live at a miss: the world is set up, and brought to where the trial believes it is."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from evalledger.ledger.steps import ToolCall
from evalledger.ledger.values import decode, dumps, encode, is_packed
from evalledger.replay.answers import Comparer, answer_of
from evalledger.replay.belongings import Belongings
from evalledger.replay.calls import Call
from evalledger.replay.chores import Chores, Loop, resolved
from evalledger.replay.context import Inside, within
from evalledger.replay.id_exchange import Unclear
from evalledger.replay.live import Live, exchanged
from evalledger.replay.misses import RECORD, spell_call
from evalledger.replay.outages import is_outage
from evalledger.replay.revive import CannotRevive, capture, revive
from evalledger.replay.session import Session

_POLL_S = 0.01


class CannotGoOn(Exception):
    pass


class Served(NamedTuple):
    """A replayed call, with what it takes to make it again as it was."""

    call: Call
    place: int  # Of its step.
    owned: Belongings
    loop: Loop | None


class CatchUp:
    def __init__(self, session: Session, live: Live, turn: "threading.Lock | None") -> None:
        """`turn` is held by the one trial that may use a shared world."""
        self._session, self.live, self._turn = session, live, turn
        self._served: list[Served] = []
        self._done: Future[None] | None = None
        self._thread = 0
        self._comparer = Comparer(session.secrets)

    def note(self, call: Call) -> None:
        """Before the call is answered."""
        session = self._session
        if not self._served:
            session.cleanups.append(self._discard)
            self._comparer.ids.note_steady(decode(dumps(session.trial.input)))
        place, loop = len(session.steps), asyncio._get_running_loop()
        self._served.append(Served(call, place, session.owned.copy(), loop))

    def _discard(self) -> None:
        for served in self._served:
            Inside(served.owned).discard()

    def run(self, early: list[int], on_done: Callable[[], None], blocking: bool) -> Chores[None]:
        """`early` are the places of calls that were answered ahead of writes that never came. The
        first branch to get here does the work, and the others wait."""
        with self._session.lock:
            done, self._done = self._done, self._done or Future()
        if done is not None:
            if blocking and not done.done() and self._thread == threading.get_ident():
                raise CannotGoOn("a sync tool was called on the event loop while it went live.")
            while not done.done():
                yield _POLL_S
            return
        self._thread = threading.get_ident()
        try:
            with self._session.paused():
                yield from self._catch_up(early)
            on_done()
        except asyncio.CancelledError:
            raise CannotGoOn("the agent cancelled the call while the trial went live.") from None
        finally:
            self._done.set_result(None)

    def _to_repeat(self, early: list[int]) -> list[tuple[Served, bool]]:
        """Each with whether it must answer as recorded."""
        writes = [served for served in self._served if served.call.rules.effect == "write"]
        if self.live.environment:
            checked = {served.place for served in writes}.union(early)
            return [
                (served, served.place in checked)
                for served in self._served
                if served.place in checked or served.call.rules.volatile
            ]
        if writes:
            raise CannotGoOn(
                f"that would repeat {writes[0].call.name} in a world that nothing resets. Give the "
                "agent an environment=, or record the new behaviour with --tools record."
            )
        # Nothing has reset this world, so it must still be as the trial last read it.
        return [(s, True) for s in {(s.call.name, s.call.asked): s for s in self._served}.values()]

    def _catch_up(self, early: list[int]) -> Chores[None]:
        session, live = self._session, self.live
        repeats = self._to_repeat(early)
        if turn := self._turn:
            while not turn.acquire(blocking=False):
                yield _POLL_S
                session.admit()
            session.cleanups.append(turn.release)
        yield from live.set_up()
        live.ids = self._comparer.ids
        live.ids.note_steady(decode(dumps(session.starting_state())))
        state = dumps(session.owned.state)
        checked = {served.place: is_checked for served, is_checked in repeats}
        for served in self._served:
            session.admit()
            if served.place not in checked:
                known = {"body": decode(served.call.asked), "result": self._recorded(served)}
                live.ids.note_steady(known, served.call.name)
                continue
            is_write = served.call.rules.effect == "write"
            if is_write and (world := (yield from live.snapshot())) is not None:
                live.worlds[served.place] = world
            try:
                yield from self._repeat(served, checked[served.place])
            except (Unclear, CannotRevive) as reason:
                raise CannotGoOn(f"{reason} {RECORD}") from None
        if state != dumps(session.owned.state) and not any(
            s.call.strand.branch for s, _ in repeats
        ):
            raise CannotGoOn(
                "a repeated write changed trial.state a second time. Have tools take the state "
                "from the trial or from an argument, at each call."
            )

    def _recorded(self, served: Served) -> Any:
        step = self._session.steps[served.place]
        assert isinstance(step, ToolCall)
        return answer_of(step)

    def _arguments(self, served: Served) -> dict[str, Any]:
        """As they were at the call, with live ids. The agent may since have changed its own."""
        call, to_live = served.call, self._comparer.ids.to_live
        arguments = dict(call.bound)
        for name, packed in decode(served.owned.reveal(call.asked)).items():
            if name in call.contexts:
                call.contexts[name].restore(exchanged(revive(packed), call.name, to_live))
            elif arguments[name] is self._session.owned.state:
                arguments[name] = served.owned.state
            elif not (is_packed(data := encode(packed)) and b'"opaque"' in data):
                arguments[name] = exchanged(revive(packed), call.name, to_live, name)
        return arguments

    def _repeat(self, served: Served, is_checked: bool) -> Chores[None]:
        call, owned, session = served.call, served.owned, self._session
        owned.state = exchanged(owned.state, "trial.state", self._comparer.ids.to_live)
        present = [(context, context.view()) for context in call.contexts.values()]
        arguments, result, error = self._arguments(served), None, None
        with within(session, Inside(owned)):
            try:
                result = yield from resolved(call.callee.invoke(arguments), served.loop)
            except Exception as raised:
                session.tool_raised(raised)
                error = capture(raised)
        for context, view in present:
            context.restore(view)
        live = answer_of(ToolCall(call.name, None, decode(owned.dumps(result)), error))
        changes = self._comparer.changes(call.name, call.rules, self._recorded(served), live)
        if changes and is_checked:
            if is_outage(call.rules.protocol, result, error):
                session.break_off(f"Made again, {call.name} met an outage: {changes[0]}.")
            raise CannotGoOn(
                f"the recording is stale. Made again, {spell_call(call.name, decode(call.asked))} "
                f"answered otherwise: {'; '.join(changes[:3])}. If that is fresh each time, "
                "declare it volatile=[...] on the tool. Otherwise record again with --tools record."
            )
