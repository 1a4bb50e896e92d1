"""A client's request as a `Request`, and the headers with which to send one on."""

from collections.abc import Iterable
from typing import Any

from evalledger.replay.http_calls import Headers, Request


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _by_name(headers: Iterable[tuple[Any, Any]]) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for name, value in headers:
        named.setdefault(_text(name).lower(), []).append(_text(value))
    return named


def request_from(
    method: str, url: Any, headers: Iterable[tuple[Any, Any]], body: bytes | None
) -> Request:
    named = {name: ", ".join(values) for name, values in _by_name(headers).items()}
    return Request(method.upper(), str(url), named, body or b"")


def headers_to_send(request: Request, given: Iterable[tuple[Any, Any]] = ()) -> Headers:
    """The body is whole by now, however the agent sent it. What was `given` twice goes twice."""
    headers = {n: v for n, v in request.headers.items() if n != "transfer-encoding"}
    headers |= {"content-length": str(len(request.body))} if request.body else {}
    lines = _by_name(given)
    return [
        (name, line)
        for name, value in headers.items()
        for line in (lines[name] if name in lines and ", ".join(lines[name]) == value else [value])
    ]
