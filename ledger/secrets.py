"""Credentials are replaced by stand-ins before anything is stored.

A stand-in keeps the credential's public prefix, as in `sk-REDACTEDV1F0C...`, so a grader that looks
for the shape of a key still finds the leak. One from the environment stands for the variable, and
so survives rotation; any other stands for the value.
"""

import html
import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

import re2

from evalledger.ledger.secret_shapes import (
    MIN_LENGTH,
    STAND_IN,
    SUSPECT,
    Found,
    find_secrets,
    is_secret_name,
    is_word,
    stand_in_for,
)
from evalledger.ledger.values import decode, dumps, encode, loads

_held: Found = {}  # What this process has been told to hand to commands and servers.


def _map_text(data: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in plain JSON data, keys included."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, list):
        return [_map_text(item, change) for item in data]
    if isinstance(data, dict):
        return {change(key): _map_text(item, change) for key, item in data.items()}
    return data


def _spelt_out(values: Found) -> Found:
    """With each way in which a URL, JSON, XML or HTML spells them."""
    spelt = dict(values)
    for value, stand_in in values.items():
        markup = html.escape(value)
        for spelling in (
            *(quote(value, safe) for safe in ("", "/", "!$&'()*+,/:;=@", "!#$%&'()*+,/:;=?@[]")),
            quote_plus(value),
            encode(value)[1:-1].decode(),
            html.escape(value, quote=False),
            *(markup.replace("&#x27;", mark) for mark in ("&#x27;", "&#39;", "&apos;", "'")),
            markup.replace("&#x27;", "&#39;").replace("&quot;", "&#34;"),
        ):
            spelt.setdefault(spelling, stand_in)
    return spelt


def _may_be_secret(value: str) -> bool:
    return (
        len(value) >= MIN_LENGTH
        and value.replace("\n", "").isprintable()
        and not (os.path.isabs(value) and os.path.exists(value))
    )


def _among(settings: Mapping[str, object]) -> Found:
    """The credentials in variables or headers. Two servers may have one name for two of them, so
    each stands for its value."""
    found: Found = {}
    for name, given in settings.items():
        if _may_be_secret(value := str(given).strip()):
            find_secrets({name: value}, found, "headers")
            if is_secret_name(name):
                found.setdefault(value, stand_in_for(value, name if is_word(value) else None))
    return found


def hold_secrets(settings: Mapping[str, object]) -> None:
    """From now on, the credentials among these variables or headers are replaced."""
    _held.update(_among(settings))


class Scrubber:
    """Replaces the values of secret environment variables, auth headers and known key shapes."""

    def __init__(
        self, variables: tuple[tuple[str, str], ...], held: tuple[tuple[str, str], ...]
    ) -> None:
        self.values = dict(held) | {v: stand_in_for(v, name) for name, v in variables[::-1]}
        self.environment = _spelt_out(self.values)
        self._made_for: object = None
        self._held = len(held)
        literals = [re2.escape(encode(secret)[1:-1]) for secret in self.environment]
        self._suspect = re2.compile(b"|".join([SUSPECT.encode(), *literals])).search

    def scrub(self, data: bytes, found: Found | None = None) -> bytes:
        """Scrub encoded JSON. What is recognised once is replaced wherever else it stands, in this
        payload and in any later one that is given the same `found`."""
        if not found and not self._suspect(data):
            return data
        found = {} if found is None else found
        value = decode(data)
        find_secrets(value, found)
        stand_ins = {s: i for s, i in (found | self.environment).items() if encode(s)[1:-1] in data}
        if not stand_ins:
            return data
        known = re.compile("|".join(map(re.escape, sorted(stand_ins, key=len, reverse=True))))
        return encode(_map_text(value, lambda text: known.sub(lambda m: stand_ins[m[0]], text)))

    def refreshed(self) -> "Scrubber":
        """Cheap enough for every call: it scans the environment only if that has changed."""
        raw = os.environ._data  # type: ignore[attr-defined]
        if self._made_for == raw and self._held == len(_held):
            return self
        current = scrubber()
        current._made_for = raw.copy()
        return current


class TrialSecrets:
    """The credentials that one trial has met."""

    def __init__(self, base: Scrubber) -> None:
        self.found: Found = {}
        self._scrubber = base

    def scrub(self, data: bytes) -> bytes:
        self._scrubber = self._scrubber.refreshed()
        return self._scrubber.scrub(data, self.found)

    def hold(self, settings: Mapping[str, object]) -> None:
        """As `hold_secrets`, for this trial alone."""
        for spelling, stand_in in _spelt_out(_among(settings)).items():
            self.found.setdefault(spelling, stand_in)

    def reveal(self, data: bytes) -> bytes:
        return reveal(data, self.found | self._scrubber.values) if b"REDACTED" in data else data


def reveal(data: bytes, known: Found) -> bytes:
    """Put back into encoded JSON the credentials that its reader holds anyway."""
    for secret, stand_in in known.items():
        data = data.replace(stand_in.encode(), encode(secret)[1:-1])
    return data


def conceal(text: str, known: Found) -> str:
    """Undoes `reveal`."""
    for secret in sorted(known, key=len, reverse=True):
        text = text.replace(encode(secret)[1:-1].decode(), known[secret])
    return text


_scrubber_for = lru_cache(maxsize=4)(Scrubber)


def scrubber() -> Scrubber:
    """A scrubber for the environment as it is now."""
    return _scrubber_for(
        tuple(
            (name, value)
            for name in sorted(filter(is_secret_name, os.environ))
            if _may_be_secret(value := os.environ.get(name, "").strip())
        ),
        tuple(_held.items()),
    )


def secrets_in(value: Any) -> list[str]:
    """The stand-ins of all credentials in `value`, in order of first appearance."""
    text = scrubber().scrub(dumps(value)).decode()
    return list(dict.fromkeys(match[0] for match in STAND_IN.finditer(text)))


def scrub_text(text: str) -> str:
    return loads(scrubber().scrub(dumps(text)), str)
