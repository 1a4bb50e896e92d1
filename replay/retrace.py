"""Continuing a stored trial: it must take the same way again, up to its miss."""

from typing import TYPE_CHECKING, NoReturn

from evalledger.ledger.diffs import differences
from evalledger.ledger.stand_ins import ERASED
from evalledger.ledger.steps import Branch, ModelCall, StoredReply, ToolCall, Transcript
from evalledger.ledger.values import decode
from evalledger.replay.calls import Call
from evalledger.replay.keys import split_ignored
from evalledger.replay.misses import looks_fresh, spell_call

if TYPE_CHECKING:
    from evalledger.replay.session import Session

ANEW = "The way out is a whole new attempt with --on-miss live."


def obstacle(transcript: Transcript) -> str | None:
    """Why this unreplayable trial cannot be continued, if that is plain beforehand."""
    steps = transcript.steps
    if not steps and transcript.output == ERASED:
        return "it was erased."
    if not any(isinstance(step, ToolCall) and step.source == "missed" for step in steps):
        return "it did not stop at a call that could be made live."
    if any(reply.body is None for reply in transcript.replies):
        return "a model reply was cut short, was no text or held a credential, so was not stored."
    if sum(isinstance(step, ModelCall) for step in steps) > len(transcript.replies):
        return "evalledger did not see a model's reply, as with trial.model_call, so has none."
    return None


class Retrace:
    def __init__(
        self, session: "Session", transcript: Transcript, latency_ms: float | None
    ) -> None:
        self._session, self._latency_ms = session, latency_ms
        self._replies = list(transcript.replies)
        self._calls = [
            step
            for step in transcript.steps
            if isinstance(step, ToolCall) and step.source != "rejected"
        ]
        self.reached = False

    def stray(self, what: str) -> NoReturn:
        self._session.miss(self.took_another_way(what))

    @staticmethod
    def took_another_way(what: str) -> str:
        return (
            f"It cannot be continued: given the same model replies, the agent {what}. It may "
            f"depend on the clock, or on chance other than trial.seed. {ANEW}"
        )

    def expected(self, call: Call) -> ToolCall | None:
        """The stored call that this one repeats. A parallel one may be new."""
        if self.reached:
            return None
        asked = decode(self._session.secrets.scrub(call.asked))
        matched, _ = split_ignored(asked, call.rules.ignore)
        for stored in self._calls:
            if stored.name == call.name:
                then, _ = split_ignored(stored.arguments, call.rules.ignore)
                if all(looks_fresh(new) for *_, new in differences(then, matched)):
                    return stored
        if not call.strand.branch:
            self.stray(f"called {spell_call(call.name, asked)}, as it had not before")
        return None

    def met(self, stored: ToolCall) -> None:
        self._calls.remove(stored)
        if stored.source == "missed" and not self.reached:
            self.reached = True
            if self._latency_ms is not None:  # The stored replies came at once.
                self._session.set_clock(self._latency_ms / 1000)

    def reply(self, request: str, model: str, branch: Branch) -> StoredReply | None:
        """The reply to this very request; or, as it may hold the time, the next in order."""
        with self._session.lock:
            usable = [
                reply
                for reply in self._replies
                if reply.call.model == model and (reply.request == request or not self.reached)
            ]
            if not usable:
                if not self.reached and not branch:
                    self.stray(f"asked {model} once more than before")
                return None
            best = min(usable, key=lambda reply: (reply.request != request, reply.branch != branch))
            self._replies.remove(best)
            return best
