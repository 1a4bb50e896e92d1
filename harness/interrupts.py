"""Ctrl-C, and the SIGTERM with which a CI job is cancelled."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


def _at_once() -> None:
    raise KeyboardInterrupt


@contextmanager
def interruptible(stop: Callable[[], object] = _at_once) -> Iterator[None]:
    """The first signal calls `stop`, and the block ends in KeyboardInterrupt. A further Ctrl-C cuts
    the cleaning up short. A further SIGTERM does not: wrappers such as `timeout` send two."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupted, process = False, os.getpid()

    def on_signal(number: int, frame: object) -> None:
        nonlocal interrupted
        if os.getpid() != process:  # A fork inherits this, and its pool must be able to end it.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not interrupted:
            interrupted = True
            stop()
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in signal.SIGINT, signal.SIGTERM:
            previous = signal.signal(number, on_signal)
            stack.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield
    if interrupted:
        raise KeyboardInterrupt
