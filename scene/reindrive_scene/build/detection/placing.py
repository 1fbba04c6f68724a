"""Place a vehicle's rectangle round a cluster: over what is occupied, and clear of what was seen to be empty."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from reindrive_scene.build.detection.outlines import best_yaw, turned
from reindrive_scene.geometry import Array

CELL, SIDE = 0.1, 140
REACH = CELL * SIDE / 2


class Rectangle(NamedTuple):
    centre: Array
    yaw: float
    length: float
    width: float
    score: float

    def local(self, points: Array) -> Array:
        """Points as ahead, left and height."""
        return np.column_stack([turned(points[:, :2] - self.centre, self.yaw), points[:, 2]])

    def depth(self, local: Array) -> Array:
        """How far inside its outline each local point is."""
        return (np.array([self.length, self.width]) / 2 - np.abs(local[:, :2])).min(axis=1)

    def overlaps(self, other: "Rectangle") -> bool:
        """By more than cars that are parked close may seem to."""
        if math.dist(self.centre, other.centre) > self.length + other.length:
            return False
        boxes = [(r.centre.tolist(), (r.length - 0.5, r.width - 0.4), math.degrees(r.yaw)) for r in (self, other)]
        return bool(cv2.rotatedRectangleIntersection(*boxes)[0] != cv2.INTERSECT_NONE)


class Surroundings:
    """A grid round a cluster, turned to lie along its sides."""

    def __init__(self, seed: Array, is_free: Callable[[Array], Array]) -> None:
        self._middle = (seed[:, :2].min(axis=0) + seed[:, :2].max(axis=0)) / 2
        self._yaw = best_yaw(seed, np.radians(np.arange(0, 90, 1.5)))
        self._seed = seed
        steps = (np.arange(SIDE // 2) * 2 + 1) * CELL - REACH
        places = np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=-1).reshape(-1, 2)
        self._places = turned(places, -self._yaw) + self._middle
        self._free = is_free(self._places)

    def free_share(self, rectangle: Rectangle) -> float:
        local = turned(self._places - rectangle.centre, rectangle.yaw)
        return float(self._free[rectangle.depth(local) > 0.2].mean())

    def placed(self, points: Array, foreign: Array, sizes: Sequence[tuple[float, float, float]]) -> Rectangle | None:
        """`foreign` says which points cannot be part of it. `sizes` are each a length, a width and a cost."""
        occupied, barred = self._grid(points[~foreign]), self._grid(points[foreign])
        own = self._grid(self._seed) * (1 - barred)
        free = self._free.reshape(SIDE // 2, SIDE // 2).repeat(2, axis=0).repeat(2, axis=1) * (1 - occupied)
        # Sums over rectangles, as differences of integral images. The margin lets a ring fit round each.
        worth, held, crowd = (
            cv2.integral(np.pad(each, 3)) for each in (own + occupied - free - 2 * barred, own, occupied)
        )
        best = None
        for length, width, cost in sizes:
            along, across = round(length / CELL), round(width / CELL)
            for turn, (rows, columns) in enumerate(((along, across), (across, along))):
                holds = _sums(held, rows, columns) >= 0.8 * own.sum()
                if not holds.any():
                    continue
                ring = _sums(crowd, rows, columns, 3) - _sums(crowd, rows, columns)
                scores = np.where(holds, _sums(worth, rows, columns) - 0.5 * ring - cost, -np.inf)
                corner = np.unravel_index(np.argmax(scores), scores.shape)
                if best is None or scores[corner] > best.score:
                    offset = np.add(corner, (rows / 2, columns / 2)) * CELL - REACH
                    centre, yaw = self._middle + turned(offset, -self._yaw), self._yaw + turn * math.pi / 2
                    best = Rectangle(centre, yaw, length, width, float(scores[corner]))
        return best

    def _grid(self, points: Array) -> Array:
        grid = np.zeros((SIDE, SIDE), np.float32)
        cells = (turned(points[:, :2] - self._middle, self._yaw) + REACH) / CELL
        grid[tuple(np.clip(cells, 0, SIDE - 1).astype(int).T)] = 1
        return grid


def _sums(integral: Array, rows: int, columns: int, margin: int = 0) -> Array:
    """For each corner on the grid, the sum over the rectangle that starts there, widened by `margin` cells."""
    top, left = slice(3 - margin, SIDE + 4 - rows - margin), slice(3 - margin, SIDE + 4 - columns - margin)
    bottom, right = slice(3 + rows + margin, SIDE + 4 + margin), slice(3 + columns + margin, SIDE + 4 + margin)
    return integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
