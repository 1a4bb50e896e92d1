"""Model calls: always live, tried again when the provider fails, and kept as steps."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

import aiohttp
from msgspec.structs import asdict, replace

from evalledger.identity.loading import describe_error
from evalledger.ledger.errors import InputError
from evalledger.ledger.hashing import digest
from evalledger.ledger.steps import ModelCall, StoredReply
from evalledger.ledger.values import decode, dumps, encode, snapshot, unpack
from evalledger.models.faults import Fault, fault_of_response
from evalledger.models.prices import cost_of
from evalledger.models.retrying import wait_before_retry
from evalledger.models.wire import Asked, Reply, UsageChunkFilter, read_reply, with_usage
from evalledger.replay.chores import Chores, resolved
from evalledger.replay.context import Inside, Strand, speaker, within

Attempt = Callable[[bytes], Chores[Any]]  # Sends a body, and returns httpx's unread response.
_REFRAMED = ("content-encoding", "content-length")


class _Capture:
    """One call's step, which keeps its place while the reply streams in."""

    def __init__(self, strand: Strand, asked: Asked, body: bytes) -> None:
        self.session, self._strand, self.asked = strand.session, strand, asked
        self.request = digest(body)
        self._unanswered = ModelCall(asked.model, by="tool" if strand.inside else speaker.get())
        self.began = time.perf_counter()
        self._parts: list[bytes] | None = None

    def open(self, response: Any) -> None:
        self._status, self._kind = response.status_code, response.headers.get("content-type", "")
        self._parts = []
        self._place = self.session.add(self._unanswered)

    def keep(self, part: bytes) -> bytes:
        if self._parts is not None:
            self._parts.append(part)
        return part

    def lost(self) -> None:
        """The provider may have done the work, and charged for it."""
        self.session.unanswered.append(self._unanswered)

    def _step(self, reply: Reply) -> ModelCall:
        cost, prices = cost_of(self.asked, reply, self.session.network.prices)
        counts = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
        return replace(
            self._unanswered,
            **{name: getattr(reply.usage, name) for name in counts if reply.usage},
            cost_usd=cost,
            prices=prices and {k: v for k, v in asdict(prices).items() if v is not None},
            snapshot=reply.snapshot,
            text=reply.text,
            tool_calls=reply.tool_calls or None,
            error=reply.error,
        )

    def finish(self, reply: Reply | None = None, fault: str | None = None) -> None:
        session, parts, self._parts = self.session, self._parts, None
        if parts is None:
            return
        body = b"".join(parts)
        text = body.decode(errors="replace")
        if self._status >= 400:  # The request was refused, which costs nothing.
            step = replace(
                self._unanswered, input_tokens=0, output_tokens=0, cost_usd=0.0, error=text[:2000]
            )
        else:
            step = self._step(reply or read_reply(self.asked, body, self._kind))
            session.provider_fault = fault or step.error
        step = replace(step, latency_ms=round((time.perf_counter() - self.began) * 1000, 3))
        session.steps[self._place] = step
        if session.network.budget and not fault:
            session.network.budget.charge(step.cost_usd, f"a reply from {step.model}")
        if not session.source.is_live and step.by != "tool":
            # A credential that is split between two chunks would not be recognised in the body.
            said = dumps([step.text, step.tool_calls])
            is_whole = not fault and not (self.asked.stream and session.secrets.scrub(said) != said)
            stored = snapshot(text) if is_whole else None
            branch = self._strand.branch
            session.replies.append(
                StoredReply(self.request, step, branch, self._status, self._kind, stored)
            )


@cache
def _stream_class(library: Any) -> Any:
    class Stream(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc]
        """Hands the reply on as it comes."""

        def __init__(self, real: Any, capture: _Capture, hides_usage: bool) -> None:
            self._real, self._capture = real, capture
            # Made once, since an SDK may come back to drain what it left.
            self._parts, self._async_parts = real.iter_bytes(), real.aiter_bytes()
            self._filter = UsageChunkFilter() if hides_usage else None

        def _shown(self, part: bytes) -> bytes:
            self._capture.keep(part)
            return self._filter.feed(part) if self._filter else part

        @contextmanager
        def _to_the_end(self) -> Iterator[None]:
            try:
                yield
            except Exception as error:
                self._capture.finish(fault=describe_error(error))
                raise
            self._capture.finish()

        def __iter__(self) -> Iterator[bytes]:
            with self._to_the_end():
                yield from map(self._shown, self._parts)
            yield self._filter.flush() if self._filter else b""

        async def __aiter__(self) -> AsyncIterator[bytes]:
            with self._to_the_end():
                async for part in self._async_parts:
                    yield self._shown(part)
            yield self._filter.flush() if self._filter else b""

        def close(self) -> None:
            self._capture.finish()
            self._real.close()

        async def aclose(self) -> None:
            self._capture.finish()
            await self._real.aclose()

    return Stream


