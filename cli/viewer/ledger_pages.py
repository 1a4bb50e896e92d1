"""Drift, recordings, the log of events, and planning."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import evalledger as api
from evalledger.analysis.compare import natural
from evalledger.api.overview import Listed, overview
from evalledger.api.recordings_misses import Misses
from evalledger.api.settings import Project
from evalledger.api.shelves import listing
from evalledger.api.showing import EventView, TaskView
from evalledger.cli import records
from evalledger.cli.drift import conclusion
from evalledger.cli.viewer import run_pages
from evalledger.cli.viewer.query import PAGE, Query
from evalledger.cli.viewer.rendering import Page
from evalledger.cli.viewer.steps import parsed, spelt
from evalledger.ledger.day_samples import series_in
from evalledger.ledger.errors import InputError
from evalledger.ledger.log import EVENT_TYPES, STEP_TYPES, read_log
from evalledger.ledger.runs import find_run, run_names
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import value_hash
from evalledger.replay.library import shelves


def drift(store: Ledger, query: Query) -> Page:
    known = series_in(store)
    name = query.text("series") or next(iter(known), None)
    grader = query.grader()
    found = name and api.drift(graders=grader, series=name, grade=False, ledger=store)
    return Page("drift", "Drift", {"drift": found, "known": known, "conclusion": conclusion})


def _in_order(held: dict[tuple[str, str], list[Any]]) -> dict[tuple[str, str], list[Any]]:
    return {task: held[task] for task in sorted(held, key=lambda task: natural(task[0]))}


def recordings(store: Ledger, query: Query) -> Page:
    held = store.remembered(None, "shelves", lambda: _in_order(shelves(store)))
    wanted = (query.text("q") or "").casefold()
    tasks, part = query.slice([task for task in held if wanted in task[0].casefold()], 25)
    live = next((run for run in overview(store) if run.info.tool_mode == "live"), None)
    data = {
        "tasks": listing(store, {task: held[task] for task in tasks}),
        "missed": with_misses(store),
        "live": live and api.report(live.info.run, ledger=store),
    }
    return Page("recordings", "Recordings", data | {"part": part, "query": query})


def with_misses(store: Ledger) -> list[Listed]:
    runs = overview(store)
    return [run for run in runs if run.report.unreplayable and run.info.tool_mode == "replay"][:10]


def misses_of(store: Ledger, run: str, known: Misses | None = None) -> Misses:
    """It reads all of a run's trajectories, so it is kept while the declarations stay."""
    key = "misses", value_hash(Project().settings.tools)
    return store.remembered(run, key, lambda: known or api.recordings_misses(run, ledger=store))


def misses(store: Ledger, query: Query) -> Page:
    found = misses_of(store, find_run(store, query.needed("id")).id)
    return Page("misses", f"Misses of {found.name}", {"misses": found})


def log(store: Ledger, query: Query) -> Page:
    """Newest first. Steps are listed only on request, since a trial has many."""
    name, kind = query.text("run"), query.text("type")
    entries = read_log(
        store,
        run=find_run(store, name) if name else None,
        task=query.text("task"),
        types=[kind] if kind else [each for each in EVENT_TYPES if each not in STEP_TYPES],
        before=min(max(query.number("before", int, 2**62), 0), 2**62),
    )
    rows = list(islice(entries, PAGE))
    for entry in entries if len(rows) == PAGE else ():  # A trial's steps stay together.
        if entry.position != rows[-1].position:
            break
        rows.append(entry)
    data = {"rows": rows, "more": len(rows) >= PAGE, "types": EVENT_TYPES, "query": query}
    names = run_names(store)
    return Page("log", "Log", data | {"names": names, "summary": records.summary}, True)


def event(store: Ledger, query: Query) -> Page:
    found = api.show(query.needed("id"), ledger=store)
    if isinstance(found, TaskView):
        return run_pages.trial(store, Query({"a": found.trials[0].id}))
    if not isinstance(found, EventView):
        return run_pages.run(store, query)
    fields = {name: spelt(parsed(value)) for name, value in found.data.items() if value is not None}
    return Page("event", f"Event {found.type}", {"event": found, "fields": fields})


def _or_error(function: Callable[..., Any], **given: Any) -> Any:
    try:
        return function(**given)
    except InputError as error:
        return str(error)


def plan(store: Ledger, query: Query) -> Page:
    """The form is in percent and in points."""
    form = {
        "rate": query.number("rate", float, 70.0),
        "effect": query.number("effect", float, 4.0),
        "tasks": query.number("tasks", int, 200),
        "k": query.number("k", int, 1),
    }
    if not (0 <= form["rate"] <= 100 and -100 <= form["effect"] <= 100):
        raise InputError("Give a pass rate from 0 to 100%, and a change from -100 to 100 points.")
    run, unpaired = query.text("run"), bool(query.text("unpaired"))
    if not (run or 0 <= form["rate"] + form["effect"] <= 100):
        raise InputError("That change takes the pass rate outside 0 to 100%. Give a smaller one.")
    given: dict[str, Any] = {"effect": form["effect"] / 100, "tasks": form["tasks"], "k": form["k"]}
    given |= {"pass_rate": None if run else form["rate"] / 100, "unpaired": unpaired}

    def work_out() -> tuple[Any, Any]:
        power = _or_error(api.power, runs=run or (), **given, blocked_loss=False, ledger=store)
        return power, _or_error(api.simulate, run=run, **given, ledger=store)

    power, simulated = store.remembered(None, ("plan", run, *given.values()), work_out)
    data = {"form": form, "run": run, "unpaired": unpaired, "power": power, "simulated": simulated}
    return Page("plan", "Plan", data | {"runs": overview(store)[:50]})
