"""An agent's config hash, and the tools that it reaches."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from evalledger.harness.agents import Agent
from evalledger.harness.ready import converse
from evalledger.identity.fingerprint import Fingerprint
from evalledger.ledger import tables
from evalledger.ledger.definitions import Definition
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import select_runs
from evalledger.ledger.store import Ledger
from evalledger.replay.declarations import Declarations
from evalledger.replay.mcp_servers import McpServer, Server
from evalledger.replay.toolbox import Toolbox
from evalledger.replay.tools import tool_of

if TYPE_CHECKING:
    from evalledger.harness.commands import Launch

SandboxKind = Literal["bwrap"]

_HTTP = frozenset({"http.client", "httpx", "httpx2", "aiohttp"})
_MCP = frozenset({"library mcp", "library agents"})
_MENTIONS = frozenset({"urllib", "urlopen", "HTTPConnection", "HTTPSConnection", "import_module"})


def _launch_of(agent: Agent, sandbox: SandboxKind | None) -> "Launch | None":
    if sandbox not in (None, *get_args(SandboxKind)):
        raise InputError(f"sandbox is {sandbox!r}. Give bwrap, or leave it out.")
    commands = sys.modules.get("evalledger.harness.commands")  # Other agents need not import it.
    if commands and isinstance(agent.function, commands.Command):
        import_module("evalledger.harness.endpoint")  # Or it would count as a trial's latency.
        launch: Launch = commands.Launch(agent.function, sandbox is not None, agent.outside)
        return launch
    if sandbox:
        raise InputError(
            "Only a command agent can be sandboxed, and this one runs in evalledger's own process. "
            "Make it a command_agent(...), or leave out --sandbox."
        )
    return None


class Config:
    def __init__(
        self, agent: Agent, declared: Declarations, sandbox: SandboxKind | None = None
    ) -> None:
        servers = [Server(item.address) for item in agent.tools if isinstance(item, McpServer)]
        launch = _launch_of(agent, sandbox)
        self.agent = replace(agent, function=launch or agent.function, servers=servers)
        self._programs = [each.program for each in (*servers, launch) if each]
        self._in_sandbox = launch.readable if launch and sandbox else []
        self.toolbox = Toolbox(declared)
        self.code = Fingerprint(
            agent,
            settings={
                "model": agent.model,
                "prompt": agent.prompt,
                "sampling": dict(sorted(agent.sampling.items())),
                "step limit": agent.max_steps,
                "tools": agent.tools,
            }
            | ({"user model": agent.user_model} if agent.user_model else {}),
            files=agent.files,
            outside=agent.outside,
            stop_at=self.toolbox.is_recorded,
        )
        for tool in filter(None, map(tool_of, self.code.wrappers)):
            self.toolbox.add(tool)
        self.by_name = {
            found.name: f for f in filter(callable, agent.tools) if (found := tool_of(f))
        }
        for tool in self.toolbox.tools.values():
            if self.toolbox.is_recorded(tool.wrapper) and self.code.reaches(tool.function):
                raise InputError(
                    f"The agent also reaches {tool.name} unwrapped, so replay would run it for "
                    f"real. Make it a tool wherever it is held, with `adopt({tool.name})`."
                )
        if servers:
            import_module("evalledger.replay.mcp_proxy")
        # An MCP server's tools are not known yet, and one of them may be meant.
        may_use_mcp = servers or not _MCP.isdisjoint(self.code.parts)
        for name in () if may_use_mcp else declared.by_name.keys() - self.toolbox.tools.keys():
            for close in get_close_matches(
                name, self.toolbox.tools.keys() - declared.by_name.keys(), 1, 0.85
            ):
                raise InputError(f"evalledger.toml declares [tools.{name}]. Did you mean {close}?")
        self.toolbox.watch_switches(self.code)
        self.code.parts |= self.toolbox.parts | (launch.parts if launch else {})
        for server in servers:
            self.code.parts |= {
                f"MCP server {server.name}: {n}": p for n, p in server.parts.items()
            }
        self.environment_version, self._world = None, None
        if world := agent.environment:
            self._world = Fingerprint(world, files=world.files, outside=world.outside, kind="tool")
            definition = self._world.definition()
            self.environment_version = definition.hash
            self.code.parts |= {f"environment: {n}": part for n, part in definition.parts.items()}
        self.code_hash = self.code.code_hash

    @property
    def uses_litellm(self) -> bool:
        return self.agent.function is converse or self.agent.user_model is not None

    @property
    def may_use_http(self) -> bool:
        """Intercepting costs half a second of imports, which plain Python need not pay. Should this
        be wrong, the guard on connections still holds."""
        return (
            not _HTTP.isdisjoint(sys.modules)
            or not _MENTIONS.isdisjoint(self.code.named)
            or self.agent.user_model is not None
            or getattr(self.agent.function, "__module__", "").startswith("evalledger.")
            or any(label.startswith("library ") for label in self.code.parts)
        )

    def recall_files(self, ledger: Ledger) -> None:
        """Start from the files that this code's latest run read, so that its hash is known before
        the first trial. That run had started from the one before."""
        latest = next(select_runs(ledger, tables.runs.c.code_hash == self.code_hash), None)
        if latest and latest.config:
            self.code.recall([ledger.load(latest.config, Definition)])

    def keep_out_of_sandbox(self, paths: Iterable[str | Path]) -> None:
        for path in paths:
            if Path(path).resolve() in self._in_sandbox:
                raise InputError(
                    f"{path} is among the agent's files, so it could read how it is graded. Leave "
                    "it out of the command and of files=, and have no script import or name it."
                )

    def check_unchanged(self) -> None:
        self.code.check_unchanged("agent")
        for program in self._programs:
            program.check_unchanged()

    def settle(self) -> None:
        self.code.settle()
        self.toolbox.settle()
        if self._world:
            self._world.settle()
