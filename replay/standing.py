"""Changes to the whole process, which runs and their threads share."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from threading import RLock

Change = Callable[[], AbstractContextManager[object]]


class Standing:
    """Each change is made once, and all are undone when the last holder lets go."""

    def __init__(self) -> None:
        self._holders = 0
        self._made: set[Change] = set()
        self._undo = ExitStack()
        self._new_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._new_lock)

    def _new_lock(self) -> None:
        self._lock = RLock()

    def hold(self, *changes: Change) -> ExitStack:
        """Held from now until the result is closed, on any thread."""
        with self._lock, ExitStack() as held:
            self._holders += 1
            held.callback(self._let_go)
            for change in changes:
                if change not in self._made:
                    self._undo.enter_context(change())
                    self._made.add(change)
            return held.pop_all()

    def _let_go(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._made.clear()
                self._undo.close()


# What routes a trial's threads, requests and MCP calls to its session. A thread of a trial holds
# it, so that one which outlasts the run is stopped at its next call, and does not go live.
routing = Standing()
