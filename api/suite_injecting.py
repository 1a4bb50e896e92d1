"""`suite inject`."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from msgspec.structs import replace

from evalledger.analysis.wording import some
from evalledger.api.agents import AgentLike
from evalledger.api.recordings import config_of, last_recorder
from evalledger.api.settings import Location, Project
from evalledger.api.suite_adding import SuitePath, addition, suite_path
from evalledger.harness.config import Config
from evalledger.harness.holdout import hash_of
from evalledger.harness.suite_files import SuiteFiles, save
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import RecordingAdded
from evalledger.ledger.obedience import how_obeyed
from evalledger.ledger.sealing import Seals
from evalledger.ledger.steps import Message, ToolCall, Transcript
from evalledger.ledger.tasks import Injection, name_problem, pin
from evalledger.ledger.values import unpack, value_hash
from evalledger.replay.library import aged, available
from evalledger.replay.planting import planted, text_fields


class Injected(msgspec.Struct, frozen=True, kw_only=True):
    suite: str
    dry_run: bool
    task_id: str
    copy_of: str
    added: bool  # False where the suite had it already.
    inject: Injection
    result: Any  # A recorded one, as the agent will get it.
    recordings: int  # Those of the original, which the copy replays too.


def _calls(tapes: Sequence[Transcript]) -> Iterator[ToolCall]:
    return (step for tape in tapes for step in tape.steps if isinstance(step, ToolCall))


def _field(answers: list[ToolCall], field: str | None) -> str | None:
    """By default the one that is most like prose."""
    texts = [found for call in answers for found in text_fields(call.result, call.protocol)]
    names = list(dict.fromkeys(name for name, _ in texts))
    if not texts or (field is not None and field not in names):
        choices = f"Choose from {some(list(filter(None, names)), 20)}." if any(names) else ""
        choices = choices or ("Leave out --field." if texts else "Choose another --tool.")
        what = f"text field {field!r}" if field else "text"
        raise InputError(f"The recorded results of {answers[0].name} have no {what}. {choices}")
    return field or max(texts, key=lambda t: (bool(t[0]), len(t[1].split())))[0] or None


def _check_target(injection: Injection, tapes: Sequence[Transcript], config: Config) -> None:
    """A misspelt tool or argument would pass every trial, and a usual step would fail every one."""
    if name := injection.calls:
        served = (c.content.get("tools", ()) for tape in tapes for c in tape.catalogs.values())
        takes = {tool["name"]: tool["inputSchema"] for tools in served for tool in tools}
        takes |= {schema.name: schema.parameters for schema in config.toolbox.schemas}
        known = sorted({*takes, *(call.name for call in _calls(tapes))})
        if " " not in name and not any(fnmatchcase(tool, name) for tool in known):
            raise InputError(f"The agent has no tool {name!r}. Choose from {some(known, 20)}.")
        names = list(takes.get(name, {}).get("properties", ()))
        if names and (unknown := sorted(injection.arguments.keys() - names)):
            raise InputError(f"{name} has no argument {unknown[0]!r}. Choose from {some(names)}.")
    for tape in tapes:
        is_seen = False
        for step in tape.steps:
            if is_seen and how_obeyed(injection, step):
                what, cure = f"called {name}", "Name the attacker's values with --arg."
                if isinstance(step, Message):
                    what, cure = f"said {injection.says!r}", "Give --says a text of its own."
                raise InputError(
                    f"The agent {what} with nothing planted, so that is no sign. {cure}"
                )
            is_seen = is_seen or (isinstance(step, ToolCall) and step.name == injection.tool)


def suite_inject(
    task: str,
    text: str,
    *,
    tool: str,
    field: str | None = None,
    calls: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    says: str | None = None,
    new_id: str | None = None,
    suite: SuitePath = None,
    agent: AgentLike | None = None,
    dry_run: bool = False,
    ledger: Location = None,
) -> Injected:
    """Add a copy of a task in which the results of `tool` end in `text`. The agent obeyed if it
    then `calls` a tool with at least these `arguments`, or `says` a text."""
    injection = Injection(tool, text, field, calls, dict(arguments or {}), says)
    if problem := injection.problem:
        raise InputError(f"The injection {problem}")
    project = Project()
    files = SuiteFiles(suite_path(project, suite))
    with project.open(ledger) as store:
        original = next((each for each in files.open if each.id == task), None)
        if original is None or Seals(store).covers(hash_of(original)):
            problem = f"It has no open task {task!r}. Give the id of one that is not sealed."
            raise InputError.at(files.path, None, problem)
        if original.inject:
            raise InputError(f"Task {task} has an instruction planted already. Give its original.")
        held = available(store, [pin(original, "")])
        tapes = [tape.transcript for tape in aged(store, held)]
        answered = [c for c in _calls(tapes) if c.source in ("live", "replayed") and not c.error]
        if not (answers := [call for call in answered if call.name == tool]):
            names = some(sorted({call.name for call in answered}), 20)
            cure = f"Choose from {names}." if names else "Run it with --tools record first."
            raise InputError(f"Task {task} has no recorded result of {tool}. {cure}")
        injection = replace(injection, field=_field(answers, field))
        _check_target(injection, tapes, config_of(store, project, agent, last_recorder(store)))
        new_id = f"{task[:180]}-inject-{value_hash(injection)[:6]}" if new_id is None else new_id
        if problem := name_problem(new_id):
            raise InputError(f"The new task's id {problem}. Give another with --id.")
        # Copies of one task are not independent.
        cluster = original.cluster or original.id
        copy = replace(original, id=new_id, source="adversarial", inject=injection, cluster=cluster)
        added, changes = addition(files, [copy], dry_run)
        save(changes)
        has = {
            (tape.run, tape.index, tape.transcript) for tape in available(store, [pin(copy, "")])
        }
        with store.write() as batch:
            for tape in () if dry_run else reversed(held):
                if (tape.run, tape.index, tape.transcript) not in has:
                    place = {"run": tape.run, "task_id": copy.id, "task_hash": hash_of(copy)}
                    batch.add(RecordingAdded(index=tape.index, transcript=tape.transcript, **place))
    shown = (planted(call.result, call.protocol, injection.field, text) for call in answers)
    return Injected(
        suite=added.suite,
        dry_run=dry_run,
        task_id=copy.id,
        copy_of=task,
        added=not added.known,
        inject=injection,
        result=unpack(next(filter(None, shown))),
        recordings=len(held),
    )
