"""What broke around an agent is not scored as its failure, and is not recorded."""

import pytest
from test_command_agents import CLIENT
from test_model_calls import attempts

import evalledger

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
