"""Verdicts as they stand once people have overruled some of them."""

from evalledger.ledger.events import CorrectionMade, CorrectionRevoked, Envelope
from evalledger.ledger.runs import of_run
from evalledger.ledger.scores import Corrected, Correction, GraderRef, VerdictRow, combine
from evalledger.ledger.store import Ledger

Standing = dict[tuple[str, str], tuple[str, CorrectionMade]]  # By grader name and trial.


def correction_events(ledger: Ledger, run_id: str) -> list[tuple[str, Envelope]]:
    """Corrections and revocations, oldest first."""
    stored = ledger.events(of_run(run_id, CorrectionMade, CorrectionRevoked))
    return sorted(((name, envelope) for _, name, envelope in stored), key=lambda e: (e[1].at, e[0]))


def standing_corrections(ledger: Ledger, run_id: str) -> Standing:
    """A verdict's latest correction stands. Once that is revoked, the grader's verdict does."""
    events = [(name, envelope.event) for name, envelope in correction_events(ledger, run_id)]
    revoked = {event.correction for _, event in events if isinstance(event, CorrectionRevoked)}
    latest = {(e.grader, e.trial): (name, e) for name, e in events if type(e) is CorrectionMade}
    return {key: found for key, found in latest.items() if found[0] not in revoked}


def overrule(verdicts: dict[str, VerdictRow], grader: GraderRef, standing: Standing) -> None:
    for (name, trial), (event_id, event) in standing.items():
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
