"""Whether a live answer is still the recorded one, fresh ids and times aside."""

import re
from typing import Any
from urllib.parse import unquote

from evalledger.ledger.diffs import Path, differences, spell, spell_path
from evalledger.ledger.secret_shapes import MIN_LENGTH, STAND_IN, stand_in_for
from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.steps import ToolCall
from evalledger.ledger.values import decode, dumps, encode
from evalledger.replay.http_headers import comparable
from evalledger.replay.ids import Ids, is_volatile, opened, result_name
from evalledger.replay.toolbox import Rules

_CONTEXT = 24  # The characters before a stand-in by which its place is found again.
_ADVICE = {("headers", "location"): ' (if it holds a fresh id, declare volatile=["location"])'}


def answer_of(call: ToolCall) -> Any:
    """Packed: the result, or the error's type and message."""
    error = call.error
    return decode(
        encode({"raised": error.type, "message": error.message} if error else call.result)
    )


def _is_incidental(path: Path, rules: Rules) -> bool:
    """How an answer was spelt."""
    return rules.protocol is not None and path[-1:] == ("spelling",)


def _in_place_of_stand_ins(recorded: str, live: str) -> list[str]:
    found, end = [], 0
    for stand_in in STAND_IN.finditer(recorded):
        start = max(end, stand_in.start() - _CONTEXT)
        before, end = recorded[start : stand_in.start()], stand_in.end()
        after = re.escape(recorded[end : end + 1]) or "$"
        there = re.search(rf"{'' if start else '^'}{re.escape(before)}(\S+?){after}", live)
        if there and (before or not start) and stand_in[1].startswith(("REDACTEDV", "REDACTEDE")):
            found.append(there[1])
    return [text for text in found if len(text) >= MIN_LENGTH and not STAND_IN.search(text)]


class Comparer:
    """For the calls of one trial, in order. It learns their ids as it goes."""

    def __init__(self, secrets: TrialSecrets) -> None:
        self.ids, self._secrets = Ids(), secrets

    def _scrubbed(self, data: Any) -> Any:
        return decode(self._secrets.scrub(encode(data)))

    def _real(self, stand_in: str) -> str:
        return str(decode(self._secrets.reveal(dumps(stand_in))))

    def _texts(self, recorded: Any, live: Any) -> list[tuple[str, str]]:
        """The texts that differ, where the recorded one holds a credential."""
        return [
            (old, new)
            for _, old, new in differences(opened(recorded), opened(self._scrubbed(live)))
            if isinstance(old, str) and isinstance(new, str) and STAND_IN.search(old)
        ]

    def _pair_credentials(self, recorded: Any, live: Any) -> None:
        """What stands where a credential stood is one, whatever it looks like."""
        for old, new in self._texts(recorded, live):
            for secret in _in_place_of_stand_ins(old, new):
                self._secrets.found.setdefault(secret, stand_in_for(secret))
        for old, new in self._texts(recorded, live):
            for one, other in zip(STAND_IN.finditer(old), STAND_IN.finditer(new), strict=False):
                real = self._real(other[0])
                in_url = re.search(r"[?&][\w-]+=$", new[: other.start()])
                self.ids.pair_credentials(one[0], unquote(real) if in_url else real, other[0])

    def changes(self, tool: str, rules: Rules, recorded: Any, live: Any) -> list[str]:
        recorded = self._scrubbed(recorded)
        if b"REDACTED" in encode(recorded):
            self._pair_credentials(recorded, live)
        live = self._scrubbed(live)
        self.ids.learn(tool, rules.volatile, recorded, live)
        if rules.protocol == "http":
            recorded, live = comparable(recorded, live)
        if self.ids:
            name = result_name(live, rules.volatile)
            live = self.ids.to_recorded(tool, {name: live})[name]
        return [
            f"{spell_path(path)} was {spell(old)} and is now {spell(new)}{_ADVICE.get(path, '')}"
            for path, old, new in differences(opened(recorded), opened(live))
            if not (is_volatile(path, rules.volatile) or _is_incidental(path, rules))
        ]
