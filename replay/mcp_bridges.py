"""Joining an agent's own MCP client to the proxy, in place of a process or of the network."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import anyio
import httpx
from anyio.abc import ByteReceiveStream
from mcp.server import lowlevel
from mcp.server.stdio import stdio_server

from evalledger.identity.places import project_root
from evalledger.identity.reads import current_watcher
from evalledger.replay.chores import Chores, Loop, background, in_thread, submit
from evalledger.replay.http_calls import Request, Response, arguments_of
from evalledger.replay.mcp_front import mirror, over_http
from evalledger.replay.mcp_proxy import Proxies
from evalledger.replay.mcp_servers import Address, Server
from evalledger.replay.session import Session
from evalledger.replay.toolbox import Toolbox

_OF_THE_PROTOCOL = ("mcp-", "accept", "content-", "cache-control", "last-event-id")
_servers: WeakKeyDictionary[Toolbox, Any] = WeakKeyDictionary()  # Code is hashed once a run.


def _mirror_of(session: Session, address: Address) -> lowlevel.Server[Any]:
    watcher = current_watcher.get()
    current_watcher.set(None)  # Looking for imports is no read by the agent.
    server = _servers.setdefault(session.toolbox, lru_cache(64)(Server))(address)
    if watcher:
        for path in server.program.files:
            watcher.read(str(path), by_project=True)
    proxy = session.own(Proxies).to(server)
    return mirror(proxy, proxy.description())


def _here() -> tuple[Path, Path]:
    return (folder := Path.cwd().resolve()), project_root(folder)


class _Pipe(ByteReceiveStream):
    """Whole lines, from any thread to the loop that reads them."""

    def __init__(self, reader: Loop) -> None:
        self._reader, self.closed = reader, False
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()

    def put(self, line: bytes) -> None:
        with suppress(RuntimeError):  # The reader's loop has ended.
            self._reader.call_soon_threadsafe(self._lines.put_nowait, line, context=Context())

    async def send(self, line: bytes) -> None:
        self.put(line)

    async def write(self, line: str) -> None:
        self.put(line.encode())

    async def flush(self) -> None:
        pass

    async def aclose(self) -> None:
        self.closed = True
        self.put(b"")

    async def receive(self, max_bytes: int = 0) -> bytes:
        if not (line := await self._lines.get()):
            self._lines.put_nowait(line)
            raise anyio.EndOfStream
        return line


class Bridge:
    """All that the SDK's stdio client asks of a process."""

    def __init__(self, session: Session, server: lowlevel.Server[Any]) -> None:
        self.stdin, self.stdout = _Pipe(background()), _Pipe(asyncio.get_running_loop())
        Context().run(submit, self._serve(server))
        session.cleanups.append(partial(self.stdin.put, b""))

    @property
    def returncode(self) -> int | None:
        return 0 if self.stdin.closed else None

    async def _serve(self, server: lowlevel.Server[Any]) -> None:
        lines: Any = (line.decode() async for line in self.stdin)
        try:
            async with stdio_server(lines, self.stdout) as (read, write):  # type: ignore[arg-type]
                await server.run(read, write, server.create_initialization_options())
        finally:
            await self.stdout.aclose()


async def bridge(
    session: Session, command: Sequence[str], variables: dict[str, str], cwd: Path | str | None
) -> Bridge:
    folder, root = _here()
    folder = folder / os.fspath(cwd or "")
    address = Address(folder, root, tuple(command), settings=tuple(sorted(variables.items())))
    server = await asyncio.wrap_future(in_thread(partial(_mirror_of, session, address)))
    return Bridge(session, server)


async def _exchange(server: lowlevel.Server[Any], request: Request) -> Response:
    transport = httpx.ASGITransport(partial(over_http, server))
    asked = httpx.Request("POST", request.url, headers=request.headers, content=request.body)
    got = await transport.handle_async_request(asked)
    return Response(got.status_code, got.headers.multi_items(), await got.aread())


def answer(session: Session, request: Request) -> Chores[Response]:
    """For a request of the streamable HTTP transport."""
    if request.method != "POST":  # The proxy sends nothing unasked, and keeps no session.
        return Response(405, [("allow", "POST")], b"")
    headers = arguments_of(request._replace(body=b"")).get("headers", {})
    own = sorted((n, value) for n, value in headers.items() if not n.startswith(_OF_THE_PROTOCOL))
    address = Address(*_here(), url=request.url, settings=tuple(own))
    server = yield in_thread(partial(_mirror_of, session, address))
    response: Response = yield Context().run(submit, _exchange(server, request))
    return response
