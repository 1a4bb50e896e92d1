"""Text that a spreadsheet must not take for a formula."""

import re

# Quotes that are there already count as lead-in, so that the guard can be undone.
_FORMULA = re.compile(r"'*[\t\r]|['\s]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def guarded(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NEGATIVE.fullmatch(cell) else cell


def is_formula(cell: str) -> bool:
    """Neither a signed number nor a cell that is guarded already is one."""
    is_harmless = cell.startswith("'") or _NEGATIVE.fullmatch(cell.replace("+", "-", 1))
    return guarded(cell) != cell and not is_harmless


def unguarded(cell: str) -> str:
    return cell[1:] if guarded(cell[1:]) == cell else cell
