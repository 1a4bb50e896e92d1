"""What a run will do, checked before anything is stored; and starting or resuming it."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, get_args

from evalledger.harness.config import Config
from evalledger.harness.world import refuse_live_write
from evalledger.ledger import tables
from evalledger.ledger.definitions import Definition, Part
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import RunStarted, ToolMode
from evalledger.ledger.runs import Run, check_name, load_run, pin_suite, run_named, select_runs
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import Task, pin, suite_version
from evalledger.replay.library import available

LIMITS = {"k": (1, 10_000), "concurrency": (1, 4096), "retries": (0, 20), "seed": (0, 2**63 - 1)}


@dataclass(frozen=True, kw_only=True)
class Plan:
    tasks: list[Task]
    config: Config
    name: str | None
    k: int
    seed: int
    tool_mode: ToolMode
    allow_live_writes: bool
    concurrency: int
    retries: int

    def __post_init__(self) -> None:
        for setting, (low, high) in LIMITS.items():
            value = getattr(self, setting)
            if not isinstance(value, int) or not low <= value <= high:
                raise InputError(
                    f"{setting} is {value!r}. Give a whole number from {low} to {high}."
                )
        if self.tool_mode not in get_args(ToolMode):
            raise InputError(f"tools is {self.tool_mode!r}. Give replay, record or live.")
        if self.name is not None:
            check_name(self.name)
        writes = [name for name, r in self.config.toolbox.rules.items() if r.effect == "write"]
        if writes and self.tool_mode != "replay" and not self.allow_live_writes:
            raise refuse_live_write(writes)

    @property
    def needs_recordings(self) -> bool:
        rules = self.config.toolbox.rules.values()
        return self.tool_mode == "replay" and any(r.effect != "local" for r in rules)


def no_recordings(plan: Plan) -> InputError:
    writes = any(rules.effect == "write" for rules in plan.config.toolbox.rules.values())
    return InputError(
        "There is no recording of these tasks to replay. Make one by running the same command with "
        f"--tools record{' --allow-live-writes' * writes}, which calls the tools for real."
    )


def start(ledger: Ledger, plan: Plan) -> Run:
    name = plan.name or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
    if earlier := run_named(ledger, name):
        way_on = "" if earlier.finished else ", or finish that run with --resume"
        raise InputError(f"A run is already named {name!r}. Choose another --name{way_on}.")
    plan.config.recall_files(ledger)
    definition = plan.config.code.definition()
    with ledger.write() as batch:
        tasks = pin_suite(batch, plan.tasks)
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
            )
        )
    return load_run(ledger, run_id)


def _changes(ledger: Ledger, run: Run, plan: Plan) -> list[str]:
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
    if changes := _changes(ledger, run, plan):
        raise InputError(
            f"Run {run.name} cannot be resumed, because its {' and '.join(changes)} would change. "
            "Put that back, or start a new run under another --name. What is no input of the agent "
            "belongs in its outside=[...]."
        )
    return run
