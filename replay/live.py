"""A trial whose tools run for real, each call stored with all that a replay of it needs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from evalledger.ledger.steps import Catalog, ToolCall
from evalledger.ledger.values import decode, dumps, encode, is_packed, pack
from evalledger.replay.belongings import EMPTY, Snapshot, changes_to
from evalledger.replay.calls import Call, Remote, Source
from evalledger.replay.chores import Chores, resolved
from evalledger.replay.context import Inside, within
from evalledger.replay.environments import Environment, Stage
from evalledger.replay.id_exchange import Unclear
from evalledger.replay.ids import Ids, result_name
from evalledger.replay.keys import ANY_STATE, incomparable, split_ignored
from evalledger.replay.misses import RECORD
from evalledger.replay.moves import MOVES, moves_since
from evalledger.replay.outages import is_outage
from evalledger.replay.outlines import has_identity, respelt
from evalledger.replay.patches import Patch, make_patch
from evalledger.replay.revive import CannotRevive, revive, why_not_revivable
from evalledger.replay.session import Session

_KEPT_SNAPSHOTS = 32


def exchanged(value: Any, tool: str, exchange: Callable[[str, Any], Any], name: str = "") -> Any:
    """`value` with other ids in it, or `value` itself if it holds none."""
    packed = {name: pack(value)}
    changed = exchange(tool, packed)
    return value if changed == packed else revive(next(iter(changed.values())))


class Live(Source):
    ids: Ids | None = None  # Of a trial that began in replay.
    stage: Stage | None = None
    _last_world: Any = None

    def __init__(
        self,
        session: Session,
        environment: Environment | None,
        before_first_write: Callable[[str], None],
        records: bool,
    ) -> None:
        self._session, self.environment, self._records = session, environment, records
        self._before_first_write = before_first_write
        self._running: list[Call] = []
        self._last = EMPTY  # Where the next call's changes start from.
        self._hashed: dict[str, Snapshot] = {}
        self.worlds: dict[int, Any] = {}  # The snapshot before each write, by its step's place.

    def set_up(self) -> Chores[None]:
        if self.environment:
            self.stage = Stage(self._session, self.environment)
            yield from self.stage.set_up()

    def snapshot(self) -> Chores[Any]:
        if not (self.stage and self.stage.takes_snapshots):
            return None
        world = yield from self.stage.snapshot()
        return world if self.ids is None else self.ids.snapshot_as_recorded(world)

    def take_last_snapshot(self) -> Chores[None]:
        if not self._running:  # Otherwise a call that the agent left behind may yet change it.
            self._last_world = yield from self.snapshot()

    def _snapshot_before(self, call: Call) -> Chores[None]:
        with self._session.paused():
            world = yield from self.snapshot()
        call.world = None if call.raced else world

    def catalog(
        self, server: str, version: str | None, fetch: Callable[[], Any]
    ) -> Chores[Catalog]:
        with within(self._session, Inside()):
            return Catalog(version, (yield from resolved(fetch())))

    @contextmanager
    def _clear_ids(self) -> Iterator[None]:
        try:
            yield
        except (Unclear, CannotRevive) as reason:
            self._session.miss(f"The trial went live, but could not go on: {reason} {RECORD}")

    def _exchange_state(self, call: Call, exchange: Callable[[str, Any], Any]) -> None:
        """A tool may take ids from the trial's state, and leave them there."""
        state = self._session.owned.state
        respelt(state, exchanged(state, "trial.state", exchange))
        for context in call.contexts.values():
            context.restore(exchanged(context.view(), "trial.state", exchange))

    def begin(self, call: Call) -> bool:
        session, effect, call.source = self._session, call.rules.effect, self
        if effect == "local":
            return True
        if effect == "write" and not session.wrote:
            with session.paused():  # The ledger may keep it waiting.
                self._before_first_write(call.name)
            session.wrote = True
        if not self._running:
            self._last = session.owned.snapshot()
            if effect == "write" and self._records and not isinstance(call.callee, Remote):
                call.outline = session.owned.outline(call.objects)
        if self.ids:
            with self._clear_ids():
                call.outgoing = {
                    name: value
                    if value is session.trial
                    or value is session.owned.state
                    or name in call.contexts
                    else exchanged(value, call.name, self.ids.to_live, name)
                    for name, value in call.bound.items()
                }
                if not self._running:
                    self._exchange_state(call, self.ids.to_live)
        for other in self._running:
            call.overlapped = other.overlapped = True
            if "write" in (effect, other.rules.effect):
                call.raced = other.raced = True
        self._running.append(call)
        if self.stage and self._records and effect == "write" and not call.raced:
            call.preparation = self._snapshot_before(call)
        return True

    def _as_recorded(self, ids: Ids, call: Call, error: BaseException | None) -> None:
        with self._clear_ids():
            name = result_name(call.result, call.rules.volatile)
            call.result = exchanged(call.result, call.name, ids.to_recorded, name)
            if error is not None:
                error.args = exchanged(error.args, call.name, ids.to_recorded)
            if not self._running:
                self._exchange_state(call, ids.to_recorded)
            elif self._session.owned.state:
                self.recordable = False  # Its changes to the state hold live ids.
            self._change_arguments(ids, call)

    def _change_arguments(self, ids: Ids, call: Call) -> None:
        """As the tool changed the copies that it got of them, with live ids."""
        owned, given = self._session.owned, call.outgoing or {}
        copies = {
            name: given[name]
            for name, own in call.objects.items()
            if given[name] is not own and own is call.bound[name] and has_identity(own)
        }
        if copies:
            asked = decode(call.asked)
            after = {n: exchanged(v, call.name, ids.to_recorded, n) for n, v in copies.items()}
            patch = changes_to(
                "arguments", encode({n: asked[n] for n in copies}), owned.dumps(after)
            )
            owned.apply(decode(owned.reveal(encode(patch))), call.arguments, {})

    def end(self, call: Call, error: BaseException | None) -> ToolCall:
        session, owned = self._session, self._session.owned
        if call.rules.effect == "local":
            return call.step(owned.dumps(call.result), error)
        self._running.remove(call)
        if self.ids:
            self._as_recorded(self.ids, call, error)
        if call.contexts:
            call.view_contexts()
        result = owned.dumps(call.result)
        state, changes = self._effects(call)
        is_alone = not call.overlapped and state != ANY_STATE
        if is_alone and call.outline and (moves := moves_since(call.outline)):
            changes.append([[MOVES], owned.stored(moves)])
        patch = encode(changes) if changes else b""
        if is_packed(call.asked + result + patch + self._last.state):
            session.unrecordable = session.unrecordable or self._obstacle(call, result, changes)
        if call.world is not None and not session.closed:
            self.worlds[len(session.steps)] = call.world
        objects = call.objects
        shared = owned.shared_with(call.result, objects) if owned.state or objects else None
        step = call.step(
            result, error, "live", state, Raw(patch) if patch else None, shared or None
        )
        if self.ids is not None and is_outage(step.protocol, call.result, step.error):
            self.recordable = False  # Nobody asked for it to be recorded, and it would last.
        return step

    def _effects(self, call: Call) -> tuple[str | None, Patch]:
        """(The state in which the answer holds, what the call changed.)"""
        owned, changes = self._session.owned, []
        if call.has_mutables:
            changes = changes_to("arguments", call.asked, owned.dumps(call.arguments))
        before, after = self._last, owned.snapshot()
        if before is after and not call.strand.branch:  # The trial owns nothing.
            return None, changes
        # Parallel branches change the state at moments that differ from run to run. A call that
        # never looked at it has the same answer whatever they did, and did none of it.
        blind = call.strand.branch and not (call.touched or changes or owned.folder)
        if blind and (call.overlapped or before == after):
            return ANY_STATE, []
        self._last, state = after, owned.hash(before)
        if state is not None and len(self._hashed) < _KEPT_SNAPSHOTS:
            self._hashed[state] = before
        return state, owned.changes(before, after) + changes

    def _obstacle(self, call: Call, result: bytes, changes: Patch) -> str | None:
        matched, _ = split_ignored(decode(call.asked), call.rules.ignore)
        state = self._last.state if changes or call.touched else b"{}"
        return (
            incomparable(call.name, matched)
            or why_not_revivable(result, f"The result of {call.name}")
            or why_not_revivable(state, "trial.state")
        )

    def _hash_again(self) -> None:
        """A token in the state may be known for one only from its later use in a header."""
        session = self._session
        known = len(session.secrets.found)
        session.secrets.scrub(dumps(session.steps))
        if len(session.secrets.found) > known:
            again = {old: session.owned.hash(s, afresh=True) for old, s in self._hashed.items()}
            session.steps = [
                replace(step, state=again[step.state])
                if isinstance(step, ToolCall) and step.state in again
                else step
                for step in session.steps
            ]

    def final_state(self, own: bytes) -> tuple[Raw | None, bool]:
        if self._hashed:
            self._hash_again()
        if not (self.stage and self.stage.takes_snapshots):
            return Raw(own), False
        if self._last_world is None:
            return None, True
        steps: list[Any] = self._session.steps
        for place, world in self.worlds.items():
            patch = make_patch([self._last_world], [world])
            steps[place] = replace(steps[place], world_before=Raw(encode(patch)))
        return Raw(encode(self._last_world)), True
