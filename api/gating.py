"""`gate`."""

import msgspec

from evalledger.analysis.compare import Comparison, PairBy
from evalledger.analysis.gate import Check, decide, pooled
from evalledger.analysis.intervals import Paired
from evalledger.api.choosing import GraderChoice, shared_grader
from evalledger.api.flips import Flips, flips_of
from evalledger.api.settings import Location, Project, or_default
from evalledger.ledger import tables
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import Decision, GateDecided
from evalledger.ledger.runs import Run, find_run, select_runs, trials_of
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import definition_of, scores_of


class GateResult(Comparison, frozen=True, kw_only=True):
    decision: Decision
    reasons: list[str]
    margin: float
    worst_case: Paired | None  # With every missing trial counted against the candidate.
    attempts: list[str]  # The runs that count as the candidate.
    flips: Flips
    head: str = ""  # Of the ledger, once the decision is in it: for `verify --head`.


def _require_finished(store: Ledger, run: Run) -> None:
    if not run.finished:
        raise InputError(
            f"Run {run.name} is unfinished ({len(trials_of(store, run))} of {run.started.planned} "
            "trials), so it cannot be gated. Finish it with `evalledger run ... --resume`."
        )


def _other_attempts(store: Ledger, baseline: Run, candidate: Run) -> list[Run]:
    """Runs of the same agent, on the same suite and the same tools' answers."""

    def experiment(run: Run) -> tuple[object, ...]:
        return (
            run.config_hash,
            run.started.suite_version,
            run.started.recordings,
            run.started.tool_mode,
            run.started.on_miss,
        )

    if candidate.config_hash in (None, baseline.config_hash):
        return []
    runs = select_runs(store, tables.runs.c.code_hash == candidate.started.code_hash)
    return [
        run for run in runs if run.id != candidate.id and experiment(run) == experiment(candidate)
    ]


def gate(
    baseline: str,
    candidate: str,
    grader: GraderChoice = None,
    *,
    margin: float | None = None,
    pair_by: PairBy = "content",
    ledger: Location = None,
) -> GateResult:
    """Decide whether the candidate may be merged, and store the decision."""
    project = Project()
    allowed: float = or_default(margin, project.settings.gate.margin)
    with project.open(ledger) as store:
        old, new = find_run(store, baseline), find_run(store, candidate)
        _require_finished(store, old)
        _require_finished(store, new)
        shared = shared_grader(store, grader, old, new)
        others = _other_attempts(store, old, new)

        def check(under: GraderRef, its_margin: float) -> Check:
            attempts = [scores_of(store, run, under) for run in (new, *others)]
            return Check(
                scores_of(store, old, under), pooled(attempts[0], attempts[1:]), its_margin
            )

        headline = check(shared, allowed)
        gated = [
            check(GraderRef(member.name, member.version), or_default(member.margin, allowed))
            for member in definition_of(store, shared.version).members
            if member.role == "gated"
        ]
        ruling = decide(headline, gated, pair_by)
        result = GateResult(
            **msgspec.structs.asdict(ruling.comparison),
            decision=ruling.decision,
            reasons=ruling.reasons,
            margin=allowed,
            worst_case=ruling.worst_case,
            attempts=[run.name for run in (new, *others)],
            flips=flips_of(store, headline.baseline, headline.candidate, ruling.comparison),
        )
        with store.write() as batch:
            batch.add(
                GateDecided(
                    run=new.id,
                    baseline=old.id,
                    grader_version=shared.version,
                    margin=float(allowed),
                    decision=ruling.decision,
                    details=batch.put(result),
                )
            )
        return msgspec.structs.replace(result, head=store.head())
