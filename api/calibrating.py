"""`calibrate`: a grader's own verdicts against labels."""

import os
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import msgspec

from evalledger.analysis.agreement import (
    Agreement,
    Lean,
    Rated,
    agreement,
    length_bias,
    majority,
    share,
)
from evalledger.analysis.compare import natural
from evalledger.api.code import GraderLike, is_code, one_grader
from evalledger.api.courts import court_of
from evalledger.api.labelling import items_of, labeller, runs_named, trajectories
from evalledger.api.preferring import judged_pairs, load_pairwise
from evalledger.api.rescoring import score_runs
from evalledger.api.settings import Openable, Project
from evalledger.graders import judge_prompts as prompts
from evalledger.graders.court import Court, total
from evalledger.graders.grader import Grader
from evalledger.graders.judges import Pairwise, definition_of_judge
from evalledger.graders.rescoring import name_of
from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.label_files import pass_or_fail, read_labels
from evalledger.ledger.labels import Item, Labels, add_labels, labels_of, use
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import definition_of, find_grader, verdicts_of

File = str | os.PathLike[str] | None


class Said(NamedTuple):
    verdict: str | None
    reason: str | None
    orders: tuple[str, str] | None = None


class Case(NamedTuple):
    item: Item
    labels: dict[str, str]  # By labeller.
    label: str | None  # Their majority.
    said: Said
    is_fresh: bool


class Disagreement(msgspec.Struct, frozen=True, kw_only=True):
    run: str
    task_id: str
    index: int
    label: str | None
    labels: dict[str, str]
    verdict: str | None
    reason: str | None


class Labellers(Agreement, frozen=True, kw_only=True):
    between: tuple[str, str]


class Calibration(Agreement, frozen=True, kw_only=True):
    """`items` of the `labelled` have both a label and a verdict. The others are `split`, `ungraded`
    or, for pairs, `inconsistent`."""

    grader: str
    grader_version: str
    labelled: int
    fresh: int  # Distinct, and no earlier version was calibrated on them.
    split: int  # Their labellers have no majority.
    ungraded: int
    inconsistent: int
    orders: list[Agreement]  # For pairs: with A shown first, and with B.
    position_bias: float | None  # How often the side shown first wins.
    length_bias: Lean | None
    labellers: list[Labellers]
    disagreements: list[Disagreement]
    unjudged: list[Disagreement]  # The ungraded and the inconsistent.
    spent_usd: float | None


def _on_trials(
    store: Ledger, court: Court, runs: list[Run], grader: Grader | GraderRef, items: list[Item]
) -> tuple[GraderRef, list[Said]]:
    trials = [item.trials[0].id for item in items]
    if isinstance(grader, Grader):
        grader = score_runs(store, court, runs, [grader], False, set(trials))[0]
    verdicts = {t: v for r in runs for t, v in verdicts_of(store, r.id, grader.version).items()}
    reasons = store.texts(v.reason for t in trials if (v := verdicts.get(t)))
    return grader, [
        Said(
            None if v.score is None else pass_or_fail(v.score),
            v.reason and reasons[v.reason],
        )
        if (v := verdicts.get(trial))
        else Said(None, "This version has not graded it.")
        for trial in trials
    ]


def _on_pairs(
    store: Ledger, court: Court, b: Run, judge: Pairwise, items: list[Item]
) -> list[Said]:
    pairs = judged_pairs(store, court, judge, b, [(i.trials[0], i.trials[1]) for i in items])
    return [
        Said(p.outcome if p.outcome in judge.allowed else None, "\n".join(p.reasons), p.verdicts)
        for p in pairs
    ]


