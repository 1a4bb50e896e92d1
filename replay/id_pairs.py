"""What differs between two values of a volatile field: an id, a moment, or neither."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from evalledger.ledger.secret_shapes import STAND_IN
from evalledger.replay.id_words import (
    SHORT,
    URL,
    Nouns,
    Place,
    in_field,
    in_text,
    names_a_quantity,
    names_an_id,
    words,
)

_TOKEN = re.compile(r"\w(?:[\w.:+@%-]*\w)?")
_PIECE = re.compile("[^.:]+")
_SHORT = re.compile(SHORT)
_MOMENT = re.compile(  # To the second or finer, and not on the minute.
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:(?!00(?:\.0+)?(?![.\d]))\d\d\S*|1\d{9}(?:\d{3}){0,3}(?:\.\d+)?"
)
_MEASURE = re.compile(
    r"[-+$€£v]?\d[\d.,:/+TZ -]*(?:e-?\d+|[mnµ]?s|[mhd%]|[kKMG]i?B)?|PT?\d[\d.YMWDTHS]*"
)
_DIGIT_GROUPS = re.compile(r"(?!\d{4}-\d\d(?:-\d\d)?$)\d+(?:-\d+)*")
_WORDS = re.compile("(?![a-f]{6,}$)[A-Z]?[a-z]{1,14}(?:[_-][a-z]+)*|[A-Z]{1,4}|[A-Z]+(?:_[A-Z]+)+")
_STATES = frozenset(words("status state phase stage"))


class Short(NamedTuple):
    """An id that only the words around it tell from another number."""

    old: str
    new: str
    nouns: Nouns


class Distinctive(NamedTuple):
    """An id or a moment that is no coincidence, wherever it stands."""

    old: str
    new: str


class Value(NamedTuple):
    """It means the same only whole, and under the same name."""

    old: str
    new: str


Pair = Short | Distinctive | Value


def is_moment(text: str) -> bool:
    return _MOMENT.fullmatch(text) is not None and not (text.isdigit() and int(text) % 60 == 0)


def is_words(text: str) -> bool:
    return _WORDS.fullmatch(text) is not None


def _is_measure(text: str) -> bool:
    return _MEASURE.fullmatch(text) is not None and not _DIGIT_GROUPS.fullmatch(text)


def _aligned(
    pattern: re.Pattern[str], old: str, new: str, span: tuple[int, int]
) -> list[tuple[re.Match[str], str]]:
    """The parts of `old[span]` that differ, if the two texts are otherwise alike."""
    ours, theirs = list(pattern.finditer(old, *span)), pattern.findall(new)
    pairs = list(zip(ours, theirs, strict=False))
    if pattern.sub("", old[slice(*span)]) != pattern.sub("", new):
        edits = SequenceMatcher(None, [part[0] for part in ours], theirs).get_opcodes()
        pairs = [
            pair
            for _, a, b, c, d in edits
            if b - a == d - c
            for pair in zip(ours[a:b], theirs[c:d], strict=True)
        ]
    changed = [(part, other) for part, other in pairs if part[0] != other]
    return changed if len(changed) < len(pairs) or len(ours) == len(theirs) == 1 else []


def _inside(token: re.Match[str], new: str, place: Place) -> Iterator[Pair]:
    old = token[0]
    if short := _SHORT.fullmatch(token.string, *token.span()):
        if mention := in_text(short, place, ""):
            is_own = mention.kind != "id" or URL.fullmatch(token.string)
            yield Short(old, new, mention.nouns if is_own else frozenset())
    elif is_moment(old):
        yield Distinctive(old, new)
    elif not (_is_measure(old) or is_words(old) or STAND_IN.search(old)):
        yield Distinctive(old, new)
        for piece, other in _aligned(_PIECE, token.string, new, token.span()):
            if piece[0] != old:  # As in `7.json`, or `arn:ticket:7`.
                yield from _inside(piece, other, place)


def pairs(before: Any, after: Any, path: tuple[Any, ...]) -> Iterator[Pair]:
    """For the values at one path of two answers."""
    if not all(type(value) in (str, int, float) for value in (before, after)):
        return
    place = tuple(key for key in path if isinstance(key, str)) or ("id",)
    old, new, name = str(before), str(after), place[-1]
    if STAND_IN.fullmatch(old) or not (old and new) or not _STATES.isdisjoint(words(name)[-1:]):
        return
    if _SHORT.fullmatch(old):
        is_count = name.endswith("s") and path[-1:] == (name,) and not names_an_id(name)
        mention = None if is_count else in_field(place, "")
        yield Short(old, new, mention.nouns) if mention else Value(old, new)
    elif is_moment(old):
        yield Distinctive(old, new)
    elif _is_measure(old) or names_a_quantity(name) or (is_words(old) and not names_an_id(name)):
        yield Value(old, new)
    else:
        tokens = _aligned(_TOKEN, old, new, (0, len(old)))
        inner = [pair for token, other in tokens for pair in _inside(token, other, place)]
        yield from inner
        if not (inner or re.search(r"\s", old + new) or STAND_IN.search(old)):
            yield Value(old, new) if tokens and not names_an_id(name) else Distinctive(old, new)
