"""`ci` on runners that start empty and share nothing but a remote."""

import os
import re
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
import yaml
from servers import ADMIN, READER
from test_gate import AGENT, SETTINGS, commit, git

import evalledger
from evalledger import InputError, StoreError, ci
from evalledger.api import full_tier
from evalledger.api.commits import at_commit
from evalledger.api.remotes import Remote
from evalledger.ledger.buckets import Denied
from evalledger.ledger.sharing.files import Folder

pytestmark = pytest.mark.local_store

TASKS = 32
STOPPING = AGENT.replace('=["SPENT"]', '=["SPENT", "STOP"]').replace(
    "    if COST:",
    """    if os.path.getsize(os.environ["SPENT"]) == 10 and os.environ["STOP"]:
        os.kill(os.getpid(), int(os.environ["STOP"]))
    if COST:""",
)


@pytest.fixture
def team(project, tmp_path, monkeypatch):
    """`begin` promotes a baseline and makes a harmless edit. `fresh` is a new runner's ledger."""
    log, numbers = tmp_path / "spent", count()
    for name, value in {"SPENT": log, "MODEL_KEY": "set", "STOP": ""}.items():
        monkeypatch.setenv(name, str(value))

    def spent():
        trials = len(log.read_text())
        log.write_text("")
        return trials

    def fresh():
        return str(tmp_path / f"runner{next(numbers)}")

    def begin(remote=None):
        (tmp_path / "shared").mkdir()
        monkeypatch.setenv("EVALLEDGER_REMOTE", remote or str(tmp_path / "shared"))
        assert evalledger.baseline_promote(tools="record", ledger=fresh()).shared
        spent()
        project.edit("a.py", "Be kind.", "Be brief.")

    project.write("a.py", STOPPING)
    project.write("evalledger.toml", f"{SETTINGS}concurrency = 1\n[gate]\nmargin = 0.2")
    project.suite(TASKS)
    project.spent, project.fresh, project.begin = spent, fresh, begin
    return project


def runs_in(ledger):
    return {run.run for run in evalledger.runs(ledger=ledger)}


def test_an_empty_runner_fetches_only_what_it_needs_and_spends_nothing_twice(team):
    team.begin()
    first = ci(ledger=team.fresh())
    assert (first.decision, first.counted, first.level, team.spent()) == ("ship", True, 0.95, TASKS)
    assert ci(ledger=team.fresh()).reused
    assert not evalledger.baseline_promote(ledger=team.fresh()).ran and team.spent() == 0

    team.edit("a.py", "Be brief.", "Be quick.")
    second = ci(ledger=(ledger := team.fresh()))

    assert (second.a.run, second.b.unreplayable) == (first.b.run, 0)
    assert runs_in(ledger) == {second.a.run, second.b.run} and evalledger.verify(ledger=ledger).ok
    evalledger.baseline_set(first.a.name, "release", ledger=(other := team.fresh()))
    assert ci(ledger=ledger).since_release.run == first.a.name
    assert [b.name for b in evalledger.baseline_show(ledger=other)] == ["main", "release"]


def test_a_failure_on_another_runner_binds_the_policy_without_bringing_its_run(team, postgres):
    team.begin(postgres)
    team.edit("a.py", "PROMPT = 0", "PROMPT = 12")
    failed = ci(ledger=team.fresh())
    team.edit("a.py", "Be brief.", "Be brief. ")

    read_only = f"{postgres}%20-cdefault_transaction_read_only%3Don"
    again = ci(margin=0.9, remote=read_only, ledger=(ledger := team.fresh()))

    assert (failed.decision, again.decision, again.margin) == ("block", "block", 0.2)
    assert failed.b.run not in runs_in(ledger) and (failed.counted, again.counted) == (True, False)
    decisions = list(evalledger.log(types="gate_decided", ledger=ledger))
    assert [evalledger.show(d.id, ledger=ledger).data["decision"] for d in decisions] == [
        "block"
    ] * 2


@pytest.mark.parametrize(
    ("stop", "code", "lost"), [(signal.SIGKILL, -9, 1), (signal.SIGTERM, 130, 0)]
)
def test_a_killed_job_is_a_look_and_a_cancelled_one_hands_in_its_trials(
    team, monkeypatch, stop, code, lost
):
    team.begin()
    monkeypatch.setenv("STOP", str(int(stop)))
    team.cli("ci", "--ledger", team.fresh(), code=code)
    monkeypatch.setenv("STOP", "")
    team.spent()

    result = ci(ledger=team.fresh())

    assert (result.lost, result.level, result.b.trials) == (lost, 0.99 if lost else 0.95, TASKS)
    assert (team.spent() == TASKS) == bool(lost)


@pytest.mark.parametrize("after_a_stop", [False, True])
def test_two_jobs_racing_on_one_config_see_each_other(team, monkeypatch, after_a_stop):
    team.begin()
    if after_a_stop:
        assert ci(max_cost=0.05, ledger=team.fresh()).decision == "inconclusive"
    play, results = full_tier.play, []

    def once_the_other_has_run(*arguments):
        monkeypatch.setattr(full_tier, "play", play)
        results.append(ci(ledger=team.fresh()))
        return play(*arguments)

    monkeypatch.setattr(full_tier, "play", once_the_other_has_run)
    slow = ci(ledger=team.fresh())

    [quick] = results
    assert (quick.level, slow.level, slow.lost) == (0.99, 0.99, 0)
    assert quick.b.run != slow.b.run and quick.b.name in slow.attempts


