"""Credentials are replaced by stand-ins before anything is stored.

A stand-in keeps the credential's public prefix, as in `sk-REDACTEDV1F0C...`, so a grader that looks
for the shape of a key still finds the leak. One from the environment stands for the variable, and
so survives rotation; any other stands for the value.
"""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

import re2

from evalledger.ledger.hashing import digest
from evalledger.ledger.values import decode, dumps, encode, loads

MIN_LENGTH = 8

_TOKEN = "[A-Za-z0-9_-]"
_BASE64 = "[A-Za-z0-9._~+/=-]"
_KEYS = [  # (public prefix, secret part)
    ("sk-(?:ant-|proj-)?", _TOKEN + "{20,}"),
    ("[sr]k_(?:live|test)_", _TOKEN + "{16,}"),
    ("A[KS]IA", "[A-Z0-9]{16,}"),
    ("gh[pousr]_|github_pat_|glpat-", _TOKEN + "{20,}"),
    ("xox[abprs]-", _TOKEN + "{10,}"),
    ("AIza", _TOKEN + "{30,}"),
    ("hf_|gsk_", "[A-Za-z0-9]{30,}"),
    ("eyJ", rf"{_TOKEN}{{8,}}\.{_TOKEN}{{8,}}\.{_TOKEN}*"),
]
_HEADERS = "proxy-authorization|x-api-key|api-key|x-auth-token|x-goog-api-key|set-cookie"
_AMBIGUOUS_HEADERS = "authorization|cookie"  # Also ordinary words, so the name alone is not enough.
_CONTEXTS = [  # (what comes before, secret, what comes after)
    ("(?i:bearer) ", f"{_BASE64}{{8,}}", ""),
    (
        rf"(?i:authorization|{_HEADERS})['\"]?: ?['\"]?(?:(?i:basic|token|bearer) )?",
        f"{_BASE64}{{8,}}",
        "",
    ),
    ('://[^/:@ "]{0,200}:', '[^/@ "]+', "@"),
    ("[?&](?i:(?:access_|auth_|api_)?token|api[_-]?key|client_secret)=", "[\\w.~%+-]{8,}", ""),
    ("-----BEGIN [A-Z ]*PRIVATE KEY-----", r"[A-Za-z0-9+/=\s\\]{32,}", ""),
]
_PREFIX = "|".join(prefix for prefix, _ in _KEYS)
_KEY = re.compile("|".join(f"(?<![A-Za-z0-9])(?:{prefix})({rest})" for prefix, rest in _KEYS))
_IN_CONTEXT = re.compile("|".join(f"{a}({secret}){z}" for a, secret, z in _CONTEXTS), re.ASCII)
_HEADER = re.compile(f"({_HEADERS})|{_AMBIGUOUS_HEADERS}", re.IGNORECASE)
_SCHEME = re.compile("(?:basic|bearer|token) ", re.IGNORECASE)
_WORD = re.compile("[A-Z]?[a-z]{1,18}[.]?")
_SECRET_NAME = re.compile(
    "(?:^|_)(?:KEY|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|PAT|CREDENTIALS?)(?:_[0-9]+)?$"
    "|^PGPASSWORD$|SECRET_|API_KEY",
    re.IGNORECASE,
)
STAND_IN = re.compile(f"(?:{_PREFIX})?(REDACTED[EV][0-9A-F]{{31}})")

# Every pattern above without its boundaries, to find in one quick pass the payloads that need work.
_SUSPECT = "|".join(
    [
        *(f"(?:{prefix}){rest}" for prefix, rest in _KEYS),
        *("".join(parts) for parts in _CONTEXTS),
        f'(?i:{_HEADERS}|{_AMBIGUOUS_HEADERS})(?:[\'"]|\\\\"|: ?\\\\")',
    ]
)

Found = dict[str, str]  # Credential -> stand-in.


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def _stand_in(secret: str, variable: str | None = None) -> str:
    key = _KEY.fullmatch(secret)
    prefix = secret[: key.start(key.lastindex or 0)] if key else ""
    code = digest(dumps(variable or secret))[:31].upper()
    return f"{prefix}REDACTED{'E' if variable else 'V'}{code}"


