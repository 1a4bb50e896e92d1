"""`show`."""

import re
from typing import Any

import msgspec

from evalledger.analysis.compare import natural
from evalledger.api.browsing import RunInfo, describe_run
from evalledger.api.correcting import CorrectionInfo, corrections_of
from evalledger.api.settings import AsOf, Openable, open_ledger
from evalledger.ledger import tables
from evalledger.ledger.authors import Authored, author, author_of
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import TYPE_NAMES, TrialEnded, run_of
from evalledger.ledger.log import steps_in, steps_of
from evalledger.ledger.runs import (
    Run,
    find_run,
    load_run,
    starts_with,
    suite_of,
    timestamp,
    trial_ended,
    trials_of_task,
)
from evalledger.ledger.scores import Corrected, GraderRef, Scores, VerdictRow, is_alias
from evalledger.ledger.sealing import Sealed, Seals
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import decode
from evalledger.ledger.verdicts import graders_of, own_grader, scores_of, standing_verdicts

_EVENT_ID = re.compile(r"([0-9a-f]{8,32})(?:\.(\d+))?")
_ON_ALL_TASKS = frozenset({"suite", "recordings", "details"})  # Blobs that may name a sealed one.


class TrialLine(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    task_id: str
    index: int
    status: str
    score: float | None  # Under the run's own grader.
    corrected: bool
    tool_calls: int | None


class RunView(msgspec.Struct, frozen=True, kw_only=True):
    run: RunInfo
    trials: list[TrialLine]
    sealed: int  # Trials of sealed tasks, which are not listed.


class VerdictView(msgspec.Struct, frozen=True, kw_only=True):
    grader: str
    grader_version: str
    status: str
    score: float | None
    reason: str | None  # The grader's own.
    corrected: bool
    was: float | None  # The grader's own score, where it was corrected.


class TrialView(Authored, frozen=True, kw_only=True):
    """Values are as stored: JSON, in which other Python values stay packed."""

    id: str
    run: str
    suite_version: str
    config_hash: str | None
    tool_mode: str | None
    task_id: str
    index: int
    seed: int | None
    outcome: str
    cause: str | None
    task: dict[str, Any]
    steps: list[dict[str, Any]]
    output: Any
    failure: Any
    final_state: Any
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    latency_ms: float | None
    verdicts: list[VerdictView]
    corrections: list[CorrectionInfo]


class TaskView(msgspec.Struct, frozen=True):
    trials: list[TrialView]


class EventView(Authored, frozen=True, kw_only=True):
    id: str
    position: int
    at: str
    type: str
    data: dict[str, Any]  # With its blobs read.


def _payload(store: Ledger, blob: str | None) -> Any:
    return decode(next(store.payloads([blob]))) if blob else None


def verdict_view(store: Ledger, grader: GraderRef, verdict: VerdictRow) -> VerdictView:
    own = verdict.was if isinstance(verdict, Corrected) else verdict
    return VerdictView(
        grader=grader.name,
        grader_version=grader.version,
        status=verdict.status,
        score=verdict.score,
        reason=store.load(own.reason, str) if own and own.reason else None,
        corrected=own is not verdict,
        was=own.score if own and own is not verdict else None,
    )


def _trial_views(store: Ledger, run: Run, trial_ids: list[str]) -> TaskView:
    tasks = suite_of(store, run)
    verdicts = {
        g: standing_verdicts(store, run.id, g) for g in dict.fromkeys(graders_of(store, run))
    }
    corrections = corrections_of(store, run, trial_ids)

    def view(trial_id: str) -> TrialView:
        trial = trial_ended(store, trial_id)
        transcript = _payload(store, trial.transcript) or {}
        return TrialView(
            **author_of(store, trial_id),
            id=trial_id,
            run=run.name,
            suite_version=run.started.suite_version,
            config_hash=run.config_hash,
            tool_mode=run.started.tool_mode,
            task_id=trial.task_id,
            index=trial.index,
            seed=trial.seed,
            outcome=trial.outcome,
            cause=store.load(trial.cause, str) if trial.cause else None,
            task=_payload(store, tasks[trial.task_id].blob),
            steps=steps_in(transcript),
            output=transcript.get("output"),
            failure=transcript.get("failure"),
            final_state=transcript.get("final_state"),
            input_tokens=trial.input_tokens,
            output_tokens=trial.output_tokens,
            cost_usd=trial.cost_usd,
            latency_ms=trial.latency_ms,
            verdicts=[
                verdict_view(store, grader, verdict)
                for grader, given in verdicts.items()
                if (verdict := given.get(trial_id))
            ],
            corrections=[found for found in corrections if found.trial == trial_id],
        )

    return TaskView([view(trial_id) for trial_id in trial_ids])


def _event(store: Ledger, target: str) -> TaskView | EventView | None:
    address = _EVENT_ID.fullmatch(target)
    found = list(store.events(starts_with(tables.events.c.id, address[1]))) if address else []
    if address is None or not found:
        return None
    if len(found) > 1:
        raise InputError(f"{target} starts several event ids. Give more of the id.")
    position, event_id, envelope = found[0]
    event, seals = envelope.event, Seals(store)
    if seals.hides(event):
        raise Sealed
    about: dict[str, Any] = author(store, envelope.origin) | {
        "position": position,
        "at": timestamp(envelope.at),
    }
    if address[2] is not None:
        steps = steps_of(store, event.transcript) if isinstance(event, TrialEnded) else []
        if int(address[2]) >= len(steps):
            raise InputError(f"Event {address[1]} has {len(steps)} steps, counted from 0.")
        step = steps[int(address[2])]
        return EventView(id=f"{event_id}.{address[2]}", type=step.pop("type"), data=step, **about)
    if isinstance(event, TrialEnded):
        return _trial_views(store, load_run(store, event.run), [event_id])
    data = seals.fields_of(event)
    runs = filter(None, (run_of(event_id, event), data.get("baseline")))
    has_sealed = not _ON_ALL_TASKS.isdisjoint(event.blobs) and any(map(seals.may_be_in, runs))
    closed = _ON_ALL_TASKS if has_sealed else {"stand_ins"}  # Those hold decisions on any run.
    opened = (field for field in event.blobs if field not in closed)
    data |= {field: _payload(store, data[field]) for field in opened}
    return EventView(id=event_id, type=TYPE_NAMES[type(event)], data=data, **about)


def trial_lines(scores: Scores, task: str | None = None) -> list[TrialLine]:
    """Of one task, or of all that are not sealed."""
    trials = [t for t in scores.trials if task in (None, t.task_id) and not is_alias(t.task_id)]
    ranks = {
        name: rank
        for rank, name in enumerate(sorted(dict.fromkeys(t.task_id for t in trials), key=natural))
    }
    return [
        TrialLine(
            id=trial.id,
            task_id=trial.task_id,
            index=trial.index,
            status=scores.standing(trial),
            score=verdict.score if (verdict := scores.verdicts.get(trial.id)) else None,
            corrected=isinstance(verdict, Corrected),
            tool_calls=trial.tool_calls,
        )
        for trial in sorted(trials, key=lambda t: (ranks[t.task_id], t.index))
    ]


def show(
    target: str,
    task: str | None = None,
    index: int | None = None,
    *,
    as_of: AsOf = None,
    ledger: Openable = None,
) -> RunView | TaskView | EventView:
    """A run with its trials; one task's trials in full; or an event or step, by its id in `log`."""
    with open_ledger(ledger, as_of=as_of) as store:
        try:
            run = find_run(store, target)
        except InputError:
            if event := _event(store, target):
                return event
            raise
        if task is not None:
            if str(task) in Seals(store).in_run(run.id):
                raise Sealed
            return _trial_views(store, run, [t.id for t in trials_of_task(store, run, task, index)])
        scores = scores_of(store, run, own_grader(store, run))
        lines = trial_lines(scores)
        sealed = len(scores.trials) - len(lines)
        return RunView(run=describe_run(store, run), trials=lines, sealed=sealed)
