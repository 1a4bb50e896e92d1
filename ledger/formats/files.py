"""The files under a path, those in archives included. No member is written out under its name."""

import gzip
import lzma
import os
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import zstandard

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.source import unreadable

MIB = 2**20
FREE_BYTES = 256 * MIB  # What any archive may expand to, plus:
MAX_RATIO = 250  # For each of its own bytes.
MAX_NESTING = 3
_ZSTD = 93  # The zip method that Inspect writes, and that zipfile reads only from Python 3.14.
_TARS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, zstandard.ZstdError),
    *(struct.error, EOFError, OSError, NotImplementedError, UnicodeDecodeError),
)


@dataclass
class Allowance:
    """What one file on disk may still expand to, with all the archives inside it."""

    path: Path
    left: int

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise InputError.at(
                self.path,
                None,
                f"It expands to more than {FREE_BYTES // MIB} MiB plus {MAX_RATIO} times its own "
                "size. If you trust it, unpack it and import the folder.",
            )


@dataclass
class File:
    path: Path  # That of a member goes on from its archive's.
    data: IO[bytes]  # Seekable. It is closed when the next file is asked for.
    allowance: Allowance


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        problem = f"It cannot be unpacked: {error}. Check that it was written in full."
        raise InputError.at(path, None, problem) from None


class Zip:
    def __init__(self, file: File) -> None:
        self._file = file
        with unpacking(file.path):
            self._archive = zipfile.ZipFile(file.data)
        # Where a name is repeated, the last one stands.
        self.members = {m.filename: m for m in self._archive.infolist() if not m.is_dir()}
        file.allowance.spend(sum(member.file_size for member in self.members.values()))

    def chunks(self, name: str) -> Iterator[bytes]:
        """Never more than the size that the member declares."""
        member = self.members[name]
        with unpacking(self._file.path):
            if member.flag_bits & 1:
                raise NotImplementedError(f"{name!r} is encrypted")
            stream = self._zstd(member) if member.compress_type == _ZSTD else self._plain(member)
            left, crc = member.file_size, 0
            while left and (chunk := stream.read(min(left, MIB))):
                left, crc = left - len(chunk), zlib.crc32(chunk, crc)
                yield chunk
            if left or crc != member.CRC:
                raise zipfile.BadZipFile(f"{name!r} fails its checksum")

    def _plain(self, member: zipfile.ZipInfo) -> IO[bytes]:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # For the other methods, zipfile expands a whole block whatever size is asked for.
            raise NotImplementedError("only stored, deflate and zstd members are read")
        return self._archive.open(member)

    def _zstd(self, member: zipfile.ZipInfo) -> Any:
        data = self._file.data
        data.seek(member.header_offset + 26)  # The lengths of the local name and extra field.
        data.seek(sum(struct.unpack("<HH", data.read(4))), os.SEEK_CUR)
        packed = data.read(member.compress_size)
        return zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)


def _gunzipped(file: File) -> Iterator[bytes]:
    """A gzip file declares no size, so each part of it is also held to the ratio."""
    so_far, read = Allowance(file.allowance.path, FREE_BYTES), 0
    with unpacking(file.path), gzip.open(file.data) as stream:
        while chunk := stream.read(MIB):
            file.allowance.spend(len(chunk))
            so_far.spend(len(chunk) - MAX_RATIO * (file.data.tell() - read))
            read = file.data.tell()
            yield chunk


def _tar_members(file: File, skipped: Counter[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
    def chunks(stream: IO[bytes]) -> Iterator[bytes]:
        with unpacking(file.path):
            yield from iter(lambda: stream.read(MIB), b"")

    class Member(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
            try:
                return super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                if type(error).__name__ != "EOFHeaderError":  # tarfile would take it for the end.
                    raise tarfile.ReadError("a header is damaged or missing") from None
                raise

        def _proc_member(self, archive: tarfile.TarFile) -> Any:
            """tarfile's hook for subclasses. Every header passes here, those of long names too,
            before its data is read."""
            file.allowance.spend(tarfile.BLOCKSIZE + max(self.size, 0))
            return super()._proc_member(archive)  # type: ignore[misc]

    with unpacking(file.path), tarfile.open(fileobj=file.data, tarinfo=Member) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It keeps every header.
            if "size" in member.pax_headers:
                file.allowance.spend(max(member.size, 0))
            if member.isfile() and not member.issparse():
                stream = archive.extractfile(member)
                assert stream
                yield member.name, chunks(stream)
            elif not member.isdir():
                skipped["links and special files"] += 1


def _is_hidden(name: str) -> bool:
    return name == "__MACOSX" or name.startswith("._") or name in (".DS_Store", ".git")


def _expanded(file: File, skipped: Counter[str], depth: int = 0) -> Iterator[File]:
    name, home = file.path.name.lower(), file.path
    members: Iterator[tuple[str, Iterator[bytes]]]
    if name.endswith(_TARS):
        members = _tar_members(file, skipped)
    elif name.endswith(".gz"):
        members, home = iter([(file.path.stem, _gunzipped(file))]), home.parent
    elif name.endswith(".zip"):
        archive = Zip(file)
        members = ((member, archive.chunks(member)) for member in sorted(archive.members))
    else:
        yield file
        return
    if depth == MAX_NESTING:
        problem = f"Archives are nested more than {MAX_NESTING} deep. Unpack the outer ones."
        raise InputError.at(file.path, None, problem)
    for member, chunks in members:
        parts = [part for part in member.replace("\\", "/").split("/") if part.strip(".")]
        if any(map(_is_hidden, parts)):
            skipped["hidden files and folders"] += 1
            continue
        with SpooledTemporaryFile(8 * MIB) as data:
            for chunk in chunks:
                data.write(chunk)
            data.seek(0)
            inner = File(home.joinpath(*parts), data, file.allowance)
            yield from _expanded(inner, skipped, depth + 1)


def _paths(folder: Path, skipped: Counter[str], seen: set[str]) -> Iterator[Path]:
    if (real := os.path.realpath(folder)) in seen:  # Links may lead in a circle.
        return
    seen.add(real)
    for name in sorted(os.listdir(folder)):
        if name.startswith(".") or _is_hidden(name):
            skipped["hidden files and folders"] += 1
        elif (inner := folder / name).is_file():
            yield inner
        elif inner.is_dir():
            yield from _paths(inner, skipped, seen)
        else:
            skipped["links and special files"] += 1


def files_under(root: Path, skipped: Counter[str]) -> Iterator[File]:
    """In order of name, or in a tar's own order."""
    try:
        for path in _paths(root, skipped, set()) if root.is_dir() else [root]:
            with path.open("rb") as data:
                allowance = Allowance(path, FREE_BYTES + MAX_RATIO * path.stat().st_size)
                yield from _expanded(File(path, data, allowance), skipped)
    except OSError as error:
        raise unreadable(Path(error.filename or root), error) from None
