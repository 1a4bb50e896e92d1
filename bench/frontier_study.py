"""Frontier judging against the whole panel, on simulated suites. See docs/judges.md.

The panel is right by definition and a juror costs 1, as does the screen. The audit, its stages and
its intervals are the product's own.
"""

import sys
from typing import NamedTuple

import numpy as np

from evalledger.analysis import audit
from evalledger.analysis.frontier import Screened
from evalledger.analysis.intervals import Paired, paired

TASKS, ESCALATED, FLOOR, AUDIT = 500, 0.1, 0.8, 0.1
MARGIN = 0.02
JURORS = 2.1  # That a panel asks: the third sits one time in ten.
# A task as the screen sees it: a disagreement, an unsure tie and a confident one.
_KINDS = [Screened([1], [0], [0.9]), Screened([1], [1], [0.6]), Screened([1], [1], [0.9])]
_IS_TIE = np.array([kind.cause(FLOOR) is None for kind in _KINDS])


class World(NamedTuple):
    regressed: float
    fixed: float
    blind: float  # The share of regressions that the screen takes for confident ties.


class Suite:
    def __init__(self, world: World, rng: np.random.Generator) -> None:
        shares = [world.regressed, 1 - world.regressed - world.fixed, world.fixed]
        self.change = rng.choice([-1.0, 0.0, 1.0], TASKS, p=shares)
        hidden = (self.change < 0) & (rng.random(TASKS) < world.blind)
        seen = world.fixed + world.regressed * (1 - world.blind)
        unsure = (self.change == 0) & (rng.random(TASKS) < (ESCALATED - seen) / shares[1])
        kinds = np.where((self.change != 0) & ~hidden, 0, np.where(unsure, 1, 2))
        self.ties = rng.permutation(np.flatnonzero(_IS_TIE[kinds]))
        self.sizes = audit.audit_sizes(len(self.ties), AUDIT)
        while self.sizes[1:] and audit.is_unreliable(self._missed(), self.sizes[0]):
            del self.sizes[0]

    def _missed(self) -> int:
        return int(np.count_nonzero(self.change[self.ties[: self.sizes[0]]]))

    def measured(self, size: int, level: float = 0.95) -> Paired:
        seen, audited = self.change.copy(), np.full(TASKS, None)
        if size == len(self.ties):
            return paired(seen < 0, seen > 0, level=level)
        seen[self.ties[size:]] = 0
        audited[self.ties[:size]], audited[self.ties[size:]] = True, False
        return audit.audited_change(seen, audited.tolist(), level=level)

    def cost(self, size: int) -> float:
        """Of a trial, in jurors."""
        return 1 + JURORS * (TASKS - len(self.ties) + size) / TASKS

    def gated(self, margin: float) -> tuple[Paired, int]:
        for size in self.sizes:
            result = self.measured(size, audit.level_at(0.95, size, len(self.ties)))
            if result.ci[0] > -margin or (result.ci[1] < 0 and result.delta <= -margin):
                break
        return result, size


def study(world: World, suites: int, margin: float | None = None) -> dict[str, float]:
    """Of `compare`, or with a margin of `gate`."""
    rng, truth, rows = np.random.default_rng(0), world.fixed - world.regressed, []
    for _ in range(suites):
        suite = Suite(world, rng)
        full, size = suite.measured(len(suite.ties)), suite.sizes[0]
        result, size = (suite.measured(size), size) if margin is None else suite.gated(margin)
        row = {
            "saving on 3 jurors": 1 - suite.cost(size) / 3,
            "saving on own panels": 1 - suite.cost(size) / JURORS,
            "panel's delta": full.delta,
            "mean error": result.delta - full.delta,
            "mean absolute error": abs(result.delta - full.delta),
            "coverage": result.ci[0] <= truth <= result.ci[1],
            "width": result.ci[1] - result.ci[0],
            "panel's width": full.ci[1] - full.ci[0],
        }
        if margin is not None:
            row |= {"ships": result.ci[0] > -margin, "panel ships": full.ci[0] > -margin}
        rows.append(row)
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


SETTINGS = {
    "compare, right screen": (World(0.064, 0.01, 0), None),
    "compare, half blind": (World(0.064, 0.01, 0.5), None),
    "gate, loss of 2 at margin 2, right screen": (World(0.03, 0.01, 0), MARGIN),
    "gate, loss of 2 at margin 2, half blind": (World(0.03, 0.01, 0.5), MARGIN),
    "gate, loss of 2 at margin 2, all blind": (World(0.03, 0.01, 1), MARGIN),
    "gate, loss of 5 at margin 5, half blind": (World(0.06, 0.01, 0.5), 0.05),
    "gate, no change at margin 2, half blind": (World(0.01, 0.01, 0.5), MARGIN),
    "gate, no change at margin 5, right screen": (World(0.01, 0.01, 0), 0.05),
    "gate, gain of 5 at margin 2, right screen": (World(0.01, 0.06, 0), MARGIN),
}

if __name__ == "__main__":
    for name, (world, margin) in SETTINGS.items():
        figures = study(world, int(sys.argv[1]) if sys.argv[1:] else 2000, margin)
        print(f"{name}: " + ", ".join(f"{k} {v * 100:.2f}" for k, v in figures.items()), flush=True)
