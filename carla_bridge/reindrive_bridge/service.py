"""The answering side of request and reply. It knows nothing of what is asked."""

from __future__ import annotations

import functools
import inspect
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import zmq
from zmq.auth.thread import ThreadAuthenticator

from reindrive_bridge import wire
from reindrive_bridge.errors import BridgeError, Refused
from reindrive_bridge.peers import Peers
from reindrive_bridge.security import DEFAULT_ADDRESS, FilePath, checked_endpoint, read_keys
from reindrive_bridge.sockets import receive, send

log = logging.getLogger("reindrive.bridge")

IDLE_TIMEOUT = 600.0
MAX_CLIENTS = 64
QUEUE = 4
"""Messages held for each client, each way. A client that waits for its replies needs one."""


@functools.lru_cache(maxsize=128)
def _check_arguments(function: Callable[..., Any], names: tuple[str, ...]) -> None:
    inspect.signature(function).bind(None, **dict.fromkeys(names))


class Session:
    """One connection's state. A subclass lists in `methods` those of its methods that clients may call."""

    methods: ClassVar[tuple[str, ...]] = ()

    def handle(self, method: str, arguments: wire.Fields) -> Any:
        """Raise `Refused` for bad input. Any other exception is logged and reported as the server's failure."""
        if method not in self.methods:
            raise Refused(f"unknown method {method[:80]!r}. This server has: {', '.join(self.methods)}")
        function = getattr(type(self), method)
        try:
            _check_arguments(function, tuple(arguments))
        except TypeError as error:
            raise Refused(f"{method}: {error}") from None
        return function(self, **arguments)

    def close(self) -> None:
        """Release what the session holds. Its client has gone, or has been idle too long."""


@dataclass
class _Admitted:
    number: int
    descriptor: int
    session: Session
    last_heard: float = 0.0


@dataclass(frozen=True)
class _OnlyKey:
    trusted: bytes

    def callback(self, _domain: str, key: bytes) -> bool:
        return key == self.trusted


class Service:
    """Binds at once, and answers in `run`: one request at a time, taking clients in turn.

    From the moment it is bound, libzmq answers heartbeats and queues requests. So bind first and load models after,
    and clients will wait through the warm-up. Port 0 picks a free port; `address` has the one in use.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        keys: FilePath | None = None,
        idle_timeout: float = IDLE_TIMEOUT,
        max_clients: int = MAX_CLIENTS,
    ) -> None:
        if not (idle_timeout > 0 and max_clients > 0):
            raise Refused(f"the idle timeout and client limit must be positive, got {idle_timeout} and {max_clients}")
        own_keys = read_keys(keys, "server") if keys else None
        endpoint = checked_endpoint(address, own_keys)
        self._idle_timeout, self._max_clients = idle_timeout, max_clients
        self._clients: dict[bytes, _Admitted] = {}
        self._count = 0
        # Seconds spent waiting. Time spent on one client's request makes no other client idle.
        self._idle_clock = 0.0
        self._stopping = False
        self._context: zmq.Context[Any] = zmq.Context()
        self._socket = socket = self._context.socket(zmq.ROUTER)
        # Before binding, which copies it. Or a client that dies with replies unsent while we close hangs us for good.
        socket.linger = 0
        socket.ipv6 = "[" in endpoint
        socket.rcvhwm = socket.sndhwm = QUEUE
        socket.maxmsgsize = wire.MAX_MESSAGE + 1024
        socket.router_mandatory = True
        # Clients send the heartbeats: libzmq 4.3 aborts if it pings a dead peer whose queue is full.
        socket.tcp_keepalive = 1
        self._peers = Peers(socket)
        self._guard: ThreadAuthenticator | None = None
        if own_keys:
            self._guard = ThreadAuthenticator(self._context)
            self._guard.start()
            self._guard.configure_curve_callback(credentials_provider=_OnlyKey(own_keys.peer))
            socket.curve_secretkey = own_keys.secret
            socket.curve_server = True
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise Refused(f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}") from None
        self.address = socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def run(self, new_session: Callable[[], Session]) -> None:
        """Answer until `stop` is called or a signal raises. Sessions are made, used and closed on this thread."""
        try:
            while not self._stopping:
                started = time.monotonic()
                is_ready = self._socket.poll(100)
                self._idle_clock += time.monotonic() - started
                message = receive(self._socket) if is_ready else None
                # Between receiving and answering, so that a reused descriptor never evicts its new owner.
                self._clean_up()
                if message:
                    self._answer(message[0].bytes, message[1:], new_session)
        finally:
            for identity in list(self._clients):
                self._forget(identity, "was cut off: the server is stopping")

    def stop(self) -> None:
        """Make `run` return after the current request. Any thread may call this."""
        self._stopping = True

    def close(self) -> None:
        self._peers.close()
        if self._guard:
            self._guard.stop()
        self._context.term()

    def __enter__(self) -> Service:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, identity: bytes, parts: list[Any], new_session: Callable[[], Session]) -> None:
        number = wire.request_number(parts)
        if number is None:
            return
        descriptor = parts[0].get(zmq.SRCFD)
        self._peers.note_message(descriptor)
        try:
            request = wire.decode(parts)
            method = request.get("method")
            arguments = request.get("arguments", {})
            if not isinstance(method, str) or not isinstance(arguments, dict):
                raise Refused("malformed request: it needs a `method` name and a map of `arguments`")
            client = self._clients.get(identity) or self._admit(identity, descriptor, new_session)
            client.last_heard = self._idle_clock
            reply = wire.encode(number, {"result": client.session.handle(method, arguments)})
        except BridgeError as error:
            reply = wire.encode(number, {"error": error.code, "message": str(error)[:2000]})
        except Exception as error:
            log.exception("A request failed.")
            message = f"the server at {self.address} failed: {type(error).__name__}: {error}"
            reply = wire.encode(number, {"error": BridgeError.code, "message": message[:2000]})
        try:
            send(self._socket, [identity, *reply], copy_writable=True)
        except zmq.ZMQError:
            self._forget(identity, "died, or does not read its replies")

    def _admit(self, identity: bytes, descriptor: int, new_session: Callable[[], Session]) -> _Admitted:
        if len(self._clients) >= self._max_clients:
            raise Refused(f"the server at {self.address} already has its limit of {self._max_clients} clients")
        self._count += 1
        self._clients[identity] = client = _Admitted(self._count, descriptor, new_session())
        log.info("Client %d connected.", client.number)
        return client

    def _clean_up(self) -> None:
        gone = self._peers.take_closed()
        for identity, client in list(self._clients.items()):
            if client.descriptor in gone:
                self._forget(identity, "disconnected")
            elif self._idle_clock - client.last_heard > self._idle_timeout:
                self._forget(identity, f"was idle for {self._idle_timeout:g} s")

    def _forget(self, identity: bytes, reason: str) -> None:
        client = self._clients.pop(identity, None)
        if client:
            try:
                client.session.close()
            except Exception:
                log.exception("Closing client %d's session failed.", client.number)
            log.info("Client %d %s. Its state was released.", client.number, reason)
