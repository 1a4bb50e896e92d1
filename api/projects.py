"""`init`."""

import json
import os
import random
from pathlib import Path

import msgspec

from evalledger.analysis.power import Proposal, propose, stated_profile
from evalledger.api.settings import FILE_NAME, Location, or_default, read_settings
from evalledger.api.workflows import workflow_for
from evalledger.harness.holdout import Holdout, sealed_path
from evalledger.harness.suite_edits import new_canary
from evalledger.ledger.buckets import Bucket
from evalledger.ledger.errors import InputError
from evalledger.ledger.locations import MEANT_FOR_A_SERVER, place_of
from evalledger.ledger.tasks import Task, held_out

TASKS, HOLDOUT, SMOKE = 150, 20, 12
_HERE, _SUITE = Path(__file__).parent, Path("suite.jsonl")
_MESSAGES = ("It arrived broken.", "This is the wrong size.", "I was sent two.", "I want it back.")
# The starter's agent slips on one refund in twenty, whatever the task.
_STARTER_PASS_RATE, _STARTER_DIFFICULTY_SHARE = 0.97, 0.03


class NewProject(msgspec.Struct, frozen=True):
    folder: str
    files: list[str]
    proposal: Proposal | None  # The margin and k that were written.
    to_do: list[str] = []  # What the workflow needs, and the project lacks.


def _task(number: int) -> dict[str, object]:
    chance = random.Random(number)
    order_id, amount = f"A{1000 + number}", 5 + int(chance.random() * 300)
    age_days = int(chance.random() * 75)
    ending = "delivered" if age_days > 60 else "refunded" if amount <= 200 else "escalated"
    return {
        "id": f"order-{number}",
        "input": {"order_id": order_id, "message": _MESSAGES[number % len(_MESSAGES)]},
        "state": {
            "orders": {order_id: {"amount": amount, "age_days": age_days, "status": "delivered"}}
        },
        "expected": {"state": {"orders": {order_id: {"status": ending}}}},
    }


def _suite() -> dict[str, str]:
    tasks, canary = [_task(number) for number in range(1, TASKS + HOLDOUT + 1)], new_canary()
    steady = [task for task in tasks[:TASKS] if "refunded" not in str(task["expected"])]
    for task in steady[:SMOKE]:
        task["tags"] = ["smoke"]
    sealed = [held_out(msgspec.convert(task, Task)) for task in tasks[TASKS:]]
    holdout = Holdout(sealed, {str(task["id"]) for task in tasks[:TASKS]})
    return {
        _SUITE.name: "".join(json.dumps(t | {"canary": canary}) + "\n" for t in tasks[:TASKS]),
        sealed_path(_SUITE).name: holdout.as_bytes(canary).decode(),
    }


def _starter(proposal: Proposal, **places: str | None) -> dict[str, str]:
    paths = filter(Path.is_file, sorted((_HERE / "starter").iterdir()))
    files = {path.name: path.read_text("utf-8") for path in paths} | _suite()
    settings = files[FILE_NAME].format(k=proposal.k, margin=proposal.margin)
    lines = [f"{key} = {json.dumps(to, ensure_ascii=False)}\n" for key, to in places.items() if to]
    return files | {FILE_NAME: "".join(lines) + "\n" * bool(lines) + settings}


def _to_store(given: Location, folder: str | os.PathLike[str]) -> str | None:
    """A path from the project's folder, or a URL less its password."""
    if not (place := given and os.fspath(given)):
        return None
    if "://" not in place and not MEANT_FOR_A_SERVER.match(place):
        return os.path.relpath(place, folder)
    if place.startswith("s3://"):
        return str(Bucket(place))
    return place if place.startswith(("sqlite", "file")) else str(place_of(place))


def init(
    folder: str | os.PathLike[str] = ".",
    *,
    workflow: bool = False,
    remote: Location = None,
    ledger: Location = None,
) -> NewProject:
    """Write a scripted agent with its tools, graders, suite and settings. Overwrites nothing.

    `workflow` adds one for GitHub Actions. To a project that exists, it adds only that. It keeps
    the runs in the `remote`, a bucket, or else in the Actions cache.
    """
    target, proposal, files = Path(folder).resolve(), None, {}
    shared = _to_store(or_default(remote, os.environ.get("EVALLEDGER_REMOTE")), folder)
    if not (workflow and (target / FILE_NAME).exists()):
        share = _STARTER_DIFFICULTY_SHARE
        proposal = propose(stated_profile(_STARTER_PASS_RATE, TASKS, difficulty_share=share))
        files = _starter(proposal, ledger=_to_store(ledger, folder), remote=shared)
    elif remote is None:
        shared = shared or read_settings(target / FILE_NAME).remote
    added, to_do = workflow_for(target, shared, is_new=bool(proposal)) if workflow else ({}, [])
    files |= added
    if taken := [name for name in files if (target / name).exists()]:
        step = "Name a new folder instead." if proposal else "Remove it to have it written anew."
        raise InputError(f"{target} already has {', '.join(taken)}. {step}")
    try:
        for name, text in files.items():
            path = (target / name).resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError.at(folder, None, f"{error.strerror}. Name another folder.") from None
    return NewProject(str(target), list(files), proposal, to_do)
