"""HTTP requests as tool calls, for each client that vcrpy has a stub for."""

import socket

import pytest

import evalledger
from evalledger import InputError

HEAD = """
import asyncio, json, os, urllib.error, urllib.request
import aiohttp, httpx, httpx2, requests
URL = os.environ["SHOP_URL"]
"""
# Each defines call(method, path, body, timeout) -> (status, bytes).
CLIENTS = {
    "requests": """
SESSION = requests.Session()
def call(method, path, body=None, timeout=9):
    got = SESSION.request(method, URL + path, json=body, timeout=timeout)
    return got.status_code, got.content
""",
    "httpx": """
CLIENT = httpx.Client(follow_redirects=True)
def call(method, path, body=None, timeout=9):
    got = CLIENT.request(method, URL + path, json=body, timeout=timeout)
    return got.status_code, got.content
""",
    "urllib": """
def call(method, path, body=None, timeout=9):
    kind = {"Content-Type": "application/json"} if body else {}
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(URL + path, data, kind, method=method)
    try:
        with urllib.request.urlopen(request, timeout=timeout) as got:
            return got.status, got.read()
    except urllib.error.HTTPError as got:
        return got.status, got.read()
""",
    "async httpx": """
CLIENT = httpx.AsyncClient(follow_redirects=True)
async def call(method, path, body=None, timeout=9):
    got = await CLIENT.request(method, URL + path, json=body, timeout=timeout)
    return got.status_code, got.content
""",
    "aiohttp": """
async def call(method, path, body=None, timeout=9):
    limit = aiohttp.ClientTimeout(total=timeout)
    async with aiohttp.ClientSession(URL) as client:
        async with client.request(method, path, json=body, timeout=limit) as got:
            return got.status, await got.read()
""",
    "requests in to_thread": """
async def call(method, path, body=None, timeout=9):
    got = await asyncio.to_thread(requests.request, method, URL + path, json=body, timeout=timeout)
    return got.status_code, got.content
""",
}
CLIENTS["httpx2"] = CLIENTS["httpx"].replace("httpx", "httpx2")
CLIENTS["async httpx2"] = CLIENTS["async httpx"].replace("httpx", "httpx2")
each_client = pytest.mark.parametrize("client", CLIENTS)


def write_agent(project, client, body, extra=""):
    """`body` is written for an async client."""
    code = "async def agent(trial):\n" + "".join(f"    {line}\n" for line in body)
    if "async def" not in CLIENTS[client]:
        code = code.replace("async def", "def").replace("await ", "")
    project.write("a.py", HEAD + CLIENTS[client] + code + extra)
    return "a.py:agent"


@each_client
def test_32_trials_at_once_each_get_only_their_own_answers(project, shop, client):
    body = [
        "got = []",
        "for step in range(4):",
        "    _, content = await call('GET', f'/echo?n={step}&task={trial.task_id}')",
        "    got.append(json.loads(content))",
        "return [answer['query'] for answer in got]",
    ]
    agent = write_agent(project, client, body)
    project.suite(32)
    project.run(agent, tools="record", concurrency=32, name="recorded")
    sent = len(shop.requests)

    report = project.run(agent, concurrency=32)

    assert (sent, len(shop.requests), report.tool_calls, report.unreplayable) == (128, 128, 128, 0)
    for task in (f"t{n}" for n in range(32)):
        own = [{"n": str(step), "task": task} for step in range(4)]
        assert project.outputs(task=task) == project.outputs("recorded", task) == [own]


VARIED = [
    "paths = ['/orders/A1?zipped=1', '/nothing', '/moved', '/image']",
    "got = [await call('GET', path) for path in paths]",
    "got.append(await call('POST', '/orders/A1/refund', {'amount': 5}))",
    "got.append(await call('GET', '/orders/A1'))",
    "return [[status, content.decode('latin-1')] for status, content in got]",
]


@each_client
def test_what_one_client_recorded_replays_byte_for_byte_in_every_other(project, shop, client):
    project.record(write_agent(project, client, VARIED))
    [recorded] = project.outputs()
    shop.requests.clear()

    for other in CLIENTS:
        project.run(write_agent(project, other, VARIED))

        assert project.outputs() == [recorded], other
    active = '{"status": "active", "refunded": 0}'
    assert recorded[:3] == [[200, active], [404, '{"error": "not found"}'], [200, active]]
    assert recorded[3][1].encode("latin-1") == bytes(range(256))
    assert recorded[5] == [200, active.replace("0", "5")] and not shop.requests


