"""The rules of replay, each for a Python tool, an HTTP route and an MCP tool of one service."""

import json
import socket
import textwrap
import threading
import time
import uuid

import pytest
import uvicorn
from mcp import MCPError
from mcp.server.lowlevel import Server
from mcp_types import CallToolResult, ListToolsResult, TextContent, Tool, ToolAnnotations
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse
from starlette.routing import Route

import evalledger
from evalledger import InputError

READS = ["find", "status", "get", "tickets", "price", "dump"]
WRITES = ["refund", "cancel", "create", "send", "pay", "explode", "reset"]


class Service:
    def __init__(self):
        self.calls = []
        self.reset()

    def answer(self, name, arguments):
        self.calls.append(name)
        return getattr(self, name)(**arguments)

    def reset(self):
        self.order, self.made, self.sent, self.polls = {"status": "active", "paid": 0}, [], [], 0

    def dump(self):
        return {"order": self.order, "sent": self.sent}

    def find(self, **arguments):
        return {"found": arguments}

    def status(self):
        self.polls += 1
        return "pending" if self.polls == 1 else "done"

    def get(self):
        return self.order

    def refund(self, amount):
        self.order["paid"] += amount
        return amount

    def cancel(self):
        self.order["status"] = "cancelled"

    def create(self):
        self.made.append(f"T-{uuid.uuid4().hex}")
        return self.made[-1]

    def tickets(self):
        return self.made

    def price(self):
        return 10

    def send(self, body):
        self.sent.append(body)

    def pay(self, to):
        time.sleep(0.05)
        return f"paid {to}"

    def explode(self, token=""):
        raise KeyError(f"No such order. {token}")


@pytest.fixture(scope="module")
def served():
    service = Service()

    async def over_http(request):
        given = await request.json()
        try:
            answer = await run_in_threadpool(service.answer, request.path_params["name"], given)
        except KeyError as error:
            return JSONResponse(error.args[0], 500)
        return JSONResponse({"answer": answer})

    async def list_tools(context, params):
        hints = {name: ToolAnnotations(read_only_hint=name in READS) for name in READS + WRITES}
        schema = {"type": "object"}
        return ListToolsResult(
            tools=[Tool(name=n, input_schema=schema, annotations=hint) for n, hint in hints.items()]
        )

    async def call_tool(context, params):
        try:
            answer = await run_in_threadpool(service.answer, params.name, params.arguments or {})
        except KeyError as error:
            raise MCPError(-32000, error.args[0]) from None
        return CallToolResult(
            content=[TextContent(type="text", text=json.dumps({"answer": answer}))]
        )

    mcp = Server("service", on_list_tools=list_tools, on_call_tool=call_tool)
    app = mcp.streamable_http_app(stateless_http=True, json_response=True)
    app.router.routes.append(Route("/rpc/{name}", over_http, methods=["POST"]))
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    service.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    yield service
    server.should_exit = True
    thread.join(5)


HEAD = """
import os, random, uuid
from concurrent.futures import ThreadPoolExecutor
import httpx, openai
from evalledger import agent, current_trial, environment, mcp_server, tool

CLIENT = httpx.Client(base_url=os.environ["SERVICE_URL"])

def post(name, **arguments):
    token = {"authorization": "Bearer " + os.environ.get("SERVICE_TOKEN", "none")}
    got = CLIENT.post("/rpc/" + name, json=arguments, headers=token)
    if got.is_error:
        raise LookupError(got.json())
    return got.json()["answer"]

@environment
def world(trial):
    post("reset")
    yield lambda: post("dump")

def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda each: each(), calls))
"""
KINDS = {
    "python": f"""
def make(name):
    effect = "read" if name in {READS} else "write"
    return tool(lambda **given: post(name, **given), name=name, effect=effect)
TOOLS = [make(name) for name in {READS + WRITES}]
def call(name, **arguments): return current_trial().call(name, arguments)
""",
    "http": "TOOLS, call = [], post\n",
    "mcp": """
token = {"authorization": "Bearer " + os.environ.get("SERVICE_TOKEN", "none")}
TOOLS = [mcp_server(url=os.environ["SERVICE_URL"] + "/mcp", headers=token)]
def call(name, **arguments):
    return current_trial().call(name, arguments)["content"][0]["data"]["answer"]
""",
}


