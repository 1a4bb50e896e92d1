"""Picking traces from a file or a stored run."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from evalledger.analysis.wording import count, some
from evalledger.api.choosing import GraderChoice, grader_for
from evalledger.api.settings import Location, Project
from evalledger.ledger.database import NoLedger
from evalledger.ledger.day_samples import stored_pairs
from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.model import ImportedTrial, Pair, Producer
from evalledger.ledger.formats.trial_stream import read_trials
from evalledger.ledger.runs import find_run
from evalledger.ledger.tasks import is_held_out
from evalledger.ledger.verdicts import scores_of


def _stored(project: Project, name: str, grader: GraderChoice, ledger: Location) -> Iterator[Pair]:
    try:
        opened = project.open(ledger)
    except NoLedger:
        raise InputError(f"There is no file, folder or run named {name}. Give one.") from None
    with opened as store:
        run = find_run(store, name)
        verdicts = scores_of(store, run, grader_for(store, grader, run)).verdicts
        for task, trial in stored_pairs(store, run, verdicts):
            yield task, replace(trial, producer=Producer(f"run {run.id[:12]}"))


def traces_in(
    project: Project,
    source: str | os.PathLike[str],
    grader: GraderChoice,
    ledger: Location,
    skipped: Counter[str],
) -> Iterator[Pair]:
    """Less those of sealed tasks, and those that were erased."""
    if not Path(source).exists():
        return _stored(project, os.fspath(source), grader, ledger)
    if grader is not None:
        raise InputError(f"{source} is no stored run, so no grader scored it. Leave out --grader.")
    return (pair for pair in read_trials(source, skipped=skipped) if not is_held_out(pair[0]))


def _failed(trial: ImportedTrial) -> bool:
    named = (trial.scores[name] for name in trial.producer.scorers if name in trial.scores)
    score = trial.score if trial.score is not None else next(named, None)
    crashed = trial.transcript is not None and trial.transcript.failure is not None
    return trial.outcome == "completed" and (crashed or (score is not None and score < 1))


def picked(
    pairs: Iterable[Pair], ids: Collection[str], trials: Collection[int] | None, every: bool
) -> Iterator[Pair]:
    """Those with these ids, or else `every` one, or else those that failed."""
    wanted, met, seen = set(ids), set[str](), 0
    for task, trial in pairs:
        if trials is None or trial.index in trials:
            seen += 1
            if task.id in wanted if wanted else every or _failed(trial):
                met.add(task.id)
                yield task, trial
    if absent := sorted(wanted - met):
        raise InputError(f"No open trace has the id {some(absent)}. Check --id and --trials.")
    if not met:
        raise InputError(
            f"Of {count(seen, 'trace')}, none is known to have failed. Choose some with --id, or "
            "take --all."
        )
