"""`label`."""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from evalledger.api.code import GraderLike, as_list, is_code, one_grader
from evalledger.api.preferring import load_pairwise, paired_trials
from evalledger.api.settings import Location, Project
from evalledger.graders import judge_prompts as prompts
from evalledger.graders.judges import Pairwise, definition_of_judge, judge_from, seated
from evalledger.graders.rescoring import name_of
from evalledger.graders.scoring import fingerprint
from evalledger.graders.trajectory import CannotGrade, Trajectory
from evalledger.ledger.definitions import Definition
from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.label_files import read_sheet, write_sheet
from evalledger.ledger.labels import Item, Labels, add_labels, labels_of
from evalledger.ledger.runs import Run, find_run, suite_of
from evalledger.ledger.scores import is_alias
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import name_problem
from evalledger.ledger.verdicts import (
    definition_of,
    find_grader,
    own_grader,
    scores_of,
    verdicts_of,
)


class Blind(NamedTuple):
    """All that a labeller is shown."""

    number: int
    of: int
    rubric: str | None
    material: str
    allowed: tuple[str, ...]


class Labelled(msgspec.Struct, frozen=True, kw_only=True):
    by: str
    items: int  # Drawn, or read from the file.
    stored: int
    exported: str | None = None


def labeller(store: Ledger, by: str | None) -> str:
    name = (store.origin.actor or "unknown") if by is None else by.strip()
    if problem := name_problem(name):
        raise InputError(f"The labeller's name {problem}. Give another with --by.")
    return name


def runs_named(store: Ledger, names: str | Sequence[str]) -> list[Run]:
    if not (found := [find_run(store, name) for name in as_list(names)]):
        raise InputError("Name a run. List them with `evalledger runs`.")
    return list({run.id: run for run in found}.values())


def items_of(store: Ledger, runs: Sequence[Run], pairs: bool) -> list[Item]:
    """None is of a sealed task."""
    if not pairs:
        return [
            Item(scores.tasks[trial.task_id], (scores.run_id,), (trial,))
            for scores in (scores_of(store, run, None) for run in runs)
            for trial in scores.trials
            if not is_alias(trial.task_id)
        ]
    if len(runs) != 2:
        raise InputError("Pairs come from two different runs. Name both, as A B.")
    (a, b), tasks = runs, suite_of(store, runs[1])
    both = (pair for pair in paired_trials(store, a, b)[0] if not is_alias(pair[0].task_id))
    return [Item(tasks[pair[0].task_id], (a.id, b.id), pair) for pair in both]


def trajectories(
    store: Ledger, items: Sequence[Item], shown: bool = False
) -> Iterator[list[Trajectory]]:
    names = [
        [t.transcript for t in (item.shown if shown else item.trials) if t.transcript]
        for item in items
    ]
    both = zip(items, names, strict=True)
    payloads = store.payloads(name for item, own in both for name in (item.task.blob, *own))
    for own in names:
        task = next(payloads)
        yield [Trajectory(next(payloads), task) for _ in own]


def _material(sides: list[Trajectory], views: Sequence[str]) -> str:
    try:
        work = [prompts.work_of(side, views) for side in sides]
        whole = dict(zip("AB", work, strict=True)) if len(work) == 2 else work[0]
        return prompts.as_text(prompts.task_of(sides[0], views) | whole)
    except CannotGrade:
        if "final_state" not in views:
            raise
        return _material(sides, [view for view in views if view != "final_state"])


def _grader(
    store: Ledger, runs: list[Run], grader: GraderLike | None, judge: str | Pairwise | None
) -> tuple[str | None, Definition | None]:
    if judge is not None:
        name, loaded = load_pairwise(judge)
        return name, definition_of_judge(loaded)
    if grader is None:
        return None, None
    if is_code(grader):
        code = one_grader(grader)
        return name_of(code), fingerprint(store, code).definition()
    ref = find_grader(store, str(grader), *runs)
    return ref.name, definition_of(store, ref.version)


def _draw(
    store: Ledger, runs: list[Run], items: list[Item], version: str | None, n: int, seed: int
) -> list[Item]:
    """Every item has the same chance, and each verdict and mix of tags gets its share."""
    scores: dict[str, float | None] = {}
    for run in runs:
        own = own_grader(store, run)
        verdicts = verdicts_of(store, run.id, version or (own.version if own else ""))
        scores |= {trial: verdict.score for trial, verdict in verdicts.items()}
    chance, lined_up = random.Random(seed), sorted(items, key=lambda item: item.id)
    chance.shuffle(lined_up)
    lined_up.sort(key=lambda i: ([str(scores.get(t.id)) for t in i.trials], sorted(i.task.tags)))
    step, start = max(len(items) / n, 1), chance.random()
    drawn = [lined_up[int((start + place) * step)] for place in range(min(n, len(items)))]
    chance.shuffle(drawn)
    return drawn


