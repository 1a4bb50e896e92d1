"""A run's one server on loopback, which hands each request to the trial whose token it bears."""

import asyncio
import logging
import socket
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import cached_property
from threading import Lock
from typing import Any
from urllib.parse import urlsplit

import httpx
import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from evalledger.models.calling import TIMEOUT_S
from evalledger.replay.chores import submit
from evalledger.replay.network import Network

App = Callable[[Scope, Receive, Send], Awaitable[None]]

# A key of the ASGI scope. It holds the "path" after the token, or the "url" asked of a proxy.
TARGET = "evalledger.target"
_LONG_S = 86_400  # A connection that is closed for being idle may just then be used.
_CLIENT: dict[str, Any] = {
    "timeout": httpx.Timeout(5 * TIMEOUT_S, connect=30),
    "limits": httpx.Limits(max_connections=None),
}
_is_ours = ContextVar("evalledger.listener", default=False)
_lock = Lock()
_listeners: dict[Network, "Listener"] = {}

# How a request ended is told by its trial.
logging.getLogger("uvicorn.error").addFilter(lambda _: not _is_ours.get())


def refusal(status: int, message: str, kind: str = "Refused") -> Response:
    return JSONResponse({"error": {"type": kind, "message": message}}, status)


def _proxy_token(headers: Headers) -> str:
    with suppress(ValueError):
        login = b64decode(headers.get("proxy-authorization", "").partition(" ")[2])
        return login.decode().partition(":")[2]
    return ""


class Listener:
    def __init__(self, network: Network) -> None:
        self.trials: dict[str, App] = {}  # By token.
        self._network = network
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]
        self._hosts = f"127.0.0.1:{self.port}", f"localhost:{self.port}"
        config = uvicorn.Config(
            self,
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_LONG_S,
        )
        self._server = uvicorn.Server(config)
        self._served = Context().run(submit, self._serve())
        network.own_ports.add(self.port)
        network.closing.callback(self._close)

    @cached_property
    def for_models(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**_CLIENT)

    @cached_property
    def for_services(self) -> httpx.Client:
        return self._network.closing.enter_context(httpx.Client(**_CLIENT))

    async def _serve(self) -> None:
        _is_ours.set(True)
        await self._server.serve([self._socket])

    async def _shut(self) -> None:
        self._server.should_exit = self._server.force_exit = True
        while not self._served.done():
            for connection in list(self._server.server_state.connections):
                connection.transport.abort()
            await asyncio.sleep(0.01)
        if "for_models" in vars(self):
            await self.for_models.aclose()

    def _close(self) -> None:
        del _listeners[self._network]
        self._network.own_ports.discard(self.port)
        submit(self._shut()).result()

    def _app_for(self, scope: Scope) -> App:
        headers, target = Headers(scope=scope), scope["raw_path"].decode("latin-1")
        query = scope["query_string"].decode("latin-1")
        host, query = headers.get("host", ""), query and f"?{query}"
        path = target if target.startswith("/") else urlsplit(target).path
        path = "" if scope["method"] == "CONNECT" else path
        if host not in self._hosts:
            scope[TARGET] = {"url": f"http://{host}{path}{query}"}
            app = self.trials.get(_proxy_token(headers))
            return app or refusal(403, "This server answers only as 127.0.0.1.")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return refusal(403, "This server answers no web page.")
        token, _, rest = path[1:].partition("/")
        scope[TARGET] = {"path": f"/{rest}{query}"}
        return self.trials.get(token) or refusal(404, "No running trial has this endpoint.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _is_ours.set(True)
        await self._app_for(scope)(scope, receive, send)


def listener_of(network: Network) -> Listener:
    with _lock:
        if network not in _listeners:
            _listeners[network] = Listener(network)
        return _listeners[network]
