"""One run: every task k times, each finished trial stored before it is reported."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from evalledger.harness.attempts import Attempts
from evalledger.harness.interrupts import interruptible
from evalledger.harness.plan import Plan
from evalledger.harness.trials import Job, trial_seed
from evalledger.harness.workers import Workers
from evalledger.identity.reads import noticing_existence
from evalledger.ledger.events import ConfigExtended, LiveWriteBegan
from evalledger.ledger.runs import Run, of_run, suite_of, trials_of
from evalledger.ledger.store import Batch, Ledger
from evalledger.models.calling import litellm
from evalledger.replay.context import guarded
from evalledger.replay.mcp_clients import diverted
from evalledger.replay.network import watched
from evalledger.replay.tools import is_async


class Runner:
    def __init__(self, ledger: Ledger, run: Run, plan: Plan) -> None:
        self._ledger, self._run, self._plan, self._config = ledger, run, plan, plan.config
        self._config_hash, self._files_met = run.config_hash, -1
        self.done = {(trial.task_id, trial.index): trial for trial in trials_of(ledger, run)}
        began = ledger.events(of_run(run.id, LiveWriteBegan))
        self.wrote = {
            (e.event.task_id, e.event.index)
            for *_, e in began
            if isinstance(e.event, LiveWriteBegan)
        }
        self._attempts = Attempts(ledger, run, plan, self.done, self.wrote)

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

    def _concurrency(self) -> int:
        """A trial in replay waits for a shared world only if it goes live. On an event loop it
        could not: a sync tool that waited would hold up the trial whose turn it is."""
        plan = self._plan
        takes_turns = plan.tool_mode == "replay" and not is_async(plan.config.agent.function)
        return 1 if plan.shares_a_world and not takes_turns else plan.concurrency

    @contextmanager
    def _surroundings(self, workers: Workers) -> Iterator[None]:
        with ExitStack() as stack:
            if self._config.uses_litellm:
                litellm()  # Its import would count as the first trials' latency.
            if self._config.may_use_http:
                from evalledger.replay.http_clients import intercepted

                stack.enter_context(intercepted())
            stack.enter_context(diverted())
            stack.enter_context(guarded())
            stack.enter_context(watched(self._plan.network))
            stack.enter_context(noticing_existence())
            stack.enter_context(interruptible(workers.stopping.set))
            try:
                yield
            finally:
                workers.stopping.set()
                self._attempts.wind_up()

    def play(self, jobs: Iterable[Job], count: int, progress: Callable[[int], object]) -> None:
        workers = Workers(self._config.agent.function, self._attempts.script)
        try:
            with self._surroundings(workers):
                for finished in workers.batches(jobs, min(self._concurrency(), count or 1)):
                    with self._ledger.write() as batch:
                        self._extend_config(batch)
                        for item in finished:
                            batch.blobs |= item.blobs
                            for event in item.events:
                                batch.add(event)
                    progress(sum(item.ends_trial for item in finished))
        finally:
            self._config.settle()
        self._config.check_unchanged()
