"""`@grader`: a plain function from a trajectory to a verdict."""

import inspect
from collections.abc import Callable, Coroutine, Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, get_args, overload

import msgspec

from evalledger.graders.court import Adjourned
from evalledger.graders.trajectory import CannotGrade, Trajectory
from evalledger.identity.loading import describe_error
from evalledger.ledger.definitions import Role
from evalledger.ledger.errors import InputError
from evalledger.ledger.events import Status
from evalledger.ledger.tasks import Task


class Verdict(msgspec.Struct, frozen=True):
    """`Verdict(True)`, `Verdict(passed=False, reason="...")` or `Verdict(score=0.5)`."""

    passed: bool | None = None
    reason: str | None = None
    score: float | None = None
    applies: bool = True
    confidence: float | None = None  # A judge's, from 0 to 1.

    @classmethod
    def not_applicable(cls, reason: str | None = None) -> "Verdict":
        return cls(reason=reason, applies=False)


Result = tuple[Status, float | None, str | None]  # (status, score, reason)
GraderFunction = Callable[[Trajectory], Any]


@dataclass(frozen=True, eq=False)
class Grader:
    function: GraderFunction
    name: str | None = None  # None takes the name under which it is loaded.
    role: Role = "required"
    margin: float | None = None
    files: Sequence[str] = ()
    outside: Sequence[str] = ()
    sees_failures: bool = False  # Otherwise an agent's failure scores 0 with no question asked.

    def __post_init__(self) -> None:
        if self.role not in get_args(Role):
            raise InputError(f"A grader's role is required, gated or reported, not {self.role!r}.")
        if self.margin is not None and (self.role != "gated" or not 0 <= self.margin < 1):
            raise InputError('A grader\'s margin is a fraction such as 0.05, with role="gated".')

    def __call__(self, trajectory: Trajectory) -> Any:
        return self.function(trajectory)

    def judge(self, trajectory: Trajectory) -> Result:
        """Never raises for the grader's own faults: they leave the trial ungraded."""
        if trajectory.refusal:
            return "ungraded", None, trajectory.refusal
        if trajectory.failure is not None and not self.sees_failures:
            return "graded", 0.0, f"The agent failed: {trajectory.failure}"
        try:
            answer = self.function(trajectory)
            if inspect.iscoroutine(answer):
                answer = _awaited(answer)
            result = _read(answer)
        except Adjourned:
            raise
        except CannotGrade as error:
            result = "ungraded", None, str(error)
        except (Exception, SystemExit) as error:
            cause = describe_error(error) + _where_it_is(error)
            result = "ungraded", None, f"The grader raised {cause}"
        return ("ungraded", None, trajectory.refusal) if trajectory.refusal else result


def _awaited(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """On another thread where this one has a loop running, as in a notebook."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    if asyncio._get_running_loop() is None:
        return asyncio.run(coroutine)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, coroutine).result()


def _where_it_is(error: BaseException) -> str:
    is_lookup = isinstance(error, AttributeError) and isinstance(error.obj, Trajectory)
    name = getattr(error, "name", None)
    return f". Did you mean `task.{name}`?" if is_lookup and name in Task.__struct_fields__ else ""


def _read(answer: Any) -> Result:
    reason = None
    if isinstance(answer, Verdict):
        reason = None if answer.reason is None else str(answer.reason)
        if not answer.applies:
            return "not_applicable", None, reason
        answer = answer.passed if answer.score is None else answer.score
    if type(answer).__module__ == "numpy":
        answer = answer.item()
    if isinstance(answer, Real) and 0 <= float(answer) <= 1:
        return "graded", float(answer), reason
    raise CannotGrade(
        f"The grader returned {answer!r}. Return a bool, a number from 0 to 1, a Verdict, or "
        "Verdict.not_applicable()."
    )


@overload
def grader(
    function: GraderFunction,
    /,
    *,
    name: str | None = ...,
    role: Role = ...,
    margin: float | None = ...,
    files: Sequence[str] = ...,
    outside: Sequence[str] = ...,
) -> Grader: ...
@overload
def grader(
    *,
    name: str | None = ...,
    role: Role = ...,
    margin: float | None = ...,
    files: Sequence[str] = ...,
    outside: Sequence[str] = ...,
) -> Callable[[GraderFunction], Grader]: ...
def grader(function: GraderFunction | None = None, /, **settings: Any) -> Any:
    """Make a function a grader, or give an existing grader other settings.

    A "required" grader must pass for the trial to pass, a "gated" one is held to its own `margin`
    by the gate, and a "reported" one is only shown. `files` declares inputs that the grader does
    not open itself; `outside` names files and globals that are no input.
    """

    def decorate(target: GraderFunction) -> Grader:
        if isinstance(target, Grader):
            return replace(target, **settings)
        if not callable(target):
            raise InputError(f"{target!r} is not a grader. Give a function of one trajectory.")
        own_name = (
            getattr(target, "__name__", "")
            if "<" not in getattr(target, "__qualname__", "<")
            else None
        )
        return Grader(target, **{"name": own_name, **settings})

    return decorate if function is None else decorate(function)
