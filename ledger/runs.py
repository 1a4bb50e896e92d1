"""Finding runs, and reading their tasks and trials."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import cache
from itertools import chain
from typing import Any

import msgspec
import sqlalchemy as sa

from evalledger.ledger import baselines, tables
from evalledger.ledger.batches import Batch, Payloads
from evalledger.ledger.database import chunks
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import (
    TYPE_NAMES,
    ConfigExtended,
    Fact,
    RunFinished,
    RunStarted,
    TrialEnded,
)
from evalledger.ledger.hashing import short
from evalledger.ledger.scores import TrialRow
from evalledger.ledger.spending import NOTHING, Spent
from evalledger.ledger.steps import ModelCall, ToolCall, Transcript
from evalledger.ledger.store import Ledger, per_run
from evalledger.ledger.tasks import PinnedTask, Task, name_problem, pin

LATEST = "latest"
MIN_PREFIX = 4
# The traces that `drift` and `suite add-trace` store are runs too, but of no suite, and nobody
# asked for them by name.
NOT_SAMPLED = sa.and_(*map(tables.runs.c.name.not_like, ("drift/%/____-__-__%", "add-trace/%")))


class Run(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    at: int
    started: RunStarted
    config_hash: str | None
    config: str | None
    finished: bool

    @property
    def name(self) -> str:
        return self.started.name


def timestamp(at: int) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=at)
    return moment.isoformat(timespec="seconds")


def starts_with(column: sa.ColumnElement[str], prefix: str) -> sa.ColumnElement[bool]:
    """A prefix match on a hex column that can use its index."""
    return column.between(prefix, prefix + "g")


def of_run(run_id: str, *kinds: type[Fact]) -> sa.ColumnElement[bool]:
    c = tables.events.c
    return (c.run == run_id) & c.type.in_([TYPE_NAMES[kind] for kind in kinds])


@cache
def of_any_run(*kinds: type[Fact]) -> sa.ColumnElement[bool]:
    """It steps through the index from run to run, so that no trial is read. Some events travel
    without their run, so the table of runs would not do."""
    later = tables.events.alias("later").c.run
    owners = sa.select(sa.func.min(later).label("run")).cte("owners", recursive=True, nesting=True)
    following = sa.select(sa.func.min(later)).where(later > owners.c.run).scalar_subquery()
    owners = owners.union_all(sa.select(following).where(owners.c.run.is_not(None)))
    c = tables.events.c
    return c.run.in_(sa.select(owners.c.run)) & c.type.in_([TYPE_NAMES[kind] for kind in kinds])


@per_run
def load_run(ledger: Ledger, run_id: str) -> Run:
    stored = ledger.events(of_run(run_id, RunStarted, ConfigExtended, RunFinished))
    envelopes = [envelope for *_, envelope in sorted(stored, key=lambda e: (e[2].at, e[1]))]
    at, started = next((e.at, e.event) for e in envelopes if isinstance(e.event, RunStarted))
    extensions = [e.event for e in envelopes if isinstance(e.event, ConfigExtended)]
    config = extensions[-1] if extensions else started
    return Run(
        id=run_id,
        at=at,
        started=started,
        config_hash=config.config_hash,
        config=config.config,
        finished=any(isinstance(envelope.event, RunFinished) for envelope in envelopes),
    )


def select_runs(ledger: Ledger, *where: sa.ColumnElement[bool]) -> Iterator[Run]:
    """Newest first."""
    c = tables.runs.c
    for row in ledger.rows(sa.select(c.id).where(*where).order_by(c.at.desc(), c.id.desc())):
        yield load_run(ledger, row.id)


def run_starts(ledger: Ledger) -> dict[str, RunStarted]:
    """Of every run, by its id, in one query."""
    stored = ledger.events(tables.events.c.id.in_(sa.select(tables.runs.c.id)))
    return {run: e.event for _, run, e in stored if isinstance(e.event, RunStarted)}


def run_names(ledger: Ledger) -> dict[str, str]:
    """Of every run, by its id."""
    return dict(ledger.rows(sa.select(tables.runs.c.id, tables.runs.c.name)))


def run_named(ledger: Ledger, name: str) -> Run | None:
    """Where writers that could not see each other chose one name, it means the newest run."""
    return next(select_runs(ledger, tables.runs.c.name == name), None)


def baseline_run(ledger: Ledger, name: str) -> Run:
    if (setting := baselines.current(ledger, name)) is None:
        raise InputError(
            f"There is no baseline {name!r}. On your main branch run `evalledger baseline "
            "promote`, or name a run with `evalledger baseline set RUN`."
        )
    return load_run(ledger, setting.run)


def find_run(ledger: Ledger, reference: str) -> Run:
    """A run by name, by id prefix, `latest`, or `baseline:NAME`."""
    if problem := name_problem(reference):
        raise InputError(f"The run's name {problem}. List the runs with `evalledger runs`.")
    if reference.startswith(baselines.PREFIX):
        return baseline_run(ledger, reference.removeprefix(baselines.PREFIX))
    newest = chain(select_runs(ledger, NOT_SAMPLED), select_runs(ledger))
    if run := next(newest, None) if reference == LATEST else run_named(ledger, reference):
        return run
    if len(reference) >= MIN_PREFIX:
        matches = list(select_runs(ledger, starts_with(tables.runs.c.id, reference)))
        if len(matches) == 1:
            return matches[0]
        if matches:
            ids = ", ".join(short(run.id) for run in matches)
            raise InputError(f"{reference!r} starts several run ids ({ids}). Give more of the id.")
    if baselines.current(ledger, reference):
        meant = [baselines.PREFIX + reference]
    else:
        meant = get_close_matches(reference, run_names(ledger).values(), 1)
    close = "".join(f" Did you mean {name!r}?" for name in meant)
    raise InputError(
        f"There is no run {reference!r} in {ledger}.{close} List the runs with `evalledger runs`."
    )


def check_name(name: str) -> None:
    is_reserved = name == LATEST or name.startswith(baselines.PREFIX)
    if problem := name_problem(name) or ("is reserved" if is_reserved else None):
        raise InputError(f"The run name {name!r} {problem}. Choose another with --name.")


def pin_suite(batch: Batch, tasks: Iterable[Task]) -> list[PinnedTask]:
    return [pin(task, batch.put(task)) for task in tasks]


@per_run
def suite_of(ledger: Ledger, run: Run) -> dict[str, PinnedTask]:
    return {task.id: task for task in ledger.load(run.started.suite, list[PinnedTask])}


@per_run
def trials_of(ledger: Ledger, run: Run) -> list[TrialRow]:
    """In order of arrival. Should two writers both finish one trial, the earlier one counts. A
    trial that was continued gives way to its continuation."""
    c = tables.trials.c
    columns = [c[field] for field in TrialRow.__struct_fields__]
    first: dict[tuple[str, int], TrialRow] = {}
    for row in ledger.rows(sa.select(*columns).where(c.run == run.id).order_by(c.at, c.id)):
        trial = TrialRow(*row)
        place = trial.task_id, trial.index
        if first.setdefault(place, trial).id == trial.continues:
            first[place] = trial
    return list(first.values())


def trials_of_task(ledger: Ledger, run: Run, task: str, index: int | None) -> list[TrialRow]:
    """All of a task's trials by index, or the one named."""
    found = [
        t for t in trials_of(ledger, run) if t.task_id == str(task) and index in (None, t.index)
    ]
    if not found:
        which = "trial" if index is None else f"trial {index}"
        raise InputError(
            f"Run {run.name} has no {which} of task {task!r}. List its trials with "
            f"`evalledger show {run.name}`."
        )
    return sorted(found, key=lambda trial: trial.index)