@each_client
def test_a_refused_connection_and_a_timeout_raise_the_same_in_replay(
    project, shop, client, monkeypatch
):
    body = [
        "try:",
        "    await call('GET', trial.input, timeout=0.1)",
        "except Exception as error:",
        "    return type(error).__name__",
    ]
    agent = write_agent(project, client, body)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for path, url in (
            ("/slow", shop.url),
            ("/x", f"http://127.0.0.1:{unused.getsockname()[1]}"),
        ):
            monkeypatch.setenv("SHOP_URL", url)
            project.suite([{"id": "t0", "input": path}])
            project.run(agent, tools="record")
            [recorded] = project.outputs()

            report = project.run(agent)

            assert project.outputs() == [recorded], report.examples
            assert ("Timeout" if path == "/slow" else "Conn") in recorded.replace("URL", "Conn")


@each_client
def test_an_unrecorded_request_is_a_miss_even_if_the_agent_catches_everything(
    project, shop, client
):
    body = ["try:", "    await call('POST', '/echo', {'n': 1})", "except BaseException: pass"]
    project.record(write_agent(project, client, body))

    report = project.run(write_agent(project, client, [line.replace("1", "2") for line in body]))

    assert (report.unreplayable, len(shop.requests)) == (1, 1)
    assert "body.n was 1 and is now 2" in report.examples["unreplayable"]


def test_with_no_recording_the_run_is_refused_and_its_name_stays_free(project, shop):
    agent = write_agent(project, "httpx", ["return call('GET', '/orders/A1')[0]"])

    with pytest.raises(InputError, match="--tools record"):
        project.run(agent, name="first")

    assert not shop.requests
    assert project.run(agent, name="first", tools="record").finished


def test_a_live_post_needs_permission_unless_its_route_is_declared_a_read(project, shop):
    agent = write_agent(project, "requests", ["return call('POST', '/echo/7', {'q': 1})[0]"])
    with pytest.raises(InputError, match=r"POST 127.*/echo/\{id\} for real"):
        project.run(agent, tools="record")
    assert not shop.requests

    project.write("evalledger.toml", '[tools."POST 127.0.0.1/echo/{id}"]\neffect = "read"')
    project.run(agent, tools="record")

    assert project.outputs() == [200]


def test_a_route_can_ignore_a_field_of_the_query_the_body_or_the_headers(project, shop):
    body = [
        "import uuid",
        "fresh = [str(uuid.uuid4()) for _ in range(3)]",
        "return requests.post(URL + '/orders/A1/refund', params={'nonce': fresh[0]},",
        "    json={'amount': 1, 'note': fresh[1]}, headers={'Idempotency-Key': fresh[2]}).json()",
    ]
    agent = write_agent(project, "requests", body)
    project.record(agent)
    assert "looks like a fresh id" in project.run(agent).examples["unreplayable"]

    ignore = 'ignore = ["nonce", "note", "Idempotency-Key"]'
    project.write("evalledger.toml", f'[tools."POST /orders/*/refund"]\n{ignore}')
    project.run(agent)

    assert project.outputs() == [{"refunded": 1}]


def test_a_header_that_picks_the_tenant_is_part_of_the_match(project, shop):
    def ask(tenant):
        line = f"return httpx.get(URL + '/orders/A1', headers={{'X-Tenant': '{tenant}'}}).json()"
        return write_agent(project, "httpx", [line])

    project.record(ask("north"))

    assert "headers.x-tenant was" in project.run(ask("south")).examples["unreplayable"]


@pytest.mark.parametrize(
    "session",
    [
        "with requests.Session() as c: c.post(URL + '/login'); return c.get(URL + '/me').json()",
        "with httpx.Client() as c: c.post(URL + '/login'); return c.get(URL + '/me').json()",
        "async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as c:\n"
        "        await c.post(URL + '/login'); return await (await c.get(URL + '/me')).json()",
    ],
)
def test_a_session_cookie_replays_and_is_not_stored(project, shop, session):
    agent = write_agent(project, "aiohttp", [session])
    project.record(agent)

    project.run(agent)

    assert project.outputs() == [{"known": True}]
    assert shop.tenants[""]["session"].encode() not in project.stored_bytes()


