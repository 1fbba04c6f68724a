"""A service's TCP connections: which have closed, and whether one is sending more than a message may hold."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from typing import Any

import zmq

from reindrive_bridge import wire
from reindrive_bridge.sockets import close_watched, pending, watch

log = logging.getLogger("reindrive.bridge")

_CHECK_INTERVAL = 0.02
_TCP_INFO = struct.Struct("128xQ")
"""Linux's `struct tcp_info`, up to `tcpi_bytes_received`."""


class Peers:
    """Connections go by their file descriptors.

    libzmq limits the size of each part, but holds any number of parts until the last arrives. So a thread compares
    the kernel's count of a connection's bytes with the limit, and cuts off a sender in the middle of its message.
    """

    def __init__(self, listener: zmq.Socket[Any]) -> None:
        self._listener = listener
        self._monitor = watch(listener, zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._lock = threading.Lock()
        self._accounted: dict[int, int] = {}
        """For each open connection, the bytes that it had sent by its last whole message."""
        self._closed: set[int] = set()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._guard, name="message limit", daemon=True)
        self._thread.start()

    def take_closed(self) -> set[int]:
        """Those that have closed since the last call."""
        with self._lock:
            self._read_events()
            closed = self._closed
            self._closed = set()
        return closed

    def note_message(self, descriptor: int) -> None:
        with self._lock, contextlib.suppress(OSError):
            if descriptor in self._accounted:
                with _borrowed(descriptor) as connection:
                    self._accounted[descriptor] = _bytes_received(connection)

    def close(self) -> None:
        """Closes the listener too."""
        self._stopping.set()
        self._thread.join()
        close_watched(self._listener, self._monitor)

    def _read_events(self) -> None:
        for event, descriptor in pending(self._monitor):
            if event == zmq.EVENT_ACCEPTED:
                self._accounted[descriptor] = 0
            else:
                self._accounted.pop(descriptor, None)
                self._closed.add(descriptor)

    def _guard(self) -> None:
        while not self._stopping.wait(_CHECK_INTERVAL):
            with self._lock:
                self._read_events()
                for descriptor in list(self._accounted):
                    with contextlib.suppress(OSError):  # It has just closed.
                        self._enforce_limit(descriptor)

    def _enforce_limit(self, descriptor: int) -> None:
        limit = wire.MAX_MESSAGE + wire.MAX_MESSAGE // 16  # Framing, encryption and heartbeats come on top.
        with _borrowed(descriptor) as connection:
            if _bytes_received(connection) - self._accounted[descriptor] <= limit:
                return
            # libzmq reports a disconnection before it closes the descriptor, so this rules out a reused one.
            self._read_events()
            if self._accounted.pop(descriptor, None) is not None:
                log.warning("A client was cut off for sending over %d MiB in one message.", wire.MAX_MESSAGE >> 20)
                connection.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    if sys.platform != "linux":
        raise OSError("only Linux counts a connection's bytes")
    # As non-blocking, which libzmq's own descriptor shares and must stay.
    kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
    with socket.socket(socket.AF_INET, kind, socket.IPPROTO_TCP, fileno=os.dup(descriptor)) as connection:
        yield connection


def _bytes_received(connection: socket.socket) -> int:
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    return int(_TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))[0])