def _without_usage(body: bytes) -> bytes:
    usage = UsageChunkFilter()
    return usage.feed(body) + usage.flush()


def _fed(capture: _Capture, stored: StoredReply, library: ModuleType, hides_usage: bool) -> Any:
    session = capture.session
    call = replace(
        stored.call, text=unpack(stored.call.text), tool_calls=unpack(stored.call.tool_calls)
    )
    session.add(call)
    session.paused_s -= (call.latency_ms or 0) / 1000
    text = unpack(decode(session.secrets.reveal(encode(stored.body))))
    session.replies.append(replace(stored, call=call, body=text))
    body = _without_usage(text.encode()) if hides_usage else text.encode()
    return library.Response(
        stored.status, headers={"content-type": stored.content_type}, content=body
    )


def _once(
    capture: _Capture, attempt: Chores[Any], library: Any, is_async: bool, hides_usage: bool
) -> Chores[Any]:
    """The response for the agent, or the provider's fault."""
    capture.began = time.perf_counter()
    try:
        with within(capture.session, Inside()):
            response = yield from attempt
            is_streamed = capture.asked.stream and response.is_success and not response.is_closed
            if not is_streamed:
                yield from resolved(response.aread() if is_async else response.read())
    except (library.TransportError, aiohttp.ClientError, OSError) as error:
        if "Connect" not in type(error).__name__:
            capture.lost()
        return Fault("retry", f"{capture.asked.host}: {describe_error(error)}", None)
    except BaseException:
        capture.lost()
        raise
    status = response.status_code
    headers = [(name, v) for name, v in response.headers.multi_items() if name not in _REFRAMED]
    if is_streamed:
        capture.open(response)
        capture.session.cleanups.append(capture.finish)
        stream = _stream_class(library)(response, capture, hides_usage)
        return library.Response(status, headers=headers, stream=stream)
    reply = None
    if response.is_success:
        reply = read_reply(
            capture.asked, response.content, response.headers.get("content-type", "")
        )
        if reply.error:
            return Fault("retry", f"{capture.asked.host}: {reply.error}", None)
    elif fault := fault_of_response(status, response.headers, response.content):
        return fault
    elif hides_usage and b"stream_options" in response.content:
        return None
    capture.open(response)
    capture.keep(response.content)
    capture.finish(reply)
    body = _without_usage(response.content) if hides_usage else response.content
    return library.Response(status, headers=headers, content=body)


def call_model(
    strand: Strand, asked: Asked, body: bytes, attempt: Attempt, library: ModuleType, is_async: bool
) -> Chores[Any]:
    """Returns a response of `library`, which is httpx or httpx2."""
    session, capture = strand.session, _Capture(strand, asked, body)
    session.admit()
    sent = with_usage(asked, body) or body  # A stream reports its tokens only if asked to.
    retrace = None if strand.inside else session.retrace
    if retrace and (stored := retrace.reply(capture.request, asked.model, strand.branch)):
        return _fed(capture, stored, library, sent is not body)
    budget, failures = session.network.budget, 0
    if budget and budget.has_run_away:
        session.break_off(f"The run stopped in mid-trial. {budget.why_stopped}", abandons=True)
    while True:
        got = yield from _once(capture, attempt(sent), library, is_async, sent is not body)
        if got is None:  # This server does not know how to report a stream's tokens.
            sent = body
            continue
        if not isinstance(got, Fault):
            return got
        if got.kind == "fatal":
            session.abort(InputError(f"{asked.model}: {got.message}"))
        wait_s = wait_before_retry(failures, session.network.retries, got.wait_s)
        if wait_s is None:
            session.break_off(f"{asked.model}: {got.message}", may_retry=False)
        session.retried.append(f"{asked.model}: {got.message}")
        failures += 1
        yield wait_s
        session.paused_s += time.perf_counter() - capture.began
        session.admit()
