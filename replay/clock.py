"""How much of a trial's time is the agent's own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock


class Clock:
    lock: RLock
    _zero = _paused_at = _resumed_at = 0.0
    _pauses = 0  # Those that are going on.

    def _now(self) -> float:
        return self._paused_at if self._pauses else time.perf_counter()

    def set_clock(self, seconds: float) -> None:
        with self.lock:
            self._zero = self._now() - seconds

    def own_seconds(self) -> float:
        with self.lock:
            return max(self._now() - self._zero, 0)

    @contextmanager
    def paused(self, since: float | None = None) -> Iterator[None]:
        """`since` is an earlier `perf_counter()`. Pauses that overlap count once."""
        with self.lock:
            now = self._now()
            self._paused_at = now if since is None else min(now, max(since, self._resumed_at))
            self._pauses += 1
        try:
            yield
        finally:
            with self.lock:
                self._pauses -= 1
                if not self._pauses:
                    self._resumed_at = time.perf_counter()
                    self._zero += self._resumed_at - self._paused_at
