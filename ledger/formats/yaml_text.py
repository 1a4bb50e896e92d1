"""YAML, read as JSON would read it, with the line of each record.

Values are built from the parser's events. PyYAML's own loaders turn `no` into False and `12:30`
into 750, keep the last of two equal keys, and set no bound on aliases or nesting.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.json_text import (
    MAX_NESTING,
    TOO_DEEP,
    Refused,
    parse_json,
    repeated_key,
)

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
_PLAIN_TAGS = (None, "!", *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")))
_CHARACTERS_PER_VALUE = 50


class _Node(NamedTuple):
    value: Any
    size: int  # How many values it holds once aliases are expanded. Long text counts as several.
    height: int


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value


def _scalar(event: Any) -> _Node:
    value = text = event.value
    if event.tag is None and not event.style:
        value = parse_json(text) if _NUMBER.fullmatch(text) else _WORDS.get(text, text)
    return _Node(value, 1 + len(text) // _CHARACTERS_PER_VALUE, 0)


class _Builder:
    def __init__(self, text: str, list_key: str | None) -> None:
        self.events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self.list_key = list_key
        self.anchors: dict[str, _Node] = {}
        self.alias_budget = 1_000_000 + 20 * len(text)
        self.line = 1  # Of the record being read.
        self.item_lines: list[int] = []

    def records(self) -> list[tuple[int, Any]]:
        records: list[tuple[int, Any]] = []
        for event in self.events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            self.item_lines = []
            line = self.mark_line(event)
            value = self.node(event, 0, holds_records=True).value
            if isinstance(value, dict) and isinstance(value.get(self.list_key), list):
                value = value[self.list_key]
            if isinstance(value, list):
                records += zip(self.item_lines or [line] * len(value), value, strict=True)
            elif value is not None:
                records.append((line, value))
        # Records that share an anchor must not share objects: a trial may change its state.
        return [(line, _copied(value)) for line, value in records] if self.anchors else records

    def mark_line(self, event: Any) -> int:
        self.line = int(event.start_mark.line) + 1
        return self.line

    def node(self, event: Any, depth: int, holds_records: bool = False) -> _Node:
        if depth > MAX_NESTING:
            raise Refused(TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event, depth)
        if event.tag not in _PLAIN_TAGS:
            raise Refused(f"The YAML tag {event.tag} has no JSON equivalent. Remove it.")
        if isinstance(event, yaml.ScalarEvent):
            node = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self.sequence(depth, holds_records)
        else:
            node = self.mapping(depth)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def alias(self, event: Any, depth: int) -> _Node:
        if (node := self.anchors.get(event.anchor)) is None:
            raise Refused(
                f"The alias *{event.anchor} refers to no finished value above it. "
                "Define the anchor first, or put the text in quotes."
            )
        if depth + node.height > MAX_NESTING:
            raise Refused(TOO_DEEP)
        self.alias_budget -= node.size
        if self.alias_budget < 0:
            raise Refused(
                "The aliases expand to over a million values, far more than the file holds. "
                "Use fewer aliases, or write the values out."
            )
        return node

    def sequence(self, depth: int, holds_records: bool) -> _Node:
        items, size, height = [], 1, 0
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            if holds_records:
                self.item_lines.append(self.mark_line(event))
            item = self.node(event, depth + 1)
            items.append(item.value)
            size, height = size + item.size, max(height, item.height)
        return _Node(items, size, height + 1)

    def mapping(self, depth: int) -> _Node:
        fields: dict[str, Any] = {}
        size, height, merges, start = 1, 0, False, self.line
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if depth == 0:
                self.mark_line(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise Refused("A key is not plain text. Put quotes around text such as {{name}}.")
            if (key := event.value) in fields:
                raise Refused(repeated_key(key))
            merges |= key == "<<" and not event.style
            item = self.node(next(self.events), depth + 1, depth == 0 and key == self.list_key)
            fields[key] = item.value
            size += item.size + len(key) // _CHARACTERS_PER_VALUE
            height = max(height, item.height)
        self.line = start
        return _Node(_merged(fields) if merges else fields, size, height + 1)


def _merged(fields: dict[str, Any]) -> dict[str, Any]:
    """Apply `<<`: the mapping's own keys win, then those of earlier sources."""
    sources = fields.pop("<<")
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise Refused("`<<` merges only mappings. Give it an alias of one, or a list of them.")
        for key, value in source.items():
            fields.setdefault(key, value)
    return fields


def yaml_records(path: Path, text: str, list_key: str | None) -> list[tuple[int, Any]]:
    """The items of each document that is a list, and each other document, with their lines."""
    builder = _Builder(text, list_key)
    try:
        return builder.records()
    except Refused as refusal:
        raise InputError.at(path, builder.line, str(refusal)) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError.at(
            path,
            builder.line,
            f"This is not valid YAML: {error.problem}{place}. Check the indentation and quotes.",
        ) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        raise InputError.at(
            path,
            text.count("\n", 0, text.find(character)) + 1,
            f"YAML does not allow the character {character!r}. Escape it, in double quotes.",
        ) from None
