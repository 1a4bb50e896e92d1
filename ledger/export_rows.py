"""A run as flat rows: its trials, their tool calls and their verdicts. None means unknown."""

from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import repeat
from tempfile import SpooledTemporaryFile
from typing import Any, Literal

import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.database import chunks
from evalledger.ledger.runs import Run, causes_of, suite_of, trials_of
from evalledger.ledger.scores import Corrected, GraderRef, TrialRow, VerdictRow, standing
from evalledger.ledger.sealing import Seals
from evalledger.ledger.steps import ToolCall, Transcript
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import Record, encode, is_plain, loads, loads_packed
from evalledger.ledger.verdicts import Reasons, standing_verdicts

Table = Literal["trials", "tool_calls", "verdicts"]
Columns = dict[str, type]  # An `object` is any JSON value.
Row = dict[str, Any]

_KEYS: Columns = {
    **dict.fromkeys(("run", "run_id", "task_id"), str),
    "trial": int,
    **dict.fromkeys(("trial_id", "config_hash", "grader", "grader_version"), str),
}
_VERDICT: Columns = {
    "status": str,
    "score": float,
    "corrected": bool,
    "uncorrected_score": float,
    "reason": str,
}
_USAGE: Columns = {
    **dict.fromkeys(("steps", "tool_calls", "input_tokens", "output_tokens"), int),
    **dict.fromkeys(("cost_usd", "latency_ms"), float),
    "went_live": bool,
}
COLUMNS: dict[Table, Columns] = {
    "trials": _KEYS
    | _VERDICT
    | {"cluster": str, "tags": object, "suite_version": str, "began_at": datetime}
    | _USAGE
    | {"crashed": bool, "cause": str, "output": object},
    "tool_calls": _KEYS
    | {"trial_score": float, "step": int, "tool": str, "source": str, "effect": str}
    | {"arguments": object, "result": object, "error_type": str, "error": object},
    "verdicts": _KEYS | _VERDICT | {"uncorrected_reason": str, "correction_is_stale": bool},
}
_HELD_BYTES = 2**23
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _Ending(Record, frozen=True):
    output: Any = None
    failure: Any = None


def _as_json(value: Any) -> Any:
    """What JSON has no form for becomes a list or text."""
    if is_plain(value):
        return value
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return [_as_json(item) for item in items]
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _verdict(trial: TrialRow, verdict: VerdictRow | None) -> Row:
    own = verdict.was if isinstance(verdict, Corrected) else verdict
    status = standing(trial, verdict)
    return {
        "status": "completed" if status == "graded" else status,
        "score": verdict.score if verdict else None,
        "corrected": isinstance(verdict, Corrected),
        "uncorrected_score": own.score if own else None,
    }


class RunRows:
    """Leaves out the trials of sealed tasks. Transcripts are read one at a time."""

    def __init__(self, ledger: Ledger, seals: Seals, run: Run) -> None:
        self._ledger, self._run = ledger, run
        self._tasks = suite_of(ledger, run)
        sealed, trials = seals.among(run.id, self._tasks), trials_of(ledger, run)
        places = {task: place for place, task in enumerate(self._tasks)}
        shown = [trial for trial in trials if trial.task_id not in sealed]
        self._stored = list(dict.fromkeys(t.transcript for t in shown if t.transcript))
        self._trials = sorted(shown, key=lambda t: (places[t.task_id], t.index))
        self.sealed = len(trials) - len(self._trials)

    def _keys(self, trial: TrialRow, grader: GraderRef | None) -> Row:
        return {
            "run": self._run.name,
            "run_id": self._run.id,
            "task_id": trial.task_id,
            "trial": trial.index,
            "trial_id": trial.id,
            "config_hash": self._run.config_hash,
            "grader": grader and grader.name,
            "grader_version": grader and grader.version,
        }

    def _verdicts(self, grader: GraderRef | None) -> dict[str, VerdictRow]:
        return standing_verdicts(self._ledger, self._run.id, grader) if grader else {}

    def _transcripts(self, with_steps: bool) -> Iterator[tuple[TrialRow, Transcript]]:
        """They are stored in the order in which they ran. Read in any other, each would cost a
        whole pack, or a whole object of a bucket."""
        places: dict[str | None, tuple[int, int]] = {}
        with SpooledTemporaryFile(_HELD_BYTES) as spool:
            for name, data in zip(self._stored, self._ledger.payloads(self._stored), strict=True):
                kept = data if with_steps else encode(loads_packed(data, _Ending))
                places[name] = spool.tell(), spool.write(kept)
            for trial in self._trials:
                start, size = places.get(trial.transcript, (0, 0))
                spool.seek(start)
                yield trial, loads(spool.read(size), Transcript) if size else Transcript()

    def trials(self, grader: GraderRef | None) -> Iterator[Row]:
        ledger, run, c = self._ledger, self._run, tables.trials.c
        timed = sa.select(c.id, c.began_at).where(c.run == run.id, c.began_at.is_not(None))
        began = {trial: _EPOCH + timedelta(microseconds=at) for trial, at in ledger.rows(timed)}
        verdicts = self._verdicts(grader)
        ids = [trial.id for trial in self._trials]
        reasons = Reasons(ledger, run.id, grader.version).of_each(ids) if grader else repeat(None)
        causes = causes_of(ledger, self._trials)
        for trial, transcript in self._transcripts(with_steps=False):
            task, cause = self._tasks[trial.task_id], next(causes)
            cause = transcript.failure if trial.outcome == "completed" else cause
            yield {
                **self._keys(trial, grader),
                **_verdict(trial, verdicts.get(trial.id)),
                "reason": next(reasons),
                "cluster": task.cluster,
                "tags": task.tags,
                "suite_version": run.started.suite_version,
                "began_at": began.get(trial.id),
                **{name: getattr(trial, name) for name in _USAGE},
                "crashed": trial.failed if trial.transcript else None,
                "cause": None if cause is None else str(cause),
                "output": _as_json(transcript.output),
            }

    def tool_calls(self, grader: GraderRef | None) -> Iterator[Row]:
        verdicts = self._verdicts(grader)
        for trial, transcript in self._transcripts(with_steps=True):
            keys, verdict = self._keys(trial, grader), verdicts.get(trial.id)
            for step, call in enumerate(transcript.steps):
                if type(call) is ToolCall:
                    yield {
                        **keys,
                        "trial_score": verdict.score if verdict else None,
                        "step": step,
                        "tool": call.name,
                        "source": call.source,
                        "effect": call.effect,
                        "arguments": _as_json(call.arguments),
                        "result": _as_json(call.result),
                        "error_type": call.error and call.error.type,
                        "error": call.error and _as_json(call.error.message),
                    }

    def verdicts(self, grader: GraderRef | None) -> Iterator[Row]:
        verdicts = self._verdicts(grader)
        for chunk in chunks(t for t in self._trials if grader and t.outcome == "completed"):
            given = [verdicts.get(trial.id) for trial in chunk]
            own = [v.was if isinstance(v, Corrected) else v for v in given]
            reasons = self._ledger.texts(v.reason for v in given + own if v)
            for trial, verdict, was in zip(chunk, given, own, strict=True):
                by = verdict.by if isinstance(verdict, Corrected) else ()
                yield {
                    **self._keys(trial, grader),
                    **_verdict(trial, verdict),
                    "reason": verdict and reasons.get(verdict.reason),
                    "uncorrected_reason": was and reasons.get(was.reason),
                    "correction_is_stale": any(each.stale for each in by) if by else None,
                }
