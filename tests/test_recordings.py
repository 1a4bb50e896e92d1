"""`recordings list`, `misses`, `check`, `import` and `export`."""

import json
import tomllib

import pytest
from test_real_trajectories import SCRIPTED_AIRLINE, airline, wrong_answers  # noqa: F401

import evalledger
from evalledger import InputError
from evalledger.ledger.steps import ToolCall, Transcript
from evalledger.replay import neighbours
from evalledger.replay.cursor import Cursor
from evalledger.replay.keys import call_key
from evalledger.replay.misses import explain_miss
from evalledger.replay.portable_files import file_name
from evalledger.replay.recordings import Recordings
from evalledger.replay.toolbox import Rules

TOKEN = "s3cret-Token-0123456789"
HEAD = """
import os, uuid
import httpx
from evalledger import Trial, agent, current_trial, environment, tool

@environment(isolated=True)
def tenant(trial):
    own = trial.world.headers = {"x-tenant": os.environ.get("TENANT") or uuid.uuid4().hex}
    trial.world.redirect("https://shop.example", os.environ["SHOP_URL"], own)
    yield lambda: {
        "order": httpx.get(os.environ["SHOP_URL"] + "/orders/A1", headers=own).json(),
        "notes": [t["note"] for t in
                  httpx.get(os.environ["SHOP_URL"] + "/tickets", headers=own).json()["tickets"]],
    }
"""
SENDS = {
    "python": """
def send(method, path, body=None):
    headers = current_trial().world.headers
    return httpx.request(method, os.environ["SHOP_URL"] + path, json=body, headers=headers).json()
""",
    "http": """
def send(method, path, body=None):
    return httpx.request(method, "https://shop.example" + path, json=body).json()
def tool(function=None, **_):
    return function or (lambda function: function)
""",
}
TOOLS = """
@tool(effect="read")
def get_order(): return send("GET", "/orders/A1")
@tool
def search(words): return send("POST", "/echo/search", {"words": words})
@tool
def refund(amount): return send("POST", "/orders/A1/refund", {"amount": amount})
@tool
def cancel(): return send("POST", "/orders/A1/cancel")
@tool
def escalate(note): return send("POST", "/tickets", {"note": note})["open"]

@agent(environment=tenant)
def support(trial):
    return [BODY]
"""
NAMES = {
    "python": {name: name for name in ("search", "refund", "cancel", "escalate")},
    "http": {
        "search": "POST shop.example/echo/search",
        "refund": "POST shop.example/orders/{id}/refund",
        "cancel": "POST shop.example/orders/{id}/cancel",
        "escalate": "POST shop.example/tickets",
    },
}


@pytest.fixture(params=SENDS)
def desk(request, project, shop):
    """Runs an agent that makes the calls given, by Python tools or by bare HTTP."""

    def run(body, **options):
        project.write("a.py", HEAD + SENDS[request.param] + TOOLS.replace("BODY", body))
        return project.run("a.py:support", **options)

    run.kind, run.names = request.param, NAMES[request.param]
    return run


def advice_of(report):
    return {(a.tool, a.effect or a.ignore[0].removeprefix("body.")): a for a in report.declarations}


