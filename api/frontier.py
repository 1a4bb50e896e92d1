"""One comparison judged on the frontier: screen every trial, then panel the tasks that matter."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from evalledger.analysis import audit
from evalledger.analysis.compare import PairBy, pair
from evalledger.analysis.frontier import Cause, FrontierReport, Screened, audit_order
from evalledger.analysis.hard_rules import critical_tasks
from evalledger.api.attempts import Pooled, Sides, pool
from evalledger.api.choosing import member_versions
from evalledger.api.frontier_costs import account
from evalledger.graders.court import total
from evalledger.graders.screening import confidences, screened_panels
from evalledger.ledger.scores import GraderRef, Scores, TrialRow, VerdictRow, screen_name
from evalledger.ledger.verdicts import definition_of, scores_of, standing_verdicts

if TYPE_CHECKING:
    from evalledger.api.judging import Judging


class Frontier:
    """`grader` is the panel, or the combination that holds it. The scores that it gives out have
    the screen's verdicts on unaudited ties, which they mark as such, and are never stored."""

    def __init__(
        self,
        judging: "Judging",
        sides: Sides,
        pair_by: PairBy,
        suite: Collection[str] | None = None,
        pools: bool = True,
    ) -> None:
        self._judging, self._store = judging, judging.store
        self._runs = runs = list({run.id: run for side in sides for run in side}.values())
        self._read: dict[GraderRef, dict[str, VerdictRow]] = {}
        self._screen = judging.score(runs)
        self.grader = judging.convene(runs, set())
        self._panels = screened_panels(judging.graders)
        self._versions = member_versions(self._store, self._screen)
        self._versions |= member_versions(self._store, self.grader)
        if pools:
            self._pooled = pool(self._store, sides, self._screen, suite)
        else:
            old, new = (scores_of(self._store, side[0], self._screen) for side in sides)
            self._pooled = Pooled(old, new, *sides, 0.95)
        a, b = self._pooled[:2]
        self._trials: dict[str, tuple[list[TrialRow], list[TrialRow]]] = {}
        for place, side in enumerate((a, b)):
            for trial in side.trials:
                self._trials.setdefault(trial.task_id, ([], []))[place].append(trial)
        self._paired = [t for t in pair(a, b, pair_by).shared if all(self._trials.get(t, [[]]))]
        self._causes: dict[str, Cause] = {}
        self._weights: dict[str, float] = {}
        self._escalate()
        tied = (task for task in self._paired if task not in self._causes)
        self._ties = audit_order(tied, b.config_hash or b.name)
        held = self._verdicts(self.grader)
        lacking = (n for n, t in enumerate(self._ties) if not self._ids([t]) <= held.keys())
        free = next(lacking, len(self._ties))
        self._audited, *self._stages = audit.audit_sizes(len(self._ties), judging.audit, free)
        self._convene([*self._causes, *self._ties[: self._audited]])
        while audit.is_unreliable(len(self._missed()), self._audited) and self.widen():
            pass

    def _ref(self, name: str) -> GraderRef:
        return GraderRef(name, self._versions[name])

    def _verdicts(self, grader: GraderRef) -> dict[str, VerdictRow]:
        if grader not in self._read:
            found = (standing_verdicts(self._store, run.id, grader) for run in self._runs)
            self._read[grader] = {trial: v for each in found for trial, v in each.items()}
        return self._read[grader]

    def _convene(self, tasks: list[str]) -> None:
        self._judging.convene(self._runs, self._ids(tasks))
        self._read.clear()

    def _ids(self, tasks: Collection[str]) -> set[str]:
        return {t.id for task in tasks for side in self._trials.get(task, ()) for t in side}

    def _under(self, grader: GraderRef, tasks: list[str]) -> Iterator[tuple[str, Screened]]:
        scores = {trial: verdict.score for trial, verdict in self._verdicts(grader).items()}
        for task in tasks:
            a, b = ([scores.get(trial.id) for trial in side] for side in self._trials[task])
            yield task, Screened(a, b)

    def _escalate(self) -> None:
        """What is left is a tie under every grader that a screen has a part in, and stays one with
        missing trials counted against the candidate."""
        causes, (a, b) = self._causes, self._pooled[:2]
        causes |= dict.fromkeys((t for t in critical_tasks(a, b) if t in self._trials), "critical")
        own = (replace(side, verdicts=self._verdicts(self.grader)) for side in (a, b))
        corrected = {trial for side in (a, b, *own) for trial in side.corrections}
        paired = set(self._paired)
        for trial in (*a.trials, *b.trials):
            if trial.task_id in paired and trial.outcome != "completed":
                causes.setdefault(trial.task_id, "missing trial")
            elif trial.task_id in paired and trial.id in corrected:
                causes.setdefault(trial.task_id, "corrected")
        for name, panel in self._panels.items():
            assert panel.screen
            screen, sure = self._ref(screen_name(name)), dict[str, float | None]()
            for run in self._runs:
                sure |= confidences(self._store, run, panel.screen, screen.version)
            for task, seen in self._under(screen, self._paired):
                seen = seen._replace(confidences=[sure.get(trial) for trial in self._ids([task])])
                self._weights[task] = max(seen.weight, self._weights.get(task, 0.0))
                if cause := seen.cause(self._judging.floor_of(panel)):
                    causes.setdefault(task, cause)
        for task, seen in self._under(self._screen, self._paired):
            if cause := seen.cause(0):
                causes.setdefault(task, cause)
                self._weights[task] = max(seen.weight, self._weights[task])

    def _missed(self) -> list[str]:
        audited = self._ties[: self._audited]
        graders = {self.grader, *map(self._ref, self._panels)}
        flips = (
            t for g in graders for t, s in self._under(g, audited) if s.cause(0) == "disagreement"
        )
        return sorted(set(flips))

    def widen(self) -> bool:
        """Audit the next stage. False if nothing was left."""
        if not self._stages:
            return False
        self._convene(self._ties[self._audited : self._stages[0]])
        self._audited = self._stages.pop(0)
        return True

    def pooled(self, grader: GraderRef | None = None) -> Pooled:
        """Under `self.grader`, or one of its members."""
        grader = grader or self.grader
        members = definition_of(self._store, grader.version).members
        deciders = [m.name for m in members if m.role == "required"] or [grader.name]
        verdicts, ties = self._verdicts(grader), {}
        if grader == self.grader or grader.name in self._panels:
            screen = self._screen if grader == self.grader else self._ref(screen_name(grader.name))
            panelled = self._ids([*self._causes, *self._ties[: self._audited]])
            kept = {t: v for t, v in self._verdicts(screen).items() if t not in panelled}
            verdicts = kept | {t: v for t, v in verdicts.items() if t in panelled}
        if self._stages and self._panels.keys() & deciders:
            ties = {task: place < self._audited for place, task in enumerate(self._ties)}

        def side(scores: Scores) -> Scores:
            return replace(scores, grader=grader, verdicts=verdicts, ties=ties)

        return self._pooled._replace(
            baseline=side(self._pooled.baseline),
            candidate=side(self._pooled.candidate),
            level=audit.level_at(self._pooled.level, self._audited, len(self._ties)),
        )

    def _overruled(self) -> list[str]:
        """They stay ties: to pick tasks by the panel's verdict would bias the audit."""
        said, held = self._verdicts(self._screen), self._verdicts(self.grader)
        differ = {t for t, v in held.items() if t in said and v.score not in (None, said[t].score)}
        return sorted(task for task in self._ties[self._audited :] if self._ids([task]) & differ)

    def report(self) -> FrontierReport:
        missed, trials, versions = self._missed(), self._ids(self._trials), self._versions
        audits = self._under(self.grader, self._ties[: self._audited])
        judged = sum(task in missed or None not in (*seen.a, *seen.b) for task, seen in audits)
        screens, panels, saved, floors = zip(
            *(
                account(
                    self._store, self._runs, versions[screen_name(name)], versions[name], trials
                )
                for name in self._panels
            ),
            strict=True,
        )
        return FrontierReport(
            floor=max(map(self._judging.floor_of, self._panels.values())),
            escalated=dict(Counter(self._causes.values()).most_common()),
            weights={t: round(w, 9) for t, w in self._weights.items() if t in self._causes},
            ties=len(self._ties),
            audited=self._audited,
            missed=missed,
            missed_flip_rate=audit.missed_flips(len(missed), judged, judged == len(self._ties)),
            overruled=self._overruled(),
            spent_usd=total(self._judging.court.paid),
            screens_usd=total(screens),
            panels_usd=total(panels),
            saved_usd=total(saved),
            suggested_floor=None if None in floors else max(floors),
        )
