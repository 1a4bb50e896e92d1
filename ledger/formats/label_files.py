"""Label files, which name tasks, and the blind sheets that `label` exports."""

import codecs
import csv
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.cells import guarded
from evalledger.ledger.formats.rows import Layout, Row, shown
from evalledger.ledger.formats.source import Source, unreadable
from evalledger.ledger.formats.trials import read_score, trial_number, trial_places
from evalledger.ledger.labels import Item

Given = list[tuple[Item, str, str]]  # With the labeller and the label.
_CELL = 16_000  # A spreadsheet's cell holds 32,767 UTF-16 units.


def pass_or_fail(score: float) -> str:
    return "pass" if score >= 0.5 else "fail"


def _label(row: Row, item: Item) -> str | None:
    if len(item.trials) == 1:
        return None if (score := read_score(row, "label")) is None else pass_or_fail(score)
    value = row.fields.get("label")
    if (word := "" if value is None else str(value).strip().lower()) not in ("a", "b", "tie", ""):
        raise row.error(f"`label` is {shown(value)}. Write a, b or tie, or leave it empty.")
    return word or None


def _checked(path: Path, found: list[tuple[Row, Item, str | None]], by: str) -> Given:
    given: dict[tuple[str, str], tuple[Item, str, str]] = {}
    for row, item, label in found:
        who = row.optional_name("by") or by
        if label and given.setdefault((item.id, who), (item, who, label))[2] != label:
            raise row.error(f"{who} gave this another label further up. Remove one of the two.")
    if not given:
        raise InputError.at(path, None, "It has no label. Fill in the `label` column.")
    return list(given.values())


def _placed(rows: list[Row], items: Sequence[Item]) -> Iterator[tuple[Row, Item]]:
    """Rows for all of a task's trials are numbered as in a score table. Fewer give the index."""
    tasks: dict[str, dict[int, Item]] = defaultdict(dict)
    for item in sorted(items, key=lambda item: item.trials[0].index):
        tasks[item.task.id][item.trials[0].index] = item
    placed = list(trial_places(rows))
    counts = Counter(task for task, _ in placed)
    for row, (task, rank) in zip(rows, placed, strict=True):
        if not (trials := tasks.get(task)):
            raise row.error(f"There is no trial of task {task!r} to label. Check the run and id.")
        number = trial_number(row)
        if counts[task] == len(trials):
            yield row, [*trials.values()][rank]
        elif number is not None and number in trials:
            yield row, trials[number]
        else:
            raise row.error(
                f"Task {task} has the trials {', '.join(map(str, trials))}. Give one of them as "
                "`trial`, and name the labeller in `by` if there are several."
            )


def read_labels(path: Path, items: Sequence[Item], by: str) -> Given:
    people: dict[str, list[Row]] = defaultdict(list)
    for row in Source(path).rows(Layout(("task_id", "label"), ("trial", "by"))):
        if "label" not in row.fields:
            raise row.missing("label")
        people[row.optional_name("by") or by].append(row)
    placed = (each for rows in people.values() for each in _placed(rows, items))
    return _checked(path, [(row, item, _label(row, item)) for row, item in placed], by)


class _Sheet(Source):
    @cached_property
    def text(self) -> str:
        """Ids and labels are ASCII, so whichever encoding a spreadsheet chose will do."""
        try:
            data = self._read()
        except OSError as error:
            raise unreadable(self.path, error) from None
        try:
            is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = data.decode("utf-16" if is_wide else "utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
        return text.replace("\r\n", "\n").replace("\r", "\n")


def read_sheet(path: Path, items: Sequence[Item], by: str) -> Given:
    known, found = {item.id: item for item in items}, []
    for row in _Sheet(path).rows(Layout(("item", "label"), ("by",))):
        if (item := known.get(row.required_name("item").lower())) is None:
            raise row.error(
                "This item is not of these runs. Name the runs that it was exported from, with "
                "--pairs if it had that."
            )
        label = _label(row, item)
        found.append((row, item, label and item.turned(label)))
    return _checked(path, found, by)


def write_sheet(path: Path, rubric: str | None, materials: dict[str, str]) -> None:
    """`materials` is by item id. A long one goes on in further columns."""
    starts = range(0, max(map(len, materials.values())), _CELL)
    try:
        with path.open("x", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            more = (f"transcript {n + 1}" for n in range(1, len(starts)))
            writer.writerow(["item", "label", "rubric", "transcript", *more])
            for item, text in materials.items():
                cells = [rubric or "", *(text[start : start + _CELL] for start in starts)]
                writer.writerow([item, "", *map(guarded, cells)])
    except OSError as error:
        raise InputError.at(path, None, f"{error.strerror}. Choose another name.") from None
