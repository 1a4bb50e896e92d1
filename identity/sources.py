"""Finding the source of code that is loaded, and making sure that it is that code's source."""

import ast
import dis
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib.util import resolve_name
from types import CodeType
from typing import Any

from evalledger.identity.loading import FreshLoader
from evalledger.identity.syntax import Function, imports, shapes

Namespace = dict[str, Any]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@lru_cache(maxsize=4096)
def global_names(code: CodeType) -> frozenset[str]:
    return frozenset(
        step.argval
        for inner in nested(code)
        for step in dis.get_instructions(inner)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")
    )


def bytecode(value: Any) -> Any:
    """For code with no source. It is exact, but differs between Python versions."""
    if isinstance(value, CodeType):
        constants = [bytecode(constant) for constant in value.co_consts]
        return [value.co_code.hex(), value.co_names, value.co_varnames, constants]
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else ascii(value)


class Source:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        with warnings.catch_warnings(action="ignore"):  # The import has already shown them.
            self.tree = ast.parse(text)
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # As in a notebook.
            self._code = compile(self.tree, "", "exec", flags, dont_inherit=True)
        self.codes = set(nested(self._code))
        self.imports = list(imports(s for s in self.tree.body if not isinstance(s, Function)))[::-1]
        self._definitions: dict[str, list[ast.stmt]] = {}
        self._functions: dict[tuple[str, int], list[Function | ast.Lambda]] = defaultdict(list)
        self.classes: dict[str, list[ast.ClassDef]] = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, Function):
                first = min(part.lineno for part in (node, *node.decorator_list))
                self._functions[node.name, first].append(node)
            elif isinstance(node, ast.Lambda):
                self._functions["<lambda>", node.lineno].append(node)
            elif isinstance(node, ast.ClassDef):
                self.classes[node.name].append(node)

    @cached_property
    def bound(self) -> set[str]:
        steps = dis.get_instructions(self._code)
        return {step.argval for step in steps if step.opname in ("STORE_NAME", "STORE_GLOBAL")}

    def definition(self, name: str) -> list[ast.stmt]:
        """With the calls to any function that sets it through `global`."""
        if name not in self._definitions:
            body = self.tree.body
            setters = [s.name for s in body if isinstance(s, Function) and shapes(s, name)]
            self._definitions[name] = [
                s for s in body if any(shapes(s, n) for n in (name, *setters))
            ]
        return self._definitions[name]

    def function(self, code: CodeType) -> Function | ast.Lambda | None:
        found = self._functions.get((code.co_name, code.co_firstlineno), [])
        if len(found) > 1:  # Several lambdas on a line: the one whose body is this code's span.
            spans = set(code.co_positions())
            found = [
                node
                for node in found
                if isinstance(body := node.body, ast.expr)
                and (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in spans
            ][:1]
        return found[0] if found else None

    def text(self, node: ast.stmt | ast.expr) -> str:
        return "\n".join(self.lines[node.lineno - 1 : node.end_lineno])


@lru_cache(maxsize=256)
def _parse(text: str) -> Source | None:
    try:
        return Source(text) if text else None
    except (SyntaxError, ValueError):
        return None


def source_of(namespace: Namespace, file: str | None = None) -> Source | None:
    loader, file = namespace.get("__loader__"), file or namespace.get("__file__")
    if isinstance(loader, FreshLoader) and loader.path == file:
        return _parse(loader.text)
    if file is None:
        return None
    linecache.checkcache(file)
    return _parse("".join(linecache.getlines(file)))


def syntax_of(code: CodeType, namespace: Namespace) -> tuple[Function | ast.Lambda, str] | None:
    """None where there is no source, or the file was edited after it was imported: hashing the new
    text while the old code runs would file the old code's results under the new version."""
    source = source_of(namespace, code.co_filename)
    node = source.function(code) if source else None
    if source is None or node is None:
        return None
    rewritten = "@pytest_ar" in namespace  # pytest compiles `assert` its own way.
    return (node, source.text(node)) if rewritten or code in source.codes else None


def _cell_that_bound(namespace: Namespace, name: str) -> Source | None:
    """The latest, from IPython's list of the cells that it has run."""
    cells = (_parse(text) for text in reversed(namespace.get("_ih", ())) if name in text)
    return next((cell for cell in cells if cell and name in cell.bound), None)


def definition_of(namespace: Namespace, name: str) -> tuple[Namespace, list[ast.stmt]]:
    """The module-level statements that made a global, in the module that first bound it."""
    for _ in range(20):  # Re-exports can form a cycle.
        source = source_of(namespace) or _cell_that_bound(namespace, name)
        if source is None:
            break
        if statements := source.definition(name):
            return namespace, statements
        for item in source.imports:
            if item.attribute and item.bound in (name, "*"):
                with suppress(ImportError):
                    origin = sys.modules.get(
                        resolve_name(item.module, namespace.get("__package__"))
                    )
                    theirs = name if item.bound == "*" else item.attribute
                    if theirs in getattr(origin, "__dict__", {}):
                        namespace, name = vars(origin), theirs
                        break
        else:
            break
    return namespace, []
