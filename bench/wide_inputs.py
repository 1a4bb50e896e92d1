"""A project, and files in each importable format, at any size. All is written a part at a time."""

import json
import random
import tarfile
import zipfile
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import NamedTuple

WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in ("n", "ll", "sk", "mber")]
DAYS = 14
MOST_IN_A_FILE = 50_000  # Trials. One JSON value may not pass 1 GiB.
EVALS = """
import random

from evalledger import Verdict, agent, tool

WORDS = {words}

@tool(effect="read")
def lookup(key: str) -> dict:
    return {{"key": key, "text": " ".join(random.Random(key).choices(WORDS, k=180))}}

def play(trial, rate, strays=0.0):
    chance = random.Random(f"{{rate}} {{trial.seed}}")
    last = "new" if trial.index and trial.task_id.endswith("0") and strays else "last"
    for step in [*range({calls} - 1), last]:
        lookup(f"{{trial.task_id}} {{step}}")
    trial.state["done"] = True
    return "refunded" if chance.random() < rate else "refused"

@agent(tools=[lookup])
def old(trial):
    return play(trial, 0.7)

@agent(tools=[lookup])
def new(trial):
    return play(trial, 0.72)

@agent(tools=[lookup])
def straying(trial):
    return play(trial, 0.72, strays=True)

def refunded(t):
    return Verdict(t.output == "refunded", f"Task {{t.task.id}} was {{t.output}}.")

def thorough(t):
    return t.output == "refunded" and all(call.result for call in t.tool_calls)
"""
SETTINGS = """
[run]
suite = "suite.jsonl"
agent = "evals.py:new"
graders = ["evals.py:refunded"]
k = {k}
"""


class Shape(NamedTuple):
    tasks: int
    k: int
    calls: int = 8
    state_kb: int = 0
    runs: int = 1  # That these trials are split into.


