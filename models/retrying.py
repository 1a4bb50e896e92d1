"""How long to wait before trying again."""

from random import Random

FIRST_BACKOFF_S = 0.5
MAX_BACKOFF_S = 30
MAX_RETRY_AFTER_S = 600

_jitter = Random()  # Its own, so that an agent's seeded draws stay as they are.


def wait_before_retry(failures: int, retries: int, asked_s: float | None = None) -> float | None:
    """None to give up. `failures` came before this one, and `asked_s` is a Retry-After."""
    if failures >= retries or (asked_s or 0) > MAX_RETRY_AFTER_S:
        return None
    backoff: float = min(FIRST_BACKOFF_S * 2**failures, MAX_BACKOFF_S)
    return max(backoff * _jitter.uniform(1, 1.25), float(asked_s or 0))
