"""Source code reduced to what it means, the same on every Python version."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
_CHANGING = ("update", "pop", "setdefault", "set")
_IN_PLACE = (*_CHANGING, "append", "extend", "add", "remove", "discard", "insert", "clear")
_LOOKING = ("get", "items", "keys", "values", "count", "copy")
_NOISE = frozenset({"ctx", "kind", "type_comment"})


def normal(node: Any) -> Any:
    """A syntax tree as plain data. Empty fields are left out, since Pythons keep adding them."""
    if isinstance(node, list):
        return [normal(item) for item in node]
    if isinstance(node, ast.Constant):
        return [type(node.value).__name__, ascii(node.value)]
    if isinstance(node, ast.JoinedStr):
        return ["f", *_pieces(node)]
    if not isinstance(node, ast.AST):
        return node
    fields = {
        name: normal(value)
        for name, value in ast.iter_fields(node)
        if name not in _NOISE and value is not None and value != []
    }
    return [type(node).__name__, fields]


def _pieces(node: ast.JoinedStr) -> list[Any]:
    """Parsers split the literal text of an f-string in different places."""
    pieces: list[Any] = [""]
    for value in node.values:
        if isinstance(value, ast.Constant):
            pieces[-1] += str(value.value)
        elif isinstance(value, ast.JoinedStr):
            first, *rest = _pieces(value)
            pieces[-1] += first
            pieces += rest
        else:
            pieces += [normal(value), ""]
    return pieces


def without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    first = body[0] if body else None
    is_text = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    return body[1:] if is_text else body


def dotted(node: ast.AST) -> tuple[str, ...]:
    """`a.b.c` as a tuple; empty for any other expression."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (base := dotted(node.value)):
        return (*base, node.attr)
    return ()


class Use(NamedTuple):
    names: tuple[str, ...]
    called: bool


def uses(nodes: Iterable[ast.AST]) -> Iterator[Use]:
    """Every dotted name that the code mentions, in source order."""
    for node in nodes:
        if isinstance(node, ast.Call) and (names := dotted(node.func)):
            yield Use(names, True)
            yield from uses([*node.args, *node.keywords])
        elif names := dotted(node):
            yield Use(names, False)
        else:
            yield from uses(ast.iter_child_nodes(node))


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def texts(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in _walk(nodes):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def attributes(nodes: Iterable[ast.AST]) -> Iterator[str]:
    return (node.attr for node in _walk(nodes) if isinstance(node, ast.Attribute))


class Import(NamedTuple):
    bound: str
    module: str  # With its leading dots.
    attribute: str | None
    whole: bool = False  # `import a.b` binds `a`; `import a.b as c` binds the whole path.


def imports(nodes: Iterable[ast.AST]) -> Iterator[Import]:
    for node in _walk(nodes):
        if isinstance(node, ast.Import):
            for alias in node.names:
                bound = alias.asname or alias.name.partition(".")[0]
                yield Import(bound, alias.name, None, whole=alias.asname is not None)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                module = "." * node.level + (node.module or "")
                yield Import(alias.asname or alias.name, module, alias.name)


def environment_keys(nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
    """The key of each `environ[...]`, `environ.get(...)`, `getenv(...)` and `... in environ`."""
    for node in _walk(nodes):
        if isinstance(node, ast.Subscript) and dotted(node.value)[-1:] == ("environ",):
            yield node.slice
        elif isinstance(node, ast.Compare) and dotted(node.comparators[0])[-1:] == ("environ",):
            yield node.left
        elif isinstance(node, ast.Call) and node.args:
            names = dotted(node.func)
            if names[-1:] == ("getenv",) or names[-2:] == ("environ", "get"):
                yield node.args[0]


def assigned(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The globals, attributes and literal keys that the code sets."""
    for node in _walk(nodes):
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            yield node.attr
        elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield from texts([node.slice])
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _CHANGING:
            yield from (keyword.arg or "" for keyword in node.keywords)
            yield from texts(node.args)
            yield from dotted(node.func)[-2:-1]


def _subject(node: ast.AST) -> str | None:
    """The `a` of `a.b[c].d(e)`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def changed_and_read(nodes: Iterable[ast.AST]) -> tuple[set[str], set[str]]:
    """The names whose objects the code changes in place, and those that it looks into."""
    changed: set[str | None] = set()
    read: set[str | None] = set()

    def visit(node: ast.AST, looking: bool) -> None:
        if isinstance(node, ast.Name):
            read.update([node.id] * (looking and isinstance(node.ctx, ast.Load)))
        elif isinstance(node, ast.Global):
            changed.update(node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript):
            storing = not isinstance(node.ctx, ast.Load)
            changed.update([_subject(node)] * storing)
            for child in ast.iter_child_nodes(node):
                visit(child, (looking and not storing) or child is not node.value)
        else:
            method = getattr(node.func, "attr", None) if isinstance(node, ast.Call) else None
            changed.update([_subject(node)] * (method in _IN_PLACE))
            for child in ast.iter_child_nodes(node):
                visit(
                    child,
                    not (method and child is getattr(node, "func", None)) or method in _LOOKING,
                )

    for node in nodes:
        visit(node, True)
    return set(filter(None, changed)), set(filter(None, read))


def shapes(statement: ast.AST, name: str) -> bool:
    """Whether a module-level statement binds `name`, or configures the object that it names."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return (
                statement.name == name
                or name in map(_subject, statement.decorator_list)
                or any(isinstance(n, ast.Global) and name in n.names for n in ast.walk(statement))
            )
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return False
        case ast.Expr():
            given = statement.value.args if isinstance(statement.value, ast.Call) else []
            return name in map(_subject, [statement.value, *given])
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return isinstance(statement.ctx, ast.Store) and _subject(statement) == name
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp() | ast.Lambda():
            return False
    return any(shapes(child, name) for child in ast.iter_child_nodes(statement))
