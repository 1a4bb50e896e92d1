"""A task's recordings, indexed by the writes made so far, the trial's state and the call."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from evalledger.ledger.hashing import digest
from evalledger.ledger.steps import ToolCall, Transcript
from evalledger.ledger.values import encode, encode_sorted
from evalledger.replay.keys import CallKey, call_key, credentials, split_ignored
from evalledger.replay.toolbox import Rules

START = ""  # The history before any write.
Place = tuple[str, str | None, CallKey]  # (history, state, call)


@dataclass(slots=True, eq=False)
class Entry:
    """One recorded call. Its values are still packed."""

    tape: int
    position: int
    call: ToolCall
    key: CallKey
    matched: Any
    ignored: dict[str, Any]
    history: str
    answer: str  # Hash of the result, the error and the changes.
    after: str | None  # For a write, the history that it leads to.
    carried: tuple["Entry", ...]  # Earlier writes of this tape that had ignored arguments.

    @property
    def place(self) -> Place:
        return self.history, self.call.state, self.key


def _brought_credential(calls: list[ToolCall], given: set[str]) -> tuple[str | None, set[str]]:
    """(The credential that the agent itself supplied, if there is just one; all the others.)"""
    known, brought = set(given), set()
    if b"REDACTED" not in encode(calls):
        return None, known
    for call in calls:
        brought.update(set(credentials(encode(call.arguments).decode())) - known)
        known.update(set(credentials(encode([call.result, call.error]).decode())) - brought)
    return (brought.pop(), known) if len(brought) == 1 else (None, known | brought)


class Recordings:
    """A *tape* is the calls of one real trial. Keys are made when tapes are loaded, from today's
    declarations, so a new `ignore` or `effect` needs no new recording."""

    def __init__(self, rules: Mapping[str, Rules], task_credentials: Iterable[str] = ()) -> None:
        self.tapes: list[list[Entry]] = []
        self.labels: list[tuple[int, set[int]]] = []  # By tape: its run's age, its trial indexes.
        self.at: dict[Place, dict[int, list[Entry]]] = defaultdict(dict)
        self.next_write: dict[str, dict[int, Entry]] = defaultdict(dict)  # By history and tape.
        self.cancelled: set[str] = set()  # Tools with a call that never answered.
        self.edits: Mapping[str, list[str]] = {}  # By tool: the parts changed since recording.
        self._given = set(task_credentials)
        self.fixed_credentials = set(self._given)
        self._rules = rules
        self._distinct: dict[str, int] = {}

    def entries(self, transcript: Transcript, tape: int = -1) -> list[Entry]:
        calls = [step for step in transcript.steps if isinstance(step, ToolCall)]
        rotating, fixed = _brought_credential(calls, self._given)
        self.fixed_credentials |= fixed
        entries: list[Entry] = []
        history, carried = START, tuple[Entry, ...]()
        for call in calls:
            rules = self._rules.get(call.name)
            effect = rules.effect if rules else call.effect
            answered = call.source in ("live", "replayed")
            if call.source == "unanswered":
                self.cancelled.add(call.name)
            if call.source == "rejected" or effect == call.effect == "local":
                continue
            if effect == "write" and (not answered or call.effect == "local"):
                break  # What it did to the world is unknown, so nothing after it is known true.
            if effect == "local" or not answered or call.effect == "local":
                continue
            matched, ignored = split_ignored(call.arguments, rules.ignore if rules else call.ignore)
            matched = matched | call.switches if call.switches else matched
            key = call_key(call.name, call.version, matched, rotating)
            answer = digest(encode_sorted([call.result, pack_error(call), call.changes]))
            after = (
                digest(encode([history, call.state, key, answer])) if effect == "write" else None
            )
            entry = Entry(
                tape, len(entries), call, key, matched, ignored, history, answer, after, carried
            )
            entries.append(entry)
            if after is not None:
                history, carried = after, (*carried, entry) if ignored else carried
        return entries

    def add(self, transcript: Transcript, age: int = 0, index: int = 0) -> None:
        """Add newer runs first; `age` is 0 for the newest."""
        tape = len(self.tapes)
        entries = self.entries(transcript, tape)
        shape = [[e.place, e.answer, e.ignored, e.call.branch, e.call.raced] for e in entries]
        if (same := self._distinct.setdefault(digest(encode(shape)), tape)) != tape:
            if self.labels[same][0] == age:
                self.labels[same][1].add(index)
            return
        self.tapes.append(entries)
        self.labels.append((age, {index}))
        for entry in entries:
            self.at[entry.place].setdefault(tape, []).append(entry)
            if entry.after is not None:
                self.next_write[entry.history][tape] = entry

    def contradiction(self, transcript: Transcript) -> Entry | None:
        """The first call that a trial had answered otherwise than these recordings would."""
        seen = set()
        for entry in self.entries(transcript):
            earlier = self.at.get(entry.place, {}).values()
            comparable = [
                e[0] for e in earlier if e[0].ignored == entry.ignored and not e[0].call.raced
            ]
            settled = entry.place not in seen and not entry.call.raced and not entry.carried
            if settled and comparable and all(e.answer != entry.answer for e in comparable):
                return entry
            seen.add(entry.place)
        return None


def pack_error(call: ToolCall) -> Any:
    return call.error and [call.error.type, call.error.message]
