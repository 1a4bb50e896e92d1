"""The project files that are part of an identity."""

import ast
import hashlib
import os
from collections.abc import Iterable
from glob import glob
from pathlib import Path

from evalledger.identity.places import project_root
from evalledger.identity.reads import Watcher
from evalledger.identity.syntax import normal
from evalledger.ledger.definitions import Part
from evalledger.ledger.hashing import digest
from evalledger.ledger.values import value_hash

MAX_TEXT = 100_000
# Only these have their text stored for diffs: any other file might hold credentials.
_PROSE = frozenset({".txt", ".md", ".j2", ".jinja", ".jinja2", ".prompt", ".tmpl", ".py"})
_ABSENT = Part("absent")
_NOT_INPUTS = frozenset({".evalledger", ".git", "__pycache__"})

scratch_folders: set[Path] = set()  # Trials' working folders.


def content(path: Path) -> Part:
    try:
        if path.is_dir():
            names = sorted(set(os.listdir(path)) - _NOT_INPUTS)
            return Part(value_hash(names), "\n".join(names)[:MAX_TEXT])
        if not path.is_file():
            return _ABSENT
        if path.stat().st_size > 100 * MAX_TEXT:
            with path.open("rb") as file:
                return Part(hashlib.file_digest(file, "sha256").hexdigest())
        data = path.read_bytes()
    except OSError:
        return _ABSENT
    if b"\0" not in data:
        data = data.replace(b"\r\n", b"\n")
    shown = path.suffix in _PROSE and len(data) <= MAX_TEXT and not _looks_secret(path)
    text = data.decode(errors="replace") if shown else None
    if path.suffix == ".py":
        try:
            return Part(value_hash(normal(ast.parse(data))), text)
        except (SyntaxError, ValueError):
            pass
    return Part(digest(data), text)


def files_matching(pattern: str, folder: Path) -> list[str]:
    """By their names in `folder`. A folder that matches stands for all the files in it."""
    return [
        name
        for start in (pattern, f"{pattern}/**")
        for name in glob(start, root_dir=folder, recursive=True)
        if (folder / name).is_file() and "__pycache__" not in Path(name).parts
    ]


def _looks_secret(path: Path) -> bool:
    return any(word in path.name.lower() for word in ("key", "token", "secret", "pass", "cred"))


class Files:
    """Each file as it was when first met. One that the code also writes is state, not an input."""

    def __init__(self, home: Path, outside: Iterable[str]) -> None:
        self.home, self.root = home, project_root(home)
        self.watcher = Watcher(self._on_read)
        self.seen: dict[Path, Part] = {}
        self.by_libraries: set[Path] = set()
        self._outside = [(home / name).resolve() for name in outside]

    def _on_read(self, path: Path, by_project: bool) -> None:
        # Outside the project, libraries read certificates and settings of their own.
        if by_project or path.resolve().is_relative_to(self.root):
            self.add(path)
            if not by_project:
                self.by_libraries.add(path)

    def add(self, path: Path) -> None:
        real = path.resolve()
        excluded = [*self._outside, *scratch_folders.copy()]
        if any(real.is_relative_to(folder) for folder in excluded) or ".evalledger" in real.parts:
            return
        path = Path(os.path.normpath(path))  # A link is followed afresh each time it is hashed.
        if path not in self.seen and real not in self.watcher.written:
            part = content(path)
            if part is not _ABSENT or real.is_relative_to(self.root):
                self.seen[path] = part

    def inputs(self) -> dict[Path, Part]:
        written = self.watcher.written
        return {
            p: part for p, part in sorted(self.seen.copy().items()) if p.resolve() not in written
        }

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.home)).as_posix()

    def parts(self) -> dict[str, Part]:
        parts: dict[str, Part] = {}
        for path, part in self.inputs().items():
            if part is _ABSENT:  # It is remembered, and counts once it exists.
                continue
            inside = path.is_relative_to(self.root)
            label = f"file {self.relative(path) if inside else path.name}"
            while label in parts:
                label += "'"
            parts[label] = part if inside else Part(part.hash)
        return parts

    def changed(self) -> list[Path]:
        return [path for path, part in self.inputs().items() if content(path).hash != part.hash]
