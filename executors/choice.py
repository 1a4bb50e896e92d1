"""Where work is done: `--executor`, and how the default makes up its mind."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from math import inf
from operator import sub
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, get_args

from evalledger.ledger.errors import InputError

if TYPE_CHECKING:
    from evalledger.executors.spread import Spread
    from evalledger.executors.worker import Errand

T = TypeVar("T")
Executor = Literal["auto", "inline", "processes", "ray"]

LOOK_EVERY_S = 0.1
WORTH_S = 0.5  # The least work ahead for which the default starts other processes.
_THREADS = Path("/proc/self/task")


class Recipe(NamedTuple):
    """How a worker that is no fork comes by an errand. `code` is a reference, or an object."""

    code: Any
    make: "Callable[[Any], Errand]"
    inputs: bytes = b""  # What the code will be given. A credential in it must be known there.


def cores() -> int:
    """Those that this process may use, within a container's quota."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, max(quota // period, 1))
    return count


def _clocks() -> tuple[float, float]:
    """CPU time, and the time that was not spent in the queue for a core."""
    queued = 0
    for thread in _THREADS.iterdir():
        with suppress(OSError, IndexError):
            queued += int((thread / "schedstat").read_text().split()[1])
    return time.process_time(), time.monotonic() - queued / 1e9


class Probe:
    """Watches whether a job keeps a core busy, with enough of it ahead to pay for workers.
    `shareable` gives the CPU seconds so far that workers could have taken on."""

    def __init__(self, shareable: Callable[[], float] = time.process_time) -> None:
        self.is_worth_it = self._seemed_so = False
        self._shareable, self._taken, self._next_look = shareable, 0, 0.0
        self._before: tuple[float, float, float] | None = None

    def _look(self, ahead: int) -> None:
        """Twice in a row, since the first items also pay for imports."""
        now = *_clocks(), self._shareable()
        if self._before:
            busy, passed, shareable = map(sub, now, self._before)
            seems_so = busy > 0.7 * passed and shareable / (self._taken or inf) * ahead > WORTH_S
            self.is_worth_it, self._seemed_so = seems_so and self._seemed_so and ahead > 1, seems_so
        wait_s = LOOK_EVERY_S * max(threading.active_count() / 10, 1)  # Each has a file to read.
        self._before, self._taken, self._next_look = now, 0, time.monotonic() + wait_s

    def watching(self, items: Iterator[T], count: int) -> Iterator[T]:
        """The items, until it `is_worth_it` to hand the rest of `count` to workers."""
        for ahead in range(count, -sys.maxsize, -1):
            if time.monotonic() > self._next_look:
                self._look(ahead)
            if self.is_worth_it or (item := next(items, None)) is None:
                return
            self._taken += 1
            yield item


def _is_alone() -> bool:
    """A fork has none of the other threads, native ones included, but all the locks they held."""
    if threading.active_count() > 1:
        return False
    if len(os.listdir(_THREADS)) > 1:
        # A library that is ready for forks, as numpy is, ends its threads at the first.
        with suppress(OSError), warnings.catch_warnings(action="ignore"):
            os.waitpid(os.fork() or os._exit(0), 0)
    for _ in range(20):  # One that Python has joined is listed for a moment longer.
        if len(os.listdir(_THREADS)) == 1:
            return True
        time.sleep(0.001)
    return False


@dataclass(frozen=True)
class Execution:
    """`concurrency` caps the trials in flight. A Ray worker loads and runs code `within` that."""

    executor: Executor = "inline"
    concurrency: int = 1
    within: Callable[[], AbstractContextManager[Any]] = nullcontext

    def __post_init__(self) -> None:
        if self.executor not in get_args(Executor):
            raise InputError(f"executor is {self.executor!r}. Give auto, inline, processes or ray.")

    @property
    def is_chosen(self) -> bool:
        """Whether the user asked for workers."""
        return self.executor in ("processes", "ray")

    @property
    def may_fork(self) -> bool:
        """Whether the default could come to use them."""
        return self.executor == "auto" and _THREADS.is_dir() and min(cores(), self.concurrency) > 1

    def refusal(self, why: str) -> InputError:
        return InputError(f"--executor {self.executor} cannot be used: {why}")

    def check(self) -> None:
        """That the workers asked for can be had, before anything is stored."""
        if self.executor == "ray":
            from evalledger.executors.cluster import join

            join()
        elif self.executor == "processes":
            from evalledger.executors.forks import can_fork

            if not can_fork():
                raise self.refusal("this process cannot fork. Use ray, or leave it out.")

    def spread(
        self, what: str, errand: "Errand", recipe: Callable[[], Recipe]
    ) -> "Spread[Any] | None":
        """None where the default had better stay in this process. The code must be at rest."""
        from evalledger.executors.forks import Forks, can_fork
        from evalledger.executors.spread import Spread
        from evalledger.executors.state import State

        code, workers = errand.reach.code, min(cores(), self.concurrency)
        if not self.is_chosen:
            if can_fork() and _is_alone() and not State(errand.reach, strict=True).hidden:
                with suppress(OSError):  # No room for files or semaphores.
                    return Spread(Forks(errand, workers, True), code, what, tentative=True)
            return None
        state = State(errand.reach, strict=False)
        if name := state.iterator or (self.executor == "processes" and state.live):
            why = (
                "keeps its place between trials, and each worker would have its own"
                if state.iterator
                else "is an open file, connection or thread, which a fork would break"
            )
            raise self.refusal(
                f"the {what} holds {name}, which {why}. Make it inside the {what}, or use inline."
            )
        if self.executor == "processes":
            return Spread(Forks(errand, workers, False), code, what, tentative=False)
        from evalledger.executors.cluster import Cluster
        from evalledger.executors.shipping import ship

        shipment = ship(what, code, recipe(), self.within)
        return Spread(Cluster(shipment, self.concurrency), code, what, tentative=False)
