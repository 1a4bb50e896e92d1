"""Work that is written once for sync and async callers.

*Chores* are a generator. It yields what it must wait for (seconds, a future or an awaitable), and
is sent the result.
"""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextvars import Context, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
Chores = Generator[Any, Any, T]
Loop = asyncio.AbstractEventLoop

_lock = threading.Lock()
_background: dict[str, Loop] = {}


def background(name: str = "") -> Loop:
    """One of evalledger's own event loops, which no agent can block."""
    with _lock:
        if name not in _background:
            _background[name] = asyncio.new_event_loop()
            thread = threading.Thread(target=_background[name].run_forever, daemon=True)
            Context().run(thread.start)  # It belongs to no trial.
        return _background[name]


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
