"""A trial whose tool calls are answered from recordings, and never touch the world."""

from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from evalledger.ledger.secret_shapes import PLAIN_WORD
from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.steps import ToolCall, ToolError
from evalledger.ledger.values import decode, dumps, encode, is_packed, loads_packed
from evalledger.replay.cursor import Cursor
from evalledger.replay.foreign import (
    Foreign,
    Leaked,
    as_own,
    foreign_values,
    masked,
    written_to_state,
)
from evalledger.replay.keys import ANY_STATE, call_key, credentials, incomparable, split_ignored
from evalledger.replay.misses import RECORD, explain_miss, spell_call
from evalledger.replay.recordings import Entry, pack_error
from evalledger.replay.revive import CannotRevive, repacked, revive, revive_error
from evalledger.replay.session import Call, Session
from evalledger.replay.toolbox import Toolbox


class Miss(Exception):
    """Why a call cannot be answered."""


class ReplaySession(Session):
    def __init__(
        self,
        toolbox: Toolbox,
        secrets: TrialSecrets,
        state: dict[str, Any],
        max_steps: int,
        cursor: Cursor,
    ) -> None:
        super().__init__(toolbox, secrets, state, max_steps)
        self._cursor = cursor
        self._start = dumps(state)
        self._rotating: str | None = None
        self._own_ignored: dict[str, dict[str, Any]] = {}  # By the history that a write led to.
        self._in_state: list[Foreign] = []

    def _state(self) -> str | None:
        return self.owned.hash(self.owned.snapshot())

    def _begin(self, call: Call) -> None:
        if call.rules.effect == "local":
            if any(entry.call.changes for entry in self._cursor.ahead):
                self.miss(f"{call.name} ran amid parallel writes of unknown effect. {RECORD}")
            return
        call.runs, state = False, self._state()
        try:
            recorded, answer = self._answer(call, state)
            given = self.owned.reveal(answer)
            if PLAIN_WORD in given:
                raise Miss(
                    f"The recorded answer of {call.name} holds an ordinary word that was the "
                    "value of a secret environment variable, and so was not stored. Set that "
                    "variable here too."
                )
            call.result = revive(decode(given)) if is_packed(given) else decode(given)
            if recorded.shared and not self._cursor.ahead:
                call.result = self.owned.share(call.result, recorded.shared)
            error = self._error(recorded.error) if recorded.error else None
        except (Miss, Leaked, CannotRevive) as reason:
            self.steps.append(call.step(b"null", None, source="missed", state=state))
            self.miss(_why(reason, spell_call(call.name, decode(call.asked))))
        step = call.step(answer, None, source="replayed", state=state)
        if error is None:
            self.steps.append(step)
        else:
            self.steps.append(replace(step, error=recorded.error and repacked(recorded.error)))
            raise error

    def _error(self, recorded: ToolError) -> Exception:
        return revive_error(loads_packed(self.owned.reveal(encode(recorded)), ToolError))

    def _answer(self, call: Call, state: str | None) -> tuple[ToolCall, bytes]:
        """The recorded call and its result for this trial, once its changes have been made."""
        if (switches := self.toolbox.switches.get(call.name)) and switches.lost:
            raise Miss(
                f"{call.name} changes the global {switches.lost}, which the agent reads, and "
                "replay cannot. Keep it in trial.state; or, if it does not steer the agent, "
                f'declare outside=["{switches.lost}"] on the tool.'
            )
        asked = self._secrets.scrub(call.asked)
        matched, ignored = split_ignored(decode(asked), call.rules.ignore)
        if call.switches:
            matched |= decode(self._secrets.scrub(bytes(call.switches)))
        if is_packed(asked) and (problem := incomparable(call.name, matched)):
            raise Miss(problem)
        if self._rotating is None:
            brought = credentials(encode(matched).decode())
            fixed = self._cursor.recordings.fixed_credentials
            self._rotating = next((found for found in brought if found not in fixed), None)
        key = call_key(call.name, call.rules.version, matched, self._rotating)
        served = self._cursor.serve(key, state, call.strand.branch)
        if served is None:
            raise Miss(explain_miss(self._cursor, key, matched, state))
        entry, due = served
        if entry.after is not None:
            self._own_ignored[entry.after] = ignored
        result = entry.call.result
        if foreign := self._foreign(entry, ignored):
            result = as_own(result, foreign)
            as_own(pack_error(entry.call), foreign)
        for change in due:
            if change is not entry and change.call.state not in (ANY_STATE, self._state()):
                raise Miss(f"Parallel calls left trial.state unlike their recording. {RECORD}")
            if patch := change.call.changes:
                own = ignored if change is entry else self._own_ignored.get(change.after or "", {})
                self._in_state += written_to_state(patch, self._foreign(change, own))
                self.owned.apply(decode(self.owned.reveal(encode(patch))), call.arguments)
        return entry.call, encode(result)

    def _foreign(self, entry: Entry, ignored: dict[str, Any]) -> list[Foreign]:
        pairs = [(write, self._own_ignored.get(write.after or "", {})) for write in entry.carried]
        return [
            value
            for recorded, own in (*pairs, (entry, ignored))
            if recorded.ignored
            for value in foreign_values(recorded.key.tool, recorded.ignored, own)
        ]

    def _end(self, call: Call, result: bytes, error: BaseException | None) -> ToolCall:
        if self._in_state and written_to_state([[[], decode(result)]], self._in_state):
            self.miss(
                f"{call.name} read another trial's value of an ignored argument from trial.state. "
                "Stop ignoring that argument."
            )
        return call.step(result, error)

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
