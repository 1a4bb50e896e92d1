"""Drawing each day's sample of traces, and storing it."""

import os
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property
from heapq import heappush, heappushpop
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

from msgspec.structs import replace

from evalledger.api.scrubbing import trace_scrubber
from evalledger.api.settings import Project
from evalledger.harness.scrubbing import TraceScrubber
from evalledger.ledger.day_samples import (
    sample_name,
    sample_tags,
    samples_of,
    standing_sample,
    stored_pairs,
)
from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.model import Pair
from evalledger.ledger.formats.reading import UNREAD_DATES
from evalledger.ledger.formats.trial_stream import read_trials
from evalledger.ledger.hashing import digest
from evalledger.ledger.importing import store_trials
from evalledger.ledger.runs import Run, find_run, suite_of
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import MAX_NAME, Task
from evalledger.ledger.values import dumps

Source = str | os.PathLike[str]
_KEY = 16  # Hex digits that identify a trace. Its task id in a sample starts with them.
_DAY_US = 86_400_000_000


class Draw(NamedTuple):
    series: str
    size: int
    seed: int
    day: date | None  # Of traces with no time.
    scrub: bool


class _Drawn(NamedTuple):
    rank: int
    key: str
    place: int | None  # In the spool. None for a trace that the day's sample has.


def _day_in_name(source: Source, file: str) -> date | None:
    """That of the trace's file, or else of the nearest folder up to the source itself."""
    root, path = Path(source), Path(file)
    within = path.relative_to(root).parts if path.is_relative_to(root) else ()
    for name in (*reversed(within), root.name):
        with suppress(ValueError):
            [found] = re.findall(r"\d{4}-\d\d-\d\d", name)
            return date.fromisoformat(found)
    return None


def _keyed(pairs: Iterator[Pair]) -> Iterator[tuple[str, Pair]]:
    """A trace is known by its id, time and content, wherever it stands. Equal ones within a file
    are told apart by number; in another file they are the same traces again."""
    for _, of_file in groupby(pairs, lambda pair: pair[1].producer.key):
        repeats: Counter[str] = Counter()
        for task, trial in of_file:
            content = digest(dumps([task.id, trial.began_at, trial.transcript]))
            repeats[content] += 1
            yield digest(f"{content} {repeats[content]}".encode())[:_KEY], (task, trial)


class Sampler:
    """A day's sample is its traces with the highest seeded hashes, so it depends on no order and
    no other day, and late traces join it fairly. Those drawn wait in `spool`, a private file."""

    def __init__(self, store: Ledger, project: Project, draw: Draw, spool: IO[bytes]) -> None:
        self._store, self._project, self._draw, self._spool = store, project, draw, spool
        self._samples = samples_of(store, draw.series)
        self._heaps: dict[date, list[_Drawn]] = {}
        self._met: dict[date, set[str]] = defaultdict(set)  # All that were ever in the heap.
        self.skipped: Counter[str] = Counter()

    def _rank(self, key: str) -> int:
        return int(digest(f"{self._draw.seed} {key}".encode()), 16)

    def _held(self, day: date) -> Run | None:
        return standing_sample(self._samples.get(day, []))

    def _offer(self, day: date, key: str, trace: tuple[Pair, bool] | None) -> None:
        heap, rank = self._heaps[day], self._rank(key)
        is_full = len(heap) == self._draw.size
        if key in self._met[day] or (is_full and rank < heap[0].rank):
            return
        self._met[day].add(key)
        drawn = _Drawn(rank, key, None if trace is None else self._spool.tell())
        if trace:
            pickle.dump(trace, self._spool)
        (heappushpop if is_full else heappush)(heap, drawn)

    def _open(self, day: date) -> None:
        self._heaps[day] = []
        for task_id in suite_of(self._store, run) if (run := self._held(day)) else ():
            self._offer(day, task_id[:_KEY], None)

    def _pairs(self, source: Source, is_file: bool) -> Iterator[Pair]:
        if is_file:
            return read_trials(source, skipped=self.skipped)
        try:
            return stored_pairs(self._store, find_run(self._store, os.fspath(source)))
        except InputError as error:
            raise InputError(f"{source} is no file or folder. {error}") from None

    def read(self, sources: Sequence[Source]) -> None:
        for source in sources:
            is_file, unread = os.path.exists(source), self.skipped[UNREAD_DATES]
            counts: Counter[bool] = Counter()
            for key, (task, trial) in _keyed(self._pairs(source, is_file)):
                if trial.began_at is None:
                    day = self._draw.day or _day_in_name(source, trial.producer.key)
                else:
                    day = date(1970, 1, 1) + timedelta(trial.began_at // _DAY_US)
                counts[day is not None] += 1
                if day is not None:
                    if day not in self._heaps:
                        self._open(day)
                    self._offer(day, key, ((task, trial), is_file))
            if self.skipped[UNREAD_DATES] - unread > counts.total() / 2 and not self._draw.day:
                raise InputError(
                    f"The dates in {source} are unclear: 01/02/2026, for one, may be either of two "
                    "days. Write them as 2026-03-01, or state the day of them all with --day."
                )
            if counts[False] and not counts[True]:
                raise InputError(
                    f"No trace in {source} says when it began. State their day with --day "
                    "2026-03-01, or name files that have their day in their names."
                )
            self.skipped += Counter({"traces with no time": counts[False]})

    @cached_property
    def _scrubber(self) -> TraceScrubber:
        try:
            return trace_scrubber(self._project)
        except InputError as error:
            step = "For traces with no personal data, --no-scrub stores them as they are."
            raise InputError(f"{error}\n{step}") from None

    def _scrubbed(self, pair: Pair) -> Pair:
        task, trial = pair
        if trial.transcript is None:  # Nothing but its score is needed.
            return Task(id=""), replace(trial, cause=None, reasons={})
        texts = {"own": task.metadata, "cause": trial.cause}
        done = self._scrubber(replace(task, metadata=texts), trial.transcript)
        own, cause = done.task.metadata.values()
        return (
            replace(done.task, metadata=own),
            replace(trial, transcript=done.transcript, cause=cause, reasons={}),
        )

    def _sample(self, day: date) -> Iterator[Pair]:
        kept = {drawn.key for drawn in self._heaps[day] if drawn.place is None}
        for _, key, place in sorted(self._heaps[day]):
            if place is not None:
                self._spool.seek(place)
                pair, is_file = pickle.load(self._spool)
                task, trial = self._scrubbed(pair) if is_file and self._draw.scrub else pair
                name = f"{key} {task.id}"[:MAX_NAME].strip().replace(" ", "-", 1)
                tags = [*task.tags, *sample_tags(self._draw.series, day, trial)]
                yield replace(task, id=name, tags=tags), replace(trial, task_id=name, index=0)
        if kept and (run := self._held(day)):
            # An erased trace keeps its place, or else it would be drawn and stored again.
            held = stored_pairs(self._store, run, with_erased=True)
            yield from (pair for pair in held if pair[0].id[:_KEY] in kept)

    def new_traces(self) -> dict[date, int]:
        counts = {day: sum(d.place is not None for d in heap) for day, heap in self._heaps.items()}
        return {day: counts[day] for day in sorted(counts) if counts[day]}

    def store(self, day: date) -> None:
        name = sample_name(self._draw.series, day, len(self._samples.get(day, ())))
        store_trials(self._store, self._sample(day), name)
