"""The driver's side: chunks out, a few at a time, and each one's results back exactly once."""

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from threading import Event
from typing import Any, Generic, Protocol, TypeVar

from evalledger.executors.forks import GRACE_S
from evalledger.executors.worker import Done
from evalledger.identity.fingerprint import Fingerprint
from evalledger.ledger.errors import InputError

T = TypeVar("T")

LOST = "Its worker process died each time: it crashed, was killed or ran out of memory."
_POLL_S = 0.05
_MOST_ITEMS = 512  # In a chunk.
_MOST_BYTES = 2**22  # To and fro, for a chunk of several.
_BYTES_A_SECOND = 5e8  # That go to a fork or come back.


class Pool(Protocol):
    workers: int
    at_once: int  # Chunks that may be handed over and unfinished.
    chunk_s: float
    is_remote: bool

    def submit(self, parcel: bytes) -> Future[Any]: ...
    def take(self, future: Future[Any]) -> bytes | None:
        """The reply. None if the worker was lost."""

    def interrupt(self) -> None: ...
    def renew(self) -> None: ...
    def close(self) -> None: ...


class _HandedBack(Exception):
    pass


class Spread(Generic[T]):
    """`what` is "agent" or "grader". Where workers are `tentative`, the first chunk that they
    cannot do as the driver would, or die in, is handed back in `left`, with all that follow it."""

    def __init__(self, pool: Pool, code: Fingerprint, what: str, tentative: bool) -> None:
        self.pool, self._code, self._what, self._tentative = pool, code, what, tentative
        self.stopping = Event()
        self.left: Iterator[T] = iter(())
        self._flight: dict[Future[Any], tuple[list[T], int]] = {}
        self._settled = 0  # Items of the chunk in hand whose results are out.
        self._seconds = self._bytes = 0.0
        self._size, self.has_handed_back, self._is_wound_down = 1, False, False

    @contextmanager
    def closing(self, gently: bool) -> Iterator[None]:
        """No worker works on after the block. `gently` lets them tear down what they set up."""
        try:
            yield
        finally:
            try:
                self._wind_down(GRACE_S if gently and not self._tentative else 0)
            finally:
                self.pool.close()

    def _send(self, chunk: list[T]) -> Future[Any]:
        parcel = pickle.dumps(self._pack(chunk))
        future = self.pool.submit(parcel)
        self._flight[future] = chunk, len(parcel)
        return future

    def _receive(self, future: Future[Any]) -> Done | None:
        chunk, sent = self._flight.pop(future)
        try:
            reply = self.pool.take(future)
        except OSError:  # This machine has no room for another process, or for its reply.
            raise _HandedBack from None
        if reply is None:
            return None
        done: Done = pickle.loads(reply)
        if done.is_cut_short and not self.stopping.is_set():
            return None
        size = sent + len(reply)
        self._seconds, self._bytes = self._seconds + done.seconds, self._bytes + size
        room = min(self.pool.chunk_s / (done.seconds or 1e-9), _MOST_BYTES / size, 4)
        self._size = int(len(chunk) * room)
        return done

    def _fold_in(self, path: Path, by_project: bool, found: str) -> None:
        if not self._code.read_elsewhere(path, by_project, found) and self.pool.is_remote:
            raise InputError(
                f"The {self._what} reads {path}, which is not the same on a worker. Keep it in the "
                "project, outside hidden folders, and open it by a relative path."
            )

    def _accept(self, chunk: list[T], done: Done) -> Iterator[tuple[list[T], list[Any]]]:
        if done.needs_the_driver or (self._tentative and (done.kept or done.error)):
            raise _HandedBack
        if done.kept:
            raise InputError(
                f"The {self._what} changes {done.kept} as it runs, and each worker has its own, so "
                "the results could differ from those of one process. Use --executor inline; or, if "
                f"it is only a cache or a client, add outside=[{done.kept!r}] to @{self._what}."
            )
        self._code.watcher.written.update(done.written)
        for (path, by_project), found in done.reads.items():
            self._fold_in(path, by_project, found)
        self._settled += len(chunk)
        yield chunk, done.results
        if done.error:
            raise done.error

    def _alone(self, chunk: list[T]) -> Done | None:
        future = self._send(chunk)
        while not wait([future], _POLL_S).done:
            if self.stopping.is_set():
                raise _HandedBack
        if (done := self._receive(future)) is None:
            self.pool.renew()
        return done

    def _again(self, chunk: list[T]) -> Iterator[tuple[list[T], list[Any] | None]]:
        """In halves, until any item that kills its worker stands alone, and has done so twice."""
        middle = len(chunk) // 2
        for half in filter(None, (chunk[:middle], chunk[middle:])):
            done = self._alone(half)
            if not (done or len(half) > 1 or self.pool.is_remote):  # Ray tries twice by itself.
                done = self._alone(half)
            if done:
                yield from self._accept(half, done)
            elif len(half) > 1:
                yield from self._again(half)
            elif self._alone([]):
                self._settled += 1
                yield half, None
            else:
                raise InputError(
                    f"Workers die before they have begun any trial. See that the {self._what} "
                    "loads there, with enough memory, or use --executor inline."
                )

    def _fill(self, items: Iterator[T]) -> None:
        pool, pays = self.pool, self._seconds + 0.05 > 2 * self._bytes / _BYTES_A_SECOND
        if self._tentative and not pays:
            if not self._flight:
                raise _HandedBack
            return
        while (
            len(self._flight) < 4 * pool.workers
            and sum(not future.done() for future in self._flight) < pool.at_once
            and (chunk := list(islice(items, min(max(self._size, self._least), self._most))))
        ):
            self._send(chunk)

    def over(
        self,
        items: Iterator[T],
        count: int,
        pack: Callable[[list[T]], Any],
        in_order: bool,
        least: int = 1,
    ) -> Iterator[tuple[list[T], list[Any] | None]]:
        """Each chunk with its results, or one item with None if it kills every worker. Setting
        `stopping` ends it early, with what the workers had finished."""
        self._pack, self._least = pack, least
        self._most = min(max(count // self.pool.workers, 1), max(_MOST_ITEMS, least))
        in_hand: list[T] = []
        is_mending = False  # After a loss, until all that was in flight is settled.
        try:
            while not self.stopping.is_set():
                in_hand, is_mending = [], is_mending and bool(self._flight)
                if not is_mending:
                    self._fill(items)
                if not self._flight:
                    return
                due = islice(self._flight, 1 if in_order or self._tentative else None)
                if (future := next((f for f in due if f.done()), None)) is None:
                    unfinished = [f for f in self._flight if not f.done()]
                    wait(unfinished, _POLL_S, FIRST_COMPLETED)
                    continue
                in_hand, self._settled = self._flight[future][0], 0
                if done := self._receive(future):
                    yield from self._accept(in_hand, done)
                    continue
                if self._tentative:
                    raise _HandedBack
                is_mending = True
                while wait(self._flight, _POLL_S).not_done and not self.pool.is_remote:
                    if self.stopping.is_set():
                        raise _HandedBack
                self.pool.renew()
                yield from self._again(in_hand)
            self._wind_down(GRACE_S)
            for future in [f for f in self._flight if f.done()]:
                chunk = self._flight[future][0]
                if (done := self._receive(future)) and not (done.kept or done.error):
                    yield from self._accept(chunk, done)
        except _HandedBack:
            unsettled = [chunk for chunk, _ in self._flight.values()]
            self.left = chain(in_hand[self._settled :], *unsettled, items)
            self.has_handed_back = True

    def _wind_down(self, wait_s: float) -> None:
        if not (self._is_wound_down or all(future.done() for future in self._flight)):
            self._is_wound_down = True
            self.pool.interrupt()
            wait(self._flight, wait_s)
