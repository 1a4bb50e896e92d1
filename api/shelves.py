"""What the ledger holds of each task's recordings. No agent is needed to read it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from evalledger.analysis.compare import natural
from evalledger.ledger import tables
from evalledger.ledger.events import RecordingsImported
from evalledger.ledger.runs import run_names, timestamp
from evalledger.ledger.steps import ToolCall
from evalledger.ledger.store import Ledger
from evalledger.replay.library import Aged, aged_by_task, tapes_of

if TYPE_CHECKING:
    from evalledger.harness.freshness import Freshness


class Recorded(msgspec.Struct, frozen=True, kw_only=True):
    """One version of one task. What needs an agent or a suite is None without one."""

    task_id: str
    task_hash: str
    recordings: int
    calls: int
    runs: list[str]  # Newest first; `folder NAME` for an import of one.
    oldest: str
    newest: str
    stale: int | None  # Recordings of which some or all is no longer served.
    to_record: list[str] | None  # What changed, and has not been recorded since.
    in_suite: bool | None  # False if the task has changed or gone.


def folders(store: Ledger) -> dict[str, str]:
    """Those that recordings came from, by the id that stands as their run."""
    imports = store.in_order(tables.events.c.run.is_(None), RecordingsImported)
    return {each.id: store.load(each.event.folder, str) for each in imports}


def listing(
    store: Ledger,
    held: dict[tuple[str, str], list[Any]],
    freshness: "Callable[[list[Aged]], Freshness] | None" = None,
    wanted: set[tuple[str, str | None]] | None = None,
) -> list[Recorded]:
    """`held` is some or all of the shelves."""
    names = {run_id: f"folder {name}" for run_id, name in folders(store).items()}
    names |= run_names(store)
    shelves, listed = sorted(held.items(), key=lambda shelf: natural(shelf[0][0])), []
    read = aged_by_task(store, [tapes_of(rows) for _, rows in shelves])
    for ((task_id, task_hash), rows), tapes in zip(shelves, read, strict=True):
        fresh = freshness(tapes) if freshness else None
        listed.append(
            Recorded(
                task_id=task_id,
                task_hash=task_hash,
                recordings=len(tapes),
                calls=sum(type(step) is ToolCall for t in tapes for step in t.transcript.steps),
                runs=list(dict.fromkeys(names.get(row.run, row.run) for row in rows)),
                oldest=timestamp(min(row.at for row in rows)),
                newest=timestamp(max(row.at for row in rows)),
                stale=sum(fresh.stale) if fresh else None,
                to_record=fresh.wanting if fresh else None,
                in_suite=None if wanted is None else (task_id, task_hash) in wanted,
            )
        )
    return listed
