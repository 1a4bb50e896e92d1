"""Fresh ids and times: which live value stands where the recorded one did.

A trial that goes live keeps seeing its recorded ids. They are exchanged for the live ones on the
way to a tool, and back on the way from it, so the trial and its recording describe one world.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from evalledger.ledger.diffs import Path, differences, spell
from evalledger.ledger.secret_shapes import STAND_IN
from evalledger.ledger.values import TAG
from evalledger.replay.spelling import parse, spelling_of, spelt

Place = tuple[str, ...]  # The keys that lead to a value.
Nouns = frozenset[str]

_TOKEN = re.compile(r"\w(?:[\w.:+@-]*\w)?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d|^1\d{9}(?:\d{3})?(?:\.\d+)?$")
_PLAIN_WORD = re.compile("(?![a-f]{6,}$)[A-Z]?[a-z]{1,14}|[A-Z]{1,4}")
_SMALL = re.compile(r"\d{1,6}")
_ID_WORDS = frozenset({"id", "number", "no", "ref", "reference", "key", "pk"})
_EMPTY_WORDS = _ID_WORDS.union(
    ("result", "body", "query", "data", "url", "structured", "content", "text")
)
_VERBS = frozenset({"create", "new", "add", "make", "get", "list", "post", "put", "api", "v"})
_ANY_NOUN: Nouns = frozenset()  # The group of values that are too distinctive to be mistaken.


class Unclear(Exception):
    """A short number may or may not be a fresh id."""


def _words(text: str) -> list[str]:
    return [word.lower().removesuffix("s") for word in _WORD.findall(text)]


def _nouns(*texts: str) -> Nouns:
    return frozenset(word for text in texts for word in _words(text)) - _EMPTY_WORDS - _VERBS


def _subject(tool: str) -> str:
    return tool.partition("/")[2] if " " in tool else tool  # A host says nothing of an id's kind.


def opened(data: Any) -> Any:
    """Packed data as plain fields, with JSON that stands in text as the data that it spells."""
    if isinstance(data, dict):
        if TAG in data:
            return opened(data.get("value"))
        return {key: opened(item) for key, item in data.items()}
    if isinstance(data, list):
        return [opened(item) for item in data]
    inner = parse(data) if isinstance(data, str) else None
    return data if inner is None else opened(inner)


def is_volatile(path: Path, volatile: list[str]) -> bool:
    """A name matches a field at any depth, with all that lies under it."""
    dotted = "".join(f".{key}" for key in ("result", *path) if isinstance(key, str)) + "."
    return any(f".{name}." in dotted for name in volatile)


def result_name(result: Any, volatile: list[str]) -> str:
    """What to take a bare number for. Alone it is more likely a count than an id."""
    return "id" if "result" in volatile or isinstance(result, list | tuple) else ""


def _leaves(data: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield from _leaves(item, (*place, str(key)))
    elif isinstance(data, list):
        for item in data:
            yield from _leaves(item, place)
    else:
        yield place, data


def _pairs(old: Any, new: Any) -> Iterator[tuple[str, str]]:
    """The values that differ: whole, or word by word in two sentences of one shape."""
    if isinstance(old, bool) or not all(isinstance(v, str | int | float) for v in (old, new)):
        return
    old, new = str(old), str(new)
    if _TOKEN.sub("", old) == _TOKEN.sub("", new):
        tokens = zip(_TOKEN.findall(old), _TOKEN.findall(new), strict=False)
        yield from ((a, b) for a, b in tokens if a != b)
    elif " " not in old + new:
        yield old, new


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


class Ids:
    def __init__(self) -> None:
        self._live: dict[Nouns, dict[str, str]] = defaultdict(dict)  # By recorded value.
        self._recorded: dict[Nouns, dict[str, str]] = defaultdict(dict)  # By live value.
        self._others: set[tuple[Nouns, str]] = set()  # Short numbers known to be something else.

    def __bool__(self) -> bool:
        return bool(self._live)

    def note_steady(self, data: Any) -> None:
        """Data that is the same in both worlds, such as the task's."""
        for place, value in _leaves(opened(data)):
            if place and _SMALL.fullmatch(str(value)):
                self._others.add((_nouns(place[-1]) or _nouns(*place[-2:]), str(value)))

    def learn(
        self, tool: str, volatile: list[str], recorded: Any, live: Any, real: Callable[[str], str]
    ) -> None:
        """Pair the volatile values and the credentials of two answers, both scrubbed. `real` gives
        the credential behind a live stand-in."""
        old, new = opened(recorded), opened(live)
        for path, before, after in differences(old, new):
            if isinstance(before, str) and isinstance(after, str):
                stand_ins = (STAND_IN.finditer(text) for text in (before, after))
                for one, other in zip(*stand_ins, strict=False):
                    self._add(_ANY_NOUN, one[0], real(other[0]))
            if not is_volatile(path, volatile):
                continue
            keys = [key for key in path if isinstance(key, str)]
            is_an_id = not keys or not _ID_WORDS.isdisjoint(_words(keys[-1]))
            for was, now in _pairs(before, after):
                if not _SMALL.fullmatch(was):
                    is_fresh = (is_an_id and before == was) or not _PLAIN_WORD.fullmatch(was)
                    if is_fresh and not STAND_IN.search(was):
                        self._add(_ANY_NOUN, was, now)
                elif is_an_id or before != was:
                    own = _nouns(*keys[-2:]) or _nouns(_subject(tool), *volatile)
                    self._add(own or frozenset({tool}), was, now)
        steady = set(_leaves(old)) & set(_leaves(new))
        for place, value in steady:
            if not is_volatile(place, volatile):
                self.note_steady(_nested(place[-2:], value))

    def _add(self, nouns: Nouns, recorded: str, live: str) -> None:
        self._live[nouns].setdefault(recorded, live)
        self._recorded[nouns].setdefault(live, recorded)

    def to_live(self, tool: str, data: Any) -> Any:
        return _Exchange(tool, self._live, self._others).of(data, ())

    def to_recorded(self, tool: str, data: Any) -> Any:
        return _Exchange(tool, self._recorded, self._others).of(data, ())


