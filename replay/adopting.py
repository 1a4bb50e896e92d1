"""`adopt`: making a tool of a function that other code, such as a framework, already holds."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from types import CodeType, FunctionType
from typing import Any

from evalledger.ledger.errors import InputError
from evalledger.replay.tools import tool, tool_of

# Where the tool classes of the OpenAI Agents SDK, LangChain, Pydantic AI and others keep theirs.
_HOLDERS = ("__wrapped__", "func", "coroutine", "function", "fn")
_ADOPTED = "__evalledger_adopted__"


def _functions(target: Any) -> list[FunctionType]:
    if isinstance(target, FunctionType):
        return [target]
    held = (getattr(target, name, None) for name in _HOLDERS)
    return list(dict.fromkeys(found for found in held if isinstance(found, FunctionType)))


def _copy(function: FunctionType) -> FunctionType:
    code, scope = function.__code__, function.__globals__
    copy = FunctionType(code, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(copy, function)
    del copy.__wrapped__  # type: ignore[attr-defined]
    vars(copy).update(vars(function))
    return copy


def _forwarder(like: FunctionType) -> CodeType:
    """Code that calls its keyword default. Python lets it stand in only with as many cells."""
    cells = ", ".join(f"cell{n}" for n in range(len(like.__code__.co_freevars)))
    kind, wait = ("async ", "await ") if inspect.iscoroutinefunction(like) else ("", "")
    source = (
        f"def outer({cells}):\n"
        f"    {kind}def forward(*args, {_ADOPTED}, **kwargs):\n"
        f"        return {wait}{_ADOPTED}(*args, **kwargs)\n"
        f"        [{cells}]\n"
    )
    [outer] = (c for c in compile(source, __file__, "exec").co_consts if isinstance(c, CodeType))
    return next(code for code in outer.co_consts if isinstance(code, CodeType))


def adopt(target: Any, /, **settings: Any) -> Callable[..., Any]:
    """Make a function, or a framework's tool, a tool in place: wherever it is already imported or
    registered. `settings` are those of `@tool`. Returns the tool, for the agent's `tools`."""
    functions = _functions(target)
    if not functions:
        raise InputError(
            f"Cannot find the function in {type(target).__name__}. Give adopt() a plain function, "
            "or a framework's tool that was made from one."
        )
    name = getattr(target, "name", None)
    settings = {"name": name if isinstance(name, str) else None} | settings
    for function in functions:
        earlier = tool_of(function)
        original = earlier.function if earlier else _copy(function)
        wrapper = tool(original, **settings)
        made = tool_of(wrapper)
        assert made
        function.__code__, function.__defaults__ = _forwarder(function), None
        function.__kwdefaults__ = {_ADOPTED: wrapper}
        vars(function).update(vars(wrapper))
        made.wrapper = function
    return functions[0]
