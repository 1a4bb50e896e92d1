"""A write's changes object by object, where a patch of values would not keep references true."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from evalledger.ledger.values import TAG, class_name, details, encode, has_plain_keys, pack, unpack
from evalledger.replay.outlines import (
    Node,
    Outline,
    Route,
    address,
    at,
    has_identity,
    is_same,
    name_of,
    parts_of,
    refill,
)
from evalledger.replay.patches import Patch
from evalledger.replay.revive import CannotRevive, build, revive, set_details, set_field

MOVES = "moves"  # The path under which they stand in a patch.


class Edit(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Of one object. What it does not name stays as it is."""

    routes: list[Route]  # All that led to the object.
    items: list[list[Any]] | None = None  # A sequence's: [start, stop] of its old ones, or [value].
    parts: list[list[Any]] = []  # By key or field: [key] to remove, or [key, value].
    details: Any = None  # Of a pydantic model.
    whole: Any = None  # For a set or an array.

    def paths(self) -> list[Route]:
        """Those that it may change."""
        keys = [[name_of(unpack(key))] for key, *_ in self.parts] or [[]]
        return [[*route, *key] for route in self.routes for key in keys]


class Moves(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """In the packed values, a `known` or a `made` stands for the object at that place here."""

    known: list[Route]  # Objects from before the call.
    made: list[Any]  # New objects that are held in several places.
    edits: list[Edit]

    @property
    def arguments(self) -> set[str]:
        """Those that they involve."""
        routes = [*self.known, *(route for edit in self.edits for route in edit.routes)]
        return {str(route[1]) for route in routes if route[0] == "arguments"}


class HeldOtherwise(Exception):
    """This trial shares objects in another way than the recorded one did."""


def moves_in(patch: Patch | None) -> Moves | None:
    found = (msgspec.convert(value[0], Moves) for path, *value in patch or () if path == [MOVES])
    return next(found, None)


def involves_arguments(patch: Patch | None) -> bool:
    moves = moves_in(patch)
    return bool(moves and moves.arguments) or any(p[0] == "arguments" for p, *_ in patch or ())


def _objects_in(value: Any, then: Outline) -> Iterator[Any]:
    """New ones, and the outermost known ones."""
    if has_identity(value) or then.held(value):
        yield value
    if not then.held(value):
        for part in parts_of(value).values():
            yield from _objects_in(part, then)


def _new_parts(node: Node) -> Iterator[tuple[Any, Any]]:
    """(What stood there, what stands there.)"""
    old = node.parts()
    for key, item in parts_of(node.value).items():
        if key not in old or not is_same(old[key], item):
            yield old.get(key), item


def _is_plain(value: Any) -> bool:
    return type(value) is list or (type(value) is dict and has_plain_keys(value))


def _is_patched_right(node: Node, then: Outline) -> bool:
    """A plain container in one place, that kept its place, its order and the objects in it."""
    route, *others = then.routes(node.value)
    if others or any(has_identity(old) and has_identity(new) for old, new in _new_parts(node)):
        return False
    found = node.value
    if not (_is_at(then.root, route, found) and _is_plain(node.held)) or not all(
        _is_plain(at(then.root, route[: length + 1])) for length in range(len(route))
    ):
        return False
    stayed = [key for key in node.held if key in found] if type(found) is dict else []
    return list(found)[: len(stayed)] == stayed


def _is_at(root: Any, route: Route, value: Any) -> bool:
    with suppress(LookupError, TypeError):
        return at(root, route) is value
    return False


class _Writer:
    def __init__(self, then: Outline, twice: set[int]) -> None:
        self._then, self._twice = then, twice
        self._places: dict[int, int] = {}
        self.moves = Moves([], [], [])

    def _source(self, value: Any) -> Route:
        """A replay may have equal objects where this trial had one. If it has left one of those
        places, that is where it came from."""
        return min(self._then.routes(value), key=lambda r: _is_at(self._then.root, r, value))

    def _reference(self, value: Any) -> dict[str, Any] | None:
        own, is_known = address(value), self._then.held(value)
        if not is_known and own not in self._twice:
            return None
        table: list[Any] = self.moves.known if is_known else self.moves.made
        if own not in self._places:
            table.append(self._source(value) if is_known else self._defined(value))
            self._places[own] = len(table) - 1
        return {TAG: "known" if is_known else "made", "value": self._places[own]}

    def _defined(self, whole: Any) -> Any:
        return pack(whole, swap=lambda part: None if part is whole else self._reference(part))

    def _packed(self, value: Any) -> Any:
        return pack(value, swap=self._reference)

    def _items(self, old: dict[int, Any], new: dict[int, Any]) -> list[list[Any]]:
        places: dict[int, deque[int]] = defaultdict(deque)
        for place, item in old.items():
            places[address(item)].append(place)
        items: list[list[Any]] = []
        for item in new.values():
            if not (free := places[address(item)]):
                items.append([self._packed(item)])
            elif items and len(items[-1]) == 2 and items[-1][1] == free[0]:
                items[-1][1] = free.popleft() + 1
            else:
                items.append([free[0], free.popleft() + 1])
        return items

    def _parts(self, old: dict[Any, Any], new: dict[Any, Any], is_dict: bool) -> list[list[Any]]:
        """From the first key that is out of its old order, each is put in again."""
        parts, ahead = [[pack(key)] for key in old if key not in new], iter(old)
        for key, item in new.items():
            is_in_order = key in ahead or not is_dict
            if key in old and not is_in_order:
                parts.append([pack(key)])
            if not (is_in_order and key in old and is_same(old[key], item)):
                parts.append([pack(key), self._packed(item)])
        return parts

    def edit(self, node: Node) -> Edit:
        value, routes = node.value, self._then.routes(node.value)
        old, new = node.parts(), parts_of(value)
        if isinstance(value, list | deque):
            return Edit(routes, items=self._items(old, new))
        if not (old or new):
            return Edit(routes, whole=pack(value))
        parts = self._parts(old, new, isinstance(value, dict))
        return Edit(routes, parts=parts, details=details(value).get("details"))


def moves_since(then: Outline) -> Moves | None:
    """None where the patch of values does all that is needed."""
    changed = then.changed()
    new = (new for node in changed for _, new in _new_parts(node))
    placed = [each for value in new for each in _objects_in(value, then)]
    twice = {own for own, times in Counter(map(address, placed)).items() if times > 1}
    are_all_new = not (twice or any(map(then.held, placed)))
    if are_all_new and all(_is_patched_right(node, then) for node in changed):
        return None
    writer = _Writer(then, twice)
    writer.moves.edits.extend(map(writer.edit, changed))
    return writer.moves


def _found(root: Any, route: Route) -> Any:
    try:
        return at(root, route)
    except (LookupError, TypeError):
        raise HeldOtherwise from None


def _target(now: Outline, routes: list[Route]) -> Any:
    value = _found(now.root, routes[0])
    if value not in now or set(map(encode, now.routes(value))) != set(map(encode, routes)):
        raise HeldOtherwise
    return value


def _make(edit: Edit, target: Any, made: Callable[[Any], Any]) -> None:
    if edit.items is not None:
        old = list(target)
        runs = (old[slice(*run)] if len(run) == 2 else [made(*run)] for run in edit.items)
        refill(target, [item for run in runs for item in run])
    if edit.whole is not None:
        refill(target, made(edit.whole))
    if edit.details is not None:
        set_details(target, edit.details)
    for key, *value in edit.parts:
        if not isinstance(target, dict):
            set_field(target, key, *map(made, value))
        elif value:
            target[revive(key)] = made(*value)
        else:
            target.pop(revive(key), None)


def make_moves(moves: Moves, root: dict[str, Any], stand_ins: dict[int, Any]) -> None:
    """`stand_ins` take the places of some known objects."""
    now = Outline(root)
    targets = [_target(now, edit.routes) for edit in moves.edits]
    known = [
        stand_ins[place] if place in stand_ins else _found(root, route)
        for place, route in enumerate(moves.known)
    ]
    tables = {"known": known, "made": []}

    def referred(packed: dict[str, Any], value: Any) -> Any:
        return tables[packed[TAG]][value] if packed[TAG] in tables else build(packed, value)

    made = partial(unpack, build=referred)
    for packed in moves.made:
        tables["made"].append(made(packed))
    for edit, target in zip(moves.edits, targets, strict=True):
        try:
            _make(edit, target, made)
        except (AttributeError, TypeError, ValueError):
            raise CannotRevive(class_name(type(target))) from None
