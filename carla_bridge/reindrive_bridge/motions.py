"""Scripted motion as poses over time. Each stunt is in the frame of the actor's box at its start."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from reindrive_bridge.axes import pose_from_carla
from reindrive_bridge.wire import Array


class Trajectory:
    """Rows of CARLA's x, y, z, pitch, yaw and roll, joined by straight lines.

    Progress is in seconds if the times increase, and otherwise in metres. With no yaw given, it faces where it goes.
    """

    def __init__(self, rows: Sequence[Sequence[float]], times: Sequence[float] | None) -> None:
        self._rows = np.array(rows, np.float64)
        steps = np.diff(self._rows[:, :3], axis=0)
        lengths = np.linalg.norm(steps, axis=1)
        self.timed = bool(times and len(times) == len(rows) and times[-1] > times[0] and np.diff(times).min() >= 0)
        self._marks = np.array(times) if self.timed else np.append(0, np.cumsum(lengths))
        moving = np.flatnonzero(lengths > 1e-3)
        if not self._rows[:, 4].any() and len(moving):
            ahead = steps[moving[np.minimum(np.searchsorted(moving, np.arange(len(rows))), len(moving) - 1)]]
            self._rows[:, 4] = np.degrees(np.arctan2(ahead[:, 1], ahead[:, 0]))
        self._rows[:, 3:] = np.degrees(np.unwrap(np.radians(self._rows[:, 3:]), axis=0))
        self.end = float(self._marks[-1])

    def pose(self, progress: float) -> Array:
        x, y, z, pitch, yaw, roll = (float(np.interp(progress, self._marks, column)) for column in self._rows.T)
        return pose_from_carla(x, y, z, pitch=pitch, yaw=yaw, roll=roll)


def _coasting(share: float) -> float:
    """The share of its way that a body has gone after `share` of the time, slowing evenly to rest."""
    return share * (2 - share)


def spin(share: float, *, speed: float, duration: float, degrees: float) -> Array:
    """It slides straight on to a stop while turning `degrees`, to the right if positive."""
    return pose_from_carla(speed * duration / 2 * _coasting(share), yaw=degrees * _coasting(share))


def drift(share: float, *, speed: float, duration: float, degrees: float, slip: float) -> Array:
    """It keeps its speed round a bend of `degrees`, with its nose up to `slip` degrees further in than its path."""
    turned = math.radians(degrees) * share
    chord = speed * duration * share * float(np.sinc(turned / math.tau))
    yaw = degrees * share + math.copysign(slip, degrees) * math.sin(math.pi * share) ** 2
    return pose_from_carla(chord * math.cos(turned / 2), chord * math.sin(turned / 2), yaw=yaw)


def rollover(share: float, *, speed: float, duration: float, degrees: float, size: Sequence[float]) -> Array:
    """It slides to a stop while rolling `degrees`, to the right if positive, with one edge always on the ground."""
    _, width, height = size
    roll = degrees * share * share * (3 - 2 * share)
    angle = math.radians(roll)
    sideways = (width + height) / math.pi * angle
    lift = (width * abs(math.sin(angle)) + height * abs(math.cos(angle))) / 2
    centre = pose_from_carla(speed * duration / 2 * _coasting(share), sideways, lift, roll=roll)
    return centre @ pose_from_carla(z=-height / 2)
