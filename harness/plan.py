"""What a run will do, checked before anything is stored; and starting or resuming it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, get_args

from evalledger.analysis.policy import Policy
from evalledger.analysis.wording import some
from evalledger.executors.choice import Execution, Executor
from evalledger.harness.config import Config, SandboxKind
from evalledger.harness.holdout import Holdout
from evalledger.harness.inheriting import inherit
from evalledger.harness.muting import surroundings
from evalledger.harness.shared_world import refuse_live_write
from evalledger.ledger import tables
from evalledger.ledger.definitions import Definition, Part
from evalledger.ledger.erasure import erased_tasks
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import (
    LiveWriteBegan,
    OnMiss,
    PolicySet,
    RunStarted,
    Tier,
    ToolMode,
    TrialEnded,
)
from evalledger.ledger.runs import (
    Run,
    check_name,
    load_run,
    of_run,
    pin_suite,
    run_named,
    select_runs,
)
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import PinnedTask, Task, pin, suite_version
from evalledger.ledger.values import Record
from evalledger.replay.library import available
from evalledger.replay.network import Network

LIMITS = {"k": (1, 10_000), "concurrency": (1, 4096), "retries": (0, 20), "seed": (0, 2**63 - 1)}


class Code(Record, frozen=True):
    """How a run's code was named, relative to the project. None where it was given as objects."""

    agent: str | None = None
    graders: list[str] | None = None
    sandbox: SandboxKind | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    tasks: list[Task]
    config: Config
    name: str | None
    k: int
    seed: int
    tool_mode: ToolMode
    on_miss: OnMiss
    allow_live_writes: bool
    concurrency: int
    network: Network
    code: Code
    policy: Policy | None = None
    tier: Tier = "full"
    holdout: Holdout = field(default_factory=Holdout)  # The suite's, none of which is in `tasks`.
    executor: Executor = "inline"
    # The agent as it was given, and what makes its config of that on another machine.
    origin: tuple[Any, Callable[[Any], Config]] | None = None

    def __post_init__(self) -> None:
        for setting, (low, high) in LIMITS.items():
            value = getattr(self.network if setting == "retries" else self, setting)
            if not isinstance(value, int) or not low <= value <= high:
                raise InputError(
                    f"{setting} is {value!r}. Give a whole number from {low} to {high}."
                )
        if self.tool_mode not in get_args(ToolMode):
            raise InputError(f"tools is {self.tool_mode!r}. Give replay, record or live.")
        if self.on_miss not in get_args(OnMiss):
            raise InputError(f"on_miss is {self.on_miss!r}. Give stop or live.")
        if self.name is not None:
            check_name(self.name)
        writes = [name for name, r in self.config.toolbox.rules.items() if r.effect == "write"]
        may_write = self.allow_live_writes or self.config.agent.environment
        if writes and self.may_go_live and not may_write:
            raise refuse_live_write(writes)
        if (execution := self.execution).is_chosen and self.shares_a_world:
            raise execution.refusal(
                "the trials write to one world, so they take turns, and none may be played twice. "
                "Give the agent an @environment(isolated=True), or leave out --executor."
            )
        if execution.is_chosen and self.network.budget:
            raise execution.refusal("one process must count towards --max-cost. Leave one out.")

    @property
    def execution(self) -> Execution:
        return Execution(self.executor, self.concurrency, surroundings())

    @property
    def only_computes(self) -> bool:
        """As far as its settings show, the agent neither acts on the world nor pays for a model."""
        agent = self.config.agent
        acts = self.may_go_live and (agent.environment or self.allow_live_writes)
        return not (acts or self.network.budget or agent.servers or self.config.uses_litellm)

    @cached_property
    def may_go_live(self) -> bool:
        return self.tool_mode != "replay" or self.on_miss == "live"

    @property
    def shares_a_world(self) -> bool:
        world = self.config.agent.environment
        return self.may_go_live and (not world.isolated if world else self.allow_live_writes)

    @property
    def never_resets(self) -> bool:
        return self.shares_a_world and not self.config.agent.environment

    @property
    def needs_recordings(self) -> bool:
        rules = self.config.toolbox.rules.values()
        return not self.may_go_live and any(r.effect != "local" for r in rules)


