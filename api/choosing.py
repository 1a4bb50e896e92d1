"""Which grader version a figure is made under."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evalledger.api.settings import Project
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef, screen_name
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import (
    find_grader,
    graders_of,
    has_scored,
    members_of,
    own_grader,
)

if TYPE_CHECKING:
    from evalledger.api.judging import Judging

GraderChoice = str | Callable[..., Any] | None


@dataclass(frozen=True)
class Screening:
    """What a command says of frontier judging. None leaves a setting to the panel."""

    frontier: bool = True
    floor: float | None = None
    audit: float | None = None
    max_cost: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("floor", self.floor), ("audit", self.audit)):
            if value is not None and not 0 <= value <= 1:
                raise InputError(f"--{name} is {value}. Give a fraction from 0 to 1.")


def judging_for(
    store: Ledger, project: Project, choice: GraderChoice, screening: Screening, *runs: Run
) -> "Judging | None":
    """None where no panel with a screen is in play. Without a choice, the project's graders are
    loaded only if a screen has scored one of the runs, or nothing has scored the last."""
    if choice is not None:
        references = [] if isinstance(choice, str) and ":" not in choice else [choice]
    else:
        is_screened = any(g.name.endswith(screen_name("")) for g in graders_of(store, *runs))
        wanted = is_screened or not graders_of(store, runs[-1])
        references = [project.code(g) for g in project.settings.run.graders if wanted]
    if not references:
        return None
    from evalledger.api.judging import load_judging

    return load_judging(store, project, references, screening)


def member_versions(store: Ledger, grader: GraderRef) -> dict[str, str]:
    """By name."""
    return {member.name: member.version for member in members_of(store, grader)}


def not_scored(store: Ledger, grader: GraderRef | None, run: Run, *others: Run) -> InputError:
    command = f"`evalledger rescore {' '.join(each.name for each in (run, *others))}`"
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
