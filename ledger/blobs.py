"""Payloads: named by the hash of their uncompressed bytes, and found through an index."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import groupby
from threading import Lock
from typing import Any

import sqlalchemy as sa
import zstandard

from evalledger.ledger import tables
from evalledger.ledger.buckets import Absent, Bucket
from evalledger.ledger.database import Database, chunks
from evalledger.ledger.errors import InputError, StoreError
from evalledger.ledger.hashing import digest
from evalledger.ledger.patience import patiently

PACK_BYTES = 2**20  # Large enough to compress well, small enough to open for one blob.
OBJECT_BYTES = 2**23  # Of the packs that go to a bucket in one request.
CACHE_BYTES = 2**25
MAX_BLOB_BYTES = 2**29
ERASED = ""  # In the index, in place of a pack. The entry keeps the blob from being stored again.
_UNWIPED = 1  # As its size: its bytes may still be in a free page, or in an old object.

_LOCATE = sa.select(tables.blobs).where(tables.blobs.c.hash.in_(sa.bindparam("names")))
_PACK = tables.packs.c
_FETCH = sa.select(tables.raw(_PACK.data), _PACK.object, _PACK.start, _PACK.size).where(
    _PACK.id == sa.bindparam("pack")
)
_HOLDER = sa.func.coalesce(_PACK.object, _PACK.id)
Places = dict[str, tuple[str, int, int]]  # By hash: the pack, and the start and size in it.


class DamagedBlob(StoreError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name, self.problem = name, problem

    def __str__(self) -> str:
        return f"Blob {self.name} {self.problem}. Run `evalledger verify`, and restore a backup."


def grouped(items: Iterable[tuple[str, bytes]], limit: int) -> Iterator[dict[str, bytes]]:
    group: dict[str, bytes] = {}
    size = 0
    for name, data in items:
        if group and size + len(data) > limit:
            yield group
            group, size = {}, 0
        group[name] = data
        size += len(data)
    if group:
        yield group


def _laid_out(holder: str, group: dict[str, bytes]) -> Iterator[tuple[str, str, int, int]]:
    start = 0
    for name, data in group.items():
        yield name, holder, start, len(data)
        start += len(data)


def locate(connection: sa.Connection, names: Iterable[str]) -> Places:
    return {
        name: (pack, start, size)
        for chunk in chunks(names)
        for name, pack, start, size in connection.execute(_LOCATE, {"names": chunk}).all()
    }


class _Cache:
    def __init__(self) -> None:
        self._held: dict[str, bytes] = {}  # Least recently used first.
        self._bytes = 0

    def get(self, key: str, fetch: Callable[[], bytes]) -> bytes:
        data = self._held.pop(key, None)
        if data is None:
            data = fetch()
            self._bytes += len(data)
            while self._held and self._bytes > CACHE_BYTES:
                self._bytes -= len(self._held.pop(next(iter(self._held))))
        self._held[key] = data
        return data


class Blobs:
    """Packs are rows of the database; or with a bucket, parts of its objects."""

    def __init__(self, database: Database, stand_in: Callable[[str], bytes | None]) -> None:
        self._database, self._stand_in = database, stand_in
        self.bucket = Bucket(database.place.bucket) if database.place.bucket else None
        self._packs, self._objects, self._lock = _Cache(), _Cache(), Lock()
        self._identity, self._has_moved_in = "", False

    def folder(self, connection: sa.Connection) -> str:
        """Where its objects are, in a bucket that other ledgers may use too: with its earlier ones,
        or under a new name."""
        if self.bucket is None:
            return ""
        earlier = connection.scalar(sa.select(_PACK.object).where(_PACK.object != "").limit(1))
        name = os.urandom(16).hex() if earlier is None else str(earlier).partition("/")[0]
        if not re.fullmatch("[0-9a-f]{32}", name):  # As a path, it could lead anywhere.
            raise StoreError("The ledger's table of packs was altered. Restore a backup.")
        if earlier and not (self._has_moved_in or f"/{self._signature(connection)[0]}-" in earlier):
            self._check_move(self.bucket, earlier)
        return name

    def _check_move(self, bucket: Bucket, key: str) -> None:
        """Under a misspelt prefix, new objects would be lost to everyone else."""
        try:
            bucket.get(key, 1)
        except Absent:
            raise InputError(
                f"{bucket} lacks the objects of the ledger at {self._database.place}. Check "
                "?blobs= in its URL, or finish copying them there."
            ) from None
        self._has_moved_in = True

    def _signature(self, connection: sa.Connection) -> tuple[str, str]:
        """An object's name says under which prefix it was written, and by which database."""
        self._identity = self._identity or self._database.identity(connection)
        return digest(str(self.bucket).encode())[:8], digest(self._identity.encode())[:8]

    def _own_objects(self, connection: sa.Connection) -> list[str]:
        """Those that it may delete. Any that came from another prefix are copies, and its own."""
        if self.bucket is None:
            return []
        folder, (prefix, writer) = self.folder(connection), self._signature(connection)
        keys, here = list[str](), f"{folder}/{prefix}-"
        for page in chunks(self.bucket.keys(f"{folder}/"), 1000):
            keys += page
            connection.execute(sa.select(1))  # A server takes its lock from a writer that is idle.
        if any(key.startswith(here) and not key.startswith(here + writer) for key in keys):
            raise InputError(
                f"Another copy of the ledger at {self._database.place} has written to "
                f"{self.bucket}, and an erasure would delete objects that it needs. Copy the "
                "objects to a new prefix, name that in ?blobs=, and run this again. Then erase in "
                "the other copy too or, if it is gone, delete the old prefix."
            )
        return keys

    def store(self, connection: sa.Connection, blobs: dict[str, bytes], folder: str) -> None:
        """Add those that the ledger lacks. An object is in the bucket before any row names it."""
        known, insert = locate(connection, blobs), partial(self._database.insert, connection)
        compress = zstandard.ZstdCompressor(level=2).compress
        packs, index = [], list[tuple[Any, ...]]()
        for group in grouped((b for b in blobs.items() if b[0] not in known), PACK_BYTES):
            compressed = compress(b"".join(group.values()))
            packs.append((digest(compressed), compressed))
            index += _laid_out(packs[-1][0], group)
        if self.bucket is None or not folder:  # A ledger with no event yet has no folder.
            insert(tables.packs, [(*pack, None, None, None) for pack in packs])
        else:
            for group in grouped(packs, OBJECT_BYTES):
                key = f"{folder}/{'-'.join(self._signature(connection))}-{os.urandom(16).hex()}"
                self.bucket.put(key, b"".join(group.values()))
                insert(tables.packs, [(pack, b"", *at) for pack, *at in _laid_out(key, group)])
        insert(tables.blobs, index)

    def read(self, names: Iterable[str]) -> Iterator[bytes]:
        """The one way to a payload. It matches its hash, or stands in for an erased one."""
        for chunk in chunks(names):
            places = patiently(partial(self._places, set(chunk)))
            for name, repeats in groupby(chunk):
                try:
                    data = self._blob(name, places)
                except DamagedBlob:  # An erasure may have moved it since.
                    places = patiently(partial(self._places, set(chunk)))
                    data = self._blob(name, places)
                for _ in repeats:
                    yield data

    def _places(self, names: Iterable[str]) -> Places:
        with self._database.connected() as connection:
            return locate(connection, names)

    def _blob(self, name: str, places: Places) -> bytes:
        if name not in places:
            raise DamagedBlob(name, "is missing")
        pack, start, size = places[name]
        if pack == ERASED:
            if (stand_in := self._stand_in(name)) is None:
                raise DamagedBlob(name, "is marked erased, but no event erased it")
            return stand_in
        if type(start) is not int or type(size) is not int:
            raise DamagedBlob(name, "has a damaged entry in the index")
        with self._lock:
            whole = self._packs.get(pack, partial(patiently, partial(self._pack, pack, name)))
        if digest(data := whole[start : start + size]) != name:
            raise DamagedBlob(name, "was altered")
        return data

    def _pack(self, pack: str, wanted: str) -> bytes:
        with self._database.connected() as connection:
            return self._unpacked(connection, pack, wanted)

    def _unpacked(self, connection: sa.Connection, pack: str, wanted: str) -> bytes:
        if (row := connection.execute(_FETCH, {"pack": pack}).first()) is None:
            raise DamagedBlob(wanted, f"is missing, with all of pack {pack}")
        compressed, key, start, size = row
        if key is not None:
            compressed = self._objects.get(key, partial(self._object, key, wanted))
            compressed = compressed[start : start + size]
        if digest(compressed) != pack:
            raise DamagedBlob(wanted, f"is in pack {pack}, which was altered")
        try:
            if 0 <= zstandard.frame_content_size(compressed) <= MAX_BLOB_BYTES:
                return zstandard.decompress(compressed)
        except zstandard.ZstdError:
            pass
        raise DamagedBlob(wanted, f"is in pack {pack}, which evalledger did not write")

    def _object(self, key: str, wanted: str) -> bytes:
        if self.bucket is None:  # A ledger never chooses which bucket is contacted.
            raise InputError(
                f"The ledger at {self._database.place} keeps its payloads in a bucket. Add "
                "?blobs=s3://BUCKET/PREFIX to its URL."
            )
        try:
            return self.bucket.get(key)
        except Absent:
            raise DamagedBlob(wanted, f"is missing, with object {self.bucket}/{key}") from None

    def erase(self, connection: sa.Connection, names: Collection[str], folder: str) -> None:
        """Write each pack or object that holds one of these again, without them."""
        c, insert = tables.blobs.c, partial(self._database.insert, connection)
        found = locate(connection, names)
        holders = {
            holder
            for chunk in chunks({pack for pack, *_ in found.values()})
            for holder in connection.scalars(sa.select(_HOLDER).where(_PACK.id.in_(chunk)))
        }
        if holders:
            self._own_objects(connection)  # It refuses before anything has changed.
        held: dict[str, dict[str, list[Any]]] = {holder: {} for holder in holders}
        for chunk in chunks(holders, 10_000):  # The index is by hash alone, so this scans it.
            joined = tables.blobs.join(tables.packs, c.pack == _PACK.id)
            query = sa.select(_HOLDER, *c).select_from(joined).where(_HOLDER.in_(chunk))
            for holder, name, pack, start, size in connection.execute(query.order_by(c.start)):
                held[holder].setdefault(pack, []).append((name, start, size))
        for packs in held.values():
            kept: dict[str, bytes] = {}
            for pack, entries in packs.items():
                with self._lock:
                    whole = self._unpacked(connection, pack, entries[0][0])
                kept |= {n: whole[start : start + size] for n, start, size in entries}
            for chunk in chunks(kept):
                connection.execute(tables.blobs.delete().where(c.hash.in_(chunk)))
            connection.execute(tables.packs.delete().where(_PACK.id.in_(packs)))
            self.store(connection, {n: data for n, data in kept.items() if n not in names}, folder)
        marked = locate(connection, names)
        sizes = ((name, _UNWIPED * (name in found)) for name in names if name not in marked)
        insert(tables.blobs, [(name, ERASED, 0, size) for name, size in sizes])

    def unwiped(self, connection: sa.Connection, erased: Iterable[str]) -> list[str]:
        return [n for n, (*_, size) in locate(connection, erased).items() if size == _UNWIPED]

    def note_wiped(self, connection: sa.Connection, names: Iterable[str]) -> None:
        for chunk in chunks(names):
            connection.execute(
                tables.blobs.update().where(tables.blobs.c.hash.in_(chunk)).values(size=0)
            )

    def sweep(self) -> None:
        """Delete the objects that no row names: those that an erasure replaced, and those of
        writers that died. They are listed first: once the writers' lock is had, none of them is
        between its upload and its commit. No other writer waits for the bucket."""
        if self.bucket:
            with self._database.connected() as connection:
                keys = self._own_objects(connection)
            with self._database.writing() as connection:
                named = set(connection.scalars(sa.select(_PACK.object).distinct()))
            self.bucket.delete([key for key in keys if key not in named])
