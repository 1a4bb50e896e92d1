"""JSON text as data that can be matched and graded, and back to the very same text."""

import json
from typing import Any

# A place in _STYLES, or the text itself where no style gives it. Recordings hold these places.
Spelling = int | str
_STYLES = [
    (separators, indent, ascii_only, end)
    for separators, indent in (((",", ":"), None), ((", ", ": "), None), (None, 2), (None, 4))
    for ascii_only in (False, True)
    for end in ("", "\n")
]


def _styled(value: Any, place: int) -> str:
    separators, indent, ascii_only, end = _STYLES[place]
    return json.dumps(value, separators=separators, indent=indent, ensure_ascii=ascii_only) + end


def parse(text: str) -> Any:
    """The object or array that `text` spells, or None."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def spelling_of(value: Any, text: str) -> Spelling:
    end = "\n" * text.endswith("\n")
    places = (place for place, style in enumerate(_STYLES) if style[3] == end)
    return next((place for place in places if _styled(value, place) == text), text)


def spelt(value: Any, spelling: Spelling) -> str:
    if isinstance(spelling, int):
        return _styled(value, spelling)
    return spelling if parse(spelling) == value else _styled(value, 0)
