"""Each day's sample of production traces, kept as a run named `drift/SERIES/DAY`."""

import re
from collections.abc import Iterator, Mapping
from datetime import date

import sqlalchemy as sa
from msgspec.structs import replace

from evalledger.ledger import stand_ins, tables
from evalledger.ledger.definitions import ToolSchema
from evalledger.ledger.formats.model import ImportedTrial, Pair
from evalledger.ledger.imported_scores import imported_verdicts
from evalledger.ledger.runs import Run, causes_of, select_runs, suite_of, trials_of
from evalledger.ledger.scores import Corrected, GraderRef, Scores, VerdictRow
from evalledger.ledger.sealing import Seals
from evalledger.ledger.steps import ModelCall, Transcript
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import SAMPLED, Task
from evalledger.ledger.values import loads
from evalledger.ledger.verdicts import scores_of

Samples = dict[date, list[Run]]  # Oldest first. A day's last finished run is its sample.
_MODEL = "drift-model:"


def sample_name(series: str, day: date, earlier: int = 0) -> str:
    """Late traces give a day another run."""
    return f"drift/{series}/{day}" + (f".{earlier + 1}" if earlier else "")


def sample_tags(series: str, day: date, trial: ImportedTrial) -> list[str]:
    """The run's name keeps equal samples apart. Where a trace does not say which snapshot
    answered, the model that was asked for stands in."""
    steps = trial.transcript.steps if trial.transcript else []
    calls = [step for step in steps if type(step) is ModelCall and step.by == "agent"]
    asked = {call.model for call in calls if not call.snapshot} if calls else {trial.model}
    return [SAMPLED, sample_name(series, day), *sorted(_MODEL + name for name in asked if name)]


def series_in(ledger: Ledger) -> list[str]:
    names = ledger.rows(sa.select(tables.runs.c.name).where(tables.runs.c.name.like("drift/%/%")))
    return sorted({name.split("/")[1] for (name,) in names})


def samples_of(ledger: Ledger, series: str) -> Samples:
    prefix, found = f"drift/{series}/", Samples()
    named = tables.runs.c.name.startswith(prefix, autoescape=True)
    for run in reversed(list(select_runs(ledger, named))):
        if match := re.fullmatch(rf"{re.escape(prefix)}(\d+-\d\d-\d\d)(\.\d+)?", run.name):
            found.setdefault(date.fromisoformat(match[1]), []).append(run)
    return dict(sorted(found.items()))


def standing_sample(runs: list[Run]) -> Run | None:
    return next((run for run in reversed(runs) if run.finished), None)


def day_scores(ledger: Ledger, runs: list[Run], grader: GraderRef | None) -> Scores:
    """A trace keeps the corrections that it had in an earlier sample of its day."""
    *earlier, scores = (scores_of(ledger, run, grader) for run in runs if run.finished)
    trials, verdicts = {trial.task_id: trial.id for trial in scores.trials}, dict(scores.verdicts)
    for old in reversed(earlier):
        for trial in old.trials:
            verdict, now = old.verdicts.get(trial.id), trials.get(trial.task_id)
            if now and type(verdict) is Corrected and type(verdicts.get(now)) is not Corrected:
                verdicts[now] = verdict
    tags = {tag for task in scores.tasks.values() for tag in task.tags if tag.startswith(_MODEL)}
    asked = {tag.removeprefix(_MODEL) for tag in tags}
    snapshots = {name: [name] for name in asked} | scores.snapshots
    return replace(scores, verdicts=verdicts, snapshots=snapshots)


def stored_pairs(
    ledger: Ledger,
    run: Run,
    verdicts: Mapping[str, VerdictRow] | None = None,
    *,
    with_erased: bool = False,
) -> Iterator[Pair]:
    """A run as a reader would give it, less its sealed tasks, and by default with the scores that
    it came with. An erased trial has no trajectory."""
    tasks, c = suite_of(ledger, run), tables.trials.c
    sealed = Seals(ledger).among(run.id, tasks)
    trials = [trial for trial in trials_of(ledger, run) if trial.task_id not in sealed]
    began = dict(ledger.rows(sa.select(c.id, c.began_at).where(c.run == run.id)))
    verdicts = imported_verdicts(ledger, run) if verdicts is None else verdicts
    tools = ledger.load(run.started.tools, list[ToolSchema]) if run.started.tools else []
    transcripts = ledger.payloads(trial.transcript for trial in trials if trial.transcript)
    blobs = ledger.payloads(tasks[trial.task_id].blob for trial in trials)
    for trial, task, cause in zip(trials, blobs, causes_of(ledger, trials), strict=True):
        verdict, pinned = verdicts.get(trial.id), tasks[trial.task_id]
        data = next(transcripts) if trial.transcript else None
        is_erased = data == stand_ins.TRANSCRIPT or task == stand_ins.TASK
        if is_erased and not with_erased:
            continue
        yield (
            Task(pinned.id, tags=pinned.tags) if task == stand_ins.TASK else loads(task, Task),
            ImportedTrial(
                task_id=trial.task_id,
                index=trial.index,
                outcome=trial.outcome,
                score=verdict.score if verdict else None,
                applies=not verdict or verdict.status != "not_applicable",
                transcript=loads(data, Transcript) if data and not is_erased else None,
                cause=cause,
                began_at=began[trial.id],
                latency_ms=trial.latency_ms,
                tools=tools,
            ),
        )
