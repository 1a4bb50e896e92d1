"""Intercepting each HTTP client with vcrpy's stubs, once for the whole process.

vcrpy binds a cassette to a thread, which mixes up trials that share an event loop. So no cassette
is used: each request is answered for the trial in whose context it is made. A live request is sent
by the agent's own client, with its certificates, proxy and timeouts.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import aiohttp
import httpx
import httpx2
from vcr.patch import CassettePatcherBuilder
from vcr.stubs import VCRConnection

from evalledger.replay.http_aiohttp import session_request
from evalledger.replay.http_httpx import async_transport_of, client_of, transport_of
from evalledger.replay.http_stdlib import stub_response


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
        (VCRConnection, "getresponse", stub_response),
        (aiohttp.ClientSession, "_request", session_request),
    ]
    for each in (httpx, httpx2):
        wrappers += [
            (each.HTTPTransport, "handle_request", partial(transport_of, each)),
            (
                each.AsyncHTTPTransport,
                "handle_async_request",
                partial(async_transport_of, each),
            ),
            (each.Client, "send", partial(client_of, each, is_async=False)),
            (each.AsyncClient, "send", partial(client_of, each, is_async=True)),
        ]
    with ExitStack() as patches:
        for patcher in CassettePatcherBuilder(_NoCassette()).build():
            patches.enter_context(patcher)
        for kind, name, wrap in wrappers:
            patches.enter_context(patch.object(kind, name, wrap(getattr(kind, name))))
        yield
