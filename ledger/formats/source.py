"""A file of records, whichever of JSON, JSONL, YAML, CSV and TSV it is written in."""

import io
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.json_text import json_records
from evalledger.ledger.formats.rows import Layout, Row, listed, shown
from evalledger.ledger.formats.table_text import find_header, table_rows

_JSON = (".jsonl", ".ndjson", ".json")
MAX_FILE_BYTES = 2**30
_YAML = (".yaml", ".yml")
_TABLE = (".csv", ".tsv", ".txt")


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError.at(path, None, f"Cannot be read: {error.strerror}. Check the path.")


def read_whole(path: Path) -> bytes:
    """A pipe has no size to ask for, so it is read up to the limit."""
    parts, size = [], path.stat().st_size
    with path.open("rb") as file:
        while size <= MAX_FILE_BYTES and (part := file.read(2**20)):
            parts.append(part)
            size = max(size, len(parts) << 20)
    if size > MAX_FILE_BYTES:
        problem = f"It is larger than {MAX_FILE_BYTES >> 20:,} MiB. Split it, or check the path."
        raise InputError.at(path, None, problem)
    return b"".join(parts)


class Source:
    """Reads and parses its file once, however many formats ask about it."""

    def __init__(self, path: Path, read: Callable[[], bytes] | None = None) -> None:
        self.path = path
        self._read = read or partial(read_whole, path)
        self.suffix = path.suffix.lower()
        self._parsed: dict[str | None, list[tuple[int, Any]]] = {}

    @cached_property
    def text(self) -> str:
        try:
            return io.TextIOWrapper(io.BytesIO(self._read()), encoding="utf-8-sig").read()
        except OSError as error:
            raise unreadable(self.path, error) from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            problem = "The text is not UTF-8. Save the file as UTF-8 (in Excel, as CSV UTF-8)."
            raise InputError.at(self.path, line, problem) from None

    def holds(self, layout: Layout) -> bool:
        """Whether this is a table, or JSON with a record, that has the required fields."""
        if self.suffix in _TABLE:
            header = find_header(self.text, layout)
            return header is not None and not header.missing
        return self.suffix in _JSON and any(
            isinstance(value, dict) and layout.fits(value)
            for _, value in self._records(layout.list_key)
        )

    def outline(self) -> str:
        """A sentence on what the file holds, for when no format recognises it."""
        if self.suffix not in _TABLE + _JSON:
            return f"Its name does not end in one of {', '.join(_JSON + _TABLE)}."
        if not (text := self.text.strip()):
            return "It is empty."
        if self.suffix in _JSON and (records := self._records(None)):
            line, first = records[0]
            if isinstance(first, dict):
                return f"The fields on line {line} are {listed(first)}."
        return f"It starts with {text[:100].splitlines()[0]!r}."

    def rows(self, layout: Layout) -> list[Row]:
        """Every record, with its known fields spelt as `layout` spells them."""
        return list(self.each_row(layout))

    def each_row(self, layout: Layout) -> Iterator[Row]:
        if self.suffix in _TABLE:
            yield from table_rows(self.path, self.text, layout)
            return
        spellings: dict[tuple[str, ...], list[str]] = {}
        for line, value in self._records(layout.list_key):
            if not isinstance(value, dict):
                problem = f"Found {shown(value)} in place of a record. Write an object of fields."
                raise InputError.at(self.path, line, problem)
            if (keys := tuple(value)) not in spellings:
                if naming_problem := layout.naming_problem(keys):
                    raise InputError.at(self.path, line, naming_problem)
                spellings[keys] = [layout.spelling(key) for key in keys]
            fields = dict(zip(spellings[keys], value.values(), strict=True))
            yield Row(self.path, line, fields)

    def _records(self, list_key: str | None) -> list[tuple[int, Any]]:
        if list_key not in self._parsed:
            self._parsed[list_key] = self._parse(list_key)
        return self._parsed[list_key]

    def _parse(self, list_key: str | None) -> list[tuple[int, Any]]:
        if self.suffix in _JSON:
            return json_records(self.path, self.text, list_key if self.suffix == ".json" else None)
        if self.suffix in _YAML:
            from evalledger.ledger.formats.yaml_text import yaml_records  # PyYAML loads slowly.

            return yaml_records(self.path, self.text, list_key)
        endings = ", ".join(_JSON + _YAML + _TABLE)
        problem = f"The name does not tell the format. Give a file that ends in one of {endings}."
        raise InputError.at(self.path, None, problem)
