"""Frameworks' own tools, adopted from outside."""

import pytest

import evalledger

COMMON = """
from dataclasses import dataclass, field
import httpx

@dataclass
class Visit:
    customer: str
    client: httpx.Client = field(default_factory=httpx.Client)
    ticket: str | None = None

def open_for(visit, about):
    made = visit.client.post("SHOP/tickets", json={"about": about, "by": visit.customer}).json()
    visit.ticket = made["id"]
    return f"Opened for {made['by']}."
"""
FRAMEWORKS = {
    "openai-agents": '''
from agents import Agent, RunContextWrapper, Runner, function_tool, set_default_openai_api
set_default_openai_api("chat_completions")

@function_tool
def open_ticket(ctx: RunContextWrapper[Visit], about: str) -> str:
    """Open a ticket."""
    return open_for(ctx.context, about)

support = Agent(name="support", model="gpt-4o", tools=[open_ticket])

async def serve(text, visit):
    return (await Runner.run(support, text, context=visit)).final_output
''',
    "pydantic-ai": '''
from pydantic_ai import Agent, RunContext
support = Agent("openai-chat:gpt-4o", deps_type=Visit)

@support.tool
async def open_ticket(ctx: RunContext[Visit], about: str) -> str:
    """Open a ticket."""
    return open_for(ctx.deps, about)

async def serve(text, visit):
    return (await support.run(text, deps=visit)).output
''',
    "langchain": '''
import litellm
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool

@tool
def open_ticket(about: str, config: RunnableConfig) -> str:
    """Open a ticket."""
    return open_for(config["configurable"]["visit"], about)

async def serve(text, visit):
    asked = await litellm.acompletion("openai/gpt-4o", [{"role": "user", "content": text}])
    [call] = asked.choices[0].message.tool_calls
    arguments = __import__("json").loads(call.function.arguments)
    return await open_ticket.ainvoke(arguments, {"configurable": {"visit": visit}})
''',
}
EVALS = """
import app
from evalledger import adopt, agent

@agent(tools=[adopt(app.open_ticket)])
async def support(trial):
    visit = app.Visit("CUSTOMER")
    return [await app.serve(trial.input, visit), visit.ticket]
"""


@pytest.fixture(params=FRAMEWORKS)
def adopted(request, project, provider, shop):
    def reply(body):
        last = body["messages"][-1]
        return last["content"] if last["role"] == "tool" else [("open_ticket", {"about": "lamp"})]

    provider.reply = reply
    project.write("app.py", COMMON.replace("SHOP", shop.url) + FRAMEWORKS[request.param])
    project.write("evals.py", EVALS.replace("CUSTOMER", "Ada"))
    return project


def test_an_adopted_tool_replays_with_its_changes_to_the_context(adopted, shop):
    recorded = adopted.record("evals.py:support")
    [ticket] = shop.tenants[""]["tickets"]

    replayed = adopted.cli("run", "suite.jsonl", "--agent", "evals.py:support", "--json")

    assert adopted.outputs() == [["Opened for Ada.", ticket]], replayed["examples"]
    assert (replayed["tool_calls"], len(shop.requests)) == (1, 1)
    assert replayed["config_hash"] == recorded.config_hash

    adopted.edit("evals.py", "Ada", "Bo")
    other_customer = adopted.run("evals.py:support")
    adopted.edit("evals.py", "Bo", "Ada")
    adopted.edit("app.py", "Opened for", "Filed for")
    other_code = adopted.run("evals.py:support")

    assert 'customer was "Ada" and is now "Bo"' in other_customer.examples["unreplayable"]
    assert "stale, since function open_for changed" in other_code.examples["unreplayable"]


def test_an_adopted_function_is_a_tool_wherever_it_was_imported(project):
    project.write(
        "shop.py",
        """
        def make(prefix):
            def refund(order, amount=5, *, note=""):
                open("paid", "a").write("x")
                return f"{prefix} {amount} on {order}"
            return refund
        refund = make("Paid")
        TOOLS = (refund,)
        """,
    )
    project.write(
        "evals.py",
        """
        from shop import TOOLS, refund
        from evalledger import adopt
        adopt(refund, ignore=["note"])
        def support(trial):
            return TOOLS[0]("A1", note=trial.seed)
        """,
    )
    project.record("evals.py:support")

    project.run("evals.py:support", seed=1)

    assert (project.outputs(), (project.folder / "paid").read_text()) == (["Paid 5 on A1"], "x")


def test_something_with_no_function_in_it_is_refused():
    with pytest.raises(evalledger.InputError, match="Cannot find the function in dict"):
        evalledger.adopt({})
