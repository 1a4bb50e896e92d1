"""Model calls through the real SDKs, against a provider on loopback."""

import json
import time

import pytest
from local_model import MODEL, SAMPLING
from pytest import approx

import evalledger
from evalledger import InputError

HEAD = """
import os, time
import anthropic, litellm, openai, requests
from evalledger import agent, tool
SAID = [{"role": "user", "content": "Hi"}]
"""
CHAT = 'chat.completions.create(model="gpt-4o", messages=SAID'
CLAUDE = 'messages.create(model="gpt-4o", max_tokens=9, messages=SAID'
PIECES = '"".join([c.choices[0].delta.content or "" {} for c in {}])'
CALLS = {
    "openai": f"openai.OpenAI().{CHAT}).choices[0].message.content",
    "openai async": f"(await openai.AsyncOpenAI().{CHAT})).choices[0].message.content",
    "openai streamed": PIECES.format("", f"openai.OpenAI().{CHAT}, stream=True)"),
    "openai async streamed": PIECES.format(
        "async", f"await openai.AsyncOpenAI().{CHAT}, stream=True)"
    ),
    "responses": 'openai.OpenAI().responses.create(model="gpt-4o", input="Hi").output_text',
    "anthropic": f"anthropic.Anthropic().{CLAUDE}).content[0].text",
    "anthropic async streamed": '"".join([e.delta.text async for e in await '
    f'anthropic.AsyncAnthropic().{CLAUDE}, stream=True) if e.type == "content_block_delta"])',
    "litellm": 'litellm.completion("openai/gpt-4o", SAID).choices[0].message.content',
    "litellm async": '(await litellm.acompletion("anthropic/gpt-4o", SAID))'
    ".choices[0].message.content",
    "litellm streamed": PIECES.format(
        "", 'litellm.completion("anthropic/gpt-4o", SAID, stream=True)'
    ),
    "litellm async streamed": PIECES.format(
        "async", 'await litellm.acompletion("openai/gpt-4o", SAID, stream=True)'
    ),
}
PRICES = '[prices."gpt-4o"]\ninput = 2\ncached_input = 0.5\noutput = 8\n'


def asking(project, call="openai", before="", after=""):
    code = CALLS.get(call, call)
    kind = "async def" if "await" in code else "def"
    project.write(
        "a.py",
        f"{HEAD}{before}\n{kind} ask(trial):\n    said = {code}\n    {after}\n    return said",
    )
    return "a.py:ask"


def model_calls(project, **which):
    return [step for step in project.trials(**which)[0].steps if step["type"] == "model_called"]


def attempts():
    return len(list(evalledger.log("latest", types="attempt_errored")))


@pytest.mark.parametrize("call", CALLS)
def test_a_model_call_is_live_in_replay_and_lands_in_the_trajectory(project, provider, call):
    project.write("evalledger.toml", PRICES)
    provider.usage = {"input": 1000, "cached": 800, "output": 100, "reasoning": 40}
    provider.snapshot, provider.delay = "gpt-4o-2024-08-06", 0.02

    report = project.run(asking(project, call))

    [step] = model_calls(project)
    assert project.outputs() == [step["text"]] == ["Hello."], report.examples
    assert (report.input_tokens, report.output_tokens) == (1000, 100)
    assert (report.cost_usd, report.tool_calls) == (approx(0.0016), 0)
    assert (step["snapshot"], step["reasoning_tokens"]) == ("gpt-4o-2024-08-06", 40)
    assert step["latency_ms"] >= 20 and len(provider.requests) == 1


def test_a_stream_reaches_the_agent_as_it_comes(project, provider):
    provider.chunk_delay = 0.05
    times = f"[time.monotonic() for _ in openai.OpenAI().{CHAT}, stream=True)]"

    project.run(asking(project, times))

    [arrived] = project.outputs()
    assert arrived[-1] - arrived[0] >= 0.05