def trial_ended(ledger: Ledger, trial_id: str) -> TrialEnded:
    [(_, _, envelope)] = ledger.events(tables.events.c.id == trial_id)
    assert isinstance(envelope.event, TrialEnded)
    return envelope.event


def trial_events(ledger: Ledger, trial_ids: Iterable[str]) -> dict[str, TrialEnded]:
    """As `trial_ended` for each, with a query for each few hundred."""
    return {
        each.id: each.event
        for chunk in chunks(trial_ids)
        for each in ledger.in_order(tables.events.c.id.in_(chunk), TrialEnded)
    }


def cause_of(ledger: Ledger, trial_id: str) -> str | None:
    cause = trial_ended(ledger, trial_id).cause
    return ledger.load(cause, str) if cause else None


def causes_of(ledger: Ledger, trials: Iterable[TrialRow]) -> Iterator[str | None]:
    """As `cause_of` for each, in few queries. A completed trial has none."""
    for chunk in chunks(trials):
        ended = trial_events(ledger, (trial.id for trial in chunk if trial.outcome != "completed"))
        texts = ledger.texts(event.cause for event in ended.values())
        yield from (texts.get(ended[t.id].cause) if t.id in ended else None for t in chunk)


def usage(transcript: Transcript, spent: Spent | None = None) -> dict[str, Any]:
    """Step counts, tokens and cost: the transcript's own, unless `spent` is given."""
    spent = spent or NOTHING.plus([step for step in transcript.steps if type(step) is ModelCall])
    return {
        "steps": len(transcript.steps),
        "tool_calls": sum(type(step) is ToolCall for step in transcript.steps),
        "model_calls": spent.model_calls,
        "input_tokens": spent.input_tokens,
        "output_tokens": spent.output_tokens,
        "cost_usd": spent.cost_usd,
    }


def trial_event(
    payloads: Payloads,
    transcript: Transcript | None,
    cause: str | None,
    spent: Spent | None = None,
    secrets: Mapping[str, str] | None = None,
    **fields: Any,
) -> TrialEnded:
    """Add a trial's payloads, and return the event that names them. `secrets` are those that
    it is known to have met."""
    found = dict(secrets or {})
    if transcript is not None:
        fields.update(usage(transcript, spent), transcript=payloads.put(transcript, found))
        fields["failed"] = transcript.failure is not None and fields["outcome"] == "completed"
    return TrialEnded(cause=None if cause is None else payloads.put(cause, found), **fields)
