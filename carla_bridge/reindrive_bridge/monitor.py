"""The transport's own events. libzmq reports them from its own thread, however busy Python is at either end."""

import secrets
from collections.abc import Iterator
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message


def watch(socket: zmq.Socket[Any], events: int) -> zmq.Socket[Any]:
    """A socket that receives these events."""
    address = f"inproc://monitor-{secrets.token_hex(8)}"
    socket.monitor(address, events)
    monitor: zmq.Socket[Any] = socket.context.socket(zmq.PAIR)
    monitor.rcvhwm = 0  # A full queue would block libzmq's thread.
    monitor.connect(address)
    return monitor


def pending(monitor: zmq.Socket[Any]) -> Iterator[tuple[int, int]]:
    """The events so far, each with its value: for a disconnection, the file descriptor."""
    while int(monitor.get(zmq.EVENTS)) & zmq.POLLIN:
        event = recv_monitor_message(monitor)
        yield int(event["event"]), int(event["value"])


def close_watched(socket: zmq.Socket[Any], monitor: zmq.Socket[Any]) -> None:
    if not socket.closed:
        socket.disable_monitor()
    monitor.close(linger=0)
    socket.close(linger=0)
