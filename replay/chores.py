"""Work that is written once for sync and async callers.

*Chores* are a generator. It yields what it must wait for (seconds, a future or an awaitable), and
is sent the result.
"""

import asyncio
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextvars import Context, copy_context
from typing import Any, TypeVar

from evalledger.replay.context import TrialStopped

T = TypeVar("T")
Chores = Generator[Any, Any, T]
Loop = asyncio.AbstractEventLoop

_lock = threading.Lock()
_background: dict[str, Loop] = {}
_idle: list[Loop] = []
_latest: Loop | None = None
_inherited: list[Loop] = []
_GRACE_S = 5


def _forget_loops() -> None:
    """A fork shares their selectors with its parent, so it must neither use nor close them."""
    _inherited.extend([*_background.values(), *_idle])
    _background.clear()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loops)


def background(name: str = "") -> Loop:
    """One of evalledger's own event loops, which no agent can block."""
    with _lock:
        if name not in _background:
            _background[name] = asyncio.new_event_loop()
            _background[name].set_exception_handler(_unless_stopped)
            thread = threading.Thread(target=_background[name].run_forever, daemon=True)
            Context().run(thread.start)  # It belongs to no trial.
        return _background[name]


def _unless_stopped(loop: Loop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), TrialStopped):
        loop.default_exception_handler(context)


def on_a_lasting_loop(work: Awaitable[None]) -> None:
    """As `asyncio.run`, but the next run gets the same loop: libraries keep clients that are bound
    to it. One that a stuck trial kept busy in the meantime does not take that place back."""
    global _latest
    with _lock:
        _latest = loop = _idle.pop() if _idle else asyncio.new_event_loop()
    loop.set_exception_handler(_unless_stopped)
    asyncio.set_event_loop(loop)
    loop.run_until_complete(work)
    if left := asyncio.all_tasks(loop):
        for task in left:
            task.cancel()
        loop.run_until_complete(asyncio.wait(left, timeout=_GRACE_S))
    with _lock:
        _idle.insert(len(_idle) if loop is _latest else 0, loop)


def submit(awaitable: Awaitable[T], loop: Loop | None = None) -> Future[T]:
    """Run it on another thread's loop, in the caller's context."""

    async def awaited() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(awaited(), loop or background())


def in_thread(work: Callable[[], T]) -> Future[T]:
    """In the caller's context. A pool could fill up with calls that wait for one still queued."""
    done, context = Future[T](), copy_context()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(context.run(work))
        except BaseException as error:
            done.set_exception(error)

    Context().run(threading.Thread(target=run, daemon=True).start)
    return done


def resolved(value: Any, home: Loop | None = None) -> Chores[Any]:
    """What a function returned, awaited if need be: on its `home` loop, if that is free."""
    if not inspect.isawaitable(value):
        return value
    elsewhere = home and home.is_running() and home is not asyncio._get_running_loop()
    return (yield submit(value, home) if elsewhere else value)


def drive(chores: Chores[T]) -> T:
    resume, given = chores.send, None
    while True:
        try:
            awaited = resume(given)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            if isinstance(awaited, float):
                given = time.sleep(awaited)  # type: ignore[func-returns-value]
            else:
                given = (awaited if isinstance(awaited, Future) else submit(awaited)).result()
            resume = chores.send
        except BaseException as error:
            resume, given = chores.throw, error


async def drive_async(chores: Chores[T]) -> T:
    resume, given = chores.send, None
    while True:
        try:
            awaited = resume(given)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            if isinstance(awaited, Future):
                awaited = asyncio.wrap_future(awaited)
            given = await (asyncio.sleep(awaited) if isinstance(awaited, float) else awaited)
            resume = chores.send
        except BaseException as error:
            resume, given = chores.throw, error
