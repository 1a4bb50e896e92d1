"""Corrections, history and a grader's changes as text for a terminal."""

from itertools import groupby
from typing import TYPE_CHECKING

from evalledger.analysis.wording import count, percent
from evalledger.cli.text import Lines, brief, table, version
from evalledger.ledger.hashing import short

if TYPE_CHECKING:
    from evalledger.api.correcting import CorrectionInfo
    from evalledger.api.history import History, Point
    from evalledger.api.regrading import Redecided, VerdictFlip
    from evalledger.api.rescoring import Rescored
    from evalledger.api.trial_history import Happening, TrialHistory
    from evalledger.ledger.authors import Authored


def who(by: "Authored | Point") -> tuple[str, str]:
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
    stale = {c.id for c in listed if c.changed_to and c.state == "standing"}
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


def _point(p: "Point") -> tuple[str, ...]:
    marks = {
        "task changed": p.task_changed,
        "suite changed": p.suite_changed and not p.task_changed,
        "unfinished": not p.finished,
    }
    return (
        *(p.at, p.baseline or "-", p.name, percent(p.pass_rate)),
        " to ".join(map(percent, p.ci)) if p.ci else "unknown",
        *(str(p), *who(p), ", ".join(f"<- {mark}" for mark, holds in marks.items() if holds)),
    )


def history(h: "History") -> Lines:
    if not h.series:
        yield "No run has been scored. Make one with `evalledger run` or `evalledger import`."
    header = ("WHEN", "BASELINE", "RUN", "SCORE", "95% INTERVAL", "TRIALS", "RUN BY", "FROM", "")
    for series in h.series:
        what = "The suite" if h.task is None else f"Task {h.task}"
        yield f"{what} under {version(series.grader, series.grader_version)}"
        rows = [header, *map(_point, series.points)]
        yield from table(row if series.points[0].baseline else (row[0], *row[2:]) for row in rows)
    yield from (f"Note: {note}" for note in h.notes)


def _happened(e: "Happening") -> str:
    grader = version(e.grader or "", e.grader_version)
    return {
        "attempt_errored": "an attempt errored",
        "trial_ended": f"{'continued, and ' if e.continues else ''}ended {e.status}",
        "verdict_given": f"{grader}: {score(e.score, e.status or '')}",
        "correction_made": f"{grader}: corrected to {score(e.score)}",
        "correction_revoked": f"{grader}: correction revoked",
    }[e.type]


def trial_history(h: "TrialHistory") -> Lines:
    yield f"Run {h.name}, task {h.task_id}, trial {h.index}"
    rows = [(e.position, e.at, *who(e), _happened(e), brief(e.reason or "")) for e in h.events]
    yield from table([("POSITION", "WHEN", "WHO", "COMMIT", "WHAT", "REASON"), *rows])


def _flip(f: "VerdictFlip") -> Lines:
    moved = f"{score(f.before)} -> {score(f.after)}"
    moved = f"stays {score(f.after)} overall" if f.before == f.after else moved
    yield f"  task {f.task_id}, trial {f.index}: {moved}" + " (corrected)" * f.corrected
    for g in f.graders:
        reasons = {"was": g.reason_before, "now": g.reason_after}
        why = "".join(f"  {when}: {brief(text)}" for when, text in reasons.items() if text)
        yield f"      {g.grader} {score(g.before)} -> {score(g.after)}{why}"


def _decision(d: "Redecided") -> tuple[str, ...]:
    was = d.was + " (accepted)" * d.accepted
    outcome = f"{was} -> {d.now}" if d.now else f"{was}, not checked: {d.why_not}"
    return d.at, short(d.id), f"{d.candidate} against {d.baseline}", outcome


def changes(r: "Rescored") -> Lines:
    if (c := r.changes) is None:
        return
    if not c.verdicts:
        yield "No verdict differs from that of an earlier version of this grader."
    for (name, old), found in groupby(c.verdicts, key=lambda flip: (flip.name, flip.old_grader)):
        flips = list(found)
        yield f"Run {name}: {count(len(flips), 'trial')} flipped since {old}"
        yield from (line for flip in flips for line in _flip(flip))
    checked = len(c.decisions) + c.unchanged_decisions
    if checked:
        yield f"{len(c.decisions)} of {count(checked, 'gate decision')} would now differ."
    elif c.unchecked:
        yield "No gate decision could be made again."
    else:
        yield "No gate decision on these runs was made under an earlier version."
    yield from table(map(_decision, (*c.decisions, *c.unchecked)))
