"""`suite add-trace`."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from evalledger.analysis.wording import some
from evalledger.api.agents import AgentLike, load_agent
from evalledger.api.choosing import GraderChoice
from evalledger.api.code import as_list
from evalledger.api.scrubbing import trace_scrubber
from evalledger.api.settings import FILE_NAME, Location, Project
from evalledger.api.suite_adding import Added, SuitePath, addition, suite_path
from evalledger.api.traces import picked, traces_in
from evalledger.harness.binding import Binder
from evalledger.harness.holdout import hash_of
from evalledger.harness.scrubbing import Replacement, TraceScrubber
from evalledger.harness.shared_world import as_stored
from evalledger.harness.suite_files import SuiteFiles, save
from evalledger.harness.suites import read_suite
from evalledger.harness.users import as_text
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import RecordingAdded
from evalledger.ledger.formats.model import ImportedTrial, Pair
from evalledger.ledger.importing import store_trials
from evalledger.ledger.runs import timestamp, usage
from evalledger.ledger.secrets import scrubber
from evalledger.ledger.steps import Message, ToolCall, Transcript
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import Task, held_out
from evalledger.ledger.values import dumps, loads, value_hash


class TraceTask(msgspec.Struct, frozen=True, kw_only=True):
    task: Task
    replacements: list[Replacement]  # The stand-ins, and never the values.
    calls: int  # In its recording.


class TracesAdded(Added, frozen=True, kw_only=True):
    run: str | None  # The run that holds the scrubbed traces.
    tasks: list[TraceTask]  # Those in `added`.
    skipped: dict[str, int]  # By the reason.
    skipped_calls: dict[str, int]
    notes: list[str]


class _Made(NamedTuple):
    task: Task
    trial: ImportedTrial
    replacements: list[Replacement]


def _turns(transcript: Transcript) -> list[object]:
    """What the user said between two messages of the agent is one turn."""
    talk = (
        s for s in transcript.steps if isinstance(s, Message) and s.role in ("user", "assistant")
    )
    runs = (
        [m.content for m in run] for role, run in groupby(talk, lambda m: m.role) if role == "user"
    )
    return [run[0] if len(run) == 1 else "\n\n".join(map(as_text, run)) for run in runs]


def _made(scrub: TraceScrubber, given: Task, trial: ImportedTrial) -> _Made | None:
    """None where the trace does not say what was asked."""
    if trial.transcript is None:
        return None
    pair = loads(scrubber().scrub(dumps([given, trial.transcript])), tuple[Task, Transcript])
    clean = scrub(*pair)
    first, *later = _turns(clean.transcript) or [clean.task.input]
    if first is None or not as_text(first).strip():
        return None
    origin = {"format": trial.producer.format, "trace": clean.task.id, "trial": trial.index}
    if trial.began_at is not None:
        origin["day"] = timestamp(trial.began_at)[:10]
    task = Task(
        id=f"prod-{clean.fingerprint[:10]}",
        input=first,
        user=[as_text(turn) for turn in later] or None,
        expected=clean.task.expected,
        state=clean.task.state,
        cluster=given.cluster if given.cluster == clean.task.cluster else None,
        source="production",
        metadata={"origin": origin, "scrubbed": True},
    )
    steps = [
        replace(step, source="live")
        if isinstance(step, ToolCall) and step.source == "replayed"
        else step
        for step in clean.transcript.steps
    ]
    transcript = replace(clean.transcript, steps=steps)
    kept = ImportedTrial(task_id=task.id, index=0, score=trial.score, transcript=transcript)
    return _Made(task, replace(kept, began_at=trial.began_at), clean.replacements)


def _with_clean_errors(pairs: Iterator[Pair], scrub: TraceScrubber) -> Iterator[Pair]:
    """An error may quote the file."""
    try:
        yield from pairs
    except InputError as error:
        raise InputError(scrub(Task("", str(error)), Transcript()).task.input) from None


def _store(store: Ledger, made: list[_Made], recordings: dict[str, Transcript | None]) -> str:
    """The traces stay as a run, from which `recordings import` can bind them to changed tools."""
    name = f"add-trace/{value_hash([each.task for each in made])[:8]}"
    run = store_trials(store, [(each.task, each.trial) for each in made], name)
    with store.write() as batch:
        for task in (each.task for each in made if recordings[each.task.id]):
            place = {"run": run.run, "task_id": task.id, "task_hash": hash_of(task)}
            batch.add(RecordingAdded(index=0, transcript=batch.put(recordings[task.id]), **place))
    return run.name


def _ids_in(path: Path) -> set[str]:
    files = SuiteFiles(path, may_be_new=True)
    retired = read_suite(files.retired_path) if files.retired_path.exists() else []
    return {task.id for task in (*files.listed, *files.sealed, *retired)}


def suite_add_trace(
    source: str | os.PathLike[str],
    suite: SuitePath = None,
    agent: AgentLike | None = None,
    *,
    ids: Sequence[str] | None = None,
    trials: Sequence[int] | None = None,
    every: bool = False,
    grader: GraderChoice = None,
    keep_duplicates: bool = False,
    dry_run: bool = False,
    ledger: Location = None,
) -> TracesAdded:
    """Scrub the failed traces of a file, folder or stored run, or those with these `ids`, and add
    each to the suite as a task whose recording is the trace's tool answers."""
    project, skipped = Project(), Counter[str]()
    path, default = suite_path(project, suite), project.settings.run.agent
    if not (agent := agent or (default and project.code(default))):
        raise InputError(f"Give the --agent whose tools were called, or set one in {FILE_NAME}.")
    there, binder = _ids_in(path), Binder(load_agent(project, agent).config)
    scrub = trace_scrubber(project)
    pairs = _with_clean_errors(traces_in(project, source, grader, ledger, skipped), scrub)
    made, recordings, known = dict[str, _Made](), dict[str, Transcript | None](), list[str]()
    for pair in picked(pairs, [str(name) for name in as_list(ids)], trials, every):
        if (one := _made(scrub, *pair)) is None or one.trial.transcript is None:
            skipped["traces with no message from the user"] += 1
        elif one.task.id in there:
            known.append(one.task.id)
        elif one.task.id in made:
            skipped["exact repeats of a trace"] += 1
        else:
            bound = binder.recording(as_stored(one.trial.transcript, scrubber()), one.task)
            if bound is None:
                skipped["traces of which no call can be served"] += 1
            else:
                made[one.task.id], recordings[one.task.id] = one, bound
    if not (made or known):
        why = some([*skipped, *binder.skipped], 4)
        raise InputError(f"No trace can be a task ({why}). Check the source and the --agent.")
    tasks = [each.task for each in made.values()]
    files, run = SuiteFiles(path, may_be_new=True), None  # Scrubbing is slow: it may have changed.
    added, changes = addition(files, tasks, dry_run, keep_duplicates)
    opened, merged = set(added.added), {each.task_id for each in added.merged}
    kept = [
        each if name in opened else each._replace(task=held_out(each.task))
        for name, each in made.items()
        if name not in merged
    ]
    if kept and not dry_run:  # The ledger first: a task that the suite has is not added again.
        with project.open(ledger, create=True) as store:
            run = _store(store, kept, recordings)
        save(changes)
    sealed = {task.id for task in files.sealed}
    added = replace(added, known=[name for name in known if name not in sealed])
    return TracesAdded(
        **msgspec.structs.asdict(added),
        run=run,
        tasks=[
            TraceTask(
                task=made[name].task,
                replacements=made[name].replacements,
                calls=usage(recordings[name] or Transcript())["tool_calls"],
            )
            for name in added.added
        ],
        skipped=dict(skipped),
        skipped_calls=dict(binder.skipped.most_common()),
        notes=binder.notes,
    )