@pytest.mark.parametrize("stream", [False, True])
def test_a_raw_response_keeps_its_details(project, provider, stream):
    raw = CHAT.replace("create", "with_raw_response.create")
    call = f"(got := openai.OpenAI().{raw}, stream={stream}).http_response).read()"
    after = "said = [got.elapsed.total_seconds(), got.extensions['http_version'].decode()]"
    provider.delay = 0.02

    project.run(asking(project, call, after=after))

    [(elapsed, version)] = project.outputs()
    assert elapsed >= 0.02 and version == "HTTP/1.1"


def test_a_plain_request_is_a_model_call_only_to_a_named_model_host(project, provider):
    url = f"{provider.url}/v1/chat/completions"
    agent = asking(project, f'requests.post("{url}", json={{"model": "m", "messages": SAID}}).ok')
    with pytest.raises(InputError, match="no recording"):
        project.run(agent)
    assert not provider.requests

    project.write("evalledger.toml", '[network]\nmodel_hosts = ["127.0.0.1"]')

    assert (project.run(agent).input_tokens, project.outputs()) == (10, [True])


@pytest.mark.parametrize(
    ("model", "usage"), [("made-up", {"input": 9, "output": 9}), ("gpt-4o", None)]
)
def test_an_unknown_model_or_no_usage_is_an_unknown_cost_that_passes_no_budget(
    project, provider, model, usage
):
    provider.usage = usage
    agent = asking(project, CALLS["openai"].replace("gpt-4o", model))
    project.suite(3)

    report = project.run(agent, evalledger.cost_budget(100))
    capped = project.run(agent, max_cost=100)

    assert (report.cost_usd, report.pass_rate, report.ungraded) == (None, None, 3)
    assert (capped.trials, capped.finished) == (1, False) and "is unknown" in capped.stopped


def test_an_agent_that_also_reports_its_call_is_not_charged_twice(project, provider):
    own = 'trial.model_call("gpt-4o", input_tokens=10, output_tokens=5)'

    assert project.run(asking(project, after=own)).input_tokens == 10


def test_an_alias_and_a_changed_snapshot_are_pointed_out(project, provider):
    agent = asking(project)
    provider.snapshot = "gpt-4o-2024-05-13"
    first = project.run(agent, lambda t: True, name="may")
    provider.snapshot = "gpt-4o-2024-08-06"

    second = project.run(agent, lambda t: True, name="august")

    assert len(first.notes) == 1 and "gpt-4o is a moving alias" in first.notes[0]
    assert "gpt-4o-2024-05-13 answered run may" in second.notes[1]
    assert "snapshot behind gpt-4o changed" in evalledger.compare("may", "august").notes[0]
    assert evalledger.report("may").notes == first.notes


def test_a_dated_name_is_no_alias(project, provider):
    dated = CALLS["openai"].replace("gpt-4o", "gpt-4o-2024-08-06")

    assert project.run(asking(project, dated)).notes == []


@pytest.mark.parametrize("call", ["openai", "anthropic", "litellm async"])
@pytest.mark.parametrize("fault", [429, 503, "drop"])
def test_a_provider_fault_is_retried_and_then_counts_as_errored(project, provider, call, fault):
    agent = asking(project, call)
    provider.fail(fault, times=2)
    assert (project.run(agent).errored, project.outputs(), attempts()) == (0, ["Hello."], 2)
    provider.requests.clear()

    provider.fail(fault, times=3)

    assert (project.run(agent).errored, attempts(), len(provider.requests)) == (1, 2, 3)


def test_a_timeout_is_retried_and_may_have_been_paid_for(project, provider):
    provider.fail("hang")

    report = project.run(
        asking(project, CALLS["openai"].replace("OpenAI()", "OpenAI(timeout=0.5)"))
    )

    assert (project.outputs(), attempts(), report.cost_usd) == (["Hello."], 1, None)


def test_retry_after_is_honoured_and_is_no_latency(project, provider):
    arrived = []
    provider.reply = lambda body: arrived.append(time.monotonic()) or "Hello."
    provider.fail(429, retry_after="1")
    agent = asking(project, f"[time.monotonic(), {CALLS['openai']}][0]")

    project.run(agent)

    [trial] = project.trials()
    assert arrived[0] - trial.output >= 1
    assert trial.latency_ms <= (time.monotonic() - trial.output - 1) * 1000


