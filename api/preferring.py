"""`prefer`: which of two runs a pairwise judge likes better."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import msgspec

from evalledger.analysis.compare import PairBy, natural, pair
from evalledger.analysis.intervals import mean_score
from evalledger.analysis.report import mean
from evalledger.api.courts import court_of
from evalledger.api.progress import progress_bar
from evalledger.api.settings import Location, Project
from evalledger.graders.court import Case, Court, total
from evalledger.graders.judges import Pairwise, definition_of_judge
from evalledger.graders.trajectory import CannotGrade, Trajectory
from evalledger.identity.loading import load_all
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run, find_run
from evalledger.ledger.scores import TrialRow, is_alias
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import define, scores_of
from evalledger.models.calling import keep_offline

_POINTS = {"a": 0.0, "tie": 0.5, "b": 1.0}


class JudgedPair(msgspec.Struct, frozen=True, kw_only=True):
    task_id: str
    index: int
    trial_a: str
    trial_b: str
    outcome: Literal["a", "b", "tie", "inconsistent", "ungraded"]
    # With A shown first, and with B. "a" always means run A.
    verdicts: tuple[str, str] | None = None
    reasons: list[str] = []


class Preference(msgspec.Struct, frozen=True, kw_only=True):
    """`win_rate` is B's, over the verdicts that survived the swap, with a tie as half a win. It is
    a mean over tasks."""

    a: str
    b: str
    grader: str
    grader_version: str
    tasks: int
    wins: int
    losses: int
    ties: int
    inconsistent: int
    ungraded: int
    unpaired: int  # Trials with no completed partner.
    win_rate: float | None
    se: float | None
    ci: tuple[float, float] | None
    spent_usd: float | None
    pairs: list[JudgedPair]


def load_pairwise(judge: str | Pairwise) -> tuple[str, Pairwise]:
    keep_offline()
    [found] = load_all([judge])
    if not isinstance(found, Pairwise):
        raise InputError(f"{judge} is no pairwise judge. Make one with pairwise_judge(...).")
    return judge.rpartition(":")[2] if isinstance(judge, str) else "pairwise", found


def paired_trials(
    store: Ledger, a: Run, b: Run, pair_by: PairBy = "content"
) -> tuple[list[tuple[TrialRow, TrialRow]], int]:
    """Trials of one task and index, and how many have no partner."""
    old, new = scores_of(store, a, None), scores_of(store, b, None)
    shared, erased = set(pair(old, new, pair_by).shared), store.erased()
    ones, others = (
        {
            (t.task_id, t.index): t
            for t in side.trials
            if t.outcome == "completed" and t.transcript and t.task_id in shared
            if t.transcript not in erased
        }
        for side in (old, new)
    )
    places = sorted(ones.keys() & others.keys(), key=lambda p: (natural(p[0]), p[1]))
    if not places:
        raise InputError(f"{a.name} and {b.name} have no two trajectories of one task to compare.")
    unpaired = len(old.trials) + len(new.trials) - 2 * len(places)
    return [(ones[place], others[place]) for place in places], unpaired


def judged_pairs(
    store: Ledger, court: Court, judge: Pairwise, b: Run, pairs: list[tuple[TrialRow, TrialRow]]
) -> Iterator[JudgedPair]:
    definition, tasks = definition_of_judge(judge), scores_of(store, b, None).tasks
    with store.write() as batch:
        define(store, batch, definition)

    def judged(trials: tuple[TrialRow, TrialRow]) -> JudgedPair:
        old, new = trials
        pair = JudgedPair(
            task_id=new.task_id, index=new.index, trial_a=old.id, trial_b=new.id, outcome="ungraded"
        )
        *transcripts, task = store.payloads(
            [old.transcript or "", new.transcript or "", tasks[new.task_id].blob]
        )
        try:
            if old.failed or new.failed:
                verdict = "tie" if old.failed == new.failed else "b" if old.failed else "a"
                verdicts, reasons = (verdict, verdict), ["An agent that crashed cannot win."]
            else:
                with court.hearing(Case(b.id, new.id, definition.hash)):
                    one, other = judge.both_orders(*(Trajectory(t, task) for t in transcripts))
                verdicts, reasons = (one.verdict, other.verdict), [one.reason, other.reason]
        except CannotGrade as error:
            return msgspec.structs.replace(pair, reasons=[str(error)])
        outcome = verdicts[0] if verdicts[0] == verdicts[1] else "inconsistent"
        return msgspec.structs.replace(pair, outcome=outcome, verdicts=verdicts, reasons=reasons)

    return court.each(judged, pairs)


def prefer(
    a: str,
    b: str,
    judge: str | Pairwise,
    *,
    pair_by: PairBy = "content",
    concurrency: int | None = None,
    max_cost: float | None = None,
    progress: bool = False,
    ledger: Location = None,
) -> Preference:
    """Have a pairwise judge compare each trial of A with the same trial of B, in both orders."""
    project, (name, loaded) = Project(), load_pairwise(judge)
    with project.open(ledger) as store:
        first, second = find_run(store, a), find_run(store, b)
        trials, unpaired = paired_trials(store, first, second, pair_by)
        court, pairs = court_of(store, project, concurrency, max_cost), []
        with progress_bar(progress, "judging", len(trials)) as advance:
            for judged in judged_pairs(store, court, loaded, second, trials):
                pairs.append(judged)
                advance(1)
        tasks = scores_of(store, second, None).tasks
    points: dict[str, list[float]] = {}
    for each in pairs:
        if each.outcome in _POINTS:
            points.setdefault(each.task_id, []).append(_POINTS[each.outcome])
    rate = mean_score([mean(p) for p in points.values()], [tasks[t].cluster for t in points])
    counts = Counter(each.outcome for each in pairs)
    return Preference(
        a=first.name,
        b=second.name,
        grader=name,
        grader_version=definition_of_judge(loaded).hash,
        tasks=len(points),
        wins=counts["b"],
        losses=counts["a"],
        ties=counts["tie"],
        inconsistent=counts["inconsistent"],
        ungraded=counts["ungraded"],
        unpaired=unpaired,
        win_rate=rate.value,
        se=rate.se,
        ci=rate.ci,
        spent_usd=total(court.paid),
        pairs=[each for each in pairs if not is_alias(each.task_id)],
    )
