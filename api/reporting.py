"""`report`, `compare` and `flips`."""

from typing import Any

import msgspec

from evalledger.analysis import compare as comparing
from evalledger.analysis.breakdown import changes_by_tag, means_by_task, rates_by_tag
from evalledger.analysis.compare import Comparison, PairBy
from evalledger.analysis.report import (
    MemberReport,
    Report,
    Stale,
    outcomes,
    pass_rate,
    summarise,
)
from evalledger.api.attempts import Sides
from evalledger.api.choosing import GraderChoice, Screening, grader_for, judging_for, shared_grader
from evalledger.api.flips import Flips, flips_of, with_luck
from evalledger.api.settings import AsOf, Openable, Project, open_ledger
from evalledger.ledger.events import AnswersChanged
from evalledger.ledger.runs import Run, find_run, of_run
from evalledger.ledger.scores import GraderRef, Scores, is_alias
from evalledger.ledger.sealing import Seals
from evalledger.ledger.snapshots import snapshot_notes
from evalledger.ledger.store import Ledger, per_run
from evalledger.ledger.tasks import Task
from evalledger.ledger.values import loads
from evalledger.ledger.verdicts import (
    definition_of,
    missing_examples,
    scores_of,
    under,
)

# What other tools' data sets call `expected`.
_ANSWER_FIELDS = frozenset(
    {"answer", "target", "ideal", "reference", "gold", "label", "solution", "output"}
    | {"ground_truth", "expected_output", "expected_answer", "correct_answer"}
)


def _changed_answers(store: Ledger, run: Run) -> list[Stale]:
    """One for each call of a task, however many of its trials made it."""
    found, seals = {}, Seals(store)
    for *_, envelope in store.events(of_run(run.id, AnswersChanged)):
        event = envelope.event
        assert isinstance(event, AnswersChanged)
        if seals.hides(event):
            continue
        for answer in store.load(event.changes, list[dict[str, Any]]):
            found[event.task_id, answer["call"]] = Stale(task_id=event.task_id, **answer)
    return [found[key] for key in sorted(found)]


def _nothing_expected(store: Ledger, scores: Scores) -> list[str]:
    """A note, if no trial has scored and the suite has its answers under another name."""
    if not scores.verdicts or any(score for _, score in scores.graded()):
        return []
    found: set[str] = set()
    for data in store.payloads(t.blob for t in scores.tasks.values() if not is_alias(t.id)):
        task = loads(data, Task)
        if task.expected is not None:
            return []
        found.update(name for name in task.metadata if name.strip().casefold() in _ANSWER_FIELDS)
    return [
        f"No trial passed, and no task has an `expected`, so `t.task.expected` is None. Rename "
        f"`{name}` to `expected` in the suite, or have the grader read `t.task.metadata[{name!r}]`."
        for name in sorted(found)[:1]
    ]


def summary_of(store: Ledger, scores: Scores) -> Report:
    """`scores` are of one whole run."""
    return store.remembered(scores.run_id, ("summary", scores.grader), lambda: summarise(scores))


@per_run
def report_on(
    store: Ledger, run: Run, grader: GraderRef | None, by_tag: bool = False, tasks: bool = False
) -> Report:
    scores = scores_of(store, run, grader)
    members = []
    for member in definition_of(store, grader.version).members if grader else ():
        own = under(store, scores, GraderRef(member.name, member.version))
        members.append(
            MemberReport(
                **msgspec.structs.asdict(outcomes(own)),
                grader=member.name,
                grader_version=member.version,
                role=member.role,
                pass_rate=pass_rate(own),
            )
        )
    return msgspec.structs.replace(
        summary_of(store, scores),
        members=members,
        examples=missing_examples(store, scores),
        notes=[*snapshot_notes(store, run), *_nothing_expected(store, scores)],
        changed_answers=_changed_answers(store, run),
        by_tag=rates_by_tag(scores) if by_tag else None,
        by_task=means_by_task(scores) if tasks else None,
    )


def report(
    run: str,
    grader: GraderChoice = None,
    *,
    by_tag: bool = False,
    tasks: bool = False,
    as_of: AsOf = None,
    ledger: Openable = None,
) -> Report:
    """A run's figures, under the grader that first scored it unless another is named."""
    with open_ledger(ledger, as_of=as_of) as store:
        found = find_run(store, run)
        return report_on(store, found, grader_for(store, grader, found), by_tag, tasks)


def _both(store: Ledger, a: str, b: str, grader: GraderChoice) -> tuple[Scores, Scores]:
    first, second = find_run(store, a), find_run(store, b)
    shared = shared_grader(store, grader, first, second)
    return scores_of(store, first, shared), scores_of(store, second, shared)


def compare(
    a: str,
    b: str,
    grader: GraderChoice = None,
    *,
    pair_by: PairBy = "content",
    by_tag: bool = False,
    frontier: bool = True,
    floor: float | None = None,
    audit: float | None = None,
    max_cost: float | None = None,
    as_of: AsOf = None,
    ledger: Openable = None,
) -> Comparison:
    """B minus A, paired by task, under one grader version.

    A panel with a screen judges on the frontier, or with `frontier=False` every trial. `floor` and
    `audit` replace the panel's own. With `as_of`, nothing is judged.
    """
    project, screening = Project(), Screening(frontier, floor, audit, max_cost)
    with project.open(ledger, as_of=as_of) as store:
        runs, front = (find_run(store, a), find_run(store, b)), None
        may_judge = as_of is None and not store.is_read_only
        if may_judge and (judging := judging_for(store, project, grader, screening, *runs)):
            shared, front = judging.of(Sides([runs[0]], [runs[1]]), pair_by, pools=False)
        else:
            shared = shared_grader(store, grader, *runs)
        old, new = front.pooled()[:2] if front else (scores_of(store, run, shared) for run in runs)
        return msgspec.structs.replace(
            with_luck(store, old, new, comparing.compare(old, new, pair_by)),
            by_tag=changes_by_tag(old, new, pair_by) if by_tag else None,
            frontier=front.report() if front else None,
        )


def flips(
    a: str,
    b: str,
    grader: GraderChoice = None,
    *,
    pair_by: PairBy = "content",
    as_of: AsOf = None,
    ledger: Openable = None,
) -> Flips:
    """The tasks whose score differs between A and B, strongest evidence first."""
    with open_ledger(ledger, as_of=as_of) as store:
        old, new = _both(store, a, b, grader)
        return flips_of(store, old, new, comparing.compare(old, new, pair_by))
