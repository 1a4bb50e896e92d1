"""One trial's way through its task's recordings: which recorded answer is still true."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import groupby

from evalledger.ledger.steps import Branch, are_parallel
from evalledger.replay.keys import ANY_STATE, CallKey
from evalledger.replay.moves import involves_arguments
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
        self._tape = -1
        self._contradicted = 0  # A bit for each tape.
        self._reads: Counter[Place] = Counter()

    def preferred(self, tapes: Collection[int]) -> Iterator[int]:
        """The tape being followed, then the newest run's: those that met no outage, then this
        trial's own index. `tapes` are in order. Nearly always the first will do, so the rest cost
        nothing until asked for."""
        if self._tape in tapes and (self.ahead or self._stands(self._tape)):
            yield self._tape
        if self.ahead:
            return
        labels, outages = self.recordings.labels, self.recordings.outages
        for age, of_one_run in groupby(tapes, key=lambda tape: labels[tape][0]):
            own = self.recordings.by_label.get((age, self._index), -1)
            if own in tapes and own != self._tape and own not in outages and self._stands(own):
                yield own  # It would be sorted first.
            else:
                own = self._tape
            others = (t for t in of_one_run if t not in (own, self._tape) and self._stands(t))
            yield from sorted(others, key=lambda t: (t in outages, self._index not in labels[t][1]))

    def _stands(self, tape: int) -> bool:
        return not self._contradicted >> tape & 1

    def _may_precede_ahead(self, entry: Entry, branch: Branch) -> bool:
        return not self.ahead or all(
            are_parallel(branch, other_branch)
            for other, other_branch in self.ahead.items()
            if other.position > entry.position and (entry.after or other.after)
        )

    def _at(self, place: Place, branch: Branch) -> Entry | None:
        by_tape = self.recordings.at.get(place, {})
        count = self._reads[place]
        entry, used_up = None, []
        for tape in self.preferred(by_tape):
            calls = by_tape[tape]
            # The answer of a call that raced a write holds only for one that races too.
            if branch or not calls[min(count, len(calls) - 1)].call.raced:
                if count < len(calls):
                    entry = calls[count]
                    break
                used_up.append(calls)
        if entry is None and used_up and count < max(map(len, used_up)) + MAX_EXTRA_READS:
            answers = {e.answer for t, calls in by_tape.items() if self._stands(t) for e in calls}
            entry = used_up[0][-1] if len(answers) == 1 else None
        if entry is None or not self._may_precede_ahead(entry, branch):
            return None
        # Tapes that answered otherwise saw another world. Splicing them in would invent a third.
        if len(by_tape) > 1:
            self._contradicted |= self.recordings.disagreeing(place, count, entry.answer)
        return entry

    def _in(self, history: str, state: str | None, key: CallKey, branch: Branch) -> Entry | None:
        return self._at((history, state, key), branch) or self._at(
            (history, ANY_STATE, key), branch
        )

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
                    and not involves_arguments(entry.call.changes)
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
