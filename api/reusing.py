"""The run of the working tree's agent: one that is stored already, or else a new one."""

from dataclasses import replace

from evalledger.api.attempts import runs_of_config
from evalledger.harness import plan as planning
from evalledger.harness.plan import Plan
from evalledger.ledger.runs import Run, suite_of
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import pin, suite_version
from evalledger.replay.library import Tape, available

WAY_ON = "Run the same command again to go on."


def config_hash_of(store: Ledger, plan: Plan) -> str:
    plan.config.recall_files(store)
    return plan.config.code.definition().hash


def stored_run(store: Ledger, plan: Plan) -> Run | None:
    """The newest of this config on these tasks with at least as many trials."""
    version = suite_version([pin(task, "") for task in plan.tasks])
    runs = runs_of_config(store, plan.config.code_hash, config_hash_of(store, plan), plan.tier)
    fitting = [
        run
        for run in runs
        if run.started.suite_version == version
        and (run.started.k or 0) >= plan.k
        and (run.finished or run.started.tool_mode == plan.tool_mode)
    ]
    return next(iter(fitting), None)


def is_set_up_otherwise(store: Ledger, run: Run, plan: Plan) -> bool:
    """Whether a replay now would have other recordings or declarations than this run had."""
    pinned = store.load(run.started.recordings, list[Tape]) if run.started.recordings else []
    tapes = available(store, suite_of(store, run).values())
    return (pinned, run.started.declared) != (tapes, plan.config.toolbox.declared_hash)


def as_planned(run: Run, plan: Plan) -> Plan:
    """For playing the rest of a stored run."""
    started = run.started
    assert started.k is not None and started.seed is not None
    return replace(plan, name=run.name, k=started.k, seed=started.seed)


def run_for(store: Ledger, plan: Plan, again: bool = False) -> tuple[Run, Plan]:
    found = None if again else stored_run(store, plan)
    return (found, as_planned(found, plan)) if found else (planning.start(store, plan), plan)
