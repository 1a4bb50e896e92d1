"""Streams kept as parcels in a bucket, a shared folder or a bundle, with no server.

    format/1                                  says what wrote it
    streams/PART/OWNER/NUMBER-HASH-SIZE       a parcel, by the hash and size of its header
    marks/KIND/HASH/AT-EVENT-PART-OWNER       empty: it leads from a tag to an event
    purged/HASH                               empty: no parcel holds this set of erased blobs

No object is ever changed, and none is an index of others, so writers need no lock.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from evalledger.ledger.buckets import Absent
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import PayloadsErased
from evalledger.ledger.hashing import digest
from evalledger.ledger.sharing import parcels
from evalledger.ledger.sharing.parcels import Header, Incomplete, Mark, Offer, Parcel, Refused
from evalledger.ledger.sharing.receiving import decoded
from evalledger.ledger.sharing.streams import ERASURES
from evalledger.ledger.values import encode

if TYPE_CHECKING:
    from evalledger.ledger.sharing.copying import End

FORMAT = 1
_PARCEL = re.compile(rf"streams/({parcels.STREAM})/([0-9]{{8}})-([0-9a-f]{{32}})-([0-9]{{1,12}})")
_MARK = re.compile(r"marks/\w+/\w+/([0-9]{1,18})-([0-9a-f]{32})-([a-z]{1,20})-([0-9a-f]{32})")


class Objects(Protocol):
    def put(self, key: str, data: bytes) -> None: ...
    def get(self, key: str, most: int) -> bytes: ...
    def keys(self, prefix: str) -> Iterable[str]: ...
    def delete(self, keys: Iterable[str]) -> None: ...


def _parts(key: str) -> tuple[int, str, int]:
    """The parcel's number, and the hash and the size of its header."""
    number, name, size = key.rpartition("/")[2].split("-")
    return int(number), name, int(size)


class _Stream:
    """What a depot holds of one stream."""

    def __init__(self) -> None:
        self.headers: dict[str, Header] = {}  # By key, in an order in which they can be read.
        self.events: set[str] = set()
        self.blobs: set[str] = set()
        self.newest: set[str] = set()
        self._ids: set[str] = set()

    def add(self, key: str, header: Header) -> None:
        if not self._ids.issuperset(header.after):
            raise Incomplete(f"a parcel before {key} is missing")
        self.headers[key] = header
        self.events.update(header.events)
        self.blobs.update(header.blobs)
        self._ids.add(own := header.id)
        self.newest = self.newest.difference(header.after) | {own}


