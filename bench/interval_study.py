"""Measure the level and power of `paired` and `mean_score` on seeded, simulated suites.

    python bench/interval_study.py [--repeats N] [--cells] [--only grid|clusters|means|limits]

Exits 1 if a target is missed. With far fewer repeats than the default, luck alone misses them.
"""

import argparse
import sys
from collections import defaultdict
from itertools import product

import numpy as np
from scipy.special import stdtrit

from evalledger.analysis.intervals import mean_score, paired

# Each task's chance of passing is Beta(a, b). A steady task always passes or always fails.
BETAS = {"noisy": (1.4, 0.6), "easy": (4.0, 0.2)}
STEADY_PASS_RATE = 0.8
# The number of trials makes no difference to steady tasks.
SUITES = [("steady", 1), *product(BETAS, (1, 3, 8))]
TASKS = (30, 60, 100, 150, 300, 1000, 2000)
MARGINS = (0.01, 0.02, 0.03, 0.05)
CLUSTER_SHAPES = {
    "1/rank": lambda count: 1 / np.arange(1, count + 1),
    "halving": lambda count: 0.5 ** np.arange(count),
    "one giant": lambda count: np.r_[2.0 * count, np.ones(count - 1)],
    "two giants": lambda count: np.r_[2.0 * count, 2.0 * count, np.ones(count - 2)],
}


def pass_rate(suite):
    return STEADY_PASS_RATE if suite == "steady" else BETAS[suite][0] / sum(BETAS[suite])


def chances(rng, suite, tasks):
    if suite == "steady":
        return rng.binomial(1, STEADY_PASS_RATE, tasks).astype(float)
    return rng.beta(*BETAS[suite], tasks)


def lower_bounds(rng, suite, k, tasks, loss, repeats):
    """Lower bounds (ours, plain, padded) when enough tasks break outright to cost `loss`."""
    t_padded = stdtrit(tasks + 1, 0.975)
    bounds = np.empty((repeats, 3))
    for row in bounds:
        chance = chances(rng, suite, tasks)
        intact = rng.binomial(1, 1 - loss / pass_rate(suite), tasks)
        baseline, candidate = rng.binomial(k, [chance, chance * intact]) / k
        result = paired(baseline, candidate)
        centre = result.delta * tasks / (tasks + 2)
        squares = np.square(candidate - baseline).sum() + 2 - (tasks + 2) * centre**2
        padded = centre - t_padded * np.sqrt(squares / ((tasks + 1) * (tasks + 2)))
        row[:] = result.ci[0], result.delta - 1.96 * result.se, padded
    return bounds


def show(label, rates):
    print(f"  {label:<44}" + "".join(f"{rate:>9.1%}" for rate in rates), flush=True)


def grid(rng, options):
    false_ships, power = {}, {}
    for (suite, k), tasks in product(SUITES, TASKS):
        unchanged = lower_bounds(rng, suite, k, tasks, 0, options.repeats // 4)
        for margin in MARGINS:
            worse = lower_bounds(rng, suite, k, tasks, margin, options.repeats)
            false_ships[suite, k, tasks, margin] = (worse > -margin).mean(axis=0)
            power[suite, k, tasks, margin] = (unchanged > -margin).mean(axis=0)

    print(f"False ships in the worst of {len(power)} cells: paired, plain, padded")
    groups = defaultdict(list)
    for (suite, _, tasks, margin), rates in false_ships.items():
        groups[f"{suite} tasks"].append(rates)
        if (tasks, margin) in {(60, 0.05), (100, 0.03), (150, 0.02), (300, 0.02)}:
            groups[f"{tasks} tasks, margin {margin}"].append(rates)
    for label in sorted(groups):
        show(label, np.max(groups[label], axis=0))
    ours, _, padded = mean_power = np.mean(list(power.values()), axis=0)
    show("mean power (an unchanged agent ships)", mean_power)
    show("power as a share of the padded interval's", [ours / padded])
    if options.cells:
        print("Suite, k, tasks, margin: false ships, power")
        for cell in power:
            show(" ".join(map(str, cell)), [false_ships[cell][0], power[cell][0]])
    return max(rates[0] for rates in false_ships.values()) <= 0.035 and ours >= 0.8 * padded


def clusters(rng, options):
    """Every cluster's pass chance moves by its own normal effect, with SD 0.08."""
    print("Worst of 5, 8, 12, 20 clusters: false ships (paired, 1.96 x CR1), mean_score misses")
    margin, held = 0.03, True
    for name, shape in CLUSTER_SHAPES.items():
        cells = []
        for count, (tasks, k) in product((5, 8, 12, 20), ((200, 1), (600, 5))):
            sizes = np.ceil(tasks * shape(count) / shape(count).sum()).astype(int)
            member = np.repeat(np.arange(count), sizes)
            labels, events = member.tolist(), []
            for _ in range(options.repeats // 2):
                chance = np.clip(rng.normal(0.5 - margin, 0.08, count), 0, 1)[member]
                candidate = rng.binomial(k, chance) / k
                result = paired(rng.binomial(k, 0.5, len(member)) / k, candidate, labels)
                low, high = mean_score(candidate, labels).ci
                ships = [b > -margin for b in (result.ci[0], result.delta - 1.96 * result.se)]
                events.append([*ships, not low <= 0.5 - margin <= high])
            cells.append(np.mean(events, axis=0))
        worst = np.max(cells, axis=0)
        show(name, worst)
        held &= worst[0] <= 0.05
    return held


def means(rng, options):
    print("mean_score misses the true mean, worst of 5 to 1,000 tasks: mean_score, plain")
    held = True
    for suite, k in SUITES:
        cells, truth = [], pass_rate(suite)
        for tasks in (5, 30, 100, 1000):
            misses = []
            for _ in range(options.repeats):
                result = mean_score(rng.binomial(k, chances(rng, suite, tasks)) / k)
                plain_miss = abs(result.value - truth) > 1.96 * result.se
                misses.append([not result.ci[0] <= truth <= result.ci[1], plain_miss])
            cells.append(np.mean(misses, axis=0))
        worst = np.max(cells, axis=0)
        show(f"{suite}, k = {k}", worst)
        held &= worst[0] <= 0.06
    return held


def limits(rng, options):
    print("False ships at margin 0.02 when each cluster fails whole with chance 0.02 (no target)")
    for count, size in (10, 50), (100, 5):
        labels, ships = np.repeat(np.arange(count), size).tolist(), []
        for _ in range(options.repeats):
            candidate = np.repeat(rng.binomial(1, 0.98, count), size)
            ships.append(paired(np.ones(len(labels)), candidate, labels).ci[0] > -0.02)
        show(f"{count} clusters of {size} steady tasks", [np.mean(ships)])
    return True


def main(about, *chosen):
    studies = {study.__name__: study for study in chosen}
    parser = argparse.ArgumentParser(description=about.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=4000, help="simulated suites per cell")
    parser.add_argument("--cells", action="store_true", help="also print every cell of the grid")
    parser.add_argument("--only", choices=studies)
    options = parser.parse_args()
    missed = [
        name
        for seed, (name, study) in enumerate(studies.items())
        if options.only in (None, name) and not study(np.random.default_rng(seed), options)
    ]
    print(f"Missed a target: {', '.join(missed)}" if missed else "Every target holds.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(__doc__, grid, clusters, means, limits))
