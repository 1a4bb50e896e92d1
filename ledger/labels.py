"""What can be labelled, the labels given, and which grader version saw them first."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evalledger.ledger import tables
from evalledger.ledger.events import GraderCalibrated, LabelGiven
from evalledger.ledger.hashing import digest
from evalledger.ledger.scores import GraderRef, TrialRow
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import PinnedTask
from evalledger.ledger.values import encode


class Item(NamedTuple):
    """One trial, or the same trial of two runs."""

    task: PinnedTask
    runs: tuple[str, ...]
    trials: tuple[TrialRow, ...]

    @property
    def shown(self) -> list[TrialRow]:
        """In an order that says nothing of the runs, and is the same whichever is named first."""
        return sorted(self.trials, key=lambda trial: trial.id)

    @property
    def id(self) -> str:
        return item_id(sorted([trial.id for trial in self.trials]))

    @property
    def content(self) -> str:
        """Equal for trials that came out the same, in whichever run."""
        return digest(encode([self.task.id, sorted(t.transcript or t.id for t in self.trials)]))

    def turned(self, label: str) -> str:
        """From the order shown to that of the runs, or back."""
        is_swapped = self.shown[0] is not self.trials[0]
        return {"a": "b", "b": "a"}.get(label, label) if is_swapped else label


class Labels(NamedTuple):
    """Both by item id. "a" means the item's first run."""

    items: dict[str, Item]
    given: dict[str, dict[str, str]]  # By labeller.

    def by(self, item: Item, labeller: str) -> str | None:
        return self.given.get(item.id, {}).get(labeller)

    def add(self, item: Item, labeller: str, label: str) -> None:
        self.items[name := item.id] = item
        self.given.setdefault(name, {})[labeller] = label


def item_id(trials: Sequence[str]) -> str:
    """With a letter, so that no spreadsheet takes it for a number."""
    return f"i{digest(encode(trials))[:12]}"


def labels_of(ledger: Ledger, items: Sequence[Item], grader: str | None) -> Labels:
    """Each person's latest. One given for this grader outranks one given for any."""
    labels, names = Labels({}, {}), dict[str, str]()
    runs = {run for item in items for run in item.runs}
    stored = (each.event for each in ledger.in_order(tables.events.c.run.in_(runs), LabelGiven))
    given = [event for event in stored if event.grader in (None, grader)]
    named = {trial for event in given for trial in (event.trial, event.against)}
    known = {item.id: item for item in items if item.trials[0].id in named}  # An id costs a hash.
    for event in sorted(given, key=lambda e: e.grader is not None):
        if item := known.get(item_id([event.trial, *filter(None, [event.against])])):
            if event.by not in names:
                names[event.by] = ledger.load(event.by, str)
            labels.add(item, names[event.by], item.turned(event.label))
    return labels


def add_labels(
    ledger: Ledger, given: Iterable[tuple[Item, str, str]], grader: str | None, held: Labels
) -> int:
    """Store each (item, labeller, label) that is not `held` already."""
    with ledger.write() as batch:
        for item, by, label in given:
            if held.by(item, by) != label:
                first, *other = item.shown
                batch.add(
                    LabelGiven(
                        run=item.runs[item.trials.index(first)],
                        trial=first.id,
                        against=other[0].id if other else None,
                        grader=grader,
                        label=item.turned(label),
                        by=batch.put(by),
                    )
                )
        return len(batch.events)


def use(ledger: Ledger, grader: GraderRef, items: Sequence[Item]) -> set[str]:
    """Record that this version was calibrated on these. Returns the `content` of those that an
    earlier version was."""
    first: dict[str, str] = {}
    for *_, event in ledger.in_order(tables.events.c.run.is_(None), GraderCalibrated):
        if event.grader == grader.name:
            first = dict.fromkeys(ledger.load(event.items, list[str]), event.grader_version) | first
    if new := sorted({item.content for item in items} - first.keys()):
        with ledger.write() as batch:
            name, version = grader.name, grader.version
            batch.add(GraderCalibrated(grader=name, grader_version=version, items=batch.put(new)))
    return {content for content, version in first.items() if version != grader.version}
