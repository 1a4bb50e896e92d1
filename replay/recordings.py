"""A task's recordings, indexed by the writes made so far, the trial's state and the call."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalledger.ledger.hashing import digest
from evalledger.ledger.steps import Catalog, ToolCall, Transcript
from evalledger.ledger.values import encode, encode_sorted
from evalledger.replay.http_headers import OF_THE_WORLD, with_headers
from evalledger.replay.keys import CallKey, call_key, credentials, split_ignored
from evalledger.replay.outages import is_outage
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
    place: Place
    answer: str  # Hash of the result, the error and the changes.
    after: str | None  # For a write, the history that it leads to.
    carried: tuple["Entry", ...]  # Earlier writes of this tape that had ignored arguments.


class Snapshot(NamedTuple):
    """An environment's state at one history: a tape's last snapshot, and the patch back from it."""

    last: Any
    patch: Any
    carried: tuple[Entry, ...]


def answer_hash(call: ToolCall) -> str:
    result = call.result
    if call.protocol == "http" and result:  # Other headers tell of the moment, not of the world.
        result = with_headers(result, list(map(result.get("headers", {}).get, OF_THE_WORLD)))
    return digest(encode_sorted([result, pack_error(call), call.changes]))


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

    def __init__(
        self, rules: Callable[[ToolCall], Rules], task_credentials: Iterable[str] = ()
    ) -> None:
        self.tapes: list[list[Entry]] = []
        self.labels: list[tuple[int, set[int]]] = []  # By tape: its run's age, its trial indexes.
        self.by_label: dict[tuple[int, int], int] = {}  # The first tape of an age and an index.
        self.at: dict[Place, dict[int, list[Entry]]] = defaultdict(dict)
        self.next_write: dict[str, dict[int, Entry]] = defaultdict(dict)  # By history and tape.
        self.snapshots: dict[str, dict[int, Snapshot]] = defaultdict(dict)  # The same.
        self.has_snapshots = False  # The final state is an environment's.
        self.blind: set[int] = set()  # Imported tapes: what they did to trial.state is unknown.
        self.outages: set[int] = set()  # Tapes that met one.
        self.catalogs: dict[tuple[str, str | None], Catalog] = {}  # By server and version.
        self.keys: set[CallKey] = set()
        self.company: dict[str | None, int] = {}  # The most calls that a tool was parallel among.
        self.of_other_environments = False
        self.lacks_environment = False  # The agent has one, of which no tape tells.
        self.cancelled: set[str] = set()  # Tools with a call that never answered.
        self.edits: Mapping[str, list[str]] = {}  # By tool: the parts changed since recording.
        self._given = set(task_credentials)
        self.fixed_credentials = set(self._given)
        self.rules = rules
        self._distinct: dict[str, int] = {}
        self._answering: dict[tuple[Place, int], dict[str | None, int]] = {}

    def entries(self, transcript: Transcript, tape: int = -1) -> tuple[list[Entry], bool]:
        """The calls whose answers can be served, and whether they reach to the trial's end."""
        calls = [step for step in transcript.steps if isinstance(step, ToolCall)]
        rotating, fixed = _brought_credential(calls, self._given)
        self.fixed_credentials |= fixed
        entries: list[Entry] = []
        history, carried = START, tuple[Entry, ...]()
        for call in calls:
            if call.source == "rejected":
                continue
            rules = self.rules(call)
            effect, answered = rules.effect, call.source in ("live", "replayed")
            if call.source == "unanswered":
                self.cancelled.add(call.name)
            if effect == call.effect == "local":
                continue
            if effect == "write" and (not answered or call.effect == "local"):
                # What it did to the world is unknown, so nothing after it is known true.
                return entries, False
            if effect == "local" or not answered or call.effect == "local":
                continue
            matched, ignored = split_ignored(call.arguments, rules.ignore)
            matched = matched | call.switches if call.switches else matched
            key = call_key(call.name, call.version, matched, rotating)
            answer = answer_hash(call)
            after = (
                digest(encode([history, call.state, key, answer])) if effect == "write" else None
            )
            place, position = (history, call.state, key), len(entries)
            entry = Entry(
                tape, position, call, key, matched, ignored, history, place, answer, after, carried
            )
            entries.append(entry)
            if after is not None:
                history, carried = after, (*carried, entry) if ignored else carried
        return entries, True

    def add(self, transcript: Transcript, age: int = 0, index: int = 0) -> None:
        """Add newer runs first; `age` is 0 for the newest."""
        tape = len(self.tapes)
        entries, is_whole = self.entries(transcript, tape)
        for server, catalog in transcript.catalogs.items():
            self.catalogs.setdefault((server, catalog.version), catalog)
        shape = [[e.place, e.answer, e.ignored, e.call.branch, e.call.raced] for e in entries]
        shape.append([transcript.final_state is None, transcript.is_snapshot, is_whole])
        if (same := self._distinct.setdefault(digest(encode(shape)), tape)) != tape:
            if self.labels[same][0] == age:
                self.labels[same][1].add(index)
            return
        self.tapes.append(entries)
        self.labels.append((age, {index}))
        self.by_label.setdefault((age, index), tape)
        for entry in entries:
            self.keys.add(entry.key)
            self.at[entry.place].setdefault(tape, []).append(entry)
            if entry.after is not None:
                self.next_write[entry.history][tape] = entry
        if any(is_outage(e.call.protocol, e.call.result, e.call.error) for e in entries):
            self.outages.add(tape)
        if parallel := [entry.call for entry in entries if entry.call.branch]:
            self._add_company(parallel)
        if transcript.is_snapshot and transcript.environment is None:
            self.blind.add(tape)
        elif transcript.is_snapshot:
            self._add_snapshots(tape, transcript.final_state, is_whole)

    def _add_company(self, calls: list[ToolCall]) -> None:
        sizes = Counter(call.branch[0][0] for call in calls)
        for call in calls:
            self.company[call.name] = max(self.company.get(call.name, 1), sizes[call.branch[0][0]])

    def _add_snapshots(self, tape: int, last: Any, is_whole: bool) -> None:
        self.has_snapshots = True
        if last is None:
            return
        history, carried = START, tuple[Entry, ...]()
        for entry in self.tapes[tape]:
            if entry.after is not None:
                if entry.call.world_before is not None:
                    self.snapshots[history][tape] = Snapshot(last, entry.call.world_before, carried)
                history, carried = entry.after, (*carried, entry) if entry.ignored else carried
        if is_whole:
            self.snapshots[history][tape] = Snapshot(last, [], carried)

    def disagreeing(self, place: Place, count: int, answer: str) -> int:
        """A bit for each tape that answered otherwise when asked this for the `count`th time."""
        if (place, count) not in self._answering:
            by_answer: dict[str | None, int] = defaultdict(int)
            for tape, calls in self.at[place].items():
                by_answer[calls[min(count, len(calls) - 1)].answer] |= 1 << tape
                by_answer[None] |= 1 << tape
            self._answering[place, count] = dict(by_answer)
        tapes = self._answering[place, count]
        return tapes[None] ^ tapes.get(answer, 0)

    def contradiction(self, transcript: Transcript) -> Entry | None:
        """The first call that a trial had answered otherwise than these recordings would."""
        seen = set()
        for entry in self.entries(transcript)[0]:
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
