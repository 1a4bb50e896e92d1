"""One run: every task k times, each finished trial stored before it is reported."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from evalledger.harness.plan import Plan
from evalledger.harness.trials import Job, Play, Played, trial_seed
from evalledger.harness.workers import Finished, Script, Workers
from evalledger.harness.world import SharedWorld, refuse_live_write
from evalledger.identity.reads import noticing_existence
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import (
    AttemptErrored,
    ConfigExtended,
    Event,
    LiveWriteBegan,
    RecordingAdded,
    TrialEnded,
)
from evalledger.ledger.runs import Run, of_run, suite_of, trial_event, trials_of
from evalledger.ledger.secrets import TrialSecrets, scrubber
from evalledger.ledger.steps import ModelCall, Transcript
from evalledger.ledger.store import Batch, Ledger, Payloads
from evalledger.ledger.values import decode, encode, is_plain, loads_packed
from evalledger.replay.context import guarded
from evalledger.replay.cursor import Cursor
from evalledger.replay.library import Library, Tape
from evalledger.replay.live import LiveSession
from evalledger.replay.replaying import ReplaySession
from evalledger.replay.session import Session

FIRST_BACKOFF_S = 0.5
MAX_BACKOFF_S = 30


def _copy(value: Any) -> Any:
    try:
        if is_plain(value):
            return decode(encode(value))  # Many times faster than deepcopy.
    except UnicodeEncodeError:
        pass
    return deepcopy(value)


@contextmanager
def _interrupt_sets(event: threading.Event) -> Iterator[None]:
    """The first Ctrl-C lets the finished trials be stored. A second one ends the process."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupted = False

    def on_interrupt(*_: object) -> None:
        nonlocal interrupted
        if interrupted:
            raise KeyboardInterrupt
        interrupted = True
        event.set()

    previous = signal.signal(signal.SIGINT, on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupted:
        raise KeyboardInterrupt


class Runner:
    def __init__(self, ledger: Ledger, run: Run, plan: Plan) -> None:
        self._ledger, self._run, self._plan, self._config = ledger, run, plan, plan.config
        self._scrubber = scrubber()
        self._config_hash, self._files_met = run.config_hash, -1
        self._workers = Workers(plan.config.agent.function, self._script)
        self._done = {(trial.task_id, trial.index): trial for trial in trials_of(ledger, run)}
        began = ledger.events(of_run(run.id, LiveWriteBegan))
        self._wrote = {
            (e.event.task_id, e.event.index)
            for *_, e in began
            if isinstance(e.event, LiveWriteBegan)
        }
        self._open: set[Session] = set()
        self._library = self._world = None
        if plan.tool_mode == "replay":
            tapes = (
                ledger.load(run.started.recordings, list[Tape]) if run.started.recordings else []
            )
            self._library = Library(ledger, tapes, self._config.toolbox)
        elif plan.allow_live_writes:
            self._world = SharedWorld(self._config.toolbox)

    def _jobs(self) -> Iterator[Job]:
        plan, pinned = self._plan, suite_of(self._ledger, self._run)
        for task in sorted(plan.tasks, key=lambda t: (trial_seed(plan.seed, t.id, -1), t.id)):
            for index in range(plan.k):
                if (task.id, index) not in self._done:
                    yield Job(task, pinned[task.id], index, trial_seed(plan.seed, task.id, index))

    def _session(self, job: Job) -> Session:
        self._scrubber = self._scrubber.refreshed()
        shared = self._config.toolbox, TrialSecrets(self._scrubber), _copy(job.task.state or {})
        max_steps = self._config.agent.max_steps
        if self._library is not None:
            cursor = Cursor(self._library.for_task(job.pinned), job.index)
            return ReplaySession(*shared, max_steps, cursor)

        def before_first_write(tool: str) -> None:
            if not self._plan.allow_live_writes:
                raise refuse_live_write([tool])
            self._ledger.append(
                LiveWriteBegan(run=self._run.id, task_id=job.task.id, index=job.index)
            )

        return LiveSession(*shared, max_steps, before_first_write)

    def _recall_world(self, world: SharedWorld, task_id: str) -> None:
        """After a resume, from the task's first stored trial that wrote."""
        for index in range(self._plan.k):
            trial = self._done.get((task_id, index))
            if trial and trial.transcript and (task_id, index) in self._wrote:
                data = next(self._ledger.payloads([trial.transcript]))
                return world.remember(task_id, loads_packed(data, Transcript))
        return None

    def _script(self, job: Job) -> Script:
        if (job.task.id, job.index) in self._wrote:
            cause = "The run stopped after this trial's first live write, which must not repeat."
            yield self._finished(Played(job, "errored", Transcript(), cause, None))
            return
        if self._world and not self._world.knows(job.task.id):
            self._recall_world(self._world, job.task.id)
        paid_for: list[ModelCall] = []
        for attempt in range(self._plan.retries + 1):
            session = self._session(job)
            self._open.add(session)
            play = Play(self._config, job, session, _copy(job.task.input))
            yield play
            self._open.discard(session)
            played = play.result
            if played.outcome != "errored" or played.wrote or attempt == self._plan.retries:
                break
            played.retried = True
            paid_for += [step for step in played.transcript.steps if isinstance(step, ModelCall)]
            yield self._finished(played)
            yield min(FIRST_BACKOFF_S * 2**attempt, MAX_BACKOFF_S) * (1 + job.seed % 100 / 400)
        played.earlier_calls = paid_for
        if self._world:
            self._world.check(played)
        if played.unrecordable and self._plan.tool_mode == "record":
            played.recordable = False
            played.stops_run = InputError(played.unrecordable)
        yield self._finished(played)

    def _finished(self, played: Played) -> Finished:
        """Encoded on the trial's own thread, which leaves the committing one little to do."""
        job, payloads = played.job, Payloads(self._scrubber.refreshed())
        place: dict[str, Any] = {"run": self._run.id, "task_id": job.task.id, "index": job.index}
        ended = trial_event(
            payloads,
            played.transcript,
            played.cause,
            played.earlier_calls,
            outcome=played.outcome,
            seed=job.seed,
            latency_ms=played.latency_ms,
            **place,
        )
        assert ended.transcript and job.pinned.task_hash
        events: list[Event] = [ended]
        if played.retried and ended.cause:
            events = [AttemptErrored(cause=ended.cause, transcript=ended.transcript, **place)]
        if self._plan.tool_mode == "record" and played.outcome == "completed" and played.recordable:
            task_hash = job.pinned.task_hash
            events.append(RecordingAdded(task_hash=task_hash, transcript=ended.transcript, **place))
        return Finished(events, payloads.blobs, played.stops_run)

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

    def play(self, progress: Callable[[int], object]) -> None:
        plan = self._plan
        progress(len(self._done))
        remaining = self._run.started.planned - len(self._done)
        concurrency = min(1 if self._world else plan.concurrency, max(remaining, 1))
        try:
            with guarded(), noticing_existence(), _interrupt_sets(self._workers.stopping):
                for finished in self._workers.batches(self._jobs(), concurrency):
                    with self._ledger.write() as batch:
                        self._extend_config(batch)
                        for events, blobs, _ in finished:
                            batch.blobs |= blobs
                            for event in events:
                                batch.add(event)
                    progress(sum(isinstance(item.events[0], TrialEnded) for item in finished))
        finally:
            self._workers.stopping.set()
            for session in self._open.copy():  # Trials still in flight make no further call.
                session.closed = True
            self._config.settle()
        self._config.code.check_unchanged("agent")
