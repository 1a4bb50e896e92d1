"""One run: every task k times, each finished trial stored before it is reported."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain

from evalledger.executors.choice import Probe
from evalledger.executors.spread import LOST, Spread
from evalledger.harness.attempts import Attempts
from evalledger.harness.finishing import finish, scrubbed_again
from evalledger.harness.interrupts import interruptible
from evalledger.harness.plan import Plan
from evalledger.harness.player import Parcel, errand_of, recipe_of, stage
from evalledger.harness.supplies import LedgerSupplies
from evalledger.harness.trials import Job, Played, trial_seed
from evalledger.harness.workers import Finished
from evalledger.ledger.batches import Batch
from evalledger.ledger.events import ConfigExtended, ModelAnswered
from evalledger.ledger.runs import Run, suite_of
from evalledger.ledger.secrets import scrubber
from evalledger.ledger.steps import Transcript
from evalledger.ledger.store import Ledger
from evalledger.replay.tools import is_async


class Runner:
    """The driver: wherever trials are played, it alone stores them."""

    def __init__(self, ledger: Ledger, run: Run, plan: Plan) -> None:
        self._ledger, self._run, self._plan, self._config = ledger, run, plan, plan.config
        self._config_hash, self._files_met = run.config_hash, -1
        self._supplies = LedgerSupplies(ledger, run, plan)
        self.done, self.wrote = self._supplies.done, self._supplies.wrote
        self._attempts = Attempts(run, plan, self._supplies)
        self._answered: set[ModelAnswered] = set()

    @property
    def stopped(self) -> str | None:
        """Why some trials were left for later."""
        return self._attempts.stopped

    def remaining(self) -> Iterator[Job]:
        plan, pinned = self._plan, suite_of(self._ledger, self._run)
        for task in sorted(plan.tasks, key=lambda t: (trial_seed(plan.seed, t.id, -1), t.id)):
            for index in range(plan.k):
                if (task.id, index) not in self.done:
                    yield Job(task, pinned[task.id], index, trial_seed(plan.seed, task.id, index))

    def _extend_config(self, batch: Batch) -> None:
        """A file is folded in with the first trial that read it, in the same commit."""
        code = self._config.code
        if code.files_met != self._files_met:
            self._files_met = code.files_met
            definition = code.definition()
            if definition.hash != self._config_hash:
                self._config_hash = definition.hash
                blob = batch.put(definition)
                batch.add(
                    ConfigExtended(run=self._run.id, config_hash=definition.hash, config=blob)
                )

    def _commit(self, finished: list[Finished]) -> None:
        with self._ledger.write() as batch:
            self._extend_config(batch)
            for item in finished:
                batch.blobs |= item.blobs
                for event in item.events:
                    if type(event) is ModelAnswered:
                        if event in self._answered:
                            continue
                        self._answered.add(event)
                    batch.add(event)
        self._ahead -= (ended := sum(item.ends_trial for item in finished))
        self._progress(ended)

    def _concurrency(self) -> int:
        """A trial in replay waits for a shared world only if it goes live. On an event loop it
        could not: a sync tool that waited would hold up the trial whose turn it is."""
        plan = self._plan
        takes_turns = plan.tool_mode == "replay" and not is_async(plan.config.agent.function)
        return 1 if plan.shares_a_world and not takes_turns else plan.concurrency

    def _play_here(self, jobs: Iterable[Job]) -> None:
        with ExitStack() as signals, stage(self._plan, self._attempts) as workers:
            signals.enter_context(interruptible(workers.stopping.set))
            for finished in workers.batches(jobs, min(self._concurrency(), max(self._ahead, 1))):
                self._commit(finished)

    def _lost(self, job: Job) -> Finished:
        played = Played(job, "errored", Transcript(), LOST, None)
        played.spent = self._supplies.spent_before(job)
        return finish(self._run, played, scrubber())

    def _play_there(self, spread: Spread[Job], jobs: Iterator[Job]) -> None:
        at_once = self._plan.concurrency // spread.pool.workers

        def pack(chunk: list[Job]) -> Parcel:
            return Parcel(chunk, self._supplies.share_for(chunk), at_once)

        with interruptible(spread.stopping.set), spread.closing(gently=True):
            for chunk, results in spread.over(
                jobs, self._ahead, pack, in_order=False, least=at_once
            ):
                finished = [self._lost(*chunk)] if results is None else results
                if results and isinstance(results[-1], str):
                    self._attempts.stopped = results.pop()
                if spread.pool.is_remote:  # It may not know all of the driver's credentials.
                    finished = list(map(partial(scrubbed_again, scrubber()), finished))
                self._commit(finished)

    def _play(self, jobs: Iterator[Job]) -> None:
        plan, execution, probe = self._plan, self._plan.execution, Probe()
        if execution.may_fork and plan.only_computes:
            self._play_here(probe.watching(jobs, self._ahead))
        if probe.is_worth_it or (execution.is_chosen and self._ahead > 0):
            errand, recipe = errand_of(self._run, plan), partial(recipe_of, self._run, plan)
            if spread := execution.spread("agent", errand, recipe):
                self._play_there(spread, jobs)
                jobs = spread.left
        if (first := next(jobs, None)) is not None:
            self._play_here(chain([first], jobs))

    def play(self, jobs: Iterable[Job], count: int, progress: Callable[[int], object]) -> None:
        self._ahead, self._progress = count, progress
        try:
            with interruptible():
                self._play(iter(jobs))
        finally:
            self._config.settle()
        self._config.check_unchanged()
