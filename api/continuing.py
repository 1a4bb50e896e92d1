"""`continue`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from evalledger.analysis.report import Report
from evalledger.api.agents import AgentLike
from evalledger.api.attempts import runs_of_config, unreported
from evalledger.api.code import GraderLike
from evalledger.api.playing import grade_run, plan_run, unseen
from evalledger.api.progress import progress_bar
from evalledger.api.remotes import Remote, ledger_and_remote
from evalledger.api.reporting import report_on
from evalledger.api.reusing import config_hash_of
from evalledger.api.settings import Location, Project, or_default
from evalledger.executors.choice import Executor
from evalledger.harness.config import SandboxKind
from evalledger.harness.plan import Code, Plan, changes
from evalledger.harness.runner import Runner
from evalledger.harness.trials import Job, Unreplayable, trial_seed
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run, cause_of, find_run, load_run, suite_of, trials_of
from evalledger.ledger.scores import TrialRow, alias
from evalledger.ledger.sealing import Seals
from evalledger.ledger.secrets import reveal, scrubber
from evalledger.ledger.steps import Transcript
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import Task
from evalledger.ledger.values import loads, loads_packed
from evalledger.ledger.verdicts import own_grader
from evalledger.replay.retrace import ANEW, obstacle


class Left(msgspec.Struct, frozen=True, kw_only=True):
    task_id: str
    index: int
    why: str


class Continued(Report, frozen=True, kw_only=True):
    """The run's report, once `continued` of its trials have been taken to their end."""

    continued: int
    left: list[Left]  # Those that are still unreplayable.


def _is_the_projects(project: Project, reference: str) -> bool:
    """A ledger may be someone else's, so what it names is loaded only from this project."""
    place = reference.rpartition(":")[0]
    if place.endswith(".py"):
        return (project.home / place).resolve().is_relative_to(project.home.resolve())
    module = Path(*place.split("."))
    folders = (project.home, project.home / "src", Path.cwd())
    return place == "evalledger" or any(
        (folder / module).with_suffix(".py").is_file()
        or (folder / module / "__init__.py").is_file()
        for folder in folders
    )


def code_of(store: Ledger, project: Project, run: Run) -> Code:
    """The agent and the graders as the run named them, or else as evalledger.toml does."""
    code = store.load(run.started.code, Code) if run.started.code else Code()
    defaults = project.settings.run
    agent, graders = defaults.agent, defaults.graders
    if code.agent and _is_the_projects(project, code.agent):
        agent = code.agent
    if code.graders is not None and all(_is_the_projects(project, g) for g in code.graders):
        graders = code.graders
    return Code(
        agent and project.code(agent),
        [project.code(grader) for grader in graders],
        code.sandbox or defaults.sandbox,
    )


def stored_tasks(store: Ledger, run: Run) -> dict[str, Task]:
    pinned, known = suite_of(store, run), scrubber().values
    payloads = store.payloads([task.blob for task in pinned.values()])
    tasks = zip(pinned, (loads(reveal(data, known), Task) for data in payloads), strict=True)
    return {name: msgspec.structs.replace(t, id=name) for name, t in tasks}  # Even if erased.


def missed_in(store: Ledger, run: Run) -> list[TrialRow]:
    missed = (trial for trial in trials_of(store, run) if trial.outcome == "unreplayable")
    return sorted(missed, key=lambda trial: (trial.task_id, trial.index))


def _transcript_of(store: Ledger, trial: TrialRow) -> Transcript:
    assert trial.transcript
    return loads_packed(next(store.payloads([trial.transcript])), Transcript)


def why_not_continue(store: Ledger, run: Run) -> list[str]:
    """A note, if `continue` is sure to leave the run's first miss as it is."""
    causes = (obstacle(_transcript_of(store, trial)) for trial in missed_in(store, run)[:1])
    return [f"`continue` cannot take the first miss on: {why} {ANEW}" for why in causes if why]


def _newest(
    store: Ledger,
    project: Project,
    agent: AgentLike | None,
    sandbox: SandboxKind | None,
    team: Remote,
) -> Run:
    plan, _ = plan_run(
        project, [], agent, [], tools="replay", on_miss="stop", sandbox=sandbox, executor="inline"
    )
    team.fetch_attempts(plan)
    for run in runs_of_config(store, plan.config.code_hash, config_hash_of(store, plan)):
        if run.finished or not unreported(store, run):
            return run
    raise InputError("This agent has no run to continue. Name one, from `evalledger runs`.")


