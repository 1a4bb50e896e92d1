"""What judges will cost, before they are asked."""

from collections.abc import Sequence

import msgspec

from evalledger.analysis.wording import count
from evalledger.graders.court import Court, Question, total
from evalledger.graders.grader import Grader
from evalledger.graders.judges import Panel, Rubric, definition_of_judge
from evalledger.graders.trajectory import CannotGrade, Trajectory
from evalledger.graders.work import Sample, subjects_of, work_on
from evalledger.ledger.juries import stored_reply
from evalledger.ledger.runs import Run
from evalledger.ledger.store import Ledger
from evalledger.models.answering import estimate

_LOOKED_AT = 50


class CostAhead(msgspec.Struct, frozen=True):
    trials: int
    usd: float | None

    def __str__(self) -> str:
        cost = "an unknown cost" if self.usd is None else f"about ${self.usd:,.2f}"
        return f"Judges have {count(self.trials, 'trial')} to grade, at {cost} with every juror."


def _questions(judge: Rubric | Panel, trajectory: Trajectory) -> list[Question]:
    try:
        return (
            judge.questions(trajectory)
            if isinstance(judge, Panel)
            else [judge.question(trajectory)]
        )
    except CannotGrade:
        return []


def cost_ahead(
    ledger: Ledger, court: Court, runs: Sequence[Run], graders: Sequence[Grader], sample: Sample
) -> CostAhead | None:
    """From an even spread of the trials that have no verdict."""
    trials, costs = 0, []
    for judge in (g.function for g in graders if isinstance(g.function, Rubric | Panel)):
        version, due = definition_of_judge(judge).hash, dict[str, list[str]]()
        for run in runs:
            lacking = work_on(ledger, run, version, sample)[2]
            tasks, subjects, cached = subjects_of(ledger, run, version, lacking)
            due |= {
                subjects[trial.id]: [trial.transcript, tasks[trial.task_id].blob]
                for trial in lacking
                if trial.transcript and not trial.failed and subjects[trial.id] not in cached
            }
        spread = list(due.values())[:: max(len(due) // _LOOKED_AT, 1)]
        asked = [
            q for blobs in spread for q in _questions(judge, Trajectory(*ledger.payloads(blobs)))
        ]
        new = (q for q in asked if not stored_reply(ledger, q.hash))
        cost = total([estimate(q.model, q.messages, q.settings, court.prices) for q in new])
        costs.append(cost and cost * len(due) / len(spread))
        trials += len(due)
    return CostAhead(trials, total(costs)) if trials else None
