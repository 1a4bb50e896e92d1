"""Loading the code that `file.py:name` or `module:name` refers to."""

import importlib
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import reduce
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from evalledger.identity.edited import forget_if_edited
from evalledger.identity.places import owner_of_file, project_root
from evalledger.identity.reads import Watcher
from evalledger.ledger.errors import InputError
from evalledger.ledger.hashing import digest


class FreshLoader(SourceFileLoader):
    """Compiles from source every time, and keeps what it compiled.

    A cached .pyc is reused after an edit that keeps the file's size and lands in the same second.
    """

    text = ""
    reads: Sequence[tuple[int, Path]] = ()  # Each file read on import, by the line that read it.

    def get_code(self, fullname: str) -> CodeType:
        data = self.get_data(self.path)
        code = compile(data, self.path, "exec", dont_inherit=True)
        self.text = decode_source(data)
        return code

    def exec_module(self, module: ModuleType) -> None:
        code = self.get_code(module.__name__)
        reads: list[tuple[int, Path]] = []
        self.reads = reads

        def on_read(path: Path, _: bool) -> None:
            stack = traceback.walk_stack(sys._getframe())
            reads.extend((line, path) for frame, line in stack if frame.f_code is code)

        Watcher(on_read).run(exec, code, vars(module))


class _ProjectFinder(PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = super().find_spec(fullname, path, target)
        fresh = spec and type(spec.loader) is SourceFileLoader
        if spec and spec.origin and fresh and owner_of_file(spec.origin) == "project":
            spec.loader = FreshLoader(fullname, spec.origin)
        return spec


class _Imports:
    """What loading has added to the interpreter. It stays for imports made in mid-trial."""

    def __init__(self) -> None:
        self.folders: list[str] = []
        self.modules: set[str] = set()

    def reset(self) -> None:
        for name in self.modules:
            sys.modules.pop(name, None)
        for folder in self.folders:
            if folder in sys.path:
                sys.path.remove(folder)
        self.folders, self.modules = [], set()
        importlib.invalidate_caches()

    def search(self, folder: Path) -> None:
        """Ahead of libraries but behind Python's own modules, which evalledger still needs."""
        if str(folder) not in sys.path:
            libraries = (i for i, p in enumerate(sys.path) if owner_of_file(p) == "library")
            sys.path.insert(next(libraries, len(sys.path)), str(folder))
            self.folders.append(str(folder))


_imports = _Imports()


def search_only(folders: Sequence[Path], not_under: Path) -> None:
    """In a worker: import a copy of the project from `folders`, and never the original."""
    _imports.reset()
    sys.path[:] = [
        p
        for p in sys.path
        if owner_of_file(p) != "project" or not Path(p).is_relative_to(not_under)
    ]
    for folder in folders:
        _imports.search(folder)
    _imports.folders = []  # They outlast the next load.


@contextmanager
def importing_project() -> Iterator[None]:
    """Project modules imported in this block are compiled afresh, and last until the next load."""
    before = set(sys.modules)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _ProjectFinder)
    try:
        yield
    finally:
        sys.meta_path.remove(_ProjectFinder)
        _imports.modules.update(
            name
            for name in set(sys.modules) - before
            if isinstance(getattr(sys.modules[name], "__loader__", None), FreshLoader)
        )


def _package_of(file: Path) -> tuple[Path, str]:
    """The folder from which a file is imported, and its module name there."""
    folder, names = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder, names = folder.parent, [folder.name, *names]
    return folder, ".".join(names)


def _import_file(file: Path) -> ModuleType:
    folder, name = _package_of(file)
    for place in (folder, file.parent, project_root(file.parent), Path.cwd()):
        _imports.search(place)
    taken = sys.modules.get(name)
    is_it = getattr(taken, "__file__", None) == str(file)
    if "." in name or (is_it and isinstance(getattr(taken, "__loader__", None), FreshLoader)):
        return importlib.import_module(name)
    if taken is not None or name in sys.stdlib_module_names:
        name = f"{name}_{digest(os.fsencode(file))[:8]}"
        if name in sys.modules:
            return sys.modules[name]
    spec = spec_from_file_location(name, file, loader=FreshLoader(name, str(file)))
    assert spec and spec.loader
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _import_module(name: str) -> ModuleType:
    _imports.search(Path.cwd())
    return importlib.import_module(name)


def blame(error: BaseException) -> tuple[str | None, int | None]:
    """The last line of the project's own code on the way to an error."""
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        return error.filename, error.lineno
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if owner_of_file(frame.f_code.co_filename) == "project":
            return frame.f_code.co_filename, line
    return None, None


def describe_error(error: BaseException) -> str:
    file, line = blame(error)
    place = f" ({os.path.basename(file)}, line {line})" if file else ""
    return f"{type(error).__name__}: {error}{place}"


def _load(reference: str) -> Any:
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise InputError(f"{reference!r} does not name code. Write file.py:name or module:name.")
    is_file = where.endswith(".py")
    if is_file and not os.path.isfile(where):
        raise InputError.at(where, None, "no such file. Check the path.")
    try:
        module = _import_file(Path(where).resolve()) if is_file else _import_module(where)
    except (Exception, SystemExit) as error:
        file, line = blame(error)
        cause = str(error.msg if isinstance(error, SyntaxError) else error).removesuffix(".")
        problem = f"{type(error).__name__}: {cause}. Fix that, so that {reference} can be loaded."
        if isinstance(error, InputError):  # It has its own next step.
            problem = str(error)
        raise InputError.at(os.path.relpath(file) if file else where, line, problem) from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        close = [f"Did you mean {n!r}?" for n in get_close_matches(name, dir(module), 1)]
        step = close[0] if close else "Correct the name, in evalledger.toml or in the command."
        raise InputError.at(where, None, f"it defines no {name!r}. {step}") from None


def load_all(references: Sequence[Any]) -> list[Any]:
    """Load each text reference from its source as it is now, as a new process would. Anything
    that is not text is returned as it is."""
    if not any(isinstance(reference, str) for reference in references):
        return list(references)
    _imports.reset()
    forget_if_edited()
    with importing_project():
        return [_load(item) if isinstance(item, str) else item for item in references]
