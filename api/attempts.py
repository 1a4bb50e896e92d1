"""Which stored runs count for each side of a gate."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from evalledger.analysis.pooling import (
    as_in,
    is_superseded,
    level_for,
    on_tasks,
    pooled,
    pooled_baseline,
)
from evalledger.api.policies import events_of
from evalledger.ledger import baselines, tables
from evalledger.ledger.events import AttemptRegistered, AttemptReported, GateDecided, Tier
from evalledger.ledger.runs import Run, select_runs, trials_of
from evalledger.ledger.scores import GraderRef, Scores, snapshot_changes
from evalledger.ledger.snapshots import snapshots_of
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import is_held_out
from evalledger.ledger.verdicts import graders_of, has_scored, scores_of


def runs_of_config(
    store: Ledger, code_hash: str | None, config_hash: str | None, tier: Tier = "full"
) -> list[Run]:
    """Newest first. An import has no config hash, and so no company."""
    runs = select_runs(store, tables.runs.c.code_hash == code_hash) if config_hash else ()
    return [run for run in runs if (run.config_hash, run.started.tier) == (config_hash, tier)]


def is_void(store: Ledger, run: Run) -> bool:
    """The agent crashed in every trial, as for want of a key, which says nothing of its config."""
    c = tables.trials.c
    if not store.rows(sa.select(c.id).where(c.run == run.id, c.failed).limit(1)):
        return False
    failed = [trial.failed for trial in trials_of(store, run) if trial.outcome == "completed"]
    return bool(failed) and all(failed)


def _jobs(store: Ledger, runs: list[Run]) -> dict[str, int]:
    """For each run that is registered: the jobs that set out to play its trials, and are still at
    it or were killed."""
    jobs = Counter(each.event.run for each in events_of(store, runs, AttemptRegistered))
    ended = Counter(each.event.run for each in events_of(store, runs, AttemptReported))
    return {run: began - ended[run] for run, began in jobs.items()}


def is_registered(store: Ledger, run: Run) -> bool:
    return run.id in _jobs(store, [run])


def unreported(store: Ledger, run: Run) -> int:
    return _jobs(store, [run]).get(run.id, 0)


def _others(store: Ledger, run: Run) -> list[Run]:
    found = runs_of_config(store, run.started.code_hash, run.config_hash)
    return [other for other in found if other.id != run.id and not is_void(store, other)]


def baseline_runs(store: Ledger, named: Run) -> list[Run]:
    """With the other runs of its config, unless other model snapshots answered those, or they
    were refused or killed before their first trial."""
    own, c = snapshots_of(store, named.id), tables.trials.c
    others = [
        run
        for run in _others(store, named)
        if store.rows(sa.select(c.id).where(c.run == run.id).limit(1))
    ]
    return [
        named,
        *(r for r in others if not snapshot_changes("", own, "", snapshots_of(store, r.id))),
    ]


def candidate_runs(store: Ledger, named: Run) -> list[Run]:
    """With every other attempt whose score anyone could have seen. One that never reported back
    still has the config hash that it began with, before the agent read any file."""
    others, began = _others(store, named), named.started
    if began.config_hash != named.config_hash:
        unextended = runs_of_config(store, began.code_hash, began.config_hash)
        others += [run for run in unextended if unreported(store, run)]
    return [named, *(run for run in others if graders_of(store, run) or is_registered(store, run))]


def since_it_was_a_baseline(store: Ledger, runs: list[Run]) -> list[Run]:
    """What a config did before it was merged is evidence, but no try at this gate."""
    ids = {run.id for run in runs}
    merged = max((s.at for s in baselines.settings_of(store) if s.run in ids), default=0)
    return [run for run in runs if run.at > merged]


def lost_looks(store: Ledger, runs: list[Run], counted: list[Run]) -> int:
    """Those whose trials may never be known. Cancelling a job that looks bad must gain nothing."""
    unfinished = {run.id for run in counted if not run.finished}  # Each is a look already.
    jobs = _jobs(store, since_it_was_a_baseline(store, runs))
    return sum(max(lost - (run in unfinished), 0) for run, lost in jobs.items())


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
    level: float


def pool(store: Ledger, sides: Sides, grader: GraderRef, suite: Collection[str] | None) -> Pooled:
    """`suite` is given where the candidate ran a sample of it. Tasks that any attempt has tried
    then count, so that drawing another sample gains nothing."""
    tried = [(run, scores_of(store, run, grader)) for run in sides.candidate]
    named = tried[0][1]
    tasks, whole = dict(named.tasks), set(suite or ())
    for _, scores in tried if whole else ():
        tasks = {n: task for n, task in scores.tasks.items() if n in whole} | tasks
    counted = [
        (run, scores)
        for run, scores in tried
        if any(trial.outcome != "errored" for trial in as_in(scores, tasks).trials)
        and (
            not is_superseded(scores, (s for r, s in tried if _is_better(r, run)))
            or any(e.event.decision == "block" for e in events_of(store, [run], GateDecided))
        )
    ]
    counted = counted or tried[:1]
    candidate = pooled(
        replace(named, trials=[], planned=named.planned - len(named.trials)),
        [scores for _, scores in counted],
        tasks,
    )
    scored = [sides.baseline[0], *(r for r in sides.baseline[1:] if has_scored(store, grader, r))]
    first, *others = (scores_of(store, run, grader) for run in scored)
    baseline = pooled_baseline(first, others, tasks)
    left_out = {
        name
        for name, task in baseline.tasks.items()
        if name not in tasks and (is_held_out(task) or name in whole)
    }
    baseline = on_tasks(baseline, baseline.tasks.keys() - left_out)
    attempts = [run for run, _ in counted]
    tries = since_it_was_a_baseline(store, attempts)
    looks = len({run.id for run in tries} - {run.started.inherits for run in tries})
    looks += lost_looks(store, sides.candidate, attempts)
    # A sample is a look ahead of the full run, and leaves that one the ordinary interval.
    return Pooled(baseline, candidate, scored, attempts, level_for(max(looks, 1) + bool(suite)))
