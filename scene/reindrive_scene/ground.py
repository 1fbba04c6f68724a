"""The ground as a height map, and what stands on it."""

import math
from dataclasses import dataclass

import numpy as np

from reindrive_scene.geometry import Array, Pose, Size, footprint, invert, pose

CELL = 0.25
SEEN, BLOCKED = 1, 2
"""Bits of `Ground.flags`."""


@dataclass(frozen=True, eq=False)
class Ground:
    """A grid that lies along the drive. Queries take (..., 2) world positions; past the grid, its rim goes on."""

    grid_from_world: Array
    """2x3: world x, y and 1 to column and row."""
    heights: Array
    flags: Array

    def cells(self, xy: Array) -> tuple[Array, Array]:
        """Fractional rows and columns, held inside the grid."""
        x, y = np.asarray(xy)[..., 0], np.asarray(xy)[..., 1]
        (a, b, c), (d, e, f) = self.grid_from_world
        rows, columns = self.heights.shape
        return np.clip(d * x + e * y + f, 0, rows - 1.001), np.clip(a * x + b * y + c, 0, columns - 1.001)

    def height(self, xy: Array) -> Array:
        """Measured where `seen`, and continued smoothly elsewhere."""
        rows, columns = self.cells(xy)
        row, column = rows.astype(np.intp), columns.astype(np.intp)
        down, across = rows - row, columns - column
        upper = self.heights[row, column] * (1 - across) + self.heights[row, column + 1] * across
        lower = self.heights[row + 1, column] * (1 - across) + self.heights[row + 1, column + 1] * across
        return upper * (1 - down) + lower * down

    def seen(self, xy: Array) -> Array:
        """Whether the LiDAR found ground within about a metre."""
        return self._flag(xy, SEEN)

    def blocked(self, xy: Array) -> Array:
        """Whether something static and unlabelled stands there, 0.3 to 1.8 m above the ground."""
        return self._flag(xy, BLOCKED)

    def pose_on(self, x: float, y: float, yaw: float, size: Size) -> Pose:
        """The pose of a box standing there. One long enough to have wheels leans with the ground under them."""
        length, width = 0.65 * size[0], max(0.85 * size[1], 1.0)
        rear_right, front_right, front_left, rear_left = self.height(footprint(pose(x, y, yaw=yaw), (length, width, 0)))
        if size[0] < 1.5:
            return pose(x, y, float(self.height(np.array([x, y]))), yaw=yaw)
        pitch = math.atan2(rear_left + rear_right - front_left - front_right, 2 * length)
        roll = math.atan2(front_left + rear_left - front_right - rear_right, 2 * width) if size[1] > 1.2 else 0.0
        return pose(x, y, (rear_right + front_right + front_left + rear_left) / 4, yaw=yaw, pitch=pitch, roll=roll)

    def centres(self) -> Array:
        """(rows, columns, 2) world positions of the cells."""
        world_from_grid = invert(np.vstack([self.grid_from_world, [0, 0, 1]]))
        rows, columns = np.indices(self.heights.shape)
        return np.stack([columns, rows], axis=-1) @ world_from_grid[:2, :2].T + world_from_grid[:2, 2]

    def _flag(self, xy: Array, bit: int) -> Array:
        rows, columns = self.cells(xy)
        return self.flags[np.rint(rows).astype(np.intp), np.rint(columns).astype(np.intp)] & bit > 0
