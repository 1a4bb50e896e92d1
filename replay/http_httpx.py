"""Intercepting httpx and httpx2."""

import asyncio
from collections.abc import Callable
from types import ModuleType
from typing import Any

from vcr.stubs.httpx_stubs import _deserialize_response

from evalledger.replay.calls import Call
from evalledger.replay.chores import Chores, drive, drive_async, resolved
from evalledger.replay.context import current_strand
from evalledger.replay.http_calls import Request, Response, received
from evalledger.replay.http_requests import headers_to_send, request_from
from evalledger.replay.http_routing import (
    asks_a_model,
    exchange,
    exchange_async,
    intercepting,
    passing,
)
from evalledger.replay.model_calls import call_model


def _built(library: ModuleType, request: Request, like: Any) -> Any:
    headers = [
        (name, value.encode())
        for name, value in headers_to_send(request, like.headers.multi_items())
    ]
    return library.Request(
        request.method,
        request.url,
        headers=headers,
        content=request.body,
        extensions=like.extensions,
    )


def transport_of(library: ModuleType, real: Callable[..., Any]) -> Callable[..., Any]:
    def handle_request(transport: Any, given: Any) -> Any:
        if (strand := intercepting(str(given.url))) is None:
            with passing():
                return real(transport, given)

        def send(request: Request) -> Response:
            got = real(transport, _built(library, request, given))
            try:
                return received(
                    got.status_code, got.headers.multi_items(), b"".join(got.iter_raw())
                )
            finally:
                got.close()

        request = request_from(given.method, given.url, given.headers.items(), given.read())
        return _deserialize_response(exchange(strand, request, send), library)

    return handle_request


def async_transport_of(library: ModuleType, real: Callable[..., Any]) -> Callable[..., Any]:
    async def handle_async_request(transport: Any, given: Any) -> Any:
        if (strand := intercepting(str(given.url))) is None:
            with passing():
                return await real(transport, given)
        home = asyncio.get_running_loop()

        async def send_by(by: Any, request: Request) -> Response:
            got = await real(by, _built(library, request, given))
            try:
                sent = b"".join([chunk async for chunk in got.aiter_raw()])
                return received(got.status_code, got.headers.multi_items(), sent)
            finally:
                await got.aclose()

        async def send(request: Request) -> Response:
            if asyncio.get_running_loop() is home:
                return await send_by(transport, request)
            async with library.AsyncHTTPTransport(transport._pool._ssl_context) as fresh:
                return await send_by(fresh, request)

        request = request_from(given.method, given.url, given.headers.items(), await given.aread())
        return _deserialize_response(await exchange_async(strand, request, send), library)

    return handle_async_request


def client_of(library: ModuleType, real: Callable[..., Any], is_async: bool) -> Any:
    """Model calls are taken here, above the transport, since litellm brings one of its own."""

    def model_call(client: Any, given: Any, options: dict[str, Any]) -> Chores[Any] | None:
        strand = current_strand.get()
        if strand is None or not (strand.inside is None or isinstance(strand.inside, Call)):
            return None
        body = getattr(given, "_content", b"")  # An upload that is still a stream is no prompt.
        request = request_from(given.method, given.url, given.headers.items(), body)
        if (asked := asks_a_model(strand, request)) is None:
            return None

        def attempt(sent: bytes) -> Chores[Any]:
            again = given if sent is body else _built(library, request._replace(body=sent), given)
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
