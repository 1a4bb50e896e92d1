"""The MCP server that the agent starts."""

from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("policies", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def return_policy() -> str:
    """The shop's rules for refunds."""
    return "An order can be refunded for 30 days."


if __name__ == "__main__":
    server.run()
