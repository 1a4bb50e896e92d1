"""One JSON file for each task's recordings. Nothing in a file is run, or names a path."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.json_text import json_records
from evalledger.ledger.formats.source import Source
from evalledger.ledger.hashing import digest
from evalledger.ledger.secrets import scrubber
from evalledger.ledger.steps import ToolCall
from evalledger.ledger.tasks import name_problem
from evalledger.ledger.values import decode, encode, unpack
from evalledger.replay.http_calls import port_of, request_of, vcr_response
from evalledger.replay.moves import MOVES, moves_in
from evalledger.replay.outlines import Route
from evalledger.replay.patches import patched
from evalledger.replay.portable import Portable

SUFFIX = ".recordings.json"
_MARK = '"recording.v1"'
_PLAIN = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9_][a-z0-9_-]{0,79}")
_CONFLICT = re.compile(r"^(?:<{7}|={7}|>{7})", re.MULTILINE)
_CALL_FIELDS = {"type", *ToolCall.__struct_fields__}
_AGAIN = "Correct it, or export the recordings again."


def file_name(task_id: str) -> str:
    """Distinct for distinct ids, even where letter case is not."""
    if _PLAIN.fullmatch(task_id):
        return task_id + SUFFIX
    words = "-".join(re.findall("[a-z0-9]+", task_id.lower()))[:60]
    return f"{words}+{digest(task_id.encode())[:20]}{SUFFIX}"


def as_text(recordings: list[Portable]) -> str:
    """Scrubbed once more, since a variable may have been named a secret after it was recorded."""
    data = decode(scrubber().scrub(encode(recordings)))
    for recording in data:
        for call in recording["calls"]:
            del call["type"]
    return msgspec.json.format(encode(data), indent=2).decode() + "\n"


def write_file(path: Path, text: str) -> bool:
    """Whether it had to change. Line ends that git chose are left as they are."""
    try:
        if path.exists():
            if (old := path.read_text(encoding="utf-8-sig", errors="replace")) == text:
                return False
            if _MARK not in old:
                raise InputError.at(path, None, "This is no file of recordings. Move it away.")
        draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            draft.write_bytes(text.encode())
            draft.replace(path)  # Never through a link, and never half a file.
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError.at(path, None, f"Cannot be written: {error.strerror}. Check it.") from None
    return True


def _check_call(call: ToolCall, snapshot: Any) -> None:
    """Raises whatever replay would, had it met this call in mid-trial."""
    if not isinstance(call.arguments, dict) or not isinstance(call.switches or {}, dict):
        raise ValueError("`arguments` and `switches` must be objects")
    if call.source == "missed" or any(len(level) != 2 for level in call.branch):
        raise ValueError("`source` or `branch` is none that a recording has")
    unpack([call.arguments, call.result, call.changes])
    for path, *_ in msgspec.convert(call.changes or [], list[list[Any]]):
        if not isinstance(path, list) or path[0] not in ("state", "arguments", "files", MOVES):
            raise ValueError("`changes` must be to state, arguments or files")
    moves_in(call.changes)
    msgspec.convert(call.shared or [], list[tuple[Route, Route]])
    if call.world_before and snapshot is not None:
        patched([decode(encode(snapshot))], decode(encode(call.world_before)))
    if call.protocol == "http":
        port_of(urlsplit(msgspec.convert(call.arguments["url"], str)))
        request_of("GET", unpack(call.arguments))
        if call.source == "live" and not call.error:
            msgspec.convert(vcr_response(unpack(call.result))["status"]["code"], int)


def _recording(data: Any) -> Portable:
    """Raises ValueError."""
    recording = msgspec.json.decode(encode(data), type=Portable)
    if problem := name_problem(recording.task_id):
        raise ValueError(f"`task_id` {problem}")
    for number, (call, fields) in enumerate(zip(recording.calls, data["calls"], strict=True), 1):
        try:
            if unknown := fields.keys() - _CALL_FIELDS:
                raise ValueError(f"there is no field `{min(unknown)}`")
            _check_call(call, recording.snapshot)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"In its call {number}, to {call.name}: {cause}") from None
    return recording


def read_file(path: Path) -> list[Portable]:
    text = Source(path).text
    if marker := _CONFLICT.search(text):
        raise InputError.at(
            path,
            text.count("\n", 0, marker.start()) + 1,
            "A merge conflict is not resolved. Keep one side; or import each side in turn, and "
            "export the recordings again.",
        )
    if not text.strip():
        raise InputError.at(path, 1, "The file is empty. Remove it, or export it again.")
    recordings = []
    for line, data in json_records(path, text, None):
        try:
            recordings.append(_recording(data))
        except ValueError as error:
            problem = f"The recording that starts here is not valid. {error}. {_AGAIN}"
            raise InputError.at(path, line, problem) from None
    return recordings
