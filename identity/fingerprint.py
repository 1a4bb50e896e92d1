"""The identity of an agent, a tool or a grader: its code, and the files that it reads."""

import inspect
import os
from collections.abc import Iterable, Sequence
from functools import partial
from glob import glob
from pathlib import Path
from typing import Any

from evalledger.identity.constants import Constants, StopAt
from evalledger.identity.files import Files
from evalledger.identity.places import owner_of_file
from evalledger.identity.reads import Watcher
from evalledger.identity.walk import Kind, Walk
from evalledger.ledger.definitions import Definition, Part
from evalledger.ledger.errors import InputError
from evalledger.ledger.values import value_hash

UNSEEN = "objects that cannot be looked into"
_tokens: dict[int, tuple[Any, str]] = {}  # Each object is held, so that its id is not used again.


def _home(entry: Any) -> Path:
    """The folder of the file that defines `entry`."""
    while isinstance(entry, partial):
        entry = entry.func
    function = inspect.unwrap(entry if inspect.isroutine(entry) else type(entry).__call__)
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    is_users = os.path.isfile(file) and owner_of_file(file) == "project"
    return Path(file).resolve().parent if is_users else Path.cwd().resolve()


class Fingerprint:
    """Made just before the code runs. Files that it is then seen to read are folded in.

    `files` declares inputs that cannot be seen, as patterns. `outside` names files, globals and
    environment variables that are no input. `stop_at` picks tools that have their own identity.
    """

    def __init__(
        self,
        subject: Any,
        *,
        settings: dict[str, Any] | None = None,
        files: Sequence[str] = (),
        outside: Sequence[str] = (),
        stop_at: StopAt = lambda _: False,
        kind: Kind = "code",
    ) -> None:
        self._files = Files(_home(subject.function), outside)
        self._constants = Constants(self._files.root, stop_at, kind != "code")
        walk = Walk(self._constants, outside, kind)
        walk.run(subject, settings or {})
        self.parts: dict[str, Part] = walk.parts
        self._unseen = walk.unseen
        self.wrappers, self.functions = walk.wrappers, walk.functions
        self.holders, self.assigned = walk.holders, walk.assigned()
        self.changed, self.read = walk.changed, walk.read
        self.named = walk.mentioned | walk.texts | walk.attributes
        self.attributes = walk.attributes
        self.secrets = self._constants.secrets
        self.watcher, self.root = self._files.watcher, self._files.root
        cached = self._constants.cached_files if kind == "code" else []
        for path in [*walk.files, *self._declared(files), *cached]:
            self._files.add(path)

    def _declared(self, patterns: Sequence[str]) -> Iterable[Path]:
        for pattern in patterns:
            if not (found := glob(os.fspath(pattern), root_dir=self._files.home, recursive=True)):
                raise InputError(f"files=[{pattern!r}] matches nothing in {self._files.home}.")
            yield from (self._files.home / name for name in found)

    @property
    def code_hash(self) -> str:
        """What stays the same whichever files the code turns out to read."""
        return Definition(self.parts).hash

    def tie_to_unseen_objects(self) -> None:
        """Where nothing shows what an object is, the hash holds only for that very object."""
        tokens = [_tokens.setdefault(id(v), (v, os.urandom(16).hex()))[1] for v in self._unseen]
        if tokens:
            kinds = ", ".join(sorted({type(value).__name__ for value in self._unseen}))
            self.parts[f"{UNSEEN}: {kinds}"] = Part(value_hash(tokens))

    def reaches(self, function: Any) -> bool:
        return any(function is found for found in self.functions)

    def recall(self, earlier: Iterable[Definition]) -> None:
        """Fold in the files that this code read before, as they are now."""
        for name in {name for definition in earlier for name in definition.files}:
            self._files.add(self._files.home / name)

    def read_elsewhere(self, path: Path, by_project: bool, found: str) -> bool:
        """Fold in a file that a worker has read. False if it is an input, and was not the same
        there; `check_unchanged` then says so too."""
        self.watcher.read(str(path), by_project)
        seen = self._files.seen
        if path not in seen or seen[path].hash == found or path.resolve() in self.watcher.written:
            return True
        seen[path] = Part(found)
        return False

    @property
    def inputs(self) -> list[Path]:
        return list(self._files.inputs())

    @property
    def files_met(self) -> int:
        """Changes whenever the definition may have."""
        return len(self._files.seen) + len(self.watcher.written)

    def definition(self) -> Definition:
        names = [self._files.relative(path) for path in self._files.inputs()]
        return Definition(self.parts | self._files.parts(), names)

    def settle(self) -> None:
        """Call when the code has stopped running."""
        self._constants.settle(self._files.inputs(), self._files.by_libraries)

    def check_unchanged(self, what: str) -> None:
        if changed := self._files.changed():
            name = self._files.relative(changed[0])
            raise InputError(
                f"{name} changed while the {what} was reading it, so the results would mix two "
                f"versions. Start again; or, if it is no input, add outside=[{name!r}] "
                f"to @{what}."
            )


class Unchanging:
    """In place of a fingerprint, for what is all data and reads nothing."""

    files_met = 0

    def __init__(self, definition: Definition) -> None:
        self._definition, self.code_hash = definition, definition.hash
        self.watcher, self.secrets = Watcher(lambda *_: None), dict[str, str]()

    def definition(self) -> Definition:
        return self._definition

    def settle(self) -> None:
        pass

    def check_unchanged(self, what: str) -> None:
        pass
