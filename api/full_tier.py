"""The full tier of `ci`: the working tree's agent against the baseline, on the whole suite."""

import sys
from math import ceil

import msgspec

from evalledger.analysis.gate import EARLY_LOOKS, settle
from evalledger.analysis.hard_rules import Finding, dropping
from evalledger.analysis.outlook import Outlook, outlook
from evalledger.analysis.pooling import as_in, has_misses, on_tasks, pooled_baseline
from evalledger.analysis.report import pass_rate
from evalledger.analysis.wording import count, percent, some
from evalledger.api.attempts import baseline_runs, candidate_runs, sides_of
from evalledger.api.continuing import missed_in, take_on, why_not_continue
from evalledger.api.deciding import Request, decide_on
from evalledger.api.gate_results import GateResult
from evalledger.api.judging import Judging
from evalledger.api.pinned import held_to_pins
from evalledger.api.playing import play
from evalledger.api.policies import Override, Overrides, looser_than_the_baselines
from evalledger.api.remotes import Remote
from evalledger.api.reusing import WAY_ON, config_hash_of, is_set_up_otherwise, run_for, stored_run
from evalledger.api.side_tiers import Checked, stored
from evalledger.api.topping_up import top_up
from evalledger.harness.plan import Plan
from evalledger.ledger import baselines
from evalledger.ledger.runs import Run, baseline_run, load_run, trials_of
from evalledger.ledger.scores import Scores
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import is_held_out, pin
from evalledger.ledger.verdicts import missing_examples, own_grader, scores_of

ANYWAY = "To run it all the same, which can still block: --anyway."
_FEWEST_FOR_A_LOOK = 20


