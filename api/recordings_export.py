"""`recordings export`."""

import os
from itertools import groupby
from pathlib import Path

import msgspec

from evalledger.api.agents import AgentLike
from evalledger.api.recordings import Suite, config_of, last_recorder, tasks_of
from evalledger.api.settings import Location, Project
from evalledger.harness.freshness import freshness
from evalledger.ledger.errors import InputError
from evalledger.replay.library import aged, shelves, tapes_of
from evalledger.replay.portable import Portable, distinct
from evalledger.replay.portable_files import SUFFIX, as_text, file_name, write_file


class Exported(msgspec.Struct, frozen=True, kw_only=True):
    folder: str
    tasks: int
    recordings: int
    calls: int
    written: list[str]  # The files that are new or changed.
    others: list[str]  # Files of recordings that this export has nothing for. They are left.


def recordings_export(
    folder: str | os.PathLike[str],
    *,
    current: bool = False,
    agent: AgentLike | None = None,
    suite: Suite = None,
    ledger: Location = None,
) -> Exported:
    """Write each task's distinct recordings as one JSON file.

    With `current`, an `agent` or a `suite`, stale recordings and those of other tasks are left out.
    """
    project, target, config = Project(), Path(folder), None
    names, written, recordings, calls = set[str](), [], 0, 0
    with project.open(ledger) as store:
        held = shelves(store)
        if current or agent or suite:
            run = last_recorder(store)
            config = config_of(store, project, agent, run)
            tasks = tasks_of(store, project, suite, run).values()
            wanted = {(task.id, pinned.task_hash) for task, pinned in tasks}
            held = {task: rows for task, rows in held.items() if task in wanted}
        if not held:
            raise InputError(
                "There is no recording to export. Make one with `evalledger run --tools record`."
            )
        try:
            target.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            problem = f"Cannot be made a folder: {error.strerror}. Choose another."
            raise InputError.at(target, None, problem) from None
        for task_id, versions in groupby(sorted(held), key=lambda task: task[0]):
            found: list[Portable] = []
            for task in versions:
                tapes = list(aged(store, tapes_of(held[task])))
                if config:
                    stale = freshness(tapes, config).stale
                    tapes = [
                        tape for tape, is_stale in zip(tapes, stale, strict=True) if not is_stale
                    ]
                found += distinct(*task, tapes)
            if found:
                names.add(name := file_name(task_id))
                written += [name] if write_file(target / name, as_text(found)) else []
                recordings += len(found)
                calls += sum(len(recording.calls) for recording in found)
    return Exported(
        folder=os.fspath(folder),
        tasks=len(names),
        recordings=recordings,
        calls=calls,
        written=written,
        others=sorted({path.name for path in target.glob(f"*{SUFFIX}")} - names),
    )
