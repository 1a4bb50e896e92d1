"""Which object holds which, among a trial's state and a call's arguments."""

from collections import deque
from collections.abc import Iterator
from enum import Enum
from operator import is_
from typing import Any, NamedTuple

import msgspec

from evalledger.ledger.values import TAG, contents, details, dumps

Route = list[str | int]
address = object.__hash__  # As `id`, which would call every audit hook.
_ATOMS = frozenset({str, int, float, bool, type(None)})


def has_identity(value: Any) -> bool:
    """Whether it matters which of two equal ones is held. What hashes by value cannot change."""
    hashed: Any = type(value).__hash__
    return type(value) not in _ATOMS and hashed in (None, address)


def parts_of(value: Any) -> dict[Any, Any]:
    """What it holds now, by key, place or field."""
    if isinstance(value, dict):
        return dict(value.items())
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    held = None if type(value) in _ATOMS or isinstance(value, Enum) else contents(value)
    return dict(held) if isinstance(held, dict) else {}


def name_of(key: Any) -> str | int:
    """As a step of a route."""
    return key if type(key) in (str, int) else TAG + dumps(key).decode()


def _key(holder: Any, name: str | int) -> Any:
    if isinstance(name, str) and name.startswith(TAG) and isinstance(holder, dict):
        return {name_of(key): key for key in holder}.get(name, name)
    return name


def at(value: Any, route: Route) -> Any:
    """Raises LookupError."""
    for name in route:
        value = (value if type(value) in (dict, list) else parts_of(value))[_key(value, name)]
    return value


def _set_field(instance: Any, name: str, value: Any) -> None:
    """Without any code of its class, which ran when the call was recorded."""
    is_struct = isinstance(instance, msgspec.Struct)
    (msgspec.structs.force_setattr if is_struct else object.__setattr__)(instance, name, value)


def put(holder: Any, route: Route, value: Any) -> Any:
    """`holder` with `value` at `route`: changed in place, unless it is a tuple."""
    if not route:
        return value
    key, part = _key(holder, route[0]), put(at(holder, route[:1]), route[1:], value)
    if isinstance(holder, tuple):
        return tuple.__new__(type(holder), (*holder[:key], part, *holder[key + 1 :]))
    if isinstance(holder, dict | list | deque):
        holder[key] = part
    else:
        _set_field(holder, key, part)
    return holder


def refill(target: Any, source: Any) -> None:
    """Make `target` hold the very things that `source` holds."""
    if isinstance(target, dict | set):
        target.clear()
        target.update(source)
    elif isinstance(target, list | deque | bytearray):
        target.clear()
        target.extend(source)
    elif type(target).__module__ == "numpy":
        target[...] = source
    elif hasattr(type(target), "model_construct"):
        target.__setstate__(source.__getstate__())
    else:
        fields = parts_of(source)
        for name in parts_of(target).keys() - fields.keys():
            object.__delattr__(target, name)
        for name, value in fields.items():
            _set_field(target, name, value)


def respelt(live: Any, new: Any) -> Any:
    """`live` with the texts and numbers of `new`, a copy of it with its parts in the same order."""
    if live is new or type(live) is not type(new):
        return new
    for old, (key, part) in zip(parts_of(live).values(), parts_of(new).items(), strict=False):
        new = put(new, [name_of(key)], respelt(old, part))
    if not has_identity(live):
        return new
    refill(live, new)
    return live


def is_same(old: Any, new: Any) -> bool:
    if old is new or has_identity(old) or type(old) is not type(new):
        return old is new
    return not parts_of(old) and not parts_of(new) and dumps(old) == dumps(new)


def _rest_of(value: Any, parts: dict[Any, Any]) -> object:
    """What can change in it besides its parts."""
    if not has_identity(value):
        return None
    return details(value) if parts else dumps(value)


class Node(NamedTuple):
    value: Any
    held: Any  # A copy of a list, and otherwise the parts.
    rest: object
    holders: list["Node"]

    def parts(self) -> dict[Any, Any]:
        return dict(enumerate(self.held)) if type(self.held) is list else self.held

    def has_changed(self) -> bool:
        value, held, kind = self.value, self.held, type(self.value)
        now = value if kind is list or kind is dict else parts_of(value)
        if len(now) != len(held) or not (all(map(is_, now, held)) or all(map(is_same, now, held))):
            return True
        if kind is list:
            return False
        values = now.values(), held.values()
        if not (all(map(is_, *values)) or all(map(is_same, *values))):
            return True
        return kind is not dict and _rest_of(value, now) != self.rest


class Outline:
    """Of one moment. It holds each object, so that no other gets the same address."""

    def __init__(self, root: dict[str, Any]) -> None:
        nodes: dict[int, Node] = {}
        self._nodes = nodes
        self._keys: dict[int, dict[int, list[Any]]] = {}
        self.root = root
        pending: list[tuple[Any, list[Node]]] = [(root, [])]
        for value, holders in pending:
            if (own := address(value)) in nodes:
                nodes[own].holders.extend(holders)
                continue
            kind = type(value)
            is_plain = kind is dict or kind is list
            held = value.copy() if is_plain else parts_of(value)
            node = Node(value, held, None if is_plain else _rest_of(value, held), holders)
            nodes[own] = node
            for item in held if kind is list else held.values():
                if type(item) not in _ATOMS:
                    pending.append((item, [node]))

    def __contains__(self, value: Any) -> bool:
        return address(value) in self._nodes and has_identity(value)

    def holds_one_twice(self) -> bool:
        return any(node.holders[1:] and has_identity(node.value) for node in self._nodes.values())

    def changed(self) -> Iterator[Node]:
        """The objects that no longer hold what they held."""
        return (n for n in self._nodes.values() if n.has_changed() and has_identity(n.value))

    def routes(self, value: Any) -> list[Route]:
        """All that led to it."""
        holders = {address(each.value): each for each in self._nodes[address(value)].holders}
        found = [
            [*route, name_of(key)]
            for holder in holders.values()
            for route in self.routes(holder.value)
            for key in self._keys_in(holder)[address(value)]
        ]
        return found if holders else [[]]

    def _keys_in(self, node: Node) -> dict[int, list[Any]]:
        if (own := address(node.value)) not in self._keys:
            self._keys[own] = {}
            for key, item in node.parts().items():
                self._keys[own].setdefault(address(item), []).append(key)
        return self._keys[own]
