"""One attempt at a model call: its step, its cost, and whether the provider failed it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict, replace

from evalledger.ledger.steps import ModelCall, StoredReply
from evalledger.ledger.values import dumps, snapshot
from evalledger.models.asking import Asked
from evalledger.models.prices import cost_of
from evalledger.models.replies import Reply, read_reply
from evalledger.replay.context import Inside, Strand, TrialStopped, speaker

ENDED_EARLY = "The stream ended before the reply did."


class Capture:
    """It ends once, in `drop`, `lose` or `finish`: at the latest with its trial."""

    fault: str | None = None  # Of a reply that the agent was already reading.
    is_answered = False
    _place: int | None = None  # The step keeps it while the reply streams in.

    def __init__(self, strand: Strand, asked: Asked, request: str) -> None:
        """`request` is the hash of the body."""
        self.session, self.strand, self.asked, self.request = strand.session, strand, asked, request
        self._unanswered = ModelCall(asked.model, by="tool" if strand.inside else speaker.get())
        self.began = self.heard_at = time.perf_counter()
        self.waits_since: float | None = self.began  # None while it is the agent's turn to read.
        self.is_open = True
        self._parts: list[bytes] = []
        self.session.captures.append(self)
        self.session.cleanups.append(self.finish)

    def open(self, response: Any, reply: Reply | None = None) -> None:
        self._status, self._kind = response.status_code, response.headers.get("content-type", "")
        self.waits_since = None
        try:
            self._place = self.session.add(self._unanswered)
        except TrialStopped:
            if response.is_success:
                self.lose(reply)
            self.drop()
            raise

    def keep(self, part: bytes) -> None:
        if self.is_open:
            self.heard_at, self.waits_since = time.perf_counter(), None
            self._parts.append(part)

    def drop(self) -> None:
        """It cost nothing."""
        self.is_open = False

    def lose(self, reply: Reply | None = None) -> None:
        """It makes no step, but the provider may have done the work, and charged for it."""
        with self.session.lock:
            if self.is_open:
                self.is_open = False
                self._pay(self._step(reply) if reply else self._unanswered, is_whole=False)

    def _pay(self, step: ModelCall, is_whole: bool) -> None:
        if self.asked.api == "free":
            step = replace(step, cost_usd=0.0)
        elif budget := self.session.network.budget:
            budget.charge_call(step.cost_usd, step.model, is_whole)
        self.session.paid.append(step)

    def _step(self, reply: Reply) -> ModelCall:
        cost, prices = cost_of(self.asked, reply, self.session.network.prices)
        counts = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
        return replace(
            self._unanswered,
            **{name: getattr(reply.usage, name) for name in counts if reply.usage},
            cost_usd=cost,
            prices=prices and {k: v for k, v in asdict(prices).items() if v is not None},
            snapshot=reply.snapshot,
            text=reply.text,
            tool_calls=reply.tool_calls or None,
            error=reply.error,
        )

    def finish(
        self, reply: Reply | None = None, cut_by: str | None = None, is_at_end: bool = False
    ) -> None:
        """`is_at_end` says that the provider ended the stream, and not the agent."""
        with self.session.lock:
            if self._place is None or not self.is_open:
                return self.lose()
            self.is_open, body, self._parts = False, b"".join(self._parts), []
            latency_ms = round((time.perf_counter() - self.began) * 1000, 3)
            if self._status >= 400:  # The request was refused, which costs nothing.
                step = replace(self._unanswered, input_tokens=0, output_tokens=0, cost_usd=0.0)
                step = replace(step, error=body.decode(errors="replace")[:2000])
                self.session.paid.append(step)
            else:
                reply = reply or read_reply(self.asked, body, self._kind)
                cut_by = cut_by or (ENDED_EARLY if is_at_end and reply.is_partial else None)
                self.fault = reply.error or (None if self.session.closed else cut_by)
                self.is_answered = not (cut_by or reply.error)
                step = replace(self._step(reply), error=self.fault)
                self._pay(step, self.is_answered and not reply.is_partial)
            step = self.session.steps[self._place] = replace(step, latency_ms=latency_ms)
            return self._store(step, None if cut_by else body)

    def _store(self, step: ModelCall, body: bytes | None) -> None:
        """For `continue`."""
        session, stored = self.session, None
        if session.source.is_live or step.by == "tool":
            return
        # A credential that is split between two chunks would not be recognised in the body.
        said = dumps([step.text, step.tool_calls])
        if body is not None and not (self.asked.stream and session.secrets.scrub(said) != said):
            with suppress(UnicodeDecodeError):
                stored = snapshot(body.decode())
        session.replies.append(
            StoredReply(self.request, step, self.strand.branch, self._status, self._kind, stored)
        )

    def is_mended_by(self, other: "Capture") -> bool:
        """Any other request may have been built on the half that came."""
        return (
            other.is_answered
            and other.began >= self.heard_at
            and (other.request, other.strand.inside) == (self.request, self.strand.inside)
        )


def unmended(captures: Sequence[Capture], inside: Inside | None = None) -> str | None:
    """The first fault in mid-stream whose request was not then made again, and answered."""
    for each in captures:
        counts = each.fault and inside in (None, each.strand.inside)
        if counts and not any(map(each.is_mended_by, captures)):
            return f"{each.asked.model}: {each.fault}"
    return None


def hanging(captures: Sequence[Capture], long_s: float) -> str | None:
    now = time.perf_counter()
    for each in captures:
        if each.is_open and (silent_s := now - (each.waits_since or now)) >= long_s:
            return f"{each.asked.model}: {each.asked.host} has sent nothing for {silent_s:.0f} s."
    return None
