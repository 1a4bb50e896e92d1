"""Corrections and history as text for a terminal."""

from typing import TYPE_CHECKING

from evalledger.analysis.wording import count
from evalledger.cli.text import Lines, brief, table, version
from evalledger.ledger.hashing import short

if TYPE_CHECKING:
    from evalledger.api.correcting import CorrectionInfo
    from evalledger.ledger.authors import Authored


def who(by: "Authored") -> tuple[str, str]:
    """The actor and the commit. A + marks uncommitted changes."""
    return by.actor or "unknown", (by.commit[:8] + "+" * by.dirty) if by.commit else "-"


def score(value: float | None, status: str = "no score") -> str:
    return status if value is None else f"{value:g}"


def corrected(c: "CorrectionInfo") -> Lines:
    what = f"run {c.name}, task {c.task_id}, trial {c.index}"
    if c.state == "revoked":
        yield f"Revoked the correction of {what}. The verdict of {c.grader} stands again."
        return
    grader = version(c.grader, c.grader_version)
    yield f"Corrected {what}: {score(c.was)} -> {score(c.score)} under {grader}, by {who(c)[0]}."


def corrections(listed: "list[CorrectionInfo]") -> Lines:
    if not listed:
        yield "No verdict has been corrected."
        return
    stale = [c.id for c in listed if c.changed_to and c.state == "standing"]
    rows = [
        (
            *(c.name, c.task_id, c.index, version(c.grader, c.grader_version)),
            f"{score(c.was)} -> {score(c.score)}",
            f"REVIEW: now @{short(c.changed_to or '')}" if c.id in stale else c.state,
            *(c.at, *who(c), brief(c.reason, 80)),
        )
        for c in listed
    ]
    header = "RUN TASK INDEX GRADER SCORE STATE WHEN WHO COMMIT REASON"
    yield from table([header.split(), *rows], "")
    if stale:
        yield (
            f"The grader has changed since {count(len(stale), 'correction')}, still applied. Give "
            "`evalledger correct` again to confirm one, or with --revoke to drop it."
        )
