"""A program's settings as part of an identity: without credentials, and without local paths."""

import re
from collections.abc import Mapping
from pathlib import Path

from evalledger.identity.files import scratch_folders
from evalledger.ledger.hashing import short
from evalledger.ledger.secret_shapes import STAND_IN, is_secret_name
from evalledger.ledger.secrets import scrub_text
from evalledger.ledger.values import value_hash

_OF_THE_MACHINE = frozenset({"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"})
_OF_A_CREDENTIAL = re.compile(
    "(API_?KEY|(ACCESS|PRIVATE|SECRET)_?KEY|SECRET|PASSW(OR)?D|(ACCESS|API|AUTH|REFRESH)_?TOKEN"
    "|^(PROXY_)?AUTHORIZATION|^COOKIE)(_[0-9]+)?$",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"([\w-]+)=([^&\s]*)")
_HEX = re.compile("[0-9a-f-]{32,}", re.IGNORECASE)
_TOKEN = re.compile(r"[\w+/=.:~-]{16,}", re.ASCII)
# Words seldom change between small letters, capitals and digits, other than after a first capital.
_CHANGE = re.compile("[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")


def _looks_random(text: str) -> bool:
    is_jumbled = _TOKEN.fullmatch(text) and len(_CHANGE.findall(text)) * 4 >= len(text)
    return bool(is_jumbled or _HEX.fullmatch(text))


def _without_paths(text: str, root: Path | None) -> str:
    for folder in scratch_folders.copy():
        text = text.replace(str(folder), "<trial.workdir>")
    if root and root != root.parent:
        text = re.sub(re.escape(str(root)) + r"(?![\w.-])", ".", text)
    return text


def _without_known_secrets(text: str) -> str:
    return STAND_IN.sub("", scrub_text(text))


def portable(text: str, root: Path | None = None) -> str:
    """Without credentials, and without what differs between checkouts or trials."""
    text = _ASSIGNMENT.sub(
        lambda found: f"{found[1]}={portable_value(found[1], found[2]) or ''}",
        _without_paths(text, root),
    )
    return _without_known_secrets(text)


def portable_value(name: str, value: str, root: Path | None = None) -> str | None:
    """None for a credential. A value that only might be one, like a TENANT_KEY, gives its hash."""
    name = name.lstrip("-").replace("-", "_")
    if _OF_A_CREDENTIAL.search(name):
        return None
    rest = portable(value, root)
    if not (value and is_secret_name(name)):
        return rest
    return None if not rest or _looks_random(value) else f"#{short(value_hash(rest))}"


def portable_settings(settings: Mapping[str, str], root: Path | None = None) -> dict[str, str]:
    return {
        name: kept
        for name, value in sorted(settings.items())
        if name not in _OF_THE_MACHINE and (kept := portable_value(name, value, root)) is not None
    }
