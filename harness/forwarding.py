"""Requests that a trial's endpoint sends on: to a service, as tool calls, or to a model."""

import os
from collections.abc import Mapping
from urllib.parse import urljoin, urlsplit

import httpx
from starlette.responses import Response as Reply
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from evalledger.harness.listener import refusal
from evalledger.models.asking import model_request
from evalledger.replay.arrivals import apart, arrive
from evalledger.replay.chores import Chores, drive_async, resolved
from evalledger.replay.context import Strand
from evalledger.replay.http_calls import Request, Response, name_of, result_of, vcr_response
from evalledger.replay.http_routing import (
    asks_a_model,
    exchange,
    intercepting,
    passing,
    speaks_mcp,
)
from evalledger.replay.model_calls import call_model
from evalledger.replay.session import Session

PROVIDERS = {  # By the start of the path: its variables' prefix, and its usual address.
    "/openai/v1/": ("OPENAI", "https://api.openai.com/v1"),
    "/anthropic/": ("ANTHROPIC", "https://api.anthropic.com"),
}
_OF_ONE_HOP = frozenset(
    {"connection", "content-length", "expect", "host", "keep-alive", "te", "transfer-encoding"}
    | {"accept-encoding", "proxy-authorization", "proxy-connection", "upgrade", "http2-settings"}
)


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _OF_ONE_HOP}


def _built(request: Request) -> httpx.Request:
    headers = {n.encode(): v.encode("latin-1") for n, v in end_to_end(request.headers).items()}
    return httpx.Request(request.method, request.url, headers=headers, content=request.body)


async def to_service(
    session: Session, client: httpx.Client, request: Request, links: tuple[str, str] = ("", "")
) -> Reply:
    """`links` is the service's address, and what the agent knows it as."""

    def send(given: Request) -> Response:
        got = client.send(_built(given))
        return Response(got.status_code, got.headers.multi_items(), got.content)

    def answer() -> Reply:
        if strand := intercepting(request.url):
            got = exchange(strand, request, send)
        else:
            with passing():
                got = vcr_response(result_of(send(request), request.method))
        reply = Reply(got["body"]["string"], got["status"]["code"])
        del reply.headers["content-length"]
        for name, values in got["headers"].items():
            for value in values:
                value = urljoin(request.url, value) if name == "location" else value
                is_link = name in ("location", "link")
                reply.headers.append(name, value.replace(*links) if is_link else value)
        return reply

    try:
        if speaks_mcp(request) or asks_a_model(Strand(session, []), request):
            return await apart(session, answer)
        return await arrive(session, name_of(request.method, request.url), answer)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return refusal(502, str(error), type(error).__name__)


def _credentials(prefix: str) -> dict[str, str]:
    key, token = os.environ.get(f"{prefix}_API_KEY"), os.environ.get(f"{prefix}_AUTH_TOKEN")
    if key and prefix == "ANTHROPIC":
        return {"x-api-key": key.strip()}
    return {"authorization": f"Bearer {found.strip()}"} if (found := key or token) else {}


async def to_model(
    session: Session, client: httpx.AsyncClient, start: str, request: Request
) -> Reply:
    """The request's URL is its path in the endpoint, which begins with `start`."""
    prefix, usual = PROVIDERS[start]
    base = os.environ.get(f"{prefix}_BASE_URL") or os.environ.get(f"{prefix}_API_BASE") or usual
    headers = {n: v for n, v in request.headers.items() if n not in ("authorization", "x-api-key")}
    request = request._replace(
        url=f"{base.rstrip('/')}/{request.url.removeprefix(start)}",
        headers=headers | _credentials(prefix),
    )
    if (asked := model_request(*request, [urlsplit(base).netloc.rpartition("@")[2]])) is None:
        return refusal(403, "Only model calls are forwarded, such as the POST of a chat.")

    def attempt(body: bytes) -> Chores[httpx.Response]:
        return resolved(client.send(_built(request._replace(body=body)), stream=True))

    strand = Strand(session, [])
    return _Relayed(
        await drive_async(call_model(strand, asked, request.body, attempt, httpx, True))
    )


class _Relayed(StreamingResponse):
    def __init__(self, got: httpx.Response) -> None:
        super().__init__(got.aiter_bytes(), got.status_code, end_to_end(got.headers))
        self._got = got

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._got.aclose()
