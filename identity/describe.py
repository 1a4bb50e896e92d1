"""A live value as plain data, with a list of the code that it refers to."""

import functools
import operator
import re
import string
from collections import defaultdict, deque
from collections.abc import Callable
from enum import Enum
from pathlib import PurePath
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from evalledger.identity.ambient import WORLD, Ambient, Sources, of_class
from evalledger.identity.places import Owner, owner_of_file, owner_of_module
from evalledger.identity.sources import bytecode
from evalledger.ledger.values import TAG, TooDeep, class_name, contents, dumps, is_plain, pack

MAX_DEPTH = 50
# The built-in graders and agent are hashed like a user's. The rest of evalledger is in nobody's
# identity, so that upgrading it changes no config hash.
_BUILT_IN = (
    "evalledger.graders.checks",
    "evalledger.graders.rules",
    "evalledger.ledger.diffs",
    "evalledger.harness.ready",
)

_DATA = (str, re.Pattern, dict, list, tuple, set, frozenset)
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_HOLDERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    functools.singledispatchmethod: ("dispatcher",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    re.Pattern: ("pattern", "flags"),
    string.Template: ("template",),
    range: ("start", "stop", "step"),
}


def module_of(code: FunctionType | type | ModuleType) -> str:
    if isinstance(code, FunctionType):  # `wraps` copies `__module__` from another function.
        return str(code.__globals__.get("__name__"))
    return code.__module__ if isinstance(code, type) else code.__name__


def owner(code: FunctionType | type | ModuleType) -> Owner:
    if isinstance(code, FunctionType):
        if module_of(code) in _BUILT_IN:
            return "project"
        if (found := owner_of_file(code.__code__.co_filename)) != "library":
            return found
    return owner_of_module(module_of(code))


def _is_written(item: Any) -> bool:
    """A function from a module, where a template engine's compiled ones have none."""
    return isinstance(item, FunctionType) and "__name__" in item.__globals__


def is_options(value: Any) -> bool:
    """From the command line."""
    return class_name(type(value)) == "argparse:Namespace"


def _attributes(value: Any) -> dict[str, Any]:
    slots = {
        name: getattr(value, name)
        for kind in type(value).__mro__
        for name, slot in vars(kind).items()
        if isinstance(slot, MemberDescriptorType) and name[:2] != "__" and hasattr(value, name)
    }
    return slots | dict(getattr(value, "__dict__", {}))


def compiled_in(value: Any) -> list[Any]:
    """The code that a library's object, such as a template, has compiled."""
    held = _attributes(value).values()
    return [bytecode(f.__code__) for f in held if type(f) is FunctionType and not _is_written(f)]


