"""Python values as JSON, without loss.

Plain JSON stays as it is. Anything that JSON would change (a tuple, a date, NaN, a lone surrogate,
a dataclass) is *packed* as `{"$evalledger": kind, "value": ...}`. Unpacking never imports or runs
anything: an instance of a class comes back as its fields, unless the caller rebuilds it.
"""

import dataclasses
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from math import isfinite
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import astuple

from evalledger.ledger.errors import InputError
from evalledger.ledger.hashing import digest

T = TypeVar("T")

TAG = "$evalledger"
UNKNOWN = "unknown"  # The packed kind of a part of a final state that nobody knows, with why.
MAX_DEPTH = 200
_TAG_BYTES = TAG.encode()
_SURROGATE = re.compile("([\ud800-\udfff])")
_BASES: tuple[type, ...] = (dict, list, tuple, set, str, int, float)
_ATOMS = frozenset({str, int, bool, type(None), msgspec.Raw})

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """A structure of the ledger's own, stored as a JSON object."""


class TooDeep(InputError):
    def __str__(self) -> str:
        return (
            f"A value contains itself, or is nested more than {MAX_DEPTH} levels deep, so it "
            "cannot be stored. Flatten it."
        )


def _split_at_surrogates(text: str) -> list[str | int]:
    """Runs of valid text stay text, so that a search for credentials still reads them."""
    pieces = _SURROGATE.split(text)
    return [ord(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def _join(pieces: list[str | int]) -> str:
    return "".join(chr(piece) if isinstance(piece, int) else piece for piece in pieces)


def _write_moment(moment: datetime) -> str:
    zone = getattr(moment.tzinfo, "key", None)  # An offset alone would lose its clock changes.
    return f"{moment.isoformat()}[{zone}]" if zone else moment.isoformat()


def _read_moment(text: str) -> datetime:
    stamp, _, zone = text.removesuffix("]").partition("[")
    moment = datetime.fromisoformat(stamp)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    float: (repr, float),
    str: (_split_at_surrogates, _join),
    bytes: (lambda data: data.decode("latin-1"), lambda text: text.encode("latin-1")),
    complex: (repr, complex),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    datetime: (_write_moment, _read_moment),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
}
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}
_READERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: read for kind, (_, read) in _SCALARS.items()},
    **{kind.__name__: kind for kind in (tuple, set, frozenset, deque, dict)},
    "path": Path,
    "defaultdict": lambda parts: defaultdict(_FACTORIES[parts[0]], parts[1]),
}


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether JSON holds `value` exactly, lone surrogates aside. This is the hottest loop."""
    kind = type(value)
    if depth > MAX_DEPTH and (kind is dict or kind is list or isinstance(value, Record)):
        raise TooDeep
    if kind is dict:
        for key, item in value.items():
            if type(key) is not str:
                return False
            kind = type(item)
            if (
                kind is not str
                and kind is not int
                and not (kind in _ATOMS or is_plain(item, depth + 1))
            ):
                return False
        return TAG not in value
    if kind is not list:
        if not isinstance(value, Record):
            return kind in _ATOMS or (kind is float and isfinite(value))
        value = astuple(value)
    for item in value:
        if item is not None and type(item) not in _ATOMS and not is_plain(item, depth + 1):
            return False
    return True


def _is_unicode(text: str) -> bool:
    return text.isascii() or not _SURROGATE.search(text)


def has_plain_keys(value: dict[Any, Any]) -> bool:
    return all(type(key) is str and key != TAG and _is_unicode(key) for key in value)


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _fields(value: Any, fields: Iterable[Any]) -> dict[str, Any]:
    declared = {f.name: getattr(value, f.name) for f in fields if hasattr(value, f.name)}
    return declared | {k: v for k, v in getattr(value, "__dict__", {}).items() if k[:2] != "__"}


def details(value: Any, depth: int = 0) -> dict[str, Any]:
    """What an object needs to be made again, beyond the contents that a grader sees."""
    if hasattr(type(value), "model_construct"):
        private = getattr(value, "__pydantic_private__", None)
        return {"details": [sorted(value.model_fields_set), pack(private, depth)]}
    return {"details": str(value.dtype)} if type(value).__module__ == "numpy" else {}


def contents(value: Any) -> Any:
    """What an instance of a data-holding class holds; NotImplemented for any other object."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(kind):
        return _fields(value, dataclasses.fields(kind))
    if hasattr(kind, "__attrs_attrs__"):
        return _fields(value, kind.__attrs_attrs__)
    if hasattr(kind, "model_construct"):  # pydantic
        return dict(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return value.tolist()
    for base in _BASES:
        if issubclass(kind, base):
            return base(value)
    return NotImplemented


def pack(value: Any, depth: int = 0, swap: Callable[[Any], Any] | None = None) -> Any:
    """A copy of `value` made of plain JSON data. `swap` may give what is to stand for a part."""
    kind = type(value)
    if kind is msgspec.Raw:
        return decode(value)
    if (kind is float and isfinite(value)) or (
        _is_unicode(value) if kind is str else kind in _ATOMS
    ):
        return value
    if depth > MAX_DEPTH:
        raise TooDeep
    if swap and (stand_in := swap(value)):
        return stand_in
    depth += 1
    if kind is list:
        return [pack(item, depth, swap) for item in value]
    if kind is dict:
        if has_plain_keys(value):
            return {key: pack(item, depth, swap) for key, item in value.items()}
        return {
            TAG: "dict",
            "value": [[pack(k, depth), pack(v, depth, swap)] for k, v in value.items()],
        }
    if isinstance(value, Record):
        config = value.__struct_config__
        fields = {config.tag_field: config.tag} if config.tag_field else {}
        return pack(fields | msgspec.structs.asdict(value), depth - 1)
    if kind in _SCALARS:
        return {TAG: kind.__name__, "value": _SCALARS[kind][0](value)}
    if kind in (tuple, deque):
        return {TAG: kind.__name__, "value": pack(list(value), depth, swap)}
    if kind in (set, frozenset):
        return {TAG: kind.__name__, "value": sorted(pack(list(value), depth), key=encode)}
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return {
            TAG: "defaultdict",
            "value": [value.default_factory.__name__, pack(dict(value), depth, swap)],
        }
    if isinstance(value, PurePath):
        return {TAG: "path", "value": pack(str(value))}
    if (held := contents(value)) is NotImplemented:
        return {TAG: "opaque", "class": class_name(kind)}
    return {TAG: "object", "class": class_name(kind), "value": pack(held, depth, swap)} | details(
        value, depth
    )


def as_data(packed: dict[str, Any], value: Any) -> Any:
    """How instances read when their classes are not at hand."""
    return value if packed[TAG] == "object" else f"<{packed.get('class', packed[TAG])}>"


def unpack(data: Any, build: Callable[[dict[str, Any], Any], Any] = as_data) -> Any:
    """Undo `pack`. `build` makes whatever is not a built-in type, from its unpacked value."""
    if type(data) is list:
        return [unpack(item, build) for item in data]
    if type(data) is not dict:
        return data
    if TAG not in data:
        return {key: unpack(item, build) for key, item in data.items()}
    value = unpack(data.get("value"), build)
    if data[TAG] not in _READERS:
        return build(data, value)
    try:
        return _READERS[data[TAG]](value)
    except TypeError:  # Set members or keys were instances, whose fields are not hashable.
        return value


def is_packed(data: bytes) -> bool:
    """Whether encoded data may hold anything but plain JSON."""
    return b"$" in data and _TAG_BYTES in data  # One byte is found several times faster.


def dumps(value: Any) -> bytes:
    if is_plain(value):
        try:
            return encode(value)
        except UnicodeEncodeError:
            pass
    return encode(pack(value))


def snapshot(value: Any) -> msgspec.Raw:
    """Freeze `value` as it is now, for use as a field of something stored later."""
    return msgspec.Raw(dumps(value))


def frozen(record: T) -> T:
    """A record that was loaded packed, ready to be stored again as it was."""
    fields = msgspec.structs.asdict(record)  # type: ignore[arg-type]
    for name, value in fields.items():
        if isinstance(value, list) and value and isinstance(value[0], Record):
            fields[name] = [frozen(item) for item in value]
        elif isinstance(value, dict | list | Record) and value:
            fields[name] = msgspec.Raw(encode(value))
    return type(record)(**fields)


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def loads_packed(data: bytes, kind: type[T]) -> T:
    """Decode, leaving the values inside packed."""
    result: T = _decoder(kind).decode(data)  # type: ignore[arg-type]
    return result


def loads(data: bytes, kind: type[T]) -> T:
    if is_packed(data):
        return msgspec.convert(unpack(decode(data)), kind)
    return loads_packed(data, kind)


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


_decode_numbers = msgspec.json.Decoder(float_hook=_number).decode


def _normal(data: Any) -> Any:
    kind = type(data)
    if kind is list:
        return [item if type(item) is str else _normal(item) for item in data]
    if kind is not dict:
        return data
    normal: Any = {key: item if type(item) is str else _normal(item) for key, item in data.items()}
    match data.get(TAG):
        case "tuple":
            return normal["value"]
        case "dict":
            normal["value"].sort(key=encode_sorted)
        case "object":  # A module's name depends on how its file was loaded.
            normal["class"] = data["class"].partition(":")[2]
            normal.pop("details", None)
    return normal


def canonical_json(data: bytes) -> bytes:
    """One spelling for equal values: key order, 5 or 5.0, and list or tuple make no difference."""
    value = _decode_numbers(data)
    return encode_sorted(_normal(value) if is_packed(data) else value)


def canonical(packed: Any) -> bytes:
    return canonical_json(encode(packed))


def value_hash(value: Any) -> str:
    return digest(canonical_json(dumps(value)))
