"""Sizing a suite, the gate's proposed settings, the variance split, tags, and luck in flips."""

import json
from itertools import combinations, product
from math import prod

import msgspec
import numpy as np
import pytest
from pytest import approx

import evalledger
from evalledger import InputError, paired, power, simulate
from evalledger.analysis.flips import flip_chance, p_value
from evalledger.analysis.intervals import mean_score
from evalledger.analysis.power import (
    detectable,
    margin_for,
    propose,
    ship_chance,
    stated_profile,
)
from evalledger.analysis.variance import split_of

NOISY = stated_profile(0.7, 150)


def noisy_table(project, name, tasks=60, k=4, seed=0, **columns):
    chances = np.random.default_rng(0).beta(1.4, 0.6, tasks)
    passes = np.random.default_rng(seed + 1).random((tasks, k)) < chances[:, None]
    project.table(name, {f"t{n}": row for n, row in enumerate((passes * 1).tolist())}, **columns)


def test_a_stricter_level_widens_the_interval():
    scores = [0] * 11 + [1] * 89, [1] * 86 + [0] * 14, [n % 12 for n in range(100)]
    usual, strict = paired(*scores), paired(*scores, level=0.996)

    assert strict.ci[0] < usual.ci[0] < usual.ci[1] < strict.ci[1] and strict.se == usual.se
    with pytest.raises(ValueError, match="level is 95"):
        paired(*scores, level=95)


def test_the_textbook_figures(project):
    command = ["power", "--pass-rate", 0.7, "--effect", 0.04, "-k", 1, "--unpaired", "--json"]

    assert project.cli(*command)["tasks_needed"] == 1974
    assert power(pass_rate=0.7, effect=0.04, k=5, unpaired=True).tasks_needed == 922
    assert power(variance_diff=1 / 9, effect=0.03).tasks_needed == 969
    assert power(pass_rate=0.7, tasks=100).se == approx(0.046, abs=5e-4)
    assert mean_score([1] * 70 + [0] * 30).se == approx(0.046, abs=5e-4)
    assert not project.store.exists()


@pytest.mark.parametrize(
    ("k", "unpaired", "effect"), list(product((1, 5), (False, True), (0.04, -0.05)))
)
def test_simulation_confirms_the_tasks_needed(k, unpaired, effect):
    design = {"pass_rate": 0.7, "effect": effect, "k": k, "unpaired": unpaired}
    tasks = power(**design).tasks_needed
    plan = power(**design, tasks=tasks) if unpaired else None

    assert simulate(**design, tasks=tasks, seed=1).clears_zero == approx(0.8, abs=0.04)
    if plan:
        found = plan.detectable_gain if effect > 0 else plan.detectable_loss
        assert found == approx(abs(effect), rel=2e-3)


def test_a_small_suite_often_picks_the_winner_and_seldom_proves_it():
    design = {"pass_rate": 0.7, "tasks": 100, "unpaired": True}
    result = simulate(**design, effect=0.04)

    assert (result.b_wins, result.clears_zero) == approx((0.7, 0.1), abs=0.03)
    assert result == simulate(**design, effect=0.04) != simulate(**design, effect=0.04, seed=1)
    assert simulate(**design).clears_zero < 0.06


@pytest.mark.parametrize("clusters", [None, tuple(str(n % 8) for n in range(150))])
def test_the_ship_chance_is_that_of_suites_drawn_trial_by_trial(clusters):
    rng, ships = np.random.default_rng(0), []
    for _ in range(600):
        kept = rng.beta(1.4, 0.6, 150) * 0.98
        old, new = rng.binomial(7, kept + 0.02) / 7, rng.binomial(3, kept) / 3
        ships.append(paired(old, new, clusters).ci[0] > -0.08)
    profile = msgspec.structs.replace(NOISY, clusters=clusters, miss_rate=0.02)

    assert ship_chance(profile, 0.08, 3, baseline_k=7) == approx(np.mean(ships), abs=0.05)


def test_what_150_noisy_tasks_can_resolve():
    assert [ship_chance(NOISY, m, 3) for m in (0.02, 0.08)] == approx([0.10, 0.86], abs=0.03)
    assert ship_chance(stated_profile(0.7, 150, miss_rate=0.1), 0.08, 3) < 0.05
    assert ship_chance(NOISY, margin_for(NOISY, 3), 3) == approx(0.8, abs=0.01)
    shown = simulate(pass_rate=0.7, tasks=150, k=3, effect=-detectable(NOISY, 3), seed=1)
    assert shown.below_zero == approx(0.8, abs=0.03)


def test_two_points_need_192_tasks_even_where_nothing_flips():
    def interval(tasks, clusters=None):
        return evalledger.paired([0.0] * tasks, [0.0] * tasks, clusters).ci

    assert interval(192)[0] > -0.02 > interval(191)[0] > interval(191, [*"ab" * 95, "c"])[0]
    assert interval(1) is interval(5, ["a"] * 5) is None


