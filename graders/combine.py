"""Several graders as one, which has a version of its own and gives the headline score."""

from collections.abc import Sequence

from evalledger.ledger.definitions import Definition, Member, Part
from evalledger.ledger.hashing import short
from evalledger.ledger.values import value_hash

COMBINED = "combined"


def combination(members: Sequence[Member]) -> Definition:
    parts = {
        f"grader {m.name}": Part(
            value_hash([m.version, m.role, m.margin]),
            f"version {short(m.version)}, {m.role}"
            + (f", margin {m.margin}" if m.margin is not None else ""),
        )
        for m in members
    }
    return Definition(parts, members=list(members))
