"""`@agent`, and the trial that an agent is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import msgspec

from evalledger.harness.users import User, UserModel, check_user_model
from evalledger.ledger.errors import InputError
from evalledger.ledger.steps import Message, ModelCall
from evalledger.ledger.tasks import Task
from evalledger.ledger.values import contents, snapshot
from evalledger.replay.belongings import Belongings
from evalledger.replay.context import current_strand
from evalledger.replay.environments import Environment, World
from evalledger.replay.mcp_servers import McpServer, Server
from evalledger.replay.session import Session
from evalledger.replay.tools import tool_of

if TYPE_CHECKING:
    from evalledger.replay.mcp_proxy import Proxy

MAX_STEPS = 10_000
Tools = Sequence[Callable[..., Any] | McpServer]


def _plain(value: Any) -> Any:
    held = contents(value)
    return str(value) if held is NotImplemented else held


def as_json(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=_plain)


class UnknownTool(LookupError):
    """The agent asked for a tool that it does not have."""


class Trial:
    """One attempt at one task. `input` and `state` are this trial's own copies."""

    def __init__(
        self,
        session: Session,
        agent: "Agent",
        tools: Mapping[str, Callable[..., Any]],
        task: Task,
        input: Any,
        index: int,
        seed: int,
    ) -> None:
        self.task_id, self.input, self.index, self.seed = task.id, input, index, seed
        self._session, self._agent, self._tools, self._task = session, agent, tools, task
        self._roles: set[str] = set()
        self._last_said: Any = None
        session.trial = self

    def _owned(self) -> Belongings:
        if (strand := current_strand.get()) and strand.inside:
            strand.inside.touched = True
            return strand.inside.owned or self._session.owned
        return self._session.owned

    @property
    def state(self) -> dict[str, Any]:
        return self._owned().state

    @state.setter
    def state(self, value: dict[str, Any]) -> None:
        replacement = dict(value)
        self.state.clear()
        self.state.update(replacement)

    @property
    def workdir(self) -> Path:
        """An empty folder of this trial's own, removed when the trial ends."""
        return self._owned().open_folder().path

    @cached_property
    def user(self) -> User:
        """The task's user, whose first message is `input`."""
        task = self._task
        return User(self._session, self.message, task.input, task.user, self._agent.user_model)

    @property
    def endpoint(self) -> str:
        """The base URL at which another program reaches this trial's tools, user and models."""
        from evalledger.harness.endpoint import Endpoint

        return self._session.own(Endpoint).url

    @property
    def world(self) -> World:
        """What the environment has set up, for it and for recorded tools."""
        if not ((strand := current_strand.get()) and strand.inside):
            self._session.abort(
                InputError(
                    "The agent or a local tool uses trial.world, which does not exist in replay. "
                    "Use it in a read or write tool, or have the environment redirect a URL."
                )
            )
        return self._session.world

    def message(self, role: str, content: Any) -> None:
        """Add a message to the trajectory."""
        self._session.add(Message(str(role), snapshot(content)))
        if role != "user" or "assistant" not in self._roles:  # A later turn is not the input.
            self._roles.add(role)
        if role == "assistant":
            self._last_said = content

    def model_call(
        self,
        model: str | None = None,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost_usd: float | None = None,
    ) -> None:
        """Add a model call that evalledger cannot see itself. What is left out is unknown."""
        tokens = [None if count is None else int(count) for count in (input_tokens, output_tokens)]
        cost = None if cost_usd is None else float(cost_usd)
        if not all(0 <= amount < 2**48 for amount in (*tokens, cost) if amount is not None):
            raise ValueError("Tokens and cost are numbers from 0 up, or None where unknown.")
        session = self._session
        last = next((s for s in reversed(session.steps) if isinstance(s, ModelCall)), ModelCall())
        if last.latency_ms is None or tokens != [last.input_tokens, last.output_tokens]:
            session.add(call := ModelCall(model and str(model), tokens[0], tokens[1], cost))
            session.paid.append(call)
            if session.network.budget:
                session.network.budget.charge_call(cost, call.model)

    def _served(self) -> dict[str, tuple["Proxy", dict[str, Any]]]:
        """The tools of the agent's MCP servers, by name."""
        if not self._agent.servers:
            return {}
        from evalledger.replay.mcp_proxy import Proxies

        proxies = map(self._session.own(Proxies).to, self._agent.servers)
        return {t["name"]: (proxy, t) for proxy in proxies for t in proxy.description()["tools"]}

    def call(self, name: str, arguments: dict[str, Any] | None = None) -> Any:
        """Call one of the agent's `tools` by name. Await the result of an async tool."""
        if name in self._tools:
            return self._tools[name](**arguments or {})
        if name not in (served := self._served()):
            error = UnknownTool(f"There is no tool named {name}.")
            self._session.reject(str(name), arguments or {}, error)
        proxy, tool = served[name]
        return proxy.call(tool, msgspec.json.decode(as_json(dict(arguments or {}))))

    def _frame(self, prompt: Any, given: Any, output: Any) -> tuple[list[Message], list[Message]]:
        """The messages to put before and after the steps: those that the agent did not add."""
        opening = [("system", prompt), ("user", given)]
        before = [Message(r, c) for r, c in opening if r not in self._roles and c is not None]
        said = output is None or output is self._last_said
        return before, [] if said else [Message("assistant", snapshot(output))]


