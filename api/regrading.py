"""What a new grader version changes: verdicts, and past gate decisions."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from evalledger.analysis.compare import natural
from evalledger.api.choosing import member_versions
from evalledger.ledger import tables
from evalledger.ledger.events import Decision, GateDecided
from evalledger.ledger.runs import Run, load_run, timestamp, trials_of
from evalledger.ledger.scores import Corrected, GraderRef, VerdictRow, alias, is_alias
from evalledger.ledger.sealing import Seals
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import graders_of, has_scored, standing_verdicts, verdicts_of


class GraderFlip(msgspec.Struct, frozen=True, kw_only=True):
    grader: str
    before: float | None
    after: float | None
    reason_before: str | None
    reason_after: str | None


class VerdictFlip(msgspec.Struct, frozen=True, kw_only=True):
    """The graders' own scores. They are equal where only a member of a combination flipped."""

    run: str
    name: str
    trial: str
    task_id: str
    index: int
    old_grader: str
    before: float | None
    after: float | None
    corrected: bool  # A correction still overrules the new verdict.
    graders: list[GraderFlip]


class Redecided(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    at: str
    baseline: str
    candidate: str
    was: Decision  # Before any acceptance.
    accepted: bool
    now: Decision | None
    why_not: str | None  # Why it cannot be decided again.


class Changes(msgspec.Struct, frozen=True, kw_only=True):
    verdicts: list[VerdictFlip]
    decisions: list[Redecided]  # Those that would now differ.
    unchanged_decisions: int
    unchecked: list[Redecided]


def _succeeds(new: GraderRef, members: dict[str, str], old: GraderRef) -> bool:
    return old.version != new.version and (old.name == new.name or old.name in members)


def previous(store: Ledger, run: Run, new: GraderRef) -> GraderRef | None:
    """The version before `new` on this run. For a first combination, the grader that it took in."""
    members = member_versions(store, new)
    used = graders_of(store, run, headline=new.name not in members)
    earlier = [old for old in reversed(used) if _succeeds(new, members, old)]
    return min(earlier, key=lambda old: old.name != new.name, default=None)


def _score(verdict: VerdictRow | None) -> float | None:
    return verdict.score if verdict else None


def verdict_flips(store: Ledger, run: Run, new: GraderRef, reasons: bool) -> Iterator[VerdictFlip]:
    def reason(verdict: VerdictRow | None) -> str | None:
        return store.load(verdict.reason, str) if reasons and verdict and verdict.reason else None

    if (old := previous(store, run, new)) is None:
        return
    then, now = member_versions(store, old), member_versions(store, new)
    members = {
        name: [verdicts_of(store, run.id, side.get(name, "")) for side in (then, now)]
        for name in then | now
        if then.get(name) != now.get(name)
    }
    before, after = (verdicts_of(store, run.id, ref.version) for ref in (old, new))
    standing = standing_verdicts(store, run.id, new)
    both = [trial for trial in trials_of(store, run) if trial.id in before and trial.id in after]
    sealed = Seals(store).in_run(run.id)
    for trial in sorted(both, key=lambda trial: (natural(trial.task_id), trial.index)):
        moved, flips = before[trial.id].score != after[trial.id].score, []
        for name, sides in members.items():
            a, b = (verdicts.get(trial.id) for verdicts in sides)
            # One that was added or dropped matters only where it decided the whole.
            if (a.score != b.score) if a and b else moved and _score(a or b) != 1:
                flips.append(
                    GraderFlip(
                        grader=name,
                        before=_score(a),
                        after=_score(b),
                        reason_before=reason(a),
                        reason_after=reason(b),
                    )
                )
        if moved or flips:
            is_sealed = trial.task_id in sealed
            yield VerdictFlip(
                run=run.id,
                name=run.name,
                trial=trial.id,
                task_id=alias(trial.task_id) if is_sealed else trial.task_id,
                index=trial.index,
                old_grader=str(old),
                before=before[trial.id].score,
                after=after[trial.id].score,
                corrected=isinstance(standing[trial.id], Corrected),
                graders=[] if is_sealed else flips,
            )


def redecisions(store: Ledger, runs: Sequence[Run], new: GraderRef) -> Iterator[Redecided]:
    """The decisions on these runs that were made under an earlier version of `new`."""
    from evalledger.api.rulings import redecide

    chosen, members = {run.id for run in runs}, member_versions(store, new)
    here = sa.select(tables.runs.c.id)
    held = {run_id for (run_id,) in store.rows(here)}
    for at, event_id, _, event in store.in_order(tables.events.c.run.in_(here), GateDecided):
        if chosen.isdisjoint((event.run, event.baseline)) or event.baseline not in held:
            continue
        baseline, candidate = load_run(store, event.baseline), load_run(store, event.run)
        details, why_not = store.load(event.details, dict[str, Any]), None
        used = graders_of(store, candidate, baseline)
        if details.get("frontier"):  # Its panel scored neither run whole.
            used.append(GraderRef(details["grader"], event.grader_version))
        old = next((ref for ref in used if ref.version == event.grader_version), new)
        is_member = member_versions(store, old).get(new.name, new.version) != new.version
        if not (_succeeds(new, members, old) or is_member):
            continue
        if event.tier != "full" or baseline.id == candidate.id or "inputs" not in details:
            why_not = "it was not a comparison that can be made again"
        elif not _succeeds(new, members, old):
            why_not = f"it was made under {old}: rescore with all of that one's graders"
        else:
            ids = (*details["inputs"]["baseline"], *details["inputs"]["candidate"])
            read = (load_run(store, run_id) for run_id in dict.fromkeys(ids))
            if not held.issuperset(ids):
                why_not = f"pull {candidate.name} by name first, for the runs that it rests on"
            elif unscored := [run.name for run in read if not has_scored(store, new, run)]:
                why_not = f"rescore all of {', '.join(unscored)} first"
        accepted = any(each["what"] == "inconclusive" for each in details.get("overrides", ()))
        yield Redecided(
            id=event_id,
            at=timestamp(at),
            baseline=baseline.name,
            candidate=candidate.name,
            was="inconclusive" if accepted else event.decision,
            accepted=accepted,
            now=None if why_not else redecide(store, event, new),
            why_not=why_not,
        )


def changes_of(
    store: Ledger, runs: Sequence[Run], new: GraderRef, flips: list[VerdictFlip]
) -> Changes:
    decisions = list(redecisions(store, runs, new))
    return Changes(
        verdicts=[flip for flip in flips if not is_alias(flip.task_id)],
        decisions=[each for each in decisions if each.now not in (None, each.was)],
        unchanged_decisions=sum(each.now == each.was for each in decisions),
        unchecked=[each for each in decisions if each.now is None],
    )
