"""The workload with a server for its model. An output says when its trial began and ended.

As a script, with TRIALS and IN_FLIGHT, it runs the async agent's loop without the harness.
"""

import asyncio
import json
import os
import sys
import time

import openai
import workload as w

from evalledger import agent, tool
from evalledger.harness.ready import converse as ready_loop

URL = os.environ["MODEL_URL"]
client = openai.OpenAI(base_url=URL, api_key="unused")
async_client = openai.AsyncOpenAI(base_url=URL, api_key="unused")


@tool(effect="read")
def lookup(order_id: str, query: str) -> dict:
    """Look up an order."""
    return w.tool_result(order_id, query)


def opening(question):
    return [{"role": "system", "content": w.SYSTEM}, {"role": "user", "content": question}]


def is_answer(messages, reply):
    """Add the reply, and the results of the tools that it asks for."""
    message = reply.choices[0].message
    messages.append(message.to_dict())
    for call in message.tool_calls or ():
        result = json.dumps(lookup(**json.loads(call.function.arguments)))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return not message.tool_calls


@agent(prompt=w.SYSTEM, tools=[lookup])
def calling(trial):
    began, messages = time.monotonic(), opening(trial.input)
    while True:
        reply = client.chat.completions.create(model="scripted", messages=messages)
        if is_answer(messages, reply):
            return [messages[-1]["content"], began, time.monotonic()]


async def converse(question):
    began, messages = time.monotonic(), opening(question)
    while True:
        reply = await async_client.chat.completions.create(model="scripted", messages=messages)
        if is_answer(messages, reply):
            return [messages[-1]["content"], began, time.monotonic()]


@agent(prompt=w.SYSTEM, tools=[lookup])
async def calling_async(trial):
    return await converse(trial.input)


@agent(
    model="openai/scripted",
    prompt=w.SYSTEM,
    tools=[lookup],
    max_model_calls=30,
    api_base=URL,
    api_key="unused",
)
def ready(trial):
    """What `tool_agent` makes, with a clock around it."""
    began = time.monotonic()
    return [ready_loop(trial), began, time.monotonic()]


def refunded(t):
    return len(t.model_calls) == w.CALLS + 1 and w.score(t.output[0])


async def alone(trials, in_flight):
    async def lane(first):
        return [await converse(w.question(task)) for task in range(first, trials, in_flight)]

    lanes = await asyncio.gather(*map(lane, range(in_flight)))
    answers, began, ended = zip(*(output for each in lanes for output in each), strict=True)
    rate = sum(map(w.score, answers)) / len(answers)
    w.emit(trials=len(answers), pass_rate=rate, span_s=max(ended) - min(began))


if __name__ == "__main__":
    asyncio.run(alone(*map(int, sys.argv[1:])))
