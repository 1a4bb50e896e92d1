"""`pin`."""

from collections.abc import Sequence

import msgspec

from evalledger.analysis.agreement import MIN_KAPPA, MIN_LABELS, Agreement, agreement, shortfalls
from evalledger.api.calibrating import Case, File, cases_of, rated
from evalledger.api.code import GraderLike
from evalledger.api.courts import court_of
from evalledger.api.labelling import runs_named
from evalledger.api.settings import Location, Project
from evalledger.graders.judges import Pairwise, judge_from, seated
from evalledger.ledger import tables
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import GraderPinned
from evalledger.ledger.juries import replies
from evalledger.ledger.pins import Pin, latest_pin
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import value_hash
from evalledger.ledger.verdicts import definition_of


class Pinned(Agreement, frozen=True, kw_only=True):
    """The figures are of the fresh labels alone."""

    grader: str
    grader_version: str
    pinned: bool
    reasons: list[str]  # Why not.
    used: int  # Labels left out, since an earlier version was calibrated on them.
    pin: Pin | None


def _snapshots(store: Ledger, version: str, cases: list[Case]) -> dict[str, list[str]]:
    """Those that answered on the labelled trials, unless these all share other trials' replies."""
    trials = {trial.id for case in cases for trial in case.item.trials}
    given = replies(store, tables.replies.c.grader_version == version)
    given = [reply for reply in given if reply.trial in trials] or given
    return {
        model: sorted({r.snapshot for r in given if r.model == model and r.snapshot})
        for model in sorted({reply.model for reply in given})
    }


def pin(
    runs: str | Sequence[str],
    grader: GraderLike | None = None,
    labels: File = None,
    *,
    judge: str | Pairwise | None = None,
    by: str | None = None,
    min_kappa: float = MIN_KAPPA,
    min_labels: int = MIN_LABELS,
    concurrency: int | None = None,
    max_cost: float | None = None,
    ledger: Location = None,
) -> Pinned:
    """Let this version of a grader gate, if it agrees with labels that no earlier version was
    calibrated on. A refusal is a result with `pinned` false."""
    if not (0 < min_kappa < 1 and min_labels > 0):
        raise InputError("Give a --min-kappa between 0 and 1, and a --min-labels from 1 up.")
    project = Project()
    with project.open(ledger) as store:
        found, court = runs_named(store, runs), court_of(store, project, concurrency, max_cost)
        ref, cases = cases_of(store, court, found, grader, judge, labels, by)
        definition = definition_of(store, ref.version)
        if members := ", ".join(member.name for member in definition.members):
            raise InputError(f"{ref} combines {members}. Pin each model grader among them.")
        # A crash fails without the grader, and a repeat of a trial is no further evidence.
        asked = [c for c in cases if c.label and not any(t.failed for t in c.item.trials)]
        fresh = list({case.item.content: case for case in asked if case.is_fresh}.values())
        figures, used = agreement(rated(fresh)), sum(not case.is_fresh for case in cases)
        reasons, made = shortfalls(figures, len(fresh) - figures.items, min_kappa, min_labels), None
        if not reasons:
            jurors, labelled = (
                seated(judge_from(definition)),
                {r for c in fresh for r in c.item.runs},
            )
            prompts = [p.hash for name, p in definition.parts.items() if name.endswith("prompt")]
            made = Pin(
                grader=ref.name,
                grader_version=ref.version,
                snapshots=_snapshots(store, ref.version, fresh),
                rubric_version=value_hash([[j.rubric, j.examples] for j in jurors])
                if jurors
                else None,
                prompt_hash=prompts[0] if jurors else None,
                configs=sorted(
                    {r.config_hash for r in found if r.config_hash and r.id in labelled}
                ),
                items=figures.items,
                kappa=figures.kappa,
                min_kappa=min_kappa,
                min_labels=min_labels,
            )
            if made != latest_pin(store, ref.name):
                with store.write() as batch:
                    blob = batch.put(made)
                    batch.add(
                        GraderPinned(grader=ref.name, grader_version=ref.version, details=blob)
                    )
    return Pinned(
        **msgspec.structs.asdict(figures),
        grader=ref.name,
        grader_version=ref.version,
        pinned=made is not None,
        reasons=reasons,
        used=used,
        pin=made,
    )