class Bench:
    """An agent whose body calls the service by one kind of tool."""

    def __init__(self, project, service, kind):
        self.project, self.service, self.kind = project, service, kind
        self.declare("none")

    def declare(self, name, *lines):
        is_http = self.kind == "http"
        text = "".join(f'[tools."POST /rpc/{read}"]\neffect = "read"\n' for read in READS * is_http)
        label = f'"POST /rpc/{name}"' if is_http else name
        self.project.write("evalledger.toml", text + "\n".join([f"[tools.{label}]", *lines]))

    def run(self, body, grader=None, world="world", **options):
        decorator = f"@agent(tools=TOOLS, environment={world})\ndef support(trial):\n"
        code = textwrap.indent(textwrap.dedent(body), "    ")
        self.project.write("a.py", HEAD + KINDS[self.kind] + decorator + code)
        self.service.calls.clear()
        report = self.project.run("a.py:support", grader, **options)
        assert options.get("tools") or not self.service.calls
        assert not report.agent_failures, report.examples
        return report

    def record(self, body, grader=None, **options):
        return self.run(body, grader, tools="record", **options)

    def replayed(self, body, **options):
        assert not (report := self.run(body, **options)).unreplayable, report.examples
        return self.project.outputs()

    def missed(self, body):
        return self.run(body).examples["unreplayable"]


@pytest.fixture(params=KINDS)
def bench(request, project, served, monkeypatch):
    monkeypatch.setenv("SERVICE_URL", served.url)
    served.reset()
    return Bench(project, served, request.param)


def test_arguments_match_by_value_and_type(bench):
    bench.record('call("find", id="a", n=5); call("find", flag=True)')

    assert bench.replayed('return call("find", n=5.0, id="a")') == [{"found": {"id": "a", "n": 5}}]
    assert 'n was 5 and is now "5"' in bench.missed('call("find", id="a", n="5")')
    assert "flag was true and is now 1" in bench.missed('call("find", flag=1)')


def test_a_fresh_id_is_a_miss_that_names_its_field_until_it_is_ignored(bench):
    body = 'return call("send", body=str(uuid.uuid4()))'
    bench.record(body)

    assert 'fresh id or time: declare ignore=["body' in bench.missed(body)
    bench.declare("send", 'ignore = ["body.body"]' if bench.kind == "http" else 'ignore = ["body"]')
    assert bench.replayed(body) == [None]


def test_reads_get_their_own_answers_in_any_order(bench):
    bench.record('call("find", id="a"); call("find", id="b")')
    answers = [[{"found": {"id": "b"}}, {"found": {"id": "a"}}]]

    assert bench.replayed('return [call("find", id=x) for x in "ba"]') == answers
    assert (
        bench.replayed('return at_once(*(lambda x=x: call("find", id=x) for x in "ba"))') == answers
    )


def test_a_repeated_read_follows_its_sequence_and_the_writes(bench):
    body = """
        seen = [call("status"), call("status"), call("get")["paid"]]
        call("refund", amount=5)
        return [*seen, call("get")["paid"]]
        """
    bench.record(body)

    assert bench.replayed(body) == [["pending", "done", 0, 5]]


def test_changed_code_behind_one_schema_is_stale_and_does_not_ship(bench):
    bench.project.suite(10)
    bench.project.write("service.py", "RATE = 1")
    bench.declare("refund", 'files = ["service.py"]')
    body = 'call("refund", amount=5)'
    bench.record(body, lambda t: True, name="main")
    bench.run(body, lambda t: True, name="same")
    bench.project.write("service.py", "RATE = 100")

    report = bench.run(body, lambda t: True, name="change")

    assert "stale" in report.examples["unreplayable"]
    assert evalledger.gate("main", "same", margin=0.5).decision == "ship"
    assert evalledger.gate("main", "change", margin=0.5).decision == "inconclusive"


def test_the_trials_own_state_is_part_of_the_match(bench):
    body = """
        trial.state["total"] = call("refund", amount=5)
        trial.state["currency"] = "USD"
        return [trial.state["total"], call("price")]
        """
    bench.record(body)

    assert bench.replayed(body) == [[5, 10]]
    assert "different trial.state" in bench.missed(body.replace("USD", "JPY"))


