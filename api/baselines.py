"""`baseline set`, `show` and `promote`."""

import inspect
import time
from pathlib import Path
from typing import Any

import msgspec

from evalledger.analysis.report import Report
from evalledger.api.attempts import is_void
from evalledger.api.choosing import grader_for
from evalledger.api.commits import at_commit, commit_named
from evalledger.api.continuing import missed_in, take_on
from evalledger.api.gating import require_finished
from evalledger.api.playing import for_tier, plan_run, play
from evalledger.api.remotes import Remote, ledger_and_remote
from evalledger.api.reporting import report_on
from evalledger.api.reusing import WAY_ON, run_for
from evalledger.api.settings import Location, Project
from evalledger.graders.grader import Grader
from evalledger.harness.plan import Plan
from evalledger.ledger import baselines
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import BaselineSet, GateDecided
from evalledger.ledger.origins import git
from evalledger.ledger.runs import Run, baseline_run, find_run, load_run, of_run, timestamp
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import name_problem


class Baseline(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    set_at: str
    set_by: str | None
    commit: str | None
    report: Report
    ran: bool = False  # No stored run would do, so one was made or finished.
    shared: bool | None = None  # Whether the remote has this setting. None with no remote.
    notes: list[str] = []


def _described(store: Ledger, setting: baselines.Setting) -> Baseline:
    run, origin = load_run(store, setting.run), baselines.origin_of(store, setting.id)
    return Baseline(
        name=setting.name,
        set_at=timestamp(setting.at),
        set_by=origin.actor,
        commit=origin.commit,
        report=report_on(store, run, grader_for(store, None, run)),
    )


def _checked(project: Project, name: str | None) -> str:
    name = project.settings.baselines.main if name is None else name
    if problem := name_problem(name):
        raise InputError(f"The baseline's name {problem}. Choose another with --name.")
    return name


def _set(store: Ledger, name: str, run: Run) -> Baseline:
    require_finished(store, run)
    if is_void(store, run):
        raise InputError(
            f"The agent crashed in every trial of run {run.name}, so it is no baseline. See why "
            f"with `evalledger report {run.name}`."
        )
    now = baselines.current(store, name)
    if now and now.at > time.time_ns() // 1000:
        raise InputError(
            f"Baseline {name} was last set at {timestamp(now.at)}, which is in the future here, so "
            "a setting now would not stand. Correct the clock that is wrong, or use another --name."
        )
    here = run.id, store.origin.commit
    if now is None or (now.run, baselines.origin_of(store, now.id).commit) != here:
        store.append(BaselineSet(run=run.id, name=name))
    return _described(store, baselines.settings_of(store, name)[-1])


def _uncommitted(plan: Plan) -> list[str]:
    """A note, if the commit that the baseline is set at does not hold its agent."""
    code = plan.config.code
    files = {*(inspect.getfile(function) for function in code.functions), *map(str, code.inputs)}
    own = sorted(file for file in files if Path(file).is_relative_to(code.root))
    if not (own and git("--literal-pathspecs", "status", "--porcelain", "--", *own)):
        return []
    return [
        "The agent has uncommitted changes, so `ci` cannot run this baseline on new tasks. Commit "
        "them and promote again, which reuses this run."
    ]


def _held_back(store: Ledger, baseline: Baseline) -> list[str]:
    """A note, if the gate's last word on this run as a candidate was to block it."""
    decided = store.in_order(of_run(baseline.report.run, GateDecided), GateDecided)
    rulings = [each.event.decision for each in decided if each.event.baseline != each.event.run]
    if rulings[-1:] != ["block"]:
        return []
    return [
        "The gate blocked this run, and later candidates will now be compared with it. To undo "
        "that: `evalledger baseline set RUN`, with the earlier run from `evalledger history`."
    ]


def _as_sent(baseline: Baseline, team: Remote, *notes: str, ran: bool = False) -> Baseline:
    if baseline.report.ungraded:
        notes += ("Once the grader is fixed, `ci` grades this baseline again without running it.",)
    sent = [*team.notes, *team.refusal("the baseline is set only in this ledger.")]
    return msgspec.structs.replace(baseline, ran=ran, shared=team.took_it, notes=[*notes, *sent])


def baseline_set(
    run: str, name: str | None = None, *, remote: Location = None, ledger: Location = None
) -> Baseline:
    """Point a baseline, by default the one that `ci` compares with, to a finished run."""
    project = Project()
    name = _checked(project, name)
    with ledger_and_remote(project, ledger, remote) as (store, team):
        team.fetch_baselines(name)
        team.fetch_run(run)
        baseline = _set(store, name, find_run(store, run))
        team.include(baseline.report.run)
        notes = _held_back(store, baseline)
    return _as_sent(baseline, team, *notes)


def baseline_show(
    name: str | None = None, *, remote: Location = None, ledger: Location = None
) -> list[Baseline]:
    """Every baseline, or one. From a remote comes that one, or else the main and the release."""
    project = Project()
    usual = project.settings.baselines
    with ledger_and_remote(project, ledger, remote) as (store, team):
        team.fetch_baselines(*([usual.main, usual.release] if name is None else [name]))
        if name is not None:
            baseline_run(store, name)
        latest = {setting.name: setting for setting in baselines.settings_of(store, name)}
        return [_described(store, latest[each]) for each in sorted(latest)]


def promote_here(**options: Any) -> bool:
    return baseline_promote(**options).ran


def _promote_at(store: Ledger, commit: str, name: str, team: Remote, **options: Any) -> bool:
    """Returns whether the agent was run."""
    now = baselines.current(store, name)
    if now and not options["again"] and baselines.origin_of(store, now.id).commit == commit:
        return False
    places = {"ledger": store.location, "remote": team.place}
    return bool(at_commit(commit, promote_here, name=name, **places, **options))


def _promote(
    store: Ledger,
    plan: Plan,
    graders: list[Grader],
    name: str,
    team: Remote,
    again: bool,
    progress: bool,
) -> bool:
    plan = for_tier(store, plan, "full")
    team.fetch_recordings(plan)
    team.fetch_attempts(plan)
    run, plan = run_for(store, plan, again)
    if ran := not run.finished:
        team.register(run)
        run, _, stopped = play(store, run, plan, graders, progress, WAY_ON)
        if stopped:
            raise InputError(stopped)
    elif plan.on_miss == "live" and missed_in(store, run):
        team.register(run)
        take_on(store, run, plan, progress)
        play(store, run, plan, graders, progress, WAY_ON)
    _set(store, name, run)
    return ran


def baseline_promote(
    name: str | None = None,
    *,
    at: str | None = None,
    again: bool = False,
    progress: bool = False,
    remote: Location = None,
    ledger: Location = None,
    **options: Any,
) -> Baseline:
    """Make the agent of the working tree, or of the git commit `at`, the baseline: by its stored
    run, or else or `again` by running it. `options` are those of `run`."""
    project = Project()
    name = _checked(project, name)
    commit = None if at is None else commit_named(at)
    if at is not None and commit is None:
        raise InputError(f"This repository has no commit {at!r}. Fetch its history.")
    planned = None if commit else plan_run(project, **options)
    with ledger_and_remote(project, ledger, remote, create=True) as (store, team):
        team.fetch_baselines(name)
        if planned:
            ran = _promote(store, *planned, name, team, again, progress)
        else:
            ran = _promote_at(store, commit or "", name, team, again=again, **options)
        baseline = _described(store, baselines.settings_of(store, name)[-1])
        team.include(baseline.report.run)
        notes = _held_back(store, baseline) + (_uncommitted(planned[0]) if planned else [])
    return _as_sent(baseline, team, *notes, ran=ran)