def test_the_proposal_counts_misses_and_says_what_removing_them_buys():
    proposal = propose(stated_profile(0.7, 150, miss_rate=0.1, cost_usd=0.02))

    assert [option.k for option in proposal.options] == [1, 2, 3, 5, 8]
    assert all(option.ships >= 0.8 for option in proposal.options)
    assert (proposal.k, proposal.trials, proposal.cost_usd) == (5, 750, approx(15))
    assert proposal.margin > 0.15 and proposal.margin_without_misses == propose(NOISY).margin
    assert "assumes" in proposal.notes[0] and "continue" in proposal.notes[1]
    steady = propose(stated_profile(0.8, 150, difficulty_share=1))
    assert (steady.k, steady.margin, steady.cost_usd) == (1, 0.03, None)


def test_power_reads_one_run_or_two(project):
    noisy_table(project, "a")
    noisy_table(project, "b", seed=1)

    one, two = power("a", effect=0.05), power(["a", "b"], effect=0.05)
    text = project.cli("power", "a")

    assert (one.k, one.tasks, one.se) == (4, 60, approx(evalledger.report("a").se))
    assert two.detectable_loss == approx(2.8016 * evalledger.compare("a", "b").se, rel=1e-3)
    assert f"margin = {one.proposal.margin:g}" in text and "assumes" not in text
    assert "B wins" in project.cli("simulate", "a", "--effect", 0.05)
    assert "do not vary" in power(["a", "a"]).notes[0]


def test_a_plan_survives_runs_that_say_little(project):
    project.table("perfect", {"a": [1, "errored"], "b": [1, 1]})
    project.table("lone", {"a": [0.5]})
    project.table("broken", {"a": ["errored"], "b": ["errored"]})

    assert power("perfect").proposal.margin == power("lone").proposal.margin == 1
    with pytest.raises(InputError, match="no score"):
        power("broken")


def test_dear_tasks_move_a_budget_to_trials():
    free, dear = (power(pass_rate=0.7, budget=3000, task_cost=cost).budget for cost in (0, 20))
    dollars = power(pass_rate=0.7, budget_usd=150, trial_cost=0.05, task_cost=1).budget

    assert (free[0].k, free[0].tasks) == (1, 3000)
    assert dear[0].k > 5 and all(way.spent <= 3000 for way in dear)
    assert (dollars[0].k, dollars[0].tasks) == (dear[0].k, dear[0].tasks)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pass_rate": 70}, "0.7 is 70%"),
        ({"pass_rate": float("nan")}, "--pass-rate is nan"),
        ({"pass_rate": None}, "Give a RUN"),
        ({"effect": 4}, "0.04 is a gain"),
        ({"effect": 0.4}, "110"),
        ({"tasks": 10**12}, "1,000,000"),
        ({"k": 0}, "-k is 0"),
        ({"k": 2.5}, "whole number"),
    ],
)
def test_bad_numbers_are_refused(change, message):
    for command in (power, simulate):
        with pytest.raises(InputError, match=message):
            command(**{"pass_rate": 0.7, "effect": 0.04, "tasks": 100} | change)


def test_the_split_recovers_a_known_share_and_is_unknown_from_single_trials():
    rng = np.random.default_rng(0)
    trials = [(rng.random(2 + n % 3) < p).tolist() for n, p in enumerate(rng.random(4000))]

    assert split_of(trials).difficulty_share == approx(1 / 3, abs=0.03)
    assert split_of([[1], [0]]) is None
    assert split_of([[1, 1], [1, 1]]).difficulty_share is None


def test_clustered_errors_agree_with_statsmodels():
    from statsmodels.regression.linear_model import OLS

    rng = np.random.default_rng(0)
    clusters, (old, new) = rng.geometric(0.2, 200), rng.random((2, 200))

    for values, ours in (old, mean_score(old, clusters)), (new - old, paired(old, new, clusters)):
        fit = OLS(values, np.ones(200)).fit(cov_type="cluster", cov_kwds={"groups": clusters})
        assert ours.se == approx(fit.bse[0])


def test_clustered_errors_of_real_runs(project, shared_data):
    evalledger.import_run(shared_data / "tau-bench-airline", "airline", cluster_by="user_id")
    for name, pattern in ("a", "tool-calling-none*"), ("b", "*preconditions*"):
        [file] = (shared_data / "tau-bench-retail-versions").glob(pattern)
        evalledger.import_run(file, name, cluster_by="user_id")

    assert evalledger.report("airline").se == approx(0.0521, abs=5e-5)
    assert evalledger.compare("a", "b").se == approx(0.0479, abs=5e-5)


