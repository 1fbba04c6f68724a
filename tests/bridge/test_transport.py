"""Request and reply over real sockets, with a session that knows nothing of scenes."""

import logging
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
import zmq

from reindrive_bridge import wire
from reindrive_bridge.connection import Connection
from reindrive_bridge.errors import BridgeError, Refused, Unreachable
from reindrive_bridge.service import Service, Session
from support.bridge import ANY_PORT, answering
from support.processes import started

SERVER = """
import ctypes, os, sys
from reindrive_bridge.service import Service
from reindrive_bridge.service import Session

class Sleeper(Session):
    methods = ("sleep", "signal")
    def signal(self, number):
        os.kill(os.getpid(), number)
    def sleep(self, seconds):
        ctypes.PyDLL(None).usleep(int(seconds * 1e6))  # Holds the GIL, as native code may.
        return seconds

with Service(sys.argv[1]) as service:
    print(service.address, flush=True)
    service.run(Sleeper)
"""
CLIENT = """
import sys, time
from reindrive_bridge.connection import Connection
connection = Connection(sys.argv[1])
print(connection.call("count"), flush=True)
time.sleep(60)
"""


class Counter(Session):
    methods = ("count", "sleep", "fail")

    def __init__(self, closed=None):
        self.calls, self.closed = 0, closed or threading.Event()

    def count(self):
        self.calls += 1
        return self.calls

    def sleep(self, seconds):
        time.sleep(seconds)
        return seconds

    def fail(self):
        raise ZeroDivisionError("on purpose")

    def close(self):
        self.closed.set()


@contextmanager
def raw_socket(address):
    with zmq.Context.instance().socket(zmq.DEALER) as dealer:
        dealer.linger, dealer.rcvtimeo = 0, 60_000
        dealer.connect(address)
        yield dealer


def sleeper(address=ANY_PORT):
    return started(sys.executable, "-c", SERVER, address)


def test_each_connection_has_its_own_state():
    with answering(Counter) as address, Connection(address) as first, Connection(address) as second:
        assert [first.call("count"), first.call("count"), second.call("count"), first.call("count")] == [1, 2, 1, 3]


def test_threads_may_share_a_connection():
    with answering(Counter) as address, Connection(address) as connection, ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: connection.call("count"), range(100))) == list(range(1, 101))


def test_errors_name_their_cause_and_keep_the_state():
    with answering(Counter) as address, Connection(address) as connection:
        connection.call("count")
        with pytest.raises(Refused, match="unknown method 'close'"):
            connection.call("close")
        with pytest.raises(Refused, match="seconds"):
            connection.call("sleep")
        with pytest.raises(BridgeError, match="ZeroDivisionError: on purpose"):
            connection.call("fail")
        assert connection.call("count") == 2


def test_junk_and_wrong_versions_do_not_stop_the_server():
    header, body = wire.encode(5, {"method": "count"})
    with answering(Counter) as address, raw_socket(address) as dealer:
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as plain:
            plain.sendall(b"GET / HTTP/1.1\r\n\r\n" + np.random.default_rng(0).bytes(4000))
        for dropped in ([b""], [b"hello", body], [bytes(16), body]):
            dealer.send_multipart(dropped)
        for parts, code in [
            ([wire.HEADER.pack(wire.MAGIC, 99, 5), body], "version"),
            ([header], "refused"),
            ([header, b"\xc1"], "refused"),
            ([header, b"\x91" * 5000], "refused"),
            ([header, body, b"spare"], "refused"),
            ([header, bytes(wire.MAX_BODY + 1)], "refused"),
            (wire.encode(5, {"method": 3}), "refused"),
            (wire.encode(5, {"method": "count", "arguments": {b"bytes": 1}}), "refused"),
        ]:
            dealer.send_multipart(parts)
            reply = dealer.recv_multipart()
            assert (wire.request_number(reply), wire.decode(reply)["error"]) == (5, code)
        dealer.send_multipart([header, body])
        assert wire.decode(dealer.recv_multipart()) == {"result": 1}


