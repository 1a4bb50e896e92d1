"""The workload with a sleep for each model turn. An output says when its trial began and ended."""

import asyncio
import os
import time

import workload as w

from evalledger import agent, tool

LATENCY_S = float(os.environ["LATENCY_S"])


@tool(effect="read")
def lookup(order_id: str, query: str) -> dict:
    return w.tool_result(order_id, query)


def after_turn(trial, step):
    trial.model_call("scripted", input_tokens=2000, output_tokens=30)
    if step < w.CALLS:
        lookup(**w.tool_args(int(trial.task_id), 1, step))


@agent(prompt=w.SYSTEM, tools=[lookup])
def sleeping(trial):
    began = time.monotonic()
    for step in range(w.CALLS + 1):
        time.sleep(LATENCY_S)
        after_turn(trial, step)
    return [w.answer(int(trial.task_id), 1), began, time.monotonic()]


@agent(prompt=w.SYSTEM, tools=[lookup])
async def sleeping_async(trial):
    began = time.monotonic()
    for step in range(w.CALLS + 1):
        await asyncio.sleep(LATENCY_S)
        after_turn(trial, step)
    return [w.answer(int(trial.task_id), 1), began, time.monotonic()]


def refunded(t):
    return len(t.model_calls) == w.CALLS + 1 and w.score(t.output[0])
