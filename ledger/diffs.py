"""Where two values differ: for state patches, for replay misses and for graders' reasons."""

from collections.abc import Callable, Iterator
from typing import Any, Final

import msgspec

from evalledger.ledger.secrets import scrubber
from evalledger.ledger.values import dumps

ABSENT: Final = object()
Path = tuple[Any, ...]


def differences(
    old: Any, new: Any, path: Path = (), spelt: Callable[[Any], object] = repr
) -> Iterator[tuple[Path, Any, Any]]:
    """Yield (path, old, new) for each innermost difference. 5 equals 5.0; True does not equal 1."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys: Any = old | new
        pairs = ((key, old.get(key, ABSENT), new.get(key, ABSENT)) for key in keys)
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple):
        pairs = (
            (i, old[i] if i < len(old) else ABSENT, new[i] if i < len(new) else ABSENT)
            for i in range(max(len(old), len(new)))
        )
    else:
        if old != new or isinstance(old, bool) != isinstance(new, bool):
            yield path, old, new
        return
    for key, before, after in pairs:
        # Equal spellings rule out a True that passed for a 1, without a walk in Python.
        if before != after or spelt(before) != spelt(after):
            yield from differences(before, after, (*path, key), spelt)


def spell_path(path: Path) -> str:
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return text.removeprefix(".") or "the whole value"


def spell(value: Any, limit: int = 80) -> str:
    """A value as short JSON. It is scrubbed first, since half a credential is not recognised."""
    if value is ABSENT:
        return "absent"
    text = msgspec.json.format(scrubber().scrub(dumps(value)), indent=0).decode()
    return text if len(text) <= limit else text[:limit] + "..."
