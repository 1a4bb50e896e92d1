"""Seeing which files a piece of code reads while it runs, through Python's audit events."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from evalledger.identity.places import owner_of_file

T = TypeVar("T")

_CHANGES = {"os.rename": slice(0, 2), "os.remove": slice(0, 1)}  # Event -> which arguments.
_EVENTS = frozenset(
    {"open", "exists", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen", *_CHANGES}
)
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_DEVICES = ("/proc/", "/sys/", "/dev/")
_UNRELATED = ("linecache", "importlib.metadata", "shutil", "tempfile")


class Watcher:
    """`on_read(path, by_project)` is told of each file or folder before its first read."""

    def __init__(self, on_read: Callable[[Path, bool], None]) -> None:
        self.written: set[Path] = set()
        self.sees_databases = False  # SQLite does not say whether it will read or write.
        self._on_read = on_read
        self._seen: set[str] = set()
        _install()

    def run(self, function: Callable[..., T], *args: Any) -> T:
        token = current_watcher.set(self)
        try:
            return function(*args)
        finally:
            current_watcher.reset(token)

    def notice(self, event: str, args: tuple[Any, ...], frame: FrameType | None) -> None:
        if event in _CHANGES:
            self.written.update(
                Path(os.path.realpath(path)) for path in _paths(args[_CHANGES[event]])
            )
        elif event == "open" and args[2] & _WRITING:
            self.written.update(Path(os.path.realpath(path)) for path in _paths(args[:1]))
        elif event == "subprocess.Popen":  # What it reads is hidden, but its arguments are not.
            words = args[1] if isinstance(args[1], list | tuple) else [args[1]]
            for word in _paths(words):
                for path in {word, *word.split()}:
                    if os.path.isfile(path := os.path.join(args[2] or "", path)):
                        self.read(path, by_project=False)
        elif event == "sqlite3.connect":
            for path in _paths(args[:1]) if self.sees_databases else ():
                if os.path.isfile(path := path.removeprefix("file:").partition("?")[0]):
                    self.read(path, by_project=True)
        elif event != "exists" or not os.path.isdir(args[0]):
            for path in _paths([args[0] or "."]):
                if path not in self._seen and (caller := _caller(frame, event)) is not None:
                    if event == "exists":  # Outside the project, only a real read counts.
                        self.read(path, by_project=False)
                    else:
                        self._seen.add(path)
                        self.read(path, by_project=caller)

    def read(self, path: str, by_project: bool) -> None:
        if os.path.basename(os.path.dirname(path)) == "__pycache__":
            path = os.path.join(path, "..", "..", os.path.basename(path).partition(".")[0] + ".py")
        path = os.path.abspath(path)
        if not path.startswith(_DEVICES) and owner_of_file(path) == "project":
            self._on_read(Path(path), by_project)


current_watcher: ContextVar[Watcher | None] = ContextVar("evalledger.watcher", default=None)


def _paths(values: Any) -> list[str]:
    return [os.fsdecode(value) for value in values if isinstance(value, str | bytes | os.PathLike)]


def _caller(frame: FrameType | None, event: str) -> bool | None:
    """Whether the project itself asked for the read; None where it is Python's housekeeping."""
    while frame is not None:
        module, owner = frame.f_globals.get("__name__", ""), owner_of_file(frame.f_code.co_filename)
        searching = event != "open" and module.startswith("importlib._")
        if searching or module.startswith(_UNRELATED[:2] if event == "open" else _UNRELATED):
            return None
        if owner != "python" and module != __name__:
            return owner == "project" or module == "evalledger.identity.loading"
        frame = frame.f_back
    return None


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS and (watcher := current_watcher.get()) is not None:
        token = current_watcher.set(None)
        try:
            watcher.notice(event, args, sys._getframe().f_back)
        except (OSError, ValueError):  # A path that is no path: the call itself will say so.
            pass
        finally:
            current_watcher.reset(token)


@contextmanager
def noticing_existence() -> Iterator[None]:
    """Asking whether a file exists raises no audit event, yet decides what the code does."""
    original = os.stat

    def stat(path: Any, *args: Any, **kwargs: Any) -> os.stat_result:
        frame: FrameType | None = sys._getframe(1)
        while (
            frame and current_watcher.get() and owner_of_file(frame.f_code.co_filename) == "python"
        ):
            if frame.f_code.co_name in ("exists", "is_file", "isfile"):
                _audit("exists", (path,))
                break
            frame = frame.f_back
        return original(path, *args, **kwargs)

    # shutil looks the function up in these sets to learn what it can do.
    abilities = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks)
    listed = [functions for functions in abilities if original in functions]
    for functions in listed:
        functions.add(stat)
    os.stat = stat
    try:
        yield
    finally:
        os.stat = original
        for functions in listed:
            functions.discard(stat)


@cache
def _install() -> None:
    sys.addaudithook(_audit)