@dataclass
class Sample:
    """Items drawn for one labeller."""

    items: list[Item]
    by: str
    grader: str | None
    rubric: str | None
    views: list[str]
    held: Labels
    answers: dict[str, str] = field(default_factory=dict)  # Those given since, by item id.

    @property
    def allowed(self) -> tuple[str, ...]:
        return Pairwise.allowed if len(self.items[0].trials) == 2 else ("pass", "fail")

    def blind(self, store: Ledger, number: int) -> Blind:
        """Counted from 1."""
        [sides] = trajectories(store, [self.items[number - 1]], shown=True)
        material = _material(sides, self.views)
        return Blind(number, len(self.items), self.rubric, material, self.allowed)

    def give(self, store: Ledger, item: Item, answer: str) -> int:
        if answer not in self.allowed:
            raise InputError(f"{answer!r} is no label. Give one of {', '.join(self.allowed)}.")
        stored = add_labels(store, [(item, self.by, item.turned(answer))], self.grader, self.held)
        self.held.add(item, self.by, item.turned(answer))
        self.answers[item.id] = answer
        return stored


def draw_sample(
    store: Ledger,
    runs: str | Sequence[str],
    grader: GraderLike | None,
    judge: str | Pairwise | None,
    pairs: bool,
    who: str,
    n: int,
    seed: int,
) -> Sample:
    """Of what this labeller has not labelled yet."""
    if n < 1:
        raise InputError(f"-n is {n}. Give a number from 1 up.")
    found, erased = runs_named(store, runs), store.erased()
    items, (name, definition) = items_of(store, found, pairs), _grader(store, found, grader, judge)
    held = labels_of(store, items, name)
    done = {item.content for item in held.items.values() if held.by(item, who)}
    left = {
        content: item  # Equal trials are one piece of evidence.
        for item in items[::-1]
        if all(t.outcome == "completed" and t.transcript and not t.failed for t in item.trials)
        and not any(trial.transcript in erased for trial in item.trials)
        and (content := item.content) not in done
    }
    if not left:
        raise InputError(f"No trajectory is left for {who} to label. Name another run.")
    drawn = _draw(
        store, found, list(left.values()), definition.hash if definition else None, n, seed
    )
    jurors = seated(judge_from(definition)) if definition else []
    rubric = "\n".join(dict.fromkeys(juror.rubric for juror in jurors)) or None
    views = [*prompts.DEFAULT_VIEWS, *(view for juror in jurors for view in juror.sees)]
    return Sample(drawn, who, name, rubric, views, held)


def label(
    runs: str | Sequence[str],
    grader: GraderLike | None = None,
    *,
    n: int = 60,
    seed: int = 0,
    pairs: bool = False,
    judge: str | Pairwise | None = None,
    by: str | None = None,
    export: str | os.PathLike[str] | None = None,
    import_: str | os.PathLike[str] | None = None,
    ask: Callable[[Blind], str | None] | None = None,
    ledger: Location = None,
) -> Labelled:
    """Draw trials to be labelled blind: by `ask`, or in a sheet to `export` and then `import_`.

    `ask` returns a label, "" to skip, or None to stop.
    """
    if [export, import_, ask].count(None) != 2:
        raise InputError("Give one of --export and --import; in Python, one of those or `ask`.")
    with Project().open(ledger) as store:
        who, pairs = labeller(store, by), pairs or bool(judge)
        if import_ is not None:
            found = runs_named(store, runs)
            items, (name, _) = items_of(store, found, pairs), _grader(store, found, grader, judge)
            given, held = read_sheet(Path(import_), items, who), labels_of(store, items, name)
            who = ", ".join(sorted({person for _, person, _ in given}))
            return Labelled(by=who, items=len(given), stored=add_labels(store, given, name, held))
        sample, stored = draw_sample(store, runs, grader, judge, pairs, who, n, seed), 0
        if export is not None:
            shown = zip(sample.items, trajectories(store, sample.items, shown=True), strict=True)
            materials = {item.id: _material(sides, sample.views) for item, sides in shown}
            write_sheet(Path(export), sample.rubric, materials)
            return Labelled(by=who, items=len(sample.items), stored=0, exported=str(export))
        assert ask
        for number, item in enumerate(sample.items, 1):
            if (answer := ask(sample.blind(store, number))) is None:
                break
            stored += sample.give(store, item, answer) if answer else 0
        return Labelled(by=who, items=len(sample.items), stored=stored)
