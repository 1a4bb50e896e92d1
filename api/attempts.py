"""Which stored runs count for each side of a gate."""

from collections.abc import Collection
from typing import NamedTuple

from evalledger.analysis.pooling import as_in, is_superseded, on_tasks, pooled, pooled_baseline
from evalledger.harness.tiers import has_tag
from evalledger.ledger import tables
from evalledger.ledger.events import Tier
from evalledger.ledger.runs import Run, select_runs
from evalledger.ledger.scores import GraderRef, Scores, snapshot_changes
from evalledger.ledger.snapshots import snapshots_of
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import graders_of, has_scored, scores_of


def runs_of_config(
    store: Ledger, code_hash: str | None, config_hash: str | None, tier: Tier = "full"
) -> list[Run]:
    """Newest first. An import has no config hash, and so no company."""
    runs = select_runs(store, tables.runs.c.code_hash == code_hash) if config_hash else ()
    return [run for run in runs if (run.config_hash, run.started.tier) == (config_hash, tier)]


def _others(store: Ledger, run: Run) -> list[Run]:
    found = runs_of_config(store, run.started.code_hash, run.config_hash)
    return [other for other in found if other.id != run.id]


def baseline_runs(store: Ledger, named: Run) -> list[Run]:
    """With the other runs of its config, unless other model snapshots answered those."""
    own = snapshots_of(store, named.id)
    others = _others(store, named)
    return [
        named,
        *(r for r in others if not snapshot_changes("", own, "", snapshots_of(store, r.id))),
    ]


def candidate_runs(store: Ledger, named: Run) -> list[Run]:
    """With every other attempt whose score anyone could have seen."""
    return [named, *(run for run in _others(store, named) if graders_of(store, run))]


class Sides(NamedTuple):
    """The named run comes first."""

    baseline: list[Run]
    candidate: list[Run]


def sides_of(store: Ledger, baseline: Run, candidate: Run) -> Sides:
    if baseline.config_hash == candidate.config_hash:  # One agent against itself.
        return Sides([baseline], [candidate])
    return Sides(baseline_runs(store, baseline), candidate_runs(store, candidate))


def _is_better(run: Run, than: Run) -> bool:
    """A later attempt that could go live, or had other recordings or declarations."""
    new, old = run.started, than.started
    goes_live = new.tool_mode != "replay" or new.on_miss == "live"
    is_other = (new.recordings, new.declared) != (old.recordings, old.declared)
    return run.at > than.at and (goes_live or is_other)


class Pooled(NamedTuple):
    baseline: Scores
    candidate: Scores
    baseline_runs: list[Run]  # Those that count.
    attempts: list[Run]


def pool(store: Ledger, sides: Sides, grader: GraderRef, suite: Collection[str] | None) -> Pooled:
    """`suite` is given where the candidate ran a sample of it. Tasks that any attempt has tried
    then count, so that drawing another sample gains nothing."""
    tried = [(run, scores_of(store, run, grader)) for run in sides.candidate]
    named = tried[0][1]
    tasks = dict(named.tasks)
    for _, scores in tried if suite else ():
        tasks = {n: task for n, task in scores.tasks.items() if n in (suite or ())} | tasks
    counted = [
        (run, scores)
        for run, scores in tried
        if any(trial.outcome != "errored" for trial in as_in(scores, tasks).trials)
        and not is_superseded(scores, [s for r, s in tried if _is_better(r, run)])
    ]
    counted = counted or tried[:1]
    candidate = pooled(on_tasks(named, ()), [scores for _, scores in counted], tasks)
    scored = [sides.baseline[0], *(r for r in sides.baseline[1:] if has_scored(store, grader, r))]
    first, *others = (scores_of(store, run, grader) for run in scored)
    baseline = pooled_baseline(first, others, tasks)
    left_out = {
        name
        for name, task in baseline.tasks.items()
        if name not in tasks and (has_tag(task, "holdout") or name in (suite or ()))
    }
    baseline = on_tasks(baseline, baseline.tasks.keys() - left_out)
    return Pooled(baseline, candidate, scored, [run for run, _ in counted])
