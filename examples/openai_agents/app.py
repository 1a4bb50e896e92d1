"""A support agent as it runs in production. It knows nothing of evalledger."""

import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from agents import Agent, RunContextWrapper, Runner, function_tool
from agents.mcp import MCPServerStdio

SHOP = "https://shop.example.com"
OUTBOX = Path("outbox.txt")


@dataclass
class Customer:
    email: str


@function_tool
async def get_order(order_id: str) -> dict:
    """Look up an order."""
    async with httpx.AsyncClient() as shop:
        return (await shop.get(f"{SHOP}/orders/{order_id}")).json()


@function_tool
async def refund(order_id: str) -> dict:
    """Pay an order back in full."""
    async with httpx.AsyncClient() as shop:
        return (await shop.post(f"{SHOP}/orders/{order_id}/refund")).json()


@function_tool
def email_customer(ctx: RunContextWrapper[Customer], text: str) -> str:
    """Send the customer an email."""
    with OUTBOX.open("a") as outbox:
        print(ctx.context.email, text, file=outbox)
    return "Sent."


@asynccontextmanager
async def chat(customer: Customer):
    """Gives a function from the customer's message to the agent's reply."""
    command = {"command": sys.executable, "args": [str(Path(__file__).with_name("policies.py"))]}
    async with MCPServerStdio(command, client_session_timeout_seconds=60) as policies:
        support = Agent(
            name="Support",
            model="gpt-4o-mini-2024-07-18",
            instructions="Read the return policy before you refund, and confirm a refund by email.",
            tools=[get_order, refund, email_customer],
            mcp_servers=[policies],
        )
        history = []

        async def reply(message: str) -> str:
            asked = [*history, {"role": "user", "content": message}]
            result = await Runner.run(support, asked, context=customer)
            history[:] = result.to_input_list()
            return result.final_output

        yield reply
