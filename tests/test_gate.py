"""The gate's policy and overrides, and `ci` from a working tree to a decision."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

import evalledger
from evalledger import InputError, ci, gate

AGENT = """
import os, pathlib
from evalledger import InfrastructureError, agent, environment, grader, tool
BROKEN, COST, NOTE, PROMPT = 0, 0.01, "a", "Be kind."

@environment(isolated=True)
def world(trial):
    yield

@tool
def act(what, note):
    return what

@agent(prompt=PROMPT, environment=world, outside=["SPENT"])
def support(trial):
    with open(os.environ["SPENT"], "a") as spent:
        spent.write(".")
    if COST:
        trial.model_call("m", cost_usd=COST)
    number = int(trial.task_id[1:])
    assert os.environ["MODEL_KEY"]
    if number < int(os.environ.get("OUTAGE_TOKEN", 0)):
        raise InfrastructureError
    return "wrong" if number < BROKEN else act("right", NOTE)

def right(t):
    return t.output == "right"
"""
MISS = """
def ask_redis():
    import socket
    with socket.create_server(("127.0.0.1", 0)) as own:
        socket.create_connection(own.getsockname()).close()
"""
SETTINGS = '[run]\nsuite = "suite.jsonl"\nagent = "a.py:support"\ngraders = ["a.py:right"]\n'


def git(*arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *who, *arguments], check=True, capture_output=True)


def commit():
    git("add", "-A")
    git("commit", "-m", "Change")


@pytest.fixture
def team(project, tmp_path, monkeypatch):
    """A repository whose main has been promoted, and a working tree with a harmless edit."""
    log = tmp_path / "spent"
    monkeypatch.setenv("SPENT", str(log))
    monkeypatch.setenv("MODEL_KEY", "set")
    monkeypatch.setenv("EVALLEDGER_ACTOR", "reviewer")

    def spent():
        count = len(log.read_text())
        log.write_text("")
        return count

    def policy(text):
        project.write("evalledger.toml", f"{SETTINGS}[gate]\n{text}")

    def start(tasks=100, text="margin = 0.05"):
        project.write("a.py", AGENT)
        project.suite(tasks)
        policy(text)
        git("init")
        commit()
        evalledger.baseline_promote(tools="record")
        spent()
        project.edit("a.py", "Be kind.", "Be brief.")
        return project

    project.spent, project.policy, project.begin = spent, policy, start
    return project


def test_ci_runs_only_the_candidate_and_then_reuses_its_decision(team):
    team.begin()

    first, second = ci(), ci()

    assert (first.decision, first.post_hoc, team.spent()) == ("ship", False, 100)
    assert (second.reused, second.head) == (True, first.head)
    assert not evalledger.baseline_promote().ran and team.spent() == 0
    assert evalledger.baseline_show("main")[0].report.run == first.b.run
    assert "nothing to run" in ci().reasons[0] and team.spent() == 0


def test_a_changed_grader_rescores_both_sides_and_runs_neither(team):
    team.begin()
    before = ci()
    team.spent()
    team.edit("a.py", '== "right"', '!= "wrong"')

    after = ci()

    assert after.grader_version != before.grader_version
    assert (after.decision, after.reused, team.spent()) == ("ship", False, 0)


def test_the_baselines_own_code_is_run_on_just_the_tasks_that_changed(team):
    team.begin()
    team.edit("a.py", "BROKEN, COST, NOTE, PROMPT = 0", "BROKEN, COST, NOTE, PROMPT = 1")
    team.suite([{"id": f"t{n}", "input": f"t{n}" if n else "reworded"} for n in range(101)])

    result = ci(on_miss="live")

    assert (result.tasks, result.changed, result.regressed) == (101, [], ["t0"]), result.notes
    assert team.spent() == 101 + 2
    assert ci(on_miss="live").reused and team.spent() == 0


def test_a_changed_task_that_the_baseline_cannot_run_does_not_ship(team):
    team.begin()
    shutil.rmtree(".git")
    team.suite([{"id": f"t{n}", "expected": "x" if n == 0 else None} for n in range(100)])

    result = ci()

    assert result.decision == "inconclusive" and "not in this repository" in result.notes[-1]


def test_a_large_regression_is_blocked_within_a_quarter_of_the_trials(team):
    team.begin(500)
    team.edit("a.py", "PROMPT = 0", "PROMPT = 100")

    result = ci(k=5)

    assert result.decision == "block" and "stopped early" in result.reasons[0]
    assert team.spent() <= 2500 / 4
    assert ci(k=5).reused and team.spent() == 0
    [task, *_] = result.partings
    assert (result.partings[task].a[:4], result.partings[task].b) == ("act(", "(nothing more)")


def test_a_margin_that_the_suite_cannot_resolve_spends_nothing(team):
    team.begin(30, "margin = 0.02")

    result = ci()

    assert (result.decision, team.spent()) == ("inconclusive", 0)
    assert "ships 0% of the time" in result.reasons[0] and "margin = 0.13" in result.reasons[0]
    assert ci(anyway=True).tasks == team.spent() == 30


def test_loosening_the_policy_for_a_candidate_already_seen_takes_a_recorded_reason(team):
    team.begin()
    team.edit("a.py", "PROMPT = 0", "PROMPT = 2")
    assert ci().decision == "inconclusive"
    team.policy("margin = 0.1")

    refused, allowed, later = ci(), ci(override="A refactor."), gate("baseline:main", "latest")

    assert (refused.decision, refused.margin) == ("inconclusive", 0.05)
    assert "margin went from 0.05 to 0.1" in refused.notes[-2]
    assert (allowed.decision, allowed.post_hoc, later.decision) == ("ship", True, "ship")
    assert [(o.by, o.reason) for o in later.overrides] == [("reviewer", "A refactor.")]
    assert gate("baseline:main", "latest", margin=0.2).margin == 0.05


def test_a_change_that_ships_only_by_its_own_looser_policy_is_named_as_that(team):
    team.begin()
    team.edit("a.py", "PROMPT = 0", "PROMPT = 25")
    team.policy("margin = 0.5")

    result = ci()

    assert result.decision == "ship"
    assert "baseline's policy it would be block: margin went from 0.05 to 0.5" in result.reasons[-1]


def test_promoting_a_blocked_run_says_so(team):
    team.begin()
    assert ci().decision == "ship" and "blocked" not in str(evalledger.baseline_promote().notes)
    team.edit("a.py", "PROMPT = 0", "PROMPT = 12")
    assert ci().decision == "block"

    assert "The gate blocked this run" in evalledger.baseline_promote().notes[0]


def test_a_person_can_accept_an_inconclusive_result_but_not_a_block(team):
    team.begin()
    team.edit("a.py", "PROMPT = 0", "PROMPT = 2")
    with pytest.raises(InputError, match="needs a reason"):
        ci(accept=" ")

    accepted, again = ci(accept="Urgent."), ci()
    team.edit("a.py", "PROMPT = 2", "PROMPT = 30")

    assert accepted.decision == again.decision == "ship" and again.overrides[0].reason == "Urgent."
    assert ci(accept="Urgent.").decision == "block"


@pytest.mark.parametrize("edited", [True, False])
def test_dropping_tasks_or_hiding_them_in_the_holdout_takes_an_override(team, edited):
    team.begin()
    if not edited:
        git("checkout", "a.py")
    team.suite([{"id": f"t{n}", "tags": ["holdout"] * (n == 1)} for n in range(1, 100)])

    assert "drops 2 tasks" in ci().reasons[0]
    assert ci(override="Retired.").decision == "ship"


@pytest.mark.parametrize(
    ("rule", "cost", "decision"),
    [
        ("max_cost_usd = 0.015", "0.02", "block"),
        ("max_cost_increase = 0.5", "0.02", "block"),
        ("max_cost_increase = 1", "0.02", "ship"),
        ("max_cost_usd = 100", "None", "inconclusive"),
        ("max_latency_ms = 0", "0.01", "block"),
        ("must_improve = true", "0.01", "inconclusive"),
    ],
)
def test_budgets_are_hard_rules_and_an_unknown_cost_passes_none(team, rule, cost, decision):
    team.begin(text=f"margin = 0.05\n{rule}")
    team.edit("a.py", "0, 0.01,", f"0, {cost},")

    assert ci().decision == decision


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("margin = 16", "0.02 is 2 points"),
        ("margn = 0.1", "mean `margin`"),
        ("k = 3", "another table"),
    ],
)
def test_a_slip_in_the_policy_gets_a_hint(team, line, hint):
    team.policy(line)

    with pytest.raises(InputError, match=hint):
        ci()


def test_limits_on_missing_trials_hold_even_where_the_margin_would(project):
    project.table("a", {f"t{n}": [1] for n in range(1000)})
    project.table("b", {f"t{n}": ["errored" if n < 5 else 1] for n in range(1000)})
    assert gate("a", "b").decision == "ship"

    project.write("evalledger.toml", "[gate]\nmax_errored = 0.001")

    assert "0.5% of the trials are errored" in gate("a", "b").reasons[0]


def test_a_flaky_critical_task_blocks_once_it_fails_beyond_luck(project):
    project.suite([{"id": f"t{n}", "critical": n == 0} for n in range(20)])

    def run(name, failures):
        project.run(lambda t: t.task_id != "t0" or t.index >= failures, passed, k=10, name=name)

    def passed(t):
        return t.output

    run("main", 1), run("unlucky", 3), run("broken", 9)

    assert gate("main", "unlucky", margin=0.5).decision == "ship"
    assert "less often than luck explains: t0" in gate("main", "broken", margin=0.5).reasons[0]
    project.write("evalledger.toml", "[gate]\nmargin = 0.5\nmin_critical_pass_hat_k = 0.5")
    assert "critical pass^10 is 0.0%" in gate("main", "unlucky").reasons[0]


def test_a_new_attempt_adds_to_the_old_and_must_clear_a_wider_interval(team):
    team.begin()
    ci()

    result = ci(again=True)

    assert (result.b.trials, result.level, len(result.attempts)) == (200, 0.99, 2)
    assert result.decision == "inconclusive" and "99% interval" in result.reasons[0]


def test_the_baseline_pools_every_run_of_its_config(team):
    team.begin()
    git("stash")
    evalledger.run(k=2)
    git("stash", "pop")

    assert ci().a.trials == 300


def test_misses_count_until_they_are_continued_or_a_declaration_removes_them(team):
    team.begin()
    team.edit("a.py", '0.01, "a"', '0.01, "b"')
    missed, once_more = ci(), ci(again=True)
    assert "evalledger continue" in missed.reasons[-1] and once_more.b.unreplayable == 200
    assert "trial.model_call" in missed.notes[-1] and "--on-miss live" in missed.notes[-1]
    assert team.cli("continue", code=3).count("cannot be continued") == 1

    team.edit("a.py", "@tool\n", '@tool(ignore=["note"])\n')
    declared = ci()

    assert (declared.decision, declared.b.trials, declared.level) == ("ship", 100, 0.95)


def test_misses_that_leave_only_the_failures_in_sight_do_not_block(team):
    team.begin()
    team.edit("a.py", '= 0, 0.01, "a"', '= 2, 0.01, "b"')

    result = ci()

    assert (result.delta, result.decision) == (-1, "inconclusive")


def test_a_decision_that_hangs_on_corrections_says_so(team):
    team.begin()
    team.edit("a.py", "PROMPT = 0", "PROMPT = 1")
    assert ci().decision == "inconclusive"

    team.cli("correct", "latest", "t0", "--pass", "--reason", "It was right.")

    assert ci().decision == "ship" and "it would be inconclusive" in ci().reasons[1]


def test_a_run_without_its_key_is_no_baseline_and_counts_against_nobody(team, monkeypatch):
    team.begin()
    monkeypatch.delenv("MODEL_KEY")
    crashed = ci()
    with pytest.raises(InputError, match="crashed in every trial"):
        evalledger.baseline_promote(at="HEAD", again=True)

    monkeypatch.setenv("MODEL_KEY", "set")
    mended = ci()

    assert crashed.decision == "block" and "crashed in every trial" in crashed.reasons[-1]
    assert (mended.decision, mended.a.trials, mended.b.trials) == ("ship", 100, 100)


def test_after_an_outage_only_the_errored_trials_of_either_side_are_run(team, monkeypatch):
    monkeypatch.setenv("OUTAGE_TOKEN", "20")
    team.begin()
    during = ci(retries=0, anyway=True, on_miss="live")
    monkeypatch.delenv("OUTAGE_TOKEN")
    team.spent()

    after = ci(on_miss="live")

    assert (during.decision, during.a.errored, during.b.errored) == ("inconclusive", 20, 20)
    assert (after.decision, after.level, team.spent()) == ("ship", 0.95, 40)
    assert (after.a.trials, after.b.trials) == (100, 100) and evalledger.verify().ok


def test_an_edit_to_the_suite_runs_only_what_is_new_and_is_no_new_attempt(team):
    team.begin()
    ci()
    team.spent()
    team.suite([{"id": f"t{n}", "tags": ["new"]} for n in range(101)])

    result = ci(on_miss="live")

    assert (result.tasks, result.b.trials, result.level, team.spent()) == (101, 101, 0.95, 2)


def test_a_miss_that_persists_buys_no_fresh_start(team):
    team.begin()
    team.edit("a.py", '    return "wrong"', '    number or ask_redis()\n    return "wrong"')
    team.write("a.py", (team.folder / "a.py").read_text() + MISS)
    ci()

    assert ci(again=True, on_miss="live").b.trials == 200


def test_a_trivial_edit_does_not_shed_the_policy_or_the_graders_that_blocked(team):
    team.begin()
    team.write("b.py", "from evalledger import grader\nlenient = grader(lambda t: True)")
    team.edit("a.py", "PROMPT = 0", "PROMPT = 20")
    assert ci().decision == "block"
    team.edit("a.py", "Be brief.", "Be brief. ")

    assert ci(margin=0.5).decision == "block"
    assert "dropped or loosened" in ci(graders="b.py:lenient").reasons[0]
    assert ci(graders="b.py:lenient", override="It was wrong.").decision == "ship"


def test_a_revert_is_not_held_to_its_time_as_main(team):
    team.begin()
    evalledger.baseline_promote(at="HEAD", again=True)
    evalledger.baseline_promote()
    git("checkout", "a.py")

    result = ci(margin=0.06)

    assert (result.decision, result.level, result.margin) == ("ship", 0.95, 0.06)


def test_a_baseline_that_lags_behind_main_is_brought_up_to_its_commit(team):
    team.begin()
    commit()
    team.edit("a.py", "Be brief.", "Be terse.")

    first, second = (evalledger.baseline_promote(at="HEAD") for _ in range(2))

    assert (first.ran, second.ran, team.spent()) == (True, False, 100)
    assert ci().a.run == first.report.run


def test_a_broken_grader_does_not_ship_though_there_is_nothing_to_run(team):
    team.begin()
    git("checkout", "a.py")
    team.edit("a.py", "t.output", "t.outptu")

    result = ci()

    assert "cannot be graded" in result.reasons[0] and "takes the base" not in str(result.notes)
    assert ci(accept="It will be mended.").decision == "ship"


def test_the_change_since_a_release_shows_losses_that_each_shipped(team):
    team.begin(400)
    evalledger.baseline_set("baseline:main", "release")
    for before, after in ((0, 8), (8, 16)):
        team.edit("a.py", f"PROMPT = {before},", f"PROMPT = {after},")
        result = ci()
        assert (result.decision, result.delta) == ("ship", pytest.approx(-0.02))
        evalledger.baseline_promote()

    assert result.since_release.change.delta == pytest.approx(-0.04)


def test_a_sample_is_stratified_and_says_what_it_can_detect(team):
    team.begin([{"id": f"t{n}", "tags": ["rare"] * (n % 10 == 0)} for n in range(200)])

    first, second = ci(sample=40), ci(sample=40, seed=1)

    ran = {trial.task_id for trial in evalledger.show(first.b.run).trials}
    assert (first.tasks, first.dropped, sum(task.endswith("0") for task in ran)) == (40, [], 4)
    assert "from 200 tasks" in first.notes[-1] and "points or more" in first.notes[-1]
    full = ci()
    assert 40 < second.tasks <= 80 and (first.level, full.level) == (0.99, 0.95)
    assert full.b.trials == team.spent() < 240


TAGGED = [
    {"id": f"t{n}", "tags": ["smoke"] * (n < 3) + ["holdout"] * (n >= 100)} for n in range(130)
]


def test_any_failure_blocks_the_smoke_tier_whose_runs_are_no_attempts(team):
    team.begin(TAGGED)
    assert (ci("smoke").decision, team.spent(), ci().level) == ("ship", 3, 0.95)

    team.edit("a.py", "PROMPT = 0", "PROMPT = 1")

    assert (ci("smoke").decision, list(ci("smoke").failures)) == ("block", ["t0"])
    evalledger.view([*evalledger.log(types="gate_decided")][-1].id, export="out")
    assert "<h1>Task t0</h1>" in Path("out/trial-1.html").read_text()


def test_the_holdout_blocks_an_agent_that_is_tuned_to_the_suite_and_names_no_task(team):
    team.begin(TAGGED)
    team.edit("a.py", "number < BROKEN", "number > 110")
    evalledger.baseline_promote()

    said = team.cli("ci", "--tier", "holdout", "--on-miss", "live", code=1)

    assert "tuned to the suite" in said and "t11" not in said


def test_the_live_tier_blocks_on_a_changed_answer(team, monkeypatch):
    team.begin(20)
    team.edit("a.py", "return what", "return what + os.environ['ENDING']")
    monkeypatch.setenv("ENDING", "")
    evalledger.baseline_promote(tools="record")
    assert ci("live").decision == "ship"

    monkeypatch.setenv("ENDING", "!")

    assert "20 recorded answers changed" in ci("live").reasons[0]
    evalledger.view([*evalledger.log(types="gate_decided")][-1].id, export="out")
    assert Path("out/index.html").read_text().count("and is now") == 20


HOSTILE = "`x` | <b>@all</b> [a](http://a)\n```\x00\ud800"


def test_hostile_text_stays_text_in_the_comment_and_in_junit(project):
    def judge(t):
        return evalledger.Verdict(passed=t.output == "ok", reason=HOSTILE)

    project.suite([{"id": f"<b>`t{n}`|"} for n in range(30)])
    project.run(lambda trial: "ok", judge, name="a")
    project.run(lambda trial: HOSTILE, judge, name="b")

    project.cli("gate", "a", "b", "--junit", "out/r.xml", "--markdown", "c.md", code=1)

    cases = ElementTree.parse("out/r.xml").findall(".//testcase/failure")
    assert len(cases) == 31 and "@all" in cases[1].text
    from markdown_it import MarkdownIt

    page = MarkdownIt("commonmark").enable("table").render(Path("c.md").read_text())
    assert "&lt;b&gt;@all" in page and "<b>" not in page and "<a " not in page
    assert page.count("<td>") == 4 * 3 + 3 + 10 * 5


def test_the_pytest_fixture_fails_a_test_unless_the_gate_ships(team):
    team.begin(TAGGED)
    team.edit("a.py", "PROMPT = 0", "PROMPT = 1")
    team.write("test_it.py", "def test_it(evalledger_gate):\n    evalledger_gate(margin=0.1)")

    def pytest_with(*options):
        unused = [f"-pno:{plugin}" for plugin in ("hypothesispytest", "langsmith_plugin", "faker")]
        command = [sys.executable, "-m", "pytest", "-q", *unused, *options]
        return subprocess.run(command, capture_output=True, text=True)

    assert pytest_with().returncode == 0
    assert "Must-pass tasks failed: t0" in pytest_with("--evalledger-tier", "smoke").stdout


def test_the_workflow_passes_actionlint_in_a_subfolder_of_a_repository(project):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed: see .ci/programs")
    git("init")
    evalledger.init("evals")

    assert evalledger.init("evals", workflow=True).files == ["../.github/workflows/evals.yml"]

    assert subprocess.run(["actionlint"]).returncode == 0
    assert "evals/.evalledger" in Path(".github/workflows/evals.yml").read_text()


def job(name, outputs):
    """Run a job's own evalledger steps as Actions would. Returns whether it passed."""
    steps = yaml.safe_load(Path(".github/workflows/evals.yml").read_text())["jobs"][name]["steps"]
    outputs.write_text("")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "GITHUB_OUTPUT": str(outputs), "BASE": "main"}
    for step in steps:
        is_due = "outputs.code" not in step.get("if", "") or "code=3" in outputs.read_text()
        if step.get("run", "").startswith("evalledger") and is_due:
            shell = ["bash", "-eo", "pipefail", "-c", step["run"]]
            if subprocess.run(shell, env=variables).returncode:
                return False
    return True


