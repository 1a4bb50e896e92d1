"""The gate's ruling on stored runs, before anything that people have overruled."""

from typing import TYPE_CHECKING

import msgspec

from evalledger.analysis.gate import Check, Ruling, Terms, decide, decide_early
from evalledger.analysis.policy import Policy
from evalledger.api.attempts import Pooled, Sides, pool
from evalledger.api.gate_results import Inputs
from evalledger.api.settings import or_default
from evalledger.ledger.events import Decision, GateDecided
from evalledger.ledger.runs import load_run
from evalledger.ledger.scores import GraderRef, Scores
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import definition_of

if TYPE_CHECKING:
    from evalledger.api.frontier import Frontier


def ruling_on(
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


def redecide(store: Ledger, event: GateDecided, grader: GraderRef) -> Decision:
    """What a stored decision would be under another grader version, before any acceptance."""
    if event.tier != "full" or event.baseline == event.run:
        return event.decision
    stored = store.load(event.details, _Stored)
    given = stored.inputs
    sides = Sides(
        *([load_run(store, run) for run in ids] for ids in (given.baseline, given.candidate))
    )
    ruling = ruling_on(store, sides, pool(store, sides, grader, given.suite), stored.policy, given)
    return ruling.decision if ruling else "inconclusive"


class _Stored(msgspec.Struct):
    policy: Policy
    inputs: Inputs


def evidence(scores: Scores) -> list[object]:
    verdicts = ((trial.id, scores.verdicts.get(trial.id)) for trial in scores.trials)
    given = {trial: verdict and [verdict.status, verdict.score] for trial, verdict in verdicts}
    return [scores.tasks, given, sorted(scores.corrections), *filter(None, [scores.ties])]


def without_corrections(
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
    ruling = ruling_on(store, sides, own, policy, given, front)
    if ruling is None or ruling.decision == decision:
        return []
    return [
        f"Without people's corrections it would be {ruling.decision}: see `evalledger corrections`."
    ]
