"""A slice of bench/gate_study.py."""

import numpy as np
import pytest
from gate_study import blocked_after, ships_with_misses, ships_within_five


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_five_attempts_gain_little_where_judging_each_alone_gains_much(rng):
    tries = [ships_within_five(rng, "steady", 1, 2000, 0.05) for _ in range(500)]

    pooled, alone = np.mean(tries, axis=0)
    assert pooled <= 0.05 < alone


def test_failures_that_turn_unreplayable_do_not_ship(rng):
    tries = [ships_with_misses(rng, "steady", 1, 300, 0.05) for _ in range(200)]

    counted, left_out = np.mean(tries, axis=0)
    assert counted <= 0.05 and left_out > 0.9


def test_a_large_loss_is_blocked_early_and_an_unchanged_agent_rarely(rng):
    assert max(blocked_after(rng, "noisy", 0.2) for _ in range(100)) <= 0.25
    assert np.isfinite([blocked_after(rng, "noisy", 0) for _ in range(1000)]).mean() <= 0.035
