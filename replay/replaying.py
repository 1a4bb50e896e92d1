"""A trial whose tool calls are answered from recordings, and never touch the world."""

from collections.abc import Callable
from typing import Any, NoReturn

from msgspec import Raw
from msgspec.structs import replace

from evalledger.ledger.diffs import ABSENT
from evalledger.ledger.secret_shapes import PLAIN_WORD
from evalledger.ledger.steps import Catalog, ToolCall, ToolError
from evalledger.ledger.values import decode, dumps, encode, frozen, is_packed, loads_packed
from evalledger.replay.calls import Call, Source
from evalledger.replay.catching_up import CannotGoOn, CatchUp
from evalledger.replay.chores import Chores
from evalledger.replay.cursor import Cursor
from evalledger.replay.foreign import (
    Foreign,
    Leaked,
    Unlike,
    as_own,
    foreign_values,
    masked,
    written_to_state,
)
from evalledger.replay.keys import ANY_STATE, call_key, credentials, incomparable, split_ignored
from evalledger.replay.misses import GO_ON, RECORD, explain_miss, spell_call
from evalledger.replay.moves import HeldOtherwise, moves_in
from evalledger.replay.outlines import at
from evalledger.replay.patches import patched
from evalledger.replay.recordings import START, Entry, Snapshot, pack_error
from evalledger.replay.revive import CannotRevive, revive, revive_error
from evalledger.replay.session import Session

LISTING = "tools/list"


class Miss(Exception):
    """Why a call cannot be answered from the recordings."""


class Spoilt(Miss):
    """Nor could it be made live: the trial no longer is what it would have been."""


class NotYet(BaseException):
    """To a patient caller: the call is recorded, but after others that may still arrive."""