class Depot:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._header = lru_cache(64)(self._read_header)
        self._stream = lru_cache(16)(self._read_stream)
        self._listed: dict[str, dict[str, list[str]]] = {}  # Keys by stream, by the part listed.
        self._erased: set[str] | None = None
        self._written: set[str] = set()
        self._own_marks: set[Mark] = set()  # Their parcels are known to be there.
        formats = [key.removeprefix("format/") for key in objects.keys("format/")]
        self.exists = str(FORMAT) in formats
        if any(name.isdecimal() and name != str(FORMAT) for name in formats):
            raise InputError(f"{self} was written by a newer evalledger. Upgrade evalledger.")

    def __str__(self) -> str:
        return str(self._objects)

    def look_again(self) -> None:
        self._listed, self._erased = {}, None
        self._stream.cache_clear()

    def _list(self, prefix: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        for key in sorted(self._objects.keys(f"streams/{prefix}")):
            if match := _PARCEL.fullmatch(key):
                found[match[1]].append(key)
        return found

    def streams(self, part: str) -> list[str]:
        if part not in self._listed:
            self._listed[part] = self._list(f"{part}/")
        return list(self._listed[part])

    def _get(self, key: str, most: int) -> bytes:
        try:
            return self._objects.get(key, most)
        except Absent:  # An erasure may have replaced it.
            raise Incomplete(f"{key} is missing") from None

    def _read_header(self, key: str) -> Header:
        _, name, size = _parts(key)
        if not 0 < size <= parcels.MAX_HEADER_BYTES:
            raise Refused(f"a header has over {parcels.MAX_HEADER_BYTES // 2**20} MiB, the limit")
        return parcels.read_header(self._get(key, size), name)

    def _read_stream(self, stream: str) -> _Stream:
        listed, held = self._listed.get(stream.partition("/")[0]), _Stream()
        for key in (self._list(f"{stream}/") if listed is None else listed).get(stream, ()):
            held.add(key, self._header(key))
        return held

    def _parcels(self, key: str) -> list[Parcel]:
        header, start = self._header(key), _parts(key)[2]
        most = start + header.size + header.size // 128 + 1024  # What zstd can add.
        return [parcels.unpacked(header, self._get(key, most)[start:])]

    def marked(self, tag: str) -> Iterator[Mark]:
        """A mark is written before its parcel, so it counts only once that is there."""
        found = filter(None, map(_MARK.fullmatch, self._objects.keys(f"marks/{tag}/")))
        for mark in sorted((Mark(int(m[1]), m[2], f"{m[3]}/{m[4]}") for m in found), reverse=True):
            if mark in self._own_marks or mark.event in self._stream(mark.stream).events:
                yield mark

    def recorded(self, task_hashes: set[str]) -> list[str]:
        return [
            stream
            for stream in self.streams("recordings")
            if any(task_hashes.intersection(h.tasks) for h in self._stream(stream).headers.values())
        ]

    def offers(self, stream: str, to: "End | None") -> Iterator[Offer]:
        for key, header in list(self._stream(stream).headers.items()):
            if (
                to is None
                or to.lacks_events(stream, header.events)
                or to.lacks_blobs(stream, [n for n, size in header.blobs.items() if size])
            ):
                yield Offer(header.needs, partial(self._parcels, key))

    def lacks_events(self, stream: str, ids: Collection[str]) -> set[str]:
        return set(ids) - self._stream(stream).events

    def lacks_blobs(self, stream: str, names: Collection[str]) -> set[str]:
        return set(names) - self._stream(stream).blobs - self.erased()

    def erased(self) -> set[str]:
        if self._erased is None:
            held = (p for offer in self.offers(ERASURES, None) for p in offer.parcels())
            events = (decoded(body).event for parcel in held for body in parcel.events.values())
            self._erased = {n for e in events if isinstance(e, PayloadsErased) for n in e.erased}
        return self._erased

    def create(self) -> None:
        if not self.exists:
            self._objects.put(f"format/{FORMAT}", b"")
            self.exists = True

    def _put(self, stream: str, number: int, parcel: Parcel) -> str:
        head = encode(parcel.header)
        key = f"streams/{stream}/{number:08}-{digest(head)}-{len(head)}"
        self._objects.put(key, head + parcels.packed(parcel))
        if (listed := self._listed.get(stream.partition("/")[0])) is not None:
            listed[stream] = sorted({*listed[stream], key})
        return key

    def take(self, stream: str, parcel: Parcel) -> int:
        self.create()
        for tag, mark in parcel.marks:
            place = mark.stream.replace("/", "-")
            self._objects.put(f"marks/{tag}/{mark.at}-{mark.event}-{place}", b"")
        held = self._stream(stream)
        number = max((_parts(key)[0] for key in held.headers), default=0) + 1
        header = replace(parcel.header, after=sorted(held.newest))
        held.add(self._put(stream, number, parcel._replace(header=header)), header)
        self._written.add(stream)
        self._own_marks.update(mark for _, mark in parcel.marks)
        if stream == ERASURES:
            self._erased = None
        return len(parcel.events)

    def _without(self, stream: str, key: str, erased: set[str]) -> None:
        [old] = self._parcels(key)
        sizes = {name: None if name in erased else n for name, n in old.header.blobs.items()}
        kept = {name: data for name, data in old.blobs.items() if name not in erased}
        self._put(
            stream, _parts(key)[0], Parcel(replace(old.header, blobs=sizes), old.events, kept)
        )
        self._objects.delete([key])

    def purge(self, everywhere: bool) -> None:
        """Write each parcel that holds erased bytes again without them, and delete the old one.

        The erasures are read anew, after this writer's parcels are up. So of a push and an erasure
        that cross, at least one sees the other."""
        self.look_again()
        if erased := self.erased():
            name = f"purged/{digest(encode(sorted(erased)))}"
            is_new = name not in self._objects.keys("purged/")
            prefixes = [""] if is_new or everywhere else [f"{each}/" for each in self._written]
            for stream, keys in (
                item for prefix in prefixes for item in self._list(prefix).items()
            ):
                for key in keys:
                    blobs = self._header(key).blobs
                    if any(blobs[name] is not None for name in erased.intersection(blobs)):
                        self._without(stream, key, erased)
            if is_new:
                self._objects.delete([])  # A folder's drafts.
                self._objects.put(name, b"")
        self._written.clear()
        self.look_again()
