"""Inputs that reach a tool without being its arguments.

An agent can set `client.currency`, a global or a context variable, and then call a tool that reads
it. Where such a value is no longer the one that the tool's version covers, it is part of the key.
"""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from enum import Enum
from typing import Any

from evalledger.identity.constants import Holder
from evalledger.identity.fingerprint import Fingerprint

PREFIX = "global "
_SCALARS = (str, int, float, bool, type(None), Enum)


class Switches:
    """The single values that both the agent and one tool reach, that the tool's code names, and
    that no recorded tool sets: what a tool sets is the outside world."""

    def __init__(self, tool: Fingerprint, agent: Fingerprint, set_by_tools: set[str]) -> None:
        agents = {id(holder.get()) for holder in agent.holders if _is_object(holder.get())}
        agents_keys = {holder.key for holder in agent.holders}
        self._holders = [
            holder
            for holder in tool.holders
            if holder.key in agents_keys or id(holder.get()) in agents
        ]
        # The reverse cannot be replayed: the agent looks at a global that the tool changes.
        watched = tool.changed & agent.read
        self.lost = next((h.name for h in self._holders if h.name in watched), None)
        self._named, self._set_by_tools = tool.named - set_by_tools, set_by_tools
        self._at_start = dict(self._values(self._holders))

    def _values(self, holders: Iterable[Holder]) -> Iterator[tuple[str, Any]]:
        for holder in holders:
            value = holder.get()
            if type(value) is ContextVar:
                value = value.get(None)
            if not _is_object(value):
                if holder.name not in self._set_by_tools:
                    yield holder.name, value
                continue
            fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            for name in self._named:
                if name in fields and not _is_object(item := fields.get(name)):
                    yield f"{holder.name}.{name}", item

    def moved(self) -> dict[str, Any] | None:
        if not self._holders:
            return None
        now = self._values(self._holders)
        return {PREFIX + name: v for name, v in now if self._at_start.get(name) != v} or None


def _is_object(value: Any) -> bool:
    return not issubclass(type(value), _SCALARS)
