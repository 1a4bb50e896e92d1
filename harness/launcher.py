"""The parent of one command, run as a script: it outlives the harness to end the command's tree.

It reads its orders from a socket, and answers there in lines of `name number`. It starts once per
trial, so it imports little, and nothing of evalledger.
"""

import ctypes
import fcntl
import marshal
import os
import select
import signal
import socket
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_NS_GET_USERNS = 0xB701
_IP_FREEBIND = 15
_libc = ctypes.CDLL(None, use_errno=True)


def _tell(harness: socket.socket, name: str, number: int) -> None:
    with suppress(OSError):
        harness.sendall(f"{name} {number}\n".encode())


def _enter(namespace: int) -> None:
    if _libc.setns(namespace, 0):
        raise OSError(ctypes.get_errno(), "setns")


def _listen_inside(pid: int, port: int) -> socket.socket:
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    # An ordinary user may join a network only from the user namespace that owns it.
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        _enter(owner)
    _enter(network)
    listener = socket.socket()
    listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)  # The loopback may not be up yet.
    listener.bind(("127.0.0.1", port))
    listener.listen(socket.SOMAXCONN)
    return listener


def _spawn(command: list[bytes], variables: dict[bytes, bytes]) -> int:
    ignored_by_python = signal.SIGPIPE, signal.SIGXFSZ
    return os.posix_spawn(
        command[0], command, variables, setpgroup=0, setsigdef=ignored_by_python, setsigmask=()
    )


def _wait(pid: int, harness: socket.socket, harness_pid: int, signals: int) -> int | None:
    """The command's exit code, or None once it is to be ended."""
    poll = select.poll()
    poll.register(harness, select.POLLIN)
    poll.register(signals, select.POLLIN)
    # A fork of the harness would keep the socket open after its death.
    while os.getppid() == harness_pid:
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == pid:
                code = os.waitstatus_to_exitcode(reaped[1])
                return code if code >= 0 else 128 - code
        for ready, _ in poll.poll(250):
            if ready != signals or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
                return None
    return None


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


def _end_tree(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    # Orphans become this process's children, so each round uncovers the next generation.
    with suppress(ChildProcessError):
        while sys.platform == "linux":
            os.waitpid(-1, os.WNOHANG)
            killed = []
            for child in _children():
                with suppress(OSError):  # It may run as another user.
                    os.kill(child, signal.SIGKILL)
                    killed.append(child)
            for child in killed:
                os.waitpid(child, 0)
            if not killed and not os.waitpid(-1, os.WNOHANG)[0]:
                return


def main() -> None:
    harness = socket.socket(fileno=int(sys.argv[1]))
    harness.set_inheritable(False)
    harness_pid, command, variables, port = marshal.load(harness.makefile("rb"))
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: None)

    lent = []
    if port is not None:  # The command is bwrap, which is to hold still until the port listens.
        (status_out, status_in), (held, release) = os.pipe(), os.pipe()
        status, lent = os.fdopen(status_out, "rb"), [status_in, held]
        command[1:1] = (b"--json-status-fd %d --block-fd %d" % (status_in, held)).split()
    for descriptor in lent:
        os.set_inheritable(descriptor, True)
    try:
        pid = _spawn(command, variables)
    except OSError as error:
        return _tell(harness, "errno", error.errno or 0)
    try:
        _tell(harness, "group", pid)
        for descriptor in lent:
            os.close(descriptor)
        if port is not None and (line := status.readline()):
            inside = int(line.partition(b'"child-pid":')[2].split()[0].rstrip(b","))
            with _listen_inside(inside, port) as listener:
                socket.send_fds(harness, [b"port %d\n" % port], [listener.fileno()])
            os.close(release)
        code = _wait(pid, harness, harness_pid, signals)
    except OSError as error:
        return _tell(harness, "errno", error.errno or 0)
    finally:
        _end_tree(pid)
    if code is None:
        return _tell(harness, "exit", 128 + signal.SIGKILL)
    # bwrap states an exit code only for a command that it did start.
    started = port is None or b'"exit-code"' in status.read()
    return _tell(harness, "exit" if started else "unstarted", code)


if __name__ == "__main__":
    main()
