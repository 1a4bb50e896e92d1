"""The response that the agent is given for a model call, in the classes of its own HTTP library."""

import time
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from functools import cache
from typing import Any

from evalledger.identity.loading import describe_error
from evalledger.models.streams import EndHolder, UsageChunkFilter
from evalledger.replay.model_capture import ENDED_EARLY, Capture

_REFRAMED = ("content-encoding", "content-length")


def _since(began: float) -> timedelta:
    return timedelta(seconds=time.perf_counter() - began)


def shown(body: bytes, hides_usage: bool) -> bytes:
    usage = UsageChunkFilter()
    return usage.feed(body) + usage.flush() if hides_usage else body


def rebuilt(library: Any, real: Any, capture: Capture, **body: Any) -> Any:
    response = library.Response(
        real.status_code,
        headers=[(name, v) for name, v in real.headers.multi_items() if name not in _REFRAMED],
        extensions=real.extensions,
        history=real.history,
        default_encoding=real.default_encoding,
        **body,
    )
    response.next_request, response.elapsed = real.next_request, _since(capture.began)
    return response


def streamed(library: Any, real: Any, capture: Capture, hides_usage: bool) -> Any:
    stream = _stream_class(library)(real, capture, hides_usage)
    stream.response = rebuilt(library, real, capture, stream=stream)
    return stream.response


@cache
def _stream_class(library: Any) -> Any:
    class Stream(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc]
        """Hands the reply on as it comes."""

        response: Any

        def __init__(self, real: Any, capture: Capture, hides_usage: bool) -> None:
            self._real, self._capture = real, capture
            # Made once, since an SDK may come back to drain what it left.
            self._parts, self._async_parts = real.iter_bytes(), real.aiter_bytes()
            self._filters: list[UsageChunkFilter | EndHolder] = []
            self._filters += [UsageChunkFilter()] if hides_usage else []
            self._filters += [EndHolder()] if capture.asked.api == "chat" else []

        def _heard(self, part: bytes) -> Iterator[bytes]:
            self._capture.keep(part)
            for each in self._filters:
                part = each.feed(part)
            if part:
                yield part
            self._capture.waits_since = time.perf_counter()

        def _ended(self, error: Exception | None = None) -> Iterator[bytes]:
            rest, capture = b"", self._capture
            for each in self._filters:
                rest = each.feed(rest) + each.flush()
            if rest:  # An agent that leaves here has its reply, whatever came after it.
                capture.waits_since = None
                yield rest
            was_open = capture.is_open
            capture.finish(cut_by=describe_error(error) if error else None, is_at_end=True)
            if error:
                raise error
            if was_open and capture.fault == ENDED_EARLY:  # No SDK would notice.
                raise library.RemoteProtocolError(ENDED_EARLY)

        def __iter__(self) -> Iterator[bytes]:
            self._capture.waits_since = time.perf_counter()
            try:
                for part in self._parts:
                    yield from self._heard(part)
            except Exception as error:
                yield from self._ended(error)
            yield from self._ended()

        async def __aiter__(self) -> AsyncIterator[bytes]:
            self._capture.waits_since = time.perf_counter()
            try:
                async for part in self._async_parts:
                    for passed in self._heard(part):
                        yield passed
            except Exception as error:
                for passed in self._ended(error):
                    yield passed
            for passed in self._ended():
                yield passed

        def _closing(self) -> None:
            self._capture.finish()
            self.response.elapsed = _since(self._capture.began)

        def close(self) -> None:
            self._closing()
            self._real.close()

        async def aclose(self) -> None:
            self._closing()
            await self._real.aclose()

    return Stream
