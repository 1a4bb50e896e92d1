"""Which grader version a figure is made under."""

from collections.abc import Callable
from typing import Any

from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import (
    definition_of,
    find_grader,
    graders_of,
    has_scored,
    own_grader,
)

GraderChoice = str | Callable[..., Any] | None


def member_versions(store: Ledger, grader: GraderRef) -> dict[str, str]:
    """By name. A grader that is no combination is its own one member."""
    members = definition_of(store, grader.version).members
    return {member.name: member.version for member in members} or {grader.name: grader.version}


def not_scored(store: Ledger, grader: GraderRef | None, run: Run) -> InputError:
    command = f"`evalledger rescore {run.name}`"
    if grader is None:
        return InputError(f"No grader has scored run {run.name}. Score it with {command}.")
    return InputError(
        f"Grader {grader} has not scored run {run.name}, and no figure mixes grader versions. Run "
        f"{command}, with a --grader for each of {', '.join(member_versions(store, grader))} "
        "unless evalledger.toml lists them."
    )


def named_grader(store: Ledger, choice: str | Callable[..., Any], *runs: Run) -> GraderRef:
    if isinstance(choice, str) and ":" not in choice:
        grader = find_grader(store, choice, *runs)
    else:
        from evalledger.api.code import current_version

        grader = current_version(store, choice)
    for run in runs:
        if not has_scored(store, grader, run):
            raise not_scored(store, grader, run)
    return grader


def grader_for(store: Ledger, choice: GraderChoice, run: Run) -> GraderRef | None:
    return own_grader(store, run) if choice is None else named_grader(store, choice, run)


def shared_grader(store: Ledger, choice: GraderChoice, a: Run, b: Run) -> GraderRef:
    """Without a choice: B's most recent headline grader that has all the members of its first.
    A rescore with edited or added graders takes over; one with a rule on the side does not."""
    if choice is not None:
        return named_grader(store, choice, a, b)
    headlines = graders_of(store, b, headline=True)
    if not headlines:
        raise not_scored(store, None, b)
    needed = set(member_versions(store, headlines[0]))
    grader = next(g for g in reversed(headlines) if needed <= set(member_versions(store, g)))
    # As a headline: having scored A as one member of a combination says nothing of the others.
    if all(grader.version != g.version for g in graders_of(store, a, headline=True)):
        raise not_scored(store, grader, a)
    return grader
