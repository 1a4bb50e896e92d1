"""A write's changes object by object, where a patch of values would not keep references true."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import msgspec

from evalledger.ledger.values import TAG, class_name, encode, has_plain_keys, pack, unpack
from evalledger.replay.outlines import (
    Node,
    Outline,
    Route,
    address,
    at,
    has_identity,
    is_same,
    parts_of,
    refill,
)
from evalledger.replay.patches import Patch
from evalledger.replay.revive import CannotRevive, build

MOVES = "moves"  # The path under which they stand in a patch.


class Moves(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """In the packed values, a `known` or a `made` stands for the object at that place here."""

    known: list[list[Route]]  # Objects from before the call, each by all the routes to it.
    made: list[Any]  # New objects that are held in several places.
    edits: list[tuple[int, int, Any]]  # A known one, how many items a list keeps, and the rest.

    @property
    def arguments(self) -> set[str]:
        """Those that they involve."""
        routes = (route for each in self.known for route in each)
        return {str(route[1]) for route in routes if route[0] == "arguments"}

    @property
    def edited_arguments(self) -> set[str]:
        return Moves([self.known[edit[0]] for edit in self.edits], [], []).arguments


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
    if has_identity(value):
        yield value
    if value not in then:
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
    found: Any = then.root
    for name in route:
        try:
            found = found[name] if _is_plain(found) else None
        except (LookupError, TypeError):
            return False
    if found is not node.value or not (_is_plain(found) and _is_plain(node.held)):
        return False
    stayed = [key for key in node.held if key in found] if type(found) is dict else []
    return list(found)[: len(stayed)] == stayed


class _Writer:
    def __init__(self, then: Outline, twice: set[int]) -> None:
        self._then, self._twice = then, twice
        self._places: dict[int, int] = {}
        self.moves = Moves([], [], [])

    def _reference(self, value: Any) -> dict[str, Any] | None:
        own, is_known = address(value), value in self._then
        if not is_known and own not in self._twice:
            return None
        table: list[Any] = self.moves.known if is_known else self.moves.made
        if own not in self._places:
            table.append(self._then.routes(value) if is_known else self._packed(value))
            self._places[own] = len(table) - 1
        return {TAG: "known" if is_known else "made", "value": self._places[own]}

    def _packed(self, whole: Any) -> Any:
        return pack(whole, swap=lambda value: None if value is whole else self._reference(value))

    def edit(self, node: Node) -> None:
        value, kept = node.value, 0
        if type(value) is list:
            kept = sum(takewhile(bool, map(is_same, node.held, value)))
            value = value[kept:]
        reference = self._reference(node.value)
        assert reference
        self.moves.edits.append((reference["value"], kept, self._packed(value)))


def moves_since(then: Outline) -> Moves | None:
    """None where the patch of values does all that is needed."""
    changed = then.changed()
    new = (new for node in changed for _, new in _new_parts(node))
    placed = [each for value in new for each in _objects_in(value, then)]
    twice = {own for own, times in Counter(map(address, placed)).items() if times > 1}
    are_all_new = not (twice or any(each in then for each in placed))
    if are_all_new and all(_is_patched_right(node, then) for node in changed):
        return None
    writer = _Writer(then, twice)
    for node in changed:
        writer.edit(node)
    return writer.moves


def _found(now: Outline, routes: list[Route]) -> Any:
    try:
        value = at(now.root, routes[0])
    except (LookupError, TypeError):
        raise HeldOtherwise from None
    if value not in now or set(map(encode, now.routes(value))) != set(map(encode, routes)):
        raise HeldOtherwise
    return value


def make_moves(moves: Moves, root: dict[str, Any]) -> None:
    now = Outline(root)
    tables = {"known": [_found(now, routes) for routes in moves.known], "made": []}

    def referred(packed: dict[str, Any], value: Any) -> Any:
        return tables[packed[TAG]][value] if packed[TAG] in tables else build(packed, value)

    for packed in moves.made:
        tables["made"].append(unpack(packed, referred))
    for place, kept, packed in moves.edits:
        target, source = tables["known"][place], unpack(packed, referred)
        try:
            refill(target, target[:kept] + source if kept else source)
        except (AttributeError, TypeError, ValueError):
            raise CannotRevive(class_name(type(target))) from None
