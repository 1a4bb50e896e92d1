"""The values that code refers to, hashed as they stand when the code is at rest."""

import ast
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CellType
from typing import Any, NamedTuple

import msgspec

from evalledger.identity.ambient import CHANCE, SCALARS, WORLD, is_saved_world, of_holder
from evalledger.identity.describe import Description
from evalledger.identity.files import MAX_TEXT, content
from evalledger.identity.sources import definition_of
from evalledger.ledger.definitions import Part
from evalledger.ledger.hashing import digest
from evalledger.ledger.secret_shapes import Found
from evalledger.ledger.secrets import scrubber
from evalledger.ledger.values import decode, dumps, encode, unpack

StopAt = Callable[[Any], bool]
# A value with such a field is hashed, but its text is not stored: it may be a loaded credential.
_SECRET_FIELD = re.compile(rb'(?:key|token|secret|passw(?:or)?d|credentials?)"[:,]', re.IGNORECASE)


class Holder(NamedTuple):
    """Where a value lives: in a namespace, a closure cell, or an attribute."""

    scope: Any
    name: str

    @property
    def key(self) -> tuple[int, str]:
        return id(self.scope), self.name

    def get(self) -> Any:
        if isinstance(self.scope, dict):
            return self.scope.get(self.name)
        if isinstance(self.scope, type):
            return vars(self.scope).get(self.name)
        try:
            return getattr(
                self.scope, "cell_contents" if type(self.scope) is CellType else self.name
            )
        except ValueError:  # A cell that is not filled yet.
            return None


class Constant(NamedTuple):
    part: Part
    reached: list[Any]
    opaque: bool
    from_library: bool = False
    hidden: Sequence[Any] = ()


class _Rest(NamedTuple):
    holder: Holder  # Kept alive, so that its id is not reused.
    left_as: str
    constant: Constant
    files: dict[Path, Part]


# Code often changes its own globals: a counter, a cache, a client made on first use. That is not an
# edit, so a value that a run left behind hashes as it did before the run, for as long as the files
# that the run read (and may have cached there) stay the same. A change from outside still counts.
_at_rest: dict[tuple[int, str], _Rest] = {}


class Constants:
    def __init__(self, root: Path, stop_at: StopAt, is_tool: bool) -> None:
        self.cached_files: list[Path] = []
        self.secrets: Found = {}  # The credentials that the code holds.
        self._root = encode(str(root))[1:-1] if len(root.parts) > 2 else None
        self._stop_at, self._is_tool = stop_at, is_tool
        self._scrubber = scrubber()
        self._taken: list[tuple[Holder, str, Constant]] = []

    def scrub(self, value: Any) -> bytes:
        data = dumps(value)
        found: Found = {}
        clean = self._scrubber.scrub(data, found)
        if clean is not data:
            self.secrets |= {
                secret: stand_in
                for secret, stand_in in (found | self._scrubber.values).items()
                if encode(secret)[1:-1] in data
            }
        return clean

    def _now(self, value: Any, holder: Holder | None) -> Constant:
        scope, name = holder or (None, "")
        sources = WORLD if self._is_tool else CHANCE
        ambient = of_holder(scope, name, sources)
        is_world = self._is_tool and isinstance(scope, dict) and is_saved_world(scope, name)
        unordered = (
            type(value) is dict and isinstance(scope, dict) and _is_made_by_a_loop(scope, name)
        )
        if is_world or (ambient and isinstance(value, SCALARS)):
            return Constant(Part("ambient"), [], opaque=True)
        description = Description(value, self._stop_at, ambient, sources, unordered)
        data = self.scrub(description.data)
        if self._root:
            data = data.replace(self._root, b"<project>")
        text = None
        if len(data) <= MAX_TEXT and isinstance(value, str):
            text = unpack(decode(data))
        elif len(data) <= MAX_TEXT and not _SECRET_FIELD.search(data):
            text = msgspec.json.format(data).decode()
        opaque = description.opaque or unordered
        part, reached = Part(digest(data), text), description.reached
        return Constant(part, reached, opaque, description.from_library, description.hidden)

    def of(self, value: Any, holder: Holder | None) -> Constant:
        constant = now = self._now(value, holder)
        if holder is not None:
            rest = _at_rest.get(holder.key)
            if rest and rest.left_as == now.part.hash and _unchanged(rest.files):
                constant = rest.constant
                self.cached_files += rest.files
            self._taken.append((holder, now.part.hash, constant))
        return constant

    def settle(self, files: dict[Path, Part], by_libraries: set[Path]) -> None:
        """Note what the code did to its own values while it ran. A library's object, such as a
        template loader, may keep what it read without showing any change."""
        hidden = {path: part for path, part in files.items() if path in by_libraries}
        for holder, before, constant in self._taken:
            after = self._now(holder.get(), holder).part.hash
            if after != before or (constant.from_library and hidden):
                _at_rest[holder.key] = _Rest(
                    holder, after, constant, files if after != before else hidden
                )


def _is_made_by_a_loop(namespace: dict[str, Any], name: str) -> bool:
    """Such a dict may follow a set, whose order differs from process to process."""
    nodes = (n for s in definition_of(namespace, name)[1] for n in ast.walk(s))
    return any(isinstance(n, ast.DictComp) or getattr(n, "attr", "") == "fromkeys" for n in nodes)


def _unchanged(files: dict[Path, Part]) -> bool:
    return all(content(path).hash == part.hash for path, part in files.items())
