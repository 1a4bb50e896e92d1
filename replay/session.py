"""The steps of one trial, and the ways in which it can end early."""

import os
from collections.abc import Callable
from threading import RLock
from typing import Any, NoReturn

from msgspec import Raw

from evalledger.identity.reads import current_watcher
from evalledger.ledger.errors import InputError, StoreError
from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.steps import Step, ToolCall
from evalledger.ledger.values import snapshot
from evalledger.replay.belongings import Belongings
from evalledger.replay.context import Strand, TrialStopped, current_strand, refuse_stray
from evalledger.replay.revive import capture
from evalledger.replay.toolbox import Rules, Toolbox
from evalledger.replay.tools import Tool

IMMUTABLE = frozenset({str, int, float, bool, type(None)})


class Call:
    """The tool's wrapper enters it, runs the function if `runs`, and returns `result`."""

    runs = True
    result: Any = None
    switches: Any = None
    touched = False  # It was given the trial or its state, or asked for them.
    overlapped = raced = False  # With any call; with one where either was a write.

    def __init__(self, name: str, rules: Rules, strand: Strand, arguments: dict[str, Any]) -> None:
        self.name, self.rules, self.strand, self.arguments = name, rules, strand, arguments
        self.asked = strand.session.owned.dumps(arguments)

    def __enter__(self) -> "Call":
        if self.runs and self.rules.effect != "local":  # What it reads and calls is the world's.
            inside = Strand(self.strand.session, [], self)
            self._tokens = current_strand.set(inside), current_watcher.set(None)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.runs:
            if self.rules.effect != "local":
                current_strand.reset(self._tokens[0])
                current_watcher.reset(self._tokens[1])
            self.strand.session.ended(self, error)

    def step(self, result: bytes, error: BaseException | None, **fields: Any) -> ToolCall:
        if error is not None:  # One that was cancelled may or may not have taken effect.
            fields |= (
                {"error": capture(error)}
                if isinstance(error, Exception)
                else {"source": "unanswered"}
            )
        rules = self.rules
        return ToolCall(
            self.name,
            Raw(self.asked),
            Raw(result),
            effect=rules.effect,
            ignore=rules.ignore,
            version=rules.version,
            switches=self.switches,
            branch=self.strand.branch,
            **fields,
        )


class Session:
    """A trial ends early in one of three ways, each of which holds even if the agent catches
    TrialStopped: a `missed` call, the agent's `failure`, or a `fatal` error that ends the run."""

    trial: Any = None
    missed: str | None = None
    failure: str | None = None
    fatal: Exception | None = None
    unrecordable: str | None = None  # Why this trial could never be replayed.
    wrote = closed = False

    def __init__(
        self, toolbox: Toolbox, secrets: TrialSecrets, state: dict[str, Any], max_steps: int
    ) -> None:
        self.owned = Belongings(state, secrets)
        self.steps: list[Step] = []
        self.on_stop: Callable[[], object] = lambda: None
        self.toolbox, self._secrets, self._max_steps = toolbox, secrets, max_steps
        self._lock = RLock()
        self._process = os.getpid()

    def stop(self) -> NoReturn:
        if not self.closed:
            self.closed = True
            self.on_stop()
        raise TrialStopped(self.missed or self.failure or self.fatal or "The trial is over.")

    def miss(self, why: str) -> NoReturn:
        self.missed = self.missed or why
        self.stop()

    def _admit(self) -> None:
        if not self.closed and len(self.steps) >= self._max_steps:
            self.failure = f"The agent passed its limit of {self._max_steps} steps."
        if self.closed or self.failure:
            self.stop()

    def add(self, step: Step) -> None:
        self._admit()
        self.steps.append(step)

    def reject(self, name: str, arguments: dict[str, Any], error: Exception) -> NoReturn:
        self.add(ToolCall(name, snapshot(arguments), error=capture(error), source="rejected"))
        raise error

    def call(
        self, tool: Tool, strand: Strand, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call:
        if os.getpid() != self._process:
            raise refuse_stray(tool.name)
        try:
            arguments = tool.bind(args, kwargs)
        except TypeError as error:
            given = {**{str(place): value for place, value in enumerate(args)}, **kwargs}
            self.reject(tool.name, given, TypeError(f"{tool.name}() {error}"))
        touched = False
        if not IMMUTABLE.issuperset(map(type, arguments.values())):
            # The trial and its state are context: the key covers them already.
            state = self.owned.state
            touched = any(value is state or value is self.trial for value in arguments.values())
            arguments = {
                name: "<trial.state>" if value is state else value
                for name, value in arguments.items()
                if value is not self.trial
            }
        if strand.children:
            strand.waited()
        with self._lock:
            self._admit()
            try:
                call = Call(tool.name, self.toolbox.rules_for(tool), strand, arguments)
                call.touched = touched or call.rules.is_late
                if switches := self.toolbox.switches.get(tool.name):
                    call.switches = (moved := switches.moved()) and snapshot(moved)
                self._begin(call)
            except (InputError, StoreError) as error:
                self.fatal = error
                self.stop()
        return call

    def ended(self, call: Call, error: BaseException | None) -> None:
        """Steps stand in the order in which calls ended. So do their changes to the state."""
        with self._lock:
            try:
                step = self._end(call, self.owned.dumps(call.result), error)
            except InputError as problem:
                self.fatal = InputError(f"Tool {call.name}: {problem}")
                self.stop()
            if not self.closed:
                self.steps.append(step)

    def _begin(self, call: Call) -> None:
        """Get ready to run the call, or answer it."""
        raise NotImplementedError

    def _end(self, call: Call, result: bytes, error: BaseException | None) -> ToolCall:
        """The step for a call that ran."""
        raise NotImplementedError

    def close(self) -> Raw:
        """Refuse further calls, and return the final state."""
        with self._lock:
            self.closed = True
            try:
                return Raw(self.owned.dumps(self.owned.state))
            finally:
                if self.owned.folder:
                    self.owned.folder.remove()
