"""What the names in a piece of code refer to."""

import ast
import dis
import inspect
import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec, resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any

from evalledger.identity import syntax
from evalledger.identity.constants import Holder
from evalledger.identity.describe import owner
from evalledger.identity.loading import importing_project
from evalledger.identity.places import Owner, library_version, owner_of_file, owner_of_module
from evalledger.identity.sources import Namespace, global_names, nested

_OWN_DECORATORS = ("agent", "tool", "grader")
_GENERATED = ("<string>", "<attrs")


def _owner_without_import(top: str) -> Owner:
    spec = None if top in sys.modules else find_spec(top)
    origin = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    if not origin or not os.path.exists(origin):
        return owner_of_module(top)
    whose = owner_of_file(origin)
    return "project" if whose == "library" and library_version(top) is None else whose


def local_imports(
    nodes: Iterable[ast.AST], namespace: Namespace
) -> tuple[dict[str, Holder], list[str]]:
    """What a function imports for itself: names from the project, and libraries."""
    scope, libraries = {}, []
    for item in syntax.imports(nodes):
        try:
            module = resolve_name(item.module, namespace.get("__package__"))
            top = module.partition(".")[0]
            whose = _owner_without_import(top)
            if whose == "library":
                libraries.append(top)
            elif whose == "project":
                with importing_project():
                    loaded = __import__(module, fromlist=[item.attribute or "__name__"])
                if item.attribute:
                    scope[item.bound] = Holder(vars(loaded), item.attribute)
                else:
                    scope[item.bound] = Holder(sys.modules, module if item.whole else top)
        except Exception:  # The function meets the same error itself, if it gets that far.
            continue
    return scope, libraries


def _use(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def mentions(code: CodeType) -> list[ast.AST]:
    """In place of a syntax tree, for code with no source: every name that it could use."""
    nodes: list[ast.AST] = [_use(n) for n in sorted({*global_names(code), *code.co_freevars})]
    for inner in nested(code):
        nodes += [ast.Constant(text) for text in inner.co_consts if isinstance(text, str)]
        if {"environ", "getenv"}.intersection(inner.co_names):  # By any of those texts.
            nodes.append(ast.Subscript(_use("environ"), ast.Constant(None), ast.Load()))
        for step in dis.get_instructions(inner):
            if step.opname == "IMPORT_NAME" and step.argval:
                nodes += [ast.Import([ast.alias(step.argval, step.argval)]), _use(step.argval)]
    return nodes or [ast.Pass()]


def where_bound(wanted: Any) -> Holder | None:
    """A global that is `wanted`, or an agent or grader made of it, or a short list of such."""
    for module_name, module in list(sys.modules.items()):
        if type(module) is ModuleType and owner_of_module(module_name) == "project":
            for name, value in list(vars(module).items()):
                items = value[:100] if type(value) in (list, tuple) else [value]
                for item in items:
                    is_ours = str(type(item).__module__).startswith("evalledger.")
                    if item is wanted or (is_ours and getattr(item, "function", None) is wanted):
                        return Holder(vars(module), name)
    return None


def is_own_decorator(decorator: ast.expr, namespace: Namespace) -> bool:
    """evalledger's decorators pass their settings on by value; the rest change no behaviour."""
    names = syntax.dotted(decorator.func if isinstance(decorator, ast.Call) else decorator)
    if not names or names[0] not in namespace:
        return bool(names) and names[-1] in _OWN_DECORATORS
    found = namespace[names[0]]
    return isinstance(found, FunctionType | ModuleType) and owner(found) == "evalledger"


def is_method(member: Any) -> bool:
    """Written by the user, where a dataclass's `__init__` differs between Python versions."""
    if not hasattr(type(member), "__get__"):
        return False
    inner = next(
        (getattr(member, n) for n in ("__func__", "fget", "func") if hasattr(member, n)), member
    )
    if not callable(inner):
        return False
    inner = inspect.unwrap(inner)
    if not isinstance(inner, FunctionType) or owner(inner) != "project":
        return False
    if inner.__name__[:2] != "__" or not inner.__code__.co_filename.startswith(_GENERATED):
        return True
    holder = inner.__code__.co_qualname.rpartition(".")[0]  # `python -c` is "<string>" too.
    return bool(holder) and not holder.endswith("<locals>")


def is_setting(name: str, member: Any, mentioned: set[str]) -> bool:
    if hasattr(type(member), "__get__"):  # The slot or field that the class statement describes.
        return False
    return name in mentioned or name[0] != "_"
