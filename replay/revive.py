"""Recorded results and errors as the objects that the tool gave.

Classes are looked up among those already loaded. Nothing named in a ledger is imported, and only
the kinds of class that merely hold data are instantiated.
"""

import dataclasses
import sys
from collections import Counter, OrderedDict
from contextlib import suppress
from copy import deepcopy
from enum import Enum
from types import SimpleNamespace
from typing import Any, cast

import msgspec

from evalledger.ledger.steps import ToolError
from evalledger.ledger.values import TAG, class_name, decode, snapshot, unpack
from evalledger.replay.context import current_strand

_VALIDATION_ERROR = "pydantic_core._pydantic_core:ValidationError"


class CannotRevive(Exception):
    pass


def loaded_class(name: str, base: type = object) -> type | None:
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for attribute in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(attribute)
    if isinstance(found, type):
        return found if issubclass(found, base) else None
    # Defined inside a function, or in a file that was loaded under another name.
    matches, pending, seen = [], [base], set()
    while pending:
        subclasses: list[type] = type.__subclasses__(pending.pop())
        for kind in subclasses:
            if id(kind) not in seen:
                seen.add(id(kind))
                pending.append(kind)
                if kind.__qualname__ == qualname:
                    matches.append(kind)
    exact = [kind for kind in matches if kind.__module__ == module]
    return exact[-1] if exact else matches[0] if len(matches) == 1 else None


def set_details(model: Any, details: Any) -> None:
    given, private = details
    object.__setattr__(model, "__pydantic_fields_set__", set(given))
    if private is not None or not model.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_private__", revive(private))


def set_field(instance: Any, name: str, *value: Any) -> None:
    """Or with no value, remove it. No code of the class runs: it ran when this was recorded."""
    kind = type(instance)
    extras = instance.__pydantic_extra__ if hasattr(kind, "model_construct") else None
    if (
        extras is not None
        and name not in kind.model_fields
        and (name in extras or name in instance.model_fields_set)
    ):
        extras.update({name: value[0]}) if value else extras.pop(name)
    elif not value:
        object.__delattr__(instance, name)
    elif isinstance(instance, msgspec.Struct):
        msgspec.structs.force_setattr(instance, name, *value)
    elif hasattr(kind, "model_construct"):
        vars(instance)[name] = value[0]
    else:
        object.__setattr__(instance, name, *value)


def build(packed: dict[str, Any], value: Any) -> Any:
    name = packed.get("class", "")
    kind: Any = None
    if packed[TAG] == "object":  # A generic model, `Page[Order]`, may exist only as `Page`.
        kind = loaded_class(name) or loaded_class(name.partition("[")[0])
    if kind is None:
        raise CannotRevive(name)
    if issubclass(kind, Enum) or kind in (Counter, OrderedDict):
        return kind(value)
    if hasattr(kind, "model_construct"):
        instance = kind.__new__(kind)
        if not kind.__pydantic_root_model__:
            has_extras = kind.model_config.get("extra") == "allow"
            object.__setattr__(instance, "__pydantic_extra__", {} if has_extras else None)
        set_details(instance, packed["details"])
    elif issubclass(kind, msgspec.Struct):  # Its hook cannot be skipped, so that gets copies.
        instance = kind(**deepcopy(value) if hasattr(kind, "__post_init__") else value)
    elif dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__"):
        instance = object.__new__(kind)
    elif kind is SimpleNamespace:
        instance = kind()
    else:
        return _built_whole(kind, packed, value)
    for field, item in value.items():
        set_field(instance, field, item)
    return instance


def _built_whole(kind: Any, packed: dict[str, Any], value: Any) -> Any:
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple.__new__(kind, value)
    if kind.__module__ == "numpy":
        return sys.modules["numpy"].array(value, packed["details"])[()]
    raise CannotRevive(packed["class"])


def revive(packed: Any) -> Any:
    return unpack(packed, build)


def why_not_revivable(data: bytes, what: str) -> str | None:
    try:
        revive(decode(data))
    except (CannotRevive, TypeError, ValueError) as error:
        return (
            f"{what} holds an object that cannot be recorded ({error}). Use plain data, a "
            "dataclass or a pydantic model."
        )
    return None


def capture(error: Exception, depth: int = 0) -> ToolError:
    args, cause = error.args, error.__cause__
    if class_name(type(error)) == _VALIDATION_ERROR:
        invalid: Any = error
        args = (invalid.title, invalid.errors(include_url=False))
    if isinstance(error, OSError) and error.filename is not None:
        args = (*args, error.filename)
    return ToolError(
        type=type(error).__name__,
        message=snapshot(str(error)),
        classes=[class_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)],
        args=snapshot(list(args)),
        attributes=snapshot(vars(error)),
        cause=capture(cause, depth + 1) if isinstance(cause, Exception) and depth < 5 else None,
    )


def _lenient(packed: dict[str, Any], value: Any) -> Any:
    try:
        return build(packed, value)
    except CannotRevive:
        return _Unrecorded(packed.get("class", ""))


class _Unrecorded:
    """Stands where an error carried an object that could not be stored, such as an HTTP response.
    An agent that looks inside has asked for something that the recording does not have."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}>"

    def __getattr__(self, attribute: str) -> Any:
        strand = current_strand.get()
        if attribute.startswith("_") or strand is None:
            raise AttributeError(attribute)
        strand.session.miss(
            f"The agent read .{attribute} of a {self._name} in a recorded error, and that object "
            "could not be recorded. Have the tool raise an error that holds plain data."
        )


def revive_error(recorded: ToolError) -> Exception:
    """An error of the same class, with the same text, arguments, attributes and cause."""
    error = _same_error(recorded)
    if recorded.cause:
        error.__cause__ = revive_error(recorded.cause)
    return error


def _same_error(recorded: ToolError) -> Exception:
    message = unpack(recorded.message)
    loaded = (loaded_class(name, BaseException) for name in recorded.classes)
    kind: Any = next((k for k in loaded if k and issubclass(k, Exception)), Exception)
    args = unpack(recorded.args or [recorded.message], _lenient)
    native: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")

    def make(of: Any) -> Exception:
        if class_name(of) == _VALIDATION_ERROR:
            return cast(Exception, of.from_exception_data(*args))
        error: Exception = native.__new__(of, *args)
        native.__init__(error, *args)  # Never the class's own, which may want other arguments.
        vars(error).update(unpack(recorded.attributes or {}, _lenient))
        return error

    with suppress(Exception):
        if kind.__name__ == recorded.type and str(error := make(kind)) == message:
            return error
    try:
        return make(type(recorded.type, (kind,), {"__str__": lambda _: message}))
    except TypeError:  # A class that only its own library can make.
        raise CannotRevive(recorded.type) from None
