import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import stdtrit

from evalledger.analysis.intervals import Estimate, Paired, mean_score, paired


def flips(better, worse, same):
    return [0] * better + [1] * (worse + same), [1] * better + [0] * worse + [1] * same


def test_seventy_of_a_hundred_has_the_textbook_se_and_the_exact_binomial_interval():
    result = mean_score([1] * 70 + [0] * 30)

    assert result.value == 0.7
    assert result.se == pytest.approx(math.sqrt(0.21 / 99))
    assert result.ci == pytest.approx((0.6002, 0.7876), abs=5e-5)


def test_equal_scores_do_not_claim_certainty():
    assert mean_score([1] * 30).ci == pytest.approx((0.025 ** (1 / 30), 1))
    assert mean_score([0] * 30).ci == pytest.approx((0, 1 - 0.025 ** (1 / 30)))
    tenths = mean_score([0.1] * 30)
    assert (tenths.value, tenths.se) == (0.1, 0)
    assert tenths.ci[0] < 0.09 and tenths.ci[1] > 0.2


def test_too_little_data_is_unknown_and_never_zero():
    assert mean_score([]) == Estimate(None, None, None)
    assert mean_score([0.5]) == Estimate(0.5, None, None)
    assert mean_score([0, 1], ["a", "a"]) == Estimate(0.5, None, None)
    assert paired([0], [1]) == Paired(1.0, None, None, 1)
    assert paired([0, 0], [1, 0], ["a", "a"]) == Paired(0.5, None, None, 2)


def test_the_clustered_se_is_cr1_and_none_stands_alone():
    scores, clusters = [1, 1, 0, 0, 1, 0], ["a", "a", "b", "b", None, None]
    cr1 = math.sqrt((1 + 1 + 0.25 + 0.25) * 4 / 3) / 6

    assert mean_score(scores, clusters).se == pytest.approx(cr1)
    assert paired([0] * 6, scores, clusters).se == pytest.approx(cr1)


@pytest.mark.parametrize(
    ("counts", "delta", "se"),
    [((11, 14, 75), -0.03, 0.0502), ((5, 43, 52), -0.38, 0.0582), ((15, 2, 33), 0.26, 0.0746)],
)
def test_real_comparisons_follow_from_their_flips(counts, delta, se):
    result = paired(*flips(*counts))

    assert (result.delta, result.se) == pytest.approx((delta, se), abs=5e-5)
    assert result.tasks == sum(counts)


def test_no_flips_leave_room_for_a_regression_not_yet_seen():
    critical = 2.009575**2 / 49

    result = paired(*flips(0, 0, 50))

    assert result.se == 0
    assert result.ci == pytest.approx((-critical / (1 + critical), critical / (1 + critical)))


@pytest.mark.parametrize("counts", [(11, 14, 75), (0, 3, 57), (1, 0, 29), (9, 1, 0)])
def test_each_bound_solves_the_score_equation_for_paired_pass_or_fail(counts):
    better, worse, _ = counts
    n = sum(counts)

    result = paired(*flips(*counts))

    for bound in result.ci:
        # The likeliest chance of a regression, given the bound, is the root of a quadratic.
        b = (2 * n - better + worse) * bound - better - worse
        regress = (math.sqrt(b * b + 8 * n * worse * bound * (1 - bound)) - b) / (4 * n)
        se = math.sqrt((2 * regress + bound * (1 - bound)) / (n - 1))
        assert abs(result.delta - bound) / se == pytest.approx(stdtrit(n - 1, 0.975))


def test_rounding_error_is_not_read_as_a_cluster_effect():
    clusters = [0] * 10 + [1] * 10 + [2] * 10

    rounded = paired([0.2] * 10 + [0.3] * 20, [0.3] * 10 + [0.4] * 20, clusters)

    assert rounded.ci == pytest.approx(paired([0] * 30, [0.1] * 30, clusters).ci)


