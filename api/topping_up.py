"""Running a baseline's agent on the tasks that have changed since, from the commit that it had.

As a program, this module does that work in an export of the commit.
"""

import io
import re
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evalledger.api.continuing import code_of, take_on
from evalledger.api.playing import plan_run, play
from evalledger.api.reusing import WAY_ON, config_hash_of, run_for
from evalledger.api.settings import Project
from evalledger.harness import plan as planning
from evalledger.harness.plan import Plan
from evalledger.ledger.baselines import Setting, origin_of
from evalledger.ledger.errors import InputError
from evalledger.ledger.origins import git
from evalledger.ledger.runs import load_run
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import Task
from evalledger.ledger.values import Record, dumps, loads


class _Order(Record, frozen=True):
    ledger: str
    baseline: str
    tasks: list[Task]
    to_continue: list[str]  # Run ids.
    options: dict[str, Any]


def _commits(store: Ledger, setting: Setting) -> list[str]:
    """Where the run was promoted, and where it was made, as far as this repository has them."""
    named = (origin_of(store, event).commit or "" for event in (setting.id, setting.run))
    hashes = (commit for commit in dict.fromkeys(named) if re.fullmatch("[0-9a-f]+", commit))
    return [commit for commit in hashes if git("cat-file", "-t", commit) == "commit"]


def _export(commit: str, folder: str) -> None:
    top = git("rev-parse", "--show-toplevel") or "."
    archive = subprocess.run(["git", "archive", commit], cwd=top, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="tar")
    Path(folder, ".git").mkdir()  # It marks the project's root.


def top_up(
    store: Ledger, setting: Setting, plan: Plan, tasks: list[Task], to_continue: list[str]
) -> str | None:
    """Returns why it could not be done."""
    budget, why = plan.network.budget, "its commit is not in this repository. Fetch its history."
    options = {
        "k": plan.k,
        "tools": plan.tool_mode,
        "on_miss": plan.on_miss,
        "allow_live_writes": plan.allow_live_writes,
        "concurrency": plan.concurrency,
        "max_cost": budget and max(budget.limit - budget.spent, 1e-9),
    }
    order = _Order(str(store.database.path), setting.run, tasks, to_continue, options)
    for commit in _commits(store, setting):
        with TemporaryDirectory(prefix="baseline-") as folder:
            _export(commit, folder)
            here = Path(folder, git("rev-parse", "--show-prefix") or "")
            here.mkdir(parents=True, exist_ok=True)
            answer = Path(folder, ".git", "answer")
            command = [sys.executable, "-P", "-m", __name__, str(answer)]
            subprocess.run(command, cwd=here, input=dumps(order), stdout=2, check=False)
            if not answer.is_file():
                return f"the run at commit {commit[:8]} broke: see its output above."
            spent, why = loads(answer.read_bytes(), tuple[float, str])
            if budget:
                budget.charge(spent, "")
            if not why:
                return None
    return why


def _carry_out(order: _Order, spent: list[float]) -> None:
    project = Project()
    with project.open(order.ledger) as store:
        baseline = load_run(store, order.baseline)
        agent = code_of(store, project, baseline).agent
        plan, _ = plan_run(project, order.tasks, agent, [], **order.options)
        plan = replace(plan, policy=None)
        try:
            planning.changes(store, baseline, plan)  # It recalls the files that the run read.
            if config_hash_of(store, plan) != baseline.config_hash:
                raise InputError("the agent at its commit has another config hash than its run.")
            for run_id in order.to_continue:
                take_on(store, load_run(store, run_id), plan, False)
            if order.tasks and (
                stopped := play(store, *run_for(store, plan), [], False, WAY_ON)[2]
            ):
                raise InputError(stopped)
        finally:
            spent[0] = plan.network.budget.spent if plan.network.budget else 0.0


if __name__ == "__main__":
    total, problem = [0.0], ""
    try:
        _carry_out(loads(sys.stdin.buffer.read(), _Order), total)
    except InputError as error:
        problem = str(error)
    Path(sys.argv[1]).write_bytes(dumps([total[0], problem]))
