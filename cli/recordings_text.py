"""The results of the `recordings` commands as text."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from evalledger.analysis.wording import count, some
from evalledger.cli.text import Lines, brief, changed_answers, table

if TYPE_CHECKING:
    from evalledger.api.recordings import Listing
    from evalledger.api.recordings_check import Checked
    from evalledger.api.recordings_export import Exported
    from evalledger.api.recordings_import import RecordingsAdded
    from evalledger.api.recordings_misses import Misses
    from evalledger.api.shelves import Recorded

_LISTED = 20
_CAUSES = {"new tool": "new to the task"}


def _age(stamp: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(stamp)).total_seconds()
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    return next((count(int(seconds // s), unit) for unit, s in units if seconds >= s), "new")


def _standing(task: "Recorded") -> str:
    if task.in_suite is False:
        return "the task has changed or gone"
    if task.to_record:
        return f"{task.stale} STALE: {some(task.to_record, 3)} changed"
    return f"{task.stale} stale, and recorded again" if task.stale else ""


def _reasons(title: str, counts: dict[str, int]) -> Lines:
    if counts:
        yield title
        listed = list(counts.items())[:_LISTED]
        yield from table((f"{number:,}".rjust(6), brief(why, 300)) for why, number in listed)
    if len(counts) > _LISTED:
        yield f"  and {len(counts) - _LISTED} more reasons: see --json."


def listing(found: "Listing") -> Lines:
    rows = [
        (t.task_id, t.recordings, f"{t.calls:,}", _age(t.newest), some(t.runs, 3), _standing(t))
        for t in found.tasks
    ]
    if rows:
        yield from table([("task", "recordings", "calls", "age", "from", ""), *rows], indent="")
    else:
        yield "There is no recording. Make one with `evalledger run --tools record`."
    if found.unrecorded:
        yield f"No recording of {count(len(found.unrecorded), 'task')}: {some(found.unrecorded)}"
    yield from (f"Note: {note}" for note in found.notes)


def misses(m: "Misses") -> Lines:
    yield f"Run {m.name}: {m.unreplayable:,} of {count(m.trials, 'trial')} unreplayable."
    if not m.groups:
        return
    rows = [
        (
            g.trials,
            g.tool or "-",
            some(g.fields, 3) or f"({_CAUSES.get(g.cause, g.cause)})",
            some(g.tasks, 4),
        )
        for g in m.groups[:_LISTED]
    ]
    yield from table([("trials", "tool", "differs in", "tasks"), *rows])
    if len(m.groups) > _LISTED:
        yield f"  and {len(m.groups) - _LISTED} more groups: see --json."
    for group in [group for group in m.groups if group.cause == "other"][:3]:
        yield f"Other: {brief(group.example, 400)}"
    told = set[str]()
    for advice in m.declarations:
        what = f'effect="{advice.effect}"' if advice.effect else f"ignore {some(advice.ignore, 3)}"
        gain = f"alone gets {count(advice.recovers, 'trial')} past the miss"
        yield from ("", f"{advice.verdict.upper()}: {advice.tool}, {what}: {gain}")
        yield f"  {brief(advice.evidence, 500)}"
        if advice.verdict != "unsafe":
            yield from (f"  Takes as equal {pair}" for pair in advice.equates)
            yield from (f"  {hidden}" for hidden in advice.hides if hidden not in told)
            told.update(advice.hides if advice.effect else ())
        if advice.verdict == "unproven":
            yield "  Only if you know it to be true:"
            yield from (f"    {line}" for line in advice.toml.splitlines())
    if m.untried:
        yield f"\n{count(m.untried, 'rarer declaration')} not tried."
    if m.advised and not m.advised_recovers:
        yield "\nNo advised declaration gets a trial past its miss: these calls are new."
    elif m.advised:
        gain = f"{m.advised_recovers:,} of {count(m.unreplayable, 'trial')}"
        yield f"\nTogether, the advised ones get {gain} past the miss. If they are true of your"
        yield "tools, put them in evalledger.toml, merged with any table of the same name:\n"
        yield from m.advised.splitlines()
    if m.declarations:
        yield "\nWhat a trial does after its miss is unknown: it may miss again."
    yield "Any miss can be recorded, with `evalledger continue` or --tools record."


def checked(c: "Checked") -> Lines:
    left = sum(c.unchecked.values())
    yield (
        f"Checked {count(c.checked, 'read')} of {count(c.tasks, 'task')}: "
        f"{len(c.changed_answers):,} changed; {left:,} more could not be checked."
    )
    yield from changed_answers(c.changed_answers)
    if c.stale:
        yield "Recordings are stale by code. Record again with --tools record."
        yield from (f"  {name} changed: task {some(tasks)}" for name, tasks in c.stale.items())
    yield from _reasons("Not checked:", c.unchecked)
    if not (c.checked or c.stale or c.unchecked):
        yield 'No recorded call is a read. Declare effect="read" on tools that change nothing.'


def added(a: "RecordingsAdded") -> Lines:
    yield (
        f"Added {count(a.added, 'recording')} with {count(a.calls, 'call')} from {a.source}, which "
        f"has {count(a.tasks, 'task')}; {a.known:,} already known."
    )
    yield from _reasons("Trials left out:", a.skipped_trials)
    yield from _reasons("Calls left out:", a.skipped_calls)
    yield from (f"Note: {note}" for note in a.notes)


def exported(e: "Exported") -> Lines:
    yield (
        f"{e.folder} has {count(e.recordings, 'distinct recording')} of {count(e.tasks, 'task')}; "
        f"{count(len(e.written), 'file')} written."
    )
    if e.others:
        yield f"Left as they are, with nothing to export for them: {some(e.others)}"
