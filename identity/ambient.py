"""The parts of a value that come from the clock or chance, and so differ in every process.

For a tool, so do those from the environment, and data that the module saves again: they are the
outside world, which a recording must outlive. Each is left out of the value, and counts by the
statement that fetches it.
"""

import ast
import sys
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import PurePath
from types import FunctionType
from typing import Any, NamedTuple
from uuid import UUID

from evalledger.identity import syntax
from evalledger.identity.places import owner_of_module
from evalledger.identity.sources import Namespace, definition_of, source_of, syntax_of

CHANCE = frozenset(
    {"time", "monotonic", "perf_counter", "now", "today", "uuid4", "random", "secrets"}
    | {"tempfile", "mkdtemp", "getpid"}
)
WORLD = CHANCE | {"environ", "getenv", "getcwd", "socket"}
Sources = frozenset[str]
_SAVING = ("dump", "safe_dump", "write", "write_text", "write_bytes")
SCALARS = (str, bytes, int, float, type(None), PurePath, date, UUID)


class Ambient(NamedTuple):
    fields: frozenset[str] = frozenset()  # Keys and attributes that are given an ambient value.
    anywhere: bool = False  # One is passed by position, so any text may be it.
    saved: frozenset[str] = frozenset()  # Attributes that are loaded from a file and saved to it.

    def __bool__(self) -> bool:
        return any(tuple(self))

    def __or__(self, other: "Ambient") -> "Ambient":
        return Ambient(
            self.fields | other.fields, self.anywhere or other.anywhere, self.saved | other.saved
        )

    def covers(self, field: Any, value: Any) -> bool:
        if self.anywhere and isinstance(value, str | bytes | PurePath | type(None)):
            return True
        return field in self.saved or (field in self.fields and isinstance(value, SCALARS))


def _name_of(target: ast.AST | None) -> str | None:
    if isinstance(target, ast.Subscript):
        target = target.slice
    name = getattr(target, "attr", getattr(target, "id", getattr(target, "value", None)))
    return name if isinstance(name, str) else None


class _Search:
    def __init__(
        self, namespace: Namespace, sources: Sources, seen: frozenset[str] = frozenset()
    ) -> None:
        self._namespace, self._sources, self._seen = namespace, sources, seen

    def fields(self, node: ast.AST, field: str | None) -> Iterator[str | None]:
        """For each ambient expression, the nearest key or attribute that it is given to."""
        if names := syntax.dotted(node):
            if not self._sources.isdisjoint(names) or of_global(
                self._namespace, names[0], self._sources, self._seen
            ):
                yield field
        elif isinstance(node, ast.keyword):
            yield from self.fields(node.value, node.arg or field)
            if node.arg in ("default", "default_factory") and any(self.fields(node.value, "?")):
                yield field
        elif isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                yield from self.fields(value, _name_of(key) or field)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            pairs = [(target, node.value)]
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                pairs = list(zip(target.elts, node.value.elts, strict=False))
            for name, value in ((_name_of(one), value) for one, value in pairs):
                yield from self.fields(value, None if name in self._seen else name)
        else:
            for child in ast.iter_child_nodes(node):
                yield from self.fields(child, field)

    def ambient(self, nodes: Iterable[ast.AST]) -> Ambient:
        found = {field for node in nodes for field in self.fields(node, None)}
        return Ambient(frozenset(filter(None, found)), None in found)


def _saved(nodes: Iterable[ast.AST]) -> frozenset[str]:
    """The names in `json.dump(DB, file)` or `path.write_text(json.dumps(self.data))`."""
    saved: set[str] = set()
    for call in (n for node in nodes for n in ast.walk(node) if isinstance(n, ast.Call)):
        if getattr(call.func, "attr", "") in _SAVING and call.args:
            data = call.args[0]
            if (
                isinstance(data, ast.Call)
                and data.args
                and syntax.dotted(data.func)[-1:] != ("str",)
            ):
                data = data.args[0]
            saved.update(syntax.dotted(data)[-1:])
    return frozenset(saved)


def is_saved_world(namespace: Namespace, name: str) -> bool:
    if not isinstance(namespace.get(name), dict | list):
        return False
    home, _ = definition_of(namespace, name)
    sources = filter(None, map(source_of, (home, namespace)))
    return name in _saved(source.tree for source in sources)


def of_global(
    namespace: Namespace, name: str, sources: Sources, seen: frozenset[str] = frozenset()
) -> Ambient:
    if name in seen or name not in namespace or callable(namespace[name]):
        return Ambient()
    namespace, statements = definition_of(namespace, name)
    return _Search(namespace, sources, seen | {name}).ambient(statements)


def of_class(kind: type, sources: Sources) -> Ambient:
    """What the class's own code gives to its instances' attributes."""
    found = Ambient(
        anywhere=sources is WORLD and any(b.__name__ == "BaseSettings" for b in kind.__mro__)
    )
    for base in kind.__mro__:
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        if owner_of_module(base.__module__) == "project" and (source := source_of(namespace)):
            nodes = source.classes[base.__name__]
            found |= Ambient(
                _Search(namespace, sources).ambient(nodes).fields,
                saved=_saved(nodes) if sources is WORLD else frozenset(),
            )
    return found


def of_holder(scope: Any, name: str, sources: Sources) -> Ambient:
    """For a global, a class attribute, or a function's defaults."""
    if isinstance(scope, dict):
        return of_global(scope, name, sources)
    if isinstance(scope, type):
        return Ambient(anywhere=name in of_class(scope, sources).fields)
    if isinstance(scope, FunctionType) and (found := syntax_of(scope.__code__, scope.__globals__)):
        defaults = filter(None, [*found[0].args.defaults, *found[0].args.kw_defaults])
        return _Search(scope.__globals__, sources).ambient(defaults)
    return Ambient()
