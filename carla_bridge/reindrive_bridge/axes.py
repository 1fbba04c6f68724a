"""The only conversion between CARLA's axes (y to the right, degrees) and ours (y to the left, radians)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from reindrive_bridge.wire import Array

MIRROR = np.array([1.0, -1.0, 1.0])
"""Multiplies (..., 3) points to take them from either side's axes to the other's."""
_MIRROR_POSE = np.outer([*MIRROR, 1.0], [*MIRROR, 1.0])


def pose_from_carla(
    x: float = 0.0, y: float = 0.0, z: float = 0.0, *, pitch: float = 0.0, yaw: float = 0.0, roll: float = 0.0
) -> Array:
    """Our 4x4 pose for CARLA's location and rotation: Rz(-yaw) Ry(-pitch) Rx(roll)."""
    cy, cp, cr = (math.cos(math.radians(angle)) for angle in (yaw, pitch, roll))
    sy, sp, sr = (math.sin(math.radians(angle)) for angle in (-yaw, -pitch, roll))
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr, x],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr, -y],
            [-sp, cp * sr, cp * cr, z],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def pose_of(transform: Any) -> Array:
    """Our pose for a `carla.Transform`."""
    at, turn = transform.location, transform.rotation
    return pose_from_carla(at.x, at.y, at.z, pitch=turn.pitch, yaw=turn.yaw, roll=turn.roll)


def poses_of(transforms: Iterable[Any]) -> Array:
    """Our (N, 4, 4) poses for many `carla.Transform`s, quickly, and to CARLA's single precision."""
    numbers = [number for transform in transforms for row in transform.get_matrix() for number in row]
    return np.fromiter(numbers, np.float64, len(numbers)).reshape(-1, 4, 4) * _MIRROR_POSE


def transform_of(pose: Array) -> Any:
    """The `carla.Transform` for one of our poses."""
    import carla

    level = math.hypot(pose[0, 0], pose[1, 0])
    if level > 1e-9:
        yaw = math.atan2(pose[1, 0], pose[0, 0])
        roll = math.atan2(pose[2, 1], pose[2, 2])
    else:  # Pointing straight up or down, where yaw and roll are one rotation.
        yaw = math.atan2(-pose[0, 1], pose[1, 1])
        roll = 0.0
    pitch = math.atan2(pose[2, 0], level)
    rotation = carla.Rotation(pitch=math.degrees(pitch), yaw=-math.degrees(yaw), roll=math.degrees(roll))
    return carla.Transform(carla.Location(*(pose[:3, 3] * MIRROR).tolist()), rotation)
