"""An agent's tools as a model or another program sees them: schemas, and calls made in JSON."""

import inspect
from collections.abc import Awaitable
from typing import Any

from evalledger.harness.agents import Trial
from evalledger.replay.chores import Chores, resolved
from evalledger.replay.context import Strand, current_strand
from evalledger.replay.mcp_results import text_of
from evalledger.replay.tools import tool_of


class ToolFailed(Exception):
    """An MCP tool said that it failed."""


async def _on(strand: Strand | None, call: Awaitable[Any]) -> Any:
    """The task that awaits it would otherwise count as a parallel branch."""
    current_strand.set(strand)
    return await call


class Offer:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._session = trial, trial._session

    def listing(self) -> list[dict[str, Any]]:
        """As MCP lists tools."""
        toolbox = self._session.toolbox
        own = [
            {"name": schema.name, "description": schema.description}
            | {"inputSchema": schema.parameters}
            | {"annotations": {"readOnlyHint": toolbox.rules[schema.name].effect == "read"}}
            for schema in toolbox.schemas
            if schema.name in self._trial._tools
        ]
        return own + [tool for _, tool in self._trial._served().values()]

    def is_python(self, name: str) -> bool:
        return name in self._trial._tools

    def result(self, name: str, arguments: Any) -> Chores[Any]:
        """Raises what the tool raised, or why it could not be called."""
        if not isinstance(arguments, dict):
            error = TypeError("The arguments are not a JSON object.")
            self._session.reject(name, {"arguments": arguments}, error)
        if found := tool_of(self._trial._tools.get(name)):
            try:
                arguments = found.from_json(arguments, self._trial)
            except ValueError as error:
                self._session.reject(name, arguments, TypeError(str(error)))
        result = self._trial.call(name, arguments)
        if inspect.isawaitable(result):
            return (yield from resolved(_on(current_strand.get(), result)))
        return result

    def call(self, name: str, arguments: Any) -> Chores[Any]:
        """As `result`, with an MCP tool's as text."""
        result = yield from self.result(name, arguments)
        if self.is_python(name):
            return result
        if result.get("isError"):
            raise ToolFailed(text_of(result))
        return text_of(result)
