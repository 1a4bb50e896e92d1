"""Answers that tell of a passing fault, and not of the world."""

import re
from typing import Any

from evalledger.ledger.steps import ToolError

_STATUSES = 429, 502, 503, 504
_STATUS = re.compile(rf"\b(?:{'|'.join(map(str, _STATUSES))})\b")
# By name, since each client has classes of its own.
_UNREACHABLE = re.compile(
    "ConnectionRefused|gaierror|SSL|Connect(?:Error|or|(?:ion)?Timeout)|NewConnection"
)
_PASSING = re.compile(
    f"{_UNREACHABLE.pattern}|Connection|Timeout|NetworkError|ProtocolError|RateLimit"
    "|InfrastructureError"
)


def is_unreachable(error: BaseException) -> bool:
    """No connection came about. An answer that is slow is another matter."""
    return any(_UNREACHABLE.search(kind.__name__) for kind in type(error).__mro__)


def is_outage(protocol: str | None, result: Any, error: ToolError | None) -> bool:
    if error is None:
        return protocol == "http" and isinstance(result, dict) and result.get("status") in _STATUSES
    names = " ".join(name.partition(":")[2] for name in error.classes)
    is_a_status = re.search("HTTP|Status|Response", names) and _STATUS.search(str(error.message))
    return bool(is_a_status or _PASSING.search(names)) or is_outage(None, None, error.cause)
