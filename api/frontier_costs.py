"""What the ledger holds of a screen and its panel: their costs, and how well they agreed."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from evalledger.analysis.frontier import saving, suggested_floor
from evalledger.graders.court import total
from evalledger.graders.work import subjects_of
from evalledger.ledger import tables
from evalledger.ledger.events import JurorReplied
from evalledger.ledger.juries import replies
from evalledger.ledger.runs import Run, trials_of
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import verdicts_of


class Account(NamedTuple):
    screens: float | None
    panels: float | None
    saved: float | None
    floor: float | None


def _by_trial(given: Sequence[JurorReplied], trials: Collection[str]) -> dict[str, float | None]:
    costs: dict[str, list[float | None]] = {}
    for reply in given:
        if reply.trial in trials:
            costs.setdefault(reply.trial, []).append(reply.cost_usd)
    return {trial: total(each) for trial, each in costs.items()}


def _free(store: Ledger, runs: Sequence[Run], panel: str) -> Iterator[str]:
    """The trials that equal one which the panel has judged."""
    for run in runs:
        _, subjects, cached = subjects_of(store, run, panel, trials_of(store, run))
        yield from (trial for trial, subject in subjects.items() if subject in cached)


def account(
    store: Ledger, runs: Sequence[Run], screen: str, panel: str, trials: Collection[str]
) -> Account:
    """Given the two versions. A trial that shared another's screen reply would have shared its
    panel too, so it counts as no saving."""
    said, voted = (replies(store, tables.replies.c.grader_version == v) for v in (screen, panel))
    screens, panels = _by_trial(said, trials), _by_trial(voted, trials)
    held = {
        t: v for run in {r.run for r in said} for t, v in verdicts_of(store, run, panel).items()
    }
    history = [
        (reply.confidence, (reply.verdict == "pass") != (verdict.score == 1))
        for reply in said
        if reply.confidence is not None
        and (verdict := held.get(reply.trial))
        and verdict.status == "graded"
    ]
    screening, each = total(list(screens.values())), list(panels.values())
    skipped = screens.keys() - held.keys() - set(_free(store, runs, panel))
    saved = saving(len(skipped), each, screening)
    return Account(screening, total(each), saved, suggested_floor(history))
