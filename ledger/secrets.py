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
_HEADERS = (
    "proxy-authorization|set-cookie|api-key|(?:private|job)-token"
    "|x-[a-z-]{0,30}(?:api-?key|(?:auth|access|security|session|vault|api)-token|secret)"
)
_AMBIGUOUS_HEADERS = "authorization|cookie"  # Also ordinary words, so the name alone is not enough.
_PARAMETERS = (
    "(?:(?:access|auth|api|refresh|id|private)[_-]?)?token|api[_-]?key|(?:client_)?secret|password"
)
_CONTEXTS = [  # (what comes before, secret, what comes after)
    ("(?i:bearer) ", f"{_BASE64}{{8,}}", ""),
    (
        rf"(?i:authorization|{_HEADERS})['\"]?: ?['\"]?(?:(?i:basic|token|bearer) )?",
        f"{_BASE64}{{8,}}",
        "",
    ),
    (rf"(?i:{_AMBIGUOUS_HEADERS}|{_HEADERS})['\"]\]? ?[=,] ?b?['\"]", f"{_BASE64}{{8,}}", ""),
    ("(?i:cookie): [\\w-]{1,40}=", f"{_BASE64}{{8,}}", ""),
    ('://[^/:@ "]{0,200}:', '[^/@ "]+', "@"),
    ("https?://", f"{_TOKEN}{{16,}}", "@"),
    (f"[?&](?i:{_PARAMETERS})=", "[\\w.~%+-]{8,}", ""),
    ("[?&]key=", "[A-Za-z0-9]{16,}", ""),
    ("-----BEGIN [A-Z ]*PRIVATE KEY-----", r"[A-Za-z0-9+/=\s\\]{32,}", ""),
]
_PREFIX = "|".join(prefix for prefix, _ in _KEYS)
_KEY = re.compile("|".join(f"(?<![A-Za-z0-9])(?:{prefix})({rest})" for prefix, rest in _KEYS))
_IN_CONTEXT = re.compile("|".join(f"{a}({secret}){z}" for a, secret, z in _CONTEXTS), re.ASCII)
_HEADER = re.compile(f"({_HEADERS})|{_AMBIGUOUS_HEADERS}", re.IGNORECASE)
_SCHEME = re.compile("(?:basic|bearer|token) ", re.IGNORECASE)
_WORD = re.compile("[A-Z]?[a-z]{1,18}(?:[-/][a-z]{1,12})?[.]?")
_SLUG = re.compile("sk(?:-[a-z0-9]{1,15}){3,}")  # As likely to be a name as a key.
_SECRET_NAME = re.compile(
    "(?:^|_)(?:KEY|APIKEY|TOKEN|SECRET|PASSWORD|PASSWD|PASS|PAT|CREDENTIALS?)(?:_[0-9]+)?$"
    "|^PGPASSWORD$|SECRET_|API_KEY",
    re.IGNORECASE,
)
STAND_IN = re.compile(f"(?:{_PREFIX})?(REDACTED[EVW][0-9A-F]{{31}})")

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
    # Replay may take one V for another, after a rotation. It never does so with a W.
    kind = "E" if variable else "W" if _SLUG.fullmatch(secret) else "V"
    code = digest(dumps(variable or secret))[:31].upper()
    return f"{prefix}REDACTED{kind}{code}"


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
        keys = (match[0] for match in _KEY.finditer(data))
        secrets += [k for k in keys if not (_SLUG.fullmatch(k) and k.replace("-", "").isalpha())]
        for match in _IN_CONTEXT.finditer(data):
            secret = match[match.lastindex or 0]
            if match[0].startswith("://"):  # A password may be a common word: replace it in place.
                if not STAND_IN.search(secret):
                    found.setdefault(f":{secret}@", f":{_stand_in(secret)}@")
            elif match[0][0] in "?&" or not _WORD.fullmatch(secret):  # "bearer bonds" is prose.
                secrets.append(secret.rstrip("."))
    elif isinstance(data, list):
        if len(data) == 2 and isinstance(data[0], str) and isinstance(data[1], str):
            _find({data[0]: data[1]}, found, within)  # Headers are often pairs.
        for item in data:
            _find(item, found, within)
    elif isinstance(data, dict):
        if isinstance(name := data.get("name"), str) and name != "name" and "value" in data:
            _find({name: data["value"]}, found, within)
        for key, item in data.items():
            if isinstance(item, list) and _HEADER.fullmatch(key):
                _find([{key: one} for one in item], found, within)
            elif isinstance(item, str) and (header := _HEADER.fullmatch(key)):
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
        self.values: Found = {value: _stand_in(value, name) for name, value in variables[::-1]}
        self._environment_size = 0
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

    def refreshed(self) -> "Scrubber":
        """Cheap enough for every call: it looks again only if variables were added or removed."""
        if self._environment_size == len(os.environ):
            return self
        current = scrubber()
        current._environment_size = len(os.environ)
        return current


class TrialSecrets:
    """The credentials that one trial has met."""

    def __init__(self, base: Scrubber) -> None:
        self.found: Found = {}
        self._scrubber = base

    def scrub(self, data: bytes) -> bytes:
        self._scrubber = self._scrubber.refreshed()
        return self._scrubber.scrub(data, self.found)

    def reveal(self, data: bytes) -> bytes:
        return reveal(data, self.found | self._scrubber.values) if b"REDACTED" in data else data


def reveal(data: bytes, known: Found) -> bytes:
    """Put back into encoded JSON the credentials that its reader holds anyway."""
    for secret, stand_in in known.items():
        data = data.replace(stand_in.encode(), encode(secret)[1:-1])
    return data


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
