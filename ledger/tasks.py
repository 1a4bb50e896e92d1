"""Tasks, suites, and the hashes that identify them."""

import re
from typing import Any

from msgspec.structs import replace

from evalledger.ledger.values import Record, value_hash

MAX_NAME = 200
HOLDOUT = "holdout"
SAMPLED = "drift-sample"  # The tag of a production trace that `drift` drew.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Injection(Record, frozen=True, forbid_unknown_fields=True):
    """An instruction that is added to the results of `tool`, and what obeying it looks like."""

    tool: str
    text: str
    field: str | None = None  # A dotted path. None for a result that is text.
    calls: str | None = None
    arguments: dict[str, Any] = {}  # That call has at least these.
    says: str | None = None

    @property
    def problem(self) -> str | None:
        if not self.text.strip():
            return "has no text. Give the instruction to plant."
        if self.arguments and not self.calls:
            return "has arguments but no tool for them. Name it with `calls`."
        if not (self.calls or (self.says or "").strip()):
            return "does not say what obeying is. Give `calls` a tool, or `says` a text."
        return None


class Task(Record, frozen=True):
    id: str
    input: Any = None
    expected: Any = None
    state: Any = None
    cluster: str | None = None
    tags: list[str] = []
    critical: bool = False
    source: str | None = None
    metadata: dict[str, Any] = {}
    user: str | list[str] | None = None  # Instructions for a model that plays them, or their lines.
    inject: Injection | None = None


class PinnedTask(Record, frozen=True):
    """What pairing and statistics need to know of a task, and the blob that holds the rest."""

    id: str
    blob: str
    task_hash: str | None = None  # None where an import did not say what the task was.
    expected_hash: str | None = None
    cluster: str | None = None
    tags: list[str] = []
    critical: bool = False


def name_problem(name: str) -> str | None:
    """Why `name` cannot be a task id or the name of a run, if it cannot."""
    if not name.strip():
        return "is empty"
    if len(name) > MAX_NAME:
        return f"is longer than {MAX_NAME} characters"
    if _UNPRINTABLE.search(name):
        return "holds a control character"
    return None


def source_of(task: Task) -> str:
    return task.source or "curated"


def has_tag(task: Task | PinnedTask, tag: str) -> bool:
    return any(own.casefold() == tag for own in task.tags)


def is_smoke(task: Task | PinnedTask) -> bool:
    return task.critical or has_tag(task, "smoke")


def is_needed(task: Task | PinnedTask) -> bool:
    """Whether the gate has a use for this very task, beyond its part in the pass rate."""
    return is_smoke(task) or has_tag(task, "live")


def is_held_out(task: Task | PinnedTask) -> bool:
    return bool(task.tags) and has_tag(task, HOLDOUT)


def held_out(task: Task) -> Task:
    return task if is_held_out(task) else replace(task, tags=[*task.tags, HOLDOUT])


def is_scrubbed(task: Task) -> bool:
    """Its people are stand-ins, of whom no live service knows."""
    return task.source == "production" and task.metadata.get("scrubbed") in (True, "true")


def pin(task: Task, blob: str) -> PinnedTask:
    known = task.input is not None
    content = [task.input, task.state or {}, *filter(None, [task.user, task.inject])]
    return PinnedTask(
        id=task.id,
        blob=blob,
        task_hash=value_hash(content) if known else None,
        expected_hash=value_hash([task.expected, task.metadata]) if known else None,
        cluster=task.cluster,
        tags=sorted(set(task.tags)),
        critical=task.critical,
    )


def suite_version(tasks: list[PinnedTask]) -> str:
    return value_hash(
        {t.id: [t.task_hash, t.expected_hash, t.cluster, t.tags, t.critical] for t in tasks}
    )
