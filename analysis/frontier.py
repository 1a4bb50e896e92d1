"""Which tasks of a comparison a panel must see, and what leaving out the rest saves."""

from collections.abc import Iterable, Sequence
from math import fsum, isclose
from typing import Literal, NamedTuple

import msgspec

from evalledger.analysis.intervals import Estimate, mean_score
from evalledger.analysis.report import mean
from evalledger.ledger.hashing import digest

Cause = Literal["critical", "missing trial", "screen error", "corrected", "disagreement", "unsure"]
_TOLERATED = 0.05  # How often the panel may overrule the verdicts that a floor lets stand.


class Screened(NamedTuple):
    """What a screen made of one task: the scores of each side's trials, None for an error."""

    a: Sequence[float | None]
    b: Sequence[float | None]
    confidences: Sequence[float | None] = ()

    @property
    def disagrees(self) -> bool:
        a, b = ([score for score in side if score is not None] for side in (self.a, self.b))
        return not isclose(mean(a), mean(b), abs_tol=1e-12) if a and b else bool(a or b)

    @property
    def weight(self) -> float:
        return 1.0 if self.disagrees else 1 - min((c or 0 for c in self.confidences), default=1)

    def cause(self, floor: float) -> Cause | None:
        """None for a confident tie."""
        if None in (*self.a, *self.b):
            return "screen error"
        if self.disagrees:
            return "disagreement"
        return "unsure" if None in self.confidences or self.weight > 1 - floor else None


class FrontierReport(msgspec.Struct, frozen=True, kw_only=True):
    """Counts are of tasks. None means unknown."""

    floor: float
    escalated: dict[Cause, int]
    weights: dict[str, float]  # Of the escalated tasks.
    ties: int
    audited: int
    missed: list[str]  # Audited ties that the panel found to be flips.
    missed_flip_rate: Estimate  # Among the ties, from the audits that ended in a verdict.
    overruled: list[str]  # Unaudited ties with a stored panel verdict that is not the screen's.
    spent_usd: float | None  # By this command.
    screens_usd: float | None  # These two: on the compared trials, whenever it was paid.
    panels_usd: float | None
    saved_usd: float | None
    suggested_floor: float | None


def audit_order(ties: Iterable[str], seed: str) -> list[str]:
    """An audit is a prefix of this, so a wider one holds a thinner one."""
    return sorted(ties, key=lambda task: digest(f"{seed} {task}".encode()))


def saving(skipped: int, panels: Sequence[float | None], screens: float | None) -> float | None:
    """The skipped panels at the mean price of those that sat, less the screens."""
    if not panels or None in panels or screens is None:
        return None
    return skipped * fsum(cost or 0 for cost in panels) / len(panels) - screens


def suggested_floor(history: Sequence[tuple[float, bool]]) -> float | None:
    """The lowest that would safely have done, from each screen verdict's confidence and whether a
    panel overruled it."""
    for floor in sorted({round(confidence, 2) for confidence, _ in history}):
        ci = mean_score([float(wrong) for confidence, wrong in history if confidence >= floor]).ci
        if ci and ci[1] <= _TOLERATED:
            return floor
    return None
