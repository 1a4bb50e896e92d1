"""`import`."""

import os
import re
from collections import Counter
from pathlib import Path

import msgspec

from evalledger.api.settings import Location, open_ledger
from evalledger.ledger.formats.trial_stream import read_trials
from evalledger.ledger.importing import StoredRun, store_runs


class ImportResult(msgspec.Struct, frozen=True, kw_only=True):
    """The counts are totals over `runs`."""

    run: str | None  # None where the path holds several runs, or none.
    name: str
    format: str
    tasks: int
    trials: int
    tool_calls: int
    tool_results: int
    errored: int
    added: bool  # False where the ledger had all of it already.
    runs: list[StoredRun]
    skipped: dict[str, int]  # How many, by what they are and why they were left out.


def _default_name(path: Path) -> str:
    return path.name if path.is_dir() else re.sub(r"(?<=.)\.\w+(\.(gz|bz2|xz))?$", "", path.name)


def import_run(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    cluster_by: str | None = None,
    ledger: Location = None,
) -> ImportResult:
    """Store the results in another tool's file, folder or archive: one run for each agent or log.

    Bad input stores nothing. If storing is cut short, the same call completes it.
    """
    name = _default_name(Path(path).resolve()) if name is None else name
    skipped: Counter[str] = Counter()
    pairs = read_trials(path, cluster_by=cluster_by, skipped=skipped)
    runs = store_runs(lambda: open_ledger(ledger, create=True), pairs, name, skipped)
    distinct = list({run.run: run for run in runs[::-1]}.values())[::-1]  # A copy is no new run.
    if copies := len(runs) - len(distinct):
        skipped["copies of another log"] += copies
    only = distinct[0] if len(distinct) == 1 else None
    return ImportResult(
        run=only.run if only else None,
        name=only.name if only else name,
        format=", ".join(dict.fromkeys(run.format for run in distinct)),
        tasks=sum(run.tasks for run in distinct),
        trials=sum(run.trials for run in distinct),
        tool_calls=sum(run.tool_calls for run in distinct),
        tool_results=sum(run.tool_results for run in distinct),
        errored=sum(run.errored for run in distinct),
        added=any(run.added for run in distinct),
        runs=distinct,
        skipped=dict(skipped),
    )
