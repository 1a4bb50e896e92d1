"""Verdicts as they stand once people have overruled some of them."""

from typing import NamedTuple

from evalledger.ledger import tables
from evalledger.ledger.events import CorrectionMade, CorrectionRevoked
from evalledger.ledger.scores import Corrected, Correction, GraderRef, VerdictRow, combine
from evalledger.ledger.store import Ledger, Written

Standing = dict[tuple[str, str], Written[CorrectionMade]]  # By grader name and trial.


class Corrections(NamedTuple):
    made: list[Written[CorrectionMade]]  # Oldest first.
    revoked: set[str]

    def standing(self) -> Standing:
        """A verdict's latest correction stands. Once that is revoked, the grader's verdict does."""
        latest = {(each.event.grader, each.event.trial): each for each in self.made}
        return {key: each for key, each in latest.items() if each.id not in self.revoked}


def corrections_in(ledger: Ledger, run_id: str) -> Corrections:
    own = tables.events.c.run == run_id
    made = ledger.in_order(own, CorrectionMade)
    revocations = ledger.in_order(own, CorrectionRevoked) if made else []
    return Corrections(made, {each.event.correction for each in revocations})


def standing_corrections(ledger: Ledger, run_id: str) -> Standing:
    return corrections_in(ledger, run_id).standing()


def overrule(verdicts: dict[str, VerdictRow], grader: GraderRef, standing: Standing) -> None:
    for (name, trial), (_, event_id, _, event) in standing.items():
        if name == grader.name:
            was = verdicts.get(trial)
            was = was.was if isinstance(was, Corrected) else was
            by = Correction(event_id, name, event.grader_version != grader.version)
            verdicts[trial] = Corrected("graded", event.score, event.reason, was, (by,))


def recombine(verdicts: dict[str, VerdictRow], required: dict[str, dict[str, VerdictRow]]) -> None:
    """Make a combination's verdicts again, where those of its members were corrected."""
    found: dict[str, tuple[Correction, ...]] = {}
    for member in required.values():
        for trial, verdict in member.items():
            if isinstance(verdict, Corrected):
                found[trial] = found.get(trial, ()) + verdict.by
    for trial, by in found.items():
        status, score, _ = combine({name: given.get(trial) for name, given in required.items()})
        verdicts[trial] = Corrected(status, score, None, verdicts.get(trial), by)
