"""What the clients of other simulators' model servers share: the address, the timeouts, and the rear axle."""

import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

import numpy as np

from reindrive.driving.records import Observation
from reindrive_bridge.connection import TIMEOUT
from reindrive_bridge.policy import PolicyFailure
from reindrive_scenarios.road.curve import ground_distances
from reindrive_scenarios.road.track import interpolated
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError, suggestion

PATIENCE = 300.0
MAX_ANSWER = 64 << 20
"""Bytes."""
_MAX_SECONDS = 86_400.0
_EPOCH = 10.0
"""Seconds on a server's clock at which an episode starts. Its timestamps have no sign, and the history is earlier."""


@dataclass(frozen=True)
class ModelServer:
    address: str
    host: str
    port: int
    timeout: float
    """Seconds in which it must accept a connection."""
    patience: float
    """Seconds in which it must answer."""

    @classmethod
    def at(cls, address: str, options: Mapping[str, Any], *, other_options: tuple[str, ...] = ()) -> Self:
        """Checks the address and the options, and connects to nothing."""
        scheme = address.partition(":")[0]
        try:
            parts = urlsplit(address)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        # The address goes into the results, so it must hold no secret.
        if not host or not port or any(sign in address for sign in "@?# "):
            raise InputError(f"write the policy's address as {scheme}://HOST:PORT, with no password or query")
        known = ("timeout", "patience", *other_options)
        for key in options:
            if key not in known:
                raise InputError(f"a policy at {scheme}:// has no option {key!r}. {suggestion(key, known)}")
        return cls(address, host, port, _seconds(options, "timeout", TIMEOUT), _seconds(options, "patience", PATIENCE))

    def connect(self) -> socket.socket:
        """It may still be starting, so a refusal is tried again."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return socket.create_connection((self.host, self.port), self.timeout)
            except OSError as error:
                if time.monotonic() > deadline or not isinstance(error, ConnectionRefusedError):
                    raise self.unreachable(error) from None
            time.sleep(0.1)

    def unreachable(self, cause: object) -> InputError:
        return InputError(f"the policy's server at {self.address} cannot be reached: {cause}. Is it running?")

    def hung(self, call: str) -> PolicyFailure:
        """Raises `InputError` instead if the silence was that of a machine which has gone."""
        self.connect().close()
        return PolicyFailure(f"it hung: {call} took over {self.patience:g} s")


def microseconds(observation: Observation, later: float = 0.0) -> int:
    return round((_EPOCH + float(observation["time"]) + later) * 1e6)


def centre_waypoints(points: Array, rear_axle: float) -> Array:
    """Where the ego's centre goes, from its present place, if its rear axle goes through `points` from its own."""
    path = np.vstack([[-1.0, 0.0], [0.0, 0.0], points])
    along = ground_distances(path)
    # Taken over a metre, the heading ignores the jitter of a plan that stands still.
    east, north = (interpolated(along[2:] + 0.5, along, path) - interpolated(along[2:] - 0.5, along, path)).T
    heading = np.arctan2(north, east)
    return np.asarray(points + rear_axle * np.column_stack([np.cos(heading) - 1, np.sin(heading)]))


def _seconds(options: Mapping[str, Any], key: str, default: float) -> float:
    try:
        seconds = float(options.get(key, default))
    except (TypeError, ValueError):
        seconds = 0.0
    if not 0 < seconds <= _MAX_SECONDS:
        raise InputError(f"{key} must be over 0 and up to {_MAX_SECONDS:g} seconds, not {options[key]!r}")
    return seconds
