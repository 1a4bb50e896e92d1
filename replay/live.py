"""A trial whose tools run for real, each call stored with all that a replay of it needs."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.steps import ToolCall
from evalledger.ledger.values import decode, dumps, encode, is_packed
from evalledger.replay.belongings import EMPTY, Snapshot, changes_to
from evalledger.replay.keys import ANY_STATE, incomparable, split_ignored
from evalledger.replay.patches import Patch
from evalledger.replay.revive import why_not_revivable
from evalledger.replay.session import IMMUTABLE, Call, Session
from evalledger.replay.toolbox import Toolbox

_KEPT_SNAPSHOTS = 32


class LiveSession(Session):
    def __init__(
        self,
        toolbox: Toolbox,
        secrets: TrialSecrets,
        state: dict[str, Any],
        max_steps: int,
        before_first_write: Callable[[str], None],
    ) -> None:
        super().__init__(toolbox, secrets, state, max_steps)
        self._before_first_write = before_first_write
        self._running: list[Call] = []
        self._last = EMPTY  # Where the next call's changes start from.
        self._hashed: dict[str, Snapshot] = {}

    def _begin(self, call: Call) -> None:
        effect = call.rules.effect
        if effect == "local":
            return
        if effect == "write" and not self.wrote:
            self._before_first_write(call.name)
            self.wrote = True
        if not self._running:
            self._last = self.owned.snapshot()
        for other in self._running:
            call.overlapped = other.overlapped = True
            if "write" in (effect, other.rules.effect):
                call.raced = other.raced = True
        self._running.append(call)

    def _end(self, call: Call, result: bytes, error: BaseException | None) -> ToolCall:
        if call.rules.effect == "local":
            return call.step(result, error)
        self._running.remove(call)
        state, changes = self._effects(call)
        patch = encode(changes) if changes else b""
        if is_packed(call.asked + result + patch + self._last.state):
            self.unrecordable = self.unrecordable or self._obstacle(call, result, changes)
        return call.step(
            result,
            error,
            state=state,
            changes=Raw(patch) if patch else None,
            shared=self.owned.shared_with(call.result) or None,
            raced=call.raced,
        )

    def _effects(self, call: Call) -> tuple[str | None, Patch]:
        """(The state in which the answer holds, what the call changed.)"""
        owned, changes = self.owned, []
        if not IMMUTABLE.issuperset(map(type, call.arguments.values())):
            changes = changes_to("arguments", call.asked, owned.dumps(call.arguments))
        before, after = self._last, owned.snapshot()
        # Parallel branches change the state at moments that differ from run to run. A call that
        # never looked at it has the same answer whatever they did, and did none of it.
        blind = call.strand.branch and not (call.touched or changes or owned.folder)
        if blind and (call.overlapped or before == after):
            return ANY_STATE, []
        self._last, state = after, owned.hash(before)
        if state is not None and len(self._hashed) < _KEPT_SNAPSHOTS:
            self._hashed[state] = before
        return state, owned.changes(before, after) + changes

    def _obstacle(self, call: Call, result: bytes, changes: Patch) -> str | None:
        matched, _ = split_ignored(decode(call.asked), call.rules.ignore)
        state = self._last.state if changes or call.touched else b"{}"
        return (
            incomparable(call.name, matched)
            or why_not_revivable(result, f"The result of {call.name}")
            or why_not_revivable(state, "trial.state")
        )

    def close(self) -> Raw:
        final = super().close()
        if self._hashed:
            # A token in the state may be known for one only from its later use in a header.
            known = len(self._secrets.found)
            self._secrets.scrub(dumps(self.steps))
            if len(self._secrets.found) > known:
                again = {old: self.owned.hash(s, afresh=True) for old, s in self._hashed.items()}
                self.steps = [
                    replace(step, state=again[step.state])
                    if isinstance(step, ToolCall) and step.state in again
                    else step
                    for step in self.steps
                ]
        return final
