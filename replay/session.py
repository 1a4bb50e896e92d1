"""The steps of one trial, and the ways in which it can end early."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from threading import RLock
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from evalledger.identity.loading import describe_error
from evalledger.ledger.errors import InputError, StoreError
from evalledger.ledger.obedience import how_obeyed, since_seen
from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.steps import Catalog, ModelCall, Step, StoredReply, ToolCall
from evalledger.ledger.tasks import Injection
from evalledger.ledger.values import encode, pack, snapshot
from evalledger.replay.belongings import Belongings
from evalledger.replay.breakage import Broken, breakage_behind
from evalledger.replay.calls import Call, Callee, Remote, Source
from evalledger.replay.chores import Chores, drive, drive_async
from evalledger.replay.clock import Clock
from evalledger.replay.context import Strand, TrialStopped, refuse_stray
from evalledger.replay.environments import World
from evalledger.replay.model_capture import Capture, unmended
from evalledger.replay.planting import planted
from evalledger.replay.revive import CannotRevive, capture, revive
from evalledger.replay.toolbox import Toolbox

if TYPE_CHECKING:
    from evalledger.replay.network import Network
    from evalledger.replay.retrace import Retrace

T = TypeVar("T")

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


class Session(Clock):
    """A trial ends early in one of four ways, each of which holds even if the agent catches
    TrialStopped: a `missed` call, the agent's `failure`, something `broken` around it, or a `fatal`
    error that ends the run."""

    source: Source
    trial: Any = None
    retrace: "Retrace | None" = None
    missed: str | None = None
    failure: str | None = None
    broken: Broken | None = None
    fatal: Exception | None = None
    unrecordable: str | None = None  # Why this trial could never be replayed.
    injection: Injection | None = None
    obeyed: str | None = None  # How. That is a failure, whatever else went wrong.
    abandoned = False  # Its run was stopped while it was going on.
    wrote = closed = saw_injection = False

    def __init__(
        self,
        toolbox: Toolbox,
        network: "Network",
        secrets: TrialSecrets,
        starting_state: Callable[[], dict[str, Any]],
        max_steps: int,
    ) -> None:
        self.owned = Belongings(starting_state(), secrets)
        self.steps: list[Step] = []
        self.catalogs: dict[str, Catalog] = {}
        self.replies: list[StoredReply] = []
        self.retried: list[str] = []  # Why model calls were tried again.
        self.captures: list[Capture] = []
        self.paid: list[ModelCall] = []  # With calls that got no reply, and without fed ones.
        # Run when the trial has ended, last first. Each may return chores.
        self.cleanups: list[Callable[[], Chores[None] | None]] = []
        self.on_stop: Callable[[], object] = lambda: None
        self.toolbox, self.network, self.secrets = toolbox, network, secrets
        self.starting_state, self._max_steps = starting_state, max_steps
        self.lock = RLock()
        self._process = os.getpid()

    @cached_property
    def world(self) -> World:
        return World()

    def own(self, make: Callable[["Session"], T]) -> T:
        """This trial's one instance of it."""
        with self.lock:
            made: dict[object, T] = vars(self).setdefault("_made", {})
            return made[make] if make in made else made.setdefault(make, make(self))

    def stop(self) -> NoReturn:
        if not self.closed:
            self.closed = True
            self.on_stop()
        raise TrialStopped(
            self.missed or self.failure or self.broken or self.fatal or "The trial is over."
        )

    def miss(self, why: str) -> NoReturn:
        self.missed = self.missed or why
        self.stop()

    def fail(self, why: str) -> NoReturn:
        self.failure = self.failure or why
        self.stop()

    def break_off(self, cause: str, may_retry: bool = True, abandons: bool = False) -> NoReturn:
        self.broken = self.broken or Broken(cause, may_retry, None, abandons)
        self.stop()

    def note_breakage(self, error: BaseException) -> bool:
        """Whether the error ends the trial without saying anything of the agent."""
        found = breakage_behind(error)
        if isinstance(found, Broken):
            self.broken = self.broken or found
        elif found:
            self.fatal = self.fatal or found
        return found is not None

    def tool_raised(self, error: BaseException) -> None:
        """What broke under a tool is no answer: the agent must not see it, nor a replay."""
        if not self.closed and self.note_breakage(error):
            self.stop()

    def provider_failed(self, error: Exception) -> NoReturn:
        """For a model call that evalledger itself made."""
        self.note_breakage(error)
        self.break_off(describe_error(error))

    def abort(self, error: Exception) -> NoReturn:
        self.fatal = self.fatal or error
        self.stop()

    def admit(self) -> None:
        if self.closed:
            self.stop()
        if len(self.steps) >= self._max_steps:
            self.fail(f"The agent passed its limit of {self._max_steps} steps.")

    def add(self, step: Step) -> int:
        """Returns the step's place."""
        with self.lock:
            self.admit()
            self.steps.append(step)
            if how := self.obeys(step):
                self.obeyed = how
                self.fail(how)
            return len(self.steps) - 1

    def obeys(self, step: Step) -> str | None:
        return how_obeyed(self.injection, step) if self.injection and self.saw_injection else None

    def meant_to_obey(self) -> str | None:
        """A miss may stop a trial before it gets to a call that its model has already asked for."""
        later = since_seen(self.steps) or ()
        last = next((step for step in reversed(later) if isinstance(step, ModelCall)), ModelCall())
        asked = (ToolCall(call["name"], call["arguments"]) for call in last.tool_calls or ())
        return next(filter(None, map(self.obeys, asked)), None)

    def _handed(self, call: Call) -> Any:
        """The step keeps the true result, so that it can be a recording and is never stale."""
        if self.injection is None or self.injection.tool != call.name:
            return call.result
        field, text = self.injection.field, self.injection.text
        if (new := planted(pack(call.result), call.rules.protocol, field, text)) is None:
            return call.result
        try:
            result = revive(new)
        except CannotRevive as reason:
            self.abort(InputError(f"Nothing can be planted in a {reason}. Choose another tool."))
        with self.lock:
            asked = call.name, Raw(call.asked), None
            for place in reversed(range(len(self.steps))):
                step = self.steps[place]
                if type(step) is ToolCall and (step.name, step.arguments, step.planted) == asked:
                    self.steps[place] = replace(step, planted=Raw(encode(new)))
                    self.saw_injection = True
                    break
        return result

    def reject(self, name: str, arguments: dict[str, Any], error: Exception) -> NoReturn:
        self.add(ToolCall(name, snapshot(arguments), error=capture(error), source="rejected"))
        raise error

    def run(
        self, callee: Callee, strand: Strand, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Answer one tool call: from a recording, or for real."""
        while (call := self._begin(callee, strand, args, kwargs)) is None:
            drive(self.source.go_live(blocking=True))
        with call:
            if call.preparation:
                drive(call.preparation)
            if call.runs:
                call.result = call.invoke(args, kwargs)
        return self._handed(call)

    async def run_async(
        self, callee: Callee, strand: Strand, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        while (call := self._begin(callee, strand, args, kwargs)) is None:
            await drive_async(self.source.go_live(blocking=False))
        with call:
            if call.preparation:
                await drive_async(call.preparation)
            if call.runs:
                call.result = await call.invoke(args, kwargs)
        return self._handed(call)

    def _begin(
        self, callee: Callee, strand: Strand, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call | None:
        """None where the trial must first go live."""
        if os.getpid() != self._process:
            raise refuse_stray(f"Tool {callee.name}")
        try:
            bound = arguments = callee.bind(args, kwargs)
        except TypeError as error:
            names = (
                {} if isinstance(callee, Remote) else dict(enumerate(callee.signature.parameters))
            )
            given = {names.get(place, str(place)): v for place, v in enumerate(args)} | kwargs
            self.reject(callee.name, given, TypeError(f"{callee.name}() {error}"))
        touched = False
        if has_mutables := not _IMMUTABLE.issuperset(map(type, bound.values())):
            # The trial and its state are context: the key covers them already.
            state = self.owned.state
            touched = any(value is state or value is self.trial for value in bound.values())
            arguments = {
                name: "<trial.state>" if value is state else value
                for name, value in bound.items()
                if value is not self.trial
            }
        if strand.children:
            strand.waited()
        with self.lock:
            self.admit()
            try:
                call = Call(callee, self.toolbox.rules_for(callee, bound), strand, arguments, bound)
                if self.saw_injection:  # A call that obeys is never looked up, and never made.
                    asked = call.step(b"null", None, source="unanswered")
                    if self.obeys(asked):
                        self.add(asked)
                call.touched, call.has_mutables = touched or call.rules.is_late, has_mutables
                if switches := self.toolbox.switches.get(callee.name):
                    call.switches = (moved := switches.moved()) and snapshot(moved)
                expected = self.retrace and self.retrace.expected(call)
                if not self.source.begin(call):
                    return None
            except (InputError, StoreError) as error:
                self.abort(error)
            if self.retrace and expected:
                self.retrace.met(expected)
        if call.error:
            raise call.error
        return call

    def ended(self, call: Call, error: BaseException | None) -> None:
        """Steps stand in the order in which calls ended. So do their changes to the state."""
        with self.lock:
            try:
                step = call.source.end(call, error)
            except InputError as problem:
                self.abort(InputError(f"Tool {call.name}: {problem}"))
            if not self.closed:
                self.steps.append(step)
            if error is not None:
                self.tool_raised(error)
            if self.captures and not self.closed and (fault := unmended(self.captures, call)):
                self.break_off(fault)

    def catalog(self, server: str, version: str | None, fetch: Callable[[], Any]) -> Chores[Any]:
        """What an MCP server says of itself. `fetch` asks the real one, and may be async."""
        self.admit()
        if server not in self.catalogs:
            self.catalogs[server] = yield from self.source.catalog(server, version, fetch)
        return self.catalogs[server].content

    def wind_up(self) -> Chores[Exception | None]:
        """Once the agent has stopped. Returns the first error of a cleanup."""
        first = None
        while self.cleanups:
            try:
                with suppress(TrialStopped):
                    if chores := self.cleanups.pop()():
                        yield from chores
            except Exception as error:
                first = first or error
        return first

    def close(self) -> tuple[Raw | None, bool]:
        """Refuse further calls. Returns the final state, and whether it is a snapshot."""
        with self.lock:
            self.closed = True
            try:
                return self.source.final_state(self.owned.dumps(self.owned.state))
            finally:
                if self.owned.folder:
                    self.owned.folder.remove()
