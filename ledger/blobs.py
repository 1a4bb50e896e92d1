"""Payloads: named by the hash of their uncompressed bytes, and found through an index."""

from collections.abc import Iterable, Iterator
from threading import Lock

import sqlalchemy as sa
import zstandard

from evalledger.ledger import tables
from evalledger.ledger.database import Database, chunks, insert
from evalledger.ledger.errors import StoreError
from evalledger.ledger.hashing import digest

PACK_BYTES = 2**18  # Large enough to compress well, small enough to open for one blob.
CACHE_BYTES = 2**25

_LOCATE = sa.select(tables.blobs).where(tables.blobs.c.hash.in_(sa.bindparam("names")))
_FETCH = sa.select(tables.raw(tables.packs.c.data)).where(tables.packs.c.id == sa.bindparam("pack"))


class DamagedBlob(StoreError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"Blob {self.name} {self.problem}. Run `evalledger verify`, and restore a backup."


def _in_packs(blobs: dict[str, bytes]) -> Iterator[dict[str, bytes]]:
    pack: dict[str, bytes] = {}
    size = 0
    for name, data in blobs.items():
        if pack and size + len(data) > PACK_BYTES:
            yield pack
            pack, size = {}, 0
        pack[name] = data
        size += len(data)
    if pack:
        yield pack


def locate(connection: sa.Connection, names: Iterable[str]) -> dict[str, tuple[str, int, int]]:
    return {
        name: (pack, start, size)
        for chunk in chunks(names)
        for name, pack, start, size in connection.execute(_LOCATE, {"names": chunk}).all()
    }


def store(connection: sa.Connection, blobs: dict[str, bytes]) -> None:
    """Add the blobs that the ledger does not have yet."""
    known = locate(connection, blobs)
    compress = zstandard.ZstdCompressor(level=1).compress
    pack_rows, index_rows = [], []
    for pack in _in_packs({name: data for name, data in blobs.items() if name not in known}):
        compressed = compress(b"".join(pack.values()))
        pack_id, start = digest(compressed), 0
        pack_rows.append((pack_id, compressed))
        for name, data in pack.items():
            index_rows.append((name, pack_id, start, len(data)))
            start += len(data)
    insert(connection, tables.packs, pack_rows)
    insert(connection, tables.blobs, index_rows)


class BlobReader:
    """The one way to a payload. Whatever it returns matches its hash."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._packs: dict[str, bytes] = {}  # Least recently used first.
        self._cached_bytes = 0
        self._lock = Lock()

    def read(self, names: Iterable[str]) -> Iterator[bytes]:
        for chunk in chunks(names):
            with self._database.reading() as connection:
                places = locate(connection, set(chunk))
            for name in chunk:
                if name not in places:
                    raise DamagedBlob(name, "is missing")
                pack, start, size = places[name]
                if type(start) is not int or type(size) is not int:
                    raise DamagedBlob(name, "has a damaged entry in the index")
                data = self._pack(pack, name)[start : start + size]
                if digest(data) != name:
                    raise DamagedBlob(name, "was altered")
                yield data

    def _pack(self, pack: str, wanted: str) -> bytes:
        with self._lock:
            data = self._packs.pop(pack, None)
            if data is None:
                data = self._fetch(pack, wanted)
                self._cached_bytes += len(data)
                while self._packs and self._cached_bytes > CACHE_BYTES:
                    self._cached_bytes -= len(self._packs.pop(next(iter(self._packs))))
            self._packs[pack] = data
            return data

    def _fetch(self, pack: str, wanted: str) -> bytes:
        with self._database.reading() as connection:
            compressed = connection.scalar(_FETCH, {"pack": pack})
        if compressed is None:
            raise DamagedBlob(wanted, f"is missing, with all of pack {pack}")
        if digest(compressed) != pack:
            raise DamagedBlob(wanted, f"is in pack {pack}, which was altered")
        return zstandard.decompress(compressed)
