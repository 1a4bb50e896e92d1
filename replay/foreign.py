"""Another trial's values of ignored arguments, which a recording may carry into this trial."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from evalledger.ledger.diffs import ABSENT, differences
from evalledger.ledger.values import TAG, UNKNOWN
from evalledger.replay.moves import MOVES, moves_in
from evalledger.replay.outlines import Route

_MIN_CUT = 12  # A shorter text is not taken for the start of a longer one.
_DISTINCTIVE = 7  # Digits, from which an equal number is no coincidence.


def _words(value: Any) -> str:
    text = str(value).casefold()
    return " ".join(re.findall(r"[^\W_]+", text)) or text.strip()


def leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, dict):
        if TAG in data:
            yield from leaves(data.get("value"))
        else:
            for item in data.values():
                yield from leaves(item)
    elif isinstance(data, list):
        for item in data:
            yield from leaves(item)
    elif data is not None and data is not ABSENT:
        yield data


class Foreign(NamedTuple):
    argument: str  # As tool.argument.
    field: str
    recorded: Any
    own: Any

    def is_in(self, leaf: Any) -> bool:
        """Whether `leaf` may have been made from the recorded value: whole, reworded in case or
        punctuation, inside a longer text, or cut short."""
        if not isinstance(leaf, str):
            return type(leaf) is type(self.recorded) and leaf == self.recorded
        mine, theirs = _words(leaf), _words(self.recorded)
        cut_short = len(mine) >= _MIN_CUT and theirs.startswith(mine)
        return cut_short or (bool(theirs) and f" {theirs} " in f" {mine} ")

    @property
    def is_distinctive(self) -> bool:
        return isinstance(self.recorded, str) or len(str(self.recorded)) >= _DISTINCTIVE


def foreign_values(tool: str, recorded: dict[str, Any], own: dict[str, Any]) -> list[Foreign]:
    return [
        Foreign(
            f"{tool}.{path[0]}",
            next(key for key in reversed(path) if isinstance(key, str)).rpartition(".")[2],
            leaf,
            new if leaf is old else ABSENT,
        )
        for path, old, new in differences(recorded, own)
        for leaf in leaves(old)
    ]


class Leaked(Exception):
    def __init__(self, value: Foreign) -> None:
        super().__init__(value)
        self.argument = value.argument


def as_own(data: Any, foreign: list[Foreign], field: str | None = None) -> Any:
    """A recorded answer for this trial. An ignored argument that it echoes under the argument's
    own name becomes this trial's value. Anywhere else it raises Leaked: the answer is not true."""
    if isinstance(data, list):
        return [as_own(item, foreign) for item in data]
    if isinstance(data, dict):
        if TAG in data:
            return data | {"value": as_own(data.get("value"), foreign)}
        return {as_own(key, foreign): as_own(item, foreign, key) for key, item in data.items()}
    echoed = [value for value in foreign if value.field == field and value.recorded == data]
    if echoed and all(value.own == echoed[0].own and value.own is not ABSENT for value in echoed):
        return echoed[0].own
    for value in foreign:
        if value in echoed or (value.is_distinctive and value.is_in(data)):
            raise Leaked(value)
    return data


def _texts(data: Any) -> Iterator[Any]:
    """Leaves, and the keys above them."""
    if isinstance(data, dict) and TAG not in data:
        yield from data
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from _texts(item)
    else:
        yield from leaves(data)


def written_to_state(patch: list[list[Any]], foreign: list[Foreign]) -> list[Foreign]:
    written = [
        text
        for path, *value in patch
        if path != [MOVES]
        for text in (*(key for key in path[1:] if isinstance(key, str)), *_texts(value))
    ]
    return [value for value in foreign if any(map(value.is_in, written))]


def _as_route(packed: Any, path: Iterable[Any]) -> Route:
    """A path in packed arguments, as far as it can be followed in the objects themselves."""
    route: Route = ["arguments"]
    for key in path:
        if not (isinstance(packed, dict) and TAG in packed):
            route.append(key)
        elif key != "value" or packed[TAG] not in ("object", "tuple", "deque"):
            break
        try:
            packed = packed[key]
        except (LookupError, TypeError):
            break
    return route


class Unlike:
    """Where a call's packed arguments differ from the recorded ones, in what is ignored."""

    def __init__(self, recorded: Any, own: Any) -> None:
        self._recorded = recorded
        self._routes = [  # In a list of another length, no place means the same.
            _as_route(recorded, path[:-1] if type(path[-1]) is int and ABSENT in ends else path)
            for path, *ends in differences(recorded, own)
        ]

    def meets(self, route: Route) -> bool:
        return any(route[: len(other)] == other[: len(route)] for other in self._routes)

    def changed_by(self, patch: list[list[Any]]) -> str | int | None:
        """The name of an argument that the recorded call changed in such a place."""
        moves = moves_in(patch)
        routes = [_as_route(self._recorded, p[1:]) for p, *_ in patch if p[0] == "arguments"]
        routes += (path for edit in (moves.edits if moves else ()) for path in edit.paths())
        return next((route[1] for route in routes if self.meets(route)), None)


def masked(state: Any, start: Any, foreign: list[Foreign]) -> Any:
    """The packed final state, with each part that holds a foreign value marked unknown."""
    if state == start:
        return state
    if isinstance(state, list):
        before = start if isinstance(start, list) else []
        return [
            masked(v, before[i] if i < len(before) else ABSENT, foreign)
            for i, v in enumerate(state)
        ]
    is_plain = isinstance(state, dict) and TAG not in state
    old = start if isinstance(start, dict) else {}
    suspects = [key for key in state if key not in old] if is_plain else list(leaves(state))
    for value in foreign:
        if any(map(value.is_in, suspects)):
            why = (
                f"It holds another trial's value of {value.argument}, which is declared ignore. "
                "Grade the call's arguments instead, or stop ignoring it."
            )
            return {TAG: UNKNOWN, "value": why}
    if is_plain:
        return {key: masked(item, old.get(key, ABSENT), foreign) for key, item in state.items()}
    return state
