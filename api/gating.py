"""`gate`."""

import dataclasses

from evalledger.analysis.compare import PairBy
from evalledger.api.attempts import sides_of
from evalledger.api.choosing import GraderChoice, Screening, judging_for, shared_grader
from evalledger.api.deciding import decide_on, request_of
from evalledger.api.gate_results import GateResult
from evalledger.api.pinned import pinned_instead, with_pinned
from evalledger.api.settings import Location, Project
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run, find_run, trials_of
from evalledger.ledger.store import Ledger


def require_finished(store: Ledger, run: Run) -> None:
    if not run.finished:
        raise InputError(
            f"Run {run.name} is unfinished ({len(trials_of(store, run))} of {run.started.planned} "
            "trials), so it cannot be used. Finish it with `evalledger run ... --resume`."
        )


def gate(
    baseline: str,
    candidate: str,
    grader: GraderChoice = None,
    *,
    margin: float | None = None,
    pair_by: PairBy = "content",
    override: str | None = None,
    accept: str | None = None,
    frontier: bool = True,
    floor: float | None = None,
    audit: float | None = None,
    max_cost: float | None = None,
    ledger: Location = None,
) -> GateResult:
    """Decide whether the candidate may be merged, and store the decision.

    `override` is a reason for a loosened policy, dropped tasks or an unpinned model grader, and
    `accept` one for merging on an inconclusive result. The last four options are as for `compare`.
    """
    project, screening = Project(), Screening(frontier, floor, audit, max_cost)
    request = dataclasses.replace(
        request_of(project, margin, override, accept),
        pair_by=pair_by,
        names_grader=grader is not None,
    )
    with project.open(ledger) as store:
        old, new = find_run(store, baseline), find_run(store, candidate)
        require_finished(store, old)
        require_finished(store, new)
        notes: list[str] = []
        if judging := judging_for(store, project, grader, screening, old, new):
            if grader is None:
                judging.graders, notes = with_pinned(store, judging.graders)
            shared, front = judging.of(sides_of(store, old, new), pair_by)
        else:
            shared, front = shared_grader(store, grader, old, new), None
            if grader is None:
                shared, notes = pinned_instead(store, shared, old, new)
        request = dataclasses.replace(request, notes=tuple(notes))
        result = decide_on(store, old, new, shared, request, front=front)
        assert result
        return result
