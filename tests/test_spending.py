"""Every call that was paid for shows in a trial's totals, and counts against --max-cost."""

import pytest
from test_model_calls import CALLS, CHAT, PRICES, asking

import evalledger
from evalledger.models.budget import Budget


@pytest.fixture(autouse=True)
def a_dollar_a_call(project, provider):
    project.write("evalledger.toml", PRICES)
    provider.usage = {"input": 500_000, "output": 0}


def test_leaving_a_stream_at_its_finish_reason_keeps_its_usage(project, provider):
    provider.chunk_delay = 0.01
    call = f"any(c.choices[0].finish_reason for c in openai.OpenAI().{CHAT}, stream=True))"

    assert (project.run(asking(project, call)).cost_usd, project.outputs()) == (1, [True])


@pytest.mark.parametrize(("call", "fault"), [("openai", "drop"), ("openai streamed", "cut")])
def test_a_call_without_a_whole_reply_counts_as_the_dearest(project, provider, call, fault):
    project.suite(6)
    for _ in range(6):
        provider.fail(fault)
        provider.fail(None)

    report = project.run(asking(project, call), max_cost=4, concurrency=1)

    assert report.trials == 2 and "$4.0000, if each call" in report.stopped


def test_a_budget_stops_once_only_lost_calls_are_known():
    budget = Budget(10)
    budget.charge_call(None, "m", is_whole=False)
    assert "cost is unknown" in budget.why_stopped

    budget.charge_call(2, "m")

    assert (budget.spent, budget.why_stopped) == (4, None)


def test_a_call_that_the_agent_leaves_behind_makes_the_cost_unknown(project, provider):
    provider.fail(None)
    provider.fail("hang")
    behind = f"threading.Thread(target=lambda: {CALLS['openai']}, daemon=True).start()"
    after = f"{behind}; time.sleep(0.5)"

    assert project.run(asking(project, before="import threading", after=after)).cost_usd is None


def test_a_resumed_trial_includes_what_it_spent_before(project, provider):
    agent = asking(project, f"[{CALLS['openai']} for _ in range(3)]")
    project.run(agent, name="r", max_cost=1)

    report = project.run(agent, name="r", resume=True)

    assert (report.cost_usd, report.input_tokens, len(provider.requests)) == (5, 2_500_000, 5)


@pytest.mark.parametrize(("fault", "cost"), [(503, 4), ("drop", None)])
def test_a_continued_trial_includes_every_attempt_once(project, provider, fault, cost):
    look = 'look = tool(lambda what: what, name="look", effect="read")'
    project.run(asking(project, "look(1)", look), tools="record")
    call = CALLS["openai"]
    agent = asking(project, f"[{call}, look(2), {call}, {call}]", look)
    provider.fail(fault)
    project.run(agent, name="r")
    provider.fail(None)
    provider.fail(503)
    assert evalledger.continue_run("r", retries=0).continued == 0

    report = evalledger.continue_run("r")

    assert (report.continued, report.cost_usd) == (1, cost)


IMAGE = {"data": [], "usage": {"input_tokens": 500_000, "output_tokens": 0}}


@pytest.mark.parametrize(
    ("call", "body", "cost"),
    [
        ('images.generate(model="gpt-image-1", prompt="A cat.").data', IMAGE, None),
        ('images.generate(model="gpt-4o", prompt="A cat.").data', IMAGE, 2),
        ('audio.speech.create(model="tts-1", voice="ash", input="Hi").content', b"\xff\xfb", None),
        ('audio.transcriptions.create(model="whisper-1", file=b"x").text', {"text": "Hi"}, None),
    ],
)
def test_images_and_audio_are_live_and_of_unknown_cost_unless_priced(
    project, provider, call, body, cost
):
    provider.fail(200, body=body)

    report = project.run(asking(project, f"openai.OpenAI().{call}", after=CALLS["openai"]))

    assert (report.cost_usd, report.tool_calls, report.agent_failures) == (cost, 0, 0)
    assert len(provider.requests) == 2
