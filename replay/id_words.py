"""What the words around a short number say that it is."""

import re
from typing import Literal, NamedTuple

Place = tuple[str, ...]  # The keys that lead to a value.
Nouns = frozenset[str]

# Not the part of a longer word, a decimal, a date or a time.
SHORT = r"(?:(?<![A-Za-z0-9%])|(?<=%2C))(?<!\d[.:-])\d{1,6}(?![A-Za-z0-9]|[.:-]\d)"
URL = re.compile(r"(?:https?://[^/\s]*|(?=/))\S*")

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_LIST = re.compile(r"[\d\s,;|#()\[\]]+")
_BESIDE = re.compile(  # A word, what parts it from the number, and any earlier items of a list.
    r"(?:([A-Za-z]+) )?([A-Za-z][A-Za-z_-]*?)(?: in)?([\W_]{0,8}?)"
    r"(?:#?\d+(?:%2C|[,;] ?|,? and |,? or ))*(#?)\Z"
)
_ASSIGNS = re.compile(r"""=|>|["'](?::|\r\n)""")
_UNIT = re.compile(
    r" ?(?:%|(?:ms|s|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?|hours?|days?|weeks?|times|[kmg]b)\b)",
    re.IGNORECASE,
)


def words(text: str) -> list[str]:
    return [word.lower().removesuffix("s") for word in _WORD.findall(text)]


_ID_WORDS = frozenset(words("id number no num ref reference key pk uuid guid identifier"))
_EMPTY_WORDS = _ID_WORDS.union(
    words("result body query data url structured content text row"),
    words("create created new add added make open opened get list post put api v"),
    words("a an the is as of in at to for with by your where"),
)
_QUANTITIES = frozenset(
    words(
        "amount count quantity qty price cost fee total sum balance cents percent rate score limit "
        "max min page offset size length width height weight bytes position rank index remaining "
        "age year month week day hour minute second ms took elapsed duration latency timeout ttl "
        "step turn attempt retry retries version revision api v"
    )
)


class Mention(NamedTuple):
    """A number that is named as an `id`, stands in some other `field`, or is in `prose`."""

    kind: Literal["id", "field", "prose"]
    name: str  # To declare, if it is a fresh id.
    nouns: Nouns
    field: str = ""  # Its own name, where that has no noun and `name` is another.


def nouns(*texts: str) -> Nouns:
    return frozenset(word for text in texts for word in words(text)) - _EMPTY_WORDS


def names_an_id(name: str) -> bool:
    return not _ID_WORDS.isdisjoint(words(name)[-1:])


def names_a_quantity(name: str) -> bool:
    said = words(name)
    if names_an_id(name):
        return said[-2:-1] in (["page"], ["version"])
    return not _QUANTITIES.isdisjoint(said) or said[:1] in (["number"], ["num"])


def subjects(tool: str) -> list[str]:
    """What a tool is about, likeliest first: its name, or its path's segments from the end."""
    segments = tool.split("/")[:0:-1] if " " in tool else [tool]
    return [segment for segment in segments if nouns(segment)] or [tool]


def in_field(place: Place, subject: str) -> Mention | None:
    """None for a quantity."""
    name = place[-1] if place else ""
    if not words(name) or names_a_quantity(name):
        return None
    if not names_an_id(name):
        return Mention("field", name, nouns(*words(name)[-1:]))
    telling = next((text for text in place[:-3:-1] if nouns(text)), subject)
    return Mention("id", telling or name, nouns(telling), name)


def in_text(found: re.Match[str], place: Place, subject: str) -> Mention | None:
    """None for what is evidently no id."""
    text, start = found.string, found.start()
    if _LIST.fullmatch(text):
        return in_field(place, subject)
    url = URL.fullmatch(text)
    if url and not re.search("[/?]", text[:start].partition("://")[2] if text[0] != "/" else "/"):
        return None  # A port.
    beside = _BESIDE.search(text, max(start - 200, 0), start)
    earlier, word, gap, mark = beside.groups("") if beside else ("", "", "", "")
    field = place[-1] if place else "result"
    if names_a_quantity(word) or (not url and _UNIT.match(text, found.end())):
        return None
    if url and names_an_id(word) and "=" in gap:
        return in_field((word,), subject)
    if gap.endswith("/") or (url and not word):
        return Mention("id", word or field, nouns(word))
    if names_an_id(word):
        telling = next((one for one in (word, earlier) if nouns(one)), field)
        return Mention("field", telling, nouns(word) or nouns(earlier))
    if _ASSIGNS.search(gap) or (url and gap not in ("", "-", "_")):
        return in_field((word,), subject)
    about = nouns(*words(word)[-1:]) if re.fullmatch(r"[\s:(\[_-]*", gap) else nouns()
    is_marked = mark or (names_an_id(field) and " " not in text and not word)
    return Mention("field" if is_marked else "prose", field, about)
