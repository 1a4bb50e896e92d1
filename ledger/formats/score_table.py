"""Score tables: one row a trial, with no transcript and no task content."""

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.model import Imported, ImportedTrial
from evalledger.ledger.formats.rows import Layout, Row, listed, shown
from evalledger.ledger.formats.source import Source
from evalledger.ledger.formats.trials import place_trials, read_score
from evalledger.ledger.steps import Outcome
from evalledger.ledger.tasks import Task

DESCRIPTION = "a score table (CSV, TSV or JSONL with `task_id` and `score`)"

_REQUIRED = ("task_id", "score")
_SUMMARIES = frozenset({"total", "totals", "grand total", "sum", "mean", "average", "avg"})
_OUTCOMES: dict[str, Outcome] = {
    "completed": "completed",
    "errored": "errored",
    "unreplayable": "unreplayable",
    "ungraded": "completed",
}


def recognises(source: Source) -> bool:
    return source.holds(Layout(_REQUIRED))


def _trial(row: Row, task_id: str, index: int) -> ImportedTrial:
    given = row.fields.get("status")
    status = "completed" if given in (None, "") else str(given).strip().lower()
    if status not in _OUTCOMES:
        raise row.error(
            f"`status` is {shown(given)}. Write one of {', '.join(_OUTCOMES)}, "
            "or rename the column if it means something else."
        )
    outcome, score = _OUTCOMES[status], read_score(row, "score")
    return ImportedTrial(
        task_id=task_id,
        index=index,
        outcome=outcome,
        score=score if status == "completed" else None,
        cause=None if outcome == "completed" else f"The score table marks it {outcome}.",
    )


def read(source: Source, cluster_by: str | None) -> Imported:
    layout = Layout(_REQUIRED, ("trial", "status", cluster_by or "cluster"))
    column = layout.spelling(cluster_by or "cluster")
    rows = source.rows(layout)
    trials = []
    clusters: dict[str, tuple[str, int]] = {}
    for row, task_id, index in place_trials(rows):
        trials.append(_trial(row, task_id, index))
        if (cluster := row.optional_name(column)) is not None:
            earlier, line = clusters.setdefault(task_id, (cluster, row.line))
            if earlier != cluster:
                raise row.error(
                    f"Task {task_id} has `{column}` {cluster!r} here and {earlier!r} on line "
                    f"{line}. Give each task one cluster."
                )
    if len(trials) > 1 and trials[-1].task_id.lower() in _SUMMARIES and not trials[-1].index:
        raise rows[-1].error(
            f"The last row, {trials[-1].task_id!r}, looks like a summary of the others. "
            "Remove it; if it is a task, move it up."
        )
    if cluster_by and rows and not clusters:
        raise InputError.at(
            source.path,
            rows[0].line,
            f"No row has a `{cluster_by}` to cluster by. Choose from {listed(rows[0].fields)}.",
        )
    tasks = [
        Task(id=task_id, cluster=clusters[task_id][0] if task_id in clusters else None)
        for task_id in dict.fromkeys(trial.task_id for trial in trials)
    ]
    return Imported(format="score-table", tasks=tasks, trials=trials)
