"""What a credential looks like, and the stand-in for each."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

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
    "proxy-authorization|set-cookie|api-key|(?:private|job|x)-token"
    "|x-[a-z-]{0,30}(?:(?:api-?|auth-)key|(?:auth|access|security|session|vault|api)-token|secret)"
)
_AMBIGUOUS_HEADERS = "authorization|cookie"  # Also ordinary words, so the name alone is not enough.
_ENDINGS = "key|token|secret|auth|signature"  # Of a name that is known to be a header's.
_PARAMETERS = (
    "(?:(?:access|auth|api|refresh|id|private)[_-]?)?token|api[_-]?key|(?:client_)?secret|password"
    "|sig|(?:x-amz-|x-goog-)?signature|x-amz-security-token"
)
_OAUTH = "client_secret|(?:access|refresh)_token"
_OF_OAUTH = frozenset({"grant_type", "token_type", "expires_in"})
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
    (f"(?:{_OAUTH})=", "[\\w.~%+-]{8,}", ""),
    ("[?&]key=", "[A-Za-z0-9]{16,}", ""),
    ("-----BEGIN [A-Z ]*PRIVATE KEY-----", r"[A-Za-z0-9+/=\s\\]{32,}", ""),
]
_PREFIX = "|".join(prefix for prefix, _ in _KEYS)
_KEY = re.compile("|".join(f"(?<![A-Za-z0-9])(?:{prefix})({rest})" for prefix, rest in _KEYS))
_IN_CONTEXT = re.compile("|".join(f"{a}({secret}){z}" for a, secret, z in _CONTEXTS), re.ASCII)
_HEADER = re.compile(f"({_HEADERS})|{_AMBIGUOUS_HEADERS}", re.IGNORECASE)
_LIKELY_HEADER = re.compile(
    "(?!.*(?:idempoten|pag(?:e|ing|ination)|next|prev|continuation|cursor|sync-|partition|routing"
    "|cache|surrogate|websocket|public|(?:tenant|project|object|sort)-key))"
    f"(?:.*[_-]|api|auth|access)?(?:{_ENDINGS})",
    re.IGNORECASE,
)
_PARAMETER, _OAUTH_FIELD = re.compile(_PARAMETERS, re.IGNORECASE), re.compile(_OAUTH)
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
        f'(?i:-|header\\w*":[\\[{{][^}}]*)(?i:{_ENDINGS})"',
        f'"query":["{{][^}}]*(?i:{_PARAMETERS}|key)["=]',
        f'"(?:{_OAUTH})":',
    ]
)

Found = dict[str, str]  # Credential -> stand-in.


@lru_cache(maxsize=4096)  # Every commit asks it of the whole environment.
def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def is_word(secret: str) -> bool:
    return _WORD.fullmatch(secret) is not None


def stand_in_for(secret: str, variable: str | None = None) -> str:
    key = _KEY.fullmatch(secret)
    prefix = secret[: key.start(key.lastindex or 0)] if key else ""
    # Replay may take one V for another, after a rotation. It never does so with a W.
    kind = "W" if _SLUG.fullmatch(secret) else "V"
    if variable:
        kind = "P" if is_word(secret) else "E"
    code = digest(dumps(variable or secret))[:31].upper()
    return f"{prefix}REDACTED{kind}{code}"


def _parts(header: str, text: str) -> list[str]:
    """Only the values of cookies are secret: a replayed client needs their names and paths."""
    if not header.endswith("cookie") or "=" not in text:
        return [text]
    cookies = text.split(";")[: 1 if header == "set-cookie" else None]
    return [cookie.partition("=")[2].strip('" ') for cookie in cookies]


def _in_field(name: str, text: str, within: str, is_oauth: bool) -> list[str]:
    """A name alone is not enough: it must be that of a header, a query's or OAuth's field."""
    if within == "query":
        is_key = name == "key" and len(text) >= 16 and text.isalnum()
        if is_key or _PARAMETER.fullmatch(name):
            return [] if name.lower() == "token" and _WORD.fullmatch(text) else [text]
    if is_oauth and _OAUTH_FIELD.fullmatch(name):
        return [text]
    header, in_headers = _HEADER.fullmatch(name), "header" in within.lower()
    if not (
        header or (in_headers and _LIKELY_HEADER.fullmatch(name) and not _WORD.fullmatch(text))
    ):
        return []
    scheme = _SCHEME.match(text)
    if in_headers or scheme or (header and header[1]):
        return _parts(name.lower(), text[scheme.end() :] if scheme else text)
    return []


def find_secrets(data: Any, found: Found, within: str = "") -> None:
    secrets: list[str] = []
    if isinstance(data, str):
        keys = (match[0] for match in _KEY.finditer(data))
        secrets += [k for k in keys if not (_SLUG.fullmatch(k) and k.replace("-", "").isalpha())]
        for match in _IN_CONTEXT.finditer(f"?{data}" if within == "query" else data):
            secret = match[match.lastindex or 0]
            if match[0].startswith("://"):  # A password may be a common word: replace it in place.
                if not STAND_IN.search(secret):
                    found.setdefault(f":{secret}@", f":{stand_in_for(secret)}@")
            elif match[0][0] in "?&":  # It has the same stand-in once the query is parsed.
                if not STAND_IN.fullmatch(secret := secret.rstrip(".")):
                    found.setdefault(secret, stand_in_for(unquote(secret)))
            elif not _WORD.fullmatch(secret):  # "bearer bonds" is prose.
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
        is_oauth = within == "body" or not _OF_OAUTH.isdisjoint(data)
        for key, item in data.items():
            for text in item if isinstance(item, list) else (item,):
                if isinstance(text, str) and len(text) >= MIN_LENGTH:
                    parts = _in_field(key, text, within, is_oauth)
                    secrets += [part for part in parts if len(part) >= MIN_LENGTH]
            find_secrets(key, found)
            find_secrets(item, found, within if key == "value" else key)
    for secret in secrets:
        if not STAND_IN.fullmatch(secret):
            found.setdefault(secret, stand_in_for(secret))