def no_recordings(plan: Plan) -> InputError:
    writes = any(rules.effect == "write" for rules in plan.config.toolbox.rules.values())
    writes = writes and not plan.config.agent.environment
    return InputError(
        "There is no recording of these tasks to replay. Make one by running the same command with "
        f"--tools record{' --allow-live-writes' * writes}, which calls the tools for real."
        + " An agent with an environment= that resets what they write needs no such flag."
        * writes
    )


def _did_anything(ledger: Ledger, run: Run) -> bool:
    """A run that was refused at its first call does not use up its name."""
    return any(ledger.events(of_run(run.id, TrialEnded, LiveWriteBegan)))


def refuse_erased(ledger: Ledger, tasks: list[PinnedTask]) -> None:
    erased = erased_tasks(ledger)
    if names := [task.id for task in tasks if (task.id, task.task_hash) in erased]:
        raise InputError(
            f"The suite has tasks that were erased: {some(names)}. Take them out of it, or replace "
            "what had to go."
        )


def start(ledger: Ledger, plan: Plan, parent: Run | None = None) -> Run:
    name = plan.name or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(4).hex()}"
    earlier = run_named(ledger, name)
    if earlier and (earlier.finished or _did_anything(ledger, earlier)):
        way_on = "" if earlier.finished else ", or finish that run with --resume"
        raise InputError(f"A run is already named {name!r}. Choose another --name{way_on}.")
    plan.config.recall_files(ledger)
    definition = plan.config.code.definition()
    with ledger.write() as batch:
        tasks = pin_suite(batch, plan.tasks)
        refuse_erased(ledger, tasks)
        tapes = available(ledger, tasks) if plan.tool_mode == "replay" else []
        if plan.needs_recordings and not tapes:
            raise no_recordings(plan)
        run_id = batch.add(
            RunStarted(
                name=name,
                suite_version=suite_version(tasks),
                suite=batch.put(tasks),
                planned=len(tasks) * plan.k,
                k=plan.k,
                seed=plan.seed,
                tool_mode=plan.tool_mode,
                config_hash=definition.hash,
                code_hash=plan.config.code_hash,
                config=batch.put(definition),
                tools=batch.put(plan.config.toolbox.schemas),
                recordings=batch.put(tapes) if tapes else None,
                on_miss=plan.on_miss if plan.tool_mode == "replay" else "stop",
                code=batch.put(plan.code),
                tier=plan.tier,
                inherits=parent.id if parent else None,
                declared=plan.config.toolbox.declared_hash,
            )
        )
        if parent:
            inherit(ledger, batch, parent, run_id, tasks)
        if plan.policy:
            batch.add(PolicySet(run=run_id, policy=batch.put(plan.policy)))
    return load_run(ledger, run_id)


def changes(ledger: Ledger, run: Run, plan: Plan) -> list[str]:
    started = run.started
    if run.config:
        plan.config.code.recall([ledger.load(run.config, Definition)])
    now = plan.config.code.definition()
    then = ledger.load(run.config, Definition).parts if run.config else {}
    edited = [
        name for name, part in now.parts.items() if then.get(name, Part("")).hash != part.hash
    ]
    settings: dict[str, tuple[Any, Any]] = {
        "suite": (started.suite_version, suite_version([pin(task, "") for task in plan.tasks])),
        f"agent ({', '.join(edited[:3]) or 'a file'})": (run.config_hash, now.hash),
        "k": (started.k, plan.k),
        "seed": (started.seed, plan.seed),
        "tool mode": (started.tool_mode, plan.tool_mode),
    }
    return [name for name, (old, new) in settings.items() if old != new]


def resume(ledger: Ledger, plan: Plan) -> Run:
    """The run of this name, or without one the latest run of this agent's code. A named run that
    was stopped before it could store anything starts now."""
    if plan.name is not None:
        run = run_named(ledger, plan.name)
        if run is None:
            return start(ledger, plan)
    elif not (
        run := next(select_runs(ledger, tables.runs.c.code_hash == plan.config.code_hash), None)
    ):
        raise InputError("This agent has no run to resume. Leave out --resume, or give --name.")
    if changed := changes(ledger, run, plan):
        raise InputError(
            f"Run {run.name} cannot be resumed, because its {' and '.join(changed)} would change. "
            "Put that back, or start a new run under another --name. What is no input of the agent "
            "belongs in its outside=[...]."
        )
    return run