def test_misses_are_continued_on_another_runner_and_a_lost_continuation_counts(team, monkeypatch):
    team.begin()
    team.edit("a.py", '0.01, "a"', '0, "b"')
    assert ci(ledger=team.fresh()).b.unreplayable == TASKS
    with monkeypatch.context() as patch:
        patch.setattr(Remote, "close", lambda self: None)
        evalledger.continue_run(ledger=team.fresh())

    assert evalledger.continue_run(ledger=team.fresh()).continued == TASKS

    team.spent()
    result = ci(ledger=team.fresh())
    assert (result.decision, result.lost, result.level, team.spent()) == ("ship", 1, 0.99, 0)


def test_a_fork_gates_in_its_own_ledger_and_says_that_it_went_uncounted(team, s3, monkeypatch):
    team.begin(s3)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", READER * 2)

    said = team.cli("ci", "--markdown", "comment.md")

    assert "SHIP" in said and "went uncounted" in said
    assert "uncounted" in Path("comment.md").read_text() and ci().counted is False
    assert evalledger.pull().events == 0
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreError, match="403"):
        ci()


def test_a_job_that_may_not_delete_still_counts_after_an_erasure(team, monkeypatch):
    team.begin()
    evalledger.pull(ledger=(own := team.fresh()))
    evalledger.erase("baseline:main", "t0", 0, reason="why", ledger=own)

    def refuse(*_):
        raise Denied("No.")

    monkeypatch.setattr(Folder, "delete", refuse)
    with pytest.raises(Denied, match="may hold erased bytes"):
        evalledger.push(ledger=own)
    first = ci(ledger=own)
    again = ci(ledger=team.fresh())

    assert first.counted and "may not delete" in first.notes[-1]
    assert (again.b.run, again.lost, team.spent()) == (first.b.run, 0, TASKS)


def test_a_store_that_fails_at_another_commit_is_a_failure_of_the_store(team, capfd):
    git("init")
    commit()
    team.write("broken/ledger.db", "Not a database. " * 100)

    with pytest.raises(StoreError, match=r"At commit \w+: The ledger at"):
        at_commit("HEAD", evalledger.runs, ledger=os.path.abspath("broken"))
    assert "Traceback" not in capfd.readouterr().err


def test_a_remote_that_is_not_there_is_an_error_before_or_after_the_trials(team, monkeypatch):
    team.begin()
    with pytest.raises(InputError, match=r"no folder .*unmounted"):
        ci(remote="unmounted")
    assert team.spent() == 0
    shared, play = Path(os.environ["EVALLEDGER_REMOTE"]), full_tier.play

    def as_the_share_goes(*arguments):
        if shared.is_dir():
            shutil.rmtree(shared)
        return play(*arguments)

    monkeypatch.setattr(full_tier, "play", as_the_share_goes)
    with pytest.raises(StoreError, match="no longer there"):
        ci()


def job(name, clone, values):
    """Run a job's shell steps as Actions would, but for those that install and that post."""
    workflow = yaml.safe_load((clone / ".github/workflows/evals.yml").read_text())

    def value(expression):
        return next(filter(None, map(values.get, expression[1].split(" || "))), "")

    given = workflow["env"] | workflow["jobs"][name].get("env", {})
    outputs = clone.with_suffix(".outputs")
    variables = {n: v for n, v in os.environ.items() if not n.endswith(("_KEY_ID", "ACCESS_KEY"))}
    variables |= {n: re.sub(r"\$\{\{ (.*?) \}\}", value, text) for n, text in given.items()}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables |= {"PATH": path, "GITHUB_OUTPUT": str(outputs)}
    assert variables["AWS_ACCESS_KEY_ID"] == ADMIN and not (clone / ".evalledger").exists()
    for step in workflow["jobs"][name]["steps"]:
        assert "cache" not in step.get("uses", "")
        is_due = "outputs.code" not in step.get("if", "") or "code=3" in outputs.read_text()
        if step.get("run", "").startswith("evalledger") and is_due:
            shell = ["bash", "-eo", "pipefail", "-c", step["run"]]
            if subprocess.run(shell, cwd=clone, env=variables).returncode:
                return False
    return True


def test_the_workflow_blocks_and_ships_from_runners_that_have_only_the_bucket(team, s3):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed: see .ci/programs")
    git("init", "-b", "main")
    evalledger.init(workflow=True, remote=s3)
    commit()
    assert subprocess.run(["actionlint"]).returncode == 0
    values = {
        "secrets.AWS_ACCESS_KEY_ID": ADMIN,
        "secrets.AWS_SECRET_ACCESS_KEY": ADMIN * 2,
        "github.event.pull_request.base.sha": subprocess.getoutput("git rev-parse HEAD"),
    }

    def on_a_runner(name):
        git("clone", ".", clone := Path(team.fresh()))
        return job(name, clone, values), clone / "comment.md"

    def pull_request(branch, old, new):
        git("checkout", "-b", branch, "main")
        team.edit("a.py", old, new)
        commit()
        passed, comment = on_a_runner("gate")
        return passed, re.search("evalledger: (.*)", comment.read_text())[1]

    assert on_a_runner("baseline")[0] and team.spent() == TASKS
    assert pull_request("harmful", "PROMPT = 0", "PROMPT = 20") == (False, "block")
    team.spent()
    assert pull_request("harmless", "Be kind.", "Be brief.") == (True, "ship")
    assert team.spent() == TASKS
    assert len(evalledger.pull(s3).runs) == 3 and evalledger.verify().ok


def test_init_stores_no_password_and_takes_only_a_plain_bucket_for_a_workflow(project):
    evalledger.init(remote="postgresql://ci:hunter2hunter2@127.0.0.1/evals")
    assert 'remote = "postgresql://ci@127.0.0.1/evals"' in Path("evalledger.toml").read_text()

    for remote in None, "s3://evals/${{ secrets.KEY }}":
        with pytest.raises(InputError, match="a bucket with a plain name"):
            evalledger.init(workflow=True, remote=remote)
