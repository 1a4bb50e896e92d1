"""Blind labelling, and where a grader disagrees with the labels."""

import json
from functools import lru_cache

import evalledger as api
from evalledger.api.labelling import Sample, draw_sample, labeller
from evalledger.api.overview import overview
from evalledger.cli.viewer.query import Query
from evalledger.cli.viewer.rendering import Page
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import find_run, trials_of
from evalledger.ledger.sealing import seal_events
from evalledger.ledger.store import Ledger
from evalledger.ledger.watching import WouldWrite

Onward = tuple[str, dict[str, object]]  # The page to go to, with its parameters.


@lru_cache(maxsize=16)
def _drawn(
    store: Ledger,
    runs: tuple[str, ...],
    grader: str | None,
    by: str,
    n: int,
    seed: int,
    hidden: int,
) -> Sample:
    """It is kept, since a new draw would leave out what has been labelled and shift the rest. It is
    dropped once more has been `hidden`, by a seal or an erasure."""
    return draw_sample(store, runs, grader, None, len(runs) == 2, by, n, seed)


def _sample(store: Ledger, query: Query) -> Sample:
    runs = tuple(filter(None, (query.needed("run"), query.text("against"))))
    size, seed = query.number("n", int, 60), query.number("seed", int, 0)
    by, hidden = labeller(store, query.text("by")), len(seal_events(store)) + len(store.erasures())
    return _drawn(store, runs, query.grader(), by, size, seed, hidden)


def label(store: Ledger, query: Query) -> Page:
    if not query.text("run"):
        runs = overview(store)[:200]
        graders = sorted({grader.partition("@")[0] for r in runs for grader in r.info.graders})
        data = {"runs": runs, "graders": graders, "by": labeller(store, None)}
        return Page("labels", "Labels", data)
    sample = _sample(store, query)
    left = (n for n, item in enumerate(sample.items, 1) if item.id not in sample.answers)
    number = max(query.number("item", int, next(left, len(sample.items) + 1)), 1)
    if number > len(sample.items):
        return Page("labelled", "Labelled", {"sample": sample, "query": query})
    blind, item = sample.blind(store, number), sample.items[number - 1]
    data = {"blind": blind, "material": json.loads(blind.material), "query": query}
    data |= {"item": item.id, "given": sample.answers.get(item.id)}
    return Page("label", f"Item {number} of {blind.of}", data)


def give_label(store: Ledger, query: Query) -> Onward:
    sample = _sample(store, query)
    item = next((item for item in sample.items if item.id == query.needed("id")), None)
    if item is None:
        raise InputError("The viewer has drawn the sample anew since. Reload, and label again.")
    with Ledger(store.location) as writable:
        sample.give(writable, item, query.needed("label"))
    kept = {key: value for key, value in query.given.items() if key not in ("id", "label")}
    return "label", kept | {"item": sample.items.index(item) + 2}


def calibration(store: Ledger, query: Query) -> Page:
    """Seeing a version's disagreements uses its labels up, an event that takes a POST."""
    run, grader = find_run(store, query.needed("run")), query.grader() or query.needed("grader")
    try:
        found = api.calibrate(run.id, grader, ledger=store)
    except WouldWrite:
        found = None
    trials = {(trial.task_id, trial.index): trial.id for trial in trials_of(store, run)}
    data = {"found": found, "run": run, "grader": grader, "trials": trials}
    return Page("calibration", f"Calibration of {grader}", data)


def calibrate(store: Ledger, query: Query) -> Onward:
    api.calibrate(query.needed("run"), query.grader(), ledger=store.location)
    return "calibration", dict(query.given)
