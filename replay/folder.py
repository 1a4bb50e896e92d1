"""A trial's working folder. What tools do to it is recorded, like what they do to the state."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from evalledger.identity.files import scratch_folders
from evalledger.ledger.errors import InputError
from evalledger.ledger.hashing import digest
from evalledger.ledger.values import encode, pack, unpack
from evalledger.replay.patches import Patch

MAX_FILE_BYTES = 20_000_000
_MARKER = b"<trial.workdir>"

Listing = dict[str, str | None]  # Relative path -> hash of the file, or None for a folder.


class Folder:
    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="trial-", ignore_cleanup_errors=True)
        self.path = Path(self._temporary.name).resolve()
        self._spelt = encode(str(self.path))[1:-1]
        self._hashes: dict[tuple[int, ...], str] = {}
        scratch_folders.add(self.path)

    def hide(self, data: bytes) -> bytes:
        """Every trial has another path, so stored values hold a marker in its place."""
        return data.replace(self._spelt, _MARKER)

    def reveal(self, data: bytes) -> bytes:
        return data.replace(_MARKER, self._spelt)

    def _hash(self, file: Path) -> str:
        status = file.stat()
        known = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        # A small file is read again, since two quick writes can leave the same times.
        if status.st_size < 2**16 or known not in self._hashes:
            self._hashes[known] = digest(file.read_bytes())
        return self._hashes[known]

    def listing(self) -> Listing:
        found: Listing = {}
        for parent, folders, files in os.walk(self.path):
            for path in (Path(parent, name) for name in (*folders, *files)):
                with suppress(OSError):  # A parallel call has just removed it.
                    if not path.is_symlink() and (path.is_dir() or path.is_file()):
                        name = path.relative_to(self.path).as_posix()
                        found[name] = None if path.is_dir() else self._hash(path)
        return found

    def changes(self, before: Listing, after: Listing) -> Patch:
        patch: Patch = [[["files", name]] for name in sorted(before.keys() - after.keys())]
        for name in sorted(name for name, _ in after.items() - before.items()):
            path = self.path / name
            if after[name] and path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(
                    f"{name} in trial.workdir is over {MAX_FILE_BYTES:,} bytes, too large to "
                    'record. Declare the tool effect="local", or keep the file elsewhere.'
                )
            patch.append([["files", name], pack(path.read_bytes()) if after[name] else None])
        return patch

    def apply(self, patch: Patch) -> None:
        for (_, name), *content in patch:
            path = (self.path / name).resolve()
            if self.path not in path.parents:
                raise InputError(
                    f"A recording writes {name!r}, outside trial.workdir. Record again."
                )
            if path.is_dir():
                shutil.rmtree(path)
            if content == [None] or not content:
                path.unlink(missing_ok=True)
            if content == [None]:
                path.mkdir(parents=True)
            elif content:
                path.write_bytes(unpack(content[0]))

    def remove(self) -> None:
        self._temporary.cleanup()
        scratch_folders.discard(self.path)


def needs_folder(data: bytes) -> bool:
    return _MARKER in data