def _nested(place: Place, value: Any) -> Any:
    return {place[0]: _nested(place[1:], value)} if place else value


class _Exchange:
    def __init__(
        self, tool: str, groups: dict[Nouns, dict[str, str]], others: set[tuple[Nouns, str]]
    ) -> None:
        self._tool, self._others = tool, others
        self._short = {nouns: _closed(group) for nouns, group in groups.items() if nouns}
        distinctive = groups.get(_ANY_NOUN, {})
        times = {old: new for old, new in distinctive.items() if _TIME.search(old)}
        self._long = _closed({o: n for o, n in distinctive.items() if o not in times}) | times
        choices = "|".join(map(re.escape, sorted(self._long, key=len, reverse=True))) or "(?!)"
        self._pattern = re.compile(f"(?<![A-Za-z0-9])(?:{choices})(?![A-Za-z0-9])")

    def of(self, data: Any, place: Place) -> Any:
        if isinstance(data, list):
            return [self.of(item, place) for item in data]
        if isinstance(data, dict):
            if TAG in data:
                return data | {"value": self.of(data["value"], place)} if "value" in data else data
            return {self._key(key, place): self.of(v, (*place, key)) for key, v in data.items()}
        if isinstance(data, str):
            return self._text(data, place)
        if type(data) in (int, float):
            text = self._long.get(str(data)) or self._number(str(data), place)
            return type(data)(text) if text != str(data) else data
        return data

    def _key(self, key: str, place: Place) -> str:
        """A table may be keyed by its ids."""
        return self._text(key, (*place, "id") if place else ())

    def _text(self, text: str, place: Place) -> str:
        if (inner := parse(text)) is not None:
            changed = self.of(inner, place)
            return text if changed == inner else spelt(changed, spelling_of(inner, text))
        text = self._pattern.sub(lambda found: self._long[found[0]], text)
        if not self._short:
            return text
        if _SMALL.fullmatch(text):
            return self._number(text, place)

        def named(found: re.Match[str]) -> str:
            noun = found[1]
            in_path = found[2] == "/" or any(_nouns(noun) & nouns for nouns in self._short)
            return found[1] + found[2] + self._number(found[3], (noun, "id") * in_path)

        return re.sub(r"([A-Za-z_-]+)(/| #?)(\d{1,6})(?![\w.:]\w|\w)", named, text)

    def _number(self, text: str, place: Place) -> str:
        """A short number is exchanged only where the words around it say what it is."""
        groups = {nouns: group[text] for nouns, group in self._short.items() if text in group}
        words = _words(place[-1]) if place else []
        if not groups or not words:
            return text
        about = _nouns(place[-1]) or _nouns(*place[-2:]) or _nouns(_subject(self._tool))
        meant = {new for nouns, new in groups.items() if nouns & about}
        if len(meant) == 1 and (words[-1] in _ID_WORDS or any(words[-1] in n for n in groups)):
            return meant.pop()
        if words[-1] not in _ID_WORDS or (about, text) in self._others:
            return text
        raise Unclear(
            f"{place[-1]}={spell(text)} in {self._tool} may or may not be a fresh id that an "
            f'earlier write returned. If it is, add "{place[-1]}" to that write\'s volatile=[...].'
        )
