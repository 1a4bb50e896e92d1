"""The one way out of a sandbox: its connections to a port, passed on to the host's."""

import socket
from contextlib import ExitStack, suppress
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, BaseSelector

MAX_CONNECTIONS = 128  # Open at once from one sandbox. Further ones wait their turn.


class Relay:
    """Joins each connection to a listener in the sandbox with one to the host's port.

    It registers callbacks with `selector`, whose owner calls them.
    """

    def __init__(self, listener: socket.socket, port: int, selector: BaseSelector) -> None:
        self._listener, self._port, self._selector = listener, port, selector
        self._peers: dict[socket.socket, socket.socket] = {}
        self._unsent: dict[socket.socket, bytes] = {}
        self._silent: set[socket.socket] = set()  # Those that will send no more.
        listener.setblocking(False)
        self._watch_listener()

    def _forget(self, end: socket.socket) -> None:
        with suppress(KeyError):
            self._selector.unregister(end)

    def _watch_listener(self) -> None:
        self._forget(self._listener)
        if len(self._peers) < 2 * MAX_CONNECTIONS:
            self._selector.register(self._listener, EVENT_READ, self._accept)

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError), ExitStack() as unless_joined:
            inner = unless_joined.enter_context(self._listener.accept()[0])
            outer = unless_joined.enter_context(socket.socket())
            for end in inner, outer:
                end.setblocking(False)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(BlockingIOError):
                outer.connect(("127.0.0.1", self._port))
            unless_joined.pop_all()
            self._peers |= {inner: outer, outer: inner}
            self._move(inner)
            self._watch_listener()

    def _pass(self, source: socket.socket, sink: socket.socket) -> None:
        """Nothing more is read until the last piece is sent, which bounds memory."""
        if source in self._silent:
            return
        try:
            if piece := self._unsent.pop(sink, b"") or source.recv(1 << 16):
                self._unsent[sink] = piece
                self._unsent[sink] = piece[sink.send(piece) :]
                return
        except BlockingIOError:
            return
        except OSError:  # Only this direction ends: an answer may still be on its way back.
            self._unsent.pop(sink, None)
        self._silent.add(source)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def _move(self, one: socket.socket) -> None:
        if not (other := self._peers.get(one)):
            return
        pair = (one, other), (other, one)
        for source, sink in pair:
            self._pass(source, sink)
        for end, peer in pair:
            self._forget(end)
            reads = end not in self._silent and not self._unsent.get(peer)
            if events := EVENT_READ * reads | EVENT_WRITE * bool(self._unsent.get(end)):
                self._selector.register(end, events, partial(self._move, end))
        if self._silent >= {one, other}:
            for end in one, other:
                del self._peers[end]
                self._unsent.pop(end, None)
                self._silent.remove(end)
                end.close()
            self._watch_listener()

    def close(self) -> None:
        for end in self._listener, *self._peers:
            end.close()
