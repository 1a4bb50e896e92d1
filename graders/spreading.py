"""Grading with code, in this process or in others. Judges are always asked by the driver."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from evalledger.executors.choice import Execution, Probe, Recipe
from evalledger.executors.effects import leave_to_the_driver
from evalledger.executors.spread import LOST, Spread
from evalledger.executors.state import Reach
from evalledger.executors.worker import Errand
from evalledger.graders.court import Case, Court, Question
from evalledger.graders.grader import Grader, Result
from evalledger.graders.judge_replies import Opinion
from evalledger.graders.trajectory import Trajectory
from evalledger.identity.fingerprint import Fingerprint, Unchanging
from evalledger.identity.loading import FreshLoader, load_all
from evalledger.identity.reads import noticing_existence
from evalledger.ledger.secrets import scrub_text

_LOST: Result = "ungraded", None, LOST


class Stored(NamedTuple):
    """What a trajectory is made from."""

    trial: str
    transcript: bytes
    task: bytes
    tools: bytes | None


def grade(
    court: Court, case: Case, grader: Grader, code: Fingerprint | Unchanging, stored: Stored
) -> Result:
    trajectory = Trajectory(*stored[1:])
    with court.hearing(case):
        return code.watcher.run(grader.judge, trajectory)


class _NoCourt(Court):
    def __init__(self) -> None:
        pass

    def ask(self, case: Case, question: Question) -> Opinion:
        leave_to_the_driver("it asks a judge")


def _errand_of(grader: Grader, code: Fingerprint, is_remote: bool = False) -> Errand:
    def work(chunk: list[Stored]) -> Iterator[Result]:
        with noticing_existence():
            for stored in chunk:
                case = Case("", stored.trial, "", code.secrets)
                status, score, reason = grade(_NoCourt(), case, grader, code, stored)
                # The driver scrubs it too, but does not know a cluster's own credentials.
                yield status, score, scrub_text(reason) if is_remote and reason else reason

    return Errand(Reach(code, [grader.function], grader.outside), work)


def _functions(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return [function for item in value[:100] for function in _functions(item)]
    return [value.function if type(value) is Grader else value]


def _remake(place: int | None, files: Sequence[str], outside: Sequence[str], given: Any) -> Errand:
    function = given if place is None else _functions(load_all([given])[0])[place]
    grader = Grader(function, files=files, outside=outside)
    code = Fingerprint(grader, files=files, outside=outside)
    code.watcher.sees_databases = True
    return _errand_of(grader, code, is_remote=True)


def _recipe_of(grader: Grader) -> Recipe:
    """By name if it is a global of a file that evalledger loaded, and otherwise as an object."""
    for module in list(sys.modules.values()):
        namespace = getattr(module, "__dict__", {})
        if isinstance(namespace.get("__loader__"), FreshLoader):
            for name, value in namespace.items():
                for place, function in enumerate(_functions(value)):
                    if function is grader.function:
                        remake = partial(_remake, place, grader.files, grader.outside)
                        return Recipe(f"{namespace['__file__']}:{name}", remake)
    return Recipe(grader.function, partial(_remake, None, grader.files, grader.outside))


class Grading:
    """One grader's way through any number of runs. Its workers last until `closing` is closed."""

    def __init__(
        self, execution: Execution, grader: Grader, code: Fingerprint, closing: ExitStack
    ) -> None:
        self._execution, self._grader, self._code, self._closing = execution, grader, code, closing
        self._own_s = 0.0  # In the grader. Reading and storing stay with the driver in any case.
        self._probe = Probe(lambda: self._own_s / 2)  # Shipping trials costs about half the gain.
        self._is_undecided = execution.may_fork or execution.is_chosen
        self._spread: Spread[Stored] | None = None

    def results(
        self, trials: Iterator[Stored], count: int, later: int, here: Callable[[Stored], Result]
    ) -> Iterator[Result]:
        """In order. `later` is how many trials may follow these."""
        execution = self._execution
        if self._is_undecided and count:
            for stored in (
                () if execution.is_chosen else self._probe.watching(trials, count + later)
            ):
                began = time.thread_time()
                result = here(stored)
                self._own_s += time.thread_time() - began
                count -= 1
                yield result
            if execution.is_chosen or self._probe.is_worth_it:
                self._is_undecided, errand = False, _errand_of(self._grader, self._code)
                self._spread = execution.spread("grader", errand, partial(_recipe_of, self._grader))
                if self._spread:
                    self._closing.enter_context(self._spread.closing(gently=False))
        if spread := self._spread:
            for _, results in spread.over(trials, count, list, in_order=True):
                yield from [_LOST] if results is None else results
            if spread.has_handed_back:
                self._closing.close()
                self._spread, trials = None, spread.left
        yield from map(here, trials)
