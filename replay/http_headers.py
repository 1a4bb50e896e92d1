"""Which response headers tell of the world, and which only of the moment or the way."""

import re
from typing import Any

from evalledger.replay.http_codings import CODING_FIELDS

OF_THE_WORLD = ("location", "content-location", "content-range", "link", "x-total-count")

_OF_THE_MOMENT = re.compile(
    "(?:^|-)(?:date|age|expires|modified|etag|vary|pragma|cached?|via|server|served|powered|host"
    "|hostname|node|pod|instance|backend|upstream|region|pop|edge|cf|cdn|envoy|fastly|akamai|vercel"
    "|varnish|request|requestid|req|correlation|trace|traceparent|tracestate|traceresponse|span|b3"
    "|rate|ratelimit|quota|usage|limit|retry|time|timer|timing|timestamp|runtime|duration|elapsed"
    "|latency|ms|nonce|checksum|digest|md5|encoding|alt-svc|nel|report|reporting|policy|security"
    "|access-control|options|xss|replayed)(?:-|$)"
)
_FRESH = re.compile(r"(?=[\w+/=-]*\d)[\w+/=-]{8,}|[a-f]{8,}|\d\.\d{3}|\d\d:\d\d|\d ?[mµn]?s\b")


def _lasting(name: str, value: Any) -> Any:
    if name == "content-type":
        return re.sub(r"\s|boundary=[^;]*", "", str(value).lower())
    if name == "set-cookie":
        cookies = value if isinstance(value, list) else [value]
        pairs = (str(cookie).partition(";")[0].partition("=") for cookie in cookies)
        return sorted(name if _FRESH.search(text) else f"{name}={text}" for name, _, text in pairs)
    return value


def with_headers(result: dict[str, Any], headers: Any) -> dict[str, Any]:
    """And without its coding."""
    return {key: item for key, item in result.items() if key not in CODING_FIELDS} | {
        "headers": headers
    }


def comparable(old: Any, new: Any) -> tuple[Any, Any]:
    """Two answers to a request, with only the headers in which a difference means something."""
    if not all(isinstance(one, dict) and "headers" in one for one in (old, new)):
        return old, new
    both = old["headers"], new["headers"]

    def counts(name: str) -> bool:
        if name in (*OF_THE_WORLD, "content-type", "set-cookie"):
            return True
        is_fresh = any(_FRESH.search(str(headers.get(name, ""))) for headers in both)
        return not (is_fresh or _OF_THE_MOMENT.search(name))

    first, second = ({n: _lasting(n, v) for n, v in one.items() if counts(n)} for one in both)
    return with_headers(old, first), with_headers(new, second)
