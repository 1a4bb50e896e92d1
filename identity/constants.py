"""The values that code refers to, hashed as they stand when the code is at rest."""

from collections.abc import Callable
from pathlib import Path
from types import CellType
from typing import Any, NamedTuple

import msgspec

from evalledger.identity.describe import Description
from evalledger.identity.files import MAX_TEXT, content
from evalledger.ledger.definitions import Part
from evalledger.ledger.hashing import digest
from evalledger.ledger.secrets import Found, scrubber
from evalledger.ledger.values import decode, dumps, encode, unpack

StopAt = Callable[[Any], bool]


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
    def __init__(self, root: Path, stop_at: StopAt) -> None:
        self.cached_files: list[Path] = []
        self.secrets: Found = {}  # The credentials that the code holds.
        self._root = encode(str(root))[1:-1] if len(root.parts) > 2 else None
        self._stop_at = stop_at
        self._scrubber = scrubber()
        self._taken: list[tuple[Holder, str, Constant]] = []

    def scrub(self, value: Any) -> bytes:
        data = dumps(value)
        found: Found = {}
        clean = self._scrubber.scrub(data, found)
        if clean is not data:
            self.secrets |= {
                secret: stand_in
                for secret, stand_in in (found | self._scrubber.environment).items()
                if encode(secret)[1:-1] in data
            }
        return clean

    def _now(self, value: Any) -> Constant:
        description = Description(value, self._stop_at)
        data = self.scrub(description.data)
        if self._root:
            data = data.replace(self._root, b"<project>")
        text = None
        if len(data) <= MAX_TEXT:
            is_text = isinstance(value, str)
            text = unpack(decode(data)) if is_text else msgspec.json.format(data).decode()
        return Constant(Part(digest(data), text), description.reached, description.opaque)

    def of(self, value: Any, holder: Holder | None) -> Constant:
        constant = now = self._now(value)
        if holder is not None:
            rest = _at_rest.get(holder.key)
            if rest and rest.left_as == now.part.hash and _unchanged(rest.files):
                constant = rest.constant
                self.cached_files += rest.files
            self._taken.append((holder, now.part.hash, constant))
        return constant

    def settle(self, files: dict[Path, Part]) -> None:
        """Note what the code did to its own values while it ran."""
        for holder, before, constant in self._taken:
            if (after := self._now(holder.get()).part.hash) != before:
                _at_rest[holder.key] = _Rest(holder, after, constant, files)


def _unchanged(files: dict[Path, Part]) -> bool:
    return all(content(path).hash == part.hash for path, part in files.items())
