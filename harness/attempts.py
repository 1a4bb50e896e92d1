"""One trial's attempts: how many it gets, and what each one means for the run."""

from collections.abc import Generator
from contextlib import suppress

from msgspec.structs import replace

from evalledger.harness.finishing import finish
from evalledger.harness.plan import Plan, no_recordings
from evalledger.harness.sessions import Sessions, copied
from evalledger.harness.shared_world import SharedWorld, as_stored
from evalledger.harness.supplies import Supplies
from evalledger.harness.trials import Job, Play, Played
from evalledger.harness.workers import Finished, Script, Turn
from evalledger.ledger.batches import TooLarge
from evalledger.ledger.errors import InputError
from evalledger.ledger.runs import Run
from evalledger.ledger.steps import ModelCall, Transcript
from evalledger.ledger.values import frozen
from evalledger.models.budget import Budget
from evalledger.models.retrying import wait_before_retry
from evalledger.replay.chores import Chores, drive
from evalledger.replay.context import TrialStopped
from evalledger.replay.live import Live
from evalledger.replay.retrace import Retrace
from evalledger.replay.session import Session
from evalledger.replay.staleness import compare_answers

_BUDGET_POLL_S = 0.02


def _quietly(chores: Chores[None]) -> Chores[None]:
    """The session says how the trial ended."""
    with suppress(TrialStopped):
        yield from chores


def _wind_up(play: Play, live: Live | None, problems: list[Exception | None]) -> Chores[None]:
    if live and play.was_completed:
        yield from _quietly(live.take_last_snapshot())
    problems.append((yield from play.session.wind_up()))


class Attempts:
    def __init__(self, run: Run, plan: Plan, supplies: Supplies) -> None:
        self._run, self._plan, self._config, self._supplies = run, plan, plan.config, supplies
        self._sessions = Sessions(plan, supplies)
        self._open: set[Session] = set()
        self._world = SharedWorld(self._config.toolbox) if plan.never_resets else None
        self.stopped: str | None = None

    def wind_up(self) -> None:
        """Those that are still going on."""
        for session in (left := self._open.copy()):  # They make no further call.
            session.closed = session.abandoned = True
        for session in left:
            drive(session.wind_up())

    def _finished(self, played: Played) -> Finished:
        scrubber = self._sessions.scrubber.refreshed()
        try:
            return finish(self._run, played, scrubber)
        except TooLarge as error:  # As with a blown step limit, the trial fails.
            played.transcript, played.recordable = Transcript(failure=str(error)), False
            if played.outcome != "errored":
                played.outcome, played.cause = "completed", None
            played.changed = ()
            return finish(self._run, played, scrubber)

    def script(self, job: Job) -> Script:
        budget = self._plan.network.budget
        return self._within_budget(job, budget) if budget else self._attempts(job, [])

    def _within_budget(self, job: Job, budget: Budget) -> Script:
        while not budget.begin():
            yield _BUDGET_POLL_S
        calls: list[ModelCall] = []
        try:
            if why := budget.why_stopped:
                self.stopped = why
                return
            yield from self._attempts(job, calls)
            if not calls and not budget.spent:
                budget.charge(None, "a trial in which no model call could be seen")
        finally:
            budget.end([call.cost_usd for call in calls])

    def _attempts(self, job: Job, paid_for: list[ModelCall]) -> Script:
        plan = self._plan
        if job.place in self._supplies.wrote:
            cause = "The run stopped after this trial's first live write, which must not repeat."
            yield self._finished(Played(job, "errored", Transcript(), cause, None))
            return
        spent = self._supplies.spent_before(job)
        for failures in range(plan.network.retries + 1):
            session, played = yield from self._attempt(job)
            paid_for += session.paid
            spent = played.spent = spent.plus(session.paid)
            broken = session.broken if played.outcome == "errored" else None
            may_repeat = plan.config.agent.environment or not played.wrote
            if not broken or not may_repeat or played.stops_run:
                break
            played.is_an_attempt = True
            if broken.abandons:
                self.stopped = broken.cause
                break
            wait_s = wait_before_retry(failures, plan.network.retries, broken.wait_s)
            if wait_s is None or not broken.may_retry:
                # A trial that was being continued stays as it was, to be continued later.
                played.is_an_attempt = job.continues is not None
                break
            yield self._finished(played)
            yield wait_s
        yield self._finished(played)

    def _attempt(self, job: Job) -> Generator[Turn, None, tuple[Session, Played]]:
        session, live = self._sessions.open(job)
        self._open.add(session)
        play = Play(self._config, job, session, copied(job.task.input))
        problems: list[Exception | None] = []
        if live is session.source and live.environment:
            yield _quietly(live.set_up())
        if not session.closed:
            yield play
        if session.cleanups:
            yield _wind_up(play, live, problems)
        self._open.discard(session)
        played = play.result()
        played.stops_run = problems[0] if problems else None
        if session.retrace:
            self._hold_to_its_way(session.retrace, played)
        self._check(session, played)
        session.steps = []  # The session itself is in cycles, and waits for the collector.
        return session, played

    def _hold_to_its_way(self, retrace: Retrace, played: Played) -> None:
        """A trial that did not come to its miss again is a fresh one, and takes no one's place."""
        stored = played.job.continues
        if stored and not retrace.reached and played.outcome != "errored":
            played.cause = played.cause or retrace.took_another_way("never made the missed call")
            played.outcome, played.went_live = "unreplayable", False
            played.transcript, played.latency_ms = frozen(stored.transcript), stored.latency_ms

    def _check(self, session: Session, played: Played) -> None:
        """Whether the trial is fit to be a recording, and what it shows of the world."""
        mode, job, source = self._plan.tool_mode, played.job, session.source
        if not (self._supplies.shelf.tapes or self._plan.may_go_live) and session.missed:
            is_a_call = any(getattr(step, "source", None) == "missed" for step in session.steps)
            raise no_recordings(self._plan) if is_a_call else InputError(session.missed)
        played.recordable = mode != "live" and source.is_live and source.recordable
        if self._world and source.is_live and mode != "replay":
            task = job.task.id
            if not self._world.knows(task) and (first := self._supplies.first_to_write(task)):
                self._world.remember(task, first)
            self._world.check(played)
        if session.unrecordable:
            played.recordable = False
            if mode == "record":
                played.stops_run = InputError(session.unrecordable)
        if mode == "live" and self._supplies.shelf.tapes:
            recordings = self._sessions.library.for_task(job.pinned)
            stored = as_stored(replace(played.transcript, final_state=None), session.secrets)
            played.changed = compare_answers(recordings, stored, job.index, session.secrets).changed
