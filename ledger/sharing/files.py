"""A shared folder and a bundle file, each behaving as a bucket does."""

import errno
import fcntl
import os
import shutil
import zipfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile

from evalledger.ledger.buckets import Absent, Denied
from evalledger.ledger.drafts import opened_folder, replacing
from evalledger.ledger.errors import InputError, StoreError
from evalledger.ledger.hashing import digest
from evalledger.ledger.sharing.parcels import MAX_PARCEL_BYTES, Refused

_SIGNATURE = b"evalledger bundle "


@contextmanager
def _at(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_denied = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        kind = Denied if is_denied else Absent if error.errno == errno.ENOENT else StoreError
        raise kind(f"{path}: {error.strerror}. Check disk space and permissions.") from None


class Folder:
    def __init__(self, path: Path) -> None:
        self._path, self._drafts = path, path / "drafts"
        with _at(path):
            path.mkdir(parents=True, exist_ok=True)

    def __str__(self) -> str:
        return self._path.as_uri()

    def put(self, key: str, data: bytes) -> None:
        path = self._path / key
        with _at(self._path):
            for folder in path.parent, self._drafts:
                folder.mkdir(parents=True, exist_ok=True)
            try:
                self._write(path, data)
            except FileNotFoundError:  # An erasure swept the draft away.
                self._write(path, data)

    def _write(self, path: Path, data: bytes) -> None:
        with replacing({path: self._drafts / os.urandom(16).hex()}) as [file]:
            file.write(data)

    def get(self, key: str, most: int) -> bytes:
        with _at(self._path), (self._path / key).open("rb") as file:
            return file.read(min(most, os.fstat(file.fileno()).st_size))

    def _walk(self, prefix: str) -> Iterator[str]:
        try:
            entries = list(os.scandir(self._path / prefix))
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from self._walk(f"{prefix}{entry.name}/")
            elif entry.is_file(follow_symlinks=False):
                yield prefix + entry.name

    def keys(self, prefix: str) -> list[str]:
        """`prefix` ends in a slash."""
        if not self._path.is_dir():
            raise StoreError(f"The folder {self._path} is no longer there. Mount it again.")
        with _at(self._path):
            return sorted(self._walk(prefix))

    def delete(self, keys: Iterable[str]) -> None:
        """With the drafts of writers that were killed, which may hold the same bytes."""
        with _at(self._path):
            for key in (*keys, *self.keys("drafts/")):
                (self._path / key).unlink(missing_ok=True)


def _seal(keys: Iterable[str]) -> bytes:
    return _SIGNATURE + digest("\n".join(sorted(keys)).encode()).encode()


class Bundle:
    """A zip file, of which nothing is ever extracted. Its comment vouches for its list of keys."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._stack = path, stack
        self._held: dict[str, zipfile.ZipFile] = {}
        self._sorted: list[str] | None = None
        self._added: zipfile.ZipFile | None = None
        self._has_changed = False
        if path.exists():
            with _at(path):
                self._open()

    def __str__(self) -> str:
        return str(self._path)

    def _open(self) -> None:
        try:
            held = self._stack.enter_context(zipfile.ZipFile(self._path))
            if not held.comment.startswith(_SIGNATURE):
                raise zipfile.BadZipFile
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise InputError(
                f"{self._path} is not a bundle, or was cut short. Check the path, or copy it again."
            ) from None
        entries = held.infolist()
        if held.comment != _seal(held.namelist()):
            raise Refused("its list of contents was altered")
        if any(e.compress_type != zipfile.ZIP_STORED or e.flag_bits & 1 for e in entries):
            raise Refused("it has a compressed or encrypted entry, which evalledger never writes")
        if sum(e.file_size for e in entries) > self._path.stat().st_size:
            raise Refused("its entries claim more bytes than it has")
        self._held = dict.fromkeys(held.namelist(), held)
        for key in self._held:  # Each has a checksum, so damage is found before anything is copied.
            self.get(key, MAX_PARCEL_BYTES)

    def put(self, key: str, data: bytes) -> None:
        with _at(self._path):
            if self._added is None:
                spool = self._stack.enter_context(TemporaryFile(dir=self._path.parent))  # noqa: SIM115
                self._added = self._stack.enter_context(zipfile.ZipFile(spool, "w"))
            if key not in self._held:
                self._added.writestr(key, data)
                self._held[key], self._sorted, self._has_changed = self._added, None, True

    def get(self, key: str, most: int) -> bytes:
        try:
            with self._held[key].open(key) as entry:
                return entry.read(most)
        except (zipfile.BadZipFile, NotImplementedError, EOFError, ValueError, OSError):
            raise Refused("an entry does not match its checksum") from None

    def keys(self, prefix: str) -> list[str]:
        keys = self._sorted = self._sorted or sorted(self._held)
        after = (keys[place] for place in range(bisect_left(keys, prefix), len(keys)))
        return list(takewhile(lambda key: key.startswith(prefix), after))

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            del self._held[key]
            self._sorted, self._has_changed = None, True

    def save(self) -> None:
        draft = self._path.with_name(f".{self._path.name}.draft")
        draft.unlink(missing_ok=True)
        if not self._has_changed:
            return
        with replacing({self._path: draft}) as [file], zipfile.ZipFile(file, "w") as saved:
            saved.comment = _seal(self._held)
            for key, held in sorted(self._held.items()):
                with held.open(key) as old, saved.open(zipfile.ZipInfo(key), "w") as new:
                    shutil.copyfileobj(old, new, 2**20)


@contextmanager
def bundle(path: Path, *, writing: bool) -> Iterator[Bundle]:
    """Writers take turns. The file is replaced when the block ends, unless that raises."""
    with ExitStack() as stack:
        if writing:
            with _at(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context(opened_folder(path.parent)), fcntl.LOCK_EX)
        yield (opened := Bundle(path, stack))
        if writing:
            with _at(path):
                opened.save()
