"""`ci`: from a working tree to a decision, spending as little as will give one."""

from dataclasses import replace
from typing import Any, get_args

import msgspec

from evalledger.api.choosing import Screening
from evalledger.api.continuing import missed_in, take_on
from evalledger.api.courts import court_for
from evalledger.api.deciding import Request, request_of
from evalledger.api.full_tier import ANYWAY, FullTier
from evalledger.api.gate_results import GateResult
from evalledger.api.judging import Judging
from evalledger.api.pinned import refusals_ahead, with_pinned
from evalledger.api.playing import for_tier, plan_run, play
from evalledger.api.remotes import Remote, ledger_and_remote
from evalledger.api.reusing import WAY_ON, is_set_up_otherwise, run_for, stored_run
from evalledger.api.settings import Location, Project
from evalledger.api.side_tiers import Checked, judge_tier
from evalledger.harness.plan import Plan
from evalledger.harness.tiers import sampled
from evalledger.ledger import baselines
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import Tier
from evalledger.ledger.runs import load_run
from evalledger.ledger.store import Ledger

_UNCOUNTED = "this attempt went uncounted: later ones will not know of it."


def _side_tier(
    store: Ledger,
    name: str,
    plan: Plan,
    judging: Judging,
    request: Request,
    remote: Remote,
    again: bool,
    progress: bool,
) -> Checked:
    earlier = stored_run(store, plan)
    if earlier and plan.on_miss != "live" and missed_in(store, earlier):
        again = again or is_set_up_otherwise(store, earlier, plan)
    run, plan = run_for(store, plan, again or plan.tier == "live")
    if not run.finished:
        remote.register(run)
        run, _, stopped = play(store, run, plan, [], progress, WAY_ON)
        if stopped:
            return Checked(decision="inconclusive", reasons=[stopped], tier=plan.tier)
    elif plan.on_miss == "live":
        take_on(store, run, plan, progress)
    setting = None if plan.tier == "smoke" else baselines.current(store, name)
    baseline = load_run(store, setting.run) if setting else None
    grader = judging.convene([run, *([baseline] if baseline else [])], None)
    return judge_tier(store, run, grader, baseline, request)


def ci(
    tier: Tier = "full",
    *,
    baseline: str | None = None,
    margin: float | None = None,
    sample: int | None = None,
    again: bool = False,
    anyway: bool = False,
    override: str | None = None,
    accept: str | None = None,
    frontier: bool = True,
    floor: float | None = None,
    audit: float | None = None,
    progress: bool = False,
    remote: Location = None,
    ledger: Location = None,
    **options: Any,
) -> GateResult | Checked:
    """Gate the working tree's agent, running only what the ledger does not hold already.

    `again` adds an attempt, and `anyway` runs a suite that cannot resolve the margin. `options` are
    those of `run`, and the rest those of `gate`. With a `remote`, earlier runs come from there and
    this one goes there.
    """
    if tier not in get_args(Tier):
        raise InputError(f"tier is {tier!r}. Give {', '.join(get_args(Tier))}.")
    project, screening = Project(), Screening(frontier, floor, audit)
    request = replace(request_of(project, margin, override, accept), binds=True)
    forced: dict[str, Any] = {"live": {"tools": "live"}, "smoke": {"tools": "replay"}}.get(tier, {})
    if tier == "smoke" and options.get("k") is None:
        forced["k"] = 1
    plan, graders = plan_run(project, **options | forced)
    if not graders:
        raise InputError("A gate needs a grader. List yours under [run] in evalledger.toml.")
    name = baseline or project.settings.baselines.main
    with ledger_and_remote(project, ledger, remote, create=True) as (store, team):
        team.fetch_baselines(*([] if tier == "smoke" else [name, request.release]))
        plan = replace(for_tier(store, plan, tier), policy=request.policy)
        if sample is not None:
            request = replace(request, suite={task.id for task in plan.tasks})
            plan = replace(plan, tasks=sampled(plan.tasks, sample, plan.seed))
        team.fetch_recordings(plan)
        team.fetch_attempts(plan, "full" if tier == "holdout" else tier)
        graders, notes = with_pinned(store, graders)
        request = replace(request, notes=tuple(notes))
        judging = Judging(store, court_for(store, plan), graders, screening, progress)
        result: GateResult | Checked
        if not (override or anyway) and (why := refusals_ahead(store, graders, plan)):
            result = Checked(decision="inconclusive", reasons=[*why, ANYWAY], tier=tier)
        elif tier != "full":
            result = _side_tier(store, name, plan, judging, request, team, again, progress)
        else:
            team.fetch_beside(name)
            full = FullTier(store, name, plan, judging, request, team, progress)
            result = full.decide(again, anyway)
    notes = [*result.notes, *team.notes, *team.refusal(_UNCOUNTED)]
    return msgspec.structs.replace(result, notes=notes, counted=team.took_it)
