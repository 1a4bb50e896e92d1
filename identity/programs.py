"""The identity of a command that runs as a process of its own: the same in every checkout."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from evalledger.identity.files import content, files_matching
from evalledger.identity.imports import (
    SCRIPTS,
    entry_points,
    is_installed,
    module_files,
    with_imports,
)
from evalledger.identity.places import owner_of_file
from evalledger.identity.settings import portable, portable_settings, portable_value
from evalledger.ledger.definitions import Part
from evalledger.ledger.errors import InputError
from evalledger.ledger.values import value_hash

_NO_INPUT = re.compile(r"\.evalledger|\.git|\.env.*")
_JOINED_FOLDERS = 2  # As in `join(here, "data", "prompts", "system.txt")`.


def callers_folder() -> Path:
    """That of the user's file which is calling evalledger."""
    frame: Any = sys._getframe()
    while frame and owner_of_file(frame.f_code.co_filename) != "project":
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else ""
    return Path(file).resolve().parent if os.path.isfile(file) else Path.cwd().resolve()


def words_of(command: Any) -> list[str]:
    words: list[Any] = list(command) if isinstance(command, list | tuple) else [None]
    if not words or not all(isinstance(word, str | os.PathLike) for word in words):
        raise InputError(f"{command!r} is no command. Give a program and its arguments, as text.")
    return list(map(os.fspath, words))


def texts_of(given: Any, what: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"{what}= is a {type(given).__name__}. Give a dict of text.")
    for name, value in (given or {}).items():
        if not isinstance(name, str) or not isinstance(value, str | os.PathLike):
            raise InputError(f"{name} in {what}= is a {type(value).__name__}. Give text.")
    return {name: os.fspath(value) for name, value in (given or {}).items()}


def _matching(pattern: str, folder: Path) -> list[Path]:
    if not (files := [folder / name for name in files_matching(pattern, folder)]):
        raise InputError(f"files=[{pattern!r}] matches nothing in {folder}.")
    return [path.resolve() for path in files if not is_installed(path)]


class Program:
    """Paths in `command` and `patterns` start at `folder`. A file that the command names and that
    is no script counts only `with_data`: a server's may be the database that it changes. The same
    goes for a project file that a script names, unless that is `outside`."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        root: Path,
        variables: Mapping[str, str],
        patterns: Sequence[str] = (),
        *,
        with_data: bool = False,
        outside: Sequence[str] = (),
    ) -> None:
        self._folder, self.root, self._with_data = folder, root, with_data
        self._data: set[Path] = set()  # What scripts name.
        self._outside = [(folder / name).resolve() for name in outside]
        listed = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
        self.searched = searched = [
            folder,
            *(folder / place for place in listed),
            root,
            root / "src",
        ]
        named = [self._own(word, place == 0) for place, word in enumerate(command)]
        # `sh -c` takes a whole command as one word.
        inner = [piece for word in command[1:] for piece in word.split()]
        self.modules = [
            path
            for flag, name in pairwise(inner)
            if flag == "-m" and re.fullmatch(r"[\w.]+", name)
            for path in module_files(f"{name}.__main__", searched)
        ]
        declared = [path for pattern in patterns for path in _matching(pattern, folder)]
        starts = [*named, *(self._own(piece, False) for piece in inner), *self.modules, *declared]
        starts += [path for word in {*command[1:], *inner} for path in self._entry_points(word)]
        named_by = self._named_by if with_data else None
        paths = with_imports(filter(None, starts), searched, root, named_by)
        self.files = {path: content(path) for path in sorted(paths)}
        self.name = " ".join(self._spelt(command, named))
        settings = portable_settings(variables, root)
        self.parts = {"command": Part(value_hash(self.name), self.name)}
        if settings:
            self.parts["variables"] = Part(value_hash(settings))
        for path, part in self.files.items():
            label = f"file {self._label(path)}"
            while label in self.parts:
                label += "'"
            self.parts[label] = part

    def _own(self, word: str, is_program: bool) -> Path | None:
        if not os.path.isfile(path := self._folder / word) or is_installed(path):
            return None
        in_project = (path := path.resolve()).is_relative_to(self.root)
        counts = path.suffix in SCRIPTS or (in_project and (is_program or self._with_data))
        return path if counts else None

    def _entry_points(self, word: str) -> list[Path]:
        found = entry_points(self._folder / word) if word and "\0" not in word else []
        return [path for path in found if path.resolve().is_relative_to(self.root)]

    def _is_input(self, path: Path) -> bool:
        return (
            path.is_relative_to(self.root)
            and not any(map(_NO_INPUT.fullmatch, path.relative_to(self.root).parts))
            and not any(map(path.is_relative_to, self._outside))
        )

    def _named_by(self, script: Path, texts: Iterable[str]) -> set[Path]:
        """From the script's folder, from one above it, or from a folder that it names too."""
        names = {name for text in texts for name in (text, text.lstrip("/")) if name.isprintable()}
        folders = {self._folder, script.parent, *filter(self._is_input, script.parents)}
        seen: set[Path] = set()
        for _ in range(_JOINED_FOLDERS + 1):
            paths = (os.path.join(folder, name) for folder in folders for name in names)
            real = {Path(path).resolve() for path in paths if os.path.exists(path)}
            seen |= folders
            folders = set(filter(Path.is_dir, new := set(filter(self._is_input, real)) - seen))
            seen |= new
        self._data |= (files := set(filter(Path.is_file, seen)))
        return files

    def _label(self, path: Path) -> str:
        inside = path.is_relative_to(self.root)
        return path.relative_to(self.root).as_posix() if inside else path.name

    def _spelt(self, command: Sequence[str], named: Sequence[Path | None]) -> Iterator[str]:
        for before, word, path in zip([None, *command], command, named, strict=False):
            if path:
                yield self._label(path)
            elif before is None:
                yield re.sub(r"^(python)[\d.]*(\.exe)?$", r"\1", os.path.basename(word))
            elif not before.startswith("-") or "=" in before or word.startswith("--"):
                yield portable(word, self.root)
            elif (value := portable_value(before, word, self.root)) is not None:
                yield value

    def check_unchanged(self) -> None:
        for path, part in self.files.items():
            if content(path).hash != part.hash:
                is_data = path in self._data
                name = os.path.relpath(path, self._folder)
                way_out = f"; or, if it is no input, add outside=[{name!r}]" if is_data else ""
                raise InputError(
                    f"{self._label(path)} changed while `{self.name}` was in use, so the results "
                    f"would mix two versions. Start again{way_out}."
                )
