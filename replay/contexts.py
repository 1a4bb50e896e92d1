"""The context that a framework passes to a tool.

Most of it is the framework's own: call ids, token counts, the conversation. The part that the agent
put there, such as a customer's id, is matched like an argument, and changes to it are replayed.
"""

import re
from copy import deepcopy
from enum import Enum
from typing import Any

from evalledger.identity.describe import owner
from evalledger.ledger.values import TAG, contents, pack

# By the annotation's name: where the agent's part is.
_PARTS = {
    "RunContextWrapper": "context",
    "ToolContext": "context",
    "RunContext": "deps",
    "ToolRuntime": "context",
    "RunnableConfig": "configurable",
    "InjectedToolCallId": "",
    "Callbacks": "",
}
_NAMED = re.compile(rf"\b({'|'.join(_PARTS)})\b")
_BOOKKEEPING = ("__", "checkpoint_", "thread_id")  # In LangGraph's `configurable`.
_CONNECTION = object()
_MAX_DEPTH = 8


def part_named_by(annotation: Any) -> str | None:
    found = _NAMED.search(str(annotation))
    return _PARTS[found[1]] if found else None


def _fields(value: Any) -> dict[str, Any] | None:
    if type(value) is dict:
        return value
    if isinstance(value, Enum) or owner(type(value)) != "project":
        return None
    held = contents(value)
    return held if isinstance(held, dict) else getattr(value, "__dict__", None)


def _view(value: Any, depth: int = 0) -> Any:
    if (fields := _fields(value)) is not None and depth < _MAX_DEPTH:
        views = {name: _view(item, depth + 1) for name, item in fields.items()}
        return {name: view for name, view in views.items() if view is not _CONNECTION}
    packed = pack(value) if fields is None else {TAG: "opaque"}
    return _CONNECTION if type(packed) is dict and packed.get(TAG) == "opaque" else deepcopy(value)


def _restore(value: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    fields, is_dict = _fields(value) or {}, type(value) is dict
    for name in old.keys() - new.keys():
        value.pop(name) if is_dict else delattr(value, name)
    for name, item in new.items():
        if name in old and old[name] == item:
            continue
        if isinstance(item, dict) and _fields(fields.get(name)) is not None:
            _restore(fields[name], old[name], item)
        elif isinstance(item, list) and isinstance(fields.get(name), list):
            fields[name][:] = item
        else:
            value.update({name: item}) if is_dict else setattr(value, name, item)


class Context:
    def __init__(self, given: Any, part: str) -> None:
        if isinstance(given, dict):
            own = given.get(part) or {}
            self._own: Any = {k: v for k, v in own.items() if not k.startswith(_BOOKKEEPING)}
        else:
            self._own = getattr(given, part, None)

    def view(self) -> Any:
        """A copy as plain fields. A library's objects are taken for connections, and left out."""
        view = _view(self._own)
        return None if view is _CONNECTION else view

    def restore(self, view: Any) -> None:
        if isinstance(view, dict):
            _restore(self._own, self.view(), view)
        elif isinstance(self._own, list):
            self._own[:] = view