class FullTier:
    def __init__(
        self,
        store: Ledger,
        name: str,
        plan: Plan,
        judging: Judging,
        request: Request,
        remote: Remote,
        progress: bool,
    ) -> None:
        self._store, self._plan, self._judging, self._remote = store, plan, judging, remote
        self._request, self._progress = request, progress
        self._baseline = baseline_run(store, name)
        self._setting = baselines.settings_of(store, name)[-1]
        self._wanted = {task.id: pin(task, "") for task in plan.tasks}
        commit = baselines.origin_of(store, self._setting.id).commit
        self.notes = [f"Baseline {name} was set at commit {commit[:8]}."] if commit else []

    def _rescored_baseline(self) -> Scores:
        store, runs = self._store, baseline_runs(self._store, self._baseline)
        release = baselines.current(store, self._request.release)
        grader = self._judging.score([*runs, *([load_run(store, release.run)] if release else [])])
        first, *others = (scores_of(store, run, grader) for run in runs)
        return pooled_baseline(first, others, self._wanted)

    def _without_a_run(
        self, baseline: Scores, findings: list[Finding], *allowed: Override
    ) -> Checked:
        assert baseline.grader
        store, request = self._store, self._request
        overrides, (decision, reasons) = Overrides(store, [self._baseline]), settle(findings)
        subject = [config_hash_of(store, self._plan), request.policy, reasons]
        decision, reasons = overrides.accepted(decision, reasons, subject, request.accept)
        grader = self._judging.behind(baseline.grader, self._baseline)
        decision, reasons = held_to_pins(
            store, grader, overrides, request.override, decision, reasons
        )
        looser = looser_than_the_baselines(store, self._baseline, request.policy)
        checked = Checked(
            decision=decision,
            reasons=reasons,
            tier="full",
            overrides=[*allowed, *overrides.used],
            notes=[*request.notes, *self.notes, *looser],
        )
        return stored(store, self._baseline, baseline.grader.version, checked)

    def _unchanged(self, baseline: Scores) -> Checked:
        """The agent is the baseline's, so only the suite or the graders can have been weakened."""
        store, request = self._store, self._request
        kept, overrides = request.suite or self._wanted, Overrides(store, [self._baseline])
        tasks = scores_of(store, self._baseline, None).tasks.values()
        dropped = sorted(t.id for t in tasks if t.id not in kept and not is_held_out(t))
        findings = [
            Finding(
                "ship", "The agent has the baseline's config hash, so there was nothing to run."
            )
        ]
        if dropped and not overrides.allow("dropped tasks", dropped, request.override):
            findings.append(Finding("inconclusive", dropping(dropped)))
        if why := missing_examples(store, baseline).get("ungraded"):
            findings.append(Finding("inconclusive", f"Some trials cannot be graded, as for {why}"))
        elif (first := own_grader(store, self._baseline)) != baseline.grader:
            before = scores_of(store, self._baseline, first)
            rates = " to ".join(percent(pass_rate(scores)) for scores in (before, baseline))
            self.notes.append(f"The graders have changed, which takes the baseline from {rates}.")
        return self._without_a_run(baseline, findings, *overrides.used)

    def _complete_baseline(self, baseline: Scores) -> Scores:
        store, plan = self._store, self._plan
        errored = {trial.task_id for trial in baseline.trials if trial.outcome == "errored"}
        # A run that was cut short has tasks that it never played.
        has = {trial.task_id for trial in as_in(baseline, self._wanted).trials}
        lacking = [t for t in plan.tasks if t.id in errored or t.id not in has]
        missed = []
        if plan.on_miss == "live" and has_misses(baseline):
            missed = [r.id for r in baseline_runs(store, self._baseline) if missed_in(store, r)]
        if not (lacking or missed):
            return baseline
        what = f"the {count(len(lacking), 'task')} that it lacked ({some([t.id for t in lacking])})"
        what = what if lacking else "its unreplayable trials"
        if why := top_up(store, self._setting, plan, lacking, missed):
            self.notes.append(f"The baseline's agent could not be run on {what}. {why}")
        else:
            self.notes.append(f"The baseline's agent was run on {what}.")
        return self._rescored_baseline()

    def _outlook(self, baseline: Scores) -> Outlook | None:
        plan, policy, suite = self._plan, self._request.policy, self._request.suite
        known, size = on_tasks(baseline, self._wanted), len(suite) if suite else None
        return (
            None
            if policy.must_improve
            else outlook(known, len(plan.tasks), plan.k, policy.margin, size)
        )

    def _past_misses(self, run: Run) -> bool:
        """Take on every attempt's unreplayable trials. False if some cannot be."""
        store = self._store
        missed = [each for each in candidate_runs(store, run) if missed_in(store, each)]
        for attempt in missed:
            self._remote.register(attempt)
            take_on(store, attempt, self._plan, self._progress)
        return not any(missed_in(store, attempt) for attempt in missed)

    def _candidate(self, run: Run, plan: Plan) -> GateResult | Checked:
        store, planned = self._store, run.started.planned
        looks = [] if plan.never_resets else [ceil(planned * share) for share in EARLY_LOOKS]
        done = len(trials_of(store, run))
        for size in [*(n for n in looks if n >= max(done, _FEWEST_FOR_A_LOOK)), None]:
            if not run.finished:
                self._remote.register(run)
                run, _, stopped = play(store, run, plan, [], self._progress, WAY_ON, size)
                if stopped:
                    self._judging.score([run])
                    return Checked(decision="inconclusive", reasons=[stopped], tier="full")
            if run.finished:
                self._remote.report()
                self._remote.fetch_rivals(run)
            request, sides = self._request, sides_of(store, self._baseline, run)
            grader, front = self._judging.of(sides, request.pair_by, request.suite)
            if result := decide_on(
                store, self._baseline, run, grader, request, not run.finished, front
            ):
                if result.decision != "ship":
                    examples = missing_examples(store, scores_of(store, run, grader))
                    self.notes += [f"First {kind}: {why}" for kind, why in examples.items()]
                    self.notes += why_not_continue(store, run)
                return msgspec.structs.replace(result, notes=result.notes + self.notes)
        raise AssertionError

    def decide(self, again: bool, anyway: bool) -> GateResult | Checked:
        store, plan, baseline = self._store, self._plan, self._rescored_baseline()
        if not again and config_hash_of(store, plan) == self._baseline.config_hash:
            return self._unchanged(baseline)
        earlier = None if again else stored_run(store, plan)
        if has_gaps := any(trial.outcome != "completed" for trial in baseline.trials):
            baseline = self._complete_baseline(baseline)
        if ahead := self._outlook(baseline):
            if ahead.is_hopeless and not (anyway or earlier):
                why = "The suite cannot resolve the margin, so the candidate was not run."
                return self._without_a_run(
                    baseline, [Finding("inconclusive", f"{why} {ahead.text} {ANYWAY}")]
                )
            self.notes.append(ahead.text)
            print(ahead.text, file=sys.stderr)
        if not has_gaps:
            self._complete_baseline(baseline)
        if earlier and plan.on_miss == "live":
            again = not self._past_misses(earlier) and earlier.started.on_miss != "live"
        elif earlier and missed_in(store, earlier):
            again = plan.may_go_live or is_set_up_otherwise(store, earlier, plan)
        return self._candidate(*run_for(store, plan, again))
