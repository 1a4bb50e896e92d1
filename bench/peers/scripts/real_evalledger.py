"""Real conversations, played back as evalledger's messages and tool calls."""

import tau

from evalledger import agent, current_trial, tool

TRAJECTORIES = tau.load()


@tool(effect="read", outside=["TRAJECTORIES"])
def call(name: str, arguments: dict, at: int) -> str:
    return TRAJECTORIES[int(current_trial().task_id)][at]["content"]


@agent(tools=[call], outside=["TRAJECTORIES"])
def playback(trial):
    messages = TRAJECTORIES[int(trial.task_id)]
    for at, message in enumerate(messages):
        if message["role"] == "tool":
            call(message["name"], message["arguments"], at)
        else:
            trial.message(message["role"], message["content"])
    return tau.answer(messages)


def kept(t):
    return tau.score(t.output)