def test_an_upload_matches_whatever_its_boundary_but_not_with_other_content(project, shop):
    def upload(content):
        line = f"return requests.put(URL + '/echo', files={{'f': {content!r}}}).status_code"
        return write_agent(project, "requests", [line])

    project.record(upload(b"\xff one"))

    assert project.run(upload(b"\xff one")).unreplayable == 0
    assert project.run(upload(b"\xff two")).unreplayable == 1


def test_a_request_inside_a_tool_is_part_of_its_answer(project, shop):
    extra = "from evalledger import tool\n@tool\ndef look(): return call('GET', '/orders/A1')[0]"
    agent = write_agent(project, "requests", ["return look()"], extra)

    assert project.record(agent).tool_calls == project.run(agent).tool_calls == 1
    assert len(shop.requests) == 1


def test_a_host_allowed_by_name_stays_live_and_is_no_step(project, shop):
    project.write("evalledger.toml", f'[network]\nallow = ["{shop.url}"]')
    raw = f"import socket; socket.create_connection(('127.0.0.1', {shop.server_port})).close()"

    report = project.run(
        write_agent(project, "httpx", [raw, "return call('GET', '/orders/A1')[0]"])
    )

    assert (project.outputs(), report.tool_calls, len(shop.requests)) == ([200], 0, 1)


def test_a_client_that_cannot_be_recorded_never_connects_in_replay(project, shop):
    look = "call('GET', '/orders/A1')"
    project.record(write_agent(project, "httpx", [look]))
    early = "from http.client import HTTPConnection"
    raw = f"HTTPConnection('{shop.host}').request('POST', '/orders/A1/cancel')"

    report = project.run(write_agent(project, "httpx", [look, raw], early))

    assert "cannot be recorded" in report.examples["unreplayable"]
    assert len(shop.requests) == 1


def test_a_thread_from_before_the_run_cannot_make_a_live_request(project, shop):
    extra = """
import queue, threading
ASKED, DONE = queue.Queue(), queue.Queue()
def serve():
    try:
        call("POST", ASKED.get())
    except Exception:
        pass
    DONE.put(None)
threading.Thread(target=serve, daemon=True).start()
"""
    agent = write_agent(project, "httpx", ["ASKED.put('/orders/A1/cancel')", "DONE.get()"], extra)

    with pytest.raises(InputError, match="outside a trial"):
        project.run(agent)
    assert not shop.requests


def test_a_library_that_the_agent_imports_late_is_recorded_too(project, shop):
    project.suite()
    project.write(
        "a.py",
        f"""
        def agent(trial):
            from urllib import request
            return request.urlopen("{shop.url}/orders/A1").status
        """,
    )
    command = ["run", "suite.jsonl", "--agent", "a.py:agent", "--json"]

    assert project.cli(*command, "--tools", "record")["tool_calls"] == 1
    assert project.cli(*command)["unreplayable"] == 0 and len(shop.requests) == 1


def test_a_live_run_shows_the_answers_that_changed_and_exits_1(project, shop):
    project.write("evalledger.toml", '[tools."POST /tickets"]\nvolatile = ["id", "at"]')
    body = [
        "ticket = json.loads(call('POST', '/tickets', {'about': 'lamp'})[1])",
        "call('POST', f'/tickets/{ticket[\"id\"]}/close')",
        "call('GET', '/orders/A1')",
    ]
    agent = write_agent(project, "httpx", body)
    project.record(agent)
    shop.tenants.clear()
    assert project.run(agent, tools="live", allow_live_writes=True).changed_answers == []
    shop.tenants[""]["orders"]["A1"]["status"] = "lost"

    live = ["--tools", "live", "--allow-live-writes"]
    said = project.cli("run", "suite.jsonl", "--agent", agent, *live, code=1)

    assert 'body.status was "active" and is now "lost"' in said
    assert len(evalledger.report("latest").changed_answers) == 1


def test_a_miss_that_comes_of_a_cached_token_says_so(project, shop):
    fetch, look = "call('POST', '/echo/token')", "call('GET', '/orders/A1')"
    for recorded, replayed in (([look], [fetch, look]), ([fetch, look], [look])):
        project.suite([{"id": "t0", "input": recorded}])
        project.record(write_agent(project, "httpx", recorded))

        report = project.run(write_agent(project, "httpx", replayed))

        assert "keeps its token between trials" in report.examples["unreplayable"]
