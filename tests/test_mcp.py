"""MCP servers, declared or opened by the agent's own client, through the proxy."""

import os
import re
import shutil
import socket
import threading
from pathlib import Path

import pytest
import uvicorn

import evalledger
from evalledger import InputError

SERVER = """
import asyncio, os, uuid
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations
from rates import RATE

server, tickets = MCPServer("desk", instructions="Be kind.", log_level="CRITICAL"), {}

@server.tool()
async def open_ticket(about: str) -> dict:
    await asyncio.sleep(0.05)
    ticket = f"T-{uuid.uuid4().hex}"
    tickets[ticket] = {"id": ticket, "about": about, "open": True, "fee": RATE}
    return tickets[ticket]

@server.tool()
def close_ticket(ticket_id: str) -> dict:
    if ticket_id not in tickets:
        raise MCPError(-32001, "No such ticket.", {"id": ticket_id})
    tickets[ticket_id]["open"] = False
    return tickets[ticket_id]

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def count_open() -> int:
    return sum(ticket["open"] for ticket in tickets.values())

@server.resource("desk://hours")
def hours() -> str:
    return '{"from": 9}'

@server.prompt()
def greet(name: str) -> str:
    return f"Hello, {name}."

if __name__ == "__main__":
    with open(os.path.join(os.path.dirname(__file__), "..", "starts"), "a") as log:
        print(os.getpid(), file=log)
    server.run()
"""
# It starts at once, and knows only the legacy protocol.
QUICK = """
import json, os, sys, uuid
from rates import RATE
with open(os.path.join(os.path.dirname(__file__), "..", "starts"), "a") as log:
    print(os.getpid(), file=log)
NAMES, tickets = ["open_ticket", "close_ticket", "crash"], {}

def call(name, arguments):
    if name == "crash":
        sys.exit("Out of paper.")
    if name == "open_ticket":
        ticket = f"T-{uuid.uuid4().hex}"
        tickets[ticket] = {"id": ticket, "open": True, "desk": os.environ.get("DESK"), "fee": RATE}
        return tickets[ticket]
    tickets[arguments["ticket_id"]]["open"] = False
    return tickets[arguments["ticket_id"]]

for asked in map(json.loads, sys.stdin):
    reply, given = {"error": {"code": -32601, "message": "Unknown."}}, asked.get("params")
    if asked["method"] == "initialize":
        info = {"serverInfo": {"name": "quick", "version": "1"}, "capabilities": {"tools": {}}}
        reply = {"result": info | {"protocolVersion": "2025-06-18"}}
    elif asked["method"] == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]
        reply = {"result": {"tools": tools[1:]}}
        if not (given or {}).get("cursor"):
            reply = {"result": {"tools": tools[:1], "nextCursor": "more"}}
    elif asked["method"] == "tools/call":
        text = json.dumps(call(given["name"], given["arguments"]), indent=3)
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | reply), flush=True)
"""
HEAD = """
import asyncio, json, os, sys
from pathlib import Path
from mcp import Client, MCPError, StdioServerParameters
from evalledger import agent, environment, mcp_server, tool, tool_agent

SCRIPT = str(Path(__file__).with_name("server.py"))
STDIO = StdioServerParameters(command=sys.executable, args=[SCRIPT])
desk = mcp_server(sys.executable, "server.py")

@environment(isolated=True)
def world(trial):
    trial.world.variables["DESK"] = "north"
    trial.world.redirect("https://desk.example", os.environ.get("DESK_URL"))
    yield
"""
DECLARED = """
@agent(tools=[desk], environment=world)
def support(trial):
    ticket = trial.call("open_ticket", {"about": "a"})["content"][0]["data"]
    return ticket
"""
OWN_CLIENT = """
@agent(environment=world)
async def support(trial):
    async with Client(WHERE, mode=MODE) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        opened = (await client.call_tool("open_ticket", {"about": "a"})).content[0].text
        await client.call_tool("close_ticket", {"ticket_id": json.loads(opened)["id"]})
        try:
            await client.call_tool("close_ticket", {"ticket_id": "none"})
        except MCPError as error:
            refused = [error.code, error.message, error.data]
        return {
            "seen": [client.server_info.name, client.instructions, names, refused],
            "opened": opened,
            "open": (await client.call_tool("count_open")).structured_content,
            "unknown": (await client.call_tool("fly")).is_error,
            "listed": [str(each.uri) for each in (await client.list_resources()).resources],
            "hours": (await client.read_resource("desk://hours")).contents[0].text,
            "prompt": (await client.get_prompt("greet", {"name": "Al"})).messages[0].content.text,
        }
"""
A = "a.py:support"