def test_a_trial_lists_the_id_that_it_was_given(bench):
    body = 'return [[call("create")], call("tickets")]'
    bench.record(body, k=2)

    (first, listed), (second, also_listed) = bench.replayed(body, k=2)

    assert first == listed != second == also_listed


def test_a_state_check_never_reads_another_trials_ignored_text(bench):
    bench.declare("send", 'ignore = ["body.body"]' if bench.kind == "http" else 'ignore = ["body"]')

    def polite(t):
        return "sorry" in t.final_state["sent"][0]

    assert bench.record('call("send", body="We are sorry")', polite).pass_rate == 1
    assert bench.run('call("send", body="We are sorry")', polite).pass_rate == 1
    assert bench.run('call("send", body="Go away")', polite).ungraded == 1


def test_on_one_shared_service_every_first_read_is_fresh_or_the_run_is_refused(bench):
    body = 'first = call("get")["status"]; call("cancel"); return first'
    with pytest.raises(InputError, match="writes have not been undone"):
        bench.record(body, world=None, k=4, allow_live_writes=True)

    bench.record(body, k=4)

    assert bench.project.outputs() == ["active"] * 4


def test_a_live_refund_is_made_once_though_the_provider_then_fails(bench, provider):
    provider.fail(503)
    body = """
        call("refund", amount=5)
        return openai.OpenAI().responses.create(model="gpt-4o", input="Hi").output_text
        """

    bench.record(body, world=None, allow_live_writes=True)

    assert (bench.project.outputs(), bench.service.order["paid"]) == (["Hello."], 5)


def test_three_parallel_writes_replay_100_times(bench):
    body = """
        names = random.Random(trial.seed).sample("abc", 3)
        return sorted(at_once(*(lambda x=x: call("pay", to=x) for x in names)))
        """
    bench.record(body)

    assert bench.replayed(body, k=100) == [["paid a", "paid b", "paid c"]] * 100


def test_a_tool_that_raised_raises_the_same_again(bench):
    body = """
        try:
            call("explode")
        except Exception as error:
            return [type(error).__name__, str(error)]
        """
    bench.record(body)
    [recorded] = bench.project.outputs()

    assert bench.replayed(body) == [recorded] and "No such order" in recorded[1]


def test_8_threads_of_50_calls_are_all_recorded_and_replayed(bench):
    body = """
        def many(thread):
            asked = [{"thread": thread, "n": n} for n in range(50)]
            return [call("find", **each)["found"] for each in asked] == asked
        return at_once(*(lambda x=x: many(x) for x in range(8)))
        """

    assert bench.record(body).tool_calls == 400
    assert bench.replayed(body) == [[True] * 8]


def test_a_token_is_in_no_stored_byte_and_a_new_one_still_matches(bench, monkeypatch):
    body = """
        token = os.environ["SERVICE_TOKEN"]
        try:
            call("explode", token=token)
        except Exception as error:
            return [call("find", key=token)["found"]["key"] == token, token in str(error)]
        """
    monkeypatch.setenv("SERVICE_TOKEN", old := uuid.uuid4().hex)
    bench.record(body)
    monkeypatch.setenv("SERVICE_TOKEN", new := uuid.uuid4().hex)

    assert bench.replayed(body) == [[True, True]]
    stored = bench.project.stored_bytes()
    assert old.encode() not in stored and new.encode() not in stored


def test_streamed_parallel_calls_stay_apart_each_with_its_own_result(bench, provider):
    provider.reply = lambda body: [("find", {"id": "a"}), ("find", {"id": "b"})]
    body = """
        import json
        texts = {}
        for chunk in openai.OpenAI().chat.completions.create(model="m", messages=[], stream=True):
            for part in chunk.choices[0].delta.tool_calls or ():
                texts[part.index] = texts.get(part.index, "") + part.function.arguments
        at_once(*(lambda text=text: call("find", **json.loads(text)) for text in texts.values()))
        """

    def apart(t):
        asked = [each["arguments"]["id"] for each in t.model_calls[0].tool_calls]
        own = [
            (f"'{x}'" in str(c.arguments), f"'{x}'" in str(c.result))
            for c in t.tool_calls
            for x in asked
        ]
        return asked == ["a", "b"] and sorted(own) == [(False, False)] * 2 + [(True, True)] * 2

    assert bench.record(body, apart).pass_rate == bench.run(body, apart).pass_rate == 1