def take_on(
    store: Ledger, run: Run, like: Plan, progress: bool
) -> tuple[dict[str, str], str | None]:
    """Continue a run's unreplayable trials with the agent and the limits of `like`. Returns why
    some cannot be, by trial, and why the rest were left for later, if they were."""
    k, seed = run.started.k, run.started.seed
    assert k is not None and seed is not None
    tasks, pinned = stored_tasks(store, run), suite_of(store, run)
    plan = replace(
        like, tasks=list(tasks.values()), k=k, seed=seed, tool_mode="replay", on_miss="live"
    )
    if changed := [what for what in changes(store, run, plan) if what.startswith("agent")]:
        raise InputError(
            f"Run {run.name} cannot be continued, because its {changed[0]} has changed. "
            f"Check out the code that made it. Otherwise: {ANEW}"
        )
    missed, runner = missed_in(store, run), Runner(store, run, plan)
    obstacles: dict[str, str] = {}

    def jobs() -> Iterator[Job]:
        for trial in missed:
            transcript = _transcript_of(store, trial)
            why = obstacle(transcript)
            if (trial.task_id, trial.index) in runner.wrote:
                why = "it has made a live write, which must not repeat."
            if why:
                obstacles[trial.id] = f"It cannot be continued: {why} {ANEW}"
                continue
            task, stored = trial.task_id, Unreplayable(trial.id, transcript, trial.latency_ms)
            own_seed = trial_seed(seed, task, trial.index)
            yield Job(tasks[task], pinned[task], trial.index, own_seed, stored)

    has_sealed = not Seals(store).in_run(run.id).isdisjoint(t.task_id for t in missed)
    with unseen(plan, has_sealed), progress_bar(progress, "continuing", len(missed)) as advance:
        runner.play(jobs(), len(missed), advance)
    return obstacles, runner.stopped


def continue_run(
    run: str | None = None,
    agent: AgentLike | None = None,
    graders: GraderLike | Sequence[GraderLike] | None = None,
    *,
    allow_live_writes: bool = False,
    concurrency: int | None = None,
    retries: int | None = None,
    max_cost: float | None = None,
    sandbox: SandboxKind | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    remote: Location = None,
    ledger: Location = None,
) -> Continued:
    """Take a run's unreplayable trials on from their misses, with live tools.

    Each is given its own stored model replies up to the miss, so it stays the same trial. The agent
    and the graders are those that the run named, unless others are given. With no `run`, it is the
    newest of the working tree's agent.
    """
    project = Project()
    with ledger_and_remote(project, ledger, remote) as (store, team):
        if run:
            team.fetch_run(run)
        found = find_run(store, run) if run else _newest(store, project, agent, sandbox, team)
        named, missed = code_of(store, project, found), missed_in(store, found)
        if run and found.started.tool_mode != "replay":
            raise InputError(f"Run {found.name} did not replay its tools, so it has no misses.")
        if not (agent := agent or named.agent):
            raise InputError(f"Give the agent of run {found.name} with --agent.")
        plan, loaded = plan_run(
            project,
            list(stored_tasks(store, found).values()),
            agent,
            or_default(graders, named.graders),
            tools="replay",
            on_miss="live",
            allow_live_writes=allow_live_writes,
            concurrency=concurrency,
            retries=retries,
            max_cost=max_cost,
            sandbox=sandbox or named.sandbox,
            executor=executor,
        )
        if missed:
            team.register(found)
        obstacles, stopped = take_on(store, found, plan, progress)
        scored = grade_run(store, found, plan, loaded, progress)
        report = report_on(store, load_run(store, found.id), scored or own_grader(store, found))
        untouched = {trial.id for trial in missed}
        later = stopped or "A provider or the environment broke. Try again."
        left = [
            Left(
                task_id=trial.task_id,
                index=trial.index,
                why=obstacles.get(trial.id)
                or (later if trial.id in untouched else cause_of(store, trial.id) or ""),
            )
            for trial in missed_in(store, found)
        ]
        sealed = Seals(store).in_run(found.id)
        left = [
            Left(task_id=alias(t.task_id), index=t.index, why="Sealed.")
            if t.task_id in sealed
            else t
            for t in left
        ]
    notes = [*report.notes, *team.notes, *team.refusal("these trials are only in this ledger.")]
    fields = msgspec.structs.asdict(msgspec.structs.replace(report, stopped=stopped, notes=notes))
    return Continued(**fields, continued=len(missed) - len(left), left=left)
