"""`explain`."""

from typing import Any

from msgspec.structs import replace

from evalledger.analysis import explain as explaining
from evalledger.analysis.changes import Change, Differences, changes, task_changes
from evalledger.analysis.compare import PairBy, natural
from evalledger.analysis.explain import Explanation
from evalledger.api.choosing import GraderChoice, grader_for, member_versions, not_scored
from evalledger.api.settings import AsOf, Openable, open_ledger
from evalledger.ledger.definitions import Definition
from evalledger.ledger.runs import Run, find_run
from evalledger.ledger.scores import GraderRef, Scores, is_alias
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import decode
from evalledger.ledger.verdicts import (
    definition_of,
    graders_of,
    has_scored,
    missing_examples,
    scores_of,
    under,
)


def _grader_changes(
    store: Ledger, old: GraderRef, new: GraderRef, of: str = "grader"
) -> list[Change]:
    before, after = definition_of(store, old.version), definition_of(store, new.version)
    found = changes(of, before, after)
    earlier = member_versions(store, old)
    for member in after.members:
        if earlier.get(member.name, member.version) != member.version:
            versions = (
                GraderRef(member.name, earlier[member.name]),
                GraderRef(member.name, member.version),
            )
            found += _grader_changes(store, *versions, of=f"grader {member.name}")
    if bool(before.members) != bool(after.members):  # The two have no parts in common to diff.
        return [change for change in found if change.of != of or change.kind == "member"]
    return found


def _task_changes(store: Ledger, a: Scores, b: Scores) -> dict[str, dict[str, Change]]:
    edited = {}
    for name in a.tasks.keys() & b.tasks.keys():
        old, new = a.tasks[name], b.tasks[name]
        if old.blob != new.blob and old.task_hash and new.task_hash and not is_alias(name):
            edited[name] = old.blob, new.blob
    names = sorted(edited, key=natural)
    tasks = map(decode, store.payloads(blob for name in names for blob in edited[name]))
    found = {name: task_changes(next(tasks), next(tasks)) for name in names}
    return {name: fields for name, fields in found.items() if fields}


def _rerecorded(store: Ledger, a: Scores, b: Scores) -> list[str]:
    if not a.recordings or not b.recordings or a.recordings == b.recordings:
        return []
    old, new = (
        {(tape["task_id"], tape["transcript"]) for tape in store.load(blob, list[dict[str, Any]])}
        for blob in (a.recordings, b.recordings)
    )
    return sorted({task for task, _ in old ^ new}, key=natural)


def _differences(store: Ledger, first: Run, second: Run, a: Scores, b: Scores) -> Differences:
    assert a.grader and b.grader
    found, configs = _grader_changes(store, a.grader, b.grader), None
    if first.config and second.config:
        configs = store.load(first.config, Definition), store.load(second.config, Definition)
        found += changes("agent", *configs)
    tasks = _task_changes(store, a, b)
    return Differences(
        changes=found + [change for fields in tasks.values() for change in fields.values()],
        tasks={name: list(fields) for name, fields in tasks.items()},
        configs=configs,
        rerecorded=_rerecorded(store, a, b),
    )


def explain(
    a: str,
    b: str,
    grader_a: GraderChoice = None,
    grader_b: GraderChoice = None,
    *,
    pair_by: PairBy = "content",
    as_of: AsOf = None,
    ledger: Openable = None,
) -> Explanation:
    """Split the change from A's score to B's into its causes. Each run is read under its own
    grader unless another is named; one run against itself goes from its own to its newest."""
    with open_ledger(ledger, as_of=as_of) as store:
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
        found = _differences(store, first, second, before, after)
        result = explaining.explain(before, after, bridge, found, pair_by)
        causes = (missing_examples(store, each).get("ungraded") for each in (after, before))
        why = next(filter(None, causes), None)
        return replace(result, notes=[f"First ungraded: {why}", *result.notes]) if why else result
