"""Intercepting each HTTP client with vcrpy's stubs, once for the whole process.

vcrpy binds a cassette to a thread, which mixes up trials that share an event loop. So no cassette
is used: each request is answered for the trial in whose context it is made. A live request is sent
by the agent's own client, with its certificates, proxy and timeouts.
"""

import asyncio
import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import ModuleType
from typing import Any
from unittest.mock import patch
from urllib.error import URLError
from urllib.parse import urlsplit

import aiohttp
import httpx
import httpx2
from vcr.patch import CassettePatcherBuilder
from vcr.request import Request as VcrRequest
from vcr.stubs import VCRConnection, VCRHTTPConnection, VCRHTTPResponse, VCRHTTPSConnection
from vcr.stubs.aiohttp_stubs import build_response
from vcr.stubs.httpx_stubs import _deserialize_response
from yarl import URL

from evalledger.replay.calls import Call
from evalledger.replay.chores import Chores, drive, drive_async, resolved
from evalledger.replay.context import current_strand
from evalledger.replay.http_calls import Request, Response, port_of
from evalledger.replay.http_routing import (
    asks_a_model,
    exchange,
    exchange_async,
    intercepting,
    passing,
)
from evalledger.replay.model_calls import call_model


def _request(method: str, url: Any, headers: Any, body: bytes | None) -> Request:
    def text(value: Any) -> str:
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    named = {text(name).lower(): text(value) for name, value in headers.items()}
    return Request(method.upper(), str(url), named, body or b"")


def _sized(request: Request) -> dict[str, str]:
    """The body is whole by now, however the agent sent it."""
    headers = {n: v for n, v in request.headers.items() if n != "transfer-encoding"}
    return headers | ({"content-length": str(len(request.body))} if request.body else {})


def _httpx_request(library: ModuleType, request: Request, like: Any) -> Any:
    headers = [(name, value.encode()) for name, value in _sized(request).items()]
    return library.Request(
        request.method,
        request.url,
        headers=headers,
        content=request.body,
        extensions=like.extensions,
    )


def _httpx_transport(library: ModuleType, real: Callable[..., Any]) -> Callable[..., Any]:
    def handle_request(transport: Any, given: Any) -> Any:
        if (strand := intercepting(str(given.url))) is None:
            with passing():
                return real(transport, given)

        def send(request: Request) -> Response:
            got = real(transport, _httpx_request(library, request, given))
            try:
                return Response(got.status_code, got.headers.multi_items(), got.read())
            finally:
                got.close()

        request = _request(given.method, given.url, given.headers, given.read())
        return _deserialize_response(exchange(strand, request, send), library)

    return handle_request


def _httpx_async_transport(library: ModuleType, real: Callable[..., Any]) -> Callable[..., Any]:
    async def handle_async_request(transport: Any, given: Any) -> Any:
        if (strand := intercepting(str(given.url))) is None:
            with passing():
                return await real(transport, given)
        home = asyncio.get_running_loop()

        async def send_by(by: Any, request: Request) -> Response:
            got = await real(by, _httpx_request(library, request, given))
            try:
                return Response(got.status_code, got.headers.multi_items(), await got.aread())
            finally:
                await got.aclose()

        async def send(request: Request) -> Response:
            if asyncio.get_running_loop() is home:
                return await send_by(transport, request)
            async with library.AsyncHTTPTransport(transport._pool._ssl_context) as fresh:
                return await send_by(fresh, request)

        request = _request(given.method, given.url, given.headers, await given.aread())
        return _deserialize_response(await exchange_async(strand, request, send), library)

    return handle_async_request


def _httpx_client(library: ModuleType, real: Callable[..., Any], is_async: bool) -> Any:
    """Model calls are taken here, above the transport, since litellm brings one of its own."""

    def model_call(client: Any, given: Any, options: dict[str, Any]) -> Chores[Any] | None:
        strand = current_strand.get()
        if strand is None or not (strand.inside is None or isinstance(strand.inside, Call)):
            return None
        body = getattr(given, "_content", b"")  # An upload that is still a stream is no prompt.
        request = _request(given.method, given.url, given.headers, body)
        if (asked := asks_a_model(strand, request)) is None:
            return None

        def attempt(sent: bytes) -> Chores[Any]:
            again = (
                given
                if sent is body
                else _httpx_request(library, request._replace(body=sent), given)
            )
            return (yield from resolved(real(client, again, **options | {"stream": True})))

        def chores() -> Chores[Any]:
            response = yield from call_model(strand, asked, body, attempt, library, is_async)
            response.request = given
            if not options.get("stream"):
                yield from resolved(response.aread() if is_async else response.read())
            return response

        return chores()

    def send(client: Any, request: Any, **options: Any) -> Any:
        chores = model_call(client, request, options)
        return drive(chores) if chores else real(client, request, **options)

    async def send_async(client: Any, request: Any, **options: Any) -> Any:
        chores = model_call(client, request, options)
        return await (drive_async(chores) if chores else real(client, request, **options))

    return send_async if is_async else send


