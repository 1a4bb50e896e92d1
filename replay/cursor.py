"""One trial's way through its task's recordings: which recorded answer is still true."""

from collections import Counter
from collections.abc import Iterable

from evalledger.ledger.steps import Branch, are_parallel
from evalledger.replay.keys import ANY_STATE, CallKey
from evalledger.replay.recordings import START, Entry, Place, Recordings

# A read that always gave one answer is served again, this often. An agent that asks more often
# than that is waiting for a change which no recording has.
MAX_EXTRA_READS = 20


class Cursor:
    """Parallel calls may arrive in another order than was recorded. One that comes early is
    answered from the order recorded, and the trial then *owes* the writes that it overtook."""

    def __init__(self, recordings: Recordings, index: int) -> None:
        self.recordings = recordings
        self.history = START
        self.writes: list[tuple[Entry, Branch]] = []
        self.ahead: dict[Entry, Branch] = {}  # Served early; all of one tape.
        self.is_blind = False  # A call was served without its changes to the state.
        self._index = index
        self._tape: int | None = None
        self._contradicted: set[int] = set()
        self._reads: Counter[Place] = Counter()

    def preferred(self, tapes: Iterable[int]) -> list[int]:
        """The tape being followed, then the newest run's, then this trial's own index."""
        if self.ahead:
            return [tape for tape in tapes if tape == self._tape]
        labels = self.recordings.labels
        return sorted(
            (tape for tape in tapes if tape not in self._contradicted),
            key=lambda t: (t != self._tape, labels[t][0], self._index not in labels[t][1]),
        )

    def _may_precede_ahead(self, entry: Entry, branch: Branch) -> bool:
        return all(
            are_parallel(branch, other_branch)
            for other, other_branch in self.ahead.items()
            if other.position > entry.position and (entry.after or other.after)
        )

    def _at(self, place: Place, branch: Branch) -> Entry | None:
        by_tape = self.recordings.at.get(place, {})
        count = self._reads[place]
        usable = [by_tape[tape] for tape in self.preferred(by_tape)]
        if not branch:  # The answer of a call that raced a write holds only for one that races too.
            usable = [calls for calls in usable if not calls[min(count, len(calls) - 1)].call.raced]
        entry = next((calls[count] for calls in usable if count < len(calls)), None)
        if entry is None and usable and count < max(map(len, usable)) + MAX_EXTRA_READS:
            steady = (
                len({e.answer for calls in by_tape.values() for e in calls if self._counts(e)}) == 1
            )
            entry = usable[0][-1] if steady else None
        if entry is None or not self._may_precede_ahead(entry, branch):
            return None
        # Tapes that answered otherwise saw another world. Splicing them in would invent a third.
        self._contradicted.update(
            tape
            for tape, calls in by_tape.items()
            if calls[min(count, len(calls) - 1)].answer != entry.answer
        )
        return entry

    def _in(self, history: str, state: str | None, key: CallKey, branch: Branch) -> Entry | None:
        return self._at((history, state, key), branch) or self._at(
            (history, ANY_STATE, key), branch
        )

    def _counts(self, entry: Entry) -> bool:
        return entry.tape not in self._contradicted

    def _late(self, key: CallKey, branch: Branch) -> Entry | None:
        """A read that was recorded before writes which, in this trial, are parallel to it."""
        for write, write_branch in reversed(self.writes):
            if not are_parallel(branch, write_branch):
                break
            if entry := self._in(write.history, write.call.state, key, branch):
                return entry if entry.after is None else None
        return None

    def _early(self, key: CallKey, state: str | None, branch: Branch) -> Entry | None:
        next_writes = self.recordings.next_write.get(self.history, {})
        for tape in self.preferred(next_writes):
            first = next_writes[tape]
            if first.call.state not in (state, ANY_STATE) or not first.call.branch:
                continue
            owed: list[Entry] = []
            for entry in self.recordings.tapes[tape][first.position :]:
                if not entry.call.branch or entry.call.branch[0][0] != first.call.branch[0][0]:
                    break
                if entry in self.ahead:
                    continue
                if (
                    entry.key == key
                    and owed
                    and all(are_parallel(entry.call.branch, write.call.branch) for write in owed)
                    and self._may_precede_ahead(entry, branch)
                    and not any(path[0] == "arguments" for path, *_ in entry.call.changes or ())
                ):
                    return entry
                if entry.after is not None:
                    owed.append(entry)
        return None

    def serve(
        self, key: CallKey, state: str | None, branch: Branch
    ) -> tuple[Entry, list[Entry]] | None:
        """The answer to a call, and the entries whose changes to the state are now due."""
        due = []
        if entry := self._in(self.history, state, key, branch):
            due = [entry]
        elif not branch:
            return None
        elif entry := self._late(key, branch):
            if entry.call.changes:
                return None
        elif entry := self._early(key, state, branch):
            self.ahead[entry] = branch
        else:
            return None
        self._tape = entry.tape
        self.is_blind = self.is_blind or entry.tape in self.recordings.blind
        if entry.after is None:
            self._reads[entry.place] += 1
        elif due:
            due += self._advance(entry, branch)
        return entry, due

    def _advance(self, write: Entry, branch: Branch) -> list[Entry]:
        """Move past a write, and past the early calls that were waiting for it."""
        caught_up = []
        while True:
            self.history = write.after or self.history
            self.writes.append((write, branch))
            waiting = sorted(
                (e for e in self.ahead if e.history == self.history), key=lambda e: e.position
            )
            branches = [self.ahead.pop(entry) for entry in waiting]
            caught_up += waiting
            if not waiting or waiting[-1].after is None:
                return caught_up
            write, branch = waiting[-1], branches[-1]