def current_trial() -> Trial:
    """The trial that is running here: how a tool reaches `trial.state`."""
    strand = current_strand.get()
    if strand is None:
        raise RuntimeError("No trial is running here. Start one with `evalledger run`.")
    trial: Trial = strand.session.trial
    return trial


AgentFunction = Callable[[Trial], Any]


@dataclass(frozen=True, eq=False)
class Agent:
    function: AgentFunction
    model: str | None = None
    prompt: Any = None
    tools: Tools = ()
    max_steps: int = MAX_STEPS
    files: Sequence[str] = ()
    outside: Sequence[str] = ()
    sampling: dict[str, Any] = field(default_factory=dict)
    environment: Environment | None = None
    user_model: UserModel | None = None
    servers: Sequence[Server] = ()  # Those among `tools`, once a run has looked at their code.

    def __call__(self, trial: Trial) -> Any:
        return self.function(trial)


@overload
def agent(function: AgentFunction, /, **settings: Any) -> Agent: ...
@overload
def agent(**settings: Any) -> Callable[[AgentFunction], Agent]: ...
def agent(
    function: AgentFunction | None = None,
    /,
    *,
    model: str | None = None,
    prompt: Any = None,
    tools: Tools = (),
    max_steps: int = MAX_STEPS,
    files: Sequence[str] = (),
    outside: Sequence[str] = (),
    environment: Environment | None = None,
    user_model: UserModel | None = None,
    **sampling: Any,
) -> Any:
    """Make a function of a trial, sync or async, an agent.

    The settings, with any sampling parameters such as `temperature`, are part of the config hash.
    `files` declares inputs that the agent does not open itself; `outside` names files, globals and
    environment variables that are no input. `user_model` plays the user of a task that has
    instructions for one: a name, or a dict of litellm's settings.
    """
    if not isinstance(environment, Environment | None):
        raise InputError(f"{environment!r} is not an environment. Decorate it with @environment.")
    check_user_model(user_model, sampling)
    if isinstance(user_model, Mapping):  # The order of settings is no part of the config hash.
        user_model = dict(sorted(user_model.items()))
    for item in tools:
        if tool_of(item) is None and not isinstance(item, McpServer):
            name = getattr(item, "__name__", item)
            raise InputError(
                f"{name} is listed in tools= but is not a tool, so replay would run it for real. "
                "Decorate it with @tool."
            )

    def decorate(target: AgentFunction) -> Agent:
        if not callable(target):
            raise InputError(f"{target!r} is not an agent. Give a function of one trial.")
        return Agent(
            target,
            model,
            prompt,
            tuple(tools),
            max_steps,
            files,
            outside,
            sampling,
            environment,
            user_model,
        )

    return decorate if function is None else decorate(function)
