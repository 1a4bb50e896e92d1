"""What becomes of an HTTP request that is made while a run is in progress."""

import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from urllib.parse import urlsplit

import httpx

from evalledger.identity.loading import describe_error
from evalledger.ledger.buckets import own_request
from evalledger.ledger.values import decode, dumps
from evalledger.models.asking import Asked, model_request
from evalledger.replay import network
from evalledger.replay.calls import Remote
from evalledger.replay.chores import Chores, drive, drive_async, resolved
from evalledger.replay.context import Inside, Strand, current_strand, refuse_stray, within
from evalledger.replay.http_calls import (
    Request,
    Response,
    arguments_of,
    effect_of,
    name_of,
    port_of,
    request_of,
    result_of,
    vcr_response,
)
from evalledger.replay.model_calls import call_model
from evalledger.replay.outages import is_unreachable

# Sends a request with the agent's own client. It may be called again later, to catch up.
Send = Callable[[Request], Response | Awaitable[Response]]


def intercepting(url: str) -> Strand | None:
    """The strand for which a request is a step. None where it simply goes out."""
    strand, parts = current_strand.get(), urlsplit(url)
    host, port = parts.hostname or "", port_of(parts)
    if strand is not None:
        return None if strand.inside or strand.session.network.allows(host, port) else strand
    if own_request.get():
        return None
    if network.running and not any(run.allows(host, port) for run in network.running):
        raise refuse_stray(f"{host}:{port}", f" If it is no part of the agent, {network.ALLOW}.")
    return None


def passing() -> AbstractContextManager[None]:
    """For a request that goes out, so that no layer below takes it for a step."""
    strand = current_strand.get()
    return within(strand.session, Inside()) if strand and not strand.inside else nullcontext()


def asks_a_model(strand: Strand, request: Request) -> Asked | None:
    return model_request(*request, strand.session.network.model_hosts)


def located(strand: Strand, request: Request, send: Send) -> Chores[Response]:
    """Send it to this trial's own instance of the service, which answers as the usual one."""
    usual, own, headers = strand.session.world.locate(request.url)
    if usual != own:
        request = request._replace(
            url=own + request.url.removeprefix(usual),
            headers={name: value for name, value in request.headers.items() if name != "host"},
        )
    added = {name.lower(): value for name, value in headers.items()}
    try:
        with passing():
            response: Response = yield from resolved(
                send(request._replace(headers=request.headers | added))
            )
    except Exception as error:
        if usual != own and is_unreachable(error):
            strand.session.break_off(
                f"The environment redirects {usual} to {own}, which could not be reached: "
                f"{describe_error(error)}. Check that it is up and its certificate trusted."
            )
        raise
    if usual == own:
        return response
    named = [(name, value.replace(own, usual)) for name, value in response.headers]
    return response._replace(
        headers=named, body=response.body.replace(own.encode(), usual.encode())
    )


def _as_tool(strand: Strand, request: Request, send: Send, driver: Callable[..., Any]) -> Remote:
    method = request.method

    def live(arguments: dict[str, Any]) -> Chores[dict[str, Any]]:
        response = yield from located(strand, request_of(method, arguments, request), send)
        result = result_of(response, method, request.accepted)
        if "coded" in result and strand.session.secrets.scrub(data := dumps(result)) != data:
            result["coded"] = ""  # It would hide a credential from the scrubber.
        return result

    name = name_of(method, decode(strand.session.secrets.scrub(dumps(request.url))))
    return Remote("http", name, effect_of(method), None, lambda given: driver(live(given)))


def _as_model(strand: Strand, asked: Asked, request: Request, send: Send) -> Chores[Any]:
    def attempt(body: bytes) -> Chores[httpx.Response]:
        headers = request.headers | {"content-length": str(len(body))}
        got = yield from resolved(send(request._replace(body=body, headers=headers)))
        kept = [(name, value) for name, value in got.headers if name.lower() != "content-encoding"]
        return httpx.Response(got.status, headers=kept, content=got.body)

    response = yield from call_model(strand, asked, request.body, attempt, httpx, False)
    whole = Response(response.status_code, response.headers.multi_items(), response.content)
    return result_of(whole, request.method)


def speaks_mcp(request: Request) -> bool:
    headers = request.headers
    return "mcp-protocol-version" in headers or (
        "text/event-stream" in headers.get("accept", "")
        and b'"jsonrpc"' in request.body
        and re.search(rb'"method":\s*"(initialize|notifications/|tools/)', request.body) is not None
    )


def _as_mcp(strand: Strand, request: Request) -> Chores[Any]:
    from evalledger.replay.mcp_bridges import answer

    return result_of((yield from answer(strand.session, request)), request.method)


def exchange(strand: Strand, request: Request, send: Send) -> dict[str, Any]:
    """The response, for vcrpy to give to the client."""
    if asked := asks_a_model(strand, request):
        return vcr_response(drive(_as_model(strand, asked, request, send)))
    if speaks_mcp(request):
        return vcr_response(drive(_as_mcp(strand, request)))
    tool = _as_tool(strand, request, send, drive)
    result = strand.session.run(tool, strand, (arguments_of(request),), {})
    return vcr_response(result, request.accepted)


async def exchange_async(strand: Strand, request: Request, send: Send) -> dict[str, Any]:
    if asked := asks_a_model(strand, request):
        return vcr_response(await drive_async(_as_model(strand, asked, request, send)))
    if speaks_mcp(request):
        return vcr_response(await drive_async(_as_mcp(strand, request)))
    tool = _as_tool(strand, request, send, drive_async)
    result = await strand.session.run_async(tool, strand, (arguments_of(request),), {})
    return vcr_response(result, request.accepted)
