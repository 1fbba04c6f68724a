"""A user's policy in a child process, so that a crash in its native code costs only the episode that it was driving.

The child imports nothing of the simulator. The two share a socket pair, which nobody else can reach.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

from reindrive_bridge.errors import Refused
from reindrive_bridge.policy import Hosted, PolicyFailure, build_policy, find_policy

_POLL = 0.2
_TIME_TO_EXIT = 10.0
_CHILD = "import sys; sys.path[:] = sys.argv[2:]; from reindrive_bridge.policy_process import serve; serve()"


class PolicyProcess:
    """Used like `Hosted`. After a crash, the next `reset` makes the policy anew."""

    def __init__(self, spec: str, options: Mapping[str, Any]) -> None:
        self._request = spec, dict(options)
        self._child: subprocess.Popen[bytes] | None = None
        try:
            self._start()
        except PolicyFailure as failure:
            raise Refused(f"{spec} could not be made: {failure}") from None

    def reset(self, setup: Mapping[str, Any]) -> None:
        if self._child is None:
            try:
                self._start()
            except Refused as error:
                raise PolicyFailure(f"after its crash, {error}") from None
            self._call("for_twin")
        self._call("reset", setup)

    def act(self, observation: Mapping[str, Any]) -> Any:
        return self._call("act", observation)

    def for_twin(self) -> _TwinInProcess:
        # Only the episode's own calls may find that it has crashed.
        with contextlib.suppress(PolicyFailure):
            if self._child:
                self._call("for_twin")
        return _TwinInProcess(self)

    def close(self) -> None:
        if self._child:
            self._link.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(_TIME_TO_EXIT)
            self._stop()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", _CHILD, str(theirs.fileno()), *sys.path]
            self._child = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self._link = Connection(ours.detach())
        try:
            self.needs = self._call("open", *self._request)
        except Refused:
            self.close()
            raise

    def _call(self, method: str, *arguments: Any) -> Any:
        assert self._child is not None
        try:
            self._link.send((method, arguments))
            # Its own children, such as a data loader's, may keep the link open after it has died.
            while not self._link.poll(_POLL):
                if self._child.poll() is not None:
                    raise EOFError
            answer = self._link.recv()
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(_TIME_TO_EXIT)
            code = self._stop()
            how = f"crashed with {signal.Signals(-code).name}" if code < 0 else f"ended with exit code {code}"
            raise PolicyFailure(f"its process {how}") from None
        except BaseException:
            self._stop()
            raise
        if isinstance(answer, (PolicyFailure, Refused)):
            raise answer
        return answer

    def _stop(self) -> int:
        child, self._child = self._child, None
        assert child is not None
        self._link.close()
        child.kill()
        return child.wait()


class _TwinInProcess:
    def __init__(self, process: PolicyProcess) -> None:
        self._process = process
        self.needs = process.needs

    def reset(self, setup: Mapping[str, Any]) -> None:
        self._process._call("reset_twin", setup)

    def act(self, observation: Mapping[str, Any]) -> Any:
        return self._process._call("act_twin", observation)

    def for_twin(self) -> None:
        return None

    def close(self) -> None:
        pass


class _Child:
    """Its methods are the calls that the parent makes."""

    policy: Hosted | None = None

    def open(self, spec: str, options: Mapping[str, Any]) -> list[str]:
        self.policy = build_policy(find_policy(spec), options)
        self.reset, self.act = self.policy.reset, self.policy.act
        return self.policy.needs

    def for_twin(self) -> None:
        assert self.policy is not None
        twin = self.policy.for_twin()
        self.reset_twin, self.act_twin = twin.reset, twin.act


def _end_with(parent: int) -> None:
    """A policy that hangs would otherwise outlive a parent that was killed, and keep its GPU."""
    while os.getppid() == parent:
        time.sleep(_POLL)
    os._exit(1)


def serve() -> None:
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    # Ctrl-C and a scheduler's SIGTERM reach both processes. The parent decides whose fault they were.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    link, child = Connection(int(sys.argv[1])), _Child()
    del sys.argv[1:]
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = link.recv()
            try:
                answer = getattr(child, method)(*arguments)
            except (PolicyFailure, Refused) as error:
                answer = error
            link.send(answer)
    if child.policy:
        child.policy.close()
