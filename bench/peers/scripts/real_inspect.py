"""run FOLDER | rescore FOLDER. Real conversations in Inspect, whose solver only appends them."""

import sys
from pathlib import Path

import inspect_ai
import tau
import workload as w
from inspect_ai import model
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver
from inspect_ai.tool import ToolCall

MODEL = "mockllm/model"
KINDS = {
    "system": model.ChatMessageSystem,
    "user": model.ChatMessageUser,
    "assistant": model.ChatMessageAssistant,
}
TUNED = {
    "log_realtime": False,
    "score_display": False,
    "log_buffer": 250,
    "log_model_api": False,
    "ctl_server": False,
    "max_samples": 100,
    "max_connections": 100,
}


def converted(messages):
    for at, message in enumerate(messages):
        if message["role"] == "tool":
            call = ToolCall(str(at), message["name"], message["arguments"])
            yield model.ChatMessageAssistant(content="", tool_calls=[call])
            yield model.ChatMessageTool(content=message["content"], tool_call_id=call.id)
        else:
            yield KINDS[message["role"]](content=message["content"])


@solver
def playback(messages_of):
    async def solve(state, generate):
        messages = messages_of(state.sample_id - 1)
        state.messages = [*converted(messages)]
        state.output = model.ModelOutput.from_content(MODEL, tau.answer(messages))
        return state

    return solve


@scorer(metrics=[accuracy()])
def kept():
    async def score(state, target):
        return Score(value=int(tau.score(state.output.completion)))

    return score


@scorer(metrics=[accuracy()])
def careful():
    async def score(state, target):
        asked = [
            call for m in state.messages if m.role == "assistant" for call in m.tool_calls or ()
        ]
        results = [m.text for m in state.messages if m.role == "tool"]
        calls = [(c.function, c.arguments, r) for c, r in zip(asked, results, strict=True)]
        return Score(value=int(tau.rescore(calls)))

    return score


def run(folder):
    trajectories = tau.load()
    samples = [Sample(id=n + 1, input=tau.question(each)) for n, each in enumerate(trajectories)]
    # A solver's arguments are logged, so it is given a function and not the data.
    task = inspect_ai.Task(samples, solver=playback(lambda n: trajectories[n]), scorer=kept())
    return inspect_ai.eval(task, model=MODEL, display="none", log_dir=folder, **TUNED)[0]


def rescore(folder):
    log = read_eval_log(next(Path(folder).glob("*.eval")))
    log = inspect_ai.score(log, careful(), model=MODEL, action="append", display="none", copy=False)
    write_eval_log(log, f"{folder}-rescored.eval")
    return log


results = {"run": run, "rescore": rescore}[sys.argv[1]](sys.argv[2]).results
w.emit(done=results.completed_samples, accuracy=results.scores[-1].metrics["accuracy"].value)
