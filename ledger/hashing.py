"""The ledger's hash functions. They are part of the stored format."""

from hashlib import sha256

GENESIS = bytes(32)


def digest(data: bytes) -> str:
    """Name some bytes: SHA-256 cut to 128 bits, in hex."""
    return sha256(data).hexdigest()[:32]


def link(head: bytes, event_id: str) -> bytes:
    """Extend the chain by one event, with the whole SHA-256."""
    return sha256(head + event_id.encode()).digest()


def short(name: str) -> str:
    """The prefix of a hash that people read and type."""
    return name[:12]
