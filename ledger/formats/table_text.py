"""CSV and TSV as people save them, read with the line of each row."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.rows import Layout, Row, listed, shown

_SEPARATORS = ",\t;|"
_HEADER_WITHIN_LINES = 50
_HEADER_WITHIN_CHARACTERS = 100_000


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]  # Empty text for a column with no name.
    missing: list[str]  # Required columns that it lacks.
    padded: bool  # Spaces follow its separators, so in this file they are layout and not content.


def find_header(text: str, layout: Layout) -> Header | None:
    """The first line that names every required column; else the line that comes nearest."""
    candidates = []
    lines = text[:_HEADER_WITHIN_CHARACTERS].split("\n")[:_HEADER_WITHIN_LINES]
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS if line.strip() else "":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = [layout.spelling(cell.strip()) for cell in cells]
            missing = [name for name in layout.required if name not in names]
            padded = f"{separator} " in line
            candidates.append(Header(number, separator, names, missing, padded))
            if not missing:
                return candidates[-1]
    return min(candidates, key=lambda h: (len(h.missing), h.line, -len(h.names)), default=None)


def _cells(path: Path, text: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header that hold anything."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        islice(io.StringIO(text), header.line, None),
        delimiter=header.separator,
        skipinitialspace=header.padded,
        strict=True,
    )
    line = header.line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, [cell.strip() for cell in cells] if header.padded else cells
            line = header.line + reader.line_num + 1
    except csv.Error:
        raise InputError.at(
            path,
            line,
            "A quote in this row is never closed, or text follows the closing quote. "
            'Put the whole cell in quotes, and write each quote inside it twice ("").',
        ) from None


def table_rows(path: Path, text: str, layout: Layout) -> Iterator[Row]:
    if (header := find_header(text, layout)) is None:
        return
    names = header.names
    named = [name for name in names if name]
    if problem := layout.naming_problem(named):
        raise InputError.at(path, header.line, problem)
    if header.missing:
        raise InputError.at(
            path,
            header.line,
            f"No header names {listed(header.missing)}; this line has {listed(named)}. "
            f"Start the table with a header that includes {listed(layout.required)}.",
        )
    unnamed = [place for place, name in enumerate(names) if not name]
    first = names.index(named[0])
    for line, cells in _cells(path, text, header):
        if len(cells) != len(names):
            raise InputError.at(
                path,
                line,
                f"The header has {len(names)} cells and this row has {len(cells)}. Give every row "
                f"one cell a column, and put quotes around a cell that holds {header.separator!r}.",
            )
        if layout.spelling(cells[first].strip()) == named[0] and names == [
            layout.spelling(cell.strip()) for cell in cells
        ]:
            continue  # Files joined end to end repeat their header.
        for place in unnamed:
            # Data frames write their row numbers in a first column with no name.
            if (cell := cells[place].strip()) and not (place == 0 and cell.isdigit()):
                raise InputError.at(
                    path,
                    line,
                    f"Column {place + 1} holds {shown(cell)} but has no name. "
                    "Name it in the header, or remove it.",
                )
        pairs = zip(names, cells, strict=True)
        fields = {name: cell if cell.strip() else None for name, cell in pairs if name}
        yield Row(path, line, fields, from_table=True)
