"""Measure the whole gate on seeded, simulated suites: reruns, misses and early stopping.

    python bench/gate_study.py [--repeats N] [--only reruns|misses|early]

interval_study.py measures a single look. Exits 1 if a target is missed.
"""

import sys
from itertools import product
from math import ceil

import numpy as np
from interval_study import SUITES, chances, main, pass_rate, show

from evalledger.analysis.gate import EARLY_LEVEL, EARLY_LOOKS, Terms, decide, is_clearly_worse
from evalledger.analysis.intervals import paired
from evalledger.analysis.policy import Policy
from evalledger.analysis.pooling import level_for
from evalledger.ledger.scores import GraderRef, Scores, TrialRow, VerdictRow
from evalledger.ledger.tasks import PinnedTask

CELLS = ((60, 0.05), (100, 0.03), (150, 0.02), (300, 0.02), (300, 0.05), (2000, 0.01), (2000, 0.05))
VERDICTS = {passed: VerdictRow("graded", float(passed)) for passed in (False, True)}


def ships_within_five(rng, suite, k, tasks, margin):
    """The candidate slips now and then on any task, which leaves reruns the most to gain."""
    chance = chances(rng, suite, tasks)
    baseline, passes = rng.binomial(k, chance) / k, np.zeros(tasks)
    pooled = fresh = False
    for attempt in range(1, 6):
        own = rng.binomial(k, chance * (1 - margin / pass_rate(suite)))
        passes += own
        level = level_for(attempt)
        pooled |= paired(baseline, passes / (k * attempt), level=level).ci[0] > -margin
        fresh |= paired(baseline, own / k).ci[0] > -margin
    return pooled, fresh


def holds_in_every_cell(rng, ships, suites, cells, repeats):
    """`ships` gives whether the gate does, and whether a simpler rule would."""
    worst = {}
    for (suite, k), (tasks, margin) in product(suites, cells):
        tries = [ships(rng, suite, k, tasks, margin) for _ in range(repeats)]
        worst[suite] = np.maximum(worst.get(suite, 0), np.mean(tries, axis=0))
    for suite, rates in worst.items():
        show(f"{suite} tasks", rates)
    return max(rates[0] for rates in worst.values()) <= 0.05


def reruns(rng, options):
    print("False ships within five attempts, worst cell: the gate, each attempt judged alone")
    return holds_in_every_cell(rng, ships_within_five, SUITES, CELLS, options.repeats // 2)


def as_scores(name, passed, missed):
    """From a row of trials for each task."""
    trials = [
        TrialRow(
            f"{task}/{index}", str(task), index, "unreplayable" if gone else "completed", False
        )
        for task, row in enumerate(missed.tolist())
        for index, gone in enumerate(row)
    ]
    flat = zip(trials, passed.ravel().tolist(), strict=True)
    return Scores(
        run_id=name,
        name=name,
        config_hash=name,
        suite_version="",
        tool_mode="replay",
        recordings=None,
        planned=len(trials),
        finished=True,
        grader=GraderRef("simulated", "0"),
        reads_tags=False,
        tasks={str(task): PinnedTask(str(task), "", "", "") for task in range(len(passed))},
        trials=trials,
        verdicts={trial.id: VERDICTS[ok] for trial, ok in flat if trial.outcome == "completed"},
    )


def ships_with_misses(rng, suite, k, tasks, margin):
    """The trials in which the candidate does its new, failing thing are unreplayable."""
    chance = chances(rng, suite, tasks)[:, None]
    old, new = rng.random((2, tasks, k)) < chance
    missed = new & (rng.random((tasks, 1)) < margin / pass_rate(suite))
    a, b = as_scores("a", old, np.zeros_like(old)), as_scores("b", new, missed)
    ruling = decide(a, b, Terms(Policy(margin=margin)))
    return ruling.decision == "ship", ruling.comparison.ci[0] > -margin


def misses(rng, options):
    print("False ships when its new failures are unreplayable: the gate, were they left out")
    suites = [("steady", 1), ("noisy", 3), ("easy", 3)]
    return holds_in_every_cell(rng, ships_with_misses, suites, CELLS[:5], options.repeats // 4)


def blocked_after(rng, suite, loss, tasks=500, k=5, margin=0.02):
    """The share of its trials that a blocked candidate has spent, or infinity if it is not."""
    chance = chances(rng, suite, tasks)
    baseline = rng.binomial(k, chance) / k
    passed = rng.random((k, tasks)) < chance * rng.binomial(1, 1 - loss / pass_rate(suite), tasks)
    for share in EARLY_LOOKS:
        played = np.arange(k * tasks).reshape(k, tasks) < ceil(share * k * tasks)
        tried = played.any(axis=0)
        means = (passed & played).sum(axis=0)[tried] / played.sum(axis=0)[tried]
        if is_clearly_worse(paired(baseline[tried], means, level=EARLY_LEVEL), margin):
            return share
    low, high = paired(baseline, passed.mean(axis=0)).ci
    return 1.0 if high < 0 and low <= -margin else np.inf


def early(rng, options):
    print("500 tasks x 5: an unchanged agent is blocked; a 20-point loss is within a quarter")
    held = True
    for suite in ("steady", "noisy", "easy"):
        same, worse = (
            np.array([blocked_after(rng, suite, loss) for _ in range(options.repeats)])
            for loss in (0, 0.2)
        )
        show(f"{suite} tasks", rates := [np.isfinite(same).mean(), (worse <= 0.25).mean()])
        held &= rates[0] <= 0.035 and rates[1] >= 0.99
    return held


if __name__ == "__main__":
    sys.exit(main(__doc__, reruns, misses, early))
