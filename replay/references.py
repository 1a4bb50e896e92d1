"""Which object stands where after a call, so that a replay keeps the agent's references true.

A patch gives values. Links follow it, and say which of those values are objects that exist already:

- `[["was", *path], route]`: the one that stood at `route` before the call.
- `[["is", *path], route]`: the one that stands at `route` after it.

Objects that the call changed and also took out of the state are given under the path `["gone"]`.
"""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from evalledger.ledger.values import TAG, encode, value_hash
from evalledger.replay.patches import Patch, assign

Path = tuple[Any, ...]
Shape = tuple[int, list["Shape | None"]]  # An address, and by position the items that can change.
LINKS = ("was", "is")
address = object.__hash__  # As `id`, which would call every audit hook.


class Outline(NamedTuple):
    shape: Shape
    objects: dict[int, Any]  # While they are held, no other object gets their addresses.


def _shape_of(value: Any, objects: dict[int, Any]) -> Shape:
    objects[own := address(value)] = value
    kind = type(value)
    items = list(value.values()) if kind is dict else value if kind is list else ()
    return own, [_shape_of(item, objects) if item.__hash__ is None else None for item in items]


def outline_of(arguments: dict[str, Any], *others: Any) -> Outline:
    """The dicts that hold these are made anew each time, and so get no address."""
    objects: dict[int, Any] = {}
    own, given = _shape_of(arguments, objects)
    del objects[own]
    return Outline((0, [(0, given), *(_shape_of(each, objects) for each in others)]), objects)


class Part(NamedTuple):
    """An object that can change, at some moment."""

    shape: Shape
    packed: Any

    @property
    def address(self) -> int:
        return self.shape[0]

    @property
    def keys(self) -> list[str]:
        return list(self.packed) if type(self.packed) is dict and TAG not in self.packed else []

    def parts(self) -> dict[Any, "Part"]:
        keys = range(len(self.packed)) if type(self.packed) is list else self.keys
        shapes = zip(keys, self.shape[1], strict=False)
        return {key: Part(shape, self.packed[key]) for key, shape in shapes if shape}

    def walk(self, path: Path, skip: Container[int] = ()) -> Iterator[tuple[Path, "Part"]]:
        """Outermost first. It does not enter what is in `skip`."""
        yield path, self
        if self.address not in skip and any(self.shape[1]):
            for key, part in self.parts().items():
                yield from part.walk((*path, key), skip)


def _is_reordered(old: list[str], new: list[str]) -> bool:
    """Otherwise than by removing keys and adding others."""
    stayed = list(filter(set(new).__contains__, old))
    return new[: len(stayed)] != stayed


def _replaced(then: Part, now: Part, path: Path = ()) -> Iterator[tuple[Path, Part]]:
    """The outermost places whose objects a patch of values would not leave right."""
    before = then.parts()
    for key, new in now.parts().items():
        old = before.get(key)
        if old is None or old.address != new.address:
            yield (*path, key), new
        elif old.shape == new.shape and encode(old.packed) == encode(new.packed):
            continue
        elif _is_reordered(old.keys, new.keys):
            yield (*path, key), new
        else:
            yield from _replaced(old, new, (*path, key))


def _routes(whole: Part, path: Path = ()) -> dict[int, Path]:
    """The first route to each object."""
    return {part.address: route for route, part in reversed(list(whole.walk(path)))}


def _links(replaced: dict[Path, Part], then: Part, now: Part, known: Container[int]) -> Patch:
    """What the arguments hold is the caller's own, and may have ignored values. So it is put into
    the state as it is, and never filled from there."""
    links: Patch = []
    before: dict[int, Path] = {}
    made: dict[int, Path] = {}
    given = _routes(now.parts()["arguments"], ("arguments",))
    for path, whole in replaced.items():
        own = {} if path[0] == "arguments" else given
        for place, part in whole.walk(path, own):
            if part.address in own:
                links.append([["is", *place], list(own[part.address])])
            elif part.address in known and part.address in (before := before or _routes(then)):
                links.append([["was", *place], list(before[part.address])])
            elif (first := made.setdefault(part.address, place)) != place:
                links.append([["is", *place], list(first)])
    return links


def changed_and_gone(
    then: Outline, old: Any, now: Outline, dumps: Callable[[Any], bytes]
) -> list[Any]:
    """The caller may still hold them."""
    gone = then.objects.keys() - now.objects.keys()
    parts = Part(then.shape, old).walk(()) if gone else ()
    found = {part.address: part for _, part in parts if part.address in gone}
    return [
        value
        for own, part in found.items()
        if _shape_of(value := then.objects[own], {}) != part.shape
        or dumps(value) != encode(part.packed)
    ]


def with_links(patch: Patch, then: Outline, old: Any, now: Outline, new: Any) -> Patch:
    """`old` and `new` are packed: the arguments, then the state. An object that took another's
    place is given whole, since to change the old one into it would mislead whoever holds that."""
    before, after = Part(then.shape, old), Part(now.shape, new)
    if not (replaced := dict(_replaced(before, after))):
        return patch
    changes: dict[Path, list[Any]] = {}
    for change in [*patch, *([list(path)] for path in replaced)]:
        path = tuple(change[0])
        starts = (path[:length] for length in range(1, len(path) + 1))
        if whole := next(filter(replaced.__contains__, starts), None):
            path, change = whole, [list(whole), replaced[whole].packed]
        changes[path] = change
    return [*changes.values(), *_links(replaced, before, after, then.objects)]


def _at(root: Any, route: list[Any]) -> Any:
    """None where this trial has nothing, as may be in an ignored argument."""
    with suppress(LookupError, TypeError):
        return reduce(getitem, route, root)
    return None


def _refilled(old: Any, new: Any) -> Any:
    if type(old) is type(new) is dict:
        items = new.copy()
        old.clear()
        old.update(items)
    elif type(old) is type(new) is list:
        old[:] = new
    else:
        return assign(old, new)
    return old


class Links:
    """Made before a patch's values are applied to `root`, and restored after."""

    def __init__(self, root: dict[str, Any], patch: Patch) -> None:
        self._root = root
        self._old = [(path, _at(root, route)) for (kind, *path), route in _of("was", patch)]
        self._same = [(path, route) for (kind, *path), route in _of("is", patch)]

    def restore(self) -> None:
        for (*above, key), old in self._old:
            holder = _at(self._root, above)
            holder[key] = _refilled(old, holder[key])
        for (*above, key), route in self._same:
            holder, other = _at(self._root, above), _at(self._root, route)
            if type(other) is type(holder[key]) and value_hash(other) == value_hash(holder[key]):
                holder[key] = other


def _of(kind: str, patch: Patch) -> Patch:
    return [change for change in patch if change[0][0] == kind]
