"""What broke around an agent is not scored as its failure, and is not recorded."""

import time
from threading import RLock

import pytest
from test_command_agents import CLIENT
from test_model_calls import CALLS, CHAT, asking, attempts

import evalledger
from evalledger.replay.clock import Clock

DOWN = """
import sys
from evalledger import InfrastructureError, agent, command_agent, environment, tool, tool_agent

@tool(effect="read")
def look() -> str:
    raise InfrastructureError("Staging is down.")

async def catching(trial):
    try:
        return look()
    except Exception:
        return "Sorry."

ready = tool_agent("openai/gpt-4o", tools=[look])
command = command_agent([sys.executable, "-S", "agent.py"], tools=[look])
"""


def recordings():
    return len(list(evalledger.log("latest", types="recording_added")))


@pytest.mark.parametrize("agent", ["catching", "ready", "command"])
def test_a_tools_infrastructure_error_is_errored_whoever_catches_it(project, provider, agent):
    project.write("a.py", DOWN)
    project.write("agent.py", CLIENT + 'ask("EVALLEDGER_TOOLS_URL", "/look", {})')
    provider.reply = lambda body: "Sorry." if len(body["messages"]) > 1 else [("look", {})]

    report = project.run(f"a.py:{agent}", tools="record", retries=1)

    assert (report.errored, attempts(), recordings()) == (1, 1, 0)
    assert "Staging is down." in report.examples["errored"]


def test_a_write_that_breaks_as_it_is_repeated_is_no_stale_recording(project):
    project.write(
        "a.py",
        """
        import os
        from evalledger import InfrastructureError, agent, environment, tool

        @tool
        def note(text):
            if os.path.exists("down"):
                raise InfrastructureError("Staging is down.")

        @agent(environment=environment(lambda trial: (yield)))
        def support(trial):
            note("first"), note(trial.seed)
        """,
    )
    project.run("a.py:support", tools="record")
    project.write("down", "")

    report = project.run("a.py:support", on_miss="live", seed=1)

    assert (report.errored, report.unreplayable) == (1, 0)


def command(project, script, limit=60):
    said = 'said = {"model": "m", "messages": []}\n'
    project.write("agent.py", CLIENT + said + script)
    made = f'command_agent([sys.executable, "-S", "agent.py"], time_limit_s={limit})'
    project.write("a.py", f"import sys\nfrom evalledger import command_agent\nsupport = {made}")
    return "a.py:support"


@pytest.mark.parametrize("fault", ["cut", "error"])
def test_a_command_that_dies_of_a_broken_stream_is_tried_again(project, provider, fault):
    script = """
body = json.dumps(said | {"stream": True}).encode()
reply = urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
sys.exit(any(b"error" in line for line in iter(lambda: reply.read(1) + reply.readline(), b"")))
"""
    provider.fail(fault)

    report = project.run(command(project, script))

    assert (report.agent_failures, report.errored, attempts()) == (0, 0, 1)


def test_neither_a_retry_after_nor_a_hang_is_a_commands_own_time(project, provider, caplog):
    agent = command(project, 'ask("OPENAI_BASE_URL", "/chat/completions", said)', limit=1.5)
    provider.fail(429, retry_after=1.6)
    waited = project.run(agent)
    provider.fail("hang")

    hung = project.run(agent, retries=0)

    assert (waited.agent_failures, waited.errored) == (0, 0)
    assert (hung.agent_failures, hung.errored, caplog.records) == (0, 1, [])
    assert "has sent nothing" in hung.examples["errored"]


def test_pauses_that_overlap_count_once(monkeypatch):
    now, clock = [0], Clock()
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    clock.lock = RLock()
    clock.set_clock(0)

    now[0] = 3
    with clock.paused(since=2), clock.paused(since=1):
        now[0] = 10
        assert clock.own_seconds() == 1
    with clock.paused(since=1):
        now[0] = 20
    now[0] = 24

    assert clock.own_seconds() == 5


CARELESS = f"""
def careless():
    try:
        return {CALLS["openai streamed"]}
    except Exception:
        return "Sorry."

summarise = tool(lambda: {CALLS["openai streamed"]}, name="summarise", effect="read")
hide = tool(lambda: careless(), name="hide", effect="read")

def caught():
    try:
        return summarise()
    except Exception:
        return careless()
"""


@pytest.mark.parametrize(
    ("call", "retried"),
    [
        ("[careless(), trial.user.say('Well?')][0]", 1),
        (f"[careless(), {CALLS['openai']}][0]", 1),
        ("caught()", 1),
        ("hide()", 1),
        ("[careless(), careless()][1]", 0),
    ],
)
def test_a_broken_stream_is_mended_only_by_asking_again(project, provider, call, retried):
    asking(project, call, CARELESS)
    project.edit("a.py", "def ask", '@agent(user_model="openai/gpt-4o-mini")\ndef ask')
    project.suite(user="You want a greeting.")
    provider.fail("cut")

    project.run("a.py:ask", tools="record")

    assert (project.outputs(), attempts(), recordings()) == (["Hello."], retried, 1)


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        ("openai streamed", "end"),
        ("anthropic async streamed", "end"),
        ("openai streamed", "choice"),
        ("openai", "choice"),
    ],
)
def test_a_reply_that_never_finishes_is_the_providers_fault(project, provider, call, fault):
    provider.fail(fault)

    project.run(asking(project, call))

    assert (project.outputs(), attempts()) == (["Hello."], 1)


def test_leaving_a_stream_early_is_no_fault(project, provider):
    provider.chunk_delay = 0.01

    project.run(asking(project, f"next(openai.OpenAI().{CHAT}, stream=True)).model"))

    assert (project.outputs(), attempts()) == (["gpt-4o"], 0)
