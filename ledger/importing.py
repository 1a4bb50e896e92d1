"""Storing imported trials as runs."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing

import msgspec
from msgspec.structs import replace

from evalledger.ledger.definitions import Definition, Part
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import ModelAnswered, RunFinished, RunStarted, TrialEnded
from evalledger.ledger.formats.model import Pair, Producer
from evalledger.ledger.imported_scores import ImportedGraders, imported_verdicts
from evalledger.ledger.runs import (
    Run,
    check_name,
    load_run,
    of_run,
    run_named,
    run_starts,
    trials_of,
)
from evalledger.ledger.staging import Draft, Stage
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import suite_version
from evalledger.ledger.values import value_hash

BATCH_BYTES = 2**22
BATCH_EVENTS = 4000


class StoredRun(msgspec.Struct, frozen=True, kw_only=True):
    run: str
    name: str  # Of the run that holds the trials, which may be an earlier one.
    format: str
    tasks: int
    trials: int
    tool_calls: int
    tool_results: int  # The calls that the file has an answer to.
    errored: int
    graders: list[str]  # The scores that the file names. The first is the headline.
    added: bool  # False where the ledger had all of it already.
    extends: str | None = None  # The run with fewer of these trials, whose name this one took.


def _start(ledger: Ledger, stage: Stage, draft: Draft, name: str, content: str) -> str:
    tasks, config = list(draft.tasks.values()), draft.producer.config
    parts = {label: Part(value_hash(value), value) for label, value in config.items()}
    with ledger.write() as batch:
        batch.bulk = lambda: stage.task_blobs(draft, BATCH_BYTES)
        run = batch.add(
            RunStarted(
                name=name,
                suite_version=suite_version(tasks),
                suite=batch.put(tasks),
                planned=draft.trials,
                config=batch.put(Definition(parts), dict(draft.secrets)) if parts else None,
                tools=batch.put(list(draft.tools.values())) if draft.tools else None,
                imported=content,
            )
        )
        ImportedGraders(draft).begin(ledger, batch, run)
        for model, snapshot in sorted(draft.snapshots):
            batch.add(ModelAnswered(run=run, model=model, snapshot=snapshot))
    return run


def _fill(ledger: Ledger, stage: Stage, draft: Draft, run: str, done: set[tuple[str, int]]) -> None:
    graders, trials, is_finished = ImportedGraders(draft), stage.trials(draft), False
    while not is_finished:
        with ledger.write() as batch:
            size = 0
            for index, staged, payloads in trials:
                if (staged.ended.task_id, index) not in done:
                    batch.blobs.update(payloads)
                    trial = batch.add(replace(staged.ended, run=run, index=index))
                    graders.give(batch, run, trial, staged)
                    size += sum(map(len, payloads.values()))
                if size > BATCH_BYTES or len(batch.events) > BATCH_EVENTS:
                    break
            else:
                batch.add(RunFinished(run=run))
                is_finished = True


def _fingerprint(trial: TrialEnded, draft: Draft) -> int:
    if draft.producer.is_live:
        return hash(trial.task_id)
    return hash((trial.task_id, trial.outcome, trial.transcript, trial.began_at))


def _is_within(ledger: Ledger, run: Run, stage: Stage, draft: Draft) -> bool:
    """Whether the draft has every trial of this import, with its score."""
    if run.started.imported is None:
        return False
    graders = ImportedGraders(draft)
    scores = {trial: verdict.score for trial, verdict in imported_verdicts(ledger, run).items()}
    missing: Counter[tuple[int, float | None]] = Counter()
    for _, trial, envelope in ledger.events(of_run(run.id, TrialEnded)):
        assert isinstance(envelope.event, TrialEnded)
        if envelope.event.outcome != "errored":  # It may since have been run again.
            missing[_fingerprint(envelope.event, draft), scores.get(trial)] += 1
    for _, staged, _ in stage.trials(draft):
        if (key := (_fingerprint(staged.ended, draft), graders.headline(staged))) in missing:
            missing[key] -= 1
    return bool(missing) and not +missing


def _content(stage: Stage, draft: Draft) -> str:
    tasks, config = suite_version(list(draft.tasks.values())), draft.producer.config
    return value_hash([tasks, stage.trials_hash(draft), config])


def _names(name: str, drafts: list[Draft]) -> list[str]:
    if len(drafts) == 1:
        return [name]
    names: dict[str, None] = {}
    for draft in drafts:
        label = re.sub(r"[^\w.+-]+", "-", draft.producer.label or draft.producer.format)[-100:]
        own = f"{name[:80]}.{label}"
        told_apart = f"{own}.{value_hash([draft.producer.format, draft.producer.key])[:6]}"
        names[next(n for n in (own, told_apart, f"{own}.{draft.number}") if n not in names)] = None
    return list(names)


def _store(ledger: Ledger, stage: Stage, name: str) -> list[StoredRun]:
    known = {start.imported: run for run, start in run_starts(ledger).items() if start.imported}
    plans = []
    for draft, own in zip(stage.drafts, _names(name, stage.drafts), strict=True):
        content, named = _content(stage, draft), run_named(ledger, own)
        whole = content + (value_hash(draft.producer.copy) if draft.producer.copy else "")
        if named and (named.started.imported or "").startswith(content):
            known[whole] = named.id
        if whole not in known and named and not _is_within(ledger, named, stage, draft):
            raise InputError(f"A different run is already named {own!r}. Choose another --name.")
        plans.append((draft, own, whole, None if whole in known or not named else named.id))
    stored = []
    for draft, own, whole, extends in plans:
        if whole not in known:
            known[whole] = _start(ledger, stage, draft, own, whole)
        run = load_run(ledger, known[whole])
        if not run.finished:
            done = {(trial.task_id, trial.index) for trial in trials_of(ledger, run)}
            _fill(ledger, stage, draft, run.id, done)
        stored.append(
            StoredRun(
                run=run.id,
                name=run.name,
                format=draft.producer.format,
                tasks=len(draft.tasks),
                trials=draft.trials,
                tool_calls=draft.tool_calls,
                tool_results=draft.tool_results,
                errored=draft.errored,
                graders=ImportedGraders(draft).names,
                added=not run.finished,
                extends=extends,
            )
        )
    return stored


def store_trials(ledger: Ledger, pairs: Iterable[Pair], name: str) -> StoredRun:
    """Store the pairs as one run, whatever their producers. They may come in any order.

    Nothing is written until all have been read, and memory holds only an index of the tasks.
    A task's trials are numbered from 0 by their `index`, and an exact repeat is stored once.
    Content that the ledger has, under any name, is not added again: the result names its run.
    If writing is cut short the run shows as unfinished, and the same call completes it.
    A name in use is refused, unless the pairs include all of that import: then the name moves on
    to the new run. No pairs at all, or one id for two different tasks, is an `InputError`.
    """
    check_name(name)
    with closing(Stage()) as stage:
        for task, trial in pairs:
            if not stage.drafts:
                stage.begin(Producer(trial.producer.format, scorers=trial.producer.scorers))
            stage.add(stage.drafts[0], task, trial)
        if not stage.drafts:
            raise InputError(f"There are no trials to store as {name!r}. Choose at least one.")
        return _store(ledger, stage, name)[0]


def store_runs(
    opened: Callable[[], Ledger], pairs: Iterable[Pair], name: str, skipped: Counter[str]
) -> list[StoredRun]:
    """As `store_trials`, with one run for each producer. Several are named `NAME.LABEL`. The
    ledger is opened only when all the pairs have been read."""
    check_name(name)
    drafts: dict[tuple[str, str, str], Draft] = {}
    with closing(Stage()) as stage:
        for task, trial in pairs:
            producer = trial.producer
            if (key := (producer.format, producer.label, producer.key)) not in drafts:
                drafts[key] = stage.begin(producer)
            stage.add(drafts[key], task, trial)
        if stage.repeats:
            skipped["exact repeats of a trial"] += stage.repeats
        with opened() as ledger:
            return _store(ledger, stage, name)
