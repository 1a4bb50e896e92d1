"""`run`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from evalledger.analysis.report import Report
from evalledger.api.code import GraderLike, as_list, check_takes_one, load_graders
from evalledger.api.progress import progress_bar
from evalledger.api.reporting import report_on
from evalledger.api.rescoring import score_runs
from evalledger.api.settings import FILE_NAME, Location, Project, or_default
from evalledger.graders.rescoring import check_graders
from evalledger.harness import plan as planning
from evalledger.harness.agents import Agent
from evalledger.harness.config import Config
from evalledger.harness.runner import Runner
from evalledger.harness.suites import read_suite
from evalledger.ledger.database import NoLedger
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import RunFinished, ToolMode
from evalledger.ledger.runs import load_run
from evalledger.ledger.verdicts import own_grader


def run(
    suite: str | os.PathLike[str] | None = None,
    agent: str | Callable[..., Any] | None = None,
    graders: GraderLike | Sequence[GraderLike] | None = None,
    *,
    k: int | None = None,
    tools: ToolMode | None = None,
    on_miss: Literal["stop"] = "stop",
    allow_live_writes: bool = False,
    name: str | None = None,
    seed: int | None = None,
    resume: bool = False,
    concurrency: int | None = None,
    retries: int | None = None,
    progress: bool = False,
    ledger: Location = None,
) -> Report:
    """Run every task k times, store the trials, and grade them.

    What is left out comes from evalledger.toml. Nothing is stored if the input is wrong. On
    KeyboardInterrupt the finished trials are kept, for `resume=True`.
    """
    project = Project()
    defaults = project.settings.run
    suite = suite or (defaults.suite and project.path(defaults.suite))
    agent = agent or (defaults.agent and project.code(defaults.agent))
    if not suite or not agent:
        raise InputError(f"Give a SUITE and an --agent, or set them under [run] in {FILE_NAME}.")
    if on_miss != "stop":
        raise InputError(f"on_miss is {on_miss!r}. A miss can only stop its trial.")
    tasks = read_suite(Path(suite))
    references = as_list(or_default(graders, [project.code(g) for g in defaults.graders]))
    loaded_graders, [function] = load_graders(references, agent)
    check_graders(loaded_graders)
    check_takes_one(function, agent, "an agent")
    plan = planning.Plan(
        tasks=tasks,
        config=Config(
            function if isinstance(function, Agent) else Agent(function), project.settings.tools
        ),
        name=name,
        k=or_default(k, defaults.k),
        seed=or_default(seed, defaults.seed),
        tool_mode=or_default(tools, defaults.tools),
        allow_live_writes=allow_live_writes,
        concurrency=or_default(concurrency, defaults.concurrency),
        retries=or_default(retries, defaults.retries),
    )
    try:
        opened = project.open(ledger, create=not plan.needs_recordings)
    except NoLedger:
        raise planning.no_recordings(plan) from None
    with opened as store:
        stored = (planning.resume if resume else planning.start)(store, plan)
        try:
            with progress_bar(progress, "running", stored.started.planned) as advance:
                Runner(store, stored, plan).play(advance)
            scored = (
                score_runs(store, [stored], loaded_graders, progress)[0] if loaded_graders else None
            )
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"Finished trials are kept. Go on with --resume --name {stored.name}."
            )
            raise
        if not stored.finished:
            store.append(RunFinished(run=stored.id))
        return report_on(store, load_run(store, stored.id), scored or own_grader(store, stored))
