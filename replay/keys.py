"""The parts of the key under which a call is recorded."""

from typing import Any, NamedTuple

from evalledger.ledger.secret_shapes import STAND_IN
from evalledger.ledger.values import TAG, canonical, encode

ANY_STATE = "*"  # In place of a hash, for a parallel call that never looked at the state.
_OPAQUE = f'{{"{TAG}":"opaque"'.encode()
ROTATING = "REDACTED"  # In a key, in place of the one credential that a trial brings with it.


class CallKey(NamedTuple):
    tool: str
    version: str | None
    arguments: str  # Canonical JSON, less what is ignored.


def split_ignored(arguments: Any, ignore: list[str]) -> tuple[Any, dict[str, Any]]:
    """(The packed arguments that must match, the ignored ones by their dotted path.)"""
    ignored = {}
    for path in ignore:
        arguments, taken = _without(arguments, path.split("."))
        if taken:
            ignored[path] = taken[0] if len(taken) == 1 else taken
    return arguments, ignored


def _without(data: Any, path: list[str]) -> tuple[Any, list[Any]]:
    if isinstance(data, list):
        pairs = [_without(item, path) for item in data]
        return [kept for kept, _ in pairs], [value for _, taken in pairs for value in taken]
    if not isinstance(data, dict):
        return data, []
    key, rest = ("value", path) if TAG in data else (path[0], path[1:])
    if key not in data:
        return data, []
    if not rest:
        return {name: value for name, value in data.items() if name != key}, [data[key]]
    kept, taken = _without(data[key], rest)
    return {**data, key: kept}, taken


def credentials(text: str) -> list[str]:
    """The stand-ins in `text` that stand for a value, and so change when it is rotated."""
    found = STAND_IN.findall(text) if "REDACTED" in text else []
    return [stand_in for stand_in in found if stand_in.startswith("REDACTEDV")]


def call_key(tool: str, version: str | None, matched: Any, rotating: str | None) -> CallKey:
    text = canonical(matched).decode()
    if "REDACTED" in text:
        text = STAND_IN.sub(lambda found: ROTATING if found[1] == rotating else found[1], text)
    return CallKey(tool, version, text)


def incomparable(tool: str, matched: Any) -> str | None:
    """Why no recording can ever match these arguments, if none can."""
    if _OPAQUE not in encode(matched):
        return None
    field = next((name for name, value in matched.items() if _OPAQUE in encode(value)), "")
    return (
        f"Argument {field} of {tool} is an object that cannot be compared. If it does not change "
        f'the answer, declare ignore=["{field}"] on the tool.'
    )