class Replay(Source):
    """With a `catch_up`, the trial goes on live at its first miss."""

    is_live = False

    def __init__(self, session: Session, cursor: Cursor, catch_up: CatchUp | None = None) -> None:
        self._session, self._cursor, self._catch_up = session, cursor, catch_up
        self._rotating: str | None = None
        self._own_ignored: dict[str, dict[str, Any]] = {}  # By the history that a write led to.
        self._in_state: list[Foreign] = []
        self._early: dict[Entry, int] = {}  # The places of the steps that were served ahead.
        self._missed: tuple[ToolCall, str] | None = None

    def _state(self) -> str | None:
        return self._session.owned.hash(self._session.owned.snapshot())

    def company(self, tool: str | None) -> int:
        return 1 if self.is_live else self._cursor.recordings.company.get(tool, 1)

    def _stop(self, step: ToolCall, why: str) -> NoReturn:
        if not self._session.closed:
            self._session.steps.append(step)
        self._session.miss(why)

    def _miss(self, step: ToolCall, why: str) -> None:
        if self._catch_up is None:
            self._stop(step, f"{why} {GO_ON}")
        self._missed = self._missed or (step, why)

    def go_live(self, blocking: bool) -> Chores[None]:
        assert self._catch_up and self._missed
        ahead = self._cursor.ahead

        def on_done() -> None:
            self.is_live = self.went_live = True
            ahead.clear()

        try:
            if any(entry.call.changes for entry in ahead):
                raise CannotGoOn(f"it is amid parallel writes to trial.state. {RECORD}")
            yield from self._catch_up.run([self._early[e] for e in ahead], on_done, blocking)
        except CannotGoOn as reason:
            step, why = self._missed
            self._stop(step, f"{why} The trial could not go on live: {reason}")
        self._session.admit()

    def catalog(
        self, server: str, version: str | None, fetch: Callable[[], Any]
    ) -> Chores[Catalog]:
        recordings, retrace = self._cursor.recordings, self._session.retrace
        if found := recordings.catalogs.get((server, version)):
            return replace(found, content=revive(decode(self._reveal(encode(found.content)))))
        is_stale = any(name == server for name, _ in recordings.catalogs)
        why = f"MCP server {server} " + (
            "has a stale recording, since its code changed."
            if is_stale
            else "is in no recording of this task."
        )
        self._miss(ToolCall(LISTING, {"server": server}, source="missed", protocol="mcp"), why)
        assert self._catch_up
        if retrace:
            retrace.reached = True
        yield from self.go_live(blocking=False)
        return (yield from self._catch_up.live.catalog(server, version, fetch))

    def begin(self, call: Call) -> bool:
        catch_up, call.source = self._catch_up, self
        if call.rules.effect == "local":
            if any(entry.call.changes for entry in self._cursor.ahead):
                self._session.miss(
                    f"{call.name} ran amid parallel writes of unknown effect. {RECORD}"
                )
            return True
        if catch_up and self._missed:
            return self.is_live and catch_up.live.begin(call)
        state = self._state()
        try:
            self._serve(call, state)
        except (Miss, Leaked, CannotRevive) as reason:
            step = call.step(b"null", None, source="missed", state=state)
            why = _why(reason, spell_call(call.name, decode(call.asked)))
            if isinstance(reason, Spoilt):
                self._stop(step, why)
            self._miss(step, why)
            return False
        return True

    def _reveal(self, data: bytes) -> bytes:
        return self._session.owned.reveal(data)

    def _serve(self, call: Call, state: str | None) -> None:
        session = self._session
        entry, due, ignored = self._find(call, state)
        recorded, result = entry.call, entry.call.result
        if entry.after is not None:
            self._own_ignored[entry.after] = ignored
        if foreign := self._foreign(entry, ignored):
            result = as_own(result, foreign)
            as_own(pack_error(recorded), foreign)
        stand_ins = self._stand_ins(call, entry) if entry.ignored != ignored else {}
        answer = encode(result)
        if PLAIN_WORD in (given := self._reveal(answer)):
            raise Miss(
                f"The recorded answer of {call.name} holds an ordinary word that was the value of "
                "a secret environment variable, and so was not stored. Set that variable here too."
            )
        call.result = revive(decode(given)) if is_packed(given) else decode(given)
        if recorded.error:
            call.error = revive_error(loads_packed(self._reveal(encode(recorded.error)), ToolError))
        step = call.step(answer, None, source="replayed", state=state)
        if self._catch_up:  # This trial may become a recording.
            self._catch_up.note(call)
            changes = recorded.changes and Raw(encode(recorded.changes))
            step = replace(step, changes=changes, shared=recorded.shared, raced=recorded.raced)
            if entry in self._cursor.ahead:
                self._early[entry] = len(session.steps)
                self.recordable = self.recordable and not changes
        try:
            self._make_changes(call, entry, due, ignored, stand_ins)
            if recorded.shared and not self._cursor.ahead:
                call.result = session.owned.share(call.result, call.objects, recorded.shared)
        except HeldOtherwise:
            raise Spoilt(
                f"What {call.name} changes or returns is one object in two places, of trial.state "
                "or the arguments, in only one of this trial and its recording. Keep a copy in "
                f"each place. {RECORD}"
            ) from None
        call.runs = False
        session.steps.append(
            replace(step, error=frozen(recorded.error)) if recorded.error else step
        )

    def _find(self, call: Call, state: str | None) -> tuple[Entry, list[Entry], dict[str, Any]]:
        """(The recorded call, those whose changes are now due, this call's ignored arguments.)"""
        session, recordings = self._session, self._cursor.recordings
        if (switches := session.toolbox.switches.get(call.name)) and switches.lost:
            raise Miss(
                f"{call.name} changes the global {switches.lost}, which the agent reads, and "
                "replay cannot. Keep it in trial.state; or, if it does not steer the agent, "
                f'declare outside=["{switches.lost}"] on the tool.'
            )
        asked = session.secrets.scrub(call.asked)
        matched, ignored = split_ignored(decode(asked), call.rules.ignore)
        if call.switches:
            matched |= decode(session.secrets.scrub(bytes(call.switches)))
        if is_packed(asked) and (problem := incomparable(call.name, matched)):
            raise Miss(problem)
        if self._rotating is None:
            brought = credentials(encode(matched).decode())
            fixed = recordings.fixed_credentials
            self._rotating = next((found for found in brought if found not in fixed), None)
        key = call_key(call.name, call.rules.version, matched, self._rotating)
        served = self._cursor.serve(key, state, call.strand.branch)
        if served is None:
            if call.strand.patient and key in recordings.keys:
                raise NotYet
            raise Miss(explain_miss(self._cursor, key, matched, state))
        return *served, ignored

    def _stand_ins(self, call: Call, entry: Entry) -> dict[int, Any]:
        """Where ignored arguments differ, the state gets the recorded ones, as the recording's
        later calls expect."""
        if not (patch := entry.call.changes):
            return {}
        recorded = entry.call.arguments
        unlike = Unlike(recorded, decode(self._session.secrets.scrub(call.asked)))
        if name := unlike.changed_by(patch):
            raise Miss(
                f"{call.name} changes a part of {name} that is declared ignore and differs from "
                "the recording's, so that change cannot be replayed. Stop ignoring it."
            )
        if not (moves := moves_in(patch)):
            return {}
        revealed = decode(self._reveal(encode(recorded)))
        return {
            place: at(revive(revealed[route[1]]), route[2:])
            for place, route in enumerate(moves.known)
            if unlike.meets(route)
        }

    def _make_changes(
        self,
        call: Call,
        entry: Entry,
        due: list[Entry],
        ignored: dict[str, Any],
        stand_ins: dict[int, Any],
    ) -> None:
        for change in due:
            if change is not entry and change.call.state not in (ANY_STATE, self._state()):
                raise Spoilt(f"Parallel calls left trial.state unlike their recording. {RECORD}")
            if patch := change.call.changes:
                own = ignored if change is entry else self._own_ignored.get(change.after or "", {})
                self._in_state += written_to_state(patch, self._foreign(change, own))
                revealed = decode(self._reveal(encode(patch)))
                try:
                    self._session.owned.apply(
                        revealed, call.arguments, stand_ins if change is entry else {}
                    )
                except CannotRevive as reason:
                    raise Spoilt(_why(reason, call.name)) from None
                for name, context in call.contexts.items():
                    context.restore(call.arguments[name])

    def _foreign(self, entry: Entry, ignored: dict[str, Any]) -> list[Foreign]:
        own = foreign_values(entry.key.tool, entry.ignored, ignored) if entry.ignored else []
        return self._carried(entry.carried) + own if entry.carried else own

    def _carried(self, writes: tuple[Entry, ...]) -> list[Foreign]:
        return [
            value
            for write in writes
            for value in foreign_values(
                write.key.tool, write.ignored, self._own_ignored.get(write.after or "", {})
            )
        ]

    def end(self, call: Call, error: BaseException | None) -> ToolCall:
        result = self._session.owned.dumps(call.result)
        if self._in_state and written_to_state([[[], decode(result)]], self._in_state):
            self._session.miss(
                f"{call.name} read another trial's value of an ignored argument from trial.state. "
                "Stop ignoring that argument."
            )
        return call.step(result, error)

    def _recorded_world(self) -> Any:
        """The snapshot at this trial's writes, less what came of other trials' ignored values."""
        snapshots = self._cursor.recordings.snapshots
        here = snapshots.get(self._cursor.history, {})
        for tape in self._cursor.preferred(here):
            world = _unpatched(here[tape])
            if foreign := self._carried(here[tape].carried):
                start = snapshots[START].get(tape)
                return masked(world, _unpatched(start) if start else ABSENT, foreign)
            return world
        return None

    def final_state(self, own: bytes) -> tuple[Raw | None, bool]:
        session = self._session
        for entry in self._cursor.ahead:
            session.missed = session.missed or (
                f"{spell_call(entry.key.tool, entry.matched)} was recorded in parallel with a "
                f"write that this trial never made. {RECORD}"
            )
        if self._in_state:
            start = decode(dumps(session.starting_state()))
            own = encode(masked(decode(own), start, self._in_state))
        if self._catch_up and self.went_live:
            live = self._catch_up.live
            self.recordable = self.recordable and live.recordable and not self._in_state
            return live.final_state(own)
        if self._cursor.recordings.has_snapshots or self._cursor.recordings.lacks_environment:
            world = self._recorded_world()
            return None if world is None else Raw(encode(world)), True
        return (None, True) if self._cursor.is_blind else (Raw(own), False)


def _unpatched(snapshot: Snapshot) -> Any:
    return patched([decode(encode(snapshot.last))], snapshot.patch)[0]


def _why(reason: Exception, call: str) -> str:
    if isinstance(reason, Leaked):
        return (
            f"The recorded answer to {call} holds another trial's value of {reason.argument}, "
            "which is declared ignore, so it would not be true here."
        )
    if isinstance(reason, CannotRevive):
        return (
            f"The recorded answer to {call} holds a {reason}, which cannot be made again. Have the "
            "tool use plain data, a dataclass or a pydantic model."
        )
    return str(reason)
