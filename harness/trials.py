"""Playing one attempt at one trial, and saying how it ended."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from evalledger.harness.agents import Trial
from evalledger.harness.config import Config
from evalledger.identity.loading import describe_error
from evalledger.identity.reads import current_watcher
from evalledger.ledger.errors import InputError
from evalledger.ledger.hashing import digest
from evalledger.ledger.spending import Spent
from evalledger.ledger.steps import Message, Outcome, Transcript
from evalledger.ledger.tasks import PinnedTask, Task
from evalledger.ledger.values import TooDeep, encode, snapshot
from evalledger.replay.breakage import Broken
from evalledger.replay.context import Strand, StrayCall, current_strand, strays
from evalledger.replay.model_capture import unmended
from evalledger.replay.session import Session
from evalledger.replay.staleness import ChangedAnswer

_WRONG_LOOP = re.compile("Event loop is closed|(attached|bound) to a different (event )?loop")


def trial_seed(seed: int, task_id: str, index: int) -> int:
    """The same in every run with this seed, whatever the order, and on every Python."""
    return int(digest(encode([seed, task_id, index]))[:8], 16) >> 1


class Unreplayable(NamedTuple):
    trial: str
    transcript: Transcript  # Packed.
    latency_ms: float | None


class Job(msgspec.Struct, frozen=True, gc=False):
    task: Task
    pinned: PinnedTask
    index: int
    seed: int
    continues: Unreplayable | None = None

    @property
    def place(self) -> tuple[str, int]:
        return self.task.id, self.index


@dataclass(slots=True)
class Played:
    job: Job
    outcome: Outcome
    transcript: Transcript
    cause: str | None
    latency_ms: float | None
    wrote: bool = False
    went_live: bool = False
    recordable: bool = False
    is_an_attempt: bool = False  # The trial has not ended with it.
    retried_calls: Sequence[str] = ()
    spent: Spent | None = None  # By the trial so far, earlier attempts included.
    changed: Sequence[ChangedAnswer] = ()
    secrets: dict[str, str] | None = None
    stops_run: Exception | None = None  # Raised once this trial is stored.


class Play:
    """Enter it, call the agent with `trial`, and set `output`. Only what must end the whole run
    gets out of the block."""

    _latency_ms: float | None = None

    def __init__(self, config: Config, job: Job, session: Session, given: Any) -> None:
        self._config, self._job, self.session = config, job, session
        self.trial = Trial(
            session, config.agent, config.by_name, job.task, given, job.index, job.seed
        )
        self.output: Any = None

    def __enter__(self) -> "Play":
        self._tokens = (
            current_strand.set(Strand(self.session, [])),
            current_watcher.set(self._config.code.watcher),
        )
        self.session.set_clock(0)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        session = self.session
        self._latency_ms = round(session.own_seconds() * 1000, 3)
        current_strand.reset(self._tokens[0])
        current_watcher.reset(self._tokens[1])
        was_stopped, session.closed = session.closed, True
        if isinstance(error, KeyboardInterrupt | StrayCall):
            return False
        if error is not None and not was_stopped:
            self._blame(error)
        return True

    def _blame(self, error: BaseException) -> None:
        session = self.session
        if isinstance(error, RuntimeError) and _WRONG_LOOP.search(str(error)):
            session.fatal = InputError(
                f"The agent shares a client between event loops ({describe_error(error)}), which "
                "says nothing of how good it is. Make it an `async def`, so its trials share one. "
                "If it is one, open the client inside it."
            )
        elif not session.note_breakage(error):
            session.failure = describe_error(error)

    @property
    def was_completed(self) -> bool:
        return not (self.session.missed or self.session.broken or self.session.fatal)

    def result(self) -> Played:
        session, source = self.session, self.session.source
        try:
            (final_state, is_snapshot), output = session.close(), snapshot(self.output)
        except TooDeep as problem:
            final_state, is_snapshot, output, self.output = None, False, None, None
            session.failure = session.failure or describe_error(problem)
        if session.fatal or strays:
            raise session.fatal or strays[0]
        if session.captures and (fault := unmended(session.captures)):
            # Whatever came next, a failure or a miss too, came of half a reply.
            session.broken, session.missed = session.broken or Broken(fault), None
        outcome: Outcome = "completed"
        cause, failure = None, session.failure
        if self.output is not None and self.was_completed:
            failure = failure or session.obeys(Message("assistant", output))
        if obeyed := session.obeyed or (session.missed and session.meant_to_obey()):
            failure, session.missed, session.broken = obeyed, None, None
        if session.missed:
            outcome, cause = "unreplayable", session.missed
        elif session.broken:
            outcome, cause, failure = "errored", session.broken.cause, None
        if outcome != "completed":
            output = self.output = None
        before, after = self.trial._frame(
            self._config.agent.prompt, self._job.task.input, self.output
        )
        transcript = Transcript(
            [*before, *session.steps, *after],
            output,
            final_state,
            failure,
            self._config.environment_version,
            is_snapshot,
            session.catalogs,
            session.replies if session.missed else [],
        )
        return Played(
            self._job,
            outcome,
            transcript,
            cause,
            self._latency_ms,
            wrote=session.wrote,
            secrets=session.secrets.found,
            went_live=source.went_live,
            retried_calls=session.retried,
        )
