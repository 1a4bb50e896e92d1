"""Model calls as they look over HTTP: which requests are one, and what their replies say."""

from evalledger.models.asking import Asked, model_request, with_usage
from evalledger.models.replies import Reply, read_reply
from evalledger.models.streams import EndHolder, UsageChunkFilter
from evalledger.models.usage import Usage

__all__ = [
    "Asked",
    "EndHolder",
    "Reply",
    "Usage",
    "UsageChunkFilter",
    "model_request",
    "read_reply",
    "with_usage",
]
