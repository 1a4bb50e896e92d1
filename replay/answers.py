"""Whether a live answer is still the recorded one, fresh ids and times aside."""

from typing import Any

from evalledger.ledger.diffs import Path, differences, spell, spell_path
from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.steps import ToolCall
from evalledger.ledger.values import decode, dumps, encode
from evalledger.replay.ids import Ids, is_volatile, opened, result_name
from evalledger.replay.toolbox import Rules


def answer_of(call: ToolCall) -> Any:
    """Packed: the result, or the error's type and message."""
    error = call.error
    return decode(
        encode({"raised": error.type, "message": error.message} if error else call.result)
    )


def _is_incidental(path: Path, rules: Rules) -> bool:
    """How an answer was spelt, and the headers that came with it."""
    is_header = rules.protocol == "http" and path[:1] == ("headers",)
    return is_header or (rules.protocol is not None and path[-1:] == ("spelling",))


class Comparer:
    """For the calls of one trial, in order. It learns their ids as it goes."""

    def __init__(self, secrets: TrialSecrets) -> None:
        self.ids, self._secrets = Ids(), secrets

    def _scrubbed(self, data: Any) -> Any:
        return decode(self._secrets.scrub(encode(data)))

    def _real(self, stand_in: str) -> str:
        return str(decode(self._secrets.reveal(dumps(stand_in))))

    def changes(self, tool: str, rules: Rules, recorded: Any, live: Any) -> list[str]:
        recorded = self._scrubbed(recorded)
        self.ids.learn(tool, rules.volatile, recorded, self._scrubbed(live), self._real)
        if self.ids:
            name = result_name(live, rules.volatile)
            live = self.ids.to_recorded(tool, {name: live})[name]
        return [
            f"{spell_path(path)} was {spell(old)} and is now {spell(new)}"
            for path, old, new in differences(opened(recorded), opened(self._scrubbed(live)))
            if not (is_volatile(path, rules.volatile) or _is_incidental(path, rules))
        ]
