"""`gate`."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import asdict, replace

from evalledger.analysis.compare import PairBy
from evalledger.analysis.gate import (
    EARLY_LEVEL,
    Check,
    Ruling,
    Terms,
    decide,
    decide_early,
    needs_no_wider_audit,
)
from evalledger.analysis.policy import Policy
from evalledger.analysis.wording import some
from evalledger.api.attempts import Pooled, Sides, pool, sides_of, since_it_was_a_baseline
from evalledger.api.choosing import GraderChoice, Screening, judging_for, shared_grader
from evalledger.api.flips import flips_of
from evalledger.api.gate_results import GateResult, Inputs, partings, since_release
from evalledger.api.pinned import held_to_pins, pin_notes, pinned_instead, with_pinned
from evalledger.api.policies import (
    Overrides,
    binding,
    check_reasons,
    events_of,
    failures_before,
    looser_than_the_baselines,
    recorded_policies,
    weakened_graders,
)
from evalledger.api.settings import Location, Project, or_default
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import Decision, Envelope, GateDecided
from evalledger.ledger.runs import Run, find_run, load_run, trials_of
from evalledger.ledger.scores import GraderRef, Scores
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import value_hash
from evalledger.ledger.verdicts import definition_of

if TYPE_CHECKING:
    from evalledger.api.frontier import Frontier


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    policy: Policy
    binds: bool  # Later decisions on this candidate.
    release: str
    pair_by: PairBy = "content"
    suite: Collection[str] | None = None
    override: str | None = None
    accept: str | None = None
    names_grader: bool = False  # Whoever asks has chosen the grader for this one decision.
    notes: tuple[str, ...] = ()


def _ruling(
    store: Ledger,
    sides: Sides,
    pooled: Pooled,
    policy: Policy,
    given: Inputs,
    front: "Frontier | None" = None,
) -> Ruling | None:
    a, b = pooled.baseline, pooled.candidate
    terms = Terms(policy, pooled.level, given.pair_by, given.may_drop)
    if given.early:
        return decide_early(a, b, terms)
    assert b.grader
    gated = [
        Check(
            *(front.pooled(ref) if front else pool(store, sides, ref, given.suite))[:2],
            or_default(member.margin, policy.margin),
        )
        for member in definition_of(store, b.grader.version).members
        if member.role == "gated"
        for ref in [GraderRef(member.name, member.version)]
    ]
    return decide(a, b, terms, gated)


def redecide(store: Ledger, envelope: Envelope, grader: GraderRef) -> Decision:
    """What a stored decision would be under another grader version, before any acceptance."""
    event = envelope.event
    assert isinstance(event, GateDecided)
    if event.tier != "full" or event.baseline == event.run:
        return event.decision
    stored = store.load(event.details, _Stored)
    given = stored.inputs
    sides = Sides(
        *([load_run(store, run) for run in ids] for ids in (given.baseline, given.candidate))
    )
    ruling = _ruling(store, sides, pool(store, sides, grader, given.suite), stored.policy, given)
    return ruling.decision if ruling else "inconclusive"


class _Stored(msgspec.Struct):
    policy: Policy
    inputs: Inputs


def _evidence(scores: Scores) -> list[object]:
    verdicts = ((trial.id, scores.verdicts.get(trial.id)) for trial in scores.trials)
    given = {trial: verdict and [verdict.status, verdict.score] for trial, verdict in verdicts}
    return [scores.tasks, given, sorted(scores.corrections), *filter(None, [scores.ties])]


def _without_corrections(
    store: Ledger,
    sides: Sides,
    pooled: Pooled,
    policy: Policy,
    given: Inputs,
    decision: Decision,
    front: "Frontier | None",
) -> list[str]:
    a, b = pooled.baseline, pooled.candidate
    if not (a.corrections or b.corrections):
        return []
    own = pooled._replace(baseline=a.uncorrected(), candidate=b.uncorrected())
    ruling = _ruling(store, sides, own, policy, given, front)
    if ruling is None or ruling.decision == decision:
        return []
    return [
        f"Without people's corrections it would be {ruling.decision}: see `evalledger corrections`."
    ]


def record(
    store: Ledger, runs: list[Run], event: GateDecided, result: object, policy: Policy | None
) -> bool:
    """Store a decision. False if the candidate's latest one had the same inputs."""
    stored = [envelope.event for envelope in events_of(store, runs, GateDecided)]
    if stored and getattr(stored[-1], "inputs", None) == event.inputs:
        return False
    with store.write() as batch:
        batch.add(replace(event, details=batch.put(result), policy=policy and batch.put(policy)))
    return True