def map_text(data: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in plain JSON data, keys included."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, list):
        return [map_text(item, change) for item in data]
    if isinstance(data, dict):
        return {change(key): map_text(item, change) for key, item in data.items()}
    return data


def _find(data: Any, found: Found, within: str = "") -> None:
    secrets: list[str] = []
    if isinstance(data, str):
        secrets += [match[0] for match in _KEY.finditer(data)]
        for match in _IN_CONTEXT.finditer(data):
            secret = match[match.lastindex or 0]
            if match[0].startswith("://"):  # A password may be a common word: replace it in place.
                if not STAND_IN.search(secret):
                    found.setdefault(f":{secret}@", f":{_stand_in(secret)}@")
            elif not _WORD.fullmatch(secret):  # "bearer certificates" is prose.
                secrets.append(secret.rstrip("."))
    elif isinstance(data, list):
        if len(data) == 2 and isinstance(data[0], str) and isinstance(data[1], str):
            _find({data[0]: data[1]}, found, within)  # Headers are often pairs.
        for item in data:
            _find(item, found, within)
    elif isinstance(data, dict):
        for key, item in data.items():
            if isinstance(item, str) and (header := _HEADER.fullmatch(key)):
                scheme = _SCHEME.match(item)
                secret = item[scheme.end() :] if scheme else item
                if len(secret) >= MIN_LENGTH and (
                    header[1] or scheme or "header" in within.lower()
                ):
                    secrets.append(secret)
            _find(key, found)
            _find(item, found, within if key == "value" else key)
    for secret in secrets:
        if not STAND_IN.fullmatch(secret):
            found.setdefault(secret, _stand_in(secret))


class Scrubber:
    """Replaces the values of secret environment variables, auth headers and known key shapes."""

    def __init__(self, variables: tuple[tuple[str, str], ...]) -> None:
        self.environment: Found = {}
        for name, value in variables:
            for spelling in (
                value,
                quote(value, safe=""),
                quote_plus(value),
                encode(value)[1:-1].decode(),
            ):
                self.environment.setdefault(spelling, _stand_in(value, name))
        literals = [re2.escape(encode(secret)[1:-1]) for secret in self.environment]
        self._suspect = re2.compile(b"|".join([_SUSPECT.encode(), *literals])).search

    def scrub(self, data: bytes, found: Found | None = None) -> bytes:
        """Scrub encoded JSON. What is recognised once is replaced wherever else it stands, in this
        payload and in any later one that is given the same `found`."""
        if not found and not self._suspect(data):
            return data
        found = {} if found is None else found
        value = decode(data)
        _find(value, found)
        stand_ins = {s: i for s, i in (found | self.environment).items() if encode(s)[1:-1] in data}
        if not stand_ins:
            return data
        known = re.compile("|".join(map(re.escape, sorted(stand_ins, key=len, reverse=True))))
        return encode(map_text(value, lambda text: known.sub(lambda m: stand_ins[m[0]], text)))


_scrubber_for = lru_cache(maxsize=4)(Scrubber)


def scrubber() -> Scrubber:
    """A scrubber for the environment as it is now."""
    return _scrubber_for(
        tuple(
            (name, value)
            for name in sorted(filter(is_secret_name, os.environ))
            if len(value := os.environ.get(name, "").strip()) >= MIN_LENGTH
            and value.replace("\n", "").isprintable()
            and not (os.path.isabs(value) and os.path.exists(value))
        )
    )


def secrets_in(value: Any) -> list[str]:
    """The stand-ins of all credentials in `value`, in order of first appearance."""
    text = scrubber().scrub(dumps(value)).decode()
    return list(dict.fromkeys(match[0] for match in STAND_IN.finditer(text)))


def scrub_text(text: str) -> str:
    return loads(scrubber().scrub(dumps(text)), str)
