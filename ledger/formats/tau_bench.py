"""tau-bench results: a JSON list of trials, each with its task, reward and chat messages."""

from typing import Any

from evalledger.ledger.formats.model import Imported, ImportedTrial
from evalledger.ledger.formats.openai_chat import read_transcript
from evalledger.ledger.formats.rows import Layout, Row, listed
from evalledger.ledger.formats.source import Source
from evalledger.ledger.formats.trials import place_trials, read_score
from evalledger.ledger.tasks import Task

DESCRIPTION = "tau-bench results (a JSON list with `task_id`, `reward`, `info` and `traj`)"

_LAYOUT = Layout(("task_id", "reward", "info", "traj"), ("trial",))


def recognises(source: Source) -> bool:
    return source.holds(_LAYOUT)


def _task(row: Row, task_id: str, given: Any, cluster_by: str | None) -> Task:
    if not isinstance(given, dict) or "instruction" not in given:
        raise row.error("`info.task` has no `instruction`. Import the file as tau-bench wrote it.")
    cluster = None
    if cluster_by:
        if given.get(cluster_by) is None:
            usable = (name for name, value in given.items() if type(value) in (str, int))
            raise row.error(
                f"`info.task` has no `{cluster_by}` to cluster by. Choose from {listed(usable)}."
            )
        cluster = row.name(f"info.task.{cluster_by}", given[cluster_by])
    return Task(
        id=task_id,
        input={"instruction": given["instruction"], "user_id": given.get("user_id")},
        expected={"actions": given.get("actions", []), "outputs": given.get("outputs", [])},
        cluster=cluster,
    )


def _trial(row: Row, task_id: str, index: int, error: Any) -> ImportedTrial:
    transcript = read_transcript(row, "traj")
    if error is None:
        score = read_score(row, "reward")
        return ImportedTrial(task_id=task_id, index=index, score=score, transcript=transcript)
    cause = str(error) or "tau-bench recorded an error with no message."
    return ImportedTrial(
        task_id=task_id, index=index, outcome="errored", transcript=transcript, cause=cause
    )


def read(source: Source, cluster_by: str | None) -> Imported:
    trials = []
    described: dict[str, tuple[Task, int]] = {}
    for row, task_id, index in place_trials(source.rows(_LAYOUT)):
        for field in _LAYOUT.required:
            if field not in row.fields:
                raise row.missing(field)
        if not isinstance(info := row.fields["info"], dict):
            raise row.error("`info` is not an object. Import the file as tau-bench wrote it.")
        trials.append(_trial(row, task_id, index, info.get("error")))
        if info.get("task") is not None:
            task = _task(row, task_id, info["task"], cluster_by)
            earlier, line = described.setdefault(task_id, (task, row.line))
            if earlier != task:
                raise row.error(
                    f"Task {task_id} differs from the task with that id on line {line}. "
                    "Split the file so that each part holds one version of the tasks."
                )
    tasks = [
        described[task_id][0] if task_id in described else Task(id=task_id)
        for task_id in dict.fromkeys(trial.task_id for trial in trials)
    ]
    return Imported(format="tau-bench", tasks=tasks, trials=trials)
