"""Following code to all that it reaches: helpers, classes, constants, closures and libraries.

Labels hold no module name or path, so moving or renaming a file changes no hash.
"""

import ast
import copy
import inspect
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, Literal

from evalledger.identity import syntax
from evalledger.identity.ambient import SCALARS
from evalledger.identity.constants import Constants, Holder
from evalledger.identity.describe import compiled_in, is_options, module_of, owner
from evalledger.identity.fields import declared_by
from evalledger.identity.names import (
    is_method,
    is_own_decorator,
    is_setting,
    local_imports,
    mentions,
    where_bound,
)
from evalledger.identity.places import library_version, owner_of_module
from evalledger.identity.sources import (
    Namespace,
    bytecode,
    definition_of,
    global_names,
    source_of,
    syntax_of,
)
from evalledger.ledger.definitions import Part
from evalledger.ledger.secret_shapes import is_secret_name
from evalledger.ledger.values import value_hash

_ANY_VARIABLE = "<environment>"


Kind = Literal["code", "tool", "late tool"]


class Walk:
    """For a tool, the environment is the outside world. For one that was made in mid-trial, so is
    any global data that can change. `outside` names what to leave out."""

    def __init__(self, constants: Constants, outside: Collection[str], kind: Kind) -> None:
        self.parts: dict[str, Part] = {}
        self.wrappers: list[FunctionType] = []  # evalledger's own, such as tools.
        self.files: list[Path] = []
        self.functions: set[FunctionType] = set()  # Those that the code may call.
        self._constants, self._outside = constants, outside
        self._is_tool, self._is_late = kind != "code", kind == "late tool"
        self.texts: set[str] = set()
        self.attributes: set[str] = set()
        self.mentioned: set[str] = set()
        self.holders: list[Holder] = []
        self.changed: set[str] = set()
        self.read: set[str] = set()
        self._sets: list[tuple[str | None, set[str]]] = []
        self.unseen: list[Any] = []  # Libraries' objects for which no statement stands in.
        self._handed_in: list[Any] = []
        self._explaining = False
        self._unexplained = False
        self._labels: dict[Any, str] = {}
        self._queue: deque[Callable[[], None]] = deque()

    def run(self, subject: Any, settings: dict[str, Any]) -> None:
        """`subject` is an agent, a tool or a grader: it holds its code as `function`."""
        for name, value in settings.items():
            self._value(name, value, None)
        entry = subject.function
        self.mentioned.add(getattr(entry, "__name__", ""))
        if isinstance(entry, MethodType):
            self._value("entry", entry.__func__, None, called=True)
            bound = None if self._is_late else where_bound(entry.__self__)
            self._named(bound or Holder(entry, "__self__"))
        else:
            self._value("entry", entry, Holder(subject, "function"), called=True)
        self._drain()
        if _ANY_VARIABLE in self.mentioned:  # It reads variables whose names it is passed.
            for name in sorted(self.texts & os.environ.keys()):
                self._variable(name)
        if self._unexplained and (holder := where_bound(entry)):
            self.parts["construction"] = Part(value_hash(made_by := self._made_by(holder)))
            self.unseen += [] if made_by else self._handed_in
            self._drain()
        else:
            self.unseen += self._handed_in

    def assigned(self) -> set[str]:
        """What the code sets. A class brings in all its methods: only those it names count."""
        used = (names for method, names in self._sets if method is None or method in self.mentioned)
        return set().union(*used)

    def _drain(self) -> None:
        while self._queue:
            self._queue.popleft()()
            if not self._queue and "__subclasses__" in self.mentioned:
                for kind in [key for key in self._labels if isinstance(key, type)]:
                    subclasses: list[type] = type.__subclasses__(kind)
                    for subclass in subclasses:
                        self._reach(subclass, False)

    def _label(self, key: Any, label: str, fill: Callable[[str], None]) -> str:
        """Name a part when it is first met, and fill it in later, so that cycles end."""
        if key not in self._labels:
            unique, count = label, 1
            while unique in self.parts:
                count += 1
                unique = f"{label} #{count}"
            self._labels[key], self.parts[unique] = unique, Part("")
            self._queue.append(lambda: fill(unique))
        return self._labels[key]

    def _reach(self, code: FunctionType | type | ModuleType, called: bool) -> str | None:
        whose = owner(code)
        if isinstance(code, FunctionType) and not self._explaining:
            self.functions.add(code)
        if whose == "library":
            self._library(module_of(code))
        elif whose == "evalledger" and isinstance(code, FunctionType) and code not in self.wrappers:
            self.wrappers.append(code)
        if whose != "project":
            return None
        if isinstance(code, ModuleType):
            return self._label(code, "module", lambda label: self._module(label, vars(code)))
        if isinstance(code, type):
            return self._label(
                code, f"class {code.__name__}", lambda label: self._class(label, code)
            )
        name = f"function {code.__code__.co_qualname.rpartition('<locals>.')[2]}"
        label = self._label(code, name, lambda label: self._function(label, code))
        if not called and code.__doc__ and not self._is_tool:
            # Whoever is handed a function may read its docstring into a prompt.
            text = inspect.cleandoc(code.__doc__)
            self.parts[f"docstring of {label}"] = Part(value_hash(text), text)
        return label

    def _library(self, module: str) -> None:
        top = module.partition(".")[0]
        version = library_version(top)
        self.parts[f"library {top}"] = Part(value_hash(version), version)

    def _value(self, label: str, value: Any, holder: Holder | None, called: bool = False) -> None:
        constant = self._constants.of(value, holder)
        direct = called and isinstance(value, FunctionType)
        reached = [self._reach(code, direct) for code in constant.reached]
        made_by = None
        if constant.opaque:
            made_by = self._made_by(holder) if holder else None
            if made_by is None and not (holder and isinstance(holder.scope, dict)):
                self._unexplained = True  # It was handed in, by whatever built the entry.
                self._handed_in += constant.hidden
            elif made_by is None and holder and "__file__" not in holder.scope:
                self.unseen += constant.hidden
            made_by = made_by or list(filter(None, map(compiled_in, constant.hidden))) or None
        text = None if is_secret_name(label.rpartition(" ")[2]) else constant.part.text
        self.parts[label] = Part(value_hash([constant.part.hash, reached, made_by]), text)

    def _made_by(self, holder: Holder) -> Any:
        """The statements that made a global, and all that they reach."""
        if not isinstance(holder.scope, dict):
            return None
        namespace, statements = definition_of(holder.scope, holder.name)
        if not statements or owner_of_module(namespace.get("__name__", "")) != "project":
            return None
        if not self._is_tool:
            self.files += [
                path
                for line, path in getattr(namespace.get("__loader__"), "reads", ())
                if any(s.lineno <= line <= (s.end_lineno or 0) for s in statements)
            ]
            home = Path(namespace.get("__file__", "")).parent
            texts = [text for text in syntax.texts(statements) if text.isprintable()]
            self.files += filter(os.path.isfile, (home / text for text in texts))
        self._explaining = True
        used = self._uses(statements, namespace)
        self._explaining = False
        return [syntax.normal(statements), used]

    def _named(self, holder: Holder, called: bool = False) -> Any:
        """What a name stands for: the label of its part."""
        value = holder.get()
        if holder.name in self._outside:
            return None
        if issubclass(type(value), ModuleType | type) or (
            type(value) is FunctionType
            and not hasattr(value, "__wrapped__")
            and not value.__closure__
        ):
            return self._reach(value, called) or value.__name__

        def fill(label: str) -> None:
            is_global = isinstance(holder.scope, dict) and not callable(value)
            if self._is_late and is_global and not isinstance(value, SCALARS):
                self.parts[label] = Part(value_hash(self._made_by(holder)))
            else:
                self._value(label, value, holder, called)

        if holder.key not in self._labels:
            self.holders.append(holder)
        return self._label(holder.key, f"value {holder.name}", fill)

    def _follow(self, holder: Holder, use: syntax.Use) -> Any:
        """Follow `a.b.c` through modules, so that only what is used of a module counts."""
        for name in use.names[1:]:
            module = holder.get()
            if is_options(module) and name in vars(module) and not self._is_tool:
                holder = Holder(module, name)  # Other options may be no input of this code.
                break
            if not issubclass(type(module), ModuleType) or name not in vars(module):
                break
            member = vars(module)[name]
            is_tool = isinstance(member, FunctionType) and owner(member) == "evalledger"
            if owner(module) != "project" and not is_tool:
                break
            holder = Holder(vars(module), name)
        return self._named(holder, use.called and holder.name == use.names[-1])

    def _uses(
        self,
        nodes: Sequence[ast.AST],
        namespace: Namespace,
        function: FunctionType | None = None,
    ) -> dict[str, Any]:
        scope: dict[str, Holder] = {}
        is_global: Collection[str] = namespace
        if function is not None:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            imported, libraries = local_imports(nodes, namespace)
            scope = {name: Holder(cell, name) for name, cell in cells} | imported
            for library in libraries:
                self._library(library)
            decorators = getattr(nodes[0], "decorator_list", ())
            is_global = global_names(function.__code__) | {
                u.names[0] for u in syntax.uses(decorators)
            }

        def holder_of(name: str) -> Holder | None:
            found = Holder(namespace, name) if name in is_global and name in namespace else None
            return scope.get(name, found)

        found: dict[str, Any] = {}
        for use in syntax.uses(nodes):
            self.mentioned.update(use.names)
            if use.names[0] in ("globals", "eval", "exec") and use.names[0] not in namespace:
                label = self._label(id(namespace), "module", lambda to: self._module(to, namespace))
                found["globals"] = label
            elif use.names[0] not in ("__name__", "__file__") and (
                holder := holder_of(use.names[0])
            ):
                found[".".join(use.names)] = self._follow(holder, use)
        for key in syntax.environment_keys(nodes):
            named = holder_of(key.id) if isinstance(key, ast.Name) else None
            name = named.get() if named else getattr(key, "value", None)
            if isinstance(name, str):
                self._variable(name)
            else:
                self.mentioned.add(_ANY_VARIABLE)
        return found

    def _variable(self, name: str) -> None:
        if self._is_tool or name in self._outside:
            return
        if is_secret_name(name):
            self._constants.scrub(os.environ.get(name))
        else:
            self._value(f"environment variable {name}", os.environ.get(name), None)

    def _function(self, label: str, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        text = None
        nodes: list[ast.AST]
        if found := syntax_of(code, namespace):
            node, text = copy.copy(found[0]), found[1]
            if not isinstance(node, ast.Lambda):
                node.body = syntax.without_docstring(node.body)
                node.decorator_list = [
                    d for d in node.decorator_list if not is_own_decorator(d, namespace)
                ]
            shape, nodes = syntax.normal(node), [node]
        else:
            shape = bytecode(code)
            nodes = mentions(code)
        texts = list(syntax.texts(nodes))
        self.texts.update(texts)
        self.attributes.update(syntax.attributes(nodes))
        self._constants.scrub(texts)
        holder = namespace.get(code.co_qualname.partition(".")[0])
        changed, read = syntax.changed_and_read(nodes)
        self.changed |= changed
        self.read |= read
        takes_self = code.co_varnames[:1] in (("self",), ("cls",))
        self._sets.append((code.co_name if takes_self else None, set(syntax.assigned(nodes))))
        if isinstance(holder, type) and takes_self:
            self._reach(holder, False)  # A method can call any other of its class.
        used = self._uses(nodes, namespace, function)
        defaults = [
            self._named(Holder(function, name))
            for name in ("__defaults__", "__kwdefaults__")
            if getattr(function, name)
        ]
        attributes = [
            self._named(Holder(vars(function), n)) for n in vars(function) if n[:2] != "__"
        ]
        self.parts[label] = Part(value_hash([shape, used, defaults, attributes]), text)

    def _class(self, label: str, kind: type) -> None:
        namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        source = source_of(namespace)
        nodes = [copy.copy(node) for node in source.classes[kind.__name__]] if source else []
        for node in nodes:  # Its methods are parts of their own, and docstrings are often prompts.
            body = syntax.without_docstring(node.body)
            node.body = [item for item in body if not isinstance(item, syntax.Function)]
        written = [ast.get_docstring(n) for n in source.classes[kind.__name__]] if source else []
        mentioned = {use.names[0] for use in syntax.uses(nodes)}
        if source is None:
            mentioned, written = set(vars(kind)) - {"_abc_impl"}, [kind.__doc__]
        if not nodes:
            self._value(f"fields of {label}", declared_by(kind), None)
        members = {
            name: self._named(Holder(kind, name), called=True)
            for name, member in sorted(vars(kind).items())
            if is_method(member) or (name[:2] != "__" and is_setting(name, member, mentioned))
        }
        bases = [self._reach(base, False) for base in kind.__bases__]
        shape = [syntax.normal(nodes), self._uses(nodes, namespace), members, bases]
        text = "\n".join(map(ast.unparse, nodes)) or None
        self.parts[label] = Part(value_hash([shape, None if self._is_tool else written]), text)

    def _module(self, label: str, namespace: Namespace) -> None:
        """A module that is handed around whole: any of its names may be used."""
        names = sorted(name for name in namespace if name.isidentifier() and name[:2] != "__")
        self.parts[label] = Part(value_hash({n: self._named(Holder(namespace, n)) for n in names}))