def test_mappings_pair_by_task_id_and_arrays_give_python_floats():
    by_id = paired(
        {"a": 1, "b": 0, "c": 0.5}, {"c": 1, "a": 0, "b": 0}, {"b": "y", "c": "y", "a": "x"}
    )
    by_position = paired(np.array([1, 0, 0.5]), np.array([False, False, True]), np.array([1, 2, 2]))

    assert by_id == by_position
    assert {type(x) for x in (by_position.delta, by_position.se, *by_position.ci)} == {float}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 0], [1]), "baseline has 2 scores and candidate has 1"),
        (([], []), "no tasks"),
        (({"a": 1}, {"a": 1, "b": 0}), "Only candidate has a score for task 'b'"),
        (({"a": 1}, [1]), "Only one of baseline and candidate is a mapping"),
        (([1, math.nan], [1, 1]), r"baseline\[1\] is NaN"),
        (({"a": 1}, {"a": None}), r"candidate\['a'\] is NaN or None"),
        (([1], [70]), r"candidate\[0\] is 70.0, outside \[0, 1\]"),
        ((["pass"], [1]), "baseline is not a sequence of numbers"),
        (([[1, 0]], [[1, 1]]), "mean of each task's trials"),
        (([1, 0], [1, 0], ["a"]), "clusters has 1 entries for 2 tasks"),
        (([1], [1], {"a": "x"}), "scores have no task ids"),
        (({"a": 1}, {"a": 1}, {}), "clusters has no entry for task 'a'"),
        (([1], [1], [math.nan]), "A cluster is NaN"),
        (([1], [1], [["a"]]), "cannot be used as a label"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        paired(*arguments)


SCORE = st.sampled_from([0.0, 1 / 3, 0.5, 1.0]) | st.floats(0, 1)
ROWS = st.lists(st.tuples(SCORE, SCORE, st.sampled_from([None, *"abc"])), min_size=2, max_size=30)


@settings(deadline=None, derandomize=True, database=None)
@given(ROWS, st.randoms(use_true_random=False))
def test_intervals_are_bounded_symmetric_and_blind_to_task_order(rows, random):
    baseline, candidate, clusters = zip(*rows, strict=True)
    shuffled = list(zip(*random.sample(rows, len(rows)), strict=True))

    result, mean = paired(baseline, candidate, clusters), mean_score(baseline, clusters)

    assert paired(*shuffled) == result
    assert mean_score(shuffled[0], shuffled[2]) == mean
    assert paired(baseline, candidate, range(len(rows))) == paired(baseline, candidate)
    if result.ci is not None:
        low, high = result.ci
        assert -1 <= low <= result.delta <= high <= 1 and low < high
        assert 0 <= mean.ci[0] <= mean.value <= mean.ci[1] <= 1 and mean.ci[0] < mean.ci[1]
        swapped = Paired(-result.delta, result.se, (-high, -low), len(rows))
        assert paired(candidate, baseline, clusters) == swapped


@pytest.mark.parametrize(("tasks", "margin"), [(60, 0.05), (100, 0.03), (150, 0.02), (300, 0.02)])
def test_a_steady_loss_of_exactly_the_margin_rarely_ships(tasks, margin):
    ours = plain = 0
    for worse in range(20):
        chance = math.comb(tasks, worse) * margin**worse * (1 - margin) ** (tasks - worse)
        result = paired(*flips(0, worse, tasks - worse))
        ours += chance * (result.ci[0] > -margin)
        plain += chance * (result.delta - 1.96 * result.se > -margin)

    assert ours <= 0.025 and plain > 0.05


def test_easy_tasks_hold_the_level_and_an_unchanged_agent_can_ship():
    rng = np.random.default_rng(1)

    def compare(tasks, loss):
        chance = rng.beta(4, 0.2, tasks)
        intact = rng.random(tasks) >= loss * 4.2 / 4
        return paired(rng.binomial(8, chance) / 8, rng.binomial(8, chance * intact) / 8)

    worse = [compare(100, 0.03) for _ in range(2000)]

    assert np.mean([r.ci[0] > -0.03 for r in worse]) <= 0.035
    assert np.mean([r.delta - 1.96 * r.se > -0.03 for r in worse]) > 0.05
    assert np.mean([compare(300, 0).ci[0] > -0.02 for _ in range(200)]) > 0.85


def test_two_dominant_clusters_hold_the_level():
    rng = np.random.default_rng(2)
    clusters = np.repeat(np.arange(12), [150, 150] + [6] * 10)

    results = [
        paired(
            rng.binomial(5, 0.5, 360) / 5,
            rng.binomial(5, rng.normal(0.47, 0.08, 12)[clusters]) / 5,
            clusters.tolist(),
        )
        for _ in range(1500)
    ]

    assert np.mean([r.ci[0] > -0.03 for r in results]) <= 0.05
    assert np.mean([r.delta - 1.96 * r.se > -0.03 for r in results]) > 0.1


@pytest.mark.parametrize("rate", [0.5, 0.9, 0.99, 0.995])
def test_a_pass_rate_is_covered_even_close_to_one(rate):
    covered = 0
    for passes in range(31):
        low, high = mean_score([1] * passes + [0] * (30 - passes)).ci
        if low <= rate <= high:
            covered += math.comb(30, passes) * rate**passes * (1 - rate) ** (30 - passes)

    assert covered >= 0.95


def test_importing_the_statistics_loads_neither_numpy_nor_scipy():
    code = (
        "import sys, evalledger.analysis.intervals, evalledger.analysis.estimates;"
        "assert not {'numpy', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
