"""An agent's tools as a model or another program sees them: schemas, and calls made in JSON."""

from typing import Any

import msgspec

from evalledger.harness.agents import Trial
from evalledger.ledger.definitions import ToolSchema
from evalledger.ledger.values import contents
from evalledger.replay.chores import Chores, resolved
from evalledger.replay.tools import tool_of


def _plain(value: Any) -> Any:
    held = contents(value)
    return str(value) if held is NotImplemented else held


def as_json(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=_plain)


class Offer:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._session = trial, trial._session

    def schemas(self) -> Chores[list[ToolSchema]]:
        yield from ()
        return [s for s in self._session.toolbox.schemas if s.name in self._trial._tools]

    def call(self, name: str, arguments: Any) -> Chores[Any]:
        """Raises what the tool raised, or why it could not be called."""
        if not isinstance(arguments, dict):
            error = TypeError("The arguments are not a JSON object.")
            self._session.reject(name, {"arguments": arguments}, error)
        if found := tool_of(self._trial._tools.get(name)):
            try:
                arguments = found.from_json(arguments, self._trial)
            except ValueError as error:
                self._session.reject(name, arguments, TypeError(str(error)))
        return (yield from resolved(self._trial.call(name, arguments)))
