"""Splitting a response body into its JSON documents, whichever way it frames them."""

import json
import re
import struct
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_FINISH = re.compile(rb'"finish_reason":\s*"\w')
_DONE = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)
_OVERLAP = 32  # Bytes. Either mark may be split between two chunks.
_SSE_START = re.compile(rb"\s*(data|event|id|retry)?:")


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _event(text: bytes) -> Any:
    lines = text.splitlines()
    data = b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
    if data == b"[DONE]":
        return {"done": True}
    document = _parsed(data)
    if b"event: error" in lines and not (isinstance(document, dict) and "error" in document):
        return {"error": document or data.decode(errors="replace") or "an error event"}
    return document


def _aws_messages(body: bytes) -> Iterator[Any]:
    """Each is two lengths and a checksum, headers, the payload and another checksum."""
    start = 0
    while start + 16 <= len(body):
        size, headers_size = struct.unpack_from(">II", body, start)
        if size < 16 or start + size > len(body):
            return
        payload_start = start + 12 + headers_size
        payload = _parsed(body[payload_start : start + size - 4])
        if b":exception-type" in body[start:payload_start]:
            payload = {"error": payload}
        elif isinstance(payload, dict) and "bytes" in payload:
            payload = _parsed(b64decode(payload["bytes"]))
        yield payload
        start += size


def documents(body: bytes, content_type: str) -> list[dict[str, Any]] | None:
    """The objects that arrived whole; None if the body is not JSON in any framing."""
    body = body.removeprefix(b"\xef\xbb\xbf")
    if "amazon.eventstream" in content_type:
        found = list(_aws_messages(body))
    elif _SSE_START.match(body):
        found = [_event(text) for text in _BLANK_LINE.split(body)]
    elif (whole := _parsed(body)) is not None:
        found = whole if isinstance(whole, list) else [whole]
    elif "ndjson" in content_type or "stream+json" in content_type:
        found = [_parsed(line) for line in body.splitlines()]
    else:
        return None
    return [document for document in found if isinstance(document, dict)]


class UsageChunkFilter:
    """Hides the chunk that `with_usage` adds to a stream: code that did not ask for it often reads
    `choices[0]` of every chunk."""

    def __init__(self) -> None:
        self._held = b""
        self._ended_in_cr = self._dropped = False

    def feed(self, chunk: bytes) -> bytes:
        kept = []
        if self._ended_in_cr and chunk.startswith(b"\n"):  # The rest of the last event's CRLF.
            kept, chunk = [] if self._dropped else [b"\n"], chunk[1:]
        data, start = self._held + chunk, 0
        for end in _BLANK_LINE.finditer(data, max(len(self._held) - 3, 0)):
            kept.append(self._kept(data[start : end.end()]))
            start, self._dropped = end.end(), not kept[-1]
        self._held = data[start:]
        self._ended_in_cr = not self._held and data.endswith(b"\r")
        return b"".join(kept)

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._kept(held)

    @staticmethod
    def _kept(text: bytes) -> bytes:
        event = _event(text) if b'"usage"' in text else None
        if not isinstance(event, dict) or event.get("choices") or event.get("error"):
            return text
        return b"" if event.get("usage") else text


class EndHolder:
    """Holds back a chat from its finish reason to its end: code often leaves a stream there, and
    the usage comes after it."""

    def __init__(self) -> None:
        self._held = self._last = b""
        self._holds = False

    def feed(self, chunk: bytes) -> bytes:
        seen = self._last + chunk
        self._held, self._last = self._held + chunk, seen[-_OVERLAP:]
        self._holds = bool(self._holds or _FINISH.search(seen)) and not _DONE.search(seen)
        return b"" if self._holds else self.flush()

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held
