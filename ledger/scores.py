"""A run's trials and one grader version's verdicts on them: all that the analysis needs."""

from collections.abc import Iterable, Iterator
from math import fsum

import msgspec

from evalledger.ledger.events import Status, ToolMode
from evalledger.ledger.hashing import short
from evalledger.ledger.steps import Outcome
from evalledger.ledger.tasks import PinnedTask

MISSING = ("errored", "unreplayable", "ungraded")


class TrialRow(msgspec.Struct, frozen=True, gc=False):
    id: str
    task_id: str
    index: int
    outcome: Outcome
    failed: bool
    transcript: str | None = None
    steps: int | None = None
    tool_calls: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    latency_ms: float | None = None
    went_live: bool = False
    continues: str | None = None


class VerdictRow(msgspec.Struct, frozen=True, gc=False):
    status: Status
    score: float | None = None
    reason: str | None = None  # A blob.


class GraderRef(msgspec.Struct, frozen=True):
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name}@{short(self.version)}"


class Scores(msgspec.Struct, frozen=True, kw_only=True):
    """One grader version by construction, so no figure made from it can mix versions."""

    run_id: str
    name: str
    config_hash: str | None
    suite_version: str
    tool_mode: ToolMode | None
    recordings: str | None
    snapshots: dict[str, list[str]] = {}  # The models that answered, by the name asked for.
    planned: int
    finished: bool
    grader: GraderRef | None
    reads_tags: bool  # If the grader does, a task with other tags is judged otherwise.
    tasks: dict[str, PinnedTask]
    trials: list[TrialRow]
    verdicts: dict[str, VerdictRow]  # By trial id.

    def standing(self, trial: TrialRow) -> str:
        """The trial's outcome, or for a completed one the status of its verdict."""
        if trial.outcome != "completed":
            return trial.outcome
        verdict = self.verdicts.get(trial.id)
        return verdict.status if verdict else "ungraded"

    def graded(self) -> Iterator[tuple[TrialRow, float]]:
        for trial in self.trials:
            verdict = self.verdicts.get(trial.id)
            if verdict is not None and verdict.score is not None:
                yield trial, verdict.score


def snapshot_changes(
    earlier: str, then: dict[str, list[str]], later: str, now: dict[str, list[str]]
) -> list[str]:
    return [
        f"The snapshot behind {model} changed: {', '.join(then[model])} answered run {earlier}, "
        f"and {', '.join(found)} run {later}."
        for model, found in now.items()
        if then.get(model, found) != found
    ]


def filled(scores: Scores, fill: float, kinds: tuple[str, ...] = MISSING) -> dict[str, float]:
    """Each task's mean, had every missing trial of these kinds scored `fill`."""
    values = by_task(scores.graded())
    for trial in scores.trials:
        if scores.standing(trial) in kinds:
            values.setdefault(trial.task_id, []).append(fill)
    return {task: fsum(found) / len(found) for task, found in values.items()}


def by_task(graded: Iterable[tuple[TrialRow, float]]) -> dict[str, list[float]]:
    scores: dict[str, list[float]] = {}
    for trial, score in graded:
        scores.setdefault(trial.task_id, []).append(score)
    return scores
