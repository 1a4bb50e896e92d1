"""A limit on what a command may spend on models."""

from threading import Lock

RUNAWAY = 2  # At this multiple of the limit, even work in progress is stopped.


class Budget:
    """Work is paid for afterwards, so each piece is let in only if the limit would hold even were
    all in progress as dear as the dearest so far. One piece alone is let in up to the limit."""

    def __init__(self, limit_usd: float) -> None:
        self.limit, self.spent = limit_usd, 0.0
        self._unpriced: str | None = None
        self._dearest: float | None = None
        self._in_progress = 0
        self._lock = Lock()

    def charge(self, cost: float | None, what: str) -> None:
        with self._lock:
            self.spent += cost or 0
            if cost is None:
                self._unpriced = self._unpriced or what

    @property
    def has_run_away(self) -> bool:
        return self.spent >= self.limit * RUNAWAY

    @property
    def why_stopped(self) -> str | None:
        if self.spent >= self.limit:
            return f"It has spent ${self.spent:,.4f}, and --max-cost is ${self.limit:,.4f}."
        if self._unpriced:
            return (
                f"The cost of {self._unpriced} is unknown, so --max-cost cannot be kept. If the "
                "price is what is missing, give it under [prices] in evalledger.toml."
            )
        return None

    def begin(self) -> bool:
        """False means not yet."""
        with self._lock:
            if self._in_progress and (
                self._dearest is None
                or self.spent + (self._in_progress + 1) * self._dearest > self.limit
            ):
                return False
            self._in_progress += 1
            return True

    def end(self, cost: float | None) -> None:
        with self._lock:
            self._in_progress -= 1
            if cost is not None:
                self._dearest = max(cost, self._dearest or 0)
