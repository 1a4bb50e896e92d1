"""`suite list` and `suite diff`."""

import os
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from evalledger.analysis.changes import Change, task_changes
from evalledger.analysis.compare import natural
from evalledger.api.settings import Location, Project
from evalledger.api.suite_adding import SuitePath, suite_path
from evalledger.harness.suite_files import SuiteFiles
from evalledger.ledger.database import NoLedger
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import (
    MIN_PREFIX,
    NOT_SAMPLED,
    Run,
    find_run,
    select_runs,
    suite_of,
    timestamp,
)
from evalledger.ledger.sealing import Seals
from evalledger.ledger.secrets import scrubber
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import Task, pin, source_of, suite_version
from evalledger.ledger.values import decode, dumps, loads


class Version(msgspec.Struct, frozen=True, kw_only=True):
    suite_version: str
    file: str | None  # The suite file, if it has this version now.
    tasks: int
    sealed: int  # Of the tasks, or for a file beside them.
    sources: dict[str, int]  # Of the open tasks.
    runs: list[str]  # Newest first.
    first_run: str | None
    last_run: str | None


class TaskLine(msgspec.Struct, frozen=True):
    id: str
    source: str
    cluster: str | None
    tags: list[str]
    critical: bool
    input: object


class Versions(msgspec.Struct, frozen=True, kw_only=True):
    versions: list[Version]
    tasks: list[TaskLine] | None  # The open ones, where one version was asked for.


class SuiteDiff(msgspec.Struct, frozen=True, kw_only=True):
    a: str
    b: str
    version_a: str
    version_b: str
    added: list[str]
    removed: list[str]
    changed: dict[str, list[str]]  # The fields, by task.
    changes: list[Change]
    unchanged: int
    sealed_a: int
    sealed_b: int


class _Suite(NamedTuple):
    name: str
    version: str
    tasks: dict[str, Task]  # The open ones, with stand-ins for credentials.
    sealed: set[str]  # Ids.


class _Finder:
    """It opens the ledger only if there is one."""

    def __init__(self, stack: ExitStack, project: Project, ledger: Location) -> None:
        self.store: Ledger | None = None
        self.runs: dict[str, list[Run]] = defaultdict(list)  # By suite version.
        self._read: dict[str, Task] = {}  # By blob: versions share most of their tasks.
        try:
            self.store = stack.enter_context(project.open(ledger))
        except NoLedger:
            return
        for run in select_runs(self.store, NOT_SAMPLED):
            self.runs[run.started.suite_version] += [run]

    def stored(self, run: Run) -> _Suite:
        assert self.store
        pinned = suite_of(self.store, run)
        sealed = Seals(self.store).among(run.id, pinned)
        blobs = {name: task.blob for name, task in pinned.items() if name not in sealed}
        unread = [blob for blob in blobs.values() if blob not in self._read]
        self._read.update(
            zip(unread, (loads(d, Task) for d in self.store.payloads(unread)), strict=True)
        )
        # What stands in for an erased task has no id of its own.
        tasks = {name: msgspec.structs.replace(self._read[b], id=name) for name, b in blobs.items()}
        return _Suite(f"run {run.name}", run.started.suite_version, tasks, sealed)

    def file(self, path: Path) -> _Suite:
        files, scrub = SuiteFiles(path), scrubber().scrub
        pinned, sealed = [pin(task, "") for task in files.open], {t.id for t in files.sealed}
        if seals := self.store and Seals(self.store):
            sealed.update(task.id for task in pinned if seals.covers(task.task_hash))
        tasks = {t.id: loads(scrub(dumps(t)), Task) for t in files.open if t.id not in sealed}
        version = suite_version([task for task in pinned if task.id in tasks])
        return _Suite(str(path), version, tasks, sealed)

    def find(self, name: str | os.PathLike[str]) -> _Suite:
        if not isinstance(name, str) or Path(name).is_file() or self.store is None:
            return self.file(Path(name))
        try:
            return self.stored(find_run(self.store, name))
        except InputError:
            found = [v for v in self.runs if v.startswith(name) and len(name) >= MIN_PREFIX]
        if len(found) != 1:
            raise InputError(
                f"{name!r} is no file, no run, and not the start of one suite version. See "
                "`evalledger suite list`."
            )
        return self.stored(self.runs[found[0]][0])

    def described(self, suite: _Suite, is_file: bool) -> Version:
        runs = self.runs.get(suite.version, [])
        return Version(
            suite_version=suite.version,
            file=suite.name if is_file else None,
            tasks=len(suite.tasks) + (0 if is_file else len(suite.sealed)),
            sealed=len(suite.sealed),
            sources=dict(Counter(map(source_of, suite.tasks.values()))),
            runs=[run.name for run in runs],
            first_run=timestamp(runs[-1].at) if runs else None,
            last_run=timestamp(runs[0].at) if runs else None,
        )


def suite_list(version: SuitePath = None, *, ledger: Location = None) -> Versions:
    """The suite file's version, and each that a run has had, newest first. Or the tasks of one,
    named by a file, a run or the start of its hash."""
    project = Project()
    with ExitStack() as stack:
        finder = _Finder(stack, project, ledger)
        if version is not None:
            suite = finder.find(version)
            lines = [
                TaskLine(t.id, source_of(t), t.cluster, t.tags, t.critical, t.input)
                for t in suite.tasks.values()
            ]
            return Versions(
                versions=[finder.described(suite, Path(version).is_file())], tasks=lines
            )
        own = [finder.file(suite_path(project, None))] if project.settings.run.suite else []
        others = (runs for v, runs in finder.runs.items() if not own or v != own[0].version)
        found = [finder.described(suite, True) for suite in own]
        found += [finder.described(finder.stored(runs[0]), False) for runs in others]
    return Versions(versions=found, tasks=None)


def suite_diff(a: SuitePath = None, b: SuitePath = None, *, ledger: Location = None) -> SuiteDiff:
    """What changed from A to B, each a file, a run or the start of a version's hash. B is by
    default the suite file, and A what the latest full run had."""
    project = Project()
    with ExitStack() as stack:
        finder = _Finder(stack, project, ledger)
        if a is None and b is None and not project.settings.run.suite:
            raise InputError("Name the two versions: each a file, a run or a version's hash.")
        new = finder.find(suite_path(project, None) if b is None else b)
        runs = chain.from_iterable(finder.runs.values())
        full = (run for run in runs if run.started.tier == "full" and run.config_hash)
        latest = max(full, key=lambda run: run.at, default=None)
        if a is None and latest is None:
            raise InputError("The suite has never been run. Name the file to compare it with.")
        old = finder.stored(latest) if a is None and latest else finder.find(a or "")
    hidden = old.sealed | new.sealed
    before, after = (side.tasks.keys() - hidden for side in (old, new))
    found = {
        name: task_changes(*(decode(dumps(side.tasks[name])) for side in (old, new)))
        for name in sorted(before & after, key=natural)
    }
    return SuiteDiff(
        a=old.name,
        b=new.name,
        version_a=old.version,
        version_b=new.version,
        added=sorted(after - before, key=natural),
        removed=sorted(before - after, key=natural),
        changed={name: list(fields) for name, fields in found.items() if fields},
        changes=[change for fields in found.values() for change in fields.values()],
        unchanged=sum(not fields for fields in found.values()),
        sealed_a=len(old.sealed),
        sealed_b=len(new.sealed),
    )
