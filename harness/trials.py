"""Playing one attempt at one trial, and saying how it ended."""

import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalledger.harness.agents import InfrastructureError, Trial
from evalledger.harness.config import Config
from evalledger.identity.loading import describe_error
from evalledger.identity.reads import current_watcher
from evalledger.ledger.hashing import digest
from evalledger.ledger.steps import ModelCall, Outcome, Transcript
from evalledger.ledger.tasks import PinnedTask, Task
from evalledger.ledger.values import TooDeep, encode, snapshot
from evalledger.replay.context import Strand, StrayCall, current_strand, strays
from evalledger.replay.session import Session

_PROVIDER_SDKS = ("openai", "anthropic")  # litellm's errors derive from openai's.


def trial_seed(seed: int, task_id: str, index: int) -> int:
    """The same in every run with this seed, whatever the order, and on every Python."""
    return int(digest(encode([seed, task_id, index]))[:8], 16) >> 1


@dataclass(frozen=True, slots=True)
class Job:
    task: Task
    pinned: PinnedTask
    index: int
    seed: int


@dataclass(slots=True)
class Played:
    job: Job
    outcome: Outcome
    transcript: Transcript
    cause: str | None
    latency_ms: float | None
    wrote: bool = False
    unrecordable: str | None = None
    retried: bool = False  # Only an attempt: the trial goes on.
    earlier_calls: Sequence[ModelCall] = ()  # Of the attempts before, which were paid for too.
    recordable: bool = True
    stops_run: Exception | None = None  # Raised once this trial is stored.


def _is_infrastructure(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_infrastructure, error.exceptions))
    for sdk in filter(None, map(sys.modules.get, _PROVIDER_SDKS)):
        if isinstance(error, getattr(sdk, "APIError", ())):
            status = getattr(error, "status_code", None)
            return status is None or status in (401, 403, 408, 429) or status >= 500
    cause = error.__cause__
    return isinstance(error, InfrastructureError) or (
        cause is not None and _is_infrastructure(cause)
    )


class Play:
    """Enter it, call the agent with `trial`, and set `output`. Afterwards `result` is ready.
    Only what must end the whole run gets out of the block."""

    result: Played

    def __init__(self, config: Config, job: Job, session: Session, given: Any) -> None:
        self._config, self._job, self.session = config, job, session
        self.trial = Trial(session, config.by_name, job.task.id, given, job.index, job.seed)
        self.output: Any = None

    def __enter__(self) -> "Play":
        self._tokens = (
            current_strand.set(Strand(self.session, [])),
            current_watcher.set(self._config.code.watcher),
        )
        self._began = time.perf_counter()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        latency_ms = round((time.perf_counter() - self._began) * 1000, 3)
        current_strand.reset(self._tokens[0])
        current_watcher.reset(self._tokens[1])
        session = self.session
        try:
            final_state, output = session.close(), snapshot(self.output)
        except TooDeep as problem:
            final_state, output, self.output, error = None, None, None, problem
        if session.fatal or strays:
            raise session.fatal or strays[0]
        if isinstance(error, KeyboardInterrupt | StrayCall):
            return False
        outcome: Outcome = "completed"
        cause, failure = None, session.failure
        if session.missed:
            outcome, cause = "unreplayable", session.missed
        elif error is not None and failure is None:
            if _is_infrastructure(error):
                outcome, cause = "errored", describe_error(error)
            else:
                failure = describe_error(error)
        if outcome != "completed":
            output = self.output = None
        before, after = self.trial._frame(
            self._config.agent.prompt, self._job.task.input, self.output
        )
        transcript = Transcript([*before, *session.steps, *after], output, final_state, failure)
        self.result = Played(
            self._job, outcome, transcript, cause, latency_ms, session.wrote, session.unrecordable
        )
        return True