def test_an_oversize_part_drops_only_its_sender(monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE", 1 << 16)
    with answering(Counter) as address, Connection(address) as other, raw_socket(address) as dealer:
        other.call("count")
        dealer.send_multipart([*wire.encode(1, {"method": "count"}), bytes(1 << 17)])
        assert not dealer.poll(300)
        assert other.call("count") == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a connection's bytes")
def test_a_message_of_many_parts_is_cut_off_before_it_is_whole(monkeypatch):
    """ZMTP by hand, since libzmq sends nothing of a message until it has the last part."""
    monkeypatch.setattr(wire, "MAX_MESSAGE", 1 << 20)
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
    part_with_more = b"\x03" + (1 << 18).to_bytes(8) + bytes(1 << 18)
    with answering(Counter) as address, Connection(address) as other:
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=30) as sender:
            sender.sendall(greeting)
            sender.recv(64, socket.MSG_WAITALL)
            sender.sendall(b"\x04" + bytes([len(ready)]) + ready + 3 * part_with_more)
            for _ in range(5):  # Whole messages do not add up.
                with pytest.raises(Refused, match="unexpected keyword"):
                    other.call("count", padding=np.zeros(1 << 19, np.uint8))
            time.sleep(0.1)
            sender.sendall(part_with_more)
            with pytest.raises(ConnectionError):
                for _ in range(200):
                    sender.sendall(part_with_more)
                    time.sleep(0.05)
        assert other.call("count") == 1


def test_a_client_that_floods_and_vanishes_during_a_slow_request_harms_nobody():
    with sleeper() as (_, address), Connection(address) as other:
        with raw_socket(address) as dealer:
            for seconds in [0, 1.2] + [0] * 500:
                dealer.send_multipart(wire.encode(1, {"method": "sleep", "arguments": {"seconds": seconds}}))
            dealer.recv_multipart()
        assert other.call("sleep", seconds=0) == 0


def test_a_slow_server_is_waited_for_past_the_timeout():
    with sleeper() as (_, address), Connection(address, timeout=2) as connection:
        assert connection.call("sleep", seconds=3.5) == 3.5


def test_clients_wait_through_a_warm_up():
    with Service(ANY_PORT) as service, Connection(service.address, timeout=2, patience=60) as connection:
        late = threading.Timer(3, service.run, [Counter])
        late.daemon = True
        late.start()
        try:
            assert connection.call("count") == 1
        finally:
            service.stop()
            late.join(60)


def test_a_reply_that_came_too_late_is_never_taken_for_the_next():
    released = threading.Event()

    class Held(Counter):
        def count(self):
            return released.wait(60)

    with answering(Held) as address, Connection(address, patience=2) as connection:
        with pytest.raises(Unreachable, match="is alive, but 'count' took over"):
            connection.call("count")
        released.set()
        assert connection.call("sleep", seconds=0) == 0


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_frozen_server_is_reported_dead(fate):
    with sleeper() as (_, address), Connection(address, timeout=2, patience=25) as connection:
        connection.call("sleep", seconds=0)
        with pytest.raises(Unreachable, match="died, or the network failed, during 'signal'"):
            connection.call("signal", number=fate)


def test_a_connection_finds_a_restarted_server():
    with answering(Counter) as address:
        connection = Connection(address, timeout=2)
        assert [connection.call("count"), connection.call("count")] == [1, 2]
    with pytest.raises(Unreachable, match=address):
        connection.call("count")
    with answering(Counter, address), connection:
        assert connection.call("count") == 1


def test_a_killed_client_is_reported_and_its_state_released(caplog):
    caplog.set_level(logging.INFO, "reindrive.bridge")
    closed = threading.Event()
    with answering(lambda: Counter(closed)) as address, started(sys.executable, "-c", CLIENT, address) as (client, _):
        assert not closed.is_set()
        client.kill()
        assert closed.wait(60)
    assert "Client 1 disconnected" in caplog.text


def test_an_idle_client_is_cleaned_up_but_not_for_waiting_on_another():
    closed = threading.Event()
    with answering(lambda: Counter(closed), idle_timeout=2) as address, Connection(address) as quiet:
        with Connection(address) as busy:
            busy.call("count")
            quiet.call("count")
            busy.call("sleep", seconds=2.2)
            assert quiet.call("count") == 2
            busy.call("count")  # So that the quiet one is the first to go.
            assert closed.wait(60)
        assert quiet.call("count") == 1


def test_closing_never_waits_for_a_dead_clients_replies():
    """The race is too rare to catch here. libzmq's listener keeps the linger that the socket had when it was bound."""
    bind, lingers = zmq.Socket.bind, []
    with patch.object(zmq.Socket, "bind", lambda own, at: lingers.append(own.linger) or bind(own, at)):
        Service(ANY_PORT).close()
    assert lingers == [0]


def test_clients_past_the_limit_are_refused():
    with answering(Counter, max_clients=1) as address, Connection(address) as first, Connection(address) as second:
        first.call("count")
        with pytest.raises(Refused, match="limit of 1 clients"):
            second.call("count")


def test_a_port_in_use_is_named():
    with answering(Counter) as address, pytest.raises(Refused, match=f"{address}: Address already in use"):
        Service(address)