def shape_of(name, size):
    """Each holds as many bytes as `size` usual trials. What the shape is named for grows."""
    return {
        "usual": Shape(size // 5, 5),
        "long": Shape(10, 2, calls=size * 8 // 20),
        "state": Shape(10, 2, state_kb=size * 8 // 20),
        "many": Shape(5, 2, runs=size // 10),
    }[name]


def text(seed, words=180):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def state_of(shape, task):
    return {f"row{n}": text(f"{task} row {n}") for n in range(shape.state_kb)}


def write_lines(path, records):
    with open(path, "w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def write_list(path, records, before="", after=""):
    with open(path, "w") as file:
        file.write(f"{before}[")
        file.writelines("," * (n > 0) + json.dumps(record) for n, record in enumerate(records))
        file.write(f"]{after}")


def write_project(shape):
    def tasks(prefix, count):
        for name in (f"{prefix}{n}" for n in range(count)):
            yield {"id": name, "input": text(name, 40), "state": state_of(shape, name)}

    Path("evals.py").write_text(EVALS.format(words=WORDS, calls=shape.calls))
    Path("evalledger.toml").write_text(SETTINGS.format(k=shape.k))
    for name in ("suite", "upkept"):
        write_lines(f"{name}.jsonl", tasks("t", shape.tasks))
    write_lines("more.jsonl", tasks("m", shape.tasks // 10 + 1))
    write_lines("small.jsonl", ({"id": f"s{n}", "input": text(n, 40)} for n in range(10)))
    write_lines(
        "labels.jsonl",
        (
            {"task_id": f"t{n}", "trial": index, "label": n % 3 > 0}
            for n in range(shape.tasks)
            for index in range(shape.k)
        ),
    )


class Trial(NamedTuple):
    number: int
    task: str
    index: int
    shape: Shape

    @property
    def id(self):
        return f"{self.number + 1:032x}"

    @property
    def question(self):
        return text(self.task, 40)

    @property
    def passed(self):
        return random.Random(self.number).random() < 0.7

    @property
    def answer(self):
        return "refunded" if self.passed else "refused"

    @property
    def began(self):
        return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(self.number % DAYS, self.number % 9973)

    def calls(self):
        """(id, arguments, result). A format with no state has it in the first result."""
        said, state = text(self.number, 360), state_of(self.shape, self.task)
        for n in range(self.shape.calls):
            result = {"key": n, "text": said[n % 997 :][:1000], **({} if n else state)}
            yield f"call_{n}", {"key": f"{self.task} {n}"}, json.dumps(result)

    def messages(self, spelt):
        yield {"role": "user", "content": self.question}
        for call in self.calls():
            yield {"role": "assistant", "content": "", "tool_calls": [spelt(*call[:2])]}
            yield {"role": "tool", "tool_call_id": call[0], "content": call[2]}
        yield {"role": "assistant", "content": self.answer}


def _openai_messages(t):
    def spelt(call, arguments):
        return {"id": call, "function": {"name": "lookup", "arguments": json.dumps(arguments)}}

    return list(t.messages(spelt))


def openai(stem, trials):
    records = ({"id": t.id, "messages": _openai_messages(t)} for t in trials)
    write_lines(f"{stem}.jsonl", records)


def anthropic(stem, trials):
    def messages(t):
        yield {"role": "user", "content": t.question}
        for call, arguments, result in t.calls():
            use = {"type": "tool_use", "id": call, "name": "lookup", "input": arguments}
            yield {"role": "assistant", "content": [use]}
            answer = {"type": "tool_result", "tool_use_id": call, "content": result}
            yield {"role": "user", "content": [answer]}
        yield {"role": "assistant", "content": [{"type": "text", "text": t.answer}]}

    write_lines(f"{stem}.jsonl", ({"id": t.id, "messages": list(messages(t))} for t in trials))


def tau(stem, trials):
    def record(t):
        place = {"task_id": t.task, "trial": t.index, "reward": float(t.passed)}
        return place | {"info": {"task": {"instruction": t.question}}, "traj": _openai_messages(t)}

    write_list(f"{stem}.json", map(record, trials))


def tau2(stem, trials):
    def record(t):
        messages = t.messages(
            lambda call, given: {"id": call, "name": "lookup", "arguments": given}
        )
        end = {"termination_reason": "user_stop", "reward_info": {"reward": float(t.passed)}}
        return {"task_id": t.task, "trial": t.index, "messages": list(messages), **end}

    tasks = [{"id": t.task, "ticket": t.question} for t in trials if not t.index]
    header = json.dumps({"info": {"agent_info": {"llm": "m"}}, "tasks": tasks})
    write_list(f"{stem}.json", map(record, trials), f'{header[:-1]}, "simulations": ', "}")


def _inspect_sample(t):
    said = t.messages(lambda call, given: {"id": call, "function": "lookup", "arguments": given})
    messages = [{"id": f"m{n}", **message} for n, message in enumerate(said)]
    usage = {"input_tokens": 900, "output_tokens": 20}
    events = [
        {"event": "model", "model": "m", "output": {"choices": [{"message": m}], "usage": usage}}
        for m in messages
        if m["role"] == "assistant"
    ]
    sample = {"id": t.task, "epoch": t.index + 1, "input": t.question, "messages": messages}
    return sample | {"events": events, "scores": {"match": {"value": "IC"[t.passed]}}}


def _inspect_header(stem):
    return json.dumps({"status": "success", "eval": {"task": stem.name, "model": "m"}})


def inspect_eval(stem, trials):
    with zipfile.ZipFile(f"{stem}.eval", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as log:
        log.writestr("header.json", _inspect_header(stem))
        for t in trials:
            name = f"samples/{t.task}_epoch_{t.index + 1}.json"
            log.writestr(name, json.dumps(_inspect_sample(t)))


def inspect_json(stem, trials):
    before = f'{_inspect_header(stem)[:-1]}, "samples": '
    write_list(f"{stem}.json", map(_inspect_sample, trials), before, "}")


def agentdojo(stem, trials):
    with tarfile.open(f"{stem}.tar.gz", "w:gz", compresslevel=1) as archive:
        for t in trials:
            said = t.messages(lambda call, given: {"id": call, "function": "lookup", "args": given})
            names = {"suite_name": "s", "pipeline_name": stem.name, "user_task_id": t.id}
            write_lines("dojo.json", [names | {"utility": t.passed, "messages": list(said)}])
            archive.add("dojo.json", f"runs/{t.id}.json")
            archive.members.clear()


def harbor(stem, trials):
    for t in trials:
        steps = [
            {
                "source": "agent",
                "tool_calls": [{"tool_call_id": call, "function_name": "lookup", "arguments": a}],
                "observation": {"results": [{"source_call_id": call, "content": result}]},
            }
            for call, a, result in t.calls()
        ]
        steps = [{"source": "user", "message": t.question}, *steps]
        (folder := stem / f"{t.task}__{t.number:07}" / "agent").mkdir(parents=True)
        trajectory = {"session_id": t.id, "agent": {"name": "a"}, "steps": steps}
        write_lines(folder / "trajectory.json", [trajectory])
        result = {"task_name": t.task, "trial_name": t.id, "agent_info": {"name": "a"}}
        result["verifier_result"] = {"rewards": {"reward": float(t.passed)}}
        write_lines(folder.parent / "result.json", [result])


def otel(stem, trials):
    def span(t, number, length, attributes):
        start = (int(t.began.timestamp()) * 1000 + number) * 10**6
        ids = {"traceId": t.id, "spanId": f"{number + 1:016x}", "name": "step"}
        times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + length * 10**6)}
        pairs = [{"key": key, "value": {"stringValue": v}} for key, v in attributes.items()]
        return ids | times | {"parentSpanId": f"{1:016x}" if number else "", "attributes": pairs}

    def spans(t):
        said = {"input.value": t.question, "output.value": t.answer}
        yield span(t, 0, t.shape.calls + 2, {"openinference.span.kind": "AGENT", **said})
        for number, (_, arguments, result) in enumerate(t.calls(), 1):
            call = {"tool.name": "lookup", "input.value": json.dumps(arguments)}
            yield span(
                t, number, 1, {"openinference.span.kind": "TOOL", "output.value": result} | call
            )

    batches = ({"resourceSpans": [{"scopeSpans": [{"spans": list(spans(t))}]}]} for t in trials)
    write_lines(f"{stem}.jsonl", batches)


def table(stem, trials):
    rows = (f"{t.task},{t.index},{t.passed:d}\n" for t in trials)
    Path(f"{stem}.csv").write_text("".join(["task_id,trial,score\n", *rows]))


FORMATS = {
    writer.__name__: writer
    for writer in (
        *(inspect_eval, inspect_json, tau, tau2, agentdojo),
        *(harbor, otel, openai, anthropic, table),
    )
}


def complaints(stem, trials):
    """Short in every shape: what the scrubber's model costs is not the point."""
    call = {"id": "c", "function": {"name": "lookup", "arguments": '{"key": "order 17"}'}}
    messages = [
        {"role": "user", "content": "I am Maria Keller from Leeds. Where is my order?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": '{"text": "It left on Monday."}'},
    ]
    write_lines(f"{stem}.jsonl", ({"id": t.id, "messages": messages} for t in trials))


def write_input(name, shape, folder):
    """A file or job of this format for each run, unless the folder is there."""
    if not folder.exists():
        folder.mkdir(parents=True)
        write = FORMATS.get(name, complaints)
        places = [(f"t{n}", index) for n in range(shape.tasks) for index in range(shape.k)]
        trials = (Trial(n, *place, shape) for n, place in enumerate(places * shape.runs))
        for run in range(shape.runs):
            for start in range(0, len(places), MOST_IN_A_FILE):
                part = islice(trials, min(MOST_IN_A_FILE, len(places) - start))
                write(folder / f"run{run}-{start}", list(part))
