"""What the names in a piece of code refer to."""

import ast
import dis
import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec, resolve_name
from types import CodeType

from evalledger.identity import syntax
from evalledger.identity.constants import Holder
from evalledger.identity.loading import importing_project
from evalledger.identity.places import Owner, library_version, owner_of_file, owner_of_module
from evalledger.identity.sources import Namespace, global_names, nested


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


def mentions(code: CodeType) -> list[ast.AST]:
    """In place of a syntax tree, for code with no source: every name that it could use."""
    nodes: list[ast.AST] = [ast.Name(n) for n in sorted({*global_names(code), *code.co_freevars})]
    for inner in nested(code):
        for step in dis.get_instructions(inner):
            if step.opname == "IMPORT_NAME" and step.argval:
                nodes += [ast.Import([ast.alias(step.argval, step.argval)]), ast.Name(step.argval)]
    return nodes or [ast.Pass()]
