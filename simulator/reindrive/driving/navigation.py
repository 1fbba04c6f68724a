"""What a policy is told of where it is going, and of where it has been."""

import bisect
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from reindrive.driving.contact import Moment
from reindrive_scenarios.road.curve import composed, relative, stacked
from reindrive_scenarios.road.track import interpolated
from reindrive_scene.geometry import Array

HISTORY_TIMES = np.linspace(-2.0, 0.0, 21)
"""Seconds from now."""
_HORIZON = 3.0
_LEAST_SPEED = 2.0
_TURNING = 2.0
"""Metres to one side."""


class Command(IntEnum):
    """Numbered as the planners that are trained on nuScenes number them."""

    RIGHT = 0
    LEFT = 1
    STRAIGHT = 2


def command_for(route: Array, speed: float) -> Command:
    """NeuroNCAP's rule: which side the route lies on, nearest to where the ego would be after 3 s of going straight."""
    ahead = np.array([_HORIZON * max(speed, _LEAST_SPEED), 0.0])
    left = route[np.argmin(np.hypot(*(route - ahead).T)), 1]
    return Command.LEFT if left > _TURNING else Command.RIGHT if left < -_TURNING else Command.STRAIGHT


def history_of(moments: Sequence[Moment]) -> Array:
    """x, y, yaw and speed at `HISTORY_TIMES`, in the ego's present axes. It came to its start straight and steadily."""
    times = moments[-1].time + HISTORY_TIMES
    recent = moments[max(bisect.bisect(moments, times[0], key=lambda moment: moment.time) - 1, 0) :]
    rows = np.array([(*moment.vehicle.pose2d, moment.vehicle.speed) for moment in recent])
    rows = interpolated(times, np.array([moment.time for moment in recent]), rows)
    poses2d = composed(rows[:, :3], stacked(np.minimum(times, 0) * rows[:, 3], 0, 0))
    return np.column_stack([relative(moments[-1].vehicle.pose2d, poses2d), rows[:, 3]])
