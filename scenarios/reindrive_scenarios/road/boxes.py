"""Boxes seen from above: how far apart they are, and when they will touch.

Places are (..., 3) arrays of the centre's x and y and the yaw, and sizes start with length and width. All broadcast.
"""

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scenarios.road.curve import composed, relative, stacked
from reindrive_scene.geometry import Array

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def corners(poses2d: Array, size: ArrayLike) -> Array:
    """(..., 4, 2), anticlockwise from the rear right."""
    local = _CORNERS * np.asarray(size)[..., None, :2]
    return composed(poses2d[..., None, :], stacked(local[..., 0], local[..., 1], 0))[..., :2]


def overlaps(a: Array, size_a: ArrayLike, b: Array, size_b: ArrayLike) -> Array:
    _, apart, reach = _shadows(a, size_a, b, size_b)
    return np.asarray((np.abs(apart) <= reach).all(axis=-1))


def gaps(a: Array, size_a: ArrayLike, b: Array, size_b: ArrayLike) -> Array:
    """The shortest distance between the outlines, or 0 where they overlap."""
    nearest = np.minimum(_nearest_corner(a, size_a, b, size_b), _nearest_corner(b, size_b, a, size_a))
    return np.where(overlaps(a, size_a, b, size_b), 0.0, nearest)


def time_to_collision(
    a: Array, velocity_a: Array, size_a: ArrayLike, b: Array, velocity_b: Array, size_b: ArrayLike
) -> Array:
    """Seconds until they touch if both keep their (..., 2) velocities and headings; infinite if they never do."""
    axes, apart, reach = _shadows(a, size_a, b, size_b)
    closing = np.sum(axes * (velocity_a - velocity_b)[..., None, :], axis=-1)
    closing = np.where(np.abs(closing) < 1e-9, 1e-9, closing)
    near, far = (apart - reach) / closing, (apart + reach) / closing
    enter, leave = np.minimum(near, far).max(axis=-1), np.maximum(near, far).min(axis=-1)
    return np.where((enter <= leave) & (leave >= 0) & (enter < 1e4), np.maximum(enter, 0.0), np.inf)


def side_touched(a: Array, size_a: ArrayLike, b: Array, size_b: ArrayLike) -> str:
    """The side of one box, `a`, that another has just run into: front, rear, left or right."""
    axes, apart, reach = _shadows(a, size_a, b, size_b)
    shallowest = np.argmax(np.abs(apart) - reach)
    ahead, left = axes[:2] @ axes[shallowest] * np.sign(apart[shallowest])
    if abs(ahead) >= abs(left):
        return "front" if ahead > 0 else "rear"
    return "left" if left > 0 else "right"


def _shadows(a: Array, size_a: ArrayLike, b: Array, size_b: ArrayLike) -> tuple[Array, Array, Array]:
    """The four edge directions, and along each how far b's centre is from a's and how far the two boxes reach."""
    angles = stacked(a[..., 2], a[..., 2] + np.pi / 2, b[..., 2], b[..., 2] + np.pi / 2)
    axes = stacked(np.cos(angles), np.sin(angles))
    reach = np.zeros(())
    for pose2d, size in ((a, np.asarray(size_a)), (b, np.asarray(size_b))):
        turn = angles - pose2d[..., 2:]
        reach = reach + (np.abs(np.cos(turn)) * size[..., :1] + np.abs(np.sin(turn)) * size[..., 1:2]) / 2
    return axes, np.sum(axes * (b - a)[..., None, :2], axis=-1), reach


def _nearest_corner(a: Array, size_a: ArrayLike, b: Array, size_b: ArrayLike) -> Array:
    outside = np.abs(corners(relative(a, b), size_b)) - np.asarray(size_a)[..., None, :2] / 2
    return np.linalg.norm(np.maximum(outside, 0), axis=-1).min(axis=-1)
