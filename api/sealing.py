"""`suite seal` and `suite unseal`, and keeping a ledger in step with a suite's holdout."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from evalledger.analysis.wording import count
from evalledger.api.settings import Location, Project
from evalledger.api.suite_adding import SuitePath, suite_path
from evalledger.harness.holdout import Holdout, hash_of, opened, sealed_path, split, stratum_of
from evalledger.harness.suite_files import SuiteFiles, save
from evalledger.ledger.errors import InputError
from evalledger.ledger.sealing import Seals, seal, seal_events, unseal
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import Task, held_out

DEFAULT_SHARE = 0.2


class Stratum(msgspec.Struct, frozen=True, kw_only=True):
    source: str
    tags: list[str]
    open: int
    sealed: int


class Sealing(msgspec.Struct, frozen=True, kw_only=True):
    suite: str
    sealed_file: str
    dry_run: bool
    moved: int  # By this call.
    open: int
    sealed: int
    strata: list[Stratum]


class Unsealing(msgspec.Struct, frozen=True, kw_only=True):
    suite: str
    unsealed: list[str]


def keep_in_step(store: Ledger, holdout: Holdout) -> None:
    """The files travel with the code, so a ledger learns from them what happened elsewhere."""
    sealed = set(map(hash_of, holdout.tasks))
    if holdout.unsealed:
        unsealed = filter(Seals(store).covers, holdout.unsealed - sealed)
        unseal(store, list(unsealed), "The suite's files say that they were unsealed.")
    if sealed:
        seal(store, sealed)


def less_the_sealed(store: Ledger, tasks: list[Task]) -> list[Task]:
    """A suite from before the sealing, as on an older branch, still has them."""
    if not seal_events(store):
        return tasks
    seals = Seals(store)
    kept = [task for task in tasks if not seals.covers(hash_of(task))]
    if len(kept) < len(tasks):
        problem = (
            f"The holdout has {count(len(tasks) - len(kept), 'task')} of this suite, so they are "
            "left out. To take them back: `evalledger suite unseal --reason REASON`."
        )
        if not kept:
            raise InputError(problem)
        print(problem, file=sys.stderr)
    return kept


def _strata(kept: Sequence[Task], sealed: Sequence[Task]) -> list[Stratum]:
    sides = [Counter(map(stratum_of, side)) for side in (kept, sealed)]
    return [
        Stratum(source=key[0], tags=list(key[1:]), open=sides[0][key], sealed=sides[1][key])
        for key in sorted(sides[0] + sides[1])
    ]


def suite_seal(
    suite: SuitePath = None,
    *,
    share: float | None = None,
    seed: int = 0,
    dry_run: bool = False,
    ledger: Location = None,
) -> Sealing:
    """Move a share of the tasks that no earlier split has seen, and any that are tagged holdout,
    to the sealed file. The share is by default what it was last time, or else a fifth."""
    if share is not None and not 0 <= share < 1:
        raise InputError(f"share is {share}. Give a fraction below 1: 0.2 is a fifth.")
    project = Project()
    files = SuiteFiles(suite_path(project, suite))
    before = files.holdout
    share = (before.share or DEFAULT_SHARE) if share is None else share
    chosen = [*files.tagged, *split(files.open, replace(before, tasks=files.sealed), share, seed)]
    sealed = [*before.tasks, *map(held_out, chosen)]
    if not sealed:
        raise InputError(
            "No task can be sealed: too few are new, or they are critical, tagged smoke or live, "
            "or in clusters far larger than the share. Add tasks, or raise --share."
        )
    names = {task.id for task in sealed}
    kept = [task for task in files.open if task.id not in names]
    unsealed = before.unsealed - set(map(hash_of, chosen))
    seen = {task.id for task in kept} if share else before.passed_over - names
    after = Holdout(sealed, seen, unsealed, share or before.share)
    changes = files.changes(remove=names, holdout=after)
    if not dry_run:
        with project.open(ledger, create=True) as store:
            keep_in_step(store, after)
        save(changes)
    return Sealing(
        suite=str(files.path),
        sealed_file=str(sealed_path(files.path)),
        dry_run=dry_run,
        moved=len(chosen),
        open=len(kept),
        sealed=len(sealed),
        strata=_strata(kept, sealed),
    )


def suite_unseal(reason: str, suite: SuitePath = None, *, ledger: Location = None) -> Unsealing:
    """Give up the holdout: its tasks go back into the suite, and their traces can be read."""
    if not reason.strip():
        raise InputError("Unsealing needs a reason. Give it with --reason.")
    project = Project()
    files = SuiteFiles(suite_path(project, suite))
    with project.open(ledger, create=True) as store:
        seals = Seals(store)
        tasks = [*files.sealed, *(task for task in files.open if seals.covers(hash_of(task)))]
        if not tasks:
            raise InputError.at(files.path, None, "It has no sealed task. See `suite seal`.")
        back, hashes = [opened(task) for task in files.sealed], set(map(hash_of, tasks))
        names, before = {task.id for task in back}, files.holdout
        seen = before.passed_over | {task.id for task in tasks}
        after = Holdout([], seen, before.unsealed | hashes, before.share)
        changes = files.changes(back, names, holdout=after, returning=True)
        unseal(store, hashes, reason.strip())
        save(changes)
    return Unsealing(suite=str(files.path), unsealed=[task.id for task in tasks])
