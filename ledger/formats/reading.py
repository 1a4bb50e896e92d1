"""What the readers share: a file's records, what was skipped, and clusters."""

import marshal
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.files import MIB, File
from evalledger.ledger.formats.json_text import json_records
from evalledger.ledger.formats.loose import dated, parsed
from evalledger.ledger.formats.rows import Layout, Row, listed
from evalledger.ledger.formats.source import MAX_FILE_BYTES, Source

MAX_RECORD = MAX_FILE_BYTES
TOO_LARGE = f"One JSON value is larger than {MAX_RECORD // MIB} MiB. Split it, or write JSONL."
UNREAD_DATES = "dates that are unclear, and stay unknown (write them as 2026-03-01)"
_LINES = (".jsonl", ".ndjson")
_BOM = b"\xef\xbb\xbf"


class Document:
    """One file. JSONL is read a line at a time, and any other JSON whole."""

    def __init__(self, file: File) -> None:
        self.file, self.path, self.suffix = file, file.path, file.path.suffix.lower()

    def start(self, size: int) -> bytes:
        self.file.data.seek(0)
        return self.file.data.read(size)

    @cached_property
    def source(self) -> Source:
        return Source(self.path, self._bytes)

    def head(self) -> Source:
        """The first lines, for a look at a table that may be large."""
        data = self.start(MIB)
        return Source(self.path, lambda: data.rpartition(b"\n")[0] if len(data) == MIB else data)

    def rows(self, layout: Layout) -> Iterator[Row]:
        """As `Source.rows`, with JSONL read a part at a time."""
        if self.suffix not in _LINES or not self.by_line:
            vars(self).pop("_whole", None)  # It told the format, and would be a second copy.
            yield from self.source.each_row(layout)
            return
        self.file.data.seek(0)
        before = 0
        while lines := self.file.data.readlines(MIB):
            # Blank lines stand for those already read, so that a message gives the true line.
            yield from Source(self.path, partial(b"".join, [b"\n" * before, *lines])).rows(layout)
            before += len(lines)

    def _bytes(self) -> bytes:
        if self.file.data.seek(0, 2) > MAX_RECORD:
            raise InputError.at(self.path, None, TOO_LARGE)
        return self.start(-1)

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        self.file.data.seek(0)
        for line, data in enumerate(iter(lambda: self.file.data.readline(MAX_RECORD), b""), 1):
            if len(data) == MAX_RECORD:
                raise InputError.at(self.path, line, TOO_LARGE)
            if data := data.removeprefix(_BOM).strip():
                yield line, data

    @cached_property
    def by_line(self) -> bool:
        """Whatever its name: a collector writes JSONL to `traces.json`."""
        lines = self._lines()
        first = next(lines, (0, b""))[1]
        if self.suffix in _LINES:
            return first not in (b"{", b"[")
        second = next(lines, (0, b""))[1]
        return first.startswith(b"{") and first.endswith(b"}") and second.startswith(b"{")

    @cached_property
    def _whole(self) -> list[Any]:
        try:
            value = parsed(self._bytes().removeprefix(_BOM))
        except ValueError:  # The slower reader takes values end to end, and explains a fault.
            return [value for _, value in json_records(self.path, self.source.text, None)]
        return value if isinstance(value, list) else [value]

    def records(self, skipped: Counter[str] | None = None) -> Iterator[Row]:
        """The lines, the items of a list, or the one object. With `skipped`, a damaged line is
        counted there; without, it is refused."""
        values = self._parsed_lines() if self.by_line else ((0, v) for v in self._whole)
        for line, value in values:
            if isinstance(value, dict):
                yield Row(self.path, line, value)
            elif skipped is None:
                problem = "A record is not a whole JSON object. Check that it was written in full."
                raise InputError.at(self.path, line or None, problem)
            else:
                skipped["records that are not a whole JSON object"] += 1

    def _parsed_lines(self) -> Iterator[tuple[int, Any]]:
        for line, data in self._lines():
            try:
                value = parsed(data)
            except ValueError:
                value = None
            yield line, value


class Reading:
    """One pass over a path."""

    def __init__(self, root: Path, cluster_by: str | None, skipped: Counter[str]) -> None:
        self.root, self.cluster_by, self.skipped = root, cluster_by, skipped
        self.recognised = False  # Whether any file was in a known format.
        self.may_be_empty = False  # Whether a sound log has said that it holds no trial.
        self._choices: dict[str, None] | None = {}  # None once a task has had the field.
        self._shelf = sqlite3.connect("", check_same_thread=False)  # On disk, with no name.
        self._shelf.execute("CREATE TABLE shelf (kind, key, value)")

    def close(self) -> None:
        self._shelf.close()

    def shelve(self, kind: str, key: str, value: Any) -> None:
        """Put plain data aside, until the rest of its trial may have been read."""
        row = kind, key.encode(errors="surrogatepass"), marshal.dumps(value)
        self._shelf.execute("INSERT INTO shelf VALUES (?, ?, ?)", row)

    def shelved(self, kind: str) -> Iterator[tuple[str, Iterator[Any]]]:
        self._shelf.execute("CREATE INDEX IF NOT EXISTS by_key ON shelf (kind, key)")
        query = "SELECT key, value FROM shelf WHERE kind = ? ORDER BY key, rowid"
        for key, rows in groupby(self._shelf.execute(query, (kind,)), lambda row: row[0]):
            yield key.decode(errors="surrogatepass"), (marshal.loads(data) for _, data in rows)

    def time(self, given: Iterable[Any]) -> int | None:
        """From the first of these values that is a time. A record with only others is counted."""
        texts = [str(value) for value in given if value]
        found = next(filter(None, map(dated, texts)), None)
        if texts and found is None:
            self.skipped[UNREAD_DATES] += 1
        return found

    def cluster(
        self, row: Row, fields: Mapping[str, Any], default: str | None = None
    ) -> str | None:
        """The value of the `--cluster-by` field, which may be in `fields` or in its `metadata`."""
        if (field := self.cluster_by) is None:
            return default
        if isinstance(metadata := fields.get("metadata"), dict):
            fields, field = {**metadata, **fields}, field.removeprefix("metadata.")
        if (value := fields.get(field)) not in (None, ""):
            self._choices = None
            return row.name(field, str(value) if isinstance(value, bool | float) else value)
        if self._choices is not None and len(self._choices) < 100:
            self._choices |= {name: None for name, v in fields.items() if type(v) in (str, int)}
        return None

    def check_clusters(self) -> None:
        if self._choices:
            choices = listed(self._choices)
            problem = f"No task has a `{self.cluster_by}` to cluster by. Choose from {choices}."
            raise InputError.at(self.root, None, problem)
