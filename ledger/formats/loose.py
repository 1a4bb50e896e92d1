"""Values as other tools write them, where a field may be absent or of another type."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from math import isfinite
from typing import Any, TypeVar

import msgspec

from evalledger.ledger.formats.json_text import TOO_DEEP
from evalledger.ledger.formats.rows import Row

T = TypeVar("T")
_DATES = [
    day + time
    for day in ("%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
    for time in ("", " %H:%M", " %H:%M:%S")
]


def first(holder: Any, *keys: str) -> Any:
    """The first of these fields that is not null, if `holder` is an object at all."""
    if isinstance(holder, dict):
        for key in keys:
            if (value := holder.get(key)) is not None:
                return value
    return None


def listing(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def name_or_none(value: Any) -> str | None:
    return value if value and isinstance(value, str) else None


def parsed(data: bytes | str) -> Any:
    """Raises `ValueError`. Only the standard library reads NaN and lone surrogates."""
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            return json.loads(data)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def unwrapped(value: Any) -> Any:
    """The object or list that a text spells in JSON; else `value`."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return parsed(value)
        except ValueError:
            pass
    return value


def shaped(row: Row, kind: type[T]) -> T:
    try:
        return msgspec.convert(row.fields, kind)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise row.error(f"{error}. Import the file as its tool wrote it.") from None


def number(value: Any) -> float | None:
    """An amount: None unless it is finite and not negative."""
    if value is None:  # The commonest, and an exception is slow.
        return None
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if isfinite(amount) and amount >= 0 else None


def whole(value: Any) -> int | None:
    return None if (amount := number(value)) is None or amount > 2**48 else int(amount)


def moment(value: Any) -> int | None:
    """Microseconds since 1970, from an ISO time (UTC if it names no zone) or from a count of
    seconds, milli-, micro- or nanoseconds, told apart by size."""
    if (count := number(value)) is not None:
        nanoseconds = int(value) if str(value).isdecimal() else count
        while 0 < nanoseconds < 10**17:
            nanoseconds *= 1000
        return int(nanoseconds // 1000) if 0 < nanoseconds < 10**20 else None
    try:
        time = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    time = time if time.tzinfo else time.replace(tzinfo=UTC)
    return (time - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def elapsed_ms(start: int | None, end: int | None) -> float | None:
    return None if start is None or end is None or end < start else (end - start) / 1000


def milliseconds(seconds: Any) -> float | None:
    return None if (amount := number(seconds)) is None else amount * 1000


@lru_cache(maxsize=1024)
def dated(text: str) -> int | None:
    """As `moment`, for a field that people fill in. A small number there counts days or seconds
    from some other start. `01/02/2026` is two dates, so none is read in that form."""
    text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", text.strip())
    if (count := number(text)) is None:
        if (time := moment(text)) is not None:
            return time
        for form in _DATES:
            with suppress(ValueError):
                return moment(datetime.strptime(text, form).isoformat())
        return None
    if 36_526 <= count < 73_051:  # A spreadsheet's days, in the years 2000 to 2099.
        return round((count - 25_569) * 86_400) * 10**6
    return moment(text) if count >= 10**8 else None