def files(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def test_list_tells_what_is_recorded_and_what_has_gone_stale(project):
    assert evalledger.recordings_list().tasks == []
    evalledger.init(".")
    evalledger.run(tools="record", allow_live_writes=True, k=2, name="first")
    project.edit("shop.py", '"queued": True', '"queued": 1')

    listed = project.cli("recordings", "list", "--json")["tasks"]
    stale = [task for task in listed if task["stale"]]

    assert {(t["recordings"], *t["runs"], t["in_suite"]) for t in listed} == {(2, "first", True)}
    assert 0 < len(stale) < len(listed) and stale[0]["to_record"] == ["escalate"]
    assert "STALE: escalate" in project.cli("recordings", "list")
    assert list(project.cli("recordings", "check", "--json", code=1)["stale"]) == ["escalate"]
    evalledger.run(tools="record", allow_live_writes=True, k=1, name="second")
    assert not any(task.to_record for task in evalledger.recordings_list().tasks)
    check = evalledger.recordings_check()
    assert (check.checked, check.stale, check.changed_answers) == (len(listed), {}, [])
    everything = evalledger.recordings_export("all").recordings
    assert evalledger.recordings_export("now", current=True).recordings < everything


def test_misses_advises_what_recovers_and_a_real_run_agrees(desk, project):
    desk("search('a lamp'), escalate(f'Broken, {trial.index} times')", tools="record", k=2)
    body = "trial.index == 0 and search('a lamp'), escalate('It came in pieces')"
    missed = desk(body, k=3)
    (project.folder / "a.py").unlink()

    report = evalledger.recordings_misses("latest")
    advice = advice_of(report)
    note, read = advice[desk.names["escalate"], "note"], advice[desk.names["search"], "read"]

    assert [(g.tool, g.cause, g.trials) for g in report.groups] == [(note.tool, "arguments", 3)]
    assert '"Broken, 0 times" and "It came in pieces"' in note.equates[0]
    assert any("snapshot" in hidden for hidden in note.hides)
    assert (read.verdict, read.recovers, missed.unreplayable) == ("advised", 0, 3)
    if desk.kind == "http":  # Each ticket has a fresh id, which nothing declares.
        assert note.verdict == "unsafe" and any("echoed" in hidden for hidden in note.hides)
        route = f'[tools."{note.tool}"]\nvolatile = ["id", "at"]\n'
        project.write("evalledger.toml", route)
        report = evalledger.recordings_misses("latest")
        note = advice_of(report)[note.tool, "note"]
    assert (note.verdict, note.recovers, report.advised_recovers) == ("advised", 1, 3)
    project.write("evalledger.toml", note.toml)
    assert desk(body, k=3).unreplayable == 2
    project.write("evalledger.toml", report.advised)
    assert desk(body, k=3).unreplayable == 0


def test_misses_flags_what_the_recordings_prove_unsafe(desk, project):
    desk("cancel(), refund(5 + trial.index), get_order()", tools="record", k=2)
    desk("cancel(), refund(9) if trial.index else 0", name="amount", k=2)
    desk("refund(5)", name="skips")

    amount = advice_of(evalledger.recordings_misses("amount"))[desk.names["refund"], "amount"]
    skips = evalledger.recordings_misses("skips")
    cancel = advice_of(skips)[desk.names["cancel"], "read"]

    assert (amount.verdict, amount.recovers) == ("unsafe", 1)
    assert "refunded was 5 and is now 6" in amount.evidence
    assert (cancel.verdict, skips.advised, skips.groups[0].cause) == ("unsafe", "", "other writes")
    assert "recordings misses" in project.cli("report", "skips")
    text = project.cli("recordings", "misses", "amount")
    assert "UNSAFE" in text and "[tools" not in text


PLAIN = """
from evalledger import tool
@tool(effect="read")
def get_order(order_id): return {"order_id": order_id, "amount": len(order_id)}
@tool(ignore=["trace"])
def hand_over(summary, trace): return "done"
@tool
def think(thought): return ""
def support(trial):
    BODY
"""


def test_misses_names_other_causes_and_keeps_what_is_ignored_already(project):
    def write(body):
        project.write("a.py", PLAIN.replace("BODY", body))

    write("get_order(trial.input), hand_over('It is late', 1)")
    project.suite([{"id": "t0", "input": "A"}, {"id": "t1", "input": "BB"}])
    project.record("a.py:support", name="recorded")
    project.suite([{"id": "t0", "input": "A"}, {"id": "t1", "input": "BB"}, {"id": "new"}])
    calls = "lambda: get_order('C'), lambda: hand_over('So late', 2), lambda: think('Hm')"
    write(f"[{calls}][trial.index]()")
    project.run("a.py:support", k=3)

    report = evalledger.recordings_misses("latest")
    advice = advice_of(report)

    assert {g.cause for g in report.groups} == {"arguments", "new tool", "no recording"}
    assert sum(g.trials for g in report.groups) == report.unreplayable == 9
    assert advice["get_order", "order_id"].verdict == "unsafe"
    assert (advice["think", "local"].verdict, advice["think", "local"].recovers) == ("unproven", 2)
    assert tomllib.loads(report.advised) == {
        "tools": {"hand_over": {"ignore": ["trace", "summary"]}}
    }
    with pytest.raises(InputError, match="did not replay"):
        evalledger.recordings_misses("recorded")


def test_a_miss_among_many_recordings_compares_few(monkeypatch):
    calls = [ToolCall("find", {"id": n, "kind": "a"}, n, effect="read") for n in range(5000)]
    recordings = Recordings(lambda _: Rules("read", [], [], None))
    recordings.add(Transcript(calls))
    compared, real = [], neighbours.differences
    monkeypatch.setattr(neighbours, "differences", lambda *a: compared.append(1) or real(*a))
    asked = {"id": 4321, "kind": "b"}

    why = explain_miss(Cursor(recordings, 0), call_key("find", None, asked, None), asked, None)

    assert 'find(id=4321, kind="a"): kind was' in why and len(compared) < 700


def test_check_shows_a_changed_answer_and_never_writes(desk, project, shop, monkeypatch):
    desk("get_order(), get_order(), cancel(), get_order()", tools="record", k=2)
    shop.requests.clear()
    head = evalledger.verify().head

    same = evalledger.recordings_check()
    shop.tenants["moved"] = {"orders": {"A1": {"status": "held", "refunded": 0}}}
    monkeypatch.setenv("TENANT", "moved")
    text = project.cli("recordings", "check", code=1)

    assert (same.checked, same.changed_answers, same.unchecked) == (1, [], {"after a write": 1})
    assert 'status was "active" and is now "held"' in text
    assert shop.requests == [("GET", "/orders/A1")] * 2 and evalledger.verify().head == head


def test_check_is_inconclusive_where_nothing_can_be_checked(project, shop):
    project.write("a.py", HEAD + SENDS["python"] + TOOLS.replace("BODY", "cancel(), get_order()"))
    project.run("a.py:support", tools="record")

    assert "Checked 0 reads" in project.cli("recordings", "check", code=3)
    project.edit("a.py", "uuid4().hex", "uuid4().hex[:9]")
    assert evalledger.recordings_check().stale == {"the environment": ["t0"]}


def test_check_gives_tools_their_state_trial_and_types(project, monkeypatch):
    project.write(
        "a.py",
        """
        import os, time
        from datetime import date
        from evalledger import InfrastructureError, Trial, tool
        @tool(effect="read", volatile=["at"])
        async def price(trial: Trial, day: date, **rest):
            if os.path.exists("down"):
                raise InfrastructureError("no route")
            return {"at": time.time(), "in": trial.state["currency"], "day": day.day, **rest}
        @tool(effect="read")
        def lookup(state, key): return state[key]
        async def support(trial):
            await price(trial, date(2024, 1, 2), size=3)
            try:
                lookup(trial.state, "absent")
            except KeyError:
                trial.state["currency"] = "JPY"
            await price(trial, date(2024, 1, 3))
        """,
    )
    project.suite(state={"currency": "USD"})
    project.record("a.py:support")

    check = evalledger.recordings_check()
    project.write("down", "")

    assert (check.checked, check.changed_answers, check.broke) == (2, [], False)
    assert check.unchecked == {"recorded after the agent changed trial.state": 1}
    assert evalledger.recordings_check().broke


def test_credentials_stay_out_of_a_folder_and_go_only_to_trusted_hosts(project, shop, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    project.write(
        "a.py",
        """
        import os, httpx
        def support(trial):
            url = os.environ["SHOP_URL"] + "/echo"
            httpx.get(url, params={"who": os.environ["SHOP_TOKEN"]})
            httpx.post(url, json={"n": 1})
        """,
    )
    project.record("a.py:support")
    assert evalledger.recordings_check().checked == 1
    evalledger.recordings_export("out")
    assert TOKEN.encode() not in b"".join(files(project.folder / "out").values())
    project.edit("out/t0.recordings.json", '"effect": "write"', '"effect": "read"')
    evalledger.recordings_import("out", ledger="ci")
    shop.requests.clear()

    def check(**options):
        return evalledger.recordings_check("a.py:support", "suite.jsonl", ledger="ci", **options)

    assert f"--host {shop.host}" in str(check().unchecked) and not shop.requests
    trusted = check(hosts=shop.host)
    assert (trusted.checked, trusted.changed_answers, len(shop.requests)) == (1, [], 1)
    monkeypatch.delenv("SHOP_TOKEN")
    assert "needs a credential that is not here" in check(hosts=shop.host).unchecked
    assert shop.requests == [("GET", "/echo")]


def test_a_folder_replays_as_its_ledger_did(desk, project, shop):
    def replayed(ledger):
        desk(body, k=3, ledger=ledger)
        trials = evalledger.show("latest", "t0", ledger=ledger).trials
        return [(trial.outcome, trial.output, trial.final_state) for trial in trials]

    body, out = "get_order(), trial.index < 2 and refund(5 + trial.index)", project.folder / "out"
    desk("get_order(), refund(5 + trial.index % 2), cancel()", tools="record", k=4)
    project.write("out/README.md", "Ours.")
    assert project.cli("recordings", "export", "out", "--json")["recordings"] == 2
    first = files(out)
    desk("get_order(), refund(5 + trial.index % 2), cancel()", tools="record", k=4)
    assert evalledger.recordings_export("out").written == [] and files(out) == first
    shop.rate = 100
    desk("get_order(), refund(5)", tools="record")
    evalledger.recordings_export("out")
    name = "t0.recordings.json"
    assert files(out)[name].startswith(first[name][:-3]) and files(out)["README.md"] == b"Ours."

    added = project.cli("recordings", "import", "out", "--ledger", "ci", "--json")

    assert replayed("ci") == replayed(None)
    assert [state["order"]["refunded"] for *_, state in replayed("ci")] == [500, 6, 0]
    assert (added["added"], evalledger.recordings_import("out", ledger="ci").added) == (5, 0)
    assert evalledger.recordings_import("out").added == 0 and evalledger.verify(ledger="ci").ok
    assert evalledger.recordings_export("out", ledger="ci").written == []
    assert evalledger.recordings_list(ledger="ci").tasks[0].runs == ["folder out"]


SERVER = """
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    name, listed = asked.get("params", {}).get("name"), {"inputSchema": {"type": "object"}}
    print(name or "", end="", file=open(os.environ["LOG"], "a"))
    reads = {"annotations": {"readOnlyHint": True}, **listed}
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "desk", "version": "1"}},
        "tools/list": {"tools": [{"name": "hand_over", **listed}, {"name": "hours", **reads}]},
        "tools/call": {"content": [{"type": "text", "text": os.environ["HOURS"]}]},
    }.get(asked["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""
CLIENT = """
import os, sys
from evalledger import agent, mcp_server
handed_on = {name: os.environ[name] for name in ("LOG", "HOURS")}
@agent(tools=[mcp_server(sys.executable, "server.py", env=handed_on)])
def support(trial):
    trial.call("hours"), trial.call("hand_over", {"summary": f"Wording {trial.index}"})
"""


def test_an_mcp_servers_recordings_are_exported_advised_on_and_checked(
    project, tmp_path, monkeypatch
):
    log = tmp_path / "log"
    monkeypatch.setenv("LOG", str(log))
    monkeypatch.setenv("HOURS", "9 to 5")
    project.write("server.py", SERVER)
    project.write("a.py", CLIENT)
    project.record("a.py:support")
    evalledger.recordings_export("out")
    evalledger.recordings_import("out", ledger="ci")
    log.write_text("")

    assert project.run("a.py:support", k=2, ledger="ci").unreplayable == 1
    project.write("evalledger.toml", evalledger.recordings_misses("latest", ledger="ci").advised)
    assert project.run("a.py:support", k=2, ledger="ci").unreplayable == 0
    monkeypatch.setenv("HOURS", "closed")
    [changed] = project.cli("recordings", "check", "--json", code=1)["changed_answers"]
    assert '"9 to 5" and is now "closed"' in changed["changes"][0] and log.read_text() == "hours"
    project.edit("server.py", "Unknown", "Never heard of")
    assert "MCP server" in evalledger.recordings_list().tasks[0].to_record[0]


def test_any_task_id_gets_a_file_of_its_own(project):
    ids = ["a", "A", "../a", "a/b", "a-b", "con", ".", "é", "x" * 200, "x" * 199 + "X"]
    project.write("a.py", PLAIN.replace("BODY", r"return get_order('\ud800\0'), get_order((1, 2))"))
    project.suite([{"id": name} for name in ids])
    project.record("a.py:support")

    evalledger.recordings_export("out")
    evalledger.recordings_import("out", ledger="ci")

    assert len({name.lower() for name in files(project.folder / "out")}) == len(ids)
    assert project.run("a.py:support", ledger="ci").unreplayable == 0
    project.write(f"out/{file_name('a')}", "mine")
    with pytest.raises(InputError, match="no file of recordings"):
        evalledger.recordings_export("out")


def test_an_edited_file_works_or_says_where_it_is_broken(project):
    project.write("a.py", PLAIN.replace("BODY", "return get_order('A')['amount']"))
    project.record("a.py:support")
    evalledger.recordings_export("out")
    path = project.folder / "out/t0.recordings.json"
    text = path.read_text()
    catalog = '"catalogs": {"s": {"version": "1", "content": {"tools": []}}}, "calls"'

    for old, new, problem in [
        ('    "calls"', '<<<<<<< HEAD\n    "calls"', "line 10: A merge conflict"),
        ('"amount": 1', '"amount": 1,', "no comma after the last item, at line"),
        ('"result"', '"reslt"', "line 2: .* call 1, to get_order: there is no field `reslt`"),
        ('"generation": 0', '"generation": "new"', "line 2: .*generation"),
        ('"effect"', '"protocol": "http", "effect"', "'url' is missing"),
        ('"effect"', '"changes": [[["os"], 1]], "effect"', "`changes` must be"),
        ('"amount": 1', '"amount": {"$evalledger": "date", "value": "soon"}', "call 1"),
        ("recording.v1", "recording.v9", "recording.v9"),
        (text, "", "empty"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(InputError, match=f"t0.recordings.json.*{problem}"):
            evalledger.recordings_import("out", ledger="ci")
    edited = text.replace('"amount": 1', '"amount": 7').replace('"calls"', catalog)
    path.write_text("\ufeff" + edited, newline="\r\n")
    evalledger.recordings_import("out")
    project.run("a.py:support")
    evalledger.recordings_export("again")

    assert project.outputs() == [7]
    [_, newest] = json.loads((project.folder / "again/t0.recordings.json").read_text())
    assert newest["catalogs"] == {"s": {"version": "1", "content": {"tools": []}}}
    assert "no folder" in project.cli("recordings", "import", "absent", "--ledger", "x", code=2)


def test_a_live_run_becomes_recordings(desk, project):
    desk("get_order(), refund(5), get_order()", tools="live", name="live", k=2)

    added = project.cli("recordings", "import", "live", "--trials", "1", "--json")
    replay = desk("get_order(), refund(5), get_order()")

    assert (added["added"], added["calls"], replay.unreplayable) == (1, 3, 0)
    assert project.trials()[0].final_state["order"]["refunded"] == 5
    assert evalledger.recordings_import("live").added == 1


def chats(project, *trials):
    """Import trials of task 0, each a list of (tool, arguments, answer)."""

    def messages(calls):
        for name, arguments, answer in calls:
            call = {"id": "c", "function": {"name": name, "arguments": arguments}}
            yield {"role": "assistant", "tool_calls": [call]}
            yield from [{"role": "tool", "content": answer}] * (answer is not None)

    info = {"task": {"instruction": "Cancel it."}}
    rows = [
        {"task_id": 0, "trial": n, "reward": 1, "info": info, "traj": list(messages(calls))}
        for n, calls in enumerate(trials)
    ]
    evalledger.import_run(project.write("chats.json", json.dumps(rows)))


TYPED = """
from dataclasses import dataclass
from evalledger import current_trial, tool
@dataclass
class Order:
    status: str
@tool(effect="read")
def get_order(order_id: str, full: bool = False) -> Order:
    return Order(current_trial().state["status"])
@tool
def cancel(order_id: str) -> str:
    current_trial().state["status"] = "cancelled"
    return "{}"
def support(trial):
    return [get_order("A").status, cancel("A"), get_order("A").status]
def is_cancelled(t):
    return t.final_state["status"] == "cancelled"
"""
GET, CANCEL = ("get_order", '{"order_id": "A"}'), ("cancel", '{"order_id": "A"}', "{}")
WHOLE = [(*GET, '{"status": "active"}'), CANCEL, (*GET, '{"status": "cancelled"}')]


def test_imported_calls_are_bound_to_todays_tools_and_give_no_final_state(project):
    wrong = (*GET, '{"status": "wrong"}')
    chats(
        project,
        [(*GET, "Error: busy"), ("get_order", "{oops", "?"), *WHOLE],
        [("wipe", "{}", "ok"), wrong],
        [(*CANCEL[:2], None), wrong],
    )
    project.write("a.py", TYPED)
    task = {"id": "0", "state": {"status": "active"}}
    options = {"agent": "a.py:support", "suite": project.suite([task])}
    with pytest.raises(InputError, match="--pair-by id"):
        evalledger.recordings_import("chats", **options)
    project.suite([task | {"user": "Cancel it."}])

    added = evalledger.recordings_import("chats", **options)
    report = project.run("a.py:support", "a.py:is_cancelled", k=3)

    assert (added.added, added.calls, sum(added.skipped_calls.values())) == (1, 3, 6)
    assert project.outputs(task="0") == [["active", "{}", "cancelled"]] * 3
    assert (report.unreplayable, report.ungraded) == (0, 3)
    assert evalledger.recordings_import("chats", **options).added == 0
    project.record("a.py:support")
    assert project.run("a.py:support", "a.py:is_cancelled").pass_rate == 1


def test_no_import_hides_a_change_to_the_state_from_the_agent(project):
    chats(project, WHOLE)
    project.write("a.py", TYPED.replace('get_order("A").status]', 'trial.state["status"]]'))

    with pytest.raises(InputError, match=r"shares trial\.state"):
        evalledger.recordings_import("chats", "a.py:support")


def airline_run(project, shared_data, own, declared=True):
    """Replay one trial of each task against recordings made of the other three."""
    source = SCRIPTED_AIRLINE.replace("**arguments):", "**arguments) -> str:")
    source = source if declared else source.replace(", effect=effect, ignore=ignore", "")
    project.write("a.py", source.replace("WHICH", str([own])))
    ledger, others = f"ledger-{own}", [other for other in range(4) if other != own]
    evalledger.import_run(shared_data / "tau-bench-airline", "airline", ledger=ledger)
    evalledger.recordings_import(
        "airline", "a.py:repeat", "suite.jsonl", trials=others, pair_by="id", ledger=ledger
    )
    return project.run("a.py:repeat", ledger=ledger, name="replay")


@pytest.mark.usefixtures("airline")
def test_imported_airline_trials_replay_the_fourth_with_no_wrong_answer(project, shared_data):
    missed = [airline_run(project, shared_data, own).unreplayable for own in range(4)]

    assert 200 - sum(missed) >= 103
    assert not any(wrong_answers(f"ledger-{own}") for own in range(4))


@pytest.mark.usefixtures("airline")
def test_the_airline_miss_report_is_confirmed_by_real_runs(project, shared_data):
    def progress(run):
        trials = evalledger.show(run, ledger="ledger-0").trials
        return [(trial.tool_calls, trial.status != "unreplayable") for trial in trials]

    def recovered(toml):
        project.write("evalledger.toml", toml)
        project.run("a.py:repeat", ledger="ledger-0")
        assert not wrong_answers("ledger-0")
        return sum(now > then for now, then in zip(progress("latest"), before, strict=True))

    airline_run(project, shared_data, 0, declared=False)
    before, report = progress("replay"), evalledger.recordings_misses("replay", ledger="ledger-0")
    advised = {key: a for key, a in advice_of(report).items() if a.verdict == "advised"}

    assert advised.keys() >= {
        ("transfer_to_human_agents", "summary"),
        ("get_user_details", "read"),
        ("get_reservation_details", "read"),
        ("search_direct_flight", "read"),
    }
    assert all(t.startswith(("get_", "search_", "list_")) for t, what in advised if what == "read")
    assert recovered(report.advised) == report.advised_recovers > 0
    for advice in sorted(report.declarations, key=lambda a: -a.recovers)[:8]:
        if advice.verdict != "unsafe" and advice.effect:
            assert recovered(advice.toml) == advice.recovers
    summary = advised["transfer_to_human_agents", "summary"]
    assert recovered(summary.toml) == summary.recovers
