"""`export`, and the same rows as a data frame."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec

from evalledger.api.choosing import GraderChoice, grader_for
from evalledger.api.code import as_list
from evalledger.api.settings import AsOf, Location, open_ledger
from evalledger.ledger.drafts import draft_beside, replacing
from evalledger.ledger.errors import InputError
from evalledger.ledger.export_rows import COLUMNS, Row, RunRows, Table
from evalledger.ledger.formats.exports import WRITERS, Format, data_frame
from evalledger.ledger.runs import find_run, select_runs
from evalledger.ledger.sealing import Seals
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import graders_of

Runs = str | Sequence[str]


class Export(msgspec.Struct, frozen=True, kw_only=True):
    runs: list[str]
    format: str
    rows: dict[Table, int]
    files: dict[Table, str]  # Empty for a stream.
    graders: list[str]  # Every NAME@VERSION in the rows.
    sealed_trials: int  # Left out, since their tasks are in the holdout.


class Selection:
    """The rows of some runs, counted as they pass."""

    def __init__(self, store: Ledger, runs: Runs, grader: GraderChoice) -> None:
        found = [find_run(store, name) for name in as_list(runs)] or list(select_runs(store))[::-1]
        if not found:
            raise InputError("The ledger has no run to export. Make one with `evalledger run`.")
        self._store, self._seals, self._every_grader = store, Seals(store), grader is None
        self._runs = {run.id: (run, grader_for(store, grader, run)) for run in found}
        self._counts: dict[Table, int] = {}
        self._graders: dict[str, None] = {}
        self._sealed: dict[str, int] = {}

    def rows(self, table: Table) -> Iterator[Row]:
        self._counts[table] = 0
        for run, chosen in self._runs.values():
            rows = RunRows(self._store, self._seals, run)
            self._sealed[run.id] = rows.sealed
            graders = [chosen]
            if table == "verdicts" and self._every_grader:
                graders = list(dict.fromkeys(graders_of(self._store, run)))
            for grader in graders:
                self._graders |= {str(grader): None} if grader else {}
                for row in getattr(rows, table)(grader):
                    self._counts[table] += 1
                    yield row

    def summary(self, format: str, files: dict[Table, Path]) -> Export:
        return Export(
            runs=[run.name for run, _ in self._runs.values()],
            format=format,
            rows=self._counts,
            files={table: str(path) for table, path in files.items()},
            graders=list(self._graders),
            sealed_trials=sum(self._sealed.values()),
        )


def _check(table: str | None, format: str | None = None) -> None:
    for what, given, known in ("table", table, COLUMNS), ("format", format, WRITERS):
        if given is not None and given not in known:
            raise InputError(f"There is no {what} {given!r}. Choose from {', '.join(known)}.")


def _places(to: str, table: Table | None, format: str | None) -> tuple[str, dict[Table, Path]]:
    path = Path(to)
    if path.is_dir() or to.endswith(("/", os.sep)) or not path.suffix:
        format = format or "jsonl"
        return format, {
            name: path / f"{name}.{format}" for name in COLUMNS if table in (None, name)
        }
    named = path.suffix[1:].lower()
    if (format or named) not in WRITERS or (named in WRITERS and format not in (None, named)):
        endings = ", ".join(f".{name}" for name in ([format] if format else WRITERS))
        problem = f"The name does not fit the format. End it in {endings}, or in / for a folder."
        raise InputError.at(path, None, problem)
    by_name = next((name for name in COLUMNS if name == path.stem), None)
    return format or named, {table or by_name or "trials": path}


def _check_free(files: dict[Table, Path], force: bool) -> None:
    for path in files.values():
        if os.path.lexists(path) and not (force and path.is_file()):
            step = "Choose another name" + ", or replace it with --force" * path.is_file()
            raise InputError.at(path, None, f"It exists already. {step}.")


def _write(selection: Selection, format: str, files: dict[Table, Path], force: bool) -> None:
    _check_free(files, force)
    for path in files.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing({path: draft_beside(path) for path in files.values()}) as drafts:
        for table, draft in zip(files, drafts, strict=True):
            WRITERS[format](draft, COLUMNS[table], selection.rows(table))
        _check_free(files, force)


def export(
    runs: Runs = (),
    to: str | os.PathLike[str] | IO[bytes] = "export",
    *,
    table: Table | None = None,
    format: Format | None = None,
    grader: GraderChoice = None,
    force: bool = False,
    as_of: AsOf = None,
    ledger: Location = None,
) -> Export:
    """Write the named runs, or all, less the trials of sealed tasks.

    A folder gets all three tables, and a file or a binary stream gets one. Scores are those of
    `report`, but the verdicts table has every grader version unless `grader` names one.
    """
    _check(table, format)
    with open_ledger(ledger, as_of=as_of) as store:
        selection = Selection(store, runs, grader)
        if not isinstance(to, str | os.PathLike):
            table, format = table or "trials", format or "jsonl"
            WRITERS[format](to, COLUMNS[table], selection.rows(table))
            return selection.summary(format, {})
        try:
            chosen, files = _places(os.fspath(to), table, format)
            _write(selection, chosen, files, force)
        except OSError as error:
            problem = f"Cannot be written: {error.strerror or error}. Choose another place."
            raise InputError.at(to, None, problem) from None
        return selection.summary(chosen, files)


def frame(
    runs: Runs = (),
    table: Table = "trials",
    *,
    grader: GraderChoice = None,
    as_of: AsOf = None,
    ledger: Location = None,
) -> Any:
    """One table of `export` as a pandas data frame. `attrs["sealed_trials"]` were left out."""
    _check(table)
    with open_ledger(ledger, as_of=as_of) as store:
        selection = Selection(store, runs, grader)
        made = data_frame(COLUMNS[table], selection.rows(table))
        made.attrs["sealed_trials"] = selection.summary("frame", {}).sealed_trials
        return made
