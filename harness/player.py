"""Playing trials in this process, be it the driver or a worker."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

from evalledger.executors.choice import Recipe
from evalledger.executors.state import Reach
from evalledger.executors.worker import Errand, on_stop
from evalledger.harness.attempts import Attempts
from evalledger.harness.config import Config
from evalledger.harness.holdout import Holdout
from evalledger.harness.plan import Plan
from evalledger.harness.supplies import Supplies
from evalledger.harness.trials import Job
from evalledger.harness.workers import Finished, Workers
from evalledger.identity.reads import noticing_existence
from evalledger.ledger.runs import Run
from evalledger.ledger.values import dumps
from evalledger.models.calling import litellm
from evalledger.replay.context import guarded
from evalledger.replay.mcp_clients import diverted
from evalledger.replay.network import watched
from evalledger.replay.toolbox import Rules


class Parcel(NamedTuple):
    jobs: list[Job]
    supplies: Supplies
    concurrency: int


@contextmanager
def stage(plan: Plan, attempts: Attempts) -> Iterator[Workers]:
    """When the block ends, so have the trials, and what they set up is torn down."""
    config = plan.config
    workers = Workers(config.agent.function, attempts.script)
    with ExitStack() as stack:
        if config.uses_litellm:
            litellm()  # Its import would count as the first trials' latency.
        if config.may_use_http:
            from evalledger.replay.http_clients import intercepted

            stack.enter_context(intercepted())
        stack.enter_context(diverted())
        stack.enter_context(guarded())
        stack.enter_context(watched(plan.network))
        stack.enter_context(noticing_existence())
        stack.callback(workers.dismiss)
        stack.callback(attempts.wind_up)
        stack.callback(workers.stopping.set)
        yield workers


def _play(run: Run, plan: Plan, parcel: Parcel) -> Iterator[Finished | str]:
    """Text is why some trial was left for later."""
    attempts = Attempts(run, plan, parcel.supplies)
    with stage(plan, attempts) as workers:
        on_stop.append(workers.stopping.set)
        for finished in workers.batches(
            parcel.jobs, min(parcel.concurrency, len(parcel.jobs) or 1)
        ):
            yield from (item._replace(stops_run=None) for item in finished)
    if attempts.stopped:
        yield attempts.stopped


def errand_of(run: Run, plan: Plan) -> Errand:
    config, agent = plan.config, plan.config.agent
    tools, world = config.toolbox.tools.values(), agent.environment if plan.may_go_live else None
    roots: Iterable[Any] = [agent.function, *(t.wrapper for t in tools), world and world.function]
    outside = {name for each in (agent, world, *tools) if each for name in each.outside}
    reach = Reach(config.code, list(roots), outside)
    if not plan.may_go_live:
        reach = reach._replace(stop_at=config.toolbox.is_recorded)
    return Errand(reach, partial(_play, run, plan))


def _remake(
    run: Run,
    settings: dict[str, Any],
    versions: tuple[dict[str, Rules], str | None],
    configure: Callable[[Any], Config],
    agent: Any,
) -> Errand:
    """An agent that came as an object cannot be hashed again, so versions are the driver's."""
    config = configure(agent)
    config.toolbox.rules, config.environment_version = versions
    return errand_of(run, Plan(config=config, **settings))


def recipe_of(run: Run, plan: Plan) -> Recipe:
    assert plan.origin
    agent, configure = plan.origin
    settings = {field.name: getattr(plan, field.name) for field in fields(plan)}
    network = replace(plan.network, own_ports=set(), closing=ExitStack())
    settings |= {"tasks": [], "holdout": Holdout(), "origin": None, "network": network}
    config = settings.pop("config")
    versions = config.toolbox.rules, config.environment_version
    given = dumps([[task.input, task.state] for task in plan.tasks])
    return Recipe(agent, partial(_remake, run, settings, versions, configure), given)
