"""Where the road ends on each side of a drive, from the ground's shape and look, and from where traffic drove.

Each patch of ground speaks for or against being road. The edge is the line along the drive that takes in the most
that speaks for it, and wanders least, so it runs on across a dropped kerb and behind a parked car.
"""

import cv2
import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d

from reindrive_scenarios.road import grid
from reindrive_scenarios.road.curve import SPACING, Curve, stacked
from reindrive_scene.cloud import Cloud
from reindrive_scene.geometry import Array
from reindrive_scene.ground import CELL, Ground

WIDEST = 14.0
NARROWEST = 1.5
"""Metres of road on each side of the drive's line."""

# What a square metre is worth.
_PLAIN, _PARKED_ON, _DRIVEN_ON = 0.2, 1.0, 10.0
_GREEN, _NOT_OPEN = -3.0, -2.0
_STEP = -50.0
"""For each metre of height that a metre of kerb or bank rises or falls."""
_WANDER = -1.0
"""For each metre that the edge moves sideways."""

_ROUGHNESS = 0.025
"""The slope, beyond that of the ground around, that a road's own camber and noise explain."""
_GREENER = 0.12
"""How much of a patch's brightness must be green, beyond the road's own, for it to be plants."""


def road_edges(
    ground: Ground, cloud: Cloud | None, centre: Curve, *, open_ground: Array, driven: Array, parked: Array
) -> Array:
    """(stations, 2): metres of road to the left and right. The three masks are on the ground's grid."""
    offsets = np.arange(-WIDEST, WIDEST + CELL / 2, CELL)
    xy = centre.at(centre.stations[:, None], offsets)[..., :2]
    is_open, is_driven, is_parked = (grid.read(ground, mask, xy) > 0 for mask in (open_ground, driven, parked))
    worth = np.where(is_open, _PLAIN + _STEP * _steepness(ground.height(xy)), _NOT_OPEN)
    if cloud is not None:
        worth += _GREEN * _is_green(ground, cloud, xy, np.abs(offsets) < NARROWEST)
    worth = np.where(is_driven, _DRIVEN_ON, np.where(is_parked, _PARKED_ON + np.minimum(worth, 0), worth))
    middle = len(offsets) // 2
    return stacked(_best_edge(worth[:, middle:]), _best_edge(worth[:, middle::-1]))


def _steepness(heights: Array) -> Array:
    """By how much each patch is steeper than the road that it would be part of."""
    along, across = np.gradient(heights, SPACING, CELL)
    along -= median_filter(along, (round(6 / SPACING) + 1, 1), mode="nearest")
    across -= median_filter(across, (1, round(6 / CELL) + 1), mode="nearest")
    # A kerb goes on along the street, and noise does not. Slopes along it are mostly the rings of far scans.
    across = uniform_filter1d(across, round(1.5 / SPACING), axis=0)
    return np.maximum(np.hypot(along / 2, across) - _ROUGHNESS, 0)


def _is_green(ground: Ground, cloud: Cloud, xy: Array, on_the_drive: Array) -> Array:
    chunks = cloud.chunks[cloud.chunks["is_ground"] != 0]
    level = 2  # Of 0.2 m, a little finer than the grid.
    parts = [
        cloud.points[start : start + count]
        for start, count in zip(chunks["start"], chunks["counts"][:, level], strict=True)
    ]
    points = np.concatenate([cloud.points[:0], *parts])
    points = points[points["coloured"]]
    red, green, blue = points["rgb"].T.astype(np.float32)
    greenness = np.full(ground.flags.shape, np.nan, np.float16)
    rows, columns = (np.rint(each).astype(np.intp) for each in ground.cells(points["xyz"][:, :2]))
    # The lesser of the two differences, so that neither yellow sunlight nor blue shade counts.
    greenness[rows, columns] = np.minimum(green - blue, 3 * (green - red)) / (green + 20)
    found = grid.read(ground, greenness, xy).astype(np.float32)
    on_road = found[:, on_the_drive]
    own = np.nanmedian(on_road) if np.isfinite(on_road).any() else 0.0
    return cv2.medianBlur((found > max(own, 0) + _GREENER).astype(np.uint8), 3)


def _best_edge(worth: Array) -> Array:
    """Metres from the first column, for each row, by dynamic programming."""
    widths = CELL * np.arange(worth.shape[1])
    gains = np.cumsum(worth, axis=1) * CELL * SPACING
    gains[:, widths < NARROWEST - CELL] = -np.inf
    moves = _WANDER * np.abs(widths[:, None] - widths)
    total, came_from = gains[0], np.zeros(worth.shape, np.intp)
    for row in range(1, len(worth)):
        reached = total + moves
        came_from[row], total = reached.argmax(axis=1), reached.max(axis=1) + gains[row]
    chosen = [int(total.argmax())]
    for row in came_from[:0:-1]:
        chosen.append(row[chosen[-1]])
    return widths[chosen[::-1]] + CELL  # The grid blurs a kerb, so its foot seems that much nearer.
