"""From a project's settings and references to its code, all that is needed to play trials."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evalledger.api.code import GraderLike, check_takes_one, load_graders
from evalledger.api.settings import Project, or_default
from evalledger.graders.grader import Grader
from evalledger.graders.rescoring import check_graders
from evalledger.harness.agents import Agent
from evalledger.harness.config import Config, SandboxKind
from evalledger.harness.plan import Code
from evalledger.replay.declarations import Declarations
from evalledger.replay.network import Network

AgentLike = str | Callable[..., Any]


class Loaded(NamedTuple):
    config: Config
    graders: list[Grader]
    code: Code


def _in_project(project: Project, reference: Any) -> Any:
    if not isinstance(reference, str) or ".py:" not in reference:
        return reference
    return os.path.relpath(reference, project.home).replace(os.sep, "/")


def load_agent(
    project: Project,
    agent: AgentLike,
    graders: Sequence[GraderLike] = (),
    sandbox: SandboxKind | None = None,
) -> Loaded:
    loaded_graders, [function] = load_graders(graders, agent)
    check_graders(loaded_graders)
    check_takes_one(function, agent, "an agent")
    declared = Declarations(project.settings.tools, project.home)
    named = [_in_project(project, reference) for reference in graders]
    code = Code(
        _in_project(project, agent) if isinstance(agent, str) else None,
        named if all(isinstance(reference, str) for reference in named) else None,
        sandbox,
    )
    config = Config(function if isinstance(function, Agent) else Agent(function), declared, sandbox)
    config.keep_out_of_sandbox(g.rpartition(":")[0] for g in graders if isinstance(g, str))
    return Loaded(config, loaded_graders, code)


def hosts_of(names: list[str]) -> list[str]:
    """People also write a whole URL."""
    return [(urlsplit(name).netloc if "://" in name else name).strip().lower() for name in names]


def network_of(
    project: Project, retries: int | None = None, max_cost: float | None = None
) -> Network:
    settings = project.settings
    return Network(
        allow=hosts_of(settings.network.allow),
        model_hosts=hosts_of(settings.network.model_hosts),
        prices=settings.prices,
        retries=or_default(retries, settings.run.retries),
        budget=project.budget(max_cost),
    )
