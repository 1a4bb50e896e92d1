"""Reading a judge's reply. Whatever leaves its verdict in doubt is no verdict."""

import json
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

_THOUGHT_ENDS = re.compile("</think(?:ing)?>", re.IGNORECASE)
_THOUGHT_BEGINS = re.compile(r"^\s*<think(?:ing)?>", re.IGNORECASE)
_OBJECT_BEGINS = re.compile(r'\{\s*"')
_IN_WORDS = re.compile(r"verdict\W{0,3}[:=]\W{0,4}(\w+)", re.IGNORECASE)
_FLAGS = {True: "pass", False: "fail"}


class Opinion(NamedTuple):
    verdict: str
    confidence: float | None  # None where the judge gave none.
    reason: str


class Unreadable(Exception):
    pass


def _plain(text: str) -> str:
    seen = (letter for letter in text if unicodedata.category(letter) != "Cf")
    return "".join(seen).strip().casefold()


def _letters(text: str) -> str:
    return re.sub(r"\\+[nrt]|\\+u[0-9a-f]{4}|[^a-z0-9]", "", text.casefold())


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {_plain(name): value for name, value in pairs}
    if len(fields) < len(pairs):
        raise Unreadable("it repeats a field")
    return fields


def _objects(text: str) -> tuple[list[tuple[dict[str, Any], str]], str]:
    """Those outside any thinking, each with its text, and the words around them. A tag within a
    reason ends no thought."""
    decoder = json.JSONDecoder(object_pairs_hook=_fields, strict=False)
    found, words, place = list[Any](), "", 0
    is_thinking, is_broken = bool(_THOUGHT_BEGINS.match(text)), False
    while place < len(text):
        begins, ends = _OBJECT_BEGINS.search(text, place), _THOUGHT_ENDS.search(text, place)
        if ends and (not begins or ends.start() < begins.start()):
            found, words, is_thinking, is_broken, place = [], "", False, False, ends.end()
        elif begins:
            words += text[place : begins.start()]
            try:
                fields, place = decoder.raw_decode(text, begins.start())
                found.append((fields, text[begins.start() : place]))
            except (ValueError, RecursionError):
                is_broken, place = True, begins.end()
        else:
            break
    if is_thinking or is_broken:
        raise Unreadable("it is cut off, or holds broken JSON")
    return found, words + text[place:]


def _verdicts(fields: dict[str, Any]) -> list[Any]:
    given = (value for name in ("verdict", "pass") if (value := fields.get(name)) is not None)
    return [
        _FLAGS[v] if isinstance(v, bool) else _plain(v) if isinstance(v, str) else v for v in given
    ]


def read_opinion(
    reply: str, allowed: Sequence[str], shown: str, examples: Sequence[str]
) -> Opinion:
    """`shown` is the material that was judged. A verdict copied from it is the agent's, and counts
    for nothing. Nor does one of the examples."""
    material, given = _letters(shown), set(map(_letters, examples))
    objects, words = _objects(reply)
    own = [
        fields
        for fields, text in objects
        if _verdicts(fields) and _letters(text) not in material and _letters(text) not in given
    ]
    if not own:
        raise Unreadable("it holds no JSON object with a verdict of its own")
    verdict = _verdicts(fields := own[-1])[0]
    in_words = (word for word in _IN_WORDS.findall(words.casefold()) if word in allowed)
    if any(other != verdict for other in (*in_words, *(v for o in own for v in _verdicts(o)))):
        raise Unreadable("it gives verdicts that disagree")
    if verdict not in allowed:
        raise Unreadable(f"its verdict is none of {', '.join(allowed)}")
    confidence, reason = fields.get("confidence"), fields.get("reason", "")
    if confidence is not None and not (type(confidence) in (int, float) and 0 <= confidence <= 1):
        raise Unreadable("its confidence is no number from 0 to 1")
    if not isinstance(reason, str):
        raise Unreadable("its reason is no text")
    return Opinion(verdict, confidence, reason)
