"""Diverting the official SDK's clients to the proxy, without importing the SDK for their sake."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from evalledger.ledger.errors import InputError
from evalledger.replay.context import current_strand, refuse_stray

_OPENED_BY = "_evalledger_session"
_GOING_LIVE_S = 86_400.0  # It may wait for its turn in a shared world.


def _spawn(real: Callable[..., Any]) -> Callable[..., Any]:
    async def spawn(command: str, args: list[str], **options: Any) -> Any:
        if (strand := current_strand.get()) is None:
            raise refuse_stray("An MCP server's command")
        if strand.inside:
            return await real(command, args, **options)
        from evalledger.replay.mcp_bridges import bridge

        variables, folder = options.get("env") or {}, options.get("cwd")
        return await bridge(strand.session, [command, *args], variables, folder)

    return spawn


def _open(real: Callable[..., Any]) -> Callable[..., Any]:
    def __init__(client: Any, *args: Any, **kwargs: Any) -> None:
        if (strand := current_strand.get()) and not strand.inside:
            setattr(client, _OPENED_BY, strand.session)
        real(client, *args, **kwargs)

    return __init__


def _send(real: Callable[..., Any]) -> Callable[..., Any]:
    """A client that one trial did not open leads to another trial, or to the real server."""

    async def send_request(
        client: Any,
        request: Any,
        result_type: Any,
        request_read_timeout_seconds: float | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if (strand := current_strand.get()) is None:
            raise refuse_stray("An MCP server")
        session, opener = strand.session, getattr(client, _OPENED_BY, None)
        if opener is not (None if strand.inside else session):
            why = (
                "A recorded tool or an environment uses an MCP client that the agent opened, whose "
                "calls are recorded already. Remove the @tool, or open a client inside it."
                if strand.inside
                else "The agent uses an MCP client that was opened outside this trial, so its "
                "calls can be neither recorded nor replayed. Open one in each trial."
            )
            session.abort(InputError(why))
        if not session.source.is_live:  # The answer comes at once, or after the trial goes live.
            request_read_timeout_seconds = _GOING_LIVE_S
        try:
            return await real(
                client, request, result_type, request_read_timeout_seconds, *args, **kwargs
            )
        finally:
            if opener and session.closed:  # An error could be caught, and the call tried again.
                session.stop()

    return send_request


def _legacy_sse(real: Callable[..., Any]) -> Callable[..., Any]:
    def connect(client: Any, url: str, **options: Any) -> Any:
        from evalledger.replay.http_routing import intercepting

        if strand := intercepting(url):
            strand.session.abort(
                InputError(
                    f"The agent reaches the MCP server at {urlsplit(url).hostname} over the legacy "
                    "SSE transport, which cannot be recorded. Use streamable HTTP or stdio, or "
                    "make the call inside a @tool."
                )
            )
        return real(client, url, **options)

    return connect


_PATCHES = {  # By module: the class, if any, the name in it, and its wrapper.
    "mcp.client.stdio": [("", "_create_platform_compatible_process", _spawn)],
    "mcp.client.session": [
        ("ClientSession", "__init__", _open),
        ("ClientSession", "send_request", _send),
    ],
    "mcp.client.sse": [("", "sse_within_origin", _legacy_sse)],
}


class _OnImport:
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo

    def patch(self, module: ModuleType) -> None:
        for kind, name, wrap in _PATCHES[module.__name__]:
            holder = getattr(module, kind) if kind else module
            self._undo.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, wrap(getattr(holder, name)))

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _PATCHES or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            self.patch(module)

        loader.exec_module = exec_module
        return spec


@contextmanager
def diverted() -> Iterator[None]:
    with ExitStack() as undo:
        finder = _OnImport(undo)
        for module in filter(None, map(sys.modules.get, _PATCHES)):
            finder.patch(module)
        sys.meta_path.insert(0, finder)
        undo.callback(sys.meta_path.remove, finder)
        yield
