"""Which grader version a figure is made under."""

from collections.abc import Callable
from typing import Any

from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import find_grader, graders_of, has_scored, own_grader

GraderChoice = str | Callable[..., Any] | None


def not_scored(grader: GraderRef | None, run: Run) -> InputError:
    what = f"Grader {grader}" if grader else "No grader"
    return InputError(
        f"{what} has {'not ' * bool(grader)}scored run {run.name}, and no figure mixes grader "
        f"versions. Bring it up to date with `evalledger rescore {run.name} --grader FILE.py:NAME`."
    )


def named_grader(store: Ledger, choice: str | Callable[..., Any], *runs: Run) -> GraderRef:
    if isinstance(choice, str) and ":" not in choice:
        grader = find_grader(store, choice, *runs)
    else:
        from evalledger.api.code import current_version

        grader = current_version(store, choice)
    for run in runs:
        if not has_scored(store, grader, run):
            raise not_scored(grader, run)
    return grader


def grader_for(store: Ledger, choice: GraderChoice, run: Run) -> GraderRef | None:
    return own_grader(store, run) if choice is None else named_grader(store, choice, run)


def shared_grader(store: Ledger, choice: GraderChoice, a: Run, b: Run) -> GraderRef:
    """Without a choice: B's own grader if it has scored A too, or else the headline grader most
    recently used that has scored both."""
    if choice is not None:
        return named_grader(store, choice, a, b)
    own = own_grader(store, b)
    for grader in filter(None, (own, *reversed(graders_of(store, a, b, headline=True)))):
        if has_scored(store, grader, a) and has_scored(store, grader, b):
            return grader
    raise not_scored(own, a if own else b)
