"""From a ruling to a stored decision: the policy that binds, overrides and pins."""

import dataclasses
from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec.structs import asdict, replace

from evalledger.analysis.compare import PairBy
from evalledger.analysis.gate import EARLY_LEVEL, needs_no_wider_audit
from evalledger.analysis.policy import Policy, loosened, strictest
from evalledger.analysis.wording import some
from evalledger.api.attempts import lost_looks, pool, sides_of, since_it_was_a_baseline
from evalledger.api.flips import flips_of
from evalledger.api.gate_results import GateResult, Inputs, partings, since_release
from evalledger.api.pinned import held_to_pins, pin_notes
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
from evalledger.api.rulings import evidence, ruling_on, without_corrections
from evalledger.api.settings import Project
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import GateDecided
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import value_hash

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


def record(
    store: Ledger, runs: list[Run], event: GateDecided, result: object, policy: Policy | None
) -> bool:
    """Store a decision. False if the candidate's latest one had the same inputs."""
    stored = events_of(store, runs, GateDecided)
    if stored and stored[-1].event.inputs == event.inputs:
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
    while ruling := ruling_on(store, sides, pooled, bound.policy, given, front):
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
        [grader.version, bound.policy, given.pair_by, given.may_drop, *map(evidence, (a, b))]
    )
    decision = ruling.decision
    reasons = ruling.reasons + without_corrections(
        store, sides, pooled, bound.policy, given, decision, front
    )
    if decision == "ship":
        stricter = strictest([*recorded_policies(store, [old])[-1:], bound.policy])
        if eased := "; ".join(loosened(stricter, bound.policy)):
            theirs = ruling_on(store, sides, pooled, stricter, given, front)
            if theirs and (would_be := theirs.decision) != "ship":
                reasons.append(f"Under the baseline's policy it would be {would_be}: {eased}.")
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
        lost=0 if early else lost_looks(store, sides.candidate, pooled.attempts),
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
