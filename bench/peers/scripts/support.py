"""The workload as evalledger's agents and graders."""

import workload as w

from evalledger import agent, tool


@tool(effect="read")
def lookup(order_id: str, query: str) -> dict:
    return w.tool_result(order_id, query)


def play(trial, run):
    task, epoch = int(trial.task_id), trial.index + 1
    for step in range(w.CALLS):
        lookup(**w.tool_args(task, epoch, step, run))
    return w.answer(task, epoch, run)


@agent(prompt=w.SYSTEM, tools=[lookup])
def support(trial):
    return play(trial, 0)


@agent(prompt=w.SYSTEM, tools=[lookup])
async def support_async(trial):
    return play(trial, 0)


@agent(prompt=w.SYSTEM, tools=[lookup])
def changed(trial):
    return play(trial, 1)


def refunded(t):
    return w.score(t.output)


def all_refundable(t):
    return w.rescore([call.result for call in t.tool_calls])