def write(project, agent, server=QUICK):
    project.write("server.py", server)
    project.write("rates.py", "RATE = 1")
    project.write("a.py", HEAD + agent)
    project.write("evalledger.toml", '[tools.open_ticket]\nvolatile = ["id"]')


def starts(project):
    log = project.folder.parent / "starts"
    return list(map(int, log.read_text().split())) if log.exists() else []


def calls(project, run="latest"):
    return [step for step in project.trials(run)[0].steps if "arguments" in step]


def cause(project):
    return project.trials()[0].cause


@pytest.fixture
def http_desk(monkeypatch):
    """The paths that it was asked for."""
    made, asked = {"__name__": "desk"}, []
    exec(SERVER.replace("from rates import RATE", "RATE = 1"), made)
    app = made["server"].streamable_http_app()

    async def counted(scope, receive, send):
        asked.extend([scope["path"]] if "path" in scope else [])
        await app(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(counted, log_config=None, interface="asgi3"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        monkeypatch.setenv("DESK_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread.start()
        yield asked
        server.should_exit = True
        thread.join(10)


@pytest.mark.parametrize("where", ["STDIO", "'https://desk.example/mcp'"])
def test_an_agents_own_client_records_and_replays_in_both_modes(project, http_desk, where):
    write(project, OWN_CLIENT.replace("WHERE", where).replace("MODE", "'auto'"), SERVER)
    project.run(A, tools="record")
    [recorded], steps, contacts = project.outputs(), calls(project), len(http_desk)

    for mode in "'auto'", "'legacy'":
        project.write("a.py", HEAD + OWN_CLIENT.replace("WHERE", where).replace("MODE", mode))
        project.run(A, k=2)
        assert project.outputs() == [recorded] * 2

    assert (len(starts(project)), len(http_desk)) == (where == "STDIO", contacts)
    assert recorded["seen"] == [
        *("desk", "Be kind.", ["open_ticket", "close_ticket", "count_open"]),
        [-32001, "No such ticket.", {"id": "none"}],
    ]
    assert recorded["opened"].startswith('{"id":"T-') and recorded["open"] == {"result": 0}
    assert (recorded["unknown"], recorded["listed"]) == (True, ["desk://hours"])
    assert (recorded["hours"], recorded["prompt"]) == ('{"from": 9}', "Hello, Al.")
    assert [step.get("effect") for step in steps] == [*["write"] * 3, "read", None, "read", "read"]
    assert steps[0]["result"]["content"][0]["data"]["about"] == "a"


@pytest.mark.parametrize("given", ["sys.executable, 'server.py'", "url='https://desk.example/mcp'"])
def test_the_ready_agent_uses_a_declared_server(project, provider, http_desk, given):
    ready = f"support = tool_agent('openai/gpt-4o', tools=[mcp_server({given})], environment=world)"
    write(project, ready, SERVER)
    asked = [("open_ticket", {"about": "a"}), ("open_ticket", {"about": 5}), ("count_open", {})]

    def reply(body):
        answers = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        return "|".join(answers) if answers else asked

    provider.reply = reply
    project.run(A, tools="record")
    [recorded], contacts = project.outputs(), len(http_desk)
    project.run(A, "evalledger:valid_tool_arguments")

    ticket, refusal, count = recorded.split("|", 2)
    assert '"about":"a"' in ticket and refusal.startswith("Error: ") and count == "1"
    assert project.outputs() == [recorded]
    assert (len(starts(project)), len(http_desk)) == ("url" not in given, contacts)
    assert "open_ticket.about: 5 is not of type" in project.trials()[0].verdicts[0].reason


@pytest.mark.parametrize("where", ["STDIO", "'https://desk.example/mcp'"])
def test_three_parallel_writes_replay_in_any_order(project, http_desk, where):
    agent = f"""
import random
@agent(environment=world)
async def support(trial):
    async with Client({where}) as client:
        order = random.Random(trial.seed).sample("abc", 3)
        opened = [client.call_tool("open_ticket", {{"about": about}}) for about in order]
        texts = [result.content[0].text for result in await asyncio.gather(*opened)]
        return [dict(zip(order, texts)), (await client.call_tool("count_open")).content[0].text]
"""
    write(project, agent, SERVER)
    project.run(A, tools="record")
    recorded = project.outputs()

    project.run(A, k=40)

    assert recorded[0][1] == "3" and project.outputs() == recorded * 40


@pytest.mark.parametrize("declared", [True, False])
def test_edited_server_code_is_stale_but_a_comment_or_a_move_is_not(project, monkeypatch, declared):
    own = """
@agent(environment=world)
async def support(trial):
    async with Client(STDIO) as client:
        return (await client.call_tool("open_ticket")).content[0].text
"""
    write(project, DECLARED if declared else own)
    project.run(A, tools="record")
    [recorded] = project.trials()
    project.folder = Path(shutil.copytree(project.folder, project.folder.with_name("moved")))
    monkeypatch.chdir(project.folder)

    project.edit("rates.py", "RATE = 1", "RATE = 1  # Dollars.")
    project.run(A)
    [same] = project.trials()
    project.edit("rates.py", "RATE = 1", "RATE = 100")
    project.run(A)
    [edited] = project.trials()

    assert (same.output, same.config_hash) == (recorded.output, recorded.config_hash)
    assert "MCP server python server.py has a stale recording" in edited.cause
    assert edited.config_hash != recorded.config_hash and len(starts(project)) == 1


def test_a_credential_is_no_part_of_a_servers_version(project):
    server = 'mcp_server(sys.executable, "server.py", "--secret", "one", env={"API_KEY": "one"})'
    write(project, f"desk = {server}" + DECLARED)
    project.run(A, tools="record")

    project.edit("a.py", '"one"', '"another"')
    rotated = project.run(A)
    project.edit("a.py", '"API_KEY"', '"TENANT_KEY"')

    assert (rotated.unreplayable, project.run(A).unreplayable) == (0, 1)


GOES_ON = {
    "declared": """
@agent(tools=[desk], environment=world)
def support(trial):
    ticket = trial.call("open_ticket", {"about": "a"})["content"][0]["data"]
    if CLOSES:
        closed = trial.call("close_ticket", {"ticket_id": ticket["id"]})["content"][0]["data"]
        return closed == ticket | {"open": False, "desk": "north"}
""",
    "own client": """
@agent(environment=world)
async def support(trial):
    async with Client(STDIO) as client:
        ticket = json.loads((await client.call_tool("open_ticket")).content[0].text)
        if CLOSES:
            closed = await client.call_tool("close_ticket", {"ticket_id": ticket["id"]})
            return json.loads(closed.content[0].text) == ticket | {"open": False, "desk": "north"}
""",
}


@pytest.mark.parametrize("kind", GOES_ON)
def test_both_ways_out_of_a_miss_map_fresh_ids_and_stop_the_server(project, kind):
    write(project, GOES_ON[kind].replace("CLOSES", "False"))
    project.run(A, tools="record")
    project.edit("a.py", "if False", "if True")
    stopped = project.run(A, k=2, name="continued")

    project.run(A, k=2, on_miss="live", name="at once")
    evalledger.continue_run("continued")
    project.run(A, k=2, name="again")

    assert stopped.unreplayable == 2 and len(starts(project)) == 5
    for run in "at once", "continued", "again":
        assert project.outputs(run) == [True, True]
    for process in starts(project):
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


STUBBORN = """
async def converse(where):
    async with Client(where) as client:
        await client.call_tool("open_ticket", {"about": "a"})
        while STUBBORN:
            try:
                await client.call_tool("open_ticket", {"about": "b"})
            except Exception:
                pass

async def framework(server):
    async with server:
        await server.list_tools()
        await server.call_tool("open_ticket", {"about": "b" if STUBBORN else "a"})

STUBBORN, URL = False, "https://desk.example/mcp"

@agent(environment=world)
async def support(trial):
    from agents.mcp import MCPServerStdio, MCPServerStreamableHttp

    if trial.task_id == "t2":
        return await framework(MCPServerStdio({"command": sys.executable, "args": [SCRIPT]}))
    if trial.task_id == "t3":
        return await framework(MCPServerStreamableHttp({"url": URL}))
    await converse(STDIO if trial.task_id == "t0" else URL)

@agent(environment=world)
def blocking(trial):
    asyncio.run(support(trial))
"""


def test_a_miss_ends_the_trial_quietly_even_if_the_agent_tries_again(
    project, http_desk, capfd, caplog
):
    write(project, STUBBORN)
    project.suite(4)
    project.run(A, tools="record")
    replayed = project.run(A)
    project.edit("a.py", "STUBBORN, URL = False", "STUBBORN, URL = True")

    missed = [project.run(agent).unreplayable for agent in (A, "a.py:blocking")]

    assert (replayed.unreplayable, replayed.agent_failures, missed) == (0, 0, [4, 4])
    assert 'about was "a" and is now "b"' in cause(project)
    assert not capfd.readouterr().err and not [r for r in caplog.records if r.levelno >= 30]


def test_an_sdk_that_is_imported_in_mid_trial_is_diverted_too(project):
    write(project, "")
    project.write(
        "a.py",
        """
        import importlib, sys
        async def support(trial):
            mcp = importlib.import_module("mcp")
            parameters = mcp.StdioServerParameters(command=sys.executable, args=["server.py"])
            async with mcp.stdio_client(parameters) as streams, mcp.ClientSession(*streams) as s:
                await s.initialize()
        """,
    )
    project.suite()

    assert "--tools record" in project.cli("run", "suite.jsonl", "--agent", A, code=2)
    assert not starts(project)


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        (("rates.py", "RATE = 1", "raise SystemExit('No rates.')"), "not start .* ends: No rates"),
        (("a.py", "mcp_server(sys.executable", "mcp_server('no-such-program'"), "would not start"),
        (("a.py", 'call("open_ticket"', 'call("crash"'), "broke down .* ends: Out of paper"),
    ],
)
def test_a_server_that_breaks_is_no_failure_of_the_agent(project, edit, told):
    write(project, DECLARED)
    project.edit(*edit)

    assert project.run(A, tools="record", retries=1).errored == 1
    assert re.search(told, cause(project))


def test_a_server_that_hangs_up_is_no_failure_of_the_agent(project, provider, monkeypatch):
    monkeypatch.setenv("DESK_URL", provider.url)
    provider.fail("drop", times=9)
    write(project, "desk = mcp_server(url='https://desk.example/mcp')" + DECLARED)

    assert project.run(A, tools="record", retries=0).errored == 1
    assert "MCP server https://desk.example/mcp would not start" in cause(project)


def test_a_tool_or_a_snapshot_reaches_the_server_with_no_step_of_its_own(project):
    agent = """
from evalledger import current_trial

@tool
def escalate():
    return current_trial().call("open_ticket")["content"][0]["data"]["id"]

@environment
def watched(trial):
    yield lambda: trial.call("open_ticket")["content"][0]["data"]["fee"]

support = agent(lambda trial: escalate(), tools=[desk], environment=watched)
"""
    write(project, agent)
    project.run(A, tools="record")
    project.run(A)

    assert [step["name"] for step in calls(project)] == ["escalate"]
    assert (project.trials()[0].final_state, len(starts(project))) == (1, 1)


REFUSED = {
    "Two tools are named crash": """
support = agent(lambda trial: trial.call("open_ticket"), tools=[desk, tool(print, name="crash")])
""",
    "Two tools are named open_ticket": """
other = mcp_server(sys.executable, "server.py", "--other")
support = agent(lambda trial: trial.call("crash"), tools=[desk, other])
""",
    "legacy SSE": """
from mcp.client.sse import sse_client
async def support(trial):
    async with sse_client(os.environ["SHOP_URL"]):
        pass
""",
    "opened outside this trial": """
clients = []
async def support(trial):
    if not clients:
        clients.append(await Client(STDIO).__aenter__())
    await clients[0].call_tool("open_ticket")
""",
    "Remove the @tool": """
async def support(trial):
    async with Client(STDIO) as client:
        await tool(client.list_prompts, name="wrapped", ignore=["meta"])()
""",
    "either a command": "support = mcp_server('x', url='https://desk.example')",
    "Give text": "support = mcp_server('x', env={'A': None})",
    "matches nothing": "support = agent(len, tools=[mcp_server('x', files=['none'])])",
}


@pytest.mark.parametrize("told", REFUSED)
def test_what_cannot_be_proxied_is_refused(project, shop, told):
    write(project, REFUSED[told])

    with pytest.raises(InputError, match=told):
        project.record(A, k=2)
    assert not shop.requests


def test_a_run_of_plain_tools_imports_no_server_or_client(project):
    project.suite()
    project.write(
        "a.py",
        """
        import sys
        def support(trial):
            return [n for n in ("mcp", "starlette", "uvicorn", "httpx") if n in sys.modules]
        """,
    )
    project.cli("run", "suite.jsonl", "--agent", A)

    assert project.outputs() == [[]]
