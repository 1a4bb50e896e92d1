"""HTTP requests and responses as the arguments and results of tool calls, and back."""

import re
from collections.abc import Iterable
from email.utils import formatdate
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from evalledger.ledger.steps import Effect
from evalledger.replay.http_codings import as_sent, coding_fields, plain
from evalledger.replay.spelling import parse, spelling_of, spelt

Headers = list[tuple[str, str]]

_FORM = "application/x-www-form-urlencoded"
_FRAMING = {"connection", "content-length", "keep-alive", "transfer-encoding"}
# These tell of the client or the moment, and do not change what a service answers.
_INCIDENTAL = re.compile(
    "accept-encoding|user-agent|host|date|expect|te|proxy-.*|trace(parent|state)|baggage|b3"
    "|sentry-trace|(x-)?(request|correlation)-id|x-(b3|datadog|stainless|stripe-client)-.*"
    "|amz-sdk-.*|x-amz-(date|content-sha256|security-token|user-agent)|x-amzn-trace-id"
)
_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_HOLDS_AN_ID = re.compile(r"(?<=/)(?!v\d+[a-z]*\d*(?:/|$))[^/]*[\d%@][^/]*")
_CHECKSUM = re.compile("checksum|digest|md5|x-goog-hash")
_REASONS = {status.value: status.phrase for status in HTTPStatus}


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]  # By names in lower case.
    body: bytes

    @property
    def accepted(self) -> str:
        return self.headers.get("accept-encoding", "")


class Response(NamedTuple):
    status: int
    headers: Headers
    body: bytes  # With no content coding.
    coded: bytes | None = None  # As it came, where it has a coding and that is known.


def _coding(headers: Headers) -> str:
    return ", ".join(value for name, value in headers if name.lower() == "content-encoding")


def received(status: int, headers: Iterable[tuple[str, str]], sent: bytes) -> Response:
    coding = _coding(headers := list(headers))
    if not coding:
        return Response(status, headers, sent)
    return Response(status, headers, plain(coding, sent), sent)


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme in ("https", "wss") else 80)


def _host(url: SplitResult) -> str:
    host = url.netloc.rpartition("@")[2].lower()
    return host.removesuffix(":443" if url.scheme == "https" else ":80")


def name_of(method: str, url: str) -> str:
    """Such as `GET shop.example.com/orders/{id}`."""
    parts = urlsplit(url)
    return f"{method} {_host(parts)}{_HOLDS_AN_ID.sub('{id}', parts.path) or '/'}"


def effect_of(method: str) -> Effect:
    return "read" if method in ("GET", "HEAD", "OPTIONS", "QUERY") else "write"


def _grouped(pairs: Headers) -> dict[str, Any]:
    groups: dict[str, list[str]] = {}
    for name, value in pairs:
        groups.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in groups.items()}


def _fields(text: str) -> Any:
    """A query or a form. It stays text where fields would not tell it from another."""
    try:
        return _grouped(parse_qsl(text, True, strict_parsing=True, errors="strict"))
    except ValueError:
        return text


def _text(body: bytes) -> str | bytes:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return body


def _bytes(body: str | bytes) -> bytes:
    return body if isinstance(body, bytes) else body.encode(errors="backslashreplace")


def _matters(name: str, value: str) -> bool:
    is_default = name == "accept" and value == "*/*"
    is_signature = name == "authorization" and value.startswith("AWS4-")
    return not (name in _FRAMING or is_default or is_signature or _INCIDENTAL.fullmatch(name))


def arguments_of(request: Request) -> dict[str, Any]:
    parts, body = urlsplit(request.url), request.body
    headers = {name: value for name, value in request.headers.items() if _matters(name, value)}
    kind = headers.get("content-type", "")
    if kind.startswith("multipart/") and (boundary := _BOUNDARY.search(kind)):  # It is random.
        headers["content-type"] = kind.replace(boundary[1], "evalledger-boundary")
        body = body.replace(boundary[1].encode(), b"evalledger-boundary")
    user, at, _ = parts.netloc.rpartition("@")
    arguments: dict[str, Any] = {
        "url": f"{parts.scheme}://{user}{at}{_host(parts)}{parts.path or '/'}"
    }
    if parts.query:
        arguments["query"] = _fields(parts.query)
    if headers:
        arguments["headers"] = headers
    if body:
        arguments["body"] = text = _text(body)
        if isinstance(text, str):
            if (data := parse(text)) is not None:
                arguments["body"] = data
            elif kind.startswith(_FORM):
                arguments["body"] = _fields(text)
    return arguments


def request_of(method: str, arguments: dict[str, Any], like: Request | None = None) -> Request:
    """`like` gives the headers that are no arguments, and the spelling of an unchanged body."""
    if like and (before := arguments_of(like)) == arguments:
        return like
    query, body = arguments.get("query", ""), arguments.get("body", b"")
    headers = {n: v for n, v in (like.headers if like else {}).items() if n not in _FRAMING}
    headers |= arguments.get("headers", {})
    is_json = like and isinstance(text := _text(like.body), str) and parse(text) is not None
    if like and before.get("body") == body and "boundary" not in headers.get("content-type", ""):
        body = like.body
    elif (
        isinstance(body, dict) and not is_json and headers.get("content-type", "").startswith(_FORM)
    ):
        body = urlencode(body, doseq=True)
    elif isinstance(body, dict | list):
        body = spelt(body, 0)
    query = query if isinstance(query, str) else urlencode(query, doseq=True)
    return Request(method, arguments["url"] + (query and f"?{query}"), headers, _bytes(body))


def result_of(response: Response, method: str, accepted: str = "") -> dict[str, Any]:
    dropped = {"date", *_FRAMING} - {"content-length" * (method == "HEAD")}
    if response.coded != response.body:
        dropped.add("content-encoding")
    headers = [(name.lower(), v) for name, v in response.headers if name.lower() not in dropped]
    body = _text(response.body)
    result = {"status": response.status, "headers": _grouped(headers), "body": body}
    if isinstance(body, str) and (data := parse(body)) is not None:
        result |= {"body": data, "spelling": spelling_of(data, body)}
    if response.coded not in (None, response.body):
        result |= coding_fields(_coding(response.headers), accepted, response.coded or b"")
    return result


def vcr_response(result: dict[str, Any], accepted: str = "") -> dict[str, Any]:
    """A result in the form from which vcrpy makes each client's response. `accepted` is the
    request's Accept-Encoding."""
    body = _bytes(
        spelt(result["body"], result["spelling"]) if "spelling" in result else result["body"]
    )
    headers = {name: v if isinstance(v, list) else [v] for name, v in result["headers"].items()}
    coded, is_exact = as_sent(result, body, accepted)
    if coded:
        headers["content-encoding"] = [result["coding"]]
    if not is_exact:
        headers = {name: value for name, value in headers.items() if not _CHECKSUM.search(name)}
    usual = {"date": [formatdate(usegmt=True)], "content-length": [str(len(coded or body))]}
    return {
        "status": {"code": result["status"], "message": _REASONS.get(result["status"], "")},
        "headers": usual | headers,
        "body": {"string": coded or body, "plain": body},
    }
