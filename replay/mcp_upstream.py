"""One trial's connection to a real MCP server, opened at the first live need."""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, NoReturn, TextIO, cast

import anyio
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import METHOD_NOT_FOUND

from evalledger.replay.chores import Chores, background, submit
from evalledger.replay.context import Inside, within
from evalledger.replay.mcp_results import Result
from evalledger.replay.mcp_servers import Server
from evalledger.replay.session import Session

Work = Callable[[Client], Awaitable[Any]]

START_S = 60
_LOG_KEPT = 1000
_LOOP = "mcp"  # Its own: a tool or an environment may wait for a server on any other.
LISTINGS = {  # By method: the client's function, and the field of its result.
    "tools/list": ("list_tools", "tools"),
    "prompts/list": ("list_prompts", "prompts"),
    "resources/list": ("list_resources", "resources"),
    "resources/templates/list": ("list_resource_templates", "resourceTemplates"),
}


def plain(model: Any) -> Result:
    return cast(Result, model.model_dump(mode="json", by_alias=True, exclude_none=True))


async def listing(method: str, client: Client) -> Result:
    """Every page of it."""
    function, field = LISTINGS[method]
    items: list[Result] = []
    cursors: list[str | None] = [None]
    try:
        while cursors.count(cursors[-1]) == 1:
            page = await getattr(client, function)(cursor=cursors[-1])
            items += plain(page)[field]
            cursors.append(page.next_cursor)
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
    return {field: items}


async def description(client: Client) -> Result:
    return {
        "serverInfo": plain(client.server_info) if client.server_info else {},
        "instructions": client.instructions,
        "capabilities": sorted(plain(client.server_capabilities)),
        **await listing("tools/list", client),
    }


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Upstream:
    def __init__(self, session: Session, server: Server) -> None:
        self._session, self._server = session, server
        self._lock = Lock()
        self._client: Future[Client] | None = None

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        address, world = self._server.address, self._session.world
        self._session.secrets.hold(dict(address.settings) | world.variables)
        async with AsyncExitStack() as stack:
            if address.url:
                usual, own, added = world.locate(address.url)
                headers = dict(address.settings) | {n.lower(): v for n, v in added.items()}
                http = await stack.enter_async_context(create_mcp_http_client(headers))
                url = own + address.url.removeprefix(usual)
                streams = streamable_http_client(url, http_client=http, max_sse_event_size=None)
            else:
                parameters = StdioServerParameters(
                    command=address.command[0],
                    args=list(address.command[1:]),
                    env=dict(address.settings) | {n: str(v) for n, v in world.variables.items()},
                    cwd=address.folder,
                )
                streams = stdio_client(parameters, cast(TextIO, self._log))
            client = Client(streams, cache=None, validate_tool_results=False)
            yield await stack.enter_async_context(client)

    async def _hold(self, ready: Future[Client], stop: Future[None]) -> BaseException:
        """Returns why the connection ended."""
        try:
            with anyio.move_on_after(START_S) as scope:
                stop.add_done_callback(
                    lambda _: background(_LOOP).call_soon_threadsafe(scope.cancel)
                )
                async with self._connected() as client:
                    scope.deadline = math.inf
                    ready.set_result(client)
                    await anyio.sleep_forever()
        except Exception as error:
            return error
        return TimeoutError(f"no answer in {START_S} s")

    def _start(self, is_step: bool) -> Future[Client]:
        ready, stop = Future[Client](), Future[None]()
        self._log = TemporaryFile("a+b")  # noqa: SIM115
        self._held = submit(self._hold(ready, stop), background(_LOOP))
        self._session.cleanups.append(partial(self._stop, stop))
        if is_step and self._session.closed:  # The cleanups may have run already.
            stop.cancel()
        with self._session.paused():
            wait([cast(Future[Any], ready), self._held], return_when=FIRST_COMPLETED)
        return ready

    def _stop(self, stop: Future[None]) -> Chores[None]:
        stop.cancel()
        yield self._held
        self._log.close()
        self._client = None

    def _broke(self, what: str, error: BaseException, is_step: bool) -> NoReturn:
        if is_step and self._session.closed:  # It was stopped under a call that was left behind.
            self._session.stop()
        said = ""
        with suppress(ValueError):
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_KEPT))
            said = self._log.read().decode(errors="replace").strip()
        self._session.break_off(
            f"MCP server {self._server.name} {what} ({_cause(error)}). Check that it works "
            f"by itself.{said and ' Its stderr ends: '}{said}"
        )

    def ask(self, work: Work, *, is_step: bool = True, may_refuse: bool = True) -> Any:
        """With `may_refuse`, the server's own protocol errors are answers, and are raised."""
        with within(self._session, Inside()):
            with self._lock:
                ready = self._client = self._client or self._start(is_step)
            if not ready.done():
                self._broke("would not start", self._held.result(), is_step)
            try:
                return submit(work(ready.result()), background(_LOOP)).result()
            except Exception as error:
                is_lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
                if may_refuse and isinstance(error, MCPError) and not is_lost:
                    raise
                self._broke("broke down", error, is_step)
