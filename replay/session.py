"""The steps of one trial, and its tool calls when they run for real."""

import os
from collections.abc import Callable
from threading import RLock
from typing import Any, NoReturn

from msgspec import Raw

from evalledger.identity.reads import current_watcher
from evalledger.ledger.errors import InputError, StoreError
from evalledger.ledger.secrets import Found, Scrubber
from evalledger.ledger.steps import Step, ToolCall
from evalledger.ledger.values import decode, dumps, encode, snapshot
from evalledger.replay.context import Strand, TrialStopped, current_strand, refuse_stray
from evalledger.replay.keys import OPAQUE, state_hash
from evalledger.replay.patches import make_patch
from evalledger.replay.revive import capture
from evalledger.replay.toolbox import Rules, Toolbox
from evalledger.replay.tools import Tool

_IMMUTABLE = frozenset({str, int, float, bool, type(None)})


class Attempt:
    """One call. The tool's wrapper enters it, runs the function if `runs`, and returns `result`."""

    __slots__ = ("result",)
    runs = False

    def __init__(self, result: Any) -> None:
        self.result = result

    def __enter__(self) -> "Attempt":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        return None


class Live(Attempt):
    __slots__ = ("arguments", "before", "name", "raced", "rules", "strand", "tokens")
    runs = True

    def __init__(self, name: str, rules: Rules, strand: Strand, arguments: dict[str, Any]) -> None:
        self.name, self.rules, self.strand, self.arguments = name, rules, strand, arguments
        self.before = dumps(arguments)
        self.raced = False
        self.result = None

    def __enter__(self) -> Attempt:
        if self.rules.effect != "local":  # What a recorded tool reads and calls is the world's.
            inside = Strand(self.strand.session, [], in_tool=True)
            self.tokens = current_strand.set(inside), current_watcher.set(None)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.rules.effect != "local":
            current_strand.reset(self.tokens[0])
            current_watcher.reset(self.tokens[1])
        self.strand.session.ended(self, error)


class Session:
    """A trial ends early in one of three ways, each of which holds even if the agent catches
    TrialStopped: a `missed` call, the agent's `failure`, or a `fatal` error that ends the run."""

    def __init__(
        self,
        toolbox: Toolbox,
        scrubber: Scrubber,
        state: dict[str, Any],
        max_steps: int,
        before_first_write: Callable[[str], None],
    ) -> None:
        self.trial: Any = None
        self.state = state
        self.steps: list[Step] = []
        self.missed: str | None = None
        self.failure: str | None = None
        self.fatal: Exception | None = None
        self.wrote = False
        self.unrecordable: str | None = None  # The first tool whose answer could not be stored.
        self.closed = False
        self._toolbox, self._scrubber, self._max_steps = toolbox, scrubber, max_steps
        self._before_first_write = before_first_write
        self._found: Found = {}
        self.lock = RLock()
        self._process = os.getpid()
        self._running: list[Live] = []
        self._state_before = b""
        self._hashed: tuple[bytes, str | None] = (b"{}", None)

    def _stop(self) -> NoReturn:
        self.closed = True
        raise TrialStopped(self.missed or self.failure or self.fatal or "The trial is over.")

    def miss(self, why: str) -> NoReturn:
        self.missed = self.missed or why
        self._stop()

    def _admit(self) -> None:
        if not self.closed and len(self.steps) >= self._max_steps:
            self.failure = f"The agent passed its limit of {self._max_steps} steps."
        if self.closed or self.failure:
            self._stop()

    def add(self, step: Step) -> None:
        self._admit()
        self.steps.append(step)

    def reject(self, name: str, arguments: dict[str, Any], error: Exception) -> NoReturn:
        self.add(ToolCall(name, snapshot(arguments), error=capture(error), source="rejected"))
        raise error

    def state_now(self) -> bytes:
        while self.state:
            try:
                return dumps(self.state)
            except RuntimeError as error:  # A parallel tool changed it while it was being read.
                if "changed size" not in str(error) and "keys changed" not in str(error):
                    raise
        return b"{}"

    def _hash(self, state: bytes) -> str | None:
        if state != self._hashed[0]:
            self._hashed = state, state_hash(state, self._scrubber, self._found)
        return self._hashed[1]

    def call(
        self, tool: Tool, strand: Strand, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Attempt:
        if os.getpid() != self._process:
            raise refuse_stray(tool.name)
        try:
            bound = tool.bind(args, kwargs)
        except TypeError as error:
            given = {**{str(place): value for place, value in enumerate(args)}, **kwargs}
            self.reject(tool.name, given, TypeError(f"{tool.name}() {error}"))
        arguments = bound
        if not _IMMUTABLE.issuperset(map(type, bound.values())):
            # The trial and its state are context: the key covers them already.
            arguments = {
                name: "<trial.state>" if value is self.state else value
                for name, value in bound.items()
                if value is not self.trial
            }
        if strand.children:
            strand.waited()
        with self.lock:
            self._admit()
            try:
                rules = self._toolbox.rules_for(tool)
                if rules.effect == "local":
                    return self._local(Live(tool.name, rules, strand, arguments))
                return self._recorded(tool.name, rules, strand, arguments)
            except (InputError, StoreError) as error:
                self.fatal = error
                self._stop()

    def _local(self, call: Live) -> Attempt:
        return call

    def _recorded(
        self, name: str, rules: Rules, strand: Strand, arguments: dict[str, Any]
    ) -> Attempt:
        call = Live(name, rules, strand, arguments)
        if rules.effect == "write" and not self.wrote:
            self._before_first_write(name)
            self.wrote = True
        if not self._running:
            self._state_before = self.state_now()
        for other in self._running:
            if "write" in (rules.effect, other.rules.effect):
                call.raced = other.raced = True
        self._running.append(call)
        return call

    def ended(self, call: Live, error: BaseException | None) -> None:
        """Steps stand in the order in which calls ended. So do the changes to the state."""
        with self.lock:
            try:
                step = self._step(call, error)
            except InputError as problem:
                self.fatal = InputError(f"Tool {call.name}: {problem}")
                self._stop()
            if not self.closed:
                self.steps.append(step)

    def _step(self, call: Live, error: BaseException | None) -> ToolCall:
        result, rules = dumps(call.result), call.rules
        state = changes = None
        if rules.effect != "local":
            self._running.remove(call)
            before, after = self._state_before, self.state_now()
            state, self._state_before = self._hash(before), after
            changes = _changes("state", before, after)
            if not _IMMUTABLE.issuperset(map(type, call.arguments.values())):
                changes += _changes("arguments", call.before, dumps(call.arguments))
            if OPAQUE in result or OPAQUE in after:
                self.unrecordable = self.unrecordable or call.name
        answered = error is None or isinstance(error, Exception)
        return ToolCall(
            name=call.name,
            arguments=Raw(call.before),
            result=Raw(result),
            error=capture(error) if isinstance(error, Exception) else None,
            source="live" if answered else "unanswered",
            effect=rules.effect,
            ignore=rules.ignore,
            version=rules.version,
            state=state,
            changes=Raw(encode(changes)) if changes else None,
            branch=call.strand.branch,
            raced=call.raced,
        )

    def close(self) -> Raw:
        """Refuse further calls, and return the final state."""
        with self.lock:
            self.closed = True
            return Raw(self.state_now())


def _changes(part: str, before: bytes, after: bytes) -> list[list[Any]]:
    return [] if before == after else make_patch({part: decode(before)}, {part: decode(after)})
