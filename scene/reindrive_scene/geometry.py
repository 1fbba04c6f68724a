"""Rigid transforms and boxes. Metres and radians; x forward, y left, z up."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from reindrive_scene.support.errors import InputError

Array: TypeAlias = NDArray[Any]
Pose: TypeAlias = NDArray[np.float64]
"""A 4x4 rigid transform, named destination first: `world_from_ego`."""
Size: TypeAlias = tuple[float, float, float]
"""Length, width and height."""


def pose(
    x: float = 0.0, y: float = 0.0, z: float = 0.0, *, yaw: float = 0.0, pitch: float = 0.0, roll: float = 0.0
) -> Pose:
    """The transform with rotation Rz(yaw) Ry(pitch) Rx(roll). Positive pitch points the nose down."""
    cy, sy = math.cos(yaw), math.sin(yaw)
    cp, sp = math.cos(pitch), math.sin(pitch)
    cr, sr = math.cos(roll), math.sin(roll)
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr, x],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr, y],
            [-sp, cp * sr, cp * cr, z],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def angles_of(transform: Pose) -> tuple[float, float, float]:
    """The yaw, pitch and roll that `pose` takes."""
    pitch = math.atan2(-transform[2, 0], math.hypot(transform[0, 0], transform[1, 0]))
    return math.atan2(transform[1, 0], transform[0, 0]), pitch, math.atan2(transform[2, 1], transform[2, 2])


def checked_pose(matrix: ArrayLike, name: str) -> Pose:
    """A user's 4x4 or 3x4 matrix as a pose, or an error saying why it is not one."""
    try:
        given = np.array(matrix, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name}: expected a 4x4 or 3x4 matrix of numbers") from None
    if given.shape == (3, 4):
        given = np.vstack([given, [0.0, 0.0, 0.0, 1.0]])
    if given.shape != (4, 4):
        raise InputError(f"{name}: expected a 4x4 or 3x4 matrix, got shape {given.shape}")
    check_poses(given[None], [name])
    return given


def check_poses(matrices: Array, names: Sequence[str]) -> None:
    """Raises, with the name and the reason, if one of these (N, 4, 4) matrices is not a pose."""
    for index in np.flatnonzero(~np.isfinite(matrices).all(axis=(1, 2))).tolist():
        raise InputError(f"{names[index]}: holds a number that is not finite")
    for index in np.flatnonzero((np.abs(matrices[:, 3] - (0, 0, 0, 1)) > 1e-6).any(axis=1)).tolist():
        row = matrices[index, 3]
        raise InputError(f"{names[index]}: the last row must be 0 0 0 1, got {row}. Is the matrix transposed?")
    rotations = matrices[:, :3, :3]
    orthonormal = (np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)) <= 1e-2).all(axis=(1, 2))
    for index in np.flatnonzero(~orthonormal | (np.linalg.det(rotations) < 0)).tolist():
        raise InputError(f"{names[index]}: its upper 3x3 block is not a right-handed rotation")


def invert(transform: Pose) -> Pose:
    """The inverse of one pose, or of each in a stack."""
    return np.asarray(np.linalg.inv(transform), dtype=np.float64)


def transform_points(transform: Pose, points: Array) -> Array:
    """Apply a pose to (..., 3) points, in float64."""
    return points @ transform[:3, :3].T + transform[:3, 3]


def unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def distances_along(points: Array) -> Array:
    """The length of a line through (N, D) points, up to each of them."""
    return np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def rotation_matrix(vector: Array) -> Array:
    """The 3x3 rotation about `vector` by its length."""
    return cv2.Rodrigues(np.asarray(vector, np.float64))[0]


def rotation_vector(rotation: Array) -> Array:
    """The inverse of `rotation_matrix`."""
    return cv2.Rodrigues(np.asarray(rotation, np.float64))[0].ravel()


def twist_pose(twist: Array) -> Pose:
    """A small motion, given as a rotation vector and then a translation."""
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = rotation_matrix(twist[:3]), twist[3:]
    return motion


def pose_after(world_from_ego: Pose, velocity: Array, angular_velocity: Array, seconds: float) -> Pose:
    """Carry a pose some hundredths of a second either way, with velocities in its own axes."""
    return world_from_ego @ twist_pose(np.concatenate([angular_velocity, velocity]) * seconds)


def blend_poses(first: Pose, second: Pose, share: float) -> Pose:
    """The pose `share` of the way from `first` to `second`."""
    blended = np.eye(4)
    blended[:3, :3] = first[:3, :3] @ rotation_matrix(share * rotation_vector(first[:3, :3].T @ second[:3, :3]))
    blended[:3, 3] = first[:3, 3] + share * (second[:3, 3] - first[:3, 3])
    return blended


def pose_at(times: Array, poses: Array, time: float) -> Pose:
    """Interpolate a track of poses at increasing times, holding its ends."""
    after = int(np.searchsorted(times, time))
    if after == len(times):
        return np.array(poses[-1])
    if after == 0 or times[after] == time:
        return np.array(poses[after])
    return blend_poses(poses[after - 1], poses[after], (time - times[after - 1]) / (times[after] - times[after - 1]))


_UNIT_CORNERS = np.array(list(itertools.product((-0.5, 0.5), (-0.5, 0.5), (0.0, 1.0))))


BOX_EDGES = np.array([(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit])
"""The 12 pairs of indices into `box_corners` that an edge joins."""


def spline_poses(times: Array, poses: Array, wanted: Array) -> Array:
    """`pose_at` for many times, along a smooth curve that goes on past the track's ends."""
    from scipy.interpolate import CubicSpline  # Here, so that opening a scene stays quick.
    from scipy.spatial.transform import Rotation, RotationSpline

    found = np.tile(np.eye(4), (len(wanted), 1, 1))
    found[:, :3, :3] = RotationSpline(times, Rotation.from_matrix(poses[:, :3, :3]))(wanted).as_matrix()
    found[:, :3, 3] = CubicSpline(times, poses[:, :3, 3], bc_type="natural")(wanted)
    return found


def median_pose(poses: Array) -> Pose:
    """Of small motions."""
    return twist_pose(np.median([[*rotation_vector(each[:3, :3]), *each[:3, 3]] for each in poses], axis=0))


def box_corners(frame_from_actor: Pose, size: Size) -> Array:
    """The (8, 3) corners of a box standing on its origin. Bits 2, 1 and 0 of the index mean front, left and top."""
    return transform_points(frame_from_actor, _UNIT_CORNERS * size)


def footprint(frame_from_actor: Pose, size: Size) -> Array:
    """The (4, 2) bottom corners of a box seen from above, anticlockwise."""
    return box_corners(frame_from_actor, size)[[0, 4, 6, 2], :2]
