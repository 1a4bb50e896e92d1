"""Which object holds which, among a trial's state and a call's arguments."""

from bisect import bisect, bisect_left
from collections import deque
from collections.abc import Callable
from enum import Enum
from functools import cached_property
from operator import is_
from typing import Any, NamedTuple

from evalledger.ledger.values import MAX_DEPTH, TAG, contents, details, dumps
from evalledger.replay.revive import set_field

Route = list[str | int]
address = object.__hash__  # As `id`, which would call every audit hook.
_ATOMS = frozenset({str, int, float, bool, type(None)})
_PLAIN = frozenset({dict, list})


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
        value = (value if type(value) in _PLAIN else parts_of(value))[_key(value, name)]
    return value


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
        set_field(holder, key, part)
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
    else:
        for name, value in parts_of(source).items():
            set_field(target, name, value)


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


def _holds_the_same(now: Any, held: Any, same: Callable[[Any, Any], bool]) -> bool:
    return (
        len(now) == len(held)
        and all(map(same, now, held))
        and (type(held) is list or all(map(same, now.values(), held.values())))
    )


class Node(NamedTuple):
    value: Any
    held: Any  # What it held: a list for a list, and otherwise a dict.

    def parts(self) -> dict[Any, Any]:
        return dict(enumerate(self.held)) if type(self.held) is list else self.held


class Outline:
    """Of one moment. It holds each object, so that no other gets the same address.

    A state may have very many, so they stand in flat lists, level by level, once for each route.
    """

    def __init__(self, root: dict[str, Any]) -> None:
        self.root = root
        self._values: list[Any] = []
        self._held: list[Any] = []
        self._starts = [1]  # Where each one's own objects begin.
        level: list[Any] = [root]
        for _ in range(2 * MAX_DEPTH):  # Nothing that can be stored is this deep.
            if not level:
                break
            self._values += level
            held = [v.copy() if type(v) in _PLAIN else parts_of(v) for v in level]
            self._held += held
            level, first = [], len(self._values)
            for each in held:
                for item in each if type(each) is list else each.values():
                    if type(item) not in _ATOMS:
                        level.append(item)
                self._starts.append(first + len(level))
        self._addresses = set(map(address, self._values))
        self._rest = {
            address(value): _rest_of(value, held)
            for value, held in zip(self._values, self._held, strict=True)
            if type(value) not in _PLAIN
        }
        self._names: dict[int, list[str | int]] = {}

    def held(self, value: Any) -> bool:
        """Whether it held this very object, which is no plain text or number."""
        return address(value) in self._addresses

    def __contains__(self, value: Any) -> bool:
        return self.held(value) and has_identity(value)

    def holds_one_twice(self) -> bool:
        found = [address(value) for value in self._values if has_identity(value)]
        return len(set(found)) < len(found)

    def changed(self) -> list[Node]:
        """The objects that no longer hold what they held."""
        found = {}
        for value, held in zip(self._values, self._held, strict=True):
            if type(value) in _PLAIN:
                if _holds_the_same(value, held, is_) or _holds_the_same(value, held, is_same):
                    continue
            elif not has_identity(value) or (
                _holds_the_same(parts := parts_of(value), held, is_same)
                and _rest_of(value, parts) == self._rest[address(value)]
            ):
                continue
            found[address(value)] = Node(value, held)
        return list(found.values())

    @cached_property
    def _places(self) -> tuple[list[int], list[int]]:
        """The addresses in order, and the place of each."""
        addresses = list(map(address, self._values))
        places = sorted(range(len(addresses)), key=addresses.__getitem__)
        return [addresses[place] for place in places], places

    def routes(self, value: Any) -> list[Route]:
        """All that led to it."""
        (addresses, places), own = self._places, address(value)
        return list(map(self._route, places[bisect_left(addresses, own) : bisect(addresses, own)]))

    def _route(self, place: int) -> Route:
        if not place:
            return []
        holder = bisect(self._starts, place) - 1
        if holder not in self._names:
            parts = Node(None, self._held[holder]).parts().items()
            self._names[holder] = [name_of(key) for key, v in parts if type(v) not in _ATOMS]
        return [*self._route(holder), self._names[holder][place - self._starts[holder]]]
