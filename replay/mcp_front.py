"""The MCP server that an agent's client talks to, built on the SDK's own."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from evalledger.replay.arrivals import apart, arrive
from evalledger.replay.context import TrialStopped
from evalledger.replay.mcp_proxy import READS, Proxy
from evalledger.replay.mcp_results import Result, as_sent
from evalledger.replay.mcp_upstream import LISTINGS, plain

Handler = Callable[[Result], Awaitable[Result]]

MAX_BODY_BYTES = 100_000_000
_TYPES: dict[str, tuple[Any, Any]] = {  # By method: its parameters and its result.
    "tools/list": (types.PaginatedRequestParams, types.ListToolsResult),
    "tools/call": (types.CallToolRequestParams, types.CallToolResult),
    "prompts/list": (types.PaginatedRequestParams, types.ListPromptsResult),
    "prompts/get": (types.GetPromptRequestParams, types.GetPromptResult),
    "resources/list": (types.PaginatedRequestParams, types.ListResourcesResult),
    "resources/templates/list": (types.PaginatedRequestParams, types.ListResourceTemplatesResult),
    "resources/read": (types.ReadResourceRequestParams, types.ReadResourceResult),
}


def text_result(text: str, is_error: bool = False) -> Result:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


async def _handle(handler: Handler, kind: Any, context: object, parameters: Any) -> Any:
    try:
        given = plain(parameters) | {"arguments": getattr(parameters, "arguments", None)}
        return kind.model_validate(as_sent(await handler(given)), by_name=False)
    except TrialStopped:
        raise MCPError(types.CONNECTION_CLOSED, "The trial is over.") from None


def front(description: Result, handlers: Mapping[str, Handler]) -> Server[Any]:
    info = description.get("serverInfo", {})
    server: Server[Any] = Server(
        info.get("name", "evalledger"),
        version=info.get("version", ""),
        title=info.get("title"),
        instructions=description.get("instructions"),
    )
    for method, handler in handlers.items():
        parameters, result = _TYPES[method]
        server.add_request_handler(method, parameters, partial(_handle, handler, result))
    return server


def mirror(proxy: Proxy, description: Result) -> Server[Any]:
    """A server that looks like the real one."""
    session, tools = proxy.session, {tool["name"]: tool for tool in description["tools"]}

    async def list_all(method: str, given: Result) -> Result:
        return await apart(session, partial(proxy.listing, method))

    async def read(method: str, given: Result) -> Result:
        asked = {name: given[name] for name in ("uri", "name", "arguments") if given.get(name)}
        return await arrive(session, method, partial(proxy.read, method, asked))

    async def call(given: Result) -> Result:
        name, arguments = given["name"], given["arguments"] or {}
        if name in tools:
            return await arrive(session, name, partial(proxy.call, tools[name], arguments))
        unknown = LookupError(f"There is no tool named {name}.")
        with suppress(LookupError):
            session.reject(name, arguments, unknown)
        return text_result(str(unknown), is_error=True)

    handlers: dict[str, Handler] = {"tools/call": call}
    handlers |= {method: partial(list_all, method) for method in LISTINGS}
    handlers |= {method: partial(read, method) for method in READS}
    offered = {"tools", *description["capabilities"]}
    return front(description, {m: h for m, h in handlers.items() if m.split("/")[0] in offered})


async def over_http(server: Server[Any], scope: Scope, receive: Receive, send: Send) -> None:
    """Answer one request. No MCP session is kept, so none has to be ended with the trial."""
    manager = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_BODY_BYTES
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)
