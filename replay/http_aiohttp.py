"""Intercepting aiohttp, as the last middleware: it sees each hop of a redirect, with its cookies
and auth."""

import asyncio
from collections.abc import Callable
from types import MethodType
from typing import Any

import aiohttp
from vcr.request import Request as VcrRequest
from vcr.stubs.aiohttp_stubs import build_response
from yarl import URL

from evalledger.replay.http_calls import Request, Response, received
from evalledger.replay.http_requests import headers_to_send, request_from
from evalledger.replay.http_routing import exchange_async, intercepting, passing


def _sender(client: Any, given: aiohttp.ClientRequest, kept: dict[str, Any]) -> Callable[..., Any]:
    home, tls = asyncio.get_running_loop(), getattr(client.connector, "_ssl", True)
    left_to_aiohttp = ("content-encoding", "content-length") if given.compress else ()

    async def send(request: Request) -> Response:
        is_open = asyncio.get_running_loop() is home and not client.closed
        connector = client.connector if is_open else aiohttp.TCPConnector(ssl=tls)
        headers = headers_to_send(request, given.headers.items())
        async with (
            aiohttp.ClientSession(
                connector=connector, connector_owner=not is_open, timeout=client.timeout
            ) as own,
            own.request(
                request.method,
                URL(request.url, encoded=True),
                headers=[(name, value) for name, value in headers if name not in left_to_aiohttp],
                data=request.body or None,
                compress=given.compress,
                auto_decompress=False,
                allow_redirects=False,
                proxy=given.proxy,
                proxy_auth=given.proxy_auth,
                **kept,
            ) as got,
        ):
            return received(got.status, got.headers.items(), await got.read())

    return send


def _response(asked: Request, response: dict[str, Any], decodes: bool) -> Any:
    if decodes:
        response["body"]["string"] = response["body"]["plain"]
    made = build_response(VcrRequest(asked.method, asked.url, None, {}), response, [])
    made._raw_cookie_headers = tuple(response["headers"].get("set-cookie", ()))
    made.json = MethodType(aiohttp.ClientResponse.json, made)  # vcrpy's skips the content type.
    return made


def session_request(real: Callable[..., Any]) -> Callable[..., Any]:
    async def request(client: Any, method: str, url: Any, **options: Any) -> Any:
        kept: dict[str, Any] = {
            n: options[n] for n in ("ssl", "server_hostname", "timeout") if n in options
        }
        decodes = options.get("auto_decompress")
        decodes = client.auto_decompress if decodes is None else decodes

        async def answer(given: aiohttp.ClientRequest, handler: Any) -> Any:
            if (strand := intercepting(str(given.url))) is None:
                with passing():
                    return await handler(given)
            body = await given.body.as_bytes() if given.body else b""
            asked = request_from(given.method, given.url, given.headers.items(), body)
            response = await exchange_async(strand, asked, _sender(client, given, kept))
            return _response(asked, response, decodes)

        if intercepting(str(client._build_url(url))):
            # Up here it would cancel the call unanswered.
            options["timeout"] = aiohttp.ClientTimeout()
        own = options.get("middlewares")
        options["middlewares"] = (*(client._middlewares if own is None else own), answer)
        return await real(client, method, url, **options)

    return request
