"""Taking a project to another machine, and making sure that its code is the same there."""

import io
import linecache
import os
import pickle
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType, ModuleType
from typing import Any
from unittest.mock import patch

from evalledger.executors.choice import Recipe
from evalledger.executors.worker import Errand, Worker
from evalledger.identity.fingerprint import UNSEEN, Fingerprint
from evalledger.identity.loading import describe_error, search_only
from evalledger.identity.places import owner_of_file, owner_of_module
from evalledger.ledger.errors import InputError
from evalledger.ledger.secrets import scrubber
from evalledger.ledger.version import __version__
from evalledger.models.calling import keep_offline

MOST_BYTES, MOST_FILES = 2**28, 50_000
_LEFT_BEHIND = re.compile(r"\..*|__pycache__|node_modules|ledger\.db.*")
_QUOTED = re.compile(r"""["']([A-Za-z_]\w*)["']""")
_MACHINES_OWN = re.compile(r"PATH|HOME|PWD|TMPDIR|VIRTUAL_ENV|(PYTHON|LD_|RAY_|CUDA_).*|_")


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        folders[:] = [
            name
            for name in folders
            if not (_LEFT_BEHIND.fullmatch(name) or (here / name / "pyvenv.cfg").exists())
            and not here.resolve().is_relative_to((here / name).resolve())
        ]
        yield here
        yield from (here / name for name in names if not _LEFT_BEHIND.fullmatch(name))


def _files(root: Path, inputs: list[Path]) -> dict[Path, tuple[bytes, int] | None]:
    """Each file with its mode, and None for a folder. An input goes wherever it lies in `root`."""
    paths, size = [path for path in inputs if path.is_relative_to(root)], 0
    for path in _walk(root):
        paths.append(path)
        size += path.stat().st_size if path.is_file() else 0
        if size > MOST_BYTES or len(paths) > MOST_FILES:
            raise InputError(
                f"{root} holds over {MOST_BYTES >> 20} MB or {MOST_FILES:,} files, too much to "
                "send to Ray. Work in a smaller folder, with an evalledger.toml of its own."
            )
    files: dict[Path, tuple[bytes, int] | None] = {}
    for path in paths:
        if path.is_dir():
            files[path.relative_to(root)] = None
            if (path / ".git").exists():  # It marks a project's root.
                files[path.relative_to(root) / ".git"] = None
        elif path.is_file() and os.access(path, os.R_OK):
            files[path.relative_to(root)] = path.read_bytes(), path.stat().st_mode
    return files


def _project_modules() -> list[ModuleType]:
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and vars(module).get("__name__") == name
        and vars(module).get("__file__")
        and owner_of_module(name) == "project"
    ]


def _by_value(what: str, recipe: object) -> bytes:
    """All of the project's code goes as it is in memory, with whatever a script has set in it."""
    cloudpickle = import_module("ray.cloudpickle")

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc, name-defined]
        def reducer_override(self, value: Any) -> Any:
            for held in vars(value).values() if type(value) is FunctionType else ():
                if getattr(held, "wrapper", None) is value:  # A tool, which wraps itself again.
                    return getattr, (held, "wrapper")
            return super().reducer_override(value)

    with ExitStack() as stack, io.BytesIO() as file:
        for module in _project_modules():
            if module.__name__ not in cloudpickle.cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            Pickler(file).dump(recipe)
        except Exception as error:
            raise InputError(
                f"The {what} cannot be sent to Ray as an object ({describe_error(error)}). Put it "
                "in a file, and name it as file.py:name."
            ) from None
        return file.getvalue()


def _sweep(place: Path) -> None:
    """Ray ends a worker without notice, so the next one on the node removes its copy."""
    for copy in place.glob("evalledger-[0-9]*-*"):
        try:
            os.kill(int(copy.name.split("-")[1]), 0)
        except ProcessLookupError:
            shutil.rmtree(copy, ignore_errors=True)
        except (OSError, ValueError):
            continue


def _forget_modules(folder: Path) -> None:
    for module in _project_modules():
        if Path(vars(module)["__file__"]).is_relative_to(folder):
            del sys.modules[module.__name__]


