"""`@tool`: a plain function whose calls, inside a trial, are recorded or replayed."""

import functools
import inspect
import os
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, get_args, overload

import msgspec

from evalledger.ledger.definitions import ToolSchema
from evalledger.ledger.errors import InputError
from evalledger.ledger.steps import Effect
from evalledger.replay.context import GUARD, Strand, current_strand, refuse_stray
from evalledger.replay.contexts import part_named_by

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__evalledger_tool__"


def names(value: Sequence[str] | str) -> list[str]:
    return [value] if isinstance(value, str) else [os.fspath(item) for item in value]


class Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        effect: Effect,
        ignore: Sequence[str],
        volatile: Sequence[str],
        files: Sequence[str],
        outside: Sequence[str],
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(
                f"Tool {name} is a generator, which cannot be recorded. Return a list."
            )
        self.function, self.name = function, name
        self.files, self.outside = names(files), names(outside)
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self._names = [p.name for p in parameters]
        self._name_set = set(self._names)
        self._is_simple = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        parts = {p.name: part_named_by(p.annotation) for p in parameters}
        self.contexts = {name: part for name, part in parts.items() if part is not None}
        self.effect, self.ignore, self.volatile = effect, names(ignore), names(volatile)
        self.check(self.effect, self.ignore)
        self.wrapper = self._wrap()
        if (strand := current_strand.get()) and not strand.inside:
            # Hashed now, before any call changes what it holds.
            strand.session.toolbox.rules_for(self, {})

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.effect, self.ignore, self.volatile, self.files, self.outside
        return Tool, (self.function, self.name, *settings)

    def check(self, effect: str, ignore: Sequence[str]) -> None:
        if effect not in get_args(Effect):
            raise InputError(f"Tool {self.name} has effect {effect!r}. Use write, read or local.")
        for path in ignore:
            if self._rest is None and path.partition(".")[0] not in self._names:
                raise InputError(
                    f"Tool {self.name} ignores {path!r}, but its arguments are "
                    f"{', '.join(self._names) or 'none'}. Name one of those."
                )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Arguments by name, defaults included. Raises TypeError as the call itself would."""
        if self._is_simple and not args and kwargs.keys() == self._name_set:
            return kwargs
        if self._is_simple and len(args) + len(kwargs) == len(self._names):
            arguments = dict(zip(self._names, args, strict=False), **kwargs)
            if arguments.keys() == self._name_set:
                return arguments
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        rest = bound.arguments.pop(self._rest) if self._rest else {}
        return {**bound.arguments, **rest}

    def invoke(self, arguments: dict[str, Any]) -> Any:
        """Undo `bind`, and call the function."""
        named = {name: arguments[name] for name in self._names if name != self._rest}
        if self._rest:
            named[self._rest] = {name: v for name, v in arguments.items() if name not in named}
        bound = inspect.BoundArguments(self.signature, named)
        return self.function(*bound.args, **bound.kwargs)

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        try:
            return typing.get_type_hints(self.function, include_extras=True)
        except (NameError, TypeError):
            return {}

    @property
    def takes_trial(self) -> bool:
        return "trial" in self._name_set or any(map(_is_trial, self._hints.values()))

    def result_from_json(self, data: Any) -> Any:
        """As the type that the function says it returns. Raises ValueError."""
        with suppress(TypeError):  # A type that JSON cannot express.
            return msgspec.convert(data, self._hints.get("return", Any), dec_hook=_validated)
        raise ValueError(f"JSON cannot express the result of {self.name}")

    def from_json(self, arguments: dict[str, Any], trial: object) -> dict[str, Any]:
        """A model's arguments as the types that the function names. Raises ValueError."""
        given = dict(arguments)
        for name, hint in self._hints.items():
            if _is_trial(hint):
                given[name] = trial
            elif given.get(name) is not None and name != "return":
                try:
                    with suppress(TypeError):  # A type that JSON cannot express.
                        given[name] = msgspec.convert(given[name], hint, dec_hook=_validated)
                except msgspec.ValidationError as error:
                    raise ValueError(f"Argument {name} of {self.name}: {error}") from None
        return given

    def schema(self) -> ToolSchema:
        properties: dict[str, Any] = {}
        definitions: dict[str, Any] = {}
        required = []
        for name, parameter in self.signature.parameters.items():
            hint = self._hints.get(name, Any)
            if parameter.kind is parameter.VAR_KEYWORD or _is_trial(hint) or name in self.contexts:
                continue
            properties[name] = _schema_of(
                Any if parameter.kind is parameter.VAR_POSITIONAL else hint
            )
            definitions |= properties[name].pop("$defs", {})
            if parameter.default is None and properties[name]:
                properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
            if (
                parameter.default is parameter.empty
                and parameter.kind is not parameter.VAR_POSITIONAL
            ):
                required.append(name)
        parameters: dict[str, Any] = {
            "type": "object",
            "properties": properties,
            "required": required,
        }
        parameters["additionalProperties"] = self._rest is not None
        if definitions:
            parameters["$defs"] = definitions
        return ToolSchema(self.name, inspect.cleandoc(self.function.__doc__ or ""), parameters)

    def _wrap(self) -> Callable[..., Any]:
        function = self.function

        def calling_strand() -> Strand | None:
            strand = current_strand.get()
            if strand is None and self.effect != "local" and GUARD in os.environ:
                raise refuse_stray(f"Tool {self.name}")
            return None if strand is None or strand.inside else strand

        def call(*args: Any, **kwargs: Any) -> Any:
            if (strand := calling_strand()) is None:
                return function(*args, **kwargs)
            return strand.session.run(self, strand, args, kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            if (strand := calling_strand()) is None:
                return await function(*args, **kwargs)
            return await strand.session.run_async(self, strand, args, kwargs)

        wrapper = functools.wraps(function)(call_async if is_async(function) else call)
        wrapper.__name__ = self.name
        setattr(wrapper, _MARK, self)
        return wrapper


def is_async(function: Any) -> bool:
    """Also through decorators that return the coroutine without awaiting it."""
    candidates = (function, inspect.unwrap(function), type(function).__call__)
    return any(map(inspect.iscoroutinefunction, candidates))


def _is_trial(hint: Any) -> bool:
    return getattr(hint, "__name__", "") == "Trial"


def _validated(kind: Any, data: Any) -> Any:
    return kind.model_validate(data) if hasattr(kind, "model_validate") else data


def _schema_of(hint: Any) -> dict[str, Any]:
    if hasattr(hint, "model_json_schema"):
        return dict(hint.model_json_schema())
    try:
        return msgspec.json.schema(hint, schema_hook=lambda _: {})
    except (TypeError, NameError):  # A type that JSON Schema cannot express constrains nothing.
        return {}


def tool_of(function: Any) -> Tool | None:
    """The tool that `function` is, or that it wraps."""
    found = getattr(function, _MARK, None)
    return found if isinstance(found, Tool) else None


@overload
def tool(
    function: F,
    /,
    *,
    name: str | None = ...,
    effect: Effect = ...,
    ignore: Sequence[str] = ...,
    volatile: Sequence[str] = ...,
    files: Sequence[str] = ...,
    outside: Sequence[str] = ...,
) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    effect: Effect = ...,
    ignore: Sequence[str] = ...,
    volatile: Sequence[str] = ...,
    files: Sequence[str] = ...,
    outside: Sequence[str] = ...,
) -> Callable[[F], F]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    effect: Effect = "write",
    ignore: Sequence[str] = (),
    volatile: Sequence[str] = (),
    files: Sequence[str] = (),
    outside: Sequence[str] = (),
) -> Any:
    """Make a function a tool. Outside a run it behaves as it did.

    `effect` is "write" (may change the outside world), "read" (changes nothing) or "local" (touches
    only its arguments and the trial's state, so it always runs). `ignore` names arguments, or
    dotted fields of them, that replay does not match on. `volatile` names fields of the result
    that are fresh each time. A change to one of `files` makes the tool's recordings stale; a change
    to a global named in `outside` does not.
    """

    def decorate(target: Any) -> Any:
        called = name or getattr(target, "__name__", None)
        if not callable(target) or called is None:
            raise InputError(f"Cannot make a tool of {target!r}. Give a function, and a name=.")
        return Tool(target, called, effect, ignore, volatile, files, outside).wrapper

    return decorate if function is None else decorate(function)
