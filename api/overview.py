"""Every run with its figures, as the viewer lists them."""

import msgspec

from evalledger.analysis.report import Report
from evalledger.api.browsing import RunInfo, describe_run
from evalledger.api.reporting import summary_of
from evalledger.ledger import baselines, tables
from evalledger.ledger.events import GateDecided
from evalledger.ledger.runs import NOT_SAMPLED, Run, select_runs, suite_of, timestamp
from evalledger.ledger.store import Ledger, per_run
from evalledger.ledger.verdicts import own_grader, scores_of


class Decided(msgspec.Struct, frozen=True):
    id: str
    at: str
    baseline: str  # A run's id.
    tier: str
    decision: str


class Listed(msgspec.Struct, frozen=True):
    info: RunInfo
    report: Report
    decisions: list[Decided]  # Newest first.
    baselines: list[str] = []  # Those that point to it.
    against: RunInfo | None = None  # The run that it is most likely to be compared with.


def decisions_on(store: Ledger, run_id: str) -> list[Decided]:
    stored = store.in_order(tables.events.c.run == run_id, GateDecided)
    return [
        Decided(name, timestamp(at), event.baseline, event.tier, event.decision)
        for at, name, _, event in reversed(stored)
    ]


@per_run
def listed(store: Ledger, run: Run) -> Listed:
    report = summary_of(store, scores_of(store, run, own_grader(store, run)))
    return Listed(describe_run(store, run), report, decisions_on(store, run.id))


@per_run
def _task_ids(store: Ledger, run: Run) -> frozenset[str]:
    return frozenset(suite_of(store, run))


def overview(store: Ledger) -> list[Listed]:
    """Newest first, less drift's samples.

    A run is set against its gate's baseline; or else the main baseline or the
    run before it, if that had its suite; or else the last with its task ids."""
    pointing: dict[str, list[str]] = {}
    for name, run_id in {each.name: each.run for each in baselines.settings_of(store)}.items():
        pointing.setdefault(run_id, []).append(name)
    found: dict[str, Listed] = {}
    latest: dict[object, RunInfo] = {}
    main: dict[object, RunInfo] = {}
    for run in reversed([*select_runs(store, NOT_SAMPLED)]):
        own = listed(store, run)
        gated = (found[d.baseline].info for d in own.decisions if d.baseline in found)
        keys = run.started.suite_version, _task_ids(store, run)
        against = (
            next(gated, None)
            or main.get(keys[0])
            or next(filter(None, map(latest.get, keys)), None)
        )
        found[run.id] = msgspec.structs.replace(
            own, baselines=pointing.get(run.id, []), against=against
        )
        main |= {keys[0]: own.info} if baselines.MAIN in pointing.get(run.id, ()) else {}
        latest |= dict.fromkeys(keys, own.info)
    return list(found.values())[::-1]
