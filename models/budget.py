"""A limit on what a command may spend on models."""

from collections.abc import Sequence
from threading import Lock

RUNAWAY = 2  # At this multiple of the limit, even work in progress is stopped.


class Budget:
    """Work is paid for afterwards, so each piece is let in only if the limit would hold even were
    all in progress as dear as the dearest so far. One piece alone is let in up to the limit."""

    def __init__(self, limit_usd: float) -> None:
        self.limit, self._known = limit_usd, 0.0
        self._unpriced: str | None = None
        self._dearest: float | None = None
        self._dearest_call: float | None = None
        self._lost = self._in_progress = 0
        self._lock = Lock()

    @property
    def spent(self) -> float:
        return self._known + self._lost * (self._dearest_call or 0)

    def charge(self, cost: float | None, what: str) -> None:
        with self._lock:
            self._known += cost or 0
            if cost is None:
                self._unpriced = self._unpriced or what

    def charge_call(self, cost: float | None, model: str | None, is_whole: bool = True) -> None:
        """A call that got no whole reply counts as the dearest so far."""
        with self._lock:
            if cost is not None:
                self._dearest_call = max(cost, self._dearest_call or 0)
            elif not is_whole:
                self._lost += 1
                return
        self.charge(cost, f"a call to {model or 'a model'}")

    @property
    def has_run_away(self) -> bool:
        return self.spent >= self.limit * RUNAWAY

    @property
    def why_stopped(self) -> str | None:
        if self.spent >= self.limit:
            lost = ", if each call that got no whole reply cost as much as the dearest"
            return (
                f"It has spent ${self.spent:,.4f}{lost if self._lost else ''}, and --max-cost is "
                f"${self.limit:,.4f}."
            )
        if self._unpriced:
            return (
                f"The cost of {self._unpriced} is unknown, so --max-cost cannot be kept. If the "
                "price is what is missing, give it under [prices] in evalledger.toml."
            )
        if self._lost and self._dearest_call is None:
            return (
                "No model call has got a whole reply, so their cost is unknown and --max-cost "
                "cannot be kept. Check the provider, and that the agent reads replies to the end."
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

    def end(self, costs: Sequence[float | None]) -> None:
        """Given those of the piece's calls."""
        with self._lock:
            self._in_progress -= 1
            if costs and (self._dearest_call is not None or None not in costs):
                guess = self._dearest_call or 0
                total = sum(guess if cost is None else cost for cost in costs)
                self._dearest = max(total, self._dearest or 0)
