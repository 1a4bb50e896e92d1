"""`rescore`."""

from collections.abc import Sequence

import msgspec

from evalledger.analysis.report import Outcomes, outcomes, pass_rate
from evalledger.api.code import GraderLike, as_list, is_code, load_graders
from evalledger.api.progress import progress_bar
from evalledger.api.settings import Location, Project
from evalledger.graders import rescoring
from evalledger.graders.grader import Grader
from evalledger.graders.scoring import Counts
from evalledger.identity.reads import noticing_existence
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run, find_run, select_runs
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import find_grader, missing_examples, scores_of
from evalledger.replay.context import guarded


class RunScore(Outcomes, frozen=True, kw_only=True):
    run: str
    name: str
    pass_rate: float | None
    why_ungraded: str | None


class Rescored(msgspec.Struct, frozen=True, kw_only=True):
    """`graded` trials got a verdict now, `cached` had one, and `ungraded` still have none."""

    grader: str
    grader_version: str
    graded: int
    cached: int
    ungraded: int
    runs: list[RunScore]


def score_runs(
    store: Ledger, runs: Sequence[Run], graders: Sequence[Grader | GraderRef], progress: bool
) -> tuple[GraderRef, Counts]:
    total = sum(run.started.planned for run in runs) * sum(isinstance(g, Grader) for g in graders)
    with guarded(), noticing_existence(), progress_bar(progress, "grading", total) as advance:
        return rescoring.rescore(store, runs, graders, advance)


def _run_score(store: Ledger, run: Run, grader: GraderRef) -> RunScore:
    scores = scores_of(store, run, grader)
    return RunScore(
        **msgspec.structs.asdict(outcomes(scores)),
        run=run.id,
        name=run.name,
        pass_rate=pass_rate(scores),
        why_ungraded=missing_examples(store, scores).get("ungraded"),
    )


def rescore(
    runs: str | Sequence[str] = (),
    graders: GraderLike | Sequence[GraderLike] | None = None,
    *,
    all: bool = False,
    progress: bool = False,
    ledger: Location = None,
) -> Rescored:
    """Grade stored trajectories with the graders' code as it is now. No agent and no tool runs.

    Several graders are combined. A stored grader, such as "imported", may be one of them.
    """
    project = Project()
    if all == bool(runs):
        raise InputError("Name the runs to rescore, or give --all.")
    references = as_list(graders) or [project.code(g) for g in project.settings.run.graders]
    code, _ = load_graders([reference for reference in references if is_code(reference)])
    if not code:
        raise InputError(
            "Give a grader's code with --grader file.py:name. The ledger keeps a grader's source "
            "to show what changed, and never runs it."
        )
    with project.open(ledger) as store:
        found = (
            list(select_runs(store))[::-1] if all else [find_run(store, r) for r in as_list(runs)]
        )
        found = list({run.id: run for run in found}.values())
        if not found:
            raise InputError("The ledger has no run to rescore. Make one with `evalledger run`.")
        stored = [find_grader(store, str(r), *found) for r in references if not is_code(r)]
        grader, counts = score_runs(store, found, [*stored, *code], progress)
        return Rescored(
            grader=grader.name,
            grader_version=grader.version,
            graded=counts.graded,
            cached=counts.cached,
            ungraded=counts.ungraded,
            runs=[_run_score(store, run, grader) for run in found],
        )
