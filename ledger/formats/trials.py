"""The score and the place of an imported trial."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from math import isnan

from evalledger.ledger.formats.rows import TRUTH, Row, shown

_SCORE_WORDS: dict[str, float | None] = {
    **{word: float(truth) for word, truth in TRUTH.items()},
    **dict.fromkeys(("pass", "passed"), 1.0),
    **dict.fromkeys(("fail", "failed"), 0.0),
    **dict.fromkeys(("", "nan", "null", "none", "na", "n/a", "#n/a"), None),
}
# A comma is always a decimal one: no score reaches a thousand.
_SCORE = re.compile(r"([-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:e[-+]?[0-9]{1,3})?)\s*(%?)")
_TRIAL = re.compile(r"([0-9]{1,18})(?:[.,]0{1,2})?")


def read_score(row: Row, field: str) -> float | None:
    """A score in [0, 1], or None where the trial is ungraded."""
    value = score = row.fields.get(field)
    if value is None or (isinstance(value, float) and isnan(value)):
        return None
    if isinstance(value, str):
        if (word := value.strip().lower()) in _SCORE_WORDS:
            return _SCORE_WORDS[word]
        if match := _SCORE.fullmatch(word):
            digits = match[1].replace(",", ".")
            score = float(Decimal(digits) / 100 if match[2] else digits)
    if not isinstance(score, int | float):
        raise row.error(
            f"`{field}` is {shown(value)}, which is not a score. Write a number from 0 to 1, "
            "a percentage, true or false, or pass or fail; leave it empty if it is ungraded."
        )
    if not 0 <= score <= 1:
        raise row.error(
            f"`{field}` is {shown(value)}, which is outside 0 to 1. "
            "Rescale the scores, or write percentages with a % sign."
        )
    return float(score)


def trial_number(row: Row) -> int | None:
    if (value := row.fields.get("trial")) is None:
        return None
    if match := _TRIAL.fullmatch(str(value).strip()):
        return int(match[1])
    raise row.error(f"`trial` is {shown(value)}. Write a whole number, 0 or more.")


def trial_places(rows: Iterable[Row]) -> Iterator[tuple[str, int]]:
    """Each row's task id and index: the rank of its `trial` number within the task.

    The rows of a task with no numbers are its trials in order.
    """
    lines: defaultdict[str, dict[int, int]] = defaultdict(dict)
    numbered: dict[str, bool] = {}
    placed = []
    for row in rows:
        task_id, number = row.required_name("task_id"), trial_number(row)
        seen = lines[task_id]
        if numbered.setdefault(task_id, number is not None) != (number is not None):
            raise row.error(
                f"Task {task_id} has a `trial` on only one of this line and line "
                f"{next(iter(seen.values()))}. Number all of its trials, or none."
            )
        if number is None:
            number = len(seen)
        elif number in seen:
            raise row.error(
                f"Trial {number} of task {task_id} is already on line {seen[number]}. "
                "Remove or renumber one; if the file holds several runs, split it."
            )
        seen[number] = row.line
        placed.append((sys.intern(task_id), number))
    ranks = {task: {n: rank for rank, n in enumerate(sorted(seen))} for task, seen in lines.items()}
    return ((task_id, ranks[task_id][number]) for task_id, number in placed)