def cases_of(
    store: Ledger,
    court: Court,
    runs: list[Run],
    grader: GraderLike | None,
    judge: str | Pairwise | None,
    file: File,
    by: str | None,
) -> tuple[GraderRef, list[Case]]:
    """Grades only what is labelled, and records that this version has seen those labels."""
    chosen: Grader | GraderRef
    if judge is not None and grader is None:
        name, pairwise = load_pairwise(judge)
        chosen = GraderRef(name, definition_of_judge(pairwise).hash)
    elif grader is not None and judge is None:
        chosen = one_grader(grader) if is_code(grader) else find_grader(store, str(grader), *runs)
    else:
        raise InputError("Give either --grader, or a pairwise --judge with two runs.")
    name, items = name_of(chosen), items_of(store, runs, judge is not None)
    labels = labels_of(store, items, name)
    if file is not None:
        if len(runs) > 1 and judge is None:
            raise InputError("A label file is for one run. Give each run's file on its own first.")
        given = read_labels(Path(file), items, labeller(store, by))
        add_labels(store, given, name, labels)
        labels = Labels({}, {})
        for item, who, label in given:
            labels.add(item, who, label)
    if not labels.items:
        raise InputError(f"There is no label for {name} here. Use `evalledger label` or --labels.")
    places = {run.id: place for place, run in enumerate(runs)}
    items = sorted(
        labels.items.values(),
        key=lambda item: (natural(item.task.id), item.trials[0].index, places[item.runs[0]]),
    )
    if judge is not None and isinstance(chosen, GraderRef):
        ref, said = chosen, _on_pairs(store, court, runs[1], pairwise, items)
    else:
        ref, said = _on_trials(store, court, runs, chosen, items)
    # A version that gave no verdict showed nothing to tune on.
    seen = [i for i, s in zip(items, said, strict=True) if s.verdict or s.orders]
    for member in definition_of(store, ref.version).members:
        use(store, GraderRef(member.name, member.version), seen)
    used = use(store, ref, seen)
    return ref, [
        Case(i, votes, majority(votes.values()), s, i.content not in used)
        for i, s in zip(items, said, strict=True)
        for votes in [labels.given[i.id]]
    ]


def _rated(case: Case, label: str | None, verdict: str | None) -> list[Rated]:
    task = case.item.task
    return [Rated(task.cluster or task.id, label, verdict)] if label and verdict else []


def rated(cases: Sequence[Case]) -> list[Rated]:
    return [each for case in cases for each in _rated(case, case.label, case.said.verdict)]


def _labellers(cases: list[Case]) -> list[Labellers]:
    found = []
    for a, b in combinations(sorted({who for case in cases for who in case.labels}), 2):
        if both := [r for c in cases for r in _rated(c, c.labels.get(a), c.labels.get(b))]:
            found.append(Labellers(**msgspec.structs.asdict(agreement(both)), between=(a, b)))
    return found


def _lengths(store: Ledger, items: list[Item]) -> list[list[int]]:
    return [
        [len(prompts.as_text(prompts.work_of(side, prompts.DEFAULT_VIEWS))) for side in sides]
        for sides in trajectories(store, items)
    ]


def calibrate(
    runs: str | Sequence[str],
    grader: GraderLike | None = None,
    labels: File = None,
    *,
    judge: str | Pairwise | None = None,
    by: str | None = None,
    concurrency: int | None = None,
    max_cost: float | None = None,
    ledger: Openable = None,
) -> Calibration:
    """Compare a grader's own verdicts with the stored labels, or with those of the file `labels`,
    which are stored too. A pairwise `judge` takes two runs."""
    project = Project()
    with project.open(ledger) as store:
        found, court = runs_named(store, runs), court_of(store, project, concurrency, max_cost)
        ref, cases = cases_of(store, court, found, grader, judge, labels, by)
        settled, names = [c for c in cases if c.label], {run.id: run.name for run in found}
        lengths = _lengths(store, [c.item for c in settled if c.said.verdict])
    asked = [(c, c.said.orders) for c in settled if c.said.orders]
    orders = [[r for c, o in asked for r in _rated(c, c.label, o[n])] for n in (0, 1) if asked]
    firsts = [v == first for _, o in asked for v, first in zip(o, "ab", strict=True) if v != "tie"]
    listed = [
        Disagreement(
            run=names[item.runs[-1]],
            task_id=item.task.id,
            index=item.trials[0].index,
            label=label,
            labels=given,
            verdict=said.verdict,
            reason=said.reason,
        )
        for item, given, label, said, _ in settled
        if said.verdict != label
    ]
    return Calibration(
        **msgspec.structs.asdict(agreement(rated(cases))),
        grader=ref.name,
        grader_version=ref.version,
        labelled=len(cases),
        fresh=len({case.item.content for case in cases if case.is_fresh}),
        split=len(cases) - len(settled),
        ungraded=sum(not (c.said.verdict or c.said.orders) for c in settled),
        inconsistent=sum(one != other for _, (one, other) in asked),
        orders=[agreement(order) for order in orders],
        position_bias=share(firsts),
        length_bias=length_bias(rated(cases), lengths),
        labellers=_labellers(cases),
        disagreements=[each for each in listed if each.verdict],
        unjudged=[each for each in listed if not each.verdict],
        spent_usd=total(court.paid),
    )
