"""Running many trials at once: threads for a sync agent, tasks for an async one."""

import inspect
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, Full, Queue
from typing import Any, NamedTuple

from evalledger.harness.trials import Job, Play
from evalledger.ledger.events import Event
from evalledger.replay.chores import Chores, drive, drive_async, on_a_lasting_loop
from evalledger.replay.tools import is_async

BATCH = 256  # Finished trials that may wait for a commit. It bounds memory.
_POLL_S = 0.05
_LINGER_S = 0.04  # Waking the caller costs as much as half a trial, and a commit as several.
_GRACE_S = 0.5
_SLOW_S = 0.02  # A trial that takes this long is taken to be waiting for something.


class Finished(NamedTuple):
    """An attempt, ready to be committed."""

    events: list[Event]
    blobs: dict[str, bytes]
    ends_trial: bool
    stops_run: Exception | None


# A job's attempts. Each Play is to be played; each number is a wait in seconds, and chores
# are to be done.
Turn = Play | float | Chores[None]
Script = Generator[Turn | Finished, None, None]


class Workers:
    """The agent runs on daemon threads, so that the caller's thread stays free to store results
    and to stop at once, even while a trial is stuck."""

    def __init__(self, function: Callable[..., object], script: Callable[[Job], Script]) -> None:
        self.stopping = threading.Event()
        self._function, self._script = function, script
        self._queue: Queue[Finished | BaseException | None] = Queue(BATCH)
        self._is_due = threading.Event()  # The caller should linger no more.
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._dismissed = Future[None]()

    def _put(self, item: Finished | BaseException | None) -> None:
        while not self.stopping.is_set():
            try:
                self._queue.put(item, timeout=_POLL_S)
            except Full:
                continue
            if type(item) is not Finished or self._queue.full():
                self._is_due.set()
            return

    def _turns(self) -> Iterator[Turn]:
        while not self.stopping.is_set():
            with self._lock:
                job = next(self._jobs, None)
            if job is None:
                return
            for turn in self._script(job):
                if self.stopping.is_set():
                    return
                if isinstance(turn, Finished):
                    self._put(turn)
                    if turn.stops_run:
                        raise turn.stops_run
                else:
                    yield turn

    def _work(self) -> None:
        for turn in self._turns():
            if isinstance(turn, float):
                self.stopping.wait(turn)
                continue
            if not isinstance(turn, Play):
                drive(turn)
                continue
            with turn:
                turn.output = self._function(turn.trial)
                if inspect.iscoroutine(turn.output):
                    import asyncio

                    turn.output = asyncio.run(turn.output)

    def _work_async(self, concurrency: int) -> None:
        import asyncio

        def cancel(task: asyncio.Task[None], playing: list[Play]) -> None:
            """A miss ends the task that met it. The agent must not wait for that task for ever."""
            if playing:
                task.cancel()

        async def work() -> None:
            for turn in self._turns():
                if not isinstance(turn, Play):
                    await (asyncio.sleep(turn) if isinstance(turn, float) else drive_async(turn))
                    continue
                task, playing = asyncio.current_task(), [turn]
                assert task
                turn.session.on_stop = partial(
                    task.get_loop().call_soon_threadsafe, cancel, task, playing
                )
                with turn:
                    turn.output = await self._function(turn.trial)  # type: ignore[misc]
                playing.clear()
                while task.cancelling():
                    task.uncancel()

        async def work_and_report() -> bool:
            """Whether it left nothing unfinished."""
            try:
                await work()
            except BaseException as error:  # Raised here, it would cancel and so fail the others.
                self._put(error)
                return False
            return not self.stopping.is_set()

        async def work_together() -> None:
            """Cut short, it keeps the loop up for environments to be torn down on."""
            dismissed = asyncio.wrap_future(self._dismissed)
            together = asyncio.gather(*(work_and_report() for _ in range(concurrency)))
            either: list[asyncio.Future[Any]] = [together, dismissed]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not (together.done() and all(together.result())):
                await dismissed

        on_a_lasting_loop(work_together())

    def _start(self, work: Callable[[], None]) -> None:
        def report() -> None:
            try:
                work()
                self._put(None)
            except BaseException as error:
                self._put(error)

        thread = threading.Thread(target=report, daemon=True, name="evalledger-trials")
        thread.start()
        self._threads.append(thread)

    def _let_threads_end(self) -> None:
        """Python ends a leftover thread at exit, and that aborts the process if it is in C++."""
        deadline = time.monotonic() + _GRACE_S
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def dismiss(self) -> None:
        """Cancel the async trials that are still going on. A thread cannot be cancelled."""
        self._dismissed.set_result(None)
        if is_async(self._function):
            self._let_threads_end()

    def batches(self, jobs: Iterable[Job], concurrency: int) -> Iterator[list[Finished]]:
        """Yield whatever has finished since the last batch, until all has or `stopping` is set."""
        self._jobs = iter(jobs)
        asynchronous = is_async(self._function)
        self._start(partial(self._work_async, concurrency) if asynchronous else self._work)
        running, spare = 1, 0 if asynchronous else concurrency - 1
        clocks = time.monotonic(), time.process_time()
        try:
            while running:
                stopped, items = self.stopping.is_set(), []
                with suppress(Empty):
                    items.append(self._queue.get(timeout=_SLOW_S if spare else _POLL_S))
                    if type(items[0]) is Finished:
                        self._is_due.wait(_SLOW_S if spare else _LINGER_S)
                    self._is_due.clear()
                    while len(items) <= BATCH:
                        items.append(self._queue.get_nowait())
                # While one thread keeps the interpreter busy, more would only fight for it.
                began, clocks = clocks, (time.monotonic(), time.process_time())
                wall, busy = clocks[0] - began[0], clocks[1] - began[1]
                if spare and (not items or busy < wall / 2):
                    for _ in range(spare):
                        self._start(self._work)
                    running, spare = running + spare, 0
                if finished := [item for item in items if isinstance(item, Finished)]:
                    yield finished
                for item in items:
                    if isinstance(item, BaseException):
                        raise item
                    running -= item is None
                if stopped and self._queue.empty():
                    return
        finally:
            self.stopping.set()
            self._let_threads_end()