def _aiohttp(real: Callable[..., Any]) -> Callable[..., Any]:
    """As the last middleware, which sees each hop of a redirect with its cookies and auth."""

    async def request(client: Any, method: str, url: Any, **options: Any) -> Any:
        if (strand := intercepting(str(client._build_url(url)))) is None:
            with passing():
                return await real(client, method, url, **options)
        home = asyncio.get_running_loop()
        kept = {name: options[name] for name in ("ssl", "timeout") if name in options}

        async def answer(given: aiohttp.ClientRequest, handler: Any) -> Any:
            if intercepting(str(given.url)) is None:
                with passing():
                    return await handler(given)

            async def send(request: Request) -> Response:
                is_open = asyncio.get_running_loop() is home and not client.closed
                connector = client.connector if is_open else aiohttp.TCPConnector(ssl=tls)
                async with (
                    aiohttp.ClientSession(
                        connector=connector, connector_owner=not is_open, timeout=client.timeout
                    ) as own,
                    own.request(
                        request.method,
                        URL(request.url, encoded=True),
                        headers=_sized(request),
                        data=request.body or None,
                        allow_redirects=False,
                        proxy=given.proxy,
                        proxy_auth=given.proxy_auth,
                        **kept,
                    ) as got,
                ):
                    return Response(got.status, list(got.headers.items()), await got.read())

            tls = getattr(client.connector, "_ssl", True)
            body = await given.body.as_bytes() if given.body else b""
            asked = _request(given.method, given.url, given.headers, body)
            response = await exchange_async(strand, asked, send)
            made = build_response(VcrRequest(asked.method, asked.url, None, {}), response, [])
            made._raw_cookie_headers = tuple(response["headers"].get("set-cookie", ()))
            return made

        options["timeout"] = aiohttp.ClientTimeout()  # Up here it would cancel the call unanswered.
        own = options.get("middlewares")
        options["middlewares"] = (*(client._middlewares if own is None else own), answer)
        return await real(client, method, url, **options)

    return request


def _send_on(stub: Any, unused: Any, origin: str, request: Request) -> Response:
    parts = urlsplit(request.url)
    target = request.url.removeprefix(f"{parts.scheme}://{parts.netloc}") or "/"
    is_first, connection = stub.__dict__.pop("_is_first", None) is unused, stub.real_connection
    if parts.netloc != origin:
        kind = VCRHTTPSConnection if parts.scheme == "https" else VCRHTTPConnection
        timeout = unused.timeout if isinstance(unused.timeout, int | float) else None
        connection = kind._baseclass(parts.hostname, port_of(parts), timeout=timeout)
    else:
        connection = connection if is_first else copy.copy(unused)
        if (connection._tunnel_host or connection.host) != parts.hostname:
            target = request.url  # It is a proxy.
    try:
        connection.request(request.method, target, request.body or None, _sized(request))
        got = connection.getresponse()
        headers = list(got.headers.items())
        if hasattr(got, "data"):  # urllib3, which has decoded it.
            return Response(got.status, headers, got.data)
        coding = {"content-encoding": got.getheader("content-encoding", "")}
        body = httpx.Response(200, headers=coding, content=got.read()).content
        return Response(got.status, headers, body)
    finally:
        if connection is not stub.real_connection:
            connection.close()


def _http_client(real: Callable[..., Any]) -> Callable[..., Any]:
    """For http.client and all that is built on it: urllib, urllib3, requests, boto3."""

    def answer(stub: Any, *args: Any, **kwargs: Any) -> Any:
        given = stub._vcr_request
        if (strand := intercepting(given.uri)) is None:
            with passing():
                return real(stub, *args, **kwargs)
        # By the time of a catch-up, the pool may have lent this connection to another trial.
        stub.__dict__["_is_first"] = unused = copy.copy(stub.real_connection)
        unused.sock, unused._buffer = None, []
        send = partial(_send_on, stub, unused, urlsplit(given.uri).netloc)
        request = _request(given.method, given.uri, given.headers, given.body_bytes)
        try:
            return VCRHTTPResponse(exchange(strand, request, send), given.uri)
        finally:
            stub.__dict__.pop("_is_first", None)

    def getresponse(stub: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return answer(stub, *args, **kwargs)
        except (TimeoutError, ConnectionResetError):
            raise
        except OSError as error:  # The stub connects later than urllib expects.
            if sys._getframe(1).f_globals["__name__"] == "urllib.request":
                raise URLError(error) from error
            raise

    return getresponse


class _NoCassette:
    """What vcrpy's connection stubs ask of a cassette, for a request that goes out untouched."""

    _path, custom_patches, write_protected = "", (), False
    skip_patchers = ("tornado", "aiohttp", "httpx", "httpx2")

    def filter_request(self, request: object) -> None:
        return None

    _try_play_response = can_play_response_for = filter_request


@contextmanager
def intercepted() -> Iterator[None]:
    wrappers: list[tuple[type, str, Callable[[Any], Any]]] = [
        (VCRConnection, "getresponse", _http_client),
        (aiohttp.ClientSession, "_request", _aiohttp),
    ]
    for each in (httpx, httpx2):
        wrappers += [
            (each.HTTPTransport, "handle_request", partial(_httpx_transport, each)),
            (
                each.AsyncHTTPTransport,
                "handle_async_request",
                partial(_httpx_async_transport, each),
            ),
            (each.Client, "send", partial(_httpx_client, each, is_async=False)),
            (each.AsyncClient, "send", partial(_httpx_client, each, is_async=True)),
        ]
    with ExitStack() as patches:
        for patcher in CassettePatcherBuilder(_NoCassette()).build():
            patches.enter_context(patcher)
        for kind, name, wrap in wrappers:
            patches.enter_context(patch.object(kind, name, wrap(getattr(kind, name))))
        yield
