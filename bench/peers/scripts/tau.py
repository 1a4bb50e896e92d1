"""Real conversations to play back, and their two graders.

As a script, with DATA and LIMIT, it writes trajectories.json and suite.jsonl.
"""

import json
import os
import sys
from pathlib import Path

FOLDERS = ("tau-bench-airline", "tau-bench-retail-versions")


def load():
    """Each is a list of messages. One of the role "tool" has the call as well as its result."""
    return json.loads(Path(os.environ["TRAJECTORIES"]).read_bytes())


def question(messages):
    return next(message["content"] for message in messages if message["role"] == "user")


def answer(messages):
    return next(m["content"] for m in reversed(messages) if m["role"] != "user")


def score(output):
    return output != "Transfer successful"


def rescore(calls):
    """No call failed, and none was made twice. Each is a name, arguments and a result."""
    asked = {(name, json.dumps(arguments, sort_keys=True)) for name, arguments, _ in calls}
    return len(asked) == len(calls) and not any(result.startswith("Error") for *_, result in calls)


def calls_in(messages):
    return [(m["name"], m["arguments"], m["content"]) for m in messages if m["role"] == "tool"]


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:  # Some are Python literals.
        return {"text": arguments}


def flatten(trajectory):
    """Ids are missing or reused, so a call is paired with its result by position."""
    waiting = []
    for message in trajectory:
        waiting += [call["function"] for call in message.get("tool_calls") or ()]
        said = {"role": message["role"], "content": message.get("content")}
        if message["role"] == "tool":
            call = waiting.pop(0)
            yield said | {"name": call["name"], "arguments": parsed(call["arguments"])}
        elif said["content"]:
            yield said


def gather(data, limit):
    import workload as w

    files = [file for name in FOLDERS for file in sorted(Path(data, name).glob("*.json"))]
    records = (record for file in files for record in json.loads(file.read_bytes()))
    distinct = {
        json.dumps([*flatten(record["traj"])]): None for record in records if record["traj"]
    }
    chosen = [json.loads(text) for text in distinct][: int(limit)]
    if not chosen:
        sys.exit(f"{data} has no trajectories in {' or '.join(FOLDERS)}.")
    tasks = ({"id": n, "input": question(messages)} for n, messages in enumerate(chosen))
    Path("suite.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    w.emit(
        bytes=Path("trajectories.json").write_text(json.dumps(chosen)),
        trials=len(chosen),
        calls=sum(len(calls_in(messages)) for messages in chosen),
        score=sum(score(answer(messages)) for messages in chosen) / len(chosen),
        rescore=sum(rescore(calls_in(messages)) for messages in chosen) / len(chosen),
    )


if __name__ == "__main__":
    gather(*sys.argv[1:])
