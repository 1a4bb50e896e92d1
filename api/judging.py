"""How a command judges: with screens in the place of their panels, unless that is turned off."""

from collections.abc import Collection, Sequence

from evalledger.analysis.compare import PairBy
from evalledger.api.attempts import Sides
from evalledger.api.choosing import Screening
from evalledger.api.code import GraderLike, load_graders
from evalledger.api.courts import court_of
from evalledger.api.frontier import Frontier
from evalledger.api.rescoring import score_runs
from evalledger.api.settings import Project
from evalledger.graders.court import Court
from evalledger.graders.grader import Grader
from evalledger.graders.judges import Panel, definition_of_judge
from evalledger.graders.screening import screened_panels, with_screens
from evalledger.ledger.runs import Run
from evalledger.ledger.scores import GraderRef
from evalledger.ledger.store import Ledger
from evalledger.ledger.verdicts import has_scored


class Judging:
    def __init__(
        self,
        store: Ledger,
        court: Court,
        graders: list[Grader],
        screening: Screening,
        progress: bool = False,
    ) -> None:
        self.store, self.court, self.graders = store, court, graders
        self._screening, self._progress = screening, progress

    @property
    def _panels(self) -> dict[str, Panel]:
        return screened_panels(self.graders)

    @property
    def audit(self) -> float:
        asked = self._screening.audit
        return max(panel.audit for panel in self._panels.values()) if asked is None else asked

    def floor_of(self, panel: Panel) -> float:
        return panel.floor if self._screening.floor is None else self._screening.floor

    def score(self, runs: Sequence[Run]) -> GraderRef:
        graders = with_screens(self.graders) if self._screening.frontier else self.graders
        return score_runs(self.store, self.court, runs, graders, self._progress)[0]

    def convene(self, runs: Sequence[Run], trials: set[str] | None) -> GraderRef:
        """Only with None, for all trials, do the runs count as scored by the panel."""
        progress = self._progress and trials != set()
        return score_runs(self.store, self.court, runs, self.graders, progress, trials)[0]

    def behind(self, scored: GraderRef, run: Run) -> GraderRef:
        """The grader with its panels, given what `score` returned. No juror is asked."""
        return self.convene([run], set()) if self._panels else scored

    def of(
        self,
        sides: Sides,
        pair_by: PairBy,
        suite: Collection[str] | None = None,
        pools: bool = True,
    ) -> tuple[GraderRef, Frontier | None]:
        """No screen is paid for where the panels have scored every run already."""
        runs = [run for side in sides for run in side]
        deciders = [g for g in self.graders if g.role != "reported"] or self.graders
        if not screened_panels(deciders):
            return self.score(runs), None
        if self._screening.frontier and not all(
            has_scored(self.store, GraderRef(name, definition_of_judge(panel).hash), run)
            for name, panel in self._panels.items()
            for run in runs
        ):
            frontier = Frontier(self, sides, pair_by, suite, pools)
            return frontier.grader, frontier
        return self.convene(runs, None), None


def load_judging(
    store: Ledger, project: Project, references: Sequence[GraderLike], screening: Screening
) -> Judging | None:
    """None where no grader is a panel with a screen."""
    graders = load_graders(references)[0]
    if not screened_panels(graders):
        return None
    return Judging(store, court_of(store, project, None, screening.max_cost), graders, screening)
