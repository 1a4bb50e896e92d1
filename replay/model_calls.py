"""Model calls: always live, tried again when the provider fails, and kept as steps."""

import re
from collections.abc import Callable
from datetime import timedelta
from types import ModuleType
from typing import Any

import aiohttp
from msgspec.structs import replace

from evalledger.identity.loading import describe_error
from evalledger.ledger.errors import InputError
from evalledger.ledger.hashing import digest
from evalledger.ledger.steps import StoredReply
from evalledger.ledger.values import decode, encode, unpack
from evalledger.models.asking import Asked, with_usage
from evalledger.models.faults import Fault, fault_of_response
from evalledger.models.replies import read_reply
from evalledger.models.retrying import wait_before_retry
from evalledger.replay.chores import Chores, resolved
from evalledger.replay.context import Inside, Strand, within
from evalledger.replay.model_capture import ENDED_EARLY, Capture
from evalledger.replay.model_responses import rebuilt, shown, streamed
from evalledger.replay.session import Session

Attempt = Callable[[bytes], Chores[Any]]  # Sends a body, and returns httpx's unread response.
_NEVER_SENT = re.compile("Connect(?!ion(Reset|Aborted))|PoolTimeout")  # In an error's class name.


def _fed(session: Session, stored: StoredReply, library: ModuleType, hides_usage: bool) -> Any:
    call = replace(
        stored.call, text=unpack(stored.call.text), tool_calls=unpack(stored.call.tool_calls)
    )
    session.add(call)
    text = unpack(decode(session.secrets.reveal(encode(stored.body))))
    session.replies.append(replace(stored, call=call, body=text))
    body = shown(text.encode(), hides_usage)
    response = library.Response(
        stored.status, headers={"content-type": stored.content_type}, content=body
    )
    response.elapsed = timedelta(milliseconds=call.latency_ms or 0)
    return response


def _once(
    capture: Capture, attempt: Chores[Any], library: Any, is_async: bool, hides_usage: bool
) -> Chores[Any]:
    """The response for the agent, or the provider's fault."""
    asked, reply = capture.asked, None
    try:
        with within(capture.session, Inside()):
            response = yield from attempt
            is_streamed = asked.stream and response.is_success and not response.is_closed
            if not is_streamed:
                yield from resolved(response.aread() if is_async else response.read())
    except (library.TransportError, aiohttp.ClientError, OSError) as error:
        if _NEVER_SENT.search(type(error).__name__):
            capture.drop()
        capture.lose()
        return Fault("retry", f"{asked.host}: {describe_error(error)}", None)
    except BaseException:
        capture.lose()
        raise
    if is_streamed:
        capture.open(response)
        return streamed(library, response, capture, hides_usage)
    if response.is_success:
        reply = read_reply(asked, response.content, response.headers.get("content-type", ""))
        if reply.error or reply.is_partial:
            if reply.is_partial or reply.usage or reply.text or reply.tool_calls:
                capture.lose(reply)
            capture.drop()
            return Fault("retry", f"{asked.host}: {reply.error or ENDED_EARLY}", None)
    else:
        fault = fault_of_response(response.status_code, response.headers, response.content)
        if fault or (hides_usage and b"stream_options" in response.content):
            capture.drop()
            return fault
    capture.open(response, reply)
    capture.keep(response.content)
    capture.finish(reply)
    return rebuilt(library, response, capture, content=shown(response.content, hides_usage))


def call_model(
    strand: Strand, asked: Asked, body: bytes, attempt: Attempt, library: ModuleType, is_async: bool
) -> Chores[Any]:
    """Returns a response of `library`, which is httpx or httpx2."""
    session, request = strand.session, digest(body)
    session.admit()
    sent = with_usage(asked, body) or body  # A stream reports its tokens only if asked to.
    retrace = None if strand.inside else session.retrace
    if retrace and (stored := retrace.reply(request, asked.model, strand.branch)):
        return _fed(session, stored, library, sent is not body)
    budget, failures = session.network.budget, 0
    while True:
        if budget and budget.has_run_away:
            session.break_off(f"The run stopped in mid-trial. {budget.why_stopped}", abandons=True)
        capture = Capture(strand, asked, request)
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
        with session.paused(since=capture.began):
            yield wait_s
        session.admit()
