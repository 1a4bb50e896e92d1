"""`run`."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from evalledger.analysis.report import Report
from evalledger.api.agents import AgentLike, load_agent, network_of
from evalledger.api.code import GraderLike, as_list
from evalledger.api.progress import progress_bar
from evalledger.api.reporting import report_on
from evalledger.api.rescoring import score_runs
from evalledger.api.settings import FILE_NAME, Location, Project, or_default
from evalledger.harness import plan as planning
from evalledger.harness.config import SandboxKind
from evalledger.harness.runner import Runner
from evalledger.harness.suites import read_suite
from evalledger.ledger.database import NoLedger
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import OnMiss, RunFinished, ToolMode
from evalledger.ledger.runs import load_run
from evalledger.ledger.verdicts import own_grader


def run(
    suite: str | os.PathLike[str] | None = None,
    agent: AgentLike | None = None,
    graders: GraderLike | Sequence[GraderLike] | None = None,
    *,
    k: int | None = None,
    tools: ToolMode | None = None,
    on_miss: OnMiss | None = None,
    allow_live_writes: bool = False,
    name: str | None = None,
    seed: int | None = None,
    resume: bool = False,
    concurrency: int | None = None,
    retries: int | None = None,
    max_cost: float | None = None,
    sandbox: SandboxKind | None = None,
    progress: bool = False,
    ledger: Location = None,
) -> Report:
    """Run every task k times, store the trials, and grade them.

    What is left out comes from evalledger.toml. Nothing is stored if the input is wrong. On
    KeyboardInterrupt the finished trials are kept, for `resume=True`. So they are at `max_cost`, in
    dollars, where the report says why it `stopped`.
    """
    project = Project()
    defaults = project.settings.run
    suite = suite or (defaults.suite and project.path(defaults.suite))
    agent = agent or (defaults.agent and project.code(defaults.agent))
    if not suite or not agent:
        raise InputError(f"Give a SUITE and an --agent, or set them under [run] in {FILE_NAME}.")
    tasks = read_suite(Path(suite))
    references = as_list(or_default(graders, [project.code(g) for g in defaults.graders]))
    loaded = load_agent(project, agent, references, sandbox or defaults.sandbox)
    loaded.config.keep_out_of_sandbox([Path(suite)])
    plan = planning.Plan(
        tasks=tasks,
        config=loaded.config,
        name=name,
        k=or_default(k, defaults.k),
        seed=or_default(seed, defaults.seed),
        tool_mode=or_default(tools, defaults.tools),
        on_miss=or_default(on_miss, defaults.on_miss),
        allow_live_writes=allow_live_writes,
        concurrency=or_default(concurrency, defaults.concurrency),
        network=network_of(project, retries, max_cost),
        code=loaded.code,
    )
    try:
        opened = project.open(ledger, create=not plan.needs_recordings)
    except NoLedger:
        raise planning.no_recordings(plan) from None
    with opened as store:
        stored = (planning.resume if resume else planning.start)(store, plan)
        runner, planned = Runner(store, stored, plan), stored.started.planned
        way_on = f"Finished trials are kept. Go on with --resume --name {stored.name}."
        try:
            with progress_bar(progress, "running", planned) as advance:
                advance(len(runner.done))
                runner.play(runner.remaining(), planned - len(runner.done), advance)
            scored = (
                score_runs(store, [stored], loaded.graders, progress)[0] if loaded.graders else None
            )
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(way_on)
            raise
        if not stored.finished and not runner.stopped:
            store.append(RunFinished(run=stored.id))
        report = report_on(store, load_run(store, stored.id), scored or own_grader(store, stored))
        return msgspec.structs.replace(
            report, stopped=runner.stopped and f"{runner.stopped} {way_on}"
        )
