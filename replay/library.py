"""The recordings that a run has pinned, loaded one task at a time."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from threading import Lock

import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.database import chunks
from evalledger.ledger.definitions import Definition
from evalledger.ledger.runs import load_run
from evalledger.ledger.steps import Transcript
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import PinnedTask
from evalledger.ledger.values import Record, loads_packed
from evalledger.replay.keys import credentials
from evalledger.replay.recordings import Recordings
from evalledger.replay.toolbox import Toolbox


class Tape(Record, frozen=True):
    task_id: str
    run: str
    index: int
    transcript: str


def available(ledger: Ledger, tasks: Iterable[PinnedTask]) -> list[Tape]:
    """Every recording of these tasks, newest first. A list of them is a version to pin."""
    wanted = {(task.id, task.task_hash) for task in tasks}
    c = tables.recordings.c
    rows = [
        row
        for chunk in chunks({task_hash for _, task_hash in wanted})
        for row in ledger.rows(sa.select(tables.recordings.table).where(c.task_hash.in_(chunk)))
        if (row.task_id, row.task_hash) in wanted
    ]
    rows.sort(key=lambda row: (row.at, row.id), reverse=True)
    return [Tape(row.task_id, row.run, row._mapping["index"], row.transcript) for row in rows]


def _edits(ledger: Ledger, run_id: str, toolbox: Toolbox) -> dict[str, list[str]]:
    """For each tool, the parts that differ from those of the run that recorded last."""
    config = load_run(ledger, run_id).config
    then = ledger.load(config, Definition).parts if config else {}
    edits = defaultdict(list)
    for label, part in toolbox.parts.items():
        tool, _, name = label.removeprefix("tool ").partition(": ")
        if name != "description" and (label not in then or then[label].hash != part.hash):
            edits[tool].append(name)
    return edits


class Library:
    def __init__(
        self, ledger: Ledger, tapes: list[Tape], toolbox: Toolbox, environment: str | None
    ) -> None:
        self._ledger, self._rules = ledger, toolbox.rules_of_recorded
        self._environment = environment
        self._edits = _edits(ledger, tapes[0].run, toolbox) if tapes else {}
        self._tapes: dict[str, list[Tape]] = defaultdict(list)
        for tape in tapes:
            self._tapes[tape.task_id].append(tape)
        self._lock = Lock()
        self._cached = lru_cache(maxsize=16)(self._load)  # A task's trials run one after another.

    def for_task(self, task: PinnedTask) -> Recordings:
        if not self._tapes and not self._environment:
            return Recordings(self._rules)
        with self._lock:
            return self._cached(task.id, task.blob)

    def _load(self, task_id: str, blob: str) -> Recordings:
        tapes = self._tapes[task_id]
        payloads = self._ledger.payloads([blob, *(tape.transcript for tape in tapes)])
        recordings = Recordings(self._rules, credentials(next(payloads).decode()))
        recordings.edits = self._edits
        ages: dict[str, int] = {}
        for tape, data in zip(tapes, payloads, strict=True):
            age = ages.setdefault(tape.run, len(ages))
            transcript = loads_packed(data, Transcript)
            if transcript.environment == self._environment:
                recordings.add(transcript, age, tape.index)
            else:
                recordings.of_other_environments = True
        recordings.lacks_environment = bool(self._environment) and not recordings.tapes
        return recordings
