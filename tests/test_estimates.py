from math import comb

import pytest

from evalledger.analysis.estimates import pass_at_k, pass_hat_k


def test_two_passes_in_four_trials():
    assert pass_at_k([(2, 4)]) == pytest.approx({1: 1 / 2, 2: 5 / 6, 3: 1, 4: 1})
    assert pass_hat_k([(2, 4)]) == pytest.approx({1: 1 / 2, 2: 1 / 6, 3: 0, 4: 0})


def test_the_published_airline_figures_follow_from_its_counts():
    tasks_by_passes = {0: 14, 1: 12, 2: 10, 3: 4, 4: 10}
    counts = [(passes, 4) for passes, tasks in tasks_by_passes.items() for _ in range(tasks)]

    assert pass_hat_k(counts) == pytest.approx({1: 0.42, 2: 0.2733, 3: 0.22, 4: 0.2}, abs=5e-5)
    assert pass_at_k(counts) == pytest.approx({1: 0.42, 2: 0.5667, 3: 0.66, 4: 0.72}, abs=5e-5)


@pytest.mark.parametrize("estimate", [pass_at_k, pass_hat_k])
def test_a_k_above_the_fewest_trials_is_absent(estimate):
    assert list(estimate([(1, 3), (5, 8)])) == [1, 2, 3]
    assert estimate([(1, 3), (0, 0)]) == {}
    assert estimate([]) == {}


def test_tasks_weigh_the_same_whatever_their_trials():
    assert pass_hat_k([(2, 2), (5, 10)]) == pytest.approx({1: 0.75, 2: (1 + 10 / 45) / 2})


def test_thousands_of_trials_match_exact_arithmetic():
    counts = [(3, 3000), (2990, 3000), (1500, 4000)]

    at, hat = pass_at_k(counts), pass_hat_k(counts)

    for k in (1, 10, 1000, 3000):
        assert hat[k] == pytest.approx(sum(comb(c, k) / comb(n, k) for c, n in counts) / 3)
        assert at[k] == pytest.approx(1 - sum(comb(n - c, k) / comb(n, k) for c, n in counts) / 3)


@pytest.mark.parametrize("estimate", [pass_at_k, pass_hat_k])
@pytest.mark.parametrize("bad", [(5, 4), (-1, 4), (1.5, 4), (float("nan"), 4)])
def test_impossible_counts_are_refused(estimate, bad):
    with pytest.raises(ValueError, match=r"counts\[1\].*0 <= passes <= trials"):
        estimate([(1, 4), bad])
