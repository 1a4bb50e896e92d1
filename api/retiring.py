"""`suite retire`."""

from collections.abc import Sequence

import msgspec

from evalledger.analysis.saturation import FEWEST_VERSIONS, saturation
from evalledger.analysis.wording import count
from evalledger.api.attempts import is_void
from evalledger.api.choosing import GraderChoice, named_grader, not_scored
from evalledger.api.code import as_list
from evalledger.api.settings import Location, Project
from evalledger.api.suite_adding import SuitePath, suite_path
from evalledger.harness.suite_files import SuiteFiles, save
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import NOT_SAMPLED, Run, find_run, select_runs, suite_of
from evalledger.ledger.scores import GraderRef, is_alias
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import PinnedTask, is_needed, pin
from evalledger.ledger.verdicts import graders_of, has_scored, scores_of


class Retirement(msgspec.Struct, frozen=True, kw_only=True):
    grader: str
    grader_version: str
    versions: int
    runs: list[str]
    tasks: int
    solved: list[str]  # In every trial of every version: those to retire.
    kept: list[str]  # Solved too, but critical, adversarial, or tagged smoke or live.
    unsolved: list[str]  # In no trial of any.
    too_new: list[str]
    moved_to: str | None  # None in a preview.


def _recent(store: Ledger, tasks: dict[str, PinnedTask] | None, last: int) -> list[Run]:
    """Newest first: the runs of these tasks since before the `last` versions came."""
    found, versions = [], set[str]()
    for run in select_runs(store, NOT_SAMPLED):
        if not run.finished or run.started.tier != "full" or is_void(store, run):
            continue
        own = suite_of(store, run)
        tasks = tasks or own
        if any(name in own and own[name].task_hash == t.task_hash for name, t in tasks.items()):
            versions.add(run.config_hash or run.id)
            if len(versions) > last:
                break
            found.append(run)
    return found


def _grader(store: Ledger, choice: GraderChoice, newest: Run) -> GraderRef:
    if choice is not None:
        return named_grader(store, choice, newest)
    for grader in reversed(graders_of(store, newest, headline=True)):
        return grader
    raise not_scored(store, None, newest)


def suite_retire(
    runs: str | Sequence[str] = (),
    suite: SuitePath = None,
    grader: GraderChoice = None,
    *,
    last: int = 5,
    apply: bool = False,
    ledger: Location = None,
) -> Retirement:
    """The tasks that every recent version of the agent solves, and those that none does. With
    `apply`, the former move to the file of retired tasks."""
    if last < FEWEST_VERSIONS:
        raise InputError(f"--last is {last}. Give at least {FEWEST_VERSIONS} versions.")
    project = Project()
    has_file = apply or suite or (project.settings.run.suite and not runs)
    files = SuiteFiles(suite_path(project, suite)) if has_file else None
    tasks = {task.id: pin(task, "") for task in files.open} if files else None
    with project.open(ledger) as store:
        named = sorted((find_run(store, name) for name in as_list(runs)), key=lambda run: -run.at)
        if not (found := named or _recent(store, tasks, last)):
            raise InputError("No finished run has these tasks. Make one with `evalledger run`.")
        ref = _grader(store, grader, found[0])
        if unscored := [run for run in found if not has_scored(store, ref, run)]:
            raise not_scored(store, ref, *unscored)
        every = {run.id: scores_of(store, run, ref) for run in found}
    versions: dict[str, list[str]] = {}
    for run in found:
        versions.setdefault(run.config_hash or run.id, []).append(run.id)
    if len(versions) < FEWEST_VERSIONS:
        raise InputError(
            f"These runs are of {count(len(versions), 'version')} of the agent, and it takes "
            f"{FEWEST_VERSIONS} to call a task solved for good. Come back after more changes."
        )
    tasks = tasks or {name: t for name, t in every[found[0].id].tasks.items() if not is_alias(name)}
    result = saturation([[every[run] for run in ids] for ids in versions.values()], tasks)
    guards = {t.id for t in files.open if t.source == "adversarial"} if files else set()
    guards.update(name for name, task in tasks.items() if is_needed(task))
    solved = [name for name in result.solved if name not in guards]
    if files and apply and solved:
        save(files.changes(remove=set(solved), retire=True))
    return Retirement(
        grader=ref.name,
        grader_version=ref.version,
        versions=len(versions),
        runs=[run.name for run in found],
        tasks=len(tasks),
        solved=solved,
        kept=[name for name in result.solved if name in guards],
        unsolved=result.unsolved,
        too_new=result.too_new,
        moved_to=str(files.retired_path) if files and apply and solved else None,
    )
