"""What recordings show of ignoring a field. They can prove it unsafe, but never safe."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from evalledger.ledger.diffs import ABSENT, spell, spell_path
from evalledger.ledger.secrets import TrialSecrets, scrubber
from evalledger.ledger.values import TAG, canonical
from evalledger.replay.answers import Comparer, answer_of
from evalledger.replay.foreign import (
    Foreign,
    Leaked,
    as_own,
    foreign_values,
    leaves,
    masked,
    written_to_state,
)
from evalledger.replay.id_exchange import Unclear
from evalledger.replay.ids import opened
from evalledger.replay.keys import split_ignored
from evalledger.replay.misses import looks_fresh, spell_call
from evalledger.replay.neighbours import Change
from evalledger.replay.recordings import Entry, Recordings

Verdict = Literal["advised", "unproven", "unsafe"]

_EXAMPLES, _EXAMINED, _KEPT = 3, 20, 2000
_INCIDENTAL = re.compile(
    "note|summary|reason|comment|thought|explanation|rationale|memo|idempoten|nonce|request.?id"
    "|trace|timestamp",
    re.IGNORECASE,
)


def first_change(recordings: Recordings, entry: Entry, old: Any, new: Any) -> str | None:
    rules = recordings.rules(entry.call)
    try:
        changes = Comparer(TrialSecrets(scrubber())).changes(entry.key.tool, rules, old, new)
    except Unclear:
        return None
    return changes[0] if changes else None


@dataclass
class AboutIgnoring:
    """For some fields of one tool."""

    fields: list[str]
    equated: list[str] = field(default_factory=list)
    hides: dict[str, None] = field(default_factory=dict)
    _examined = _agreed = 0
    _is_free = True  # Every value is prose, or was made up on the spot.
    _proof = _doubt = ""
    _of_other_tasks: dict[bytes, Entry] = field(default_factory=dict)

    def note_miss(
        self, recordings: Recordings, near: Entry, mine: Entry, changes: list[Change], given: bytes
    ) -> None:
        """`given` is all that the trial was told before the miss."""
        for path, old, new in changes:
            example = f"{spell_path(path)}: {spell(old)} and {spell(new)}"
            if len(self.equated) < _EXAMPLES and example not in self.equated:
                self.equated.append(example)
            is_prose = all(isinstance(v, str) and len(v.split()) > 1 for v in (old, new))
            made_up = looks_fresh(old) and looks_fresh(new) and str(new).encode() not in given
            self._is_free &= is_prose or made_up
        self._examined += 1
        if self._examined <= _EXAMINED:
            self._trace(recordings, near, self._foreign(near, mine))

    def _foreign(self, recorded: Entry, own: Entry) -> list[Foreign]:
        old, new = (split_ignored(entry.matched, self.fields)[1] for entry in (recorded, own))
        return foreign_values(recorded.key.tool, old, new)

    def _trace(self, recordings: Recordings, near: Entry, foreign: list[Foreign]) -> None:
        later = recordings.tapes[near.tape][near.position : near.position + _KEPT]
        for entry in later if near.after else [near]:
            if any(v.is_in(leaf) for leaf in leaves(answer_of(entry.call)) for v in foreign):
                self.hides[
                    f"The recorded value is echoed by {entry.key.tool}: replay puts in the new "
                    "one where the result has the argument's name, and elsewhere misses at a text."
                ] = None
        snapshot = recordings.snapshots.get(near.after or "", {}).get(near.tape)
        lands = "The value lands in {}, so a grader that reads it there leaves the trial ungraded."
        if written_to_state(near.call.changes or [], foreign):
            self.hides[lands.format("trial.state")] = None
        if snapshot and masked(snapshot.last, ABSENT, foreign) != snapshot.last:
            self.hides[lands.format("the environment's snapshot")] = None

    def _difference(self, recordings: Recordings, one: Entry, other: Entry) -> str | None:
        """Between two answers, echoes of the fields aside."""
        if one.answer == other.answer:
            return None
        old, new, foreign = answer_of(one.call), answer_of(other.call), self._foreign(one, other)
        try:
            old = as_own(old, foreign)
        except Leaked:
            old = _untagged(masked(opened(old), ABSENT, foreign))
            new = _untagged(masked(opened(new), ABSENT, self._foreign(other, one)))
        change = first_change(recordings, one, old, new)
        calls = " and ".join(spell_call(entry.key.tool, entry.matched) for entry in (one, other))
        return change and f"{calls} were answered differently: {change}."

    def note_calls(self, recordings: Recordings, entries: Iterable[Entry]) -> None:
        """The tool's recorded calls in one task."""
        firsts: dict[bytes, Entry] = {}
        for entry in entries:
            if self._proof:
                return
            rest = canonical([entry.key.version, split_ignored(entry.matched, self.fields)[0]])
            first = firsts.setdefault(rest, entry)
            if first.key != entry.key:
                self._proof = self._difference(recordings, first, entry) or ""
                self._agreed += not self._proof
            elif first is entry and not self._doubt and len(self._of_other_tasks) < _KEPT:
                first = self._of_other_tasks.setdefault(rest, entry)
                if first.key != entry.key:
                    self._doubt = self._difference(recordings, first, entry) or ""

    def verdict(self) -> tuple[Verdict, str]:
        if self._proof:
            return "unsafe", f"It changes the answer. {self._proof}"
        if self._doubt and not self._agreed:
            return "unsafe", f"It seems to change the answer. In two tasks, {self._doubt}"
        if not self._is_free:
            return "unproven", "It is not free text or a made-up id, so it may steer the tool."
        seen = "No two recorded calls of a task differ in it alone."
        if self._agreed:
            seen = "Recorded calls that differ in it alone were answered alike."
        if all(_INCIDENTAL.search(name.rpartition(".")[2]) for name in self.fields):
            return "advised", f"Its name and values are those of a remark or a fresh id. {seen}"
        return "unproven", f"{seen} But nothing shows that the tool only stores or echoes it."


def _untagged(data: Any) -> Any:
    if isinstance(data, dict):
        return None if TAG in data else {key: _untagged(item) for key, item in data.items()}
    return [_untagged(item) for item in data] if isinstance(data, list) else data
