"""What a credential looks like, and the stand-in for each."""

import re
from typing import Any

from evalledger.ledger.hashing import digest
from evalledger.ledger.values import dumps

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
PLAIN_WORD = b"REDACTEDP"  # It may have replaced text that had nothing to do with the secret.
STAND_IN = re.compile(f"(?:{_PREFIX})?(REDACTED[EPVW][0-9A-F]{{31}})")

# Every pattern above without its boundaries, to find in one quick pass the payloads that need work.
SUSPECT = "|".join(
    [
        *(f"(?:{prefix}){rest}" for prefix, rest in _KEYS),
        *("".join(parts) for parts in _CONTEXTS),
        f'(?i:{_HEADERS}|{_AMBIGUOUS_HEADERS})(?:[\'"]|\\\\"|: ?\\\\")',
    ]
)

Found = dict[str, str]  # Credential -> stand-in.


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def stand_in_for(secret: str, variable: str | None = None) -> str:
    key = _KEY.fullmatch(secret)
    prefix = secret[: key.start(key.lastindex or 0)] if key else ""
    # Replay may take one V for another, after a rotation. It never does so with a W.
    kind = "W" if _SLUG.fullmatch(secret) else "V"
    if variable:
        kind = "P" if _WORD.fullmatch(secret) else "E"
    code = digest(dumps(variable or secret))[:31].upper()
    return f"{prefix}REDACTED{kind}{code}"


def _parts(header: str, text: str) -> list[str]:
    """Only the values of cookies are secret: a replayed client needs their names and paths."""
    if not header.endswith("cookie") or "=" not in text:
        return [text]
    cookies = text.split(";")[: 1 if header == "set-cookie" else None]
    return [cookie.partition("=")[2].strip('" ') for cookie in cookies]


def find_secrets(data: Any, found: Found, within: str = "") -> None:
    secrets: list[str] = []
    if isinstance(data, str):
        keys = (match[0] for match in _KEY.finditer(data))
        secrets += [k for k in keys if not (_SLUG.fullmatch(k) and k.replace("-", "").isalpha())]
        for match in _IN_CONTEXT.finditer(data):
            secret = match[match.lastindex or 0]
            if match[0].startswith("://"):  # A password may be a common word: replace it in place.
                if not STAND_IN.search(secret):
                    found.setdefault(f":{secret}@", f":{stand_in_for(secret)}@")
            elif match[0][0] in "?&" or not _WORD.fullmatch(secret):  # "bearer bonds" is prose.
                secrets.append(secret.rstrip("."))
    elif isinstance(data, list):
        if len(data) == 2:  # Headers are often pairs, of text or of packed bytes.
            name, value = (x.get("value") if isinstance(x, dict) else x for x in data)
            if isinstance(name, str) and isinstance(value, str):
                find_secrets({name: value}, found, within)
        for item in data:
            find_secrets(item, found, within)
    elif isinstance(data, dict):
        if isinstance(name := data.get("name"), str) and name != "name" and "value" in data:
            find_secrets({name: data["value"]}, found, within)
        for key, item in data.items():
            if isinstance(item, list) and _HEADER.fullmatch(key):
                find_secrets([{key: one} for one in item], found, within)
            elif isinstance(item, str) and (header := _HEADER.fullmatch(key)):
                scheme = _SCHEME.match(item)
                secret = item[scheme.end() :] if scheme else item
                if header[1] or scheme or "header" in within.lower():
                    secrets += [s for s in _parts(key.lower(), secret) if len(s) >= MIN_LENGTH]
            find_secrets(key, found)
            find_secrets(item, found, within if key == "value" else key)
    for secret in secrets:
        if not STAND_IN.fullmatch(secret):
            found.setdefault(secret, stand_in_for(secret))
