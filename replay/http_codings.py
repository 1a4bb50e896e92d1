"""Content codings. A body is stored plain, and each client is served it as a server would."""

import gzip
import zlib
from collections.abc import Callable
from typing import Any

_CODERS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": lambda body: gzip.compress(body, 6, mtime=0),
    "deflate": zlib.compress,
}
CODING_FIELDS = ("coding", "coded")  # Of a result. They tell of the way, not of the answer.


def plain(coding: str, body: bytes) -> bytes:
    """`body` itself if it cannot be decoded."""
    import httpx  # Slow to import, and recordings of Python tools do not need it.

    try:
        if coding.lower() == "gzip":  # httpx reads only the first member.
            return gzip.decompress(body)
        return httpx.Response(200, headers={"content-encoding": coding}, content=body).content
    except (OSError, EOFError, zlib.error, httpx.DecodingError):
        return body


def coding_fields(coding: str, accepted: str, coded: bytes) -> dict[str, str]:
    """A coding that nobody asked for is part of a stored object, whose checksum covers it."""
    is_agreed = coding.lower() in accepted.lower()
    return {"coding": coding} if is_agreed else {"coding": coding, "coded": coded.hex()}


def as_sent(result: dict[str, Any], body: bytes, accepted: str) -> tuple[bytes | None, bool]:
    """(The coded body if the client is to get one, whether it is the very one that was sent.)"""
    coding, kept = result.get("coding", "").lower(), bytes.fromhex(result.get("coded", ""))
    if kept and plain(coding, kept) == body:
        return kept, True
    is_due = coding in _CODERS and ("coded" in result or coding in accepted.lower())
    return (_CODERS[coding](body) if is_due else None), not coding
