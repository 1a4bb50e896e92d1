"""Running a command until it ends or is stopped, with bounded output, leaving no process behind."""

import errno
import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from typing import IO, NamedTuple

from evalledger.harness.relay import Relay
from evalledger.harness.sandbox import Sandbox, SandboxFailed, find_program, wrap
from evalledger.ledger.errors import InputError

STDOUT_LIMIT = 20_000_000
STDERR_KEPT = 8192
_KILLED = 128 + 9
_POLL_S = 0.05
_GRACE_S = 10  # For the launcher to end the tree. A process stuck in the kernel can outlast it.
_LAUNCHER = str(Path(__file__).absolute().with_name("launcher.py"))
_NEXT_STEPS = {
    errno.ENOENT: "Check that the interpreter on its #! line is installed.",
    errno.EACCES: "Make it executable with chmod +x, or put its interpreter first in the command.",
    errno.ENOEXEC: "Give it a #! line, or put its interpreter first in the command.",
    errno.E2BIG: "Shorten its arguments or its variables.",
}


class Ended(NamedTuple):
    code: int  # 128 + n: signal n, so 137 if it was ended.
    stdout: bytes
    stderr: bytes  # The last STDERR_KEPT bytes.
    overflowed: bool  # stdout passed STDOUT_LIMIT and is cut there.