@pytest.mark.parametrize("fault", ["cut", "error"])
def test_a_stream_that_breaks_is_errored_even_if_the_agent_carries_on(project, provider, fault):
    careless = f"""
def careless():
    try:
        return {CALLS["openai streamed"]}
    except Exception:
        return "Sorry."
"""
    provider.fail(fault)

    project.run(asking(project, "careless()", careless))

    assert (project.outputs(), attempts()) == (["Hello."], 1)


def test_too_long_a_prompt_is_the_agents_own_failure(project, provider):
    provider.fail(400, body={"error": {"message": "maximum context length is 8 tokens"}})

    report = project.run(asking(project))

    assert (report.agent_failures, report.errored, report.cost_usd) == (1, 0, 0)


@pytest.mark.parametrize("call", ["openai", "litellm async"])
def test_a_bad_key_stops_the_run_at_once_and_it_resumes(project, provider, call):
    agent = asking(project, call)
    project.suite(50)
    provider.fail(401, times=50)

    with pytest.raises(InputError, match="refused the API key"):
        project.run(agent, name="r", concurrency=2)

    assert len(provider.requests) <= 2 and evalledger.report("r").trials == 0
    provider.faults.clear()
    assert project.run(agent, name="r", resume=True).trials == 50


def test_a_missing_key_stops_the_run(project, provider, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")

    with pytest.raises(InputError, match="no API key"):
        project.run(asking(project))


def test_a_live_refund_is_made_once_though_the_provider_then_fails(project, provider):
    refunding = "import pathlib\nrefund = tool(lambda: open('paid', 'a').write('x'), name='refund')"
    provider.fail(503)

    project.record(asking(project, f"[refund(), {CALLS['openai']}][1]", refunding))

    assert (project.outputs(), (project.folder / "paid").read_text()) == (["Hello."], "x")


def test_max_cost_stops_cleanly_and_the_run_resumes(project, provider):
    project.write("evalledger.toml", PRICES)
    project.suite(20)
    provider.usage, provider.delay = {"input": 500_000, "output": 0}, 0.01  # A dollar.
    command = ["run", "suite.jsonl", "--agent", asking(project), "--name", "r", "--json"]

    stopped = project.cli(*command, "--max-cost", 6.5, code=3)
    resumed = project.run("a.py:ask", name="r", resume=True)

    assert (stopped["trials"], stopped["cost_usd"], stopped["finished"]) == (7, 7, False)
    assert "--resume --name r" in stopped["stopped"]
    assert (resumed.trials, resumed.finished, len(provider.requests)) == (20, True, 20)


def test_a_trial_that_spends_without_end_is_left_for_a_resume(project, provider):
    project.write("evalledger.toml", PRICES)
    provider.usage = {"input": 500_000, "output": 0}

    report = project.run(asking(project, f"[{CALLS['openai']} for _ in range(99)]"), max_cost=2)

    assert (report.trials, report.finished, len(provider.requests)) == (0, False, 4)


READY = '''
    from dataclasses import dataclass
    from evalledger import Trial, tool, tool_agent

    @dataclass
    class Money:
        amount: float

    @tool(effect="read")
    async def get_order(order_id: str) -> dict:
        """Look up an order."""
        return {"id": order_id, "price": 20}

    @tool(effect="local")
    def refund(trial: Trial, money: Money) -> str:
        trial.state["refunded"] = money.amount
        return "Done."

    support = tool_agent("openai/gpt-4o", "Be kind.", [get_order, refund], max_steps=6, SETTINGS)
'''


def ready(project, settings="temperature=0"):
    project.write("a.py", READY.replace("SETTINGS", settings))
    return "a.py:support"


def in_turn(*replies):
    return lambda body: replies[sum(m["role"] == "assistant" for m in body["messages"])]


def test_the_ready_agent_calls_tools_and_talks_to_a_scripted_user(project, provider):
    project.suite([{"id": "t0", "input": "My lamp broke.", "user": ["It is A1."]}])
    calls = [("get_order", {"order_id": "A1"}), ("refund", {"money": {"amount": 20}})]
    provider.reply = in_turn("Which order?", calls, "Refunded.")
    project.run(ready(project), tools="record")

    report = project.run("a.py:support")

    [trial] = project.trials()
    said = [(s["role"], s["content"]) for s in trial.steps if s["type"] == "message"]
    assert [text for _, text in said] == [
        *("Be kind.", "My lamp broke.", "Which order?", "It is A1.", "Refunded."),
    ]
    assert (trial.output, trial.final_state, report.input_tokens) == (
        "Refunded.",
        {"refunded": 20},
        30,
    )
    last = provider.requests[-1].body
    assert json.loads(last["messages"][-2]["content"]) == {"id": "A1", "price": 20}
    assert last["tools"][0]["function"]["description"] == "Look up an order."
    assert list(last["tools"][1]["function"]["parameters"]["properties"]) == ["money"]


def test_the_ready_agent_tells_the_model_of_its_mistakes_until_its_limit(project, provider):
    wrong = [("teleport", {}), ("get_order", "{oops"), ("refund", {"money": {"amount": "all"}})]
    provider.reply = lambda body: wrong

    report = project.run(ready(project), tools="live")

    told = [message["content"] for message in provider.requests[1].body["messages"][-3:]]
    assert (
        "no tool named teleport" in told[0] and "JSON" in told[1] and "Expected `float`" in told[2]
    )
    assert (report.agent_failures, len(provider.requests)) == (1, 6)
    assert "limit of 6 steps" in report.examples["crash"]


def test_a_model_plays_the_user_from_instructions_that_the_agent_never_sees(project, provider):
    project.suite([{"id": "t0", "input": "Hello", "user": "You own order A1."}])
    user, agent = in_turn(None, "It is A1.", "[[DONE]]"), in_turn("Which order?", "Thank you.")
    provider.reply = lambda body: (user if body["model"] == "gpt-4o-mini" else agent)(body)
    with pytest.raises(InputError, match="user_model"):
        project.run(ready(project), tools="live")

    project.run(ready(project, 'user_model="openai/gpt-4o-mini"'), tools="live")

    assert project.outputs() == ["Thank you."]
    assert [call.get("by") for call in model_calls(project)] == [None, "user", None, "user"]
    for request in provider.requests:
        assert ("You own" in str(request.body)) == (request.body["model"] == "gpt-4o-mini")


def test_the_user_has_settings_of_its_own(project, provider):
    project.suite(user="You own order A1.")
    provider.reply = lambda body: "[[DONE]]"
    own = f'api_base="{provider.url}/agent", user_model='
    with pytest.raises(InputError, match=r'Write user_model=."model": "openai/m", "api_base"'):
        project.run(ready(project, own + '"openai/m"'), tools="live")

    user = {"model": "openai/m", "api_base": f"{provider.url}/user"}
    project.run(ready(project, f"{own}{user}"), tools="live")

    assert [request.path.split("/")[1] for request in provider.requests] == ["agent", "user"]


def test_an_agent_on_a_real_local_model_records_replays_and_is_graded(project, local_model, shop):
    project.write(
        "a.py",
        f'''
        import httpx
        from evalledger import tool, tool_agent

        @tool(effect="read")
        def get_order(order_id: str) -> dict:
            """Look up an order by its id."""
            return httpx.get("{shop.url}/orders/A1").json()

        support = tool_agent(
            "{MODEL}", "You look up orders.", [get_order],
            api_base="{local_model}", api_key="none", **{SAMPLING},
        )

        def looked_it_up(t):
            return [call.result["status"] for call in t.tool_calls] == ["active"]
        ''',
    )
    project.suite([{"id": "t0", "input": "What is the status of order A1?"}])
    recorded = project.run("a.py:support", "a.py:looked_it_up", tools="record")

    replayed = project.run("a.py:support", "a.py:looked_it_up")

    assert (recorded.pass_rate, replayed.pass_rate, len(shop.requests)) == (1, 1, 1)
    assert replayed.input_tokens > 50 and replayed.snapshots == {"smol": ["smol"]}
    assert replayed.cost_usd is None and project.outputs()[0]
