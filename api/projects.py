"""`init`."""

import json
import os
import random
from pathlib import Path

import msgspec

from evalledger.ledger.errors import InputError

TASKS = 120
_STARTER = Path(__file__).parent / "starter"
_MESSAGES = ("It arrived broken.", "This is the wrong size.", "I was sent two.", "I want it back.")


class NewProject(msgspec.Struct, frozen=True):
    folder: str
    files: list[str]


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


def init(
    folder: str | os.PathLike[str] = ".", *, ledger: str | os.PathLike[str] | None = None
) -> NewProject:
    """Write a scripted agent with its tools, graders, suite and settings. Overwrites nothing."""
    files = {
        path.name: path.read_text("utf-8") for path in sorted(_STARTER.iterdir()) if path.is_file()
    }
    files["suite.jsonl"] = "".join(
        json.dumps(_task(number)) + "\n" for number in range(1, TASKS + 1)
    )
    if ledger is not None:
        place = os.fspath(ledger) if "://" in os.fspath(ledger) else os.path.relpath(ledger, folder)
        files["evalledger.toml"] = (
            f"ledger = {json.dumps(place, ensure_ascii=False)}\n\n{files['evalledger.toml']}"
        )
    target = Path(folder)
    if taken := [name for name in files if (target / name).exists()]:
        raise InputError(
            f"{target.resolve()} already has {', '.join(taken)}. Name a new folder instead."
        )
    try:
        target.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (target / name).write_text(text, "utf-8")
    except OSError as error:
        raise InputError.at(target, None, f"{error.strerror}. Name another folder.") from None
    return NewProject(str(target.resolve()), list(files))
