"""What pins mean to the gate: which version decides, and whether it may ship."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from evalledger.analysis.agreement import MIN_KAPPA, MIN_LABELS
from evalledger.api.attempts import candidate_runs
from evalledger.api.policies import Overrides, deciders
from evalledger.graders.combine import combination
from evalledger.ledger import tables
from evalledger.ledger.definitions import Definition
from evalledger.ledger.events import Decision
from evalledger.ledger.juries import replies
from evalledger.ledger.pins import latest_pin, pins_of
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import definition_of, definitions, has_scored, members_of

if TYPE_CHECKING:  # A gate on stored runs loads no judge and no harness.
    from evalledger.graders.grader import Grader
    from evalledger.harness.plan import Plan


def _deciders(store: Ledger, grader: GraderRef) -> list[GraderRef]:
    return [GraderRef(m.name, m.version) for m in deciders(store, grader)]


def _needs_pin(store: Ledger, definition: Definition) -> bool:
    stored = definitions(store, tables.graders.c.grader_version == definition.hash)
    is_model = bool(definition.judge) or any(each.asked_a_judge for each in stored)
    return is_model and not pins_of(store, definition.hash)


def _refusal(store: Ledger, grader: GraderRef) -> str:
    way = "Use `evalledger label` and then `evalledger pin`"
    if earlier := latest_pin(store, grader.name):
        way += (
            f", or decide under the pinned {GraderRef(earlier.grader, earlier.grader_version)}: "
            "restore its code and `evalledger rescore` both runs, or let `evalledger ci` rebuild it"
        )
    return f"The model grader {grader} is not pinned. {way}. To ship without: --override REASON."


def _stands_in(pinned: GraderRef, edited: GraderRef) -> str:
    return f"{edited} is not pinned, so the pinned {pinned} gates in its place."


def held_to_pins(
    store: Ledger,
    grader: GraderRef,
    overrides: Overrides,
    reason: str | None,
    decision: Decision,
    reasons: list[str],
) -> tuple[Decision, list[str]]:
    refusals = [
        _refusal(store, member)
        for member in _deciders(store, grader)
        if _needs_pin(store, definition_of(store, member.version))
        and not overrides.allow("unpinned grader", member.version, reason)
    ]
    if refusals and decision == "ship":
        return "inconclusive", [*refusals, *(f"But for that: {each}" for each in reasons)]
    return decision, reasons + refusals


def pin_notes(store: Ledger, grader: GraderRef, candidate: Run, *others: Run) -> Iterator[str]:
    """What has changed since each pinned grader was calibrated."""
    c, runs = tables.replies.c, {run.id for run in (candidate, *others)}
    for member in _deciders(store, grader):
        if not (pins := pins_of(store, member.version)):
            continue
        if all(pin.min_kappa < MIN_KAPPA or pin.min_labels < MIN_LABELS for pin in pins):
            bar = f"kappa {pins[-1].min_kappa} on {pins[-1].min_labels} labels"
            yield f"{member} was pinned under a lowered bar: {bar}."
        configs = {config for pin in pins for config in pin.configs}
        if configs and candidate.config_hash and candidate.config_hash not in configs:
            yield (
                f"The agent has changed since {member} was calibrated. To check that it still "
                f"agrees, label run {candidate.name} and pin it again."
            )
        models = {model for pin in pins for model in pin.snapshots}
        known = sorted({name for pin in pins for names in pin.snapshots.values() for name in names})
        given = replies(store, c.grader_version == member.version, c.snapshot.not_in(known))
        if new := {r.snapshot for r in given if r.snapshot and r.run in runs and r.model in models}:
            yield (
                f"{member} was pinned on {', '.join(known)}, but {', '.join(sorted(new))} has "
                "answered here. Name the snapshot as its model, or label new trials and pin again."
            )


def pinned_instead(store: Ledger, grader: GraderRef, *runs: Run) -> tuple[GraderRef, list[str]]:
    """This grader with each unpinned edit put back, if that has scored the runs."""
    members, notes = members_of(store, grader), []
    for place, member in enumerate(members):
        pin = member.role != "reported" and latest_pin(store, member.name)
        if pin and _needs_pin(store, definition_of(store, member.version)):
            members[place] = replace(member, version=pin.grader_version)
            refs = (GraderRef(m.name, m.version) for m in (members[place], member))
            notes.append(_stands_in(*refs))
    version = combination(members).hash if len(members) > 1 else members[0].version
    pinned = GraderRef(grader.name, version)
    return (pinned, notes) if all(has_scored(store, pinned, run) for run in runs) else (grader, [])


def with_pinned(store: Ledger, graders: Sequence[Grader]) -> tuple[list[Grader], list[str]]:
    """The working tree's graders, with the pinned judge in place of each unpinned edit."""
    from evalledger.graders.judges import Panel, Rubric, definition_of_judge
    from evalledger.graders.rebuilding import rebuilt
    from evalledger.graders.rescoring import name_of

    chosen, notes = list(graders), []
    for place, grader in enumerate(graders):
        name, today = name_of(grader), grader.function
        if not isinstance(today, Rubric | Panel) or grader.role == "reported":
            continue
        edit, pin = definition_of_judge(today), latest_pin(store, name)
        if pin and _needs_pin(store, edit):
            version = pin.grader_version
            if judge := rebuilt(definition_of(store, version), version, today):
                chosen[place] = dataclasses.replace(grader, function=judge, name=name)
                notes.append(_stands_in(GraderRef(name, version), GraderRef(name, edit.hash)))
                print(notes[-1], file=sys.stderr)
    return chosen, notes


def refusals_ahead(store: Ledger, graders: Sequence[Grader], plan: Plan) -> list[str]:
    """What `held_to_pins` will say of these graders, as far as is known before they run."""
    from evalledger.api.reusing import stored_run
    from evalledger.graders.judges import Panel, Rubric, definition_of_judge
    from evalledger.graders.rescoring import name_of

    judges = [
        (name_of(g), definition_of_judge(g.function))
        for g in graders
        if isinstance(g.function, Rubric | Panel) and (g.role != "reported" or len(graders) == 1)
    ]
    unpinned = [GraderRef(name, d.hash) for name, d in judges if _needs_pin(store, d)]
    earlier = stored_run(store, plan) if unpinned else None
    overrides = Overrides(store, [earlier, *candidate_runs(store, earlier)] if earlier else [])
    return [
        _refusal(store, grader)
        for grader in unpinned
        if not overrides.allow("unpinned grader", grader.version, None)
    ]