def test_the_workflows_commands_take_a_project_from_its_first_baseline_through_a_miss(
    project, tmp_path
):
    def passes(name):
        return job(name, tmp_path / "outputs")

    def pull_request(branch, old, new):
        git("checkout", "-b", branch, "main")
        project.edit("support.py", old, new)
        commit()
        return passes("gate"), Path("comment.md").read_text()

    git("init", "-b", "main")
    project.write(".gitignore", "comment.md\ngate.xml")
    proposal = project.cli("init", "--workflow", "--json")["proposal"]
    commit()
    assert passes("baseline") and proposal["ships"] >= 0.8
    [first] = evalledger.baseline_show()
    assert (first.report.tasks, first.report.trials) == (150, proposal["trials"])

    passed, comment = pull_request("harmless", "Be brief.", "Be brief and kind.")
    assert passed and passes("smoke") and "evalledger: ship" in comment
    passed, comment = pull_request("harmful", "RETURN_DAYS = 60", "RETURN_DAYS = 30")
    assert not passed and "evalledger: block" in comment and "refund(" in comment

    git("checkout", "main")
    git("merge", "harmless")
    runs = len(evalledger.runs())
    assert passes("baseline") and len(evalledger.runs()) == runs
    assert evalledger.baseline_show()[0].report.config_hash != first.report.config_hash

    passed, comment = pull_request("new", 'order["amount"], note', 'order["amount"] - 1, note')
    decisions = [entry.data["decision"] for entry in evalledger.log("latest", types="gate")]
    assert passed and decisions == ["inconclusive", "ship"]
    assert evalledger.report("latest").went_live > 100
    git("checkout", "main")
    assert passes("weekly") and evalledger.verify().ok


def test_a_flip_gives_its_reason_though_its_trial_is_of_an_earlier_attempt(project):
    def said(t):
        return evalledger.Verdict(t.output < 2, f"It drew {t.output}.")

    def draw(trial):
        return random.Random(trial.seed).randrange(3)

    project.suite(20)
    project.run(lambda trial: 0, said, name="main")
    for seed in (1, 2):
        project.run(draw, said, seed=seed)

    regressed = gate("main", "latest").flips.regressed

    assert len(regressed) > len(evalledger.flips("main", "latest").regressed)
    assert {flip.reason for flip in regressed} == {"It drew 2."}
