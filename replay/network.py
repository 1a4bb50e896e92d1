"""What a run's trials may reach, and the guard on connections that nothing records."""

import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from evalledger.models.budget import Budget
from evalledger.models.prices import Price
from evalledger.replay.context import current_strand

ALLOW = "list it in `allow` under [network] in evalledger.toml"
_REACHING_OUT = frozenset({"socket.connect", "http.client.send", "subprocess.Popen"}) | {
    "_thread.start_new_thread",
    "_thread.start_joinable_thread",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Network:
    allow: Sequence[str] = ()  # Hosts that are live in every mode, and never recorded.
    model_hosts: Sequence[str] = ()
    prices: Mapping[str, Price] = field(default_factory=dict)
    retries: int = 0
    budget: Budget | None = None
    own_ports: set[int] = field(default_factory=set)  # Of evalledger's endpoints, on loopback.
    closing: ExitStack = field(default_factory=ExitStack)  # Closed when the trials have ended.

    def allows(self, host: str, port: int | None) -> bool:
        if host == "127.0.0.1" and port in self.own_ports:
            return True
        names = host.lower(), f"{host.lower()}:{port}"
        return any(fnmatchcase(name, pattern) for pattern in self.allow for name in names)

    def allows_address(self, address: str, port: int) -> bool:
        if self.allows(address, port):
            return True
        for pattern in self.allow:
            host, _, wanted = pattern.partition(":")
            if "*" not in host and wanted in ("", str(port)) and address in _addresses(host):
                return True
        return False


@cache
def _addresses(host: str) -> set[object]:
    with suppress(OSError):
        return {found[4][0] for found in socket.getaddrinfo(host, None)}
    return set()


running: list[Network] = []  # Of the runs in progress.


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _REACHING_OUT or (strand := current_strand.get()) is None or strand.inside:
        return
    session = strand.session
    if session.abandoned and session.network not in running:
        session.stop()  # It has outlasted its run, and nothing intercepts its calls any more.
    if event != "socket.connect":
        return
    connection, address = args
    is_tcp = isinstance(address, tuple) and connection.type == socket.SOCK_STREAM
    if not is_tcp or session.network.allows_address(*address[:2]):
        return
    why = (
        f"The agent connects to {address[0]}:{address[1]} outside any tool, with a client that "
        f"cannot be recorded. Make that call inside a @tool; or, to leave it live, {ALLOW}."
    )
    if not session.source.is_live:
        connection.close()
        session.miss(why)
    session.unrecordable = session.unrecordable or why


@cache
def _install() -> None:
    sys.addaudithook(_audit)


@contextmanager
def watched(network: Network) -> Iterator[None]:
    _install()
    running.append(network)
    try:
        yield
    finally:
        running.remove(network)
        network.closing.close()
