"""The recordings that a run has pinned, loaded one task at a time."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple

import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.database import chunks
from evalledger.ledger.definitions import Definition
from evalledger.ledger.runs import Run, select_runs
from evalledger.ledger.sealing import Seals
from evalledger.ledger.steps import ToolCall, Transcript
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import PinnedTask
from evalledger.ledger.values import Record, loads_packed
from evalledger.replay.keys import credentials
from evalledger.replay.recordings import Recordings
from evalledger.replay.toolbox import Rules, Toolbox


class Tape(Record, frozen=True):
    task_id: str
    run: str
    index: int
    transcript: str


class Aged(NamedTuple):
    age: int  # Of its run, among those that recorded its task; 0 for the newest.
    trial: int
    transcript: Transcript  # Packed.


def _by_preference(rows: Iterable[Any]) -> list[Any]:
    """A task's newest run first. A run's trials go by index, since they finish in any order."""
    rows = sorted(rows, key=lambda row: (row.at, row.id), reverse=True)
    ranks: dict[tuple[str, str, str], int] = {}

    def rank(row: Any) -> tuple[int, int]:
        run = row.task_id, row.task_hash, row.run
        return ranks.setdefault(run, len(ranks)), row._mapping["index"]

    return sorted(rows, key=rank)


def tapes_of(rows: Iterable[Any]) -> list[Tape]:
    return [Tape(row.task_id, row.run, row._mapping["index"], row.transcript) for row in rows]


def available(ledger: Ledger, tasks: Iterable[PinnedTask]) -> list[Tape]:
    """Every recording of these tasks, newest first. A list of them is a version to pin."""
    wanted = {(task.id, task.task_hash) for task in tasks}
    c, erased = tables.recordings.c, ledger.erased()
    rows = [
        row
        for chunk in chunks({task_hash for _, task_hash in wanted})
        for row in ledger.rows(sa.select(tables.recordings.table).where(c.task_hash.in_(chunk)))
        if (row.task_id, row.task_hash) in wanted and row.transcript not in erased
    ]
    return tapes_of(_by_preference(rows))


def shelves(ledger: Ledger) -> dict[tuple[str, str], list[Any]]:
    """The rows of all recordings, by task id and task hash, newest first. None is of a sealed
    task."""
    found, seals, erased = defaultdict(list), Seals(ledger), ledger.erased()
    for row in _by_preference(ledger.rows(sa.select(tables.recordings.table))):
        if not (seals.covers(row.task_hash) or row.transcript in erased):
            found[row.task_id, row.task_hash].append(row)
    return dict(found)


def by_task(tapes: Iterable[Tape]) -> dict[str, list[Tape]]:
    found = defaultdict(list)
    for tape in tapes:
        found[tape.task_id].append(tape)
    return found


def _aged(tapes: list[Tape], payloads: Iterator[bytes]) -> Iterator[Aged]:
    ages: dict[str, int] = {}
    for tape in tapes:
        transcript = loads_packed(next(payloads), Transcript)
        yield Aged(ages.setdefault(tape.run, len(ages)), tape.index, transcript)


def aged(ledger: "Ledger | Shelf", tapes: list[Tape]) -> Iterator[Aged]:
    """For the tapes of one task."""
    return _aged(tapes, ledger.payloads(tape.transcript for tape in tapes))


def aged_by_task(ledger: Ledger, tasks: Sequence[list[Tape]]) -> Iterator[list[Aged]]:
    """For each task's tapes in turn, without a query for each."""
    payloads = ledger.payloads(tape.transcript for tapes in tasks for tape in tapes)
    return (list(_aged(tapes, payloads)) for tapes in tasks)


def indexed(
    tapes: Iterable[Aged], rules: Callable[[ToolCall], Rules], environment: str | None, task: bytes
) -> Recordings:
    """`task` is as stored."""
    recordings = Recordings(rules, credentials(task.decode()))
    for age, index, transcript in tapes:
        if transcript.environment == environment:
            recordings.add(transcript, age, index)
        else:
            recordings.of_other_environments = True
    recordings.lacks_environment = bool(environment) and not recordings.tapes
    return recordings


def maker(ledger: Ledger, run_id: str) -> Run | None:
    """None for recordings that came from a folder."""
    return next(select_runs(ledger, tables.runs.c.id == run_id), None)


def _edits(ledger: Ledger, run_id: str, toolbox: Toolbox) -> dict[str, list[str]]:
    """For each tool, the parts that differ from those of the run that recorded last."""
    run = maker(ledger, run_id)
    if not (run and run.config and run.config_hash):
        return {}
    then = ledger.load(run.config, Definition).parts
    edits = defaultdict(list)
    for label, part in toolbox.parts.items():
        tool, _, name = label.removeprefix("tool ").partition(": ")
        if name != "description" and (label not in then or then[label].hash != part.hash):
            edits[tool].append(name)
    return edits


class Shelf(NamedTuple):
    """A run's recordings by task, and how their tools have been edited since."""

    payloads: Callable[[Iterable[str]], Iterator[bytes]]
    tapes: dict[str, list[Tape]]
    edits: dict[str, list[str]]

    def excerpt(self, tasks: Collection[PinnedTask]) -> "Shelf":
        """One that holds the bytes for these tasks, and needs no ledger."""
        tapes = {task.id: self.tapes.get(task.id, []) for task in tasks if self.tapes}
        names = [task.blob for task in tasks if tapes.get(task.id)]
        names += [tape.transcript for each in tapes.values() for tape in each]
        blobs = dict(zip(names, self.payloads(names), strict=True))
        return Shelf(partial(map, blobs.__getitem__), tapes, self.edits)


def shelf_of(ledger: Ledger, tapes: list[Tape], toolbox: Toolbox) -> Shelf:
    edits = _edits(ledger, tapes[0].run, toolbox) if tapes else {}
    return Shelf(ledger.payloads, dict(by_task(tapes)), edits)


class Library:
    def __init__(self, shelf: Shelf, toolbox: Toolbox, environment: str | None) -> None:
        self._shelf, self._rules, self._environment = shelf, toolbox.rules_of_recorded, environment
        self._lock = Lock()
        self._cached = lru_cache(maxsize=16)(self._load)  # A task's trials run one after another.

    def for_task(self, task: PinnedTask) -> Recordings:
        if not self._shelf.tapes and not self._environment:
            return Recordings(self._rules)
        with self._lock:
            return self._cached(task.id, task.blob)

    def _load(self, task_id: str, blob: str) -> Recordings:
        shelf, tapes = self._shelf, self._shelf.tapes.get(task_id, [])
        task = next(shelf.payloads([blob])) if tapes else b""
        recordings = indexed(aged(shelf, tapes), self._rules, self._environment, task)
        recordings.edits = shelf.edits
        return recordings
