"""What evalledger.toml declares, and which calls it applies to."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import asdict

from evalledger.identity.files import content, files_matching
from evalledger.ledger.errors import InputError
from evalledger.ledger.steps import Declaration
from evalledger.ledger.values import value_hash

_ROUTE = re.compile(r"(?:([A-Za-z]+|\*) +)?(?:https?://)?([^/\s]*)(/\S*)?")
_PARTS_OF_A_REQUEST = ("url", "query", "headers", "body")
NOTHING = Declaration()


def is_route(name: str) -> bool:
    return "/" in name or " " in name.strip()


def _pattern(route: str) -> re.Pattern[str]:
    """`*` and `{name}` stand for one segment of a path, and `**` for any number."""
    found = _ROUTE.fullmatch(route.strip())
    if found is None or "?" in route:
        raise InputError(
            f"evalledger.toml declares [tools.{route!r}], which is no HTTP route. Write one such "
            'as "POST shop.example.com/orders/*/refund", with no query.'
        )
    method, host, path = found[1] or "*", found[2].lower() or "*", found[3]
    text = re.escape(
        re.sub(r"\{\w*\}", "*", f"{method.upper()} {host}\0{(path or '/**').rstrip('/')}")
    )
    text = text.replace(r"/\*\*", "(?:/.*)?").replace(r"\*", "[^/ ]*")
    return re.compile(text.replace("\0", r"(?::\d+)?") + "/?")


def _in_a_request(names: list[str]) -> list[str]:
    """A bare name may be in the body, the query or the headers."""
    return [
        path
        for name in names
        for path in (
            [name if not name.startswith("headers.") else name.lower()]
            if name.partition(".")[0] in _PARTS_OF_A_REQUEST
            else [f"body.{name}", f"query.{name}", f"headers.{name.lower()}"]
        )
    ]


class Declarations:
    def __init__(self, declared: Mapping[str, Declaration], home: Path) -> None:
        self.hash = value_hash(dict(declared))
        self.by_name = {name: d for name, d in declared.items() if not is_route(name)}
        routes = sorted(filter(is_route, declared), key=lambda r: len(re.sub(r"\{\w*\}|\*", "", r)))
        self._routes = [(_pattern(route), declared[route]) for route in routes]
        self._versions = {
            tuple(d.files): _hash_of(d.files, home) for d in declared.values() if d.files
        }
        self.of_route = lru_cache(maxsize=4096)(self._of_route)

    def _of_route(self, method: str, url: str) -> Declaration:
        """Where several routes match, the more exact one's settings win."""
        parts, fields = urlsplit(url), dict[str, Any]()
        for pattern, declared in self._routes:
            if pattern.fullmatch(f"{method} {parts.netloc.rpartition('@')[2]}{parts.path}"):
                fields |= {k: v for k, v in asdict(declared).items() if v is not None}
        fields["ignore"] = _in_a_request(fields.get("ignore", []))
        return Declaration(**fields)

    def version(self, declared: Declaration, own: str | None) -> str | None:
        return value_hash([own, self._versions[tuple(declared.files)]]) if declared.files else own


def _hash_of(patterns: list[str], home: Path) -> str:
    found: dict[str, str] = {}
    for pattern in patterns:
        if not (names := files_matching(pattern, home)):
            raise InputError(f"files = [{pattern!r}] in evalledger.toml matches nothing in {home}.")
        found |= {Path(name).as_posix(): content(home / name).hash for name in names}
    return value_hash(found)
