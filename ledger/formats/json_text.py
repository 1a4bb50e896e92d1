"""JSON and JSONL, read with the line of each record and with no key dropped.

The standard library parses, since it alone accepts an escaped lone surrogate.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.rows import listed
from evalledger.ledger.values import MAX_DEPTH

MAX_NESTING = MAX_DEPTH // 2  # Leaves room for the structures that hold a value in the ledger.
TOO_DEEP = f"A value is nested more than {MAX_NESTING} levels deep. Flatten it."
TOO_LONG = "A number has too many digits. Put it in quotes."
_NOT_SPACE = re.compile(r"[^ \t\n\r]|\Z")
_TRAILING_COMMA = re.compile(r",\s*[]}]")


class Refused(Exception):
    """Well-formed data that cannot be kept whole. The message gives the cause and the next step."""


def repeated_key(key: str) -> str:
    return f"The key {listed([key])} appears twice in one object. Remove or rename one."


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise Refused(repeated_key(Counter(key for key, _ in pairs).most_common(1)[0][0]))
    return result


_decoder = json.JSONDecoder(object_pairs_hook=_object)


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        held = [v.values() if type(v) is dict else v for v in level if type(v) in (dict, list)]
        if not held:
            return
        level = [item for items in held for item in items]
    raise Refused(TOO_DEEP)


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _decoder.raw_decode(text, start)
    except RecursionError:
        raise Refused(TOO_DEEP) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise Refused(TOO_LONG) from None
    if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING:
        _check_nesting(value)
    return value, end


def parse_json(text: str) -> Any:
    """The one value in `text`. Raises `json.JSONDecodeError` or `Refused`."""
    text = text.strip()
    value, end = _decode(text, 0)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


class _Scanner:
    """Walks the outer list or object by hand, because the decoder does not report positions."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.line = 1  # Of the record being read.
        self._counted = 0

    def peek(self) -> str:
        found = _NOT_SPACE.search(self.text, self.position)
        assert found
        self.position = found.start()
        return found.group()

    def mark_line(self) -> None:
        self.peek()
        self.line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position

    def broken(self, problem: str) -> json.JSONDecodeError:
        self.mark_line()
        return json.JSONDecodeError(problem, self.text, self.position)

    def take(self, symbol: str) -> None:
        if self.peek() != symbol:
            raise self.broken(f"Expecting '{symbol}'")
        self.position += 1

    def record(self) -> tuple[int, Any]:
        self.mark_line()
        value, self.position = _decode(self.text, self.position)
        return self.line, value

    def members(self, opener: str, closer: str) -> Iterator[None]:
        """Stop at the start of each member, for the caller to read it."""
        self.take(opener)
        if self.peek() != closer:
            yield
            while self.peek() == ",":
                self.position += 1
                yield
        if self.peek() != closer:
            raise self.broken(f"Expecting ',' or '{closer}'")
        self.position += 1

    def array(self) -> list[tuple[int, Any]]:
        return [self.record() for _ in self.members("[", "]")]

    def wrapper(self, list_key: str) -> list[tuple[int, Any]]:
        """The records that an object lists under `list_key`; else the object, as one record."""
        self.mark_line()
        line, pairs, records = self.line, [], None
        for _ in self.members("{", "}"):
            if self.peek() != '"':
                raise self.broken("Expecting a key in double quotes")
            key, value = self.record()[1], None
            self.take(":")
            if key == list_key and self.peek() == "[":
                records = self.array()
            else:
                value = self.record()[1]
            pairs.append((key, value))
        fields = _object(pairs)
        return [(line, fields)] if records is None else records


def _syntax_problem(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].rstrip()
    place = f"at line {error.lineno}, column {error.colno}"
    if not after or error.msg.startswith("Unterminated"):
        return "The JSON stops before its end. Check that the file was written in full."
    if _TRAILING_COMMA.match(after) or _TRAILING_COMMA.match(before[-1:] + after):
        return f"JSON allows no comma after the last item, {place}. Remove it."
    if after.startswith(("#", "//", "/*", "```")):
        return f"JSON allows no comment or code fence, {place}. Remove it."
    return f"This is not valid JSON: {error.msg.removesuffix(' at')} {place}. Correct it there."


def json_records(path: Path, text: str, list_key: str | None) -> list[tuple[int, Any]]:
    """The items of a list, or values one after another as in JSONL, each with its line."""
    scanner = _Scanner(text)
    records: list[tuple[int, Any]] = []
    try:
        if scanner.peek() == "[":
            records = scanner.array()
        elif scanner.peek() == "{" and list_key:
            records = scanner.wrapper(list_key)
        while scanner.peek():
            records.append(scanner.record())
    except Refused as refusal:
        raise InputError.at(path, scanner.line, str(refusal)) from None
    except json.JSONDecodeError as error:
        raise InputError.at(path, scanner.line, _syntax_problem(error)) from None
    return records
