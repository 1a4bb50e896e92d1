"""Which policy binds a candidate, and what people have overruled."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from evalledger.analysis.policy import Policy, loosened, strictest
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import Envelope, Fact, GateDecided, GateOverruled, Origin, PolicySet
from evalledger.ledger.runs import Run, of_run, timestamp
from evalledger.ledger.store import Ledger
from evalledger.ledger.values import value_hash

What = Literal["policy", "dropped tasks", "inconclusive"]


class Override(msgspec.Struct, frozen=True, kw_only=True):
    what: What
    reason: str
    by: str | None
    at: str


def events_of(store: Ledger, runs: Sequence[Run], kind: type[Fact]) -> Iterator[Envelope]:
    found = (envelope for run in runs for *_, envelope in store.events(of_run(run.id, kind)))
    return iter(sorted(found, key=lambda envelope: envelope.at))


def recorded_policies(store: Ledger, runs: Sequence[Run]) -> list[Policy]:
    events = (envelope.event for envelope in events_of(store, runs, PolicySet))
    return [store.load(e.policy, Policy) for e in events if isinstance(e, PolicySet)]


class Overrides:
    """Each is for exactly one thing, and holds for every attempt of the candidate."""

    def __init__(self, store: Ledger, runs: Sequence[Run]) -> None:
        self._store, self._runs = store, runs
        self.used: list[Override] = []

    def allow(self, what: What, subject: object, reason: str | None) -> bool:
        """Whether someone has allowed this; with a `reason`, someone now does."""
        store, key = self._store, value_hash(subject)
        for envelope in events_of(store, self._runs, GateOverruled):
            event = envelope.event
            if isinstance(event, GateOverruled) and (event.what, event.subject) == (what, key):
                by, text = store.load(envelope.origin, Origin).actor, store.load(event.reason, str)
                self.used.append(Override(what=what, reason=text, by=by, at=timestamp(envelope.at)))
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


class Binding(NamedTuple):
    policy: Policy
    post_hoc: bool  # It was chosen once the candidate's trials could be seen.
    notes: list[str]


def binding(
    store: Ledger,
    baseline: Run,
    attempts: Sequence[Run],
    asked: Policy,
    overrides: Overrides,
    reason: str | None,
) -> Binding:
    """The one asked for, unless it is looser than what this candidate was held to before."""
    before = recorded_policies(store, attempts)
    decided = (envelope.event for envelope in events_of(store, attempts, GateDecided))
    held = before + [
        store.load(event.policy, Policy)
        for event in decided
        if isinstance(event, GateDecided) and event.policy and event.decision != "ship"
    ]
    notes, policy = [], asked
    if held and (eased := loosened(strictest(held), asked)):
        change = f"The policy was loosened after this candidate was seen ({'; '.join(eased)})"
        if overrides.allow("policy", asked, reason):
            notes.append(f"{change}.")
        else:
            policy = strictest([*held, asked])
            notes.append(f"{change}, so the earlier one holds. To loosen it: --override REASON.")
    elif (theirs := recorded_policies(store, [baseline])) and (eased := loosened(theirs[0], asked)):
        notes.append(f"The policy is looser than the baseline's: {'; '.join(eased)}.")
    post_hoc = policy not in (before or [Policy()])
    if post_hoc:
        notes.append("The policy is post hoc: it was not recorded before the candidate ran.")
    return Binding(policy, post_hoc, notes)
