"""What a rescore would do. No grader runs, and nothing is stored."""

from collections.abc import Sequence

from evalledger.graders.combine import COMBINED, combination
from evalledger.graders.grader import Grader
from evalledger.graders.rescoring import check_graders, name_of, stored_members
from evalledger.graders.scoring import Counts, fingerprint
from evalledger.graders.work import Sample, subjects_of, work_on
from evalledger.ledger.definitions import Member
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import Ledger


def _counts(ledger: Ledger, runs: Sequence[Run], grader: GraderRef, sample: Sample) -> Counts:
    counts, earlier = Counts(), set[str]()
    for run in runs:
        completed, _, due = work_on(ledger, run, grader.version, sample)
        _, subjects, cached = subjects_of(ledger, run, grader.version, due)
        fresh = sum(s not in cached and s not in earlier for s in subjects.values())
        unreadable = len(due) - len(subjects)
        counts.graded += fresh
        counts.ungraded += unreadable
        counts.cached += len(completed) - fresh - unreadable
        if grader.name != COMBINED:  # Its verdicts are made anew for each run.
            earlier.update(subjects.values())
    return counts


def forecast(
    ledger: Ledger, runs: Sequence[Run], graders: Sequence[Grader | GraderRef], sample: Sample
) -> dict[GraderRef, Counts]:
    """For each grader that would run, and last for their combination, if there is one."""
    check_graders(graders)
    members, refs = stored_members(ledger, graders), []
    for grader in (each for each in graders if isinstance(each, Grader)):
        refs.append(
            ref := GraderRef(name_of(grader), fingerprint(ledger, grader).definition().hash)
        )
        members[ref.name] = Member(ref.name, ref.version, grader.role, grader.margin)
    if len(graders) > 1:
        refs.append(GraderRef(COMBINED, combination(list(members.values())).hash))
    return {ref: _counts(ledger, runs, ref, sample) for ref in refs}
