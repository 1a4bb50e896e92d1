"""`erase`."""

from collections.abc import Iterable

import msgspec
import sqlalchemy as sa

from evalledger.analysis.compare import natural
from evalledger.api.settings import Location, open_ledger
from evalledger.ledger import tables
from evalledger.ledger.erasure import erased_tasks, purge, record
from evalledger.ledger.erasure_scope import Scope, Spot, TaskKey
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run, find_run, run_names, run_starts, suite_of, trials_of_task
from evalledger.ledger.scores import alias
from evalledger.ledger.sealing import Seals
from evalledger.ledger.store import Ledger
from evalledger.replay.library import Tape


class Affected(msgspec.Struct, frozen=True):
    run: str
    task_id: str
    index: int | None  # None for a task.
    what: str


class Erasure(msgspec.Struct, frozen=True, kw_only=True):
    dry_run: bool
    trials: int
    runs: list[str]
    task: bool  # Whether the task itself goes too.
    payloads: int  # Those that were not erased already.
    shared: list[Affected]  # Other trials, and what they lose.
    kept: list[Affected]  # What may hold a copy and is not erased, and why it may.
    notes: list[str]


def _named(store: Ledger, found: Iterable[tuple[str, str, int | None, str]]) -> list[Affected]:
    names, seals = run_names(store), Seals(store)
    listed = (
        Affected(names[run], alias(task) if task in seals.in_run(run) else task, index, what)
        for run, task, index, what in found
        if run in names
    )
    return sorted(listed, key=lambda each: (each.run, natural(each.task_id), each.index or 0))


def _replayers(store: Ledger, scope: Scope, erased: set[str]) -> set[tuple[str, str]]:
    """A replayed trial holds its own copy of the answers that it was served."""
    c = tables.recordings.c
    if erased.isdisjoint(name for (name,) in store.rows(sa.select(c.transcript))):
        return set()
    return {
        (run, tape.task_id)
        for run, start in run_starts(store).items()
        if start.recordings
        for tape in store.load(start.recordings, list[Tape])
        if tape.transcript in erased and (run, tape.task_id) not in scope.tasks
    }


def _scope(store: Ledger, run: Run, task: str, index: int | None) -> tuple[Scope, set[TaskKey]]:
    scope, pinned = Scope(store), suite_of(store, run).get(task)
    if index is not None or pinned is None:
        trials_of_task(store, run, task, index)  # It says what the run has.
        scope.spots.add(Spot(run.id, task, index or 0))
        return scope, set()
    keys = {(task, pinned.task_hash)} if pinned.task_hash else set()
    scope.tasks.add((run.id, task))
    scope.add_tasks(keys)
    return scope, keys


def erase(
    run: str,
    task: str,
    index: int | None = None,
    *,
    reason: str | None = None,
    keep_task: bool = False,
    dry_run: bool = False,
    ledger: Location = None,
) -> Erasure:
    """Remove for good the payloads of one trial or, with no `index`, of a task and all its trials
    in every run. Scores stay. With `keep_task`, the task itself stays and can be run again."""
    if not (dry_run or (reason and reason.strip())):
        raise InputError("An erasure needs a --reason, which is stored: do not quote the secret.")
    with open_ledger(ledger) as store:
        scope, keys = _scope(store, find_run(store, run), str(task), index)
        if keep_task:
            keys, scope.task_blobs = set(), set()
        own, twins = scope.trials, scope.twins()
        scope.spots |= twins  # What graders said of them, they said of the same text.
        payloads = scope.payloads()
        new = {name: payloads[name] for name in payloads.keys() - store.erased().keys()}
        shared = {spot: " and ".join(sorted(f)) for spot, f in scope.sharers(payloads).items()}
        shared |= dict.fromkeys(twins, "trajectory and reasons")
        replayers = _replayers(store, scope, set(payloads))
        kept = [(*each, None, "it replayed the erased recording") for each in replayers]
        kept += [(*each, None, "it has this id or this content") for each in scope.namesakes]
        touched = {spot.run for spot in own.values()}
        result = Erasure(
            dry_run=dry_run,
            trials=len(own),
            runs=sorted({name for run, name in run_names(store).items() if run in touched}),
            task=bool(keys),
            payloads=len(new),
            shared=_named(store, ((*spot, what) for spot, what in shared.items())),
            kept=_named(store, kept),
            notes=[
                "PostgreSQL's write-ahead log keeps the bytes until the server reuses its files. "
                "Payloads in a bucket never pass through it."
            ]
            * (not store.database.place.path and not store.blobs.bucket),
        )
        if not dry_run:
            if new or keys - erased_tasks(store):
                record(store, new, scope.trials, keys, (reason or "").strip())
            purge(store)
    return result
