"""`suite add` and `suite merge`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from evalledger.api.settings import FILE_NAME, Location, Project
from evalledger.harness.holdout import drawn_in, opened
from evalledger.harness.similarity import Alike, redundant, texts_in
from evalledger.harness.suite_files import Changes, SuiteFiles, save
from evalledger.harness.suites import SOURCES, read_suite
from evalledger.ledger.errors import InputError
from evalledger.ledger.tasks import Task, held_out, is_held_out

SuitePath = str | os.PathLike[str] | None


class Merged(msgspec.Struct, frozen=True, kw_only=True):
    """`into` and both texts are None for a sealed task."""

    task_id: str
    into: str | None
    similarity: float
    text: str | None
    into_text: str | None


class Added(msgspec.Struct, frozen=True, kw_only=True):
    suite: str
    dry_run: bool
    added: list[str]
    known: list[str]  # That the suite had already.
    merged: list[Merged]  # Left out, as near-duplicates.
    sealed: int  # Put in the holdout: they were tagged so, or are related to a task in it.


class Merges(msgspec.Struct, frozen=True, kw_only=True):
    suite: str
    merged: list[Merged]
    moved_to: str | None  # None in a preview.


def suite_path(project: Project, suite: SuitePath) -> Path:
    if suite is None and project.settings.run.suite is None:
        raise InputError(f"Give a --suite, or set one under [run] in {FILE_NAME}.")
    return Path(project.path(project.settings.run.suite or "") if suite is None else suite)


def merged(tasks: Sequence[Task], pair: Alike) -> Merged:
    kept, task = tasks[pair.earlier], tasks[pair.later]
    texts = [" ".join(texts_in([each.input, each.user])) for each in (task, kept)]
    return Merged(
        task_id=task.id,
        into=None if is_held_out(kept) else kept.id,
        similarity=round(pair.similarity, 3),
        text=None if is_held_out(kept) else texts[0],
        into_text=None if is_held_out(kept) else texts[1],
    )


def addition(
    files: SuiteFiles, tasks: Sequence[Task], dry_run: bool, keep_duplicates: bool = False
) -> tuple[Added, Changes]:
    """What adding these tasks comes to, and the changes to save: in a dry run, none."""
    there = [*files.sealed, *files.open]
    by_id, new, known = {task.id: opened(task) for task in there}, [], []
    sealed = {task.id for task in files.sealed}
    for task in tasks:
        if task.id not in by_id:
            by_id[task.id] = opened(task)
            new.append(task)
        elif by_id[task.id] != opened(task):
            problem = f"It has another task with the id {task.id!r}. Give the new one its own id."
            raise InputError.at(files.path, None, problem)
        elif not (is_held_out(task) or task.id in sealed):
            known.append(task.id)
    every = [*there, *new]
    staying = {n for n, task in enumerate(every) if n < len(there) or is_held_out(task)}
    needless = {} if keep_duplicates else redundant(every, staying)
    merges = [merged(every, pair) for pair in needless.values()]
    left_out = {each.task_id for each in merges}
    plain = [task for task in new if task.id not in left_out and not is_held_out(task)]
    tagged = [task for task in new if is_held_out(task)]
    near = {task.id for task in drawn_in([*files.open, *plain], [*files.sealed, *tagged])}
    to_seal = [*tagged, *(held_out(task) for task in plain if task.id in near)]
    if to_seal:  # Unsealing will have to write them to the file.
        files.changes([opened(task) for task in to_seal])
    added = [task for task in plain if task.id not in near]
    grown = replace(files.holdout, tasks=[*files.holdout.tasks, *to_seal]) if to_seal else None
    changes = files.changes(added, holdout=grown) if added or to_seal else []
    result = Added(
        suite=str(files.path),
        dry_run=dry_run,
        added=[task.id for task in added],
        known=known,
        merged=merges,
        sealed=len(to_seal),
    )
    return result, [] if dry_run else changes


def suite_add(
    tasks: str | os.PathLike[str] | Sequence[Task],
    suite: SuitePath = None,
    *,
    source: str | None = None,
    keep_duplicates: bool = False,
    dry_run: bool = False,
    ledger: Location = None,
) -> Added:
    """Add the tasks of a file to the suite, less near-duplicates. `source` is their default."""
    if source not in (None, *SOURCES):
        raise InputError(f"source is {source!r}. Give {', '.join(SOURCES)}.")
    given = read_suite(Path(tasks)) if isinstance(tasks, str | os.PathLike) else tasks
    given = [msgspec.structs.replace(task, source=task.source or source) for task in given]
    files = SuiteFiles(suite_path(Project(), suite), may_be_new=True)
    result, changes = addition(files, given, dry_run, keep_duplicates)
    save(changes)
    return result


def suite_merge(suite: SuitePath = None, *, apply: bool = False, ledger: Location = None) -> Merges:
    """List the suite's near-duplicates. With `apply`, keep the first of each, and move the others
    to the file of retired tasks."""
    files = SuiteFiles(suite_path(Project(), suite))
    found = [merged(files.open, pair) for pair in redundant(files.open).values()]
    if apply and found:
        save(files.changes(remove={each.task_id for each in found}, retire=True))
    moved_to = str(files.retired_path) if apply and found else None
    return Merges(suite=str(files.path), merged=found, moved_to=moved_to)
