"""How much personal data the scrubber removes from tau-bench traces, and what else it changes.

    python bench/scrub_study.py MODEL_FOLDER RESULTS.json [USERS.json] [--talk-only]

A trace's customer is its task's `user_id`. Their details come from USERS.json, or without it from
the answers of `get_user_details` anywhere in the results. With --talk-only, the scrubber gets the
messages alone, so no field's name can help it.
"""

import json
import re
import sys
import time
from collections import Counter
from pathlib import Path

from evalledger import Message, Task, ToolCall
from evalledger.harness.scrubbing import ScrubSettings, TraceScrubber
from evalledger.ledger.formats.trial_stream import read_trials
from evalledger.ledger.steps import Transcript

WORD = re.compile(r"[^\W\d_]+|\d+")
PERSONAL_FIELD = re.compile(
    r"""["'](?:first_name|last_name|email|dob|address1|address2|city|zip|user_id|last_four|id"""
    r"""|payment_id|payment_method_id)["']: ?["']([^"']+)"""
)


def details(user_id, user):
    people = [{**user["name"], "dob": user.get("dob")}, *user.get("saved_passengers", ())]
    address, methods = user["address"], user["payment_methods"]
    return {
        "names": {person[part] for person in people for part in ("first_name", "last_name")},
        "emails": {user["email"]},
        "street lines": {address["address1"], address["address2"]},
        "postcodes": {address["zip"]},
        "cities": {address["city"]},
        "payment ids": {name.rpartition("_")[2] for name in methods},
        "last four digits": {m["last_four"] for m in methods.values() if "last_four" in m},
        "dates of birth": {person["dob"] for person in people if person["dob"]},
        "user ids": {user_id},
    }


def customers_in(pairs):
    calls = (s for _, trial in pairs for s in trial.transcript.steps if isinstance(s, ToolCall))
    return {
        call.arguments["user_id"]: json.loads(call.result)
        for call in calls
        if call.name == "get_user_details" and call.result.startswith("{")
    }


def texts(transcript):
    for step in transcript.steps:
        for part in [step.content] if isinstance(step, Message) else [step.arguments, step.result]:
            yield part if isinstance(part, str) else json.dumps(part)


def holds(text, value):
    return re.search(rf"(?<![a-z\d]){re.escape(value)}(?![a-z\d])", text, re.IGNORECASE)


def leaves(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield str(value)


def links(before, after):
    """For each argument that was taken from earlier in the trace: whether it still can be."""
    said, said_now = "", ""
    for old, new in zip(before.steps, after.steps, strict=True):
        if isinstance(old, ToolCall) and isinstance(old.arguments, dict):
            for was, now in zip(leaves(old.arguments), leaves(new.arguments), strict=True):
                if was and holds(said, was):
                    yield bool(holds(said_now, now))
        said += "\n".join(["", *texts(Transcript([old]))])
        said_now += "\n".join(["", *texts(Transcript([new]))])


def study(model, results, users=None, talk_only=False, every=1):
    pairs = [pair for pair in read_trials(results) if pair[0].input]
    users = json.loads(Path(users).read_text()) if users else customers_in(pairs)
    scrub = TraceScrubber(ScrubSettings(), Path(model), seed=0)
    held, left, changed, totals = Counter(), [], Counter(), Counter()
    for task, trial in pairs[::every]:
        if (user_id := task.input["user_id"]) not in users:
            continue
        steps = [s for s in trial.transcript.steps if isinstance(s, Message) or not talk_only]
        began = time.process_time()
        clean = scrub(Task("trace"), trace := Transcript(steps)).transcript
        totals.update(traces=1, seconds=time.process_time() - began)
        before, after = "\n".join(texts(trace)), "\n".join(texts(clean))
        known = details(user_id, users[user_id])
        for kind, values in known.items():
            for value in (value for value in values if holds(before, value)):
                held[kind] += 1
                if found := holds(after, value):
                    left.append((kind, after[max(0, found.start() - 30) : found.end() + 30]))
        fields = PERSONAL_FIELD.findall("\n".join(texts(trial.transcript)))
        values = " ".join([*fields, *(value for values in known.values() for value in values)])
        personal = set(WORD.findall(values.lower()))
        for old, new in zip(WORD.findall(before), WORD.findall(after), strict=True):
            if old.lower() not in personal:
                totals["other words"] += 1
                changed.update([old] * (old != new))
        totals.update("links kept" if kept else "links broken" for kept in links(trace, clean))
    return held, left, changed, totals


if __name__ == "__main__":
    paths = [argument for argument in sys.argv[1:] if argument != "--talk-only"]
    held, left, changed, totals = study(*paths, talk_only="--talk-only" in sys.argv)
    missed = Counter(kind for kind, _ in left)
    for kind, count in held.items():
        print(f"{kind}: {count - missed[kind]} of {count} gone")
    print(dict(totals))
    print(f"{changed.total()} other words changed: {changed.most_common(60)}")
    for kind, context in left:
        print(f"left, {kind}: {context!r}")
