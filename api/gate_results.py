"""What the gate reports, beside its decision."""

import msgspec

from evalledger.analysis import compare as comparing
from evalledger.analysis.compare import Comparison, PairBy
from evalledger.analysis.hard_rules import Figures
from evalledger.analysis.intervals import Paired
from evalledger.analysis.parting import Parting, parting
from evalledger.analysis.policy import Policy
from evalledger.analysis.report import task_means
from evalledger.api.attempts import Pooled
from evalledger.api.flips import Flips
from evalledger.api.policies import Override
from evalledger.ledger import baselines
from evalledger.ledger.events import Decision
from evalledger.ledger.log import steps_of
from evalledger.ledger.runs import load_run, trial_events
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import has_scored, scores_of

PARTINGS = 10  # Regressed tasks whose traces are compared.


class SinceRelease(msgspec.Struct, frozen=True, kw_only=True):
    baseline: str
    run: str
    change: Paired | None  # None where this grader has not scored it, or no task is shared.


class Inputs(msgspec.Struct, frozen=True, kw_only=True):
    """With the policy and the grader, all that is needed to decide again."""

    baseline: list[str]  # Run ids.
    candidate: list[str]
    pair_by: PairBy
    suite: list[str] | None  # Where the candidate ran a sample of it.
    may_drop: bool
    early: bool


class GateResult(Comparison, frozen=True, kw_only=True):
    decision: Decision
    reasons: list[str]
    margin: float
    policy: Policy
    post_hoc: bool
    level: float  # Of the interval that decided. `ci` is always the 95% one.
    worst_case: Paired | None  # With every missing trial counted against the candidate.
    figures: Figures
    attempts: list[str]  # The runs that count as the candidate.
    baseline_runs: list[str]
    overrides: list[Override]
    flips: Flips
    partings: dict[str, Parting]  # By regressed task.
    since_release: SinceRelease | None
    inputs: Inputs
    lost: int = 0  # Attempts that were registered at the remote, and have not reported back.
    counted: bool | None = None  # Whether the remote has this attempt. None with no remote.
    reused: bool = False  # Nothing had changed since the same decision was stored.
    head: str = ""  # Of the ledger, once the decision is in it: for `verify --head`.


def since_release(store: Ledger, name: str, pooled: Pooled) -> SinceRelease | None:
    if (setting := baselines.current(store, name)) is None:
        return None
    run, b, change = load_run(store, setting.run), pooled.candidate, None
    if b.grader and not b.ties and has_scored(store, b.grader, run):
        a = scores_of(store, run, b.grader)
        change = comparing.difference(
            a, b, task_means(a), task_means(b), comparing.pair(a, b).shared
        )
    return SinceRelease(baseline=name, run=run.name, change=change)


def partings(store: Ledger, flips: Flips) -> dict[str, Parting]:
    flipped, found = flips.regressed[:PARTINGS], {}
    trials = trial_events(store, (trial for f in flipped for trial in (f.trial_a, f.trial_b)))
    for flip in flipped:
        a, b = trials[flip.trial_a].transcript, trials[flip.trial_b].transcript
        if a and b and (place := parting(steps_of(store, a), steps_of(store, b))):
            found[flip.task_id] = place
    return found
