"""Saying why a call has no recorded answer, and what to do about it."""

import re
from typing import Any, Literal, NamedTuple

from evalledger.ledger.diffs import spell, spell_path
from evalledger.ledger.values import TAG, unpack
from evalledger.replay.cursor import Cursor
from evalledger.replay.keys import ANY_STATE, CallKey
from evalledger.replay.neighbours import Change, neighbours_of
from evalledger.replay.network import ALLOW
from evalledger.replay.recordings import Entry
from evalledger.replay.switches import PREFIX

RECORD = "If the call is intended, record it with --tools record."
GO_ON = "If the call is intended, go on live with `evalledger continue` or --on-miss live."
_FRESH = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}|\d{4}-\d\d-\d\d[T ]\d\d:|\b1\d{9}", re.IGNORECASE)
_SHOWN = 3
_TOKEN_REQUEST = re.compile(r"POST \S*/(?:access_?)?token/?", re.IGNORECASE)
_CACHED_TOKEN = (
    " If the agent keeps its token between trials, only the first to run fetches it: fetch it in "
    f"every trial or only inside tools; or, if the token has a host of its own, {ALLOW}."
)

Cause = Literal[
    "arguments", "other writes", "other state", "new tool", "stale code", "no recording", "other"
]


class Diagnosis(NamedTuple):
    cause: Cause
    why: str
    near: list[Entry] = []  # The same call elsewhere, or else the nearest.
    changes: list[Change] = []  # From the nearest.


def looks_fresh(value: Any) -> bool:
    """Like an id or a time that the agent made up just now."""
    return _FRESH.search(spell(value)) is not None


def spell_call(tool: str, arguments: Any) -> str:
    if not isinstance(arguments, dict) or TAG in arguments:
        return f"{tool}({spell(unpack(arguments))})"
    return f"{tool}({', '.join(f'{name}={spell(unpack(v))}' for name, v in arguments.items())})"


def _writes(entries: list[Entry]) -> str:
    names = [entry.key.tool for entry in entries if entry.after is not None]
    return ", ".join(["..."] * (len(names) > 5) + names[-5:]) or "no write"


def _elsewhere(cursor: Cursor, same: list[Entry], state: str | None) -> tuple[Cause, str]:
    here = [entry for entry in same if entry.history == cursor.history]
    if not here:
        entry = same[0]
        recorded = _writes(cursor.recordings.tapes[entry.tape][: entry.position])
        made = _writes([write for write, _ in cursor.writes])
        if recorded == made:
            made += " with other arguments or results"
        return "other writes", (
            f"It was recorded after {recorded}, but this trial made {made}. If one of those tools "
            'changes nothing, declare it effect="read".'
        )
    if all(entry.call.state not in (state, ANY_STATE) for entry in here):
        return "other state", (
            "It was recorded with a different trial.state or workdir, which may change its answer."
        )
    if all(entry.call.raced for entry in here):
        return "other", (
            "It was recorded only in parallel with a write, which may have changed its answer."
        )
    return "other", (
        "Its recorded answers are used up, or belong to a trial that saw other answers before."
    )


def fields_of(changes: list[Change]) -> list[str]:
    """As `ignore` names them."""
    return list(dict.fromkeys(".".join(k for k in p if isinstance(k, str)) for p, *_ in changes))


def _nearest(entry: Entry, changes: list[Change]) -> str:
    text = f"The nearest recording is {spell_call(entry.key.tool, entry.matched)}"
    if not changes:
        return text + ", whose arguments are of other types."
    text += ": " + "; ".join(
        f"{spell_path(path)} was {spell(old)} and is now {spell(new)}"
        for path, old, new in changes[:_SHOWN]
    )
    fields = fields_of(changes)
    declare = f"declare ignore={spell(fields)} on the tool."
    if all(field.startswith(PREFIX) for field in fields):
        names = list(dict.fromkeys(f.removeprefix(PREFIX).partition(".")[0] for f in fields))
        declare = f"declare outside={spell(names)} on the tool."
    if all(looks_fresh(new) for *_, new in changes):
        return f"{text}. That looks like a fresh id or time: {declare}"
    return f"{text}. If that cannot change the answer, {declare}"


def _stale(cursor: Cursor, tool: str) -> str:
    edits = ", ".join(cursor.recordings.edits.get(tool, [])[:_SHOWN]) or "its code or schema"
    why = f"Its recording is stale, since {edits} changed."
    if "value " in edits:
        why += " If a value is the tool's world and not its code, name it in outside=[...]."
    return why


def diagnose(cursor: Cursor, key: CallKey, matched: Any, state: str | None) -> Diagnosis:
    recordings, tool = cursor.recordings, key.tool
    versions = neighbours_of(recordings).get(tool, {})
    current = versions.get(key.version)
    same = current.by_key.get(key) if current else None
    if not recordings.tapes and recordings.of_other_environments:
        why = "This task's recordings are stale, since the environment changed."
        return Diagnosis("stale code", why)
    if not recordings.tapes:
        why = "This task has no recording: it is new, or its input or state has changed."
        return Diagnosis("no recording", why)
    if tool in recordings.cancelled and not same:
        why = f"When it was recorded, a call to {tool} was cancelled before it answered."
        return Diagnosis("other", why)
    if not versions:
        return Diagnosis("new tool", f"No recording of this task calls {tool}.")
    if not current:
        return Diagnosis("stale code", _stale(cursor, tool))
    if same:
        return Diagnosis(*_elsewhere(cursor, same, state), same)
    entry, changes = current.nearest(matched, cursor.history)
    return Diagnosis("arguments", _nearest(entry, changes), [entry], changes)


def explain_miss(cursor: Cursor, key: CallKey, matched: Any, state: str | None) -> str:
    why = diagnose(cursor, key, matched, state).why
    made = {write.key.tool for write, _ in cursor.writes}
    unmatched = {recorded.tool for recorded in cursor.recordings.keys} ^ (made | {key.tool})
    why += _CACHED_TOKEN * any(map(_TOKEN_REQUEST.fullmatch, unmatched))
    return f"{spell_call(key.tool, matched)} has no recorded answer. {why}"
