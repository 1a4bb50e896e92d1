"""`recordings list`, and the defaults that the `recordings` commands share."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from evalledger.analysis.compare import natural
from evalledger.api.agents import AgentLike, load_agent
from evalledger.api.continuing import code_of, stored_tasks
from evalledger.api.settings import FILE_NAME, Location, Project
from evalledger.api.shelves import Recorded, listing
from evalledger.harness.config import Config
from evalledger.harness.freshness import freshness
from evalledger.harness.suite_files import SuiteFiles
from evalledger.ledger import tables
from evalledger.ledger.database import NoLedger
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run, select_runs, suite_of
from evalledger.ledger.sealing import Seals
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import PinnedTask, Task, pin
from evalledger.replay.library import shelves

Suite = str | os.PathLike[str] | None


class Current(NamedTuple):
    task: Task
    pinned: PinnedTask


def last_recorder(store: Ledger) -> Run | None:
    """The newest run that made recordings and named its agent."""
    runs = select_runs(store, sa.exists().where(tables.recordings.c.run == tables.runs.c.id))
    return next((run for run in runs if run.started.code), None)


def agent_or_default(
    store: Ledger, project: Project, agent: AgentLike | None, run: Run | None
) -> AgentLike | None:
    default = project.settings.run.agent
    agent = agent or (default and project.code(default))
    return agent or (code_of(store, project, run).agent if run else None)


def config_of(store: Ledger, project: Project, agent: AgentLike | None, run: Run | None) -> Config:
    if not (agent := agent_or_default(store, project, agent, run)):
        raise InputError(f"Give an --agent, or set one under [run] in {FILE_NAME}.")
    return load_agent(project, agent).config


def tasks_of(store: Ledger, project: Project, suite: Suite, run: Run | None) -> dict[str, Current]:
    """Less the sealed ones."""
    default, seals = project.settings.run.suite, Seals(store)
    if suite := suite or (default and project.path(default)):
        listed = (Current(task, pin(task, "")) for task in SuiteFiles(Path(suite)).open)
        return {now.task.id: now for now in listed if not seals.covers(now.pinned.task_hash)}
    if run is None:
        raise InputError(f"Give a --suite, or set one under [run] in {FILE_NAME}.")
    pinned = suite_of(store, run)
    tasks, sealed = stored_tasks(store, run), seals.among(run.id, pinned)
    return {name: Current(task, pinned[name]) for name, task in tasks.items() if name not in sealed}


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    tasks: list[Recorded]
    unrecorded: list[str] = []  # Tasks of the suite.
    notes: list[str] = []


def recordings_list(
    agent: AgentLike | None = None, suite: Suite = None, *, ledger: Location = None
) -> Listing:
    """Each task's recordings; with an agent, which are stale; with a suite, which it lacks."""
    project = Project()
    try:
        opened = project.open(ledger)
    except NoLedger:
        return Listing(tasks=[])
    with opened as store:
        run, held, config, notes = last_recorder(store), shelves(store), None, []
        try:
            config = config_of(store, project, agent, run)
        except InputError as error:
            if agent:
                raise
            notes.append(f"Which recordings are stale is unknown. {error}")
        wanted = None
        if suite or project.settings.run.suite:
            tasks = tasks_of(store, project, suite, None).values()
            wanted = {(task.id, pinned.task_hash) for task, pinned in tasks}
        listed = listing(store, held, partial(freshness, config=config) if config else None, wanted)
    unrecorded = sorted((name for name, _ in (wanted or set()) - held.keys()), key=natural)
    return Listing(tasks=listed, unrecorded=unrecorded, notes=notes if held else [])
