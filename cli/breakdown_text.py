"""Figures by tag and by task, as text for a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from evalledger.analysis.wording import percent, points, span
from evalledger.cli.text import Lines, known, table

if TYPE_CHECKING:
    from evalledger.analysis.compare import Comparison, TagChange
    from evalledger.analysis.report import Report, TagRate

_UNTAGGED = "(no tag)"


def _caution(tags: "Sequence[TagRate | TagChange]") -> Lines:
    if all(row.tag is None for row in tags):
        yield "No task has a tag. Give tasks `tags` in the suite."
    elif (intervals := sum(row.ci is not None for row in tags)) > 1:
        yield (
            f"Note: many tags give false alarms. Luck alone puts one of {intervals} intervals off "
            f"its true value up to {1 - 0.95**intervals:.0%} of the time: confirm it on a new run."
        )


def report(r: "Report") -> Lines:
    if r.by_tag is not None:
        yield "By tag:"
        rows: list[Sequence[object]] = [("tag", "tasks", "pass rate", "95% interval", "trials")]
        for t in r.by_tag:
            ci = " to ".join(map(percent, t.ci)) if t.ci else "unknown"
            rows.append((t.tag or _UNTAGGED, t.tasks, percent(t.pass_rate), ci, t))
        yield from table(rows)
        yield from _caution(r.by_tag)
    if r.by_task is not None:
        yield "By task:"
        yield from table((task.task_id, known(task.mean, "{:.2f}"), task) for task in r.by_task)


def comparison(c: "Comparison") -> Lines:
    if c.by_tag is None:
        return
    yield "By tag:"
    rows: list[Sequence[object]] = [
        ("tag", "tasks", "A", "B", "B - A", "95% interval", "fixed", "regressed", "")
    ]
    for t in c.by_tag:
        rates = percent(t.a.pass_rate), percent(t.b.pass_rate), points(t.delta), span(t.ci)
        gaps = "; ".join(f"{n}: {s}" for n, s in (("A", t.a), ("B", t.b)) if s.graded < s.trials)
        rows.append((t.tag or _UNTAGGED, t.tasks, *rates, len(t.fixed), len(t.regressed), gaps))
    yield from table(rows)
    yield from _caution(c.by_tag)
