"""A trial whose tool calls are answered from recordings, and never touch the world."""

from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from evalledger.ledger.secrets import Scrubber
from evalledger.ledger.steps import ToolCall
from evalledger.ledger.values import decode, dumps, encode, is_packed
from evalledger.replay.context import Strand
from evalledger.replay.cursor import Cursor
from evalledger.replay.foreign import (
    Foreign,
    Leaked,
    as_own,
    foreign_values,
    masked,
    written_to_state,
)
from evalledger.replay.keys import OPAQUE, call_key, credentials, split_ignored
from evalledger.replay.misses import RECORD, explain_miss, spell_call
from evalledger.replay.patches import apply_patch
from evalledger.replay.recordings import Entry, pack_error
from evalledger.replay.revive import CannotRevive, repacked, revive, revive_error
from evalledger.replay.session import Attempt, Live, Session
from evalledger.replay.toolbox import Rules, Toolbox


class Miss(Exception):
    """Why a call cannot be answered."""


class ReplaySession(Session):
    def __init__(
        self,
        toolbox: Toolbox,
        scrubber: Scrubber,
        state: dict[str, Any],
        max_steps: int,
        cursor: Cursor,
    ) -> None:
        super().__init__(toolbox, scrubber, state, max_steps, lambda _: None)
        self._cursor = cursor
        self._start = dumps(state)
        self._rotating: str | None = None
        self._own_ignored: dict[str, dict[str, Any]] = {}  # By the history that a write led to.
        self._in_state: list[Foreign] = []

    def _recorded(
        self, name: str, rules: Rules, strand: Strand, arguments: dict[str, Any]
    ) -> Attempt:
        asked = dumps(arguments)
        step = ToolCall(
            name,
            Raw(asked),
            source="missed",
            effect=rules.effect,
            ignore=rules.ignore,
            version=rules.version,
            state=self._hash(self.state_now()),
            branch=strand.branch,
        )
        try:
            entry, result = self._answer(
                step, decode(self._scrubber.scrub(asked, self._found)), arguments
            )
            answer = encode(result)
            value = revive(result) if is_packed(answer) else decode(answer)
            error = revive_error(entry.call.error) if entry.call.error else None
        except (Miss, Leaked, CannotRevive) as reason:
            self.steps.append(step)
            self.miss(_why(reason, spell_call(name, decode(asked))))
        self.steps.append(
            replace(
                step,
                result=Raw(answer),
                error=entry.call.error and repacked(entry.call.error),
                source="replayed",
            )
        )
        if error is not None:
            raise error
        return Attempt(value)

    def _answer(self, step: ToolCall, packed: Any, arguments: dict[str, Any]) -> tuple[Entry, Any]:
        matched, ignored = split_ignored(packed, step.ignore)
        text = encode(matched)
        if OPAQUE in text:
            field = next((k for k, v in matched.items() if OPAQUE in encode(v)), "")
            raise Miss(
                f"Argument {field} of {step.name} is an object that cannot be compared. If it "
                f'does not change the answer, declare ignore=["{field}"] on the tool.'
            )
        if self._rotating is None:
            fixed = self._cursor.recordings.fixed_credentials
            self._rotating = next((c for c in credentials(text.decode()) if c not in fixed), None)
        key = call_key(step.name, step.version, matched, self._rotating)
        served = self._cursor.serve(key, step.state, step.branch)
        if served is None:
            raise Miss(explain_miss(self._cursor, key, matched, step.state))
        entry, due = served
        if entry.after is not None:
            self._own_ignored[entry.after] = ignored
        result = entry.call.result
        if foreign := self._foreign(entry, ignored):
            result = as_own(result, foreign)
            as_own(pack_error(entry.call), foreign)
        for change in due:
            if change is not entry and change.call.state != self._hash(self.state_now()):
                raise Miss(f"Parallel calls left trial.state unlike their recording. {RECORD}")
            if patch := change.call.changes:
                own = ignored if change is entry else self._own_ignored.get(change.after or "", {})
                self._in_state += written_to_state(patch, self._foreign(change, own))
                apply_patch({"state": self.state, "arguments": arguments}, patch)
        return entry, result

    def _foreign(self, entry: Entry, ignored: dict[str, Any]) -> list[Foreign]:
        pairs = [(write, self._own_ignored.get(write.after or "", {})) for write in entry.carried]
        return [
            value
            for recorded, own in (*pairs, (entry, ignored))
            if recorded.ignored
            for value in foreign_values(recorded.key.tool, recorded.ignored, own)
        ]

    def _local(self, call: Live) -> Attempt:
        if any(entry.call.changes for entry in self._cursor.ahead):
            self.miss(
                f"{call.name} ran amid parallel writes whose changes are not known yet. {RECORD}"
            )
        return call

    def ended(self, call: Live, error: BaseException | None) -> None:
        super().ended(call, error)
        if self._in_state and written_to_state([[[], decode(dumps(call.result))]], self._in_state):
            self.miss(
                f"{call.name} read another trial's value of an ignored argument from trial.state. "
                "Stop ignoring that argument."
            )

    def close(self) -> Raw:
        final = super().close()
        for entry in self._cursor.ahead:
            self.missed = self.missed or (
                f"{spell_call(entry.key.tool, entry.matched)} was recorded in parallel with a "
                f"write that this trial never made. {RECORD}"
            )
        if not self._in_state:
            return final
        return Raw(encode(masked(decode(final), decode(self._start), self._in_state)))


def _why(reason: Exception, call: str) -> str:
    if isinstance(reason, Leaked):
        return (
            f"The recorded answer to {call} holds another trial's value of {reason.argument}, "
            f"which is declared ignore, so it would not be true here. {RECORD}"
        )
    if isinstance(reason, CannotRevive):
        return (
            f"The recorded answer to {call} holds a {reason}, which cannot be made again. Have the "
            "tool use plain data, a dataclass or a pydantic model."
        )
    return str(reason)
