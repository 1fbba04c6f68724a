"""The asking side of request and reply. It knows nothing of what is asked."""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import threading
import time
import weakref
from typing import Any, TypeVar

import zmq

from reindrive_bridge import wire
from reindrive_bridge.errors import BY_CODE, BridgeError, Refused, TooSlow, Unreachable
from reindrive_bridge.security import KEYS_VARIABLE, FilePath, Keys, checked_endpoint, read_keys
from reindrive_bridge.sockets import close_watched, pending, receive, send, watch

log = logging.getLogger("reindrive.bridge")

TIMEOUT = 10.0
PATIENCE = 3600.0
_FORGET_US_AFTER_MS = 60_000
Self = TypeVar("Self")


class _TcpLink:
    """One TCP connection. It is never used again after a break, so no reply outlives its request."""

    def __init__(self, endpoint: str, keys: Keys | None, timeout: float) -> None:
        self.socket: zmq.Socket[Any] = zmq.Context.instance().socket(zmq.DEALER)
        interval = max(1, round(min(timeout / 5, 1.0) * 1000))
        options: dict[int, int | bytes] = {
            zmq.IPV6: "[" in endpoint,
            zmq.MAXMSGSIZE: wire.MAX_MESSAGE + 1024,
            zmq.HEARTBEAT_IVL: interval,
            zmq.HEARTBEAT_TIMEOUT: max(1, round(timeout * 1000) - interval),
            zmq.HEARTBEAT_TTL: _FORGET_US_AFTER_MS,
        }
        if keys:
            options[zmq.CURVE_PUBLICKEY] = keys.public
            options[zmq.CURVE_SECRETKEY] = keys.secret
            options[zmq.CURVE_SERVERKEY] = keys.peer
        for option, value in options.items():
            self.socket.set(option, value)
        self.monitor = watch(self.socket, zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        self.close = weakref.finalize(self, close_watched, self.socket, self.monitor)
        self.poller = zmq.Poller()
        self.poller.register(self.socket, zmq.POLLIN)
        self.poller.register(self.monitor, zmq.POLLIN)
        self.greeted = self.broken = self.turned_away = False
        try:
            self.socket.connect(endpoint)
        except zmq.ZMQError as error:
            raise Refused(f"cannot connect to {endpoint}: {error.strerror}") from None

    def refresh(self) -> None:
        for event, _ in pending(self.monitor):
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self.greeted = True
            elif self.greeted:
                self.broken = True
            else:
                self.turned_away = True


class Connection:
    """Calls a `Service`, which keeps one state for this connection until either side closes it.

    A server that is absent or silent for `timeout` seconds is dead. One that still answers heartbeats is only slow,
    and is given `patience` seconds. After any failure the next call connects afresh. Threads may share a connection.
    `keys` is a client key file, by default the one that REINDRIVE_KEYS names.
    """

    def __init__(
        self, address: str, *, keys: FilePath | None = None, timeout: float = TIMEOUT, patience: float = PATIENCE
    ) -> None:
        if not (0 < timeout <= 86400 and patience > 0):
            raise Refused(f"timeout must be 0 to 86400 seconds and patience positive, got {timeout} and {patience}")
        self.address = address
        self._timeout = timeout
        self._patience = patience
        key_file = keys or os.environ.get(KEYS_VARIABLE)
        self._keys = read_keys(key_file, "client") if key_file else None
        self._endpoint = checked_endpoint(address, self._keys)
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._link: _TcpLink | None = None

    def call(self, __method: str, **arguments: Any) -> Any:
        """The method's result. Arguments and results are what msgpack holds, and NumPy arrays."""
        number = next(self._numbers)
        request = wire.encode(number, {"method": __method, "arguments": arguments})
        with self._lock:
            try:
                link = self._connected()
                with contextlib.suppress(zmq.Again):  # The link has just broken, which `_reply` reports.
                    send(link.socket, request, copy_writable=False)
                reply = wire.decode(self._reply(link, number, __method))
            except BaseException:  # Ctrl-C too: the server's state is now a step that we never saw.
                self._drop()
                raise
        if "error" in reply:
            raise BY_CODE.get(reply["error"], BridgeError)(reply.get("message"))
        return reply.get("result")

    def close(self) -> None:
        """Let the server release this connection's state."""
        with self._lock:
            self._drop()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _drop(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def _connected(self) -> _TcpLink:
        if self._link:
            self._link.refresh()
            if not self._link.broken:
                return self._link
            self._drop()
        self._link = link = _TcpLink(self._endpoint, self._keys, self._timeout)
        deadline = time.monotonic() + self._timeout
        while not link.greeted and time.monotonic() < deadline:
            link.monitor.poll(round(max(deadline - time.monotonic(), 0) * 1000) + 1)
            link.refresh()
        if link.greeted:
            return link
        if link.turned_away:
            cause = "does not accept our keys, or uses none" if self._keys else f"needs keys: set {KEYS_VARIABLE}"
            raise Unreachable(f"{self.address} hung up on us. It is not a ReinDriveGen server, or it {cause}")
        raise Unreachable(f"nothing answered at {self.address} within {self._timeout:g} s. Is the server running?")

    def _reply(self, link: _TcpLink, number: int, method: str) -> list[Any]:
        started = time.monotonic()
        remind_after = max(self._timeout, 30.0)
        waited = 0.0
        while waited < self._patience:
            ready = dict(link.poller.poll(round(min(self._patience - waited, 1.0) * 1000) + 1))
            waited = time.monotonic() - started
            if link.socket in ready:
                parts = receive(link.socket)
                if wire.request_number(parts) == number:
                    return parts
                continue
            link.refresh()
            if link.broken:
                raise Unreachable(f"the server at {self.address} died, or the network failed, during {method!r}")
            if waited > remind_after:
                log.warning("The server at %s is alive and still busy after %.0f s.", self.address, waited)
                remind_after *= 2
        raise TooSlow(f"the server at {self.address} is alive, but {method!r} took over {self._patience:g} s")
