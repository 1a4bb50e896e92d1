"""`import`."""

import os
from pathlib import Path

import msgspec

from evalledger.api.settings import Location, open_ledger
from evalledger.ledger.formats import read_import
from evalledger.ledger.hashing import digest
from evalledger.ledger.importing import store_import
from evalledger.ledger.runs import check_name, usage
from evalledger.ledger.values import dumps


class ImportResult(msgspec.Struct, frozen=True, kw_only=True):
    run: str
    name: str
    format: str
    tasks: int
    trials: int
    tool_calls: int
    errored: int
    added: bool  # False where this content was already stored under this name.


def import_run(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    cluster_by: str | None = None,
    ledger: Location = None,
) -> ImportResult:
    """Store another tool's results as a run: all of them, or on an error none."""
    name = Path(path).resolve().stem if name is None else name
    check_name(name)
    imported = read_import(Path(path), cluster_by)
    content = [imported.tasks, [list(msgspec.structs.astuple(trial)) for trial in imported.trials]]
    with open_ledger(ledger, create=True) as store:
        run, added = store_import(store, imported, name, digest(dumps(content)))
    return ImportResult(
        run=run,
        name=name,
        format=imported.format,
        tasks=len(imported.tasks),
        trials=len(imported.trials),
        tool_calls=sum(usage(t.transcript)["tool_calls"] for t in imported.trials if t.transcript),
        errored=sum(trial.outcome == "errored" for trial in imported.trials),
        added=added,
    )