def decide_on(
    store: Ledger,
    old: Run,
    new: Run,
    grader: GraderRef,
    request: Request,
    early: bool = False,
    front: "Frontier | None" = None,
) -> GateResult | None:
    """Decide, and store the decision. An `early` look gives a block, or else None."""
    sides = sides_of(store, old, new)
    pooled = front.pooled() if front else pool(store, sides, grader, request.suite)
    a, b, overrides = pooled.baseline, pooled.candidate, Overrides(store, sides.candidate)
    tries = since_it_was_a_baseline(store, sides.candidate)
    failures = failures_before(store, old, tries)
    recorded = recorded_policies(store, tries)
    bound = binding(recorded, failures, request.policy, overrides, request.override)
    notes = bound.notes or looser_than_the_baselines(store, old, bound.policy)
    dropped = sorted(a.tasks.keys() - b.tasks.keys())
    given = Inputs(
        baseline=[run.id for run in pooled.baseline_runs],
        candidate=[run.id for run in sides.candidate],
        pair_by=request.pair_by,
        suite=sorted(request.suite) if request.suite else None,
        may_drop=bool(dropped) and overrides.allow("dropped tasks", dropped, request.override),
        early=early,
    )
    while ruling := _ruling(store, sides, pooled, bound.policy, given, front):
        if (
            not front
            or early
            or needs_no_wider_audit(ruling, bound.policy.allowed_loss)
            or not front.widen()
        ):
            break
        pooled = front.pooled()
        a, b = pooled.baseline, pooled.candidate
    if ruling is None:
        return None
    basis = value_hash(
        [grader.version, bound.policy, given.pair_by, given.may_drop, *map(_evidence, (a, b))]
    )
    decision = ruling.decision
    reasons = ruling.reasons + _without_corrections(
        store, sides, pooled, bound.policy, given, decision, front
    )
    if decision == "ship":
        notes += [
            f"Under {GraderRef(f.grader, f.grader_version)} a decision was {f.decision}."
            for f in failures[-1:]
            if f.grader_version != grader.version
        ]
        weaker = [] if request.names_grader else weakened_graders(store, failures, grader)
        if weaker and not overrides.allow("policy", grader.version, request.override):
            what = f"Graders were dropped or loosened after a result was seen: {some(weaker)}"
            decision, reasons = "inconclusive", [f"{what}. To allow that: --override REASON."]
    decision, reasons = overrides.accepted(decision, reasons, basis, request.accept)
    decision, reasons = held_to_pins(store, grader, overrides, request.override, decision, reasons)
    notes += [*request.notes, *pin_notes(store, grader, new, old)]
    comparison = replace(
        ruling.comparison,
        notes=ruling.comparison.notes + notes,
        frontier=front.report() if front else None,
    )
    flips = flips_of(store, a, b, comparison)
    result = GateResult(
        **asdict(comparison),
        decision=decision,
        reasons=reasons,
        margin=bound.policy.allowed_loss,
        policy=bound.policy,
        post_hoc=bound.post_hoc,
        level=EARLY_LEVEL if early else pooled.level,
        worst_case=ruling.worst_case,
        figures=ruling.figures,
        attempts=[run.name for run in pooled.attempts],
        baseline_runs=[run.name for run in pooled.baseline_runs],
        overrides=overrides.used,
        flips=flips,
        partings=partings(store, flips),
        since_release=since_release(store, request.release, pooled),
        inputs=given,
    )
    event = GateDecided(
        run=new.id,
        baseline=old.id,
        grader_version=grader.version,
        margin=float(result.margin),
        decision=decision,
        details="",
        inputs=value_hash([basis, decision]),
    )
    binds = request.binds or new.config_hash is not None
    is_new = record(store, sides.candidate, event, result, bound.policy if binds else None)
    return replace(result, reused=not is_new, head=store.head())


def request_of(
    project: Project, margin: float | None, override: str | None, accept: str | None
) -> Request:
    check_reasons(override=override, accept=accept)
    policy = project.policy or Policy()
    if margin is not None:
        if not 0 <= margin < 1:
            raise InputError(f"The margin is {margin}. Give a fraction: 0.02 is 2 points.")
        policy = replace(policy, margin=float(margin))
    return Request(
        policy=policy,
        binds=project.policy is not None,
        release=project.settings.baselines.release,
        override=override,
        accept=accept,
    )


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
