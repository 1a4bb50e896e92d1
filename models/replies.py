"""What a model answered, from the whole body of its response."""

from contextlib import suppress
from typing import Any, NamedTuple

from evalledger.models.asking import Asked
from evalledger.models.faults import is_agents_own, reason_in
from evalledger.models.formats import READERS, Draft
from evalledger.models.streams import documents
from evalledger.models.usage import Json, Usage, dig


class Reply(NamedTuple):
    snapshot: str | None  # The model that answered.
    text: str | None
    tool_calls: list[dict[str, Any]]  # Name and arguments; those stay text if they are not JSON.
    usage: Usage | None  # None is unknown.
    error: str | None  # The provider's fault, despite a status of 200.
    is_partial: bool = False  # A stream that has not come to its end.


def _error(document: Json) -> Any:
    if document.get("type") == "error":
        return document.get("error") or document
    for choice in choices if isinstance(choices := document.get("choices"), list) else ():
        if dig(choice, "error") or dig(choice, "finish_reason") == "error":
            return choice.get("error") or document.get("error") or "The model stopped on an error."
    return document.get("error") or dig(document, "response", "error")


def read_reply(asked: Asked, body: bytes, content_type: str) -> Reply:
    """Never raises. A stream that ends early is no error: the agent may have stopped reading."""
    found, draft = None, Draft()
    with suppress(ValueError, TypeError):
        found = documents(body, content_type.lower())
    if not found:
        if asked.api == "media":  # Sound, or plain text.
            return Reply(None, None, [], None, None)
        if asked.stream and (found is not None or body.lstrip()[:1] in (b"", b"d", b"e", b"[")):
            return Reply(None, None, [], None, None, is_partial=True)
        start = " ".join(body[:200].decode(errors="replace").split())
        return Reply(None, None, [], None, f"The reply is not a JSON object: {start!r}")
    try:
        for document in found:
            READERS[asked.api](draft, document)
    except (AttributeError, LookupError, TypeError, ValueError):  # Not the format it claims.
        draft.usage, draft.finished = None, True
    error = next(filter(None, map(_error, found)), None)
    usage = draft.usage if draft.finished or not (asked.stream or error) else None
    if usage and not (usage.input_tokens or usage.output_tokens):  # Filled in by a gateway.
        usage = None
    return Reply(
        draft.snapshot if isinstance(draft.snapshot, str) else None,
        "".join(piece for piece in draft.text if isinstance(piece, str)) or None,
        [call.as_data() for call in draft.calls],
        usage._replace(unpriced=True) if usage and draft.unpriced else usage,
        reason_in(error) if error and not is_agents_own(str(error)) else None,
        asked.stream and not (draft.finished or error),
    )
