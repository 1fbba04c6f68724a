"""Kernels that reprojection shares between building a scene and rendering it."""

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.support.threads import lean_kernel

DROPPED, STILL = 0, 1
"""What a table of slots says of an owner. Any higher slot is an index into an array of motions."""


@lean_kernel
def carry(points: Array, slots: Array, motions: Array, count: int) -> None:
    """Move each of the first `count` (4, N) homogeneous points, in place, by the motion that its slot names."""
    for i in range(count):
        if slots[i] > STILL:
            x, y, z, w = points[0, i], points[1, i], points[2, i], points[3, i]
            for axis in range(3):
                row = motions[slots[i], axis]
                points[axis, i] = row[0] * x + row[1] * y + row[2] * z + row[3] * w


def as_pixels(four_channels: Array) -> Array:
    """An (H, W, 4) uint8 image as one word a pixel."""
    return four_channels.view(np.uint32)[..., 0]
