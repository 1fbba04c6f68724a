"""Kernels that reprojection shares between building a scene and rendering it."""

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.threads import kernel

DROPPED, STILL = 0, 1
"""What a table of slots says of an owner. Any higher slot is an index into an array of motions."""


@kernel
def bilinear(pixels: Array, u: float, v: float) -> np.uint64:
    """Sample an image of four bytes a pixel, held as uint32, into four 16-bit lanes: bytes 0, 2, 1 and 3.

    The position must lie inside the image, short of its last row and column.
    """
    lanes, eight, full = np.uint64(0x00FF00FF00FF00FF), np.uint64(8), np.uint64(256)
    half, shift, one = np.uint64(0x0080008000800080), np.uint64(24), np.uint64(1)
    x, y = np.uint64(np.int32(u * np.float32(256))), np.uint64(np.int32(v * np.float32(256)))
    column, row, across, down = x >> eight, y >> eight, x & np.uint64(255), y & np.uint64(255)
    a, b = np.uint64(pixels[row, column]), np.uint64(pixels[row, column + one])
    c, d = np.uint64(pixels[row + one, column]), np.uint64(pixels[row + one, column + one])
    upper = ((a | a << shift) & lanes) * (full - across) + ((b | b << shift) & lanes) * across + half
    lower = ((c | c << shift) & lanes) * (full - across) + ((d | d << shift) & lanes) * across + half
    return (((upper >> eight) & lanes) * (full - down) + ((lower >> eight) & lanes) * down + half) >> eight & lanes


@kernel
def carry(points: Array, slots: Array, motions: Array, count: int) -> None:
    """Move each of the first `count` (4, N) homogeneous points, in place, by the motion that its slot names."""
    for i in range(count):
        if slots[i] > STILL:
            x, y, z, w = points[0, i], points[1, i], points[2, i], points[3, i]
            for axis in range(3):
                row = motions[slots[i], axis]
                points[axis, i] = row[0] * x + row[1] * y + row[2] * z + row[3] * w


def as_pixels(four_channels: Array) -> Array:
    """An (H, W, 4) uint8 image in the form that `bilinear` takes."""
    return four_channels.view(np.uint32)[..., 0]
