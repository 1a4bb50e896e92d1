"""`report`, `compare`, `flips` and `explain`."""

from typing import Any

import msgspec

from evalledger.analysis import compare as comparing
from evalledger.analysis import explain as explaining
from evalledger.analysis.breakdown import changes_by_tag, means_by_task, rates_by_tag
from evalledger.analysis.compare import Comparison, PairBy
from evalledger.analysis.explain import Change, Explanation
from evalledger.analysis.report import (
    MemberReport,
    Report,
    Stale,
    outcomes,
    pass_rate,
    summarise,
)
from evalledger.api.choosing import GraderChoice, grader_for, not_scored, shared_grader
from evalledger.api.flips import Flips, flips_of, with_luck
from evalledger.api.settings import Location, open_ledger
from evalledger.ledger.definitions import Definition
from evalledger.ledger.events import AnswersChanged
from evalledger.ledger.runs import Run, find_run, of_run
from evalledger.ledger.scores import GraderRef, Scores
from evalledger.ledger.snapshots import snapshot_notes
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import (
    definition_of,
    graders_of,
    has_scored,
    missing_examples,
    scores_of,
    under,
)


def _changed_answers(store: Ledger, run: Run) -> list[Stale]:
    """One for each call of a task, however many of its trials made it."""
    found = {}
    for *_, envelope in store.events(of_run(run.id, AnswersChanged)):
        event = envelope.event
        assert isinstance(event, AnswersChanged)
        for answer in store.load(event.changes, list[dict[str, Any]]):
            found[event.task_id, answer["call"]] = Stale(task_id=event.task_id, **answer)
    return [found[key] for key in sorted(found)]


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
        summarise(scores),
        members=members,
        examples=missing_examples(store, scores),
        notes=snapshot_notes(store, run),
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
    ledger: Location = None,
) -> Report:
    """A run's figures, under the grader that first scored it unless another is named."""
    with open_ledger(ledger) as store:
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
    ledger: Location = None,
) -> Comparison:
    """B minus A, paired by task, under one grader version."""
    with open_ledger(ledger) as store:
        old, new = _both(store, a, b, grader)
        return msgspec.structs.replace(
            with_luck(store, old, new, comparing.compare(old, new, pair_by)),
            by_tag=changes_by_tag(old, new, pair_by) if by_tag else None,
        )


def flips(
    a: str,
    b: str,
    grader: GraderChoice = None,
    *,
    pair_by: PairBy = "content",
    ledger: Location = None,
) -> Flips:
    """The tasks whose score differs between A and B, strongest evidence first."""
    with open_ledger(ledger) as store:
        old, new = _both(store, a, b, grader)
        return flips_of(store, old, new, comparing.compare(old, new, pair_by))


def _grader_changes(
    store: Ledger, old: GraderRef, new: GraderRef, of: str = "grader"
) -> list[Change]:
    before, after = definition_of(store, old.version), definition_of(store, new.version)
    found = explaining.changes(of, before, after)
    earlier = {m.name: m.version for m in before.members} or {old.name: old.version}
    for member in after.members:
        if earlier.get(member.name, member.version) != member.version:
            versions = (
                GraderRef(member.name, earlier[member.name]),
                GraderRef(member.name, member.version),
            )
            found += _grader_changes(store, *versions, of=f"grader {member.name}")
    if bool(before.members) != bool(after.members):  # The two have no parts in common to diff.
        return [change for change in found if change.of != of or change.part.startswith("grader ")]
    return found


def explain(
    a: str,
    b: str,
    grader_a: GraderChoice = None,
    grader_b: GraderChoice = None,
    *,
    pair_by: PairBy = "content",
    ledger: Location = None,
) -> Explanation:
    """Split the change from A's score to B's into its causes. Each run is read under its own
    grader unless another is named; one run against itself goes from its own to its newest."""
    with open_ledger(ledger) as store:
        first, second = find_run(store, a), find_run(store, b)
        old, new = grader_for(store, grader_a, first), grader_for(store, grader_b, second)
        if old is None or new is None:
            raise not_scored(store, None, first if old is None else second)
        if first.id == second.id and grader_b is None:
            new = graders_of(store, second, headline=True)[-1]
        before, after = scores_of(store, first, old), scores_of(store, second, new)
        if has_scored(store, new, first):
            bridge = under(store, before, new)
        elif has_scored(store, old, second):
            bridge = under(store, after, old)
        else:
            raise not_scored(store, new, first)
        changes = _grader_changes(store, old, new)
        if first.config and second.config:
            configs = store.load(first.config, Definition), store.load(second.config, Definition)
            changes += explaining.changes("agent", *configs)
        return explaining.explain(before, after, bridge, changes, pair_by)
