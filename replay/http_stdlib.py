"""Intercepting http.client and all that is built on it: urllib, urllib3, requests, boto3."""

import copy
import sys
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from typing import Any
from urllib.error import URLError
from urllib.parse import SplitResult, urlsplit

from vcr.stubs import VCRHTTPConnection, VCRHTTPResponse, VCRHTTPSConnection

from evalledger.replay.http_calls import Request, Response, port_of, received
from evalledger.replay.http_requests import headers_to_send, request_from
from evalledger.replay.http_routing import exchange, intercepting, passing


class _Served(VCRHTTPResponse):  # type: ignore[misc]
    """As with urllib3, the body is decoded only for a reader that asks for that."""

    def __init__(self, response: dict[str, Any], url: str, decode_content: bool | None) -> None:
        self._plain, self.decode_content = BytesIO(response["body"]["plain"]), decode_content
        super().__init__(response, url)
        self.version, self.version_string = 11, "HTTP/1.1"

    @property
    def _content(self) -> BytesIO:
        return self._plain if self.decode_content else self._sent

    @_content.setter
    def _content(self, sent: BytesIO) -> None:
        self._sent = sent

    def _choose(self, decode_content: bool | None) -> None:
        if decode_content is not None and not self._content.tell():
            self.decode_content = decode_content

    def _release_if_consumed(self) -> None:
        if not self.length_remaining:
            self.release_conn()

    def read(self, amt: int | None = None, decode_content: bool | None = None, **_: Any) -> Any:
        self._choose(decode_content)
        return super().read(amt)

    def stream(
        self, amt: int | None = 65536, decode_content: bool | None = None
    ) -> Iterator[bytes]:
        self._choose(decode_content)
        return iter(partial(self.read, amt), b"")


def _redirected(stub: Any, unused: Any, to: SplitResult) -> Any:
    """A direct connection, with the agent's certificates if it has any."""
    if to.scheme != stub._protocol:
        kind = VCRHTTPSConnection if to.scheme == "https" else VCRHTTPConnection
        timeout = unused.timeout if isinstance(unused.timeout, int | float) else None
        return kind._baseclass(to.hostname, port_of(to), timeout=timeout)
    connection = copy.copy(unused)
    connection.host, connection.port = to.hostname, port_of(to)
    connection._tunnel_host = connection.proxy = connection.proxy_config = None
    return connection


def _send_on(stub: Any, unused: Any, origin: SplitResult, request: Request) -> Response:
    parts = urlsplit(request.url)
    target = request.url.removeprefix(f"{parts.scheme}://{parts.netloc}") or "/"
    is_first, connection = stub.__dict__.pop("_is_first", None) is unused, stub.real_connection
    if parts[:2] != origin[:2]:
        connection = _redirected(stub, unused, parts)
    else:
        connection = connection if is_first else copy.copy(unused)
        if (connection._tunnel_host or connection.host) != parts.hostname:
            target = request.url  # It is a proxy.
    is_urllib3 = hasattr(connection, "_response_options")
    options = {"decode_content": False} if is_urllib3 else {}
    try:
        headers = dict(headers_to_send(request))
        connection.request(request.method, target, request.body or None, headers, **options)
        got = connection.getresponse()
        return received(got.status, got.headers.items(), got.data if is_urllib3 else got.read())
    finally:
        if connection is not stub.real_connection:
            connection.close()


def stub_response(real: Callable[..., Any]) -> Callable[..., Any]:
    def answer(stub: Any, *args: Any, **kwargs: Any) -> Any:
        given = stub._vcr_request
        if isinstance(given._body, list):  # From an iterator, of which vcrpy expects only bytes.
            given._body = [part.encode() if isinstance(part, str) else part for part in given._body]
        if (strand := intercepting(given.uri)) is None:
            with passing():
                return real(stub, *args, **kwargs)
        # By the time of a catch-up, the pool may have lent this connection to another trial.
        stub.__dict__["_is_first"] = unused = copy.copy(stub.real_connection)
        unused.sock, unused._buffer = None, []
        send = partial(_send_on, stub, unused, urlsplit(given.uri))
        request = request_from(given.method, given.uri, given.headers.items(), given.body_bytes)
        try:
            response = exchange(strand, request, send)
            return _Served(response, given.uri, stub._vcr_request_kwargs.get("decode_content"))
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
