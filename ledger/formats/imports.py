"""Find the file to import, and the format that it is in."""

from pathlib import Path
from typing import Protocol

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats import score_table, tau_bench
from evalledger.ledger.formats.model import Imported
from evalledger.ledger.formats.source import Source, unreadable


class Format(Protocol):
    """What a format's module defines. To add one, write the module and list it in `FORMATS`."""

    DESCRIPTION: str

    def recognises(self, source: Source) -> bool: ...

    def read(self, source: Source, cluster_by: str | None) -> Imported: ...


FORMATS: tuple[Format, ...] = (tau_bench, score_table)  # The first to recognise a file reads it.


def _format_of(source: Source) -> Format | None:
    return next((known for known in FORMATS if known.recognises(source)), None)


def _unknown(path: Path, cause: str) -> InputError:
    formats = "; ".join(known.DESCRIPTION for known in FORMATS)
    return InputError.at(path, None, f"{cause} Give one of these: {formats}.")


def _may_be_importable(path: Path) -> bool:
    try:
        return _format_of(Source(path)) is not None
    except InputError:
        return True  # A damaged file may be the one that was meant, so it is not passed over.


def _only_file(folder: Path) -> Path:
    files = (path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    found = sorted(filter(_may_be_importable, files))
    if not found:
        raise _unknown(folder, "The folder has no importable file at its top level.")
    if len(found) > 1:
        names = ", ".join(path.name for path in found)
        problem = f"The folder has {len(found)} files to import: {names}. Give the path of one."
        raise InputError.at(folder, None, problem)
    return found[0]


def read_import(path: Path, cluster_by: str | None = None) -> Imported:
    """The tasks and trials in a file, or in the one importable file of a folder.

    Raises `InputError`, with the file, line and cause, for anything that it cannot read in full.
    """
    try:
        path.stat()
        source = Source(_only_file(path) if path.is_dir() else path)
    except OSError as error:
        raise unreadable(path, error) from None
    if (found := _format_of(source)) is None:
        raise _unknown(path, f"The file is in no known format. {source.outline()}")
    imported = found.read(source, cluster_by)
    if not imported.trials:
        raise InputError.at(source.path, None, "The file holds no trials. Add at least one.")
    return imported
