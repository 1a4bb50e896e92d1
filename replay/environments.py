"""`@environment`: outside services, set up, snapshotted and torn down for each live trial."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from evalledger.identity.loading import describe_error
from evalledger.ledger.errors import InputError
from evalledger.ledger.values import decode, dumps
from evalledger.replay.belongings import Belongings
from evalledger.replay.chores import Chores, resolved
from evalledger.replay.context import Inside, within
from evalledger.replay.tools import names

if TYPE_CHECKING:
    from evalledger.replay.session import Session


@dataclass(frozen=True, eq=False)
class Environment:
    function: Callable[[Any], Any]
    isolated: bool
    files: Sequence[str]
    outside: Sequence[str]


@overload
def environment(function: Callable[[Any], Any], /) -> Environment: ...
@overload
def environment(
    *, isolated: bool = ..., files: Sequence[str] = ..., outside: Sequence[str] = ...
) -> Callable[[Callable[[Any], Any]], Environment]: ...
def environment(
    function: Any = None,
    /,
    *,
    isolated: bool = False,
    files: Sequence[str] = (),
    outside: Sequence[str] = (),
) -> Any:
    """Make a generator function of a trial, sync or async, an environment.

    Up to its `yield` it resets the services to the task's start, and after it tears them down. It
    may yield a function that returns their state, which becomes the final state. With `isolated`,
    each trial gets services of its own, so trials may run at once.
    """

    def decorate(target: Any) -> Environment:
        if not (inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target)):
            raise InputError(
                f"{getattr(target, '__name__', target)} is not an environment. Write a function "
                "of one trial that sets up, yields once, and tears down."
            )
        return Environment(target, isolated, names(files), names(outside))

    return decorate if function is None else decorate(function)


class World:
    """How tools reach one trial's services. The environment may set any attribute on it."""

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}  # For the MCP servers that the trial starts.
        self._redirects: dict[str, tuple[str, dict[str, str]]] = {}

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def redirect(
        self, url: str, to: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        """Send the agent's requests under `url` to `to`, with `headers` added."""
        self._redirects[url.rstrip("/")] = (to or url).rstrip("/"), dict(headers or {})

    def _settings(self) -> list[dict[str, str]]:
        return [self.variables, *(headers for _, headers in self._redirects.values())]

    def locate(self, url: str) -> tuple[str, str, dict[str, str]]:
        """(The start of `url` to replace, what to put there, the headers to add.)"""
        for start in sorted(self._redirects, key=len, reverse=True):
            if url.startswith(start) and url[len(start) :][:1] in ("", "/", "?"):
                return start, *self._redirects[start]
        return "", "", {}


class Stage:
    """One trial's use of its environment, which sees a copy of the task's starting state."""

    takes_snapshots = False

    def __init__(self, session: "Session", environment: Environment) -> None:
        self._session, self._environment = session, environment
        self._inside = Inside(Belongings(session.starting_state(), session.secrets))

    def _do(self, work: Callable[[], Any]) -> Chores[Any]:
        with within(self._session, self._inside):
            return (yield from resolved(work(), self._home))

    def _step(self) -> Any:
        if inspect.isasyncgen(self._generator):
            return anext(self._generator, self)
        return next(self._generator, self)

    def set_up(self) -> Chores[None]:
        self._home = asyncio._get_running_loop()
        try:
            self._generator = self._environment.function(self._session.trial)
            self._snapshot = yield from self._do(self._step)
        except Exception as error:
            self._session.break_off(f"The environment failed to set up: {describe_error(error)}")
        finally:
            for settings in self._session.world._settings():
                self._session.secrets.hold(settings)
        self._session.cleanups.append(self._tear_down)
        if self._snapshot is self or not (self._snapshot is None or callable(self._snapshot)):
            self._session.abort(
                InputError(
                    "An environment must yield once: nothing, or a function that returns the "
                    "services' state. Hand anything else to tools through trial.world."
                )
            )
        self.takes_snapshots = self._snapshot is not None

    def snapshot(self) -> Chores[Any]:
        """Packed."""
        try:
            return decode(dumps((yield from self._do(self._snapshot))))
        except Exception as error:
            self._session.break_off(f"The environment's snapshot failed: {describe_error(error)}")

    def _tear_down(self) -> Chores[None]:
        try:
            yield from self._do(self._step)
        except Exception as error:
            raise InputError(
                f"The environment failed to tear down: {describe_error(error)}. Mend that, clean "
                "up what it left, and go on with --resume."
            ) from error
        finally:
            self._inside.discard()
