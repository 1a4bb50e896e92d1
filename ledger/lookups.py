"""Many rows or payloads by their ids, with a query for each few hundred."""

from collections.abc import Iterable

from evalledger.ledger import tables
from evalledger.ledger.database import chunks
from evalledger.ledger.events import TrialEnded
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import loads


def texts(ledger: Ledger, blobs: Iterable[str | None]) -> dict[str, str]:
    names = list(dict.fromkeys(filter(None, blobs)))
    return {n: loads(data, str) for n, data in zip(names, ledger.payloads(names), strict=True)}


def trial_events(ledger: Ledger, trial_ids: Iterable[str]) -> dict[str, TrialEnded]:
    return {
        each.id: each.event
        for chunk in chunks(trial_ids)
        for each in ledger.in_order(tables.events.c.id.in_(chunk), TrialEnded)
    }
