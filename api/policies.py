"""Which policy binds a candidate, and what people have overruled."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from evalledger.analysis.policy import Policy, loosened, strictest
from evalledger.ledger import baselines, tables
from evalledger.ledger.definitions import Member
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import Decision, GateDecided, GateOverruled, Origin, PolicySet
from evalledger.ledger.runs import Run, of_any_run, timestamp
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import F, Ledger, Written
from evalledger.ledger.values import value_hash
from evalledger.ledger.verdicts import members_of

What = Literal["policy", "dropped tasks", "unpinned grader", "inconclusive"]


class Override(msgspec.Struct, frozen=True, kw_only=True):
    what: What
    reason: str
    by: str | None
    at: str


def events_of(store: Ledger, runs: Sequence[Run], kind: type[F]) -> list[Written[F]]:
    return store.in_order(tables.events.c.run.in_([run.id for run in runs]), kind)


def recorded_policies(store: Ledger, runs: Sequence[Run]) -> list[Policy]:
    return [store.load(each.event.policy, Policy) for each in events_of(store, runs, PolicySet)]


class Overrides:
    """Each is for exactly one thing, and holds for every attempt of the candidate."""

    def __init__(self, store: Ledger, runs: Sequence[Run]) -> None:
        self._store, self._runs = store, runs
        self.used: list[Override] = []

    def accepted(
        self, decision: Decision, reasons: list[str], subject: object, reason: str | None
    ) -> tuple[Decision, list[str]]:
        if decision == "inconclusive" and self.allow("inconclusive", subject, reason):
            return "ship", ["It is inconclusive, and a person has accepted it.", *reasons]
        return decision, reasons + ["A block cannot be accepted."] * bool(
            reason and decision == "block"
        )

    def allow(self, what: What, subject: object, reason: str | None) -> bool:
        """Whether someone has allowed this; with a `reason`, someone now does."""
        store, key = self._store, value_hash(subject)
        for at, _, origin, event in events_of(store, self._runs, GateOverruled):
            if (event.what, event.subject) == (what, key):
                by, text = store.load(origin, Origin).actor, store.load(event.reason, str)
                self.used.append(Override(what=what, reason=text, by=by, at=timestamp(at)))
                return True
        if reason is None:
            return False
        with store.write() as batch:
            run, blob = self._runs[0].id, batch.put(reason.strip())
            batch.add(GateOverruled(run=run, what=what, subject=key, reason=blob))
        return self.allow(what, subject, None)


def check_reasons(**reasons: str | None) -> None:
    for flag, reason in reasons.items():
        if reason is not None and not reason.strip():
            raise InputError(f"--{flag} needs a reason, which is recorded. Say why.")


class Failed(msgspec.Struct, frozen=True):
    """A binding decision that did not ship."""

    decision: Decision
    policy: Policy
    grader: str
    grader_version: str


def failures_before(store: Ledger, baseline: Run, attempts: Sequence[Run]) -> list[Failed]:
    """This candidate's, and any other's since the baseline was set: else a space added to the
    prompt would make a candidate that nobody has seen."""
    found = events_of(store, attempts, GateDecided)
    if settings := [s for s in baselines.settings_of(store) if s.run == baseline.id]:
        found += (
            each
            for each in store.in_order(of_any_run(GateDecided), GateDecided)
            if each.at > settings[-1].at and each.event.baseline == baseline.id
        )
    failed = (event for *_, event in found if event.policy and event.decision != "ship")
    return [store.load(event.details, Failed) for event in failed]


def deciders(store: Ledger, grader: GraderRef) -> list[Member]:
    """Those that a decision hangs on."""
    return [member for member in members_of(store, grader) if member.role != "reported"]


def _margins(store: Ledger, grader: GraderRef) -> dict[str, float]:
    """Each decider's own; -1 if it is required."""
    return {m.name: m.margin or 0 if m.role == "gated" else -1 for m in deciders(store, grader)}


def weakened_graders(store: Ledger, failures: Sequence[Failed], grader: GraderRef) -> list[str]:
    now = _margins(store, grader)
    then = [_margins(store, g) for g in {GraderRef(f.grader, f.grader_version) for f in failures}]
    return sorted({name for each in then for name, m in each.items() if now.get(name, 2) > m})


def looser_than_the_baselines(store: Ledger, baseline: Run, asked: Policy) -> list[str]:
    theirs = recorded_policies(store, [baseline])
    eased = loosened(theirs[-1], asked) if theirs else []
    return [f"The policy is looser than the baseline's: {'; '.join(eased)}."] if eased else []


class Binding(NamedTuple):
    policy: Policy
    post_hoc: bool  # It was chosen once the candidate's trials could be seen.
    notes: list[str]


def binding(
    recorded: list[Policy],
    failures: Sequence[Failed],
    asked: Policy,
    overrides: Overrides,
    reason: str | None,
) -> Binding:
    """The one asked for, unless it is looser than what was recorded or failed under before."""
    held, notes, policy = [*recorded, *(failed.policy for failed in failures)], [], asked
    if held and (eased := loosened(strictest(held), asked)):
        change = f"The policy was loosened after a result was seen ({'; '.join(eased)})"
        if overrides.allow("policy", asked, reason):
            notes.append(f"{change}.")
        else:
            policy = strictest([*held, asked])
            notes.append(f"{change}, so the earlier one holds. To loosen it: --override REASON.")
    post_hoc = policy not in (recorded or [Policy()])
    if post_hoc:
        notes.append("The policy is post hoc: it was not recorded before the candidate ran.")
    return Binding(policy, post_hoc, notes)