class Description:
    """`reached` lists functions, classes and modules. `opaque` is set where a library's object
    hides part of its value, so that the code that made it must stand in for it."""

    def __init__(
        self,
        value: Any,
        stop_at: Callable[[Any], bool],
        ambient: Ambient,
        sources: Sources,
        unordered: bool = False,
    ) -> None:
        self._ambient, self._sources, self._unordered = ambient, sources, unordered
        self._classes: dict[type, Ambient] = {}
        self.from_library = False
        self.reached: list[Any] = []
        self.opaque = False
        self.hidden: list[Any] = []  # Libraries' objects of which only a little shows.
        self._stop_at = stop_at
        self._inside: set[int] = set()
        self.data = self._of(value)

    def _of(self, value: Any, field: Any = None) -> Any:
        if self._ambient and self._ambient.covers(field, value):
            self.opaque = True
            return ["ambient"]
        try:
            if (
                type(value) not in (dict, list) or not (self._ambient or self._unordered)
            ) and is_plain(value):
                return value
        except TooDeep:
            pass
        if id(value) in self._inside or len(self._inside) > MAX_DEPTH:
            self.opaque = True
            return ["cycle"]
        self._inside.add(id(value))
        try:
            return self._compound(value)
        except Exception:  # A lazy proxy, say, that cannot be looked at yet.
            self.opaque = True
            return ["object", None]
        finally:
            self._inside.remove(id(value))

    def _compound(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple, deque):
            return [self._of(item) for item in value]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self._of, value), key=dumps)]
        if kind in (dict, MappingProxyType):
            items = list(value.items())
            if self._unordered:
                items.sort(key=lambda item: repr(item[0]))
            return [
                "dict",
                *([k if type(k) is str else self._of(k), self._of(v, k)] for k, v in items),
            ]
        if kind is defaultdict:
            return [self._of(value.default_factory), self._of(dict(value))]
        if isinstance(value, PurePath):
            return value.as_posix()
        if kind in _GETTERS:
            return [kind.__name__, self._of(value.__reduce__())]
        if kind in _HOLDERS:
            return [self._of(getattr(value, name)) for name in _HOLDERS[kind]]
        if isinstance(value, FunctionType | type | ModuleType):
            return self._code(value)
        return self._instance(value)

    def _code(self, code: FunctionType | type | ModuleType) -> Any:
        self.reached.append(code)
        if isinstance(code, ModuleType):
            return ["module", None if owner(code) == "project" else code.__name__]
        if isinstance(code, type) or owner(code) == "project" or self._stop_at(code):
            return ["code", code.__name__]
        if isinstance(registry := vars(code).get("registry"), MappingProxyType):  # singledispatch
            return self._of(registry)
        if hasattr(code, "__wrapped__"):
            return self._of(code.__wrapped__)
        self.opaque = self.opaque or code.__closure__ is not None
        return ["code", code.__name__]

    def _instance(self, value: Any) -> Any:
        kind, outer = type(value), self._ambient
        if kind not in self._classes:
            self._classes[kind] = of_class(kind, self._sources)
        self._ambient = outer | self._classes[kind]
        try:
            return self._object(value, kind, owner(kind))
        finally:
            self._ambient = outer

    def _object(self, value: Any, kind: type, whose: Owner) -> Any:
        self.from_library = self.from_library or whose == "library"
        if whose == "python" and hasattr(value, "cache_clear") and hasattr(value, "__wrapped__"):
            if (
                isinstance(value.__wrapped__, FunctionType)
                and owner(value.__wrapped__) == "project"
            ):
                value.cache_clear()  # A file behind the cache must be read again to be seen.
            return self._of(value.__wrapped__)
        self.reached.append(kind)
        if (held := contents(value)) is not NotImplemented:
            self.opaque = self.opaque or whose == "library"
            extra = _attributes(value) if whose == "project" and not isinstance(value, Enum) else {}
            rest = {k: v for k, v in extra.items() if type(held) is not dict or k not in held}
            return [kind.__name__, self._of(held), self._of(rest)]
        if whose == "project":
            return [kind.__name__, self._of(_attributes(value))]
        if whose == "python":
            if callable(value) and isinstance(getattr(value, "__self__", None), _DATA):
                return [value.__name__, self._of(value.__self__)]
            if self._sources is not WORLD and is_options(value):
                return self._of(vars(value))
            if self._sources is not WORLD and kind.__module__ == "configparser":
                parser = getattr(value, "parser", value)  # Of a section.
                return self._of({name: dict(parser.items(name, raw=True)) for name in parser})
            if (packed := pack(value))[TAG] != "opaque":
                return packed
        self.opaque = self.opaque or whose != "evalledger"
        if whose != "library":  # The names of Python's own types change between its versions.
            return ["object", getattr(value, "__name__", None) if callable(value) else None]
        self.hidden.append(value)
        visible = {
            name: item
            for name, item in _attributes(value).items()
            if (name[:1] != "_" and isinstance(item, str | int | float))
            or (_is_written(item) and owner(item) in ("project", "evalledger"))
        }
        return [kind.__name__, self._of(visible)]
