"""Putting one world's ids in place of the other's, throughout packed data."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from evalledger.ledger.values import TAG, UNKNOWN
from evalledger.replay.id_pairs import is_moment, is_words
from evalledger.replay.id_words import (
    SHORT,
    URL,
    Mention,
    Nouns,
    Place,
    in_field,
    in_text,
    names_an_id,
    words,
)
from evalledger.replay.spelling import parse, spelling_of, spelt


class Unclear(Exception):
    """A short number may or may not be a fresh id."""


def _closed(forth: dict[str, str]) -> dict[str, str]:
    """One to one: should the live world hand out an id that a recorded one has taken, the trial
    sees it under the name that was freed."""
    closed = dict(forth)
    for start in forth.keys() - forth.values():
        end = forth[start]
        for _ in forth:
            end = forth.get(end, end)
        closed.setdefault(end, start)
    return closed


class Table:
    """What stands in the other world for each value of this one."""

    def __init__(self) -> None:
        self.short: dict[Nouns, dict[str, str]] = defaultdict(dict)
        self.distinctive: dict[str, str] = {}
        self.values: dict[str, dict[str, str]] = defaultdict(dict)  # By value, then field_of.

    def meanings(self, number: str) -> dict[Nouns, str]:
        groups = ((nouns, _closed(group)) for nouns, group in self.short.items())
        return {nouns: group[number] for nouns, group in groups if number in group}

    def is_an_id(self, number: str) -> bool:
        return any(number in group for group in self.short.values())


def field_of(place: Place) -> str:
    return " ".join(words(place[-1])) if place else ""


def _in_any_spelling(text: str) -> str:
    return "".join(
        c if c.isalnum() else f"(?:{re.escape(c)}|(?i:{re.escape(quote(c, safe=''))}))"
        for c in text
    )


def _typed(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


class Exchange:
    """`number` decides on each short number that may be an id. With `masks`, one that it finds
    unclear makes just its own value unknown."""

    def __init__(
        self, table: Table, subject: str, number: Callable[[str, Mention], str], masks: bool = False
    ) -> None:
        self._subject, self._number, self._masks = subject, number, masks
        self._values = table.values
        moments = {old: new for old, new in table.distinctive.items() if is_moment(old)}
        ids = {old: new for old, new in table.distinctive.items() if old not in moments}
        self._long = _closed(ids) | moments
        choices = "|".join(map(_in_any_spelling, sorted(self._long, key=len, reverse=True)))
        self._pattern = re.compile(
            f"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{{2}}))({choices or '(?!)'})(?![A-Za-z0-9])|{SHORT}"
        )

    def of(self, data: Any, place: Place = ()) -> Any:
        try:
            return self._of(data, place)
        except Unclear as reason:
            if not self._masks:
                raise
            return {TAG: UNKNOWN, "value": str(reason)}

    def _of(self, data: Any, place: Place) -> Any:
        if isinstance(data, list):
            return [self.of(item, place) for item in data]
        if isinstance(data, dict):
            if TAG not in data:
                return {self._key(k, place): self.of(v, (*place, k)) for k, v in data.items()}
            if "value" not in data or data[TAG] in ("timedelta", UNKNOWN):
                return data
            return data | {"value": self._of(data["value"], place)}
        if isinstance(data, str):
            return self._text(data, place)
        if type(data) in (int, float):
            text = self._text(str(data), place)
            return data if text == str(data) else _typed(text)
        return data

    def _key(self, key: str, place: Place) -> str:
        """A table may be keyed by its ids."""
        return self._text(key, (*place, "id") if place or self._masks else ())

    def _word(self, text: str, otherwise: str) -> str:
        """A fresh word that is used as an id is one."""
        meant = {*self._values.get(text, {}).values()}
        return meant.pop() if len(meant) == 1 and is_words(text) else otherwise

    def _text(self, text: str, place: Place) -> str:
        if (inner := parse(text)) is not None:
            masks, self._masks = self._masks, False  # Text cannot hold an unknown part.
            try:
                changed = self.of(inner, place)
            finally:
                self._masks = masks
            return text if changed == inner else spelt(changed, spelling_of(inner, text))
        if by_field := self._values.get(text):
            if field_of(place) in by_field:
                return by_field[field_of(place)]
            if place and names_an_id(place[-1]) and (word := self._word(text, "")):
                return word
        changed = self._pattern.sub(lambda found: self._found(found, place), text)
        if self._values and URL.fullmatch(text):
            return re.sub("(?<=[^/]/)[^/?.:]+", lambda part: self._word(part[0], part[0]), changed)
        return changed

    def _found(self, found: re.Match[str], place: Place) -> str:
        text = found[0]
        if not found[1]:
            is_whole = text == found.string
            subject = self._subject
            mention = in_field(place, subject) if is_whole else in_text(found, place, subject)
            return self._number(text, mention) if mention else text
        old = text if text in self._long else unquote(text)
        new = self._long.get(old, text)
        if old != text or (text != found.string and URL.fullmatch(found.string)):
            return quote(new, safe=text.replace("%", "") if old != text else text)
        return new