class _Launched:
    """The harness's side of one launcher: the command's three pipes, the reports and the relay."""

    def __init__(
        self, folder: Path, lent: list[int], stdin: bytes, port: int | None, stack: ExitStack
    ) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.done = False
        self._reports, self._unwritten = b"", memoryview(stdin)
        self._port, self._stack = port, stack
        self._selector = stack.enter_context(DefaultSelector())
        self._line, theirs = socket.socketpair()
        stack.enter_context(self._line)
        with theirs:
            self._launcher = subprocess.Popen(
                [sys.executable, "-I", "-S", _LAUNCHER, str(theirs.fileno())],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                pass_fds=[theirs.fileno(), *lent],
                start_new_session=True,  # Out of reach of the terminal's Ctrl-C.
            )
        launcher = stack.enter_context(self._launcher)
        assert launcher.stdin and launcher.stdout and launcher.stderr
        self._outputs = {launcher.stdout: self.stdout, launcher.stderr: self.stderr}
        stack.callback(self._end)
        self._line.settimeout(_GRACE_S)
        self._selector.register(self._line, EVENT_READ, self._hear)
        for pipe in launcher.stdin, *self._outputs:
            os.set_blocking(pipe.fileno(), False)
        self._selector.register(launcher.stdin, EVENT_WRITE, partial(self._write, launcher.stdin))
        for pipe in self._outputs:
            self._selector.register(pipe, EVENT_READ, partial(self._read, pipe))

    @property
    def overflowed(self) -> bool:
        return len(self.stdout) > STDOUT_LIMIT

    @property
    def reports(self) -> dict[str, int]:
        return {n: int(v) for n, v in map(str.split, self._reports.decode().splitlines())}

    def order(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        encoded = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        orders = os.getpid(), list(map(os.fsencode, command)), encoded, self._port
        with suppress(ConnectionError):
            self._line.sendall(marshal.dumps(orders))

    def serve(self) -> None:
        for key, _ in self._selector.select(_POLL_S):
            key.data()

    def _write(self, pipe: IO[bytes]) -> None:
        try:
            self._unwritten = self._unwritten[pipe.write(self._unwritten) or 0 :]
        except BrokenPipeError:
            self._unwritten = memoryview(b"")
        if not self._unwritten:
            self._selector.unregister(pipe)
            pipe.close()

    def _read(self, pipe: IO[bytes]) -> None:
        piece = pipe.read(1 << 20)  # No less than a pipe holds.
        if piece:
            self._outputs[pipe] += piece
            del self.stderr[:-STDERR_KEPT]
        elif piece is not None:
            with suppress(KeyError):
                self._selector.unregister(pipe)

    def _hear(self) -> None:
        try:
            text, descriptors, _, _ = socket.recv_fds(self._line, 4096, 1)
        except (ConnectionError, TimeoutError):
            text, descriptors = b"", []
        self._reports += text
        self.done = not text
        for descriptor in descriptors:
            assert self._port is not None
            os.set_inheritable(descriptor, False)
            relay = Relay(socket.socket(fileno=descriptor), self._port, self._selector)
            self._stack.callback(relay.close)

    def _end(self) -> None:
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
        while not self.done:
            self._hear()
        self._launcher.kill()
        if self.reports.keys() - {"port"} == {"group"}:  # The launcher did not get to finish.
            with suppress(OSError):
                os.killpg(self.reports["group"], signal.SIGKILL)
        for pipe in self._outputs:
            self._read(pipe)


def _cannot_run(program: Path, number: int) -> Exception:
    if number not in _NEXT_STEPS:
        return OSError(number, os.strerror(number), str(program))
    return InputError(f"Cannot run {program}: {os.strerror(number)}. {_NEXT_STEPS[number]}")


def _program(command: Sequence[str], folder: Path, variables: Mapping[str, str]) -> Path:
    if os.name != "posix":
        raise InputError("Command agents need Linux or macOS. On Windows, run them under WSL.")
    if not command:
        raise InputError("The command is empty. Name the program to run.")
    if any("\0" in text for text in (*command, *variables, *variables.values())):
        raise InputError("The command or one of its variables holds a NUL character. Remove it.")
    if wrong := [name for name in variables if not name or "=" in name]:
        raise InputError(f"{wrong[0]!r} cannot be the name of a variable. Rename it.")
    if not (program := find_program(command[0], folder, variables)):
        cause = "there is no such file" if os.sep in command[0] else "it is not on PATH"
        raise InputError(f"Cannot run {command[0]}: {cause}. Install it, or give its full path.")
    if not os.access(program, os.X_OK):
        raise _cannot_run(program, errno.EACCES)
    return program


def _failure(program: Path, reports: dict[str, int], stderr: bytes, sandboxed: bool) -> Exception:
    said = stderr.decode(errors="replace").strip()
    if not sandboxed or reports.get("errno") == errno.E2BIG:
        if "errno" in reports:
            return _cannot_run(program, reports["errno"])
        return OSError(f"The launcher of {program} died before it could start it. {said}".strip())
    if said.startswith("bwrap: execvp"):
        return InputError(
            f"Cannot run {program} in the sandbox: {said.rpartition(': ')[2]}. Check that its "
            "interpreter is installed, and list what else it needs among the agent's files."
        )
    if not said and "errno" in reports:
        said = os.strerror(reports["errno"])
    return SandboxFailed(
        f"The sandbox would not boot: {said.rstrip('.') or 'bwrap ended without a word'}. Check "
        "that this user may create user namespaces; in a container, its profile must allow them."
    )


def run_process(
    command: Sequence[str],
    *,
    stdin: bytes,
    folder: Path,
    variables: Mapping[str, str],
    sandbox: Sandbox | None = None,
    stopped: Callable[[], bool] = lambda: False,
) -> Ended:
    """`variables` is the whole environment, and its PATH is where the program is looked for."""
    folder = folder.absolute()
    program = _program(command, folder, variables)
    command = [str(program), *command[1:]]
    lent: list[int] = []
    with ExitStack() as stack:
        if sandbox:
            command, lent = wrap(sandbox, command, folder, variables, stack)
        launched = _Launched(folder, lent, stdin, sandbox.port if sandbox else None, stack)
        launched.order(command, {} if sandbox else variables)
        while not (launched.done or launched.overflowed or stopped()):
            launched.serve()
    reports, stderr = launched.reports, bytes(launched.stderr)
    if "errno" in reports or "unstarted" in reports or "group" not in reports:
        raise _failure(program, reports, stderr, sandbox is not None)
    code = reports.get("exit", _KILLED)
    return Ended(code, bytes(launched.stdout[:STDOUT_LIMIT]), stderr, launched.overflowed)
