"""Which trial a tool call belongs to, across the threads and tasks that an agent starts.

Threads and tasks that are started together, with no wait between them, form a *fan-out*. Calls on
different branches of one fan-out are parallel: neither is before the other.
"""

import asyncio
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures._base import _AcquireFutures
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from typing import TYPE_CHECKING, Any, Literal

from evalledger.identity.reads import current_watcher
from evalledger.ledger.errors import InputError
from evalledger.ledger.steps import Branch

if TYPE_CHECKING:
    from evalledger.replay.belongings import Belongings
    from evalledger.replay.session import Session

# Set while a run is in progress. Child processes inherit it, so that they refuse too.
GUARD = "EVALLEDGER_TOOLS_GUARDED"


class TrialStopped(BaseException):
    """Unwinds an agent whose trial cannot go on. `except Exception` does not catch it, so an agent
    loop cannot pass it to a model as if a tool had failed."""


class StrayCall(InputError):
    pass


class Inside:
    """Work whose own calls and requests run for real and are no steps: a recorded call, whose
    answer they are part of, or an environment. It may have `owned` in place of the trial's."""

    owned: "Belongings | None" = None
    touched = False  # It was given the trial or its state, or asked for them.

    def __init__(self, owned: "Belongings | None" = None) -> None:
        self.owned = owned

    def discard(self) -> None:
        if self.owned and self.owned.folder:
            self.owned.folder.remove()


class Strand:
    """One thread or task of a trial. A `patient` one can wait for other calls to come first."""

    __slots__ = ("branch", "children", "fan_out", "inside", "patient", "session")

    def __init__(self, session: "Session", branch: Branch, inside: Inside | None = None) -> None:
        self.session, self.branch, self.inside = session, branch, inside
        self.fan_out = self.children = 0
        self.patient = False

    def spawn(self) -> "Strand":
        if (loop := asyncio._get_running_loop()) is not None and not self.children:
            loop.call_soon(self.waited)  # It runs as soon as the parent awaits anything.
        self.children += 1
        return Strand(self.session, [*self.branch, [self.fan_out, self.children]], self.inside)

    def waited(self) -> None:
        if self.children:
            self.fan_out, self.children = self.fan_out + 1, 0


current_strand: ContextVar[Strand | None] = ContextVar("evalledger.strand", default=None)
speaker: ContextVar[Literal["agent", "user"]] = ContextVar("evalledger.speaker", default="agent")
strays: list[StrayCall] = []


@contextmanager
def within(session: "Session", inside: Inside) -> Iterator[None]:
    tokens = current_strand.set(Strand(session, [], inside)), current_watcher.set(None)
    try:
        yield
    finally:
        current_strand.reset(tokens[0])
        current_watcher.reset(tokens[1])


def refuse_stray(what: str, way_out: str = "") -> StrayCall:
    stray = StrayCall(
        f"{what} was called outside a trial (on import, by a grader or another process, or by "
        "a thread from before the run), where it can be neither recorded nor replayed, so it was "
        f"not run. Call it from the agent, or from a thread or task that the agent starts.{way_out}"
    )
    strays.append(stray)
    return stray


def _carry(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, to be run elsewhere as a branch of whatever is running now."""
    strand, watcher = current_strand.get(), current_watcher.get()
    if strand is None and watcher is None:
        return function
    child = strand and strand.spawn()
    # asyncio.to_thread submits `Context.run`, and that context replaces the thread's own.
    own = getattr(getattr(function, "func", None), "__self__", None)
    if isinstance(own, Context):
        own.run(current_strand.set, child)

    def carried(*args: Any, **kwargs: Any) -> Any:
        tokens = current_strand.set(child), current_watcher.set(watcher)
        try:
            return function(*args, **kwargs)
        finally:
            current_strand.reset(tokens[0])
            current_watcher.reset(tokens[1])

    return carried


def _start(original: Callable[..., None]) -> Callable[..., None]:
    def start(thread: threading.Thread) -> None:
        if (run := _carry(thread.run)) != thread.run:

            def quietly() -> None:
                with suppress(TrialStopped):
                    run()

            thread.run = quietly  # type: ignore[method-assign]
        token = current_strand.set(
            None
        )  # Starting waits on an event, but not for the thread's work.
        try:
            original(thread)
        finally:
            current_strand.reset(token)

    return start


def _submit(original: Callable[..., Any]) -> Callable[..., Any]:
    def submit(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        carried, blank = _carry(function), copy_context()
        # A worker that this starts will serve other trials too, so it belongs to none.
        blank.run(current_strand.set, None)
        blank.run(current_watcher.set, None)
        return blank.run(original, pool, carried, *args, **kwargs)

    return submit


def _create_task(original: Callable[..., Any]) -> Callable[..., Any]:
    def create_task(loop: Any, coroutine: Any, **options: Any) -> Any:
        if (strand := current_strand.get()) is not None and options.get("context") is None:
            options["context"] = context = copy_context()
            context.run(current_strand.set, strand.spawn())
        return original(loop, coroutine, **options)

    return create_task


def _wait(original: Callable[..., Any]) -> Callable[..., Any]:
    def wait(*args: Any, **kwargs: Any) -> Any:
        if (strand := current_strand.get()) is not None:
            strand.waited()
        return original(*args, **kwargs)

    return wait


def _wait_unless_stopped(original: Callable[..., Any]) -> Callable[..., Any]:
    """A miss ends the thread that met it. The agent must not wait for that thread for ever."""
    is_queue = original.__name__ == "get"

    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        # A mere look is no wait. urllib3 takes one in a finalizer, which may run at any moment.
        if (strand := current_strand.get()) is None or kwargs.get("block") is False:
            return original(self, *args, **kwargs)
        strand.waited()
        endless = all(given is None or given is True for given in (*args, *kwargs.values()))
        if strand.branch or strand.inside or not endless:
            return original(self, *args, **kwargs)
        while not strand.session.closed:
            with suppress(queue.Empty):
                if (result := original(self, timeout=0.1)) or is_queue:
                    return result
        return strand.session.stop()

    return wait


_PATCHES: list[tuple[type, str, Callable[[Any], Any]]] = [
    (threading.Thread, "start", _start),
    (threading.Thread, "join", _wait),
    (ThreadPoolExecutor, "submit", _submit),
    (Future, "result", _wait),
    (_AcquireFutures, "__enter__", _wait),  # The first step of `wait` and of `as_completed`.
    (threading.Event, "wait", _wait_unless_stopped),
    (queue.Queue, "get", _wait_unless_stopped),
    (asyncio.BaseEventLoop, "create_task", _create_task),
]
_guard_lock = threading.Lock()
_guards = 0
_undo = ExitStack()


@contextmanager
def guarded() -> Iterator[None]:
    """While this lasts, threads and tasks inherit their trial, and no tool runs outside one."""
    global _guards
    with _guard_lock:
        _guards += 1
        if _guards == 1:
            strays.clear()
            os.environ[GUARD] = "1"
            _undo.callback(os.environ.pop, GUARD, None)
            for kind, name, patch in _PATCHES:
                _undo.callback(setattr, kind, name, getattr(kind, name))
                setattr(kind, name, patch(getattr(kind, name)))
    try:
        yield
    finally:
        with _guard_lock:
            _guards -= 1
            if not _guards:
                _undo.close()
