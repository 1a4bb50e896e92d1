"""Several graders as one, which has a version of its own and gives the headline score."""

from collections.abc import Sequence

from evalledger.graders.grader import Result
from evalledger.ledger.definitions import Definition, Member, Part
from evalledger.ledger.hashing import short
from evalledger.ledger.scores import VerdictRow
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


def combine(required: dict[str, VerdictRow | None]) -> Result:
    """The lowest score of the graders that apply. A score of 0 outranks an ungraded one, since
    nothing that the other might have said could change it."""
    scores = {name: v.score for name, v in required.items() if v and v.score is not None}
    ungraded = [name for name, v in required.items() if v is None or v.status == "ungraded"]
    lowest = min(scores.values(), default=None)
    if ungraded and lowest != 0:
        return "ungraded", None, f"Not graded by {', '.join(ungraded)}"
    if lowest is None:
        return "not_applicable", None, None
    failed = [name for name, score in scores.items() if score < 1]
    return "graded", lowest, f"Failed {', '.join(failed)}" if failed else None
