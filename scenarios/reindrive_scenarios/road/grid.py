"""Drawing on the ground's grid, and reading from it."""

from collections.abc import Iterable

import cv2
import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.ground import CELL, Ground


def pixels(ground: Ground, xy: Array) -> Array:
    """Columns and rows, as OpenCV takes them."""
    grid = ground.grid_from_world
    return np.rint(xy[..., :2] @ grid[:, :2].T + grid[:, 2]).astype(np.int32)


def read(ground: Ground, grid: Array, xy: Array) -> Array:
    rows, columns = ground.cells(xy)
    return grid[(rows + 0.5).astype(np.intp), (columns + 0.5).astype(np.intp)]


def drawn_lines(ground: Ground, lines: Iterable[Array], width: float) -> Array:
    mask = np.zeros(ground.flags.shape, np.uint8)
    for line in lines:
        cv2.polylines(mask, [pixels(ground, np.vstack([line[:1], line]))], False, 1, max(round(width / CELL), 1))
    return mask


def drawn_outlines(ground: Ground, outlines: Iterable[Array]) -> Array:
    """Convex outlines, filled."""
    mask = np.zeros(ground.flags.shape, np.uint8)
    for outline in outlines:
        cv2.fillConvexPoly(mask, pixels(ground, outline), 1)
    return mask


def distances(free: Array) -> Array:
    """Metres from each cell to the rim of the nearest that is not free."""
    return np.clip(cv2.distanceTransform(free, cv2.DIST_L2, 5) - 0.5, 0, 1e3) * np.float32(CELL)
