"""What both sides do with a socket: pass messages, and watch its connections come and go."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

# As plain numbers, and below without pyzmq's multipart calls: its enums cost more than the small parts of a message.
_LAST, _MORE, _READABLE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE), int(zmq.POLLIN)


def send(socket: zmq.Socket[Any], parts: Sequence[Any], *, copy_writable: bool) -> None:
    """Never waits. Copy the writable parts if their owner may reuse them while the message is on its way."""
    for left, part in enumerate(parts, 1 - len(parts)):
        copy = len(part) < zmq.COPY_THRESHOLD or (copy_writable and not memoryview(part).readonly)
        socket.send(part, _MORE if left else _LAST, copy=copy)


def receive(socket: zmq.Socket[Any]) -> list[zmq.Frame]:
    parts = [socket.recv(copy=False)]
    while parts[-1].more:
        parts.append(socket.recv(copy=False))
    return parts


def watch(socket: zmq.Socket[Any], events: int) -> zmq.Socket[Any]:
    """A socket that receives these events. libzmq's own thread reports them, however busy Python is at either end."""
    address = f"inproc://monitor-{secrets.token_hex(8)}"
    socket.monitor(address, events)
    monitor: zmq.Socket[Any] = socket.context.socket(zmq.PAIR)
    monitor.rcvhwm = 0  # A full queue would block libzmq's thread.
    monitor.connect(address)
    return monitor


def pending(monitor: zmq.Socket[Any]) -> Iterator[tuple[int, int]]:
    """The events so far, each with its value: for a disconnection, the file descriptor."""
    while int(monitor.get(zmq.EVENTS)) & _READABLE:
        event = recv_monitor_message(monitor)
        yield int(event["event"]), int(event["value"])


def close_watched(socket: zmq.Socket[Any], monitor: zmq.Socket[Any]) -> None:
    if not socket.closed:
        socket.disable_monitor()
    monitor.close(linger=0)
    socket.close(linger=0)