@dataclass(frozen=True)
class Shipment:
    what: str
    version: str
    root: Path
    folder: Path  # The working one.
    files: dict[Path, tuple[bytes, int] | None]
    searched: list[Path]
    sources: dict[str, list[str]]  # Of code that goes as objects, which has no file there.
    variables: dict[str, str | None]
    within: Callable[[], AbstractContextManager[Any]]
    recipe: bytes
    parts: dict[str, str]  # The hashes that a worker must come to as well.

    def _check(self, errand: Errand, is_named: bool) -> None:
        theirs = errand.reach.code.definition().parts
        for label in sorted(self.parts.keys() | theirs.keys()):
            ours, found = self.parts.get(label), theirs[label].hash if label in theirs else None
            # An object is the driver's own code. A file that only one has met is checked if read.
            counts = (is_named and not label.startswith(("file ", UNSEEN))) or (
                ours and found and re.search(r"(^|: )(library|file) ", label)
            )
            if counts and ours != found:
                raise InputError(
                    f"The {self.what}'s {label} is not the same there, so its results would be "
                    "filed under the wrong hash. Give each node the same libraries, and keep "
                    "whatever differs by machine out of the code's globals."
                )

    @contextmanager
    def unpacked(self, place: str) -> Iterator[Worker]:
        if self.version != __version__:
            raise InputError(f"It has evalledger {__version__}. Install {self.version} there.")
        with ExitStack() as stack:
            _sweep(Path(place))
            scratch = TemporaryDirectory(prefix=f"evalledger-{os.getpid()}-", dir=place)
            copy = Path(stack.enter_context(scratch)).resolve() / self.root.name

            def moved(path: Path, old: Path = self.root, new: Path = copy) -> Path:
                return new / path.relative_to(old) if path.is_relative_to(old) else path

            for name, held in self.files.items():
                (copy / (name.parent if held else name)).mkdir(parents=True, exist_ok=True)
                if held:
                    (copy / name).write_bytes(held[0])
                    (copy / name).chmod(held[1])
            stack.enter_context(chdir(moved(self.folder)))
            stack.enter_context(patch.dict(os.environ))
            for variable, value in self.variables.items():
                os.environ.pop(variable, None)
                os.environ.update({} if value is None else {variable: value})
            sources = {file: (0, None, lines, file) for file, lines in self.sources.items()}
            stack.enter_context(patch.dict(linecache.cache, sources))
            stack.enter_context(patch.object(sys, "path", sys.path[:]))
            stack.enter_context(self.within())
            search_only([moved(folder) for folder in self.searched], self.root)
            stack.callback(_forget_modules, copy)
            keep_offline()
            try:
                recipe = Recipe(*pickle.loads(self.recipe))
            except Exception as error:
                problem = describe_error(error)
                raise InputError(f"{problem}. Give each node the same libraries.") from None
            is_named = isinstance(recipe.code, str)
            if is_named and ".py:" in recipe.code:
                recipe = recipe._replace(code=str(moved(self.folder / recipe.code)))
            self._check(errand := recipe.make(recipe.code), is_named)
            yield Worker(errand, False, lambda path: moved(path, copy, self.root))


def ship(
    what: str, code: Fingerprint, recipe: Recipe, within: Callable[[], AbstractContextManager[Any]]
) -> Shipment:
    """Of the environment, only those variables go that the project's code names, and credentials
    whose values go anyway, so that they get the same stand-ins."""
    folder = Path.cwd().resolve()
    home = next((p for p in (folder, *folder.parents) if (p / "evalledger.toml").is_file()), folder)
    root = code.root if home.is_relative_to(code.root) else home
    definition, is_named = code.definition(), isinstance(recipe.code, str)
    written = {vars(m)["__file__"] for m in _project_modules()} | {
        function.__code__.co_filename for function in code.functions
    }
    sources = {f: linecache.getlines(f) for f in written if owner_of_file(f) == "project"}
    named = {name for lines in sources.values() for name in _QUOTED.findall("".join(lines))}
    packed = pickle.dumps(recipe[:2]) if is_named else _by_value(what, recipe[:2])
    files = _files(root, code.inputs)
    sent = [packed, recipe.inputs, *(held[0] for held in files.values() if held)]
    met = {s for s in scrubber().values if any(os.fsencode(s) in data for data in sent)}
    named |= {name for name, value in os.environ.items() if value.strip() in met}
    return Shipment(
        what,
        __version__,
        root,
        folder,
        files,
        [Path(p).resolve() for p in sys.path if owner_of_file(p) == "project"],
        {} if is_named else sources,
        {
            name: os.environ.get(name)
            for name in named | code.named
            if not _MACHINES_OWN.fullmatch(name)
            and (name in os.environ or f"environment variable {name}" in code.parts)
        },
        within,
        packed,
        {label: part.hash for label, part in definition.parts.items()},
    )
