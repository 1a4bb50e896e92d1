"""What differs between two runs, and what else than the agent could have moved its score."""

import json
import re
from collections.abc import Iterator
from difflib import unified_diff
from typing import Any

import msgspec

from evalledger.analysis.wording import count, some
from evalledger.ledger.definitions import Definition
from evalledger.ledger.scores import Scores, snapshot_changes

# A part's kind is the first of these that matches its label, or else "code".
_AGENT_KINDS = {
    "user model": r"user model$",
    "environment": r"environment: ",
    "model": r"model$",
    "sampling": r"(sampling|step limit)$",
    "tool schema": r"tools$|tool .*: (description|parameters)$",
    "tool code": r"(tool|MCP server) ",
    "prompt": r"docstring |(value .*|file .*)?prompt",
    "library": r"library ",
    "file": r"file ",
}
_GRADER_KINDS = {
    "member": r"grader ",
    "rubric": r"file |docstring |value .*(rubric|prompt)",
    "library": r"library ",
}
_DATA = re.compile(r"(.*: )?(file|value|environment) |prompt$")


class Change(msgspec.Struct, frozen=True):
    of: str  # "agent", "grader", "grader NAME", "setup" or "suite".
    kind: str
    part: str
    diff: str


class Confounder(msgspec.Struct, frozen=True):
    kind: str
    part: str  # The part of the explanation that holds its effect.
    detail: str


class Differences(msgspec.Struct, frozen=True, kw_only=True):
    changes: list[Change] = []
    tasks: dict[str, list[str]] = {}  # The fields that changed, by task id.
    configs: tuple[Definition, Definition] | None = None
    rerecorded: list[str] = []  # Tasks for which the runs had other recordings.


def _diff(old: str, new: str) -> str:
    return "\n".join(list(unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2))[2:])


def _kind(label: str, kinds: dict[str, str]) -> str:
    return next((kind for kind, start in kinds.items() if re.match(start, label, re.I)), "code")


def _differing(old: Definition, new: Definition) -> Iterator[tuple[str, str, str]]:
    for label in old.parts | new.parts:
        before, after = old.parts.get(label), new.parts.get(label)
        if not (before and after and before.hash == after.hash):
            yield label, str((before and before.text) or ""), str((after and after.text) or "")


def changes(of: str, old: Definition, new: Definition) -> list[Change]:
    """The parts whose text differs. One whose text is the same changed only through another."""
    found = []
    for label, before, after in _differing(old, new):
        diff = _diff(before, after)
        if diff or (_DATA.match(label) and not before and not after):
            kind = _kind(label, _AGENT_KINDS if of == "agent" else _GRADER_KINDS)
            whose = "setup" if kind in ("user model", "environment") else of
            found.append(Change(whose, kind, label, diff or "(changed; its text is not stored)"))
    return found


def task_changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Change]:
    """By field, between two stored tasks of one id."""

    def text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, indent=1, sort_keys=True)

    found = {}
    for field in old | new:
        before, after = old.get(field), new.get(field)
        if json.dumps(before, sort_keys=True) != json.dumps(after, sort_keys=True):
            diff = _diff(text(before), text(after)) or _diff(repr(before), repr(after))
            found[field] = Change("suite", "task", f"{field} of task {new['id']}", diff)
    return found


def _config_kinds(found: Differences) -> set[str]:
    differing = _differing(*found.configs) if found.configs else ()
    return {_kind(label, _AGENT_KINDS) for label, *_ in differing}


def is_same_agent(found: Differences) -> bool:
    """The config hash also covers the user model and the environment, which are not the agent."""
    return found.configs is not None and _config_kinds(found) <= {"user model", "environment"}


def confounders(a: Scores, b: Scores, found: Differences, shared: list[str]) -> list[Confounder]:
    kinds, paired, details = _config_kinds(found), set(shared), []
    if "user model" in kinds:
        details.append(("user model", "Another model played the user."))
    if "environment" in kinds:
        details.append(("environment", "The environment's code or files changed."))
    if a.tool_mode and b.tool_mode and (a.tool_mode == "replay") != (b.tool_mode == "replay"):
        details.append(("tool mode", "One run had live tools and the other replayed ones."))
    if tasks := [task for task in found.rerecorded if task in paired]:
        detail = f"The runs read other recordings for {count(len(tasks), 'task')}: {some(tasks)}."
        details.append(("recordings", detail))
    for detail in snapshot_changes(a.name, a.snapshots, b.name, b.snapshots):
        details.append(("snapshot", detail))
    listed = [Confounder(kind, "agent", detail) for kind, detail in details]
    users = [task for task, fields in found.tasks.items() if "user" in fields]
    for part in ("agent", "suite"):
        if tasks := [task for task in users if (task in paired) == (part == "agent")]:
            detail = f"The simulated user changed in {count(len(tasks), 'task')}: {some(tasks)}."
            listed.append(Confounder("user", part, detail))
    return listed
