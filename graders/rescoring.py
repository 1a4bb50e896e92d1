"""Scoring runs with one grader or with a combination of them."""

from collections import Counter
from collections.abc import Sequence

from evalledger.executors.choice import Execution
from evalledger.graders.combine import COMBINED, combination
from evalledger.graders.court import Court
from evalledger.graders.grader import Grader
from evalledger.graders.scoring import Counts, Pending, Progress, Scoring, add_verdicts
from evalledger.graders.work import Sample, work_on
from evalledger.ledger.definitions import IMPORTED, Member
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef, combine
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import name_problem
from evalledger.ledger.verdicts import begin_scoring, define, members_of, verdicts_of


def name_of(grader: Grader | GraderRef) -> str:
    if isinstance(grader, GraderRef):
        return grader.name
    return grader.name or getattr(
        grader.function, "__name__", type(grader.function).__name__.lower()
    ).strip("<>")


def check_graders(graders: Sequence[Grader | GraderRef]) -> None:
    for name, count in Counter(map(name_of, graders)).items():
        if count > 1:
            raise InputError(f"Two graders are named {name}. Rename one: grader(it, name=...).")
        if problem := name_problem(name) or ("holds @ or :" if {"@", ":"} & set(name) else None):
            raise InputError(f"The grader name {name!r} {problem}. Choose another.")
    for grader in graders:
        if isinstance(grader, Grader) and name_of(grader) in (COMBINED, IMPORTED):
            raise InputError(f"The grader name {name_of(grader)} is reserved. Choose another.")
    if len(graders) > 1 and all(getattr(g, "role", "required") != "required" for g in graders):
        raise InputError("None of these graders is required, so no trial could fail. Require one.")


def _combine_run(
    ledger: Ledger, run: Run, members: list[Member], counts: Counts, sample: Sample
) -> GraderRef:
    definition = combination(members)
    ref = GraderRef(COMBINED, definition.hash)
    required = {
        m.name: verdicts_of(ledger, run.id, m.version) for m in members if m.role == "required"
    }
    completed, held, due = work_on(ledger, run, ref.version, sample)
    counts.cached += len(completed) - len(due)
    pending = []
    for trial in due:
        result = combine({name: verdicts.get(trial.id) for name, verdicts in required.items()})
        pending.append(Pending(trial.id, result))
        counts.add(result)
    with ledger.write() as batch:
        define(ledger, batch, definition)
        if sample is None:
            begin_scoring(ledger, batch, run, ref, headline=True)
        add_verdicts(batch, run, ref.version, pending, held)
    return ref


def stored_members(ledger: Ledger, graders: Sequence[Grader | GraderRef]) -> dict[str, Member]:
    """A stored combination gives its members, with their roles."""
    return {
        member.name: member
        for ref in graders
        if isinstance(ref, GraderRef)
        for member in members_of(ledger, ref)
    }


def rescore(
    ledger: Ledger,
    court: Court,
    runs: Sequence[Run],
    graders: Sequence[Grader | GraderRef],
    progress: Progress,
    sample: Sample,
    execution: Execution,
) -> tuple[GraderRef, Counts]:
    """Give every completed trial a verdict under today's version of each grader. A stored grader
    is never run: its verdicts only take part in the combination. The verdicts on a `sample` are
    stored, but its runs do not count as scored, so no figure is made of them."""
    check_graders(graders)
    members = stored_members(ledger, graders)
    for grader in (each for each in graders if isinstance(each, Grader)):
        # Each is hashed just before it runs, so it sees what the one before has cached.
        scoring = Scoring(
            ledger, court, grader, name_of(grader), len(graders) == 1, progress, sample, execution
        )
        ref, counts = scoring.score(runs)
        if len(graders) == 1:
            return ref, counts
        members[ref.name] = Member(ref.name, ref.version, grader.role, grader.margin)
    counts = Counts()
    refs = [_combine_run(ledger, run, list(members.values()), counts, sample) for run in runs]
    return refs[0], counts