def test_tags_and_tasks_have_their_own_figures(project):
    tags = [["refund"], ["refund", "vip"], []]
    project.suite([{"id": f"t{n}", "tags": tags[n % 3], "expected": "ok"} for n in range(30)])
    project.run(lambda trial: "ok", evalledger.output_matches, name="a", k=2)

    def agent(trial):
        return "no" if int(trial.task_id[1:]) % 3 == 1 else "ok"

    project.run(agent, evalledger.output_matches, name="b", k=2)

    report = evalledger.report("b", by_tag=True, tasks=True)
    changes = evalledger.compare("a", "b", by_tag=True).by_tag

    rates = [(t.tag, t.tasks, t.trials, t.pass_rate) for t in report.by_tag]
    assert rates == [("refund", 20, 40, 0.5), ("vip", 10, 20, 0), (None, 10, 20, 1)]
    assert [(t.task_id, t.mean) for t in report.by_task[:3]] == [("t0", 1), ("t1", 0), ("t2", 1)]
    assert [(t.delta, t.ci[1] < 0) for t in changes] == [(-0.5, True), (-1, True), (0, False)]
    assert "false alarms" in project.cli("compare", "a", "b", "--by-tag")
    text = project.cli("report", "b", "--by-tag", "--tasks")
    assert "(no tag)" in text and "t29" in text and "100% task difficulty" in text


def test_the_test_of_one_task_is_exact():
    before, after = [0.9, 0.8, 0.35], [0.1, 0.4, 0.3, 0.2]
    pool = before + after
    gaps = [abs(np.mean(hand) - np.mean(pool)) for hand in combinations(pool, 3)]

    assert p_value(before, after) == approx(np.mean(np.array(gaps) >= gaps[0] - 1e-9))
    assert p_value([1] * 4, [0] * 4) == approx(2 / 70)
    assert p_value([1], [0]) == 1
    assert 0 < p_value(np.linspace(0.6, 1, 20), np.linspace(0, 0.4, 20)) < 1e-3


@pytest.mark.parametrize(("old", "new"), [(2, 1), (2, 2), (3, 3), (4, 2)])
def test_the_luck_figure_is_unbiased(old, new):
    expected = real = 0
    for trials in product((0, 1), repeat=old + new):
        chance = prod(0.7 if passed else 0.3 for passed in trials)
        expected += chance * flip_chance(trials[:old], trials[old:])
        real += chance * (sum(trials[:old]) * new != sum(trials[old:]) * old)

    assert expected == approx(real)


def test_flips_rank_by_evidence_and_a_clean_break_is_not_luck(project):
    project.table("a", {"lone": [1], "clear": [1] * 6, "broken": [1] * 3, "up": [0] * 3})
    project.table("b", {"lone": [0], "clear": [1] + [0] * 5, "broken": [0] * 3, "up": [1] * 3})
    project.table("steady", {"broken": [1] * 3, "up": [1] * 3})

    flips = evalledger.flips("a", "b")

    assert [flip.task_id for flip in flips.regressed] == ["clear", "broken", "lone"]
    assert flips.regressed[0].trial_a == project.trials("a", "clear")[0].id
    assert flips.regressed[0].trial_b == project.trials("b", "clear")[1].id
    assert evalledger.compare("a", "steady").luck_flips == 0


def test_single_trials_take_their_luck_from_other_runs_of_the_config(project):
    def coin(trial):
        return "ok" if trial.seed % 2 else "no"

    project.suite(40, expected="ok")
    project.run(coin, evalledger.output_matches, name="a")
    project.run(lambda trial: "ok", evalledger.output_matches, name="b")
    assert evalledger.flips("a", "b").luck_flips is None

    project.run(coin, evalledger.output_matches, name="again", k=3, seed=1)

    assert evalledger.flips("a", "b").luck_flips == evalledger.compare("a", "b").luck_flips
    assert evalledger.compare("a", "b").luck_flips == approx(20, abs=4)


def test_a_real_agent_against_itself_is_called_luck(project, shared_data):
    trials = json.loads((shared_data / "tau-bench-airline/gpt-4o-airline.json").read_text())
    rewards = {(trial["task_id"], trial["trial"]): trial["reward"] for trial in trials}
    for name in ("0", "1", "01", "23"):
        project.table(f"r{name}", {t: [rewards[t, int(n)] for n in name] for t in range(50)})

    single, double = evalledger.flips("r0", "r1"), evalledger.flips("r01", "r23")

    assert single.luck_flips is None
    assert "10 fixed against 9 regressed is within luck" in project.cli("compare", "r0", "r1")
    assert (len(double.fixed), len(double.regressed)) == (7, 10)
    assert double.luck_flips == approx(17, abs=7) and "may all be luck" in double.luck
