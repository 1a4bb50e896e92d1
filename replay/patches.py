"""What a tool did to the trial's state and to its own arguments, and doing that again."""

from collections import defaultdict
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from evalledger.ledger.diffs import ABSENT, differences
from evalledger.ledger.values import TAG, class_name, dumps, encode, has_plain_keys, pack
from evalledger.replay.revive import CannotRevive, revive

Patch = list[list[Any]]  # [path, new value], or [path] for a removal; all of it packed.


def make_patch(before: Any, after: Any) -> Patch:
    changes = list(differences(before, after, spelt=encode))
    removed = [[list(path)] for path, _, new in reversed(changes) if new is ABSENT]
    return removed + [[list(path), new] for path, _, new in changes if new is not ABSENT]


class Outline(NamedTuple):
    """Which dict or list stood where, at some moment."""

    value: Any
    parts: dict[Any, "Outline"]


def outline_of(value: Any) -> Outline:
    items = list(value.items()) if type(value) is dict else enumerate(value)
    return Outline(value, {key: outline_of(v) for key, v in items if type(v) in (dict, list)})


def _replaced(path: list[Any], then: Outline, now: Any) -> list[Any] | None:
    """The start of `path` that leads to another object than it did, if any does."""
    for depth, key in enumerate(path[:-1], 1):
        if key not in then.parts:
            return None
        try:
            then, now = then.parts[key], now[key]
        except LookupError:  # The path is into a packed value.
            return None
        if now is not then.value:
            return path[:depth]
    return None


def with_replacements(patch: Patch, then: Outline, now: Any, packed: Any) -> Patch:
    """An object that took another's place is given whole, from `now` as `packed`. To change the old
    one into it would mislead whoever still holds that."""
    changes: dict[tuple[Any, ...], list[Any]] = {}
    for change in patch:
        if (path := _replaced(change[0], then, now)) is not None:
            change = [path, reduce(getitem, path, packed)]
        changes[tuple(change[0])] = change
    return list(changes.values())


def _patch_packed(data: Any, path: list[Any], value: list[Any]) -> None:
    """Doing it twice changes nothing more: a state may hold one object in two places."""
    for key in path[:-1]:
        data = data[key]
    if not value and isinstance(data, list):
        del data[path[-1] :]
    elif not value:
        data.pop(path[-1], None)
    elif isinstance(data, list) and path[-1] == len(data):
        data.append(value[0])
    else:
        data[path[-1]] = value[0]


def assign(live: Any, new: Any) -> Any:
    """Make `live` equal `new` in place where it can be, since the agent may hold references."""
    if type(live) is not type(new):
        return new
    if isinstance(live, dict):
        for key in live.keys() - new.keys():
            del live[key]
        for key, item in new.items():
            live[key] = assign(live[key], item) if key in live else item
    elif isinstance(live, list):
        live[:] = [assign(live[i], item) if i < len(live) else item for i, item in enumerate(new)]
    elif isinstance(live, set):
        live.intersection_update(new)
        live.update(new)
    elif dumps(live) != dumps(new):
        return new
    return live


def patched(data: Any, patch: Patch) -> Any:
    """Packed `data`, changed in place."""
    for path, *value in patch:
        _patch_packed(data, path, value)
    return data


def _applied(live: Any, patch: Patch) -> Any:
    """It steps into plain dicts and lists, so that only the parts that change are made again."""
    is_dict = type(live) is dict and has_plain_keys(live)
    if not (is_dict or type(live) is list) or any(path[:1] in ([], [TAG]) for path, *_ in patch):
        [data] = patched([pack(live)], [[[0, *path], *value] for path, *value in patch])
        return assign(live, revive(data))
    parts = defaultdict(list)
    for (key, *rest), *value in patch:
        parts[key].append([rest, *value])
    for key, part in parts.items():
        rest, *value = part[0]
        if rest:
            live[key] = _applied(live[key], part)
        else:
            _patch_packed(live, [key], [revive(new) for new in value])
    return live


def apply_patch(live: dict[str, Any], patch: Patch) -> None:
    """`live` is {"state": ..., "arguments": ...}."""
    arguments = dict(live["arguments"])
    _applied(live, patch)
    for name, value in arguments.items():
        if live["arguments"][name] is not value:  # The caller's own object cannot be changed.
            raise CannotRevive(class_name(type(value)))
