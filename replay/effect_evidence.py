"""What recordings show of whether a tool changes things, and what its name suggests."""

import re
from collections.abc import Iterable
from itertools import chain

from evalledger.replay.answers import answer_of
from evalledger.replay.evidence import Verdict, first_change
from evalledger.replay.keys import CallKey
from evalledger.replay.recordings import Entry, Recordings

_READS = re.compile("get|list|search|find|read|fetch|look(up)?|query|describe|show|view|count")
_WRITES = re.compile(
    "and|or|next|create|add|update|set|put|patch|delete|remove|send|post|mark|replace|save|cancel"
    "|clear|lock|start|write|book|pay|charge|refund|transfer|modify|edit|submit|close|escalate"
)
Made = dict[str, int]  # By tool, a hash of a trial's calls so far. "" stands for any other tool.


def named_as(tool: str) -> str | None:
    """By its words: for a route, its method and the last part of its path."""
    method, _, route = tool.partition(" ")
    name = re.split("[/:]", route)[-1] if route else tool
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+", name)] or [""]
    if (route and method != "POST") or any(map(_WRITES.fullmatch, words)):
        return "write"
    return "read" if any(map(_READS.fullmatch, words[:2])) else None


class AboutEffects:
    """For some of the tools that are taken as writes."""

    def __init__(self, tools: Iterable[str]) -> None:
        self._tools = set(tools)
        self._proof: dict[str, str] = {}
        self._doubt: dict[str, str] = {}
        self._changes_state: set[str] = set()
        self._left_snapshot: set[str] = set()

    def note(self, recordings: Recordings) -> None:
        seen: dict[CallKey, list[tuple[Entry, Made]]] = {}  # A call's first and latest answers.
        for tape in recordings.tapes:
            made: Made = {}
            for entry in tape:
                for earlier, before in (known := seen.get(entry.key, [])):
                    if earlier.answer != entry.answer and before != made:
                        apart = {t for t in chain(before, made) if before.get(t) != made.get(t)}
                        self._blame(recordings, earlier, entry, apart)
                seen[entry.key] = [*known[:1], (entry, made)]
                if entry.after is not None:
                    tool = entry.key.tool if entry.key.tool in self._tools else ""
                    made = made | {tool: hash((made.get(tool), entry.key))}
                    self._note_write(recordings, entry)

    def _note_write(self, recordings: Recordings, write: Entry) -> None:
        tool = write.key.tool
        if write.call.changes:
            self._changes_state.add(tool)
        around = [recordings.snapshots.get(h or "", {}) for h in (write.history, write.after)]
        before, after = (snapshots.get(write.tape) for snapshots in around)
        if before and after and before.patch != after.patch:
            self._proof.setdefault(tool, "It changed the environment's snapshot.")
        elif before and after:
            self._left_snapshot.add(tool)

    def _blame(self, recordings: Recordings, one: Entry, other: Entry, apart: set[str]) -> None:
        """One call had two answers, and the trials' calls to the tools `apart` were not alike."""
        suspects = {tool for tool in apart if named_as(tool) != "read"} or apart
        # A status that is polled may move on by itself.
        is_polled = suspects == {one.key.tool} and named_as(one.key.tool) == "read"
        found, verb = self._proof, "changes"
        if len(suspects) > 1 or is_polled:
            suspects = {tool for tool in suspects if named_as(tool) == "write"} or suspects
            found, verb = self._doubt, "may change"
        answers = answer_of(one.call), answer_of(other.call)
        if (new := suspects - found.keys()) and (change := first_change(recordings, one, *answers)):
            why = f"It {verb} things: after it, {one.key.tool} answered otherwise: {change}."
            found.update(dict.fromkeys(new, why))

    def verdict(self, tool: str, effect: str) -> tuple[Verdict, str]:
        if tool in self._proof:
            return "unsafe", self._proof[tool]
        if effect == "local":
            return "unproven", self._doubt.get(tool) or (
                "No recording can show that it touches only its arguments and the trial's state."
            )
        if tool in self._changes_state:
            return "unsafe", "It changed trial.state, trial.workdir or its arguments."
        if tool in self._doubt:
            return "unproven", self._doubt[tool]
        seen = "No recorded answer changed after it"
        seen += ", nor did the snapshot." if tool in self._left_snapshot else "."
        if named_as(tool) == "read":
            return "advised", f"It is named as a read. {seen}"
        return "unproven", f"{seen} But it may change what no recording looked at."
