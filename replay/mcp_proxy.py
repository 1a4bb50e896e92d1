"""What stands between a trial and an MCP server: its calls are steps, like any tool's."""

from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Any

from mcp import Client

from evalledger.ledger.errors import InputError
from evalledger.ledger.steps import Effect
from evalledger.ledger.values import value_hash
from evalledger.replay.calls import Remote
from evalledger.replay.chores import drive
from evalledger.replay.context import current_strand
from evalledger.replay.mcp_results import Result, as_stored
from evalledger.replay.mcp_servers import Address, Server
from evalledger.replay.mcp_upstream import Upstream, Work, description, listing, plain
from evalledger.replay.session import Session

Ask = Callable[[Client, dict[str, Any]], Awaitable[Any]]

READS: dict[str, Ask] = {
    "resources/read": lambda client, given: client.read_resource(given["uri"]),
    "prompts/get": lambda client, given: client.get_prompt(given["name"], given.get("arguments")),
}


def _is_inside() -> bool:
    """A recorded tool or an environment reaches the real server, and makes no step."""
    return bool((strand := current_strand.get()) and strand.inside)


class Proxy:
    """Its methods block, and run on the current strand."""

    def __init__(self, session: Session, server: Server) -> None:
        self.session, self.server = session, server
        self._upstream = Upstream(session, server)

    def _catalog(self, name: str, work: Work) -> Result:
        fetch = partial(self._upstream.ask, work, may_refuse=False)
        found: Result = drive(self.session.catalog(name, self.server.version, fetch))
        return found

    @cached_property
    def _as_it_is(self) -> Result:
        found: Result = self._upstream.ask(description, is_step=False, may_refuse=False)
        return found

    def description(self) -> Result:
        if _is_inside():
            return self._as_it_is
        found = self._catalog(self.server.name, description)
        self.session.own(Proxies).claim(self.server, found["tools"])
        return found

    def listing(self, method: str) -> Result:
        if method == "tools/list":
            return {"tools": self.description()["tools"]}
        return self._catalog(f"{self.server.name} ({method})", partial(listing, method))

    def _step(self, name: str, effect: Effect, schema: Any, ask: Ask, given: Result) -> Result:
        strand, is_step = current_strand.get(), not _is_inside()

        def send(arguments: dict[str, Any]) -> Result:
            answer = self._upstream.ask(lambda client: ask(client, arguments), is_step=is_step)
            return as_stored(plain(answer))

        if strand is None or not is_step:
            return send(given)
        tool = Remote("mcp", name, effect, value_hash([self.server.version, schema]), send)
        result: Result = self.session.run(tool, strand, (given,), {})
        return result

    def call(self, tool: Result, arguments: dict[str, Any]) -> Result:
        """`tool` is one of the description's."""
        name, reads = tool["name"], tool.get("annotations", {}).get("readOnlyHint")
        return self._step(
            name,
            "read" if reads else "write",
            tool["inputSchema"],
            lambda client, given: client.call_tool(name, given),
            arguments,
        )

    def read(self, method: str, given: dict[str, Any]) -> Result:
        return self._step(method, "read", None, READS[method], given)


class Proxies:
    """Those of one trial."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._proxies: dict[Address, Proxy] = {}
        self._claimed: dict[str, str] = {}  # By tool: its server's version.
        self._names: dict[str, str] = {}  # By version.

    def to(self, server: Server) -> Proxy:
        return self._proxies.get(server.address) or self._proxies.setdefault(
            server.address, Proxy(self._session, server)
        )

    def claim(self, server: Server, tools: list[Result]) -> None:
        """Recordings, declarations and graders know a tool by its name alone."""
        if server.version in self._names:
            return
        for name in (tool["name"] for tool in tools):
            owner = self._claimed.setdefault(name, server.version)
            if owner != server.version or name in self._session.toolbox.tools:
                other = f"MCP server {self._names[owner]}" if owner in self._names else "Python"
                self._session.abort(
                    InputError(
                        f"Two tools are named {name}: one of MCP server {server.name}, and one of "
                        f"{other}. Rename one, or leave one out."
                    )
                )
        self._names[server.version] = server.name
