"""Estimate the ground: grow a smooth surface outwards from the ego's path through the lowest points."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from reindrive_scene.fill import fill_holes
from reindrive_scene.geometry import Array, Size, footprint
from reindrive_scene.ground import BLOCKED, CELL, SEEN, Ground
from reindrive_scene.support.errors import InputError

MARGIN = 90.0
COARSE = 4
"""Cells a side in the grid on which the surface grows."""
MAX_CELLS = 150_000_000


def estimate_ground(ego_path: Array, scans: Callable[[], Iterator[tuple[Array, Array]]]) -> Ground:
    """`scans` yields each sweep's unlabelled world points with the ego's position, as often as it is called."""
    ground = _blank_grid(ego_path)
    lowest = np.full(ground.heights.size, np.inf, np.float32)
    for points, _ in scans():
        cells, inside = _cells(ground, points)
        np.minimum.at(lowest, cells[inside], points[inside, 2])
    rough = _grow(ground, lowest.reshape(ground.heights.shape), ego_path)

    total, weight = np.zeros_like(lowest), np.zeros_like(lowest)
    cluttered = np.zeros(lowest.size, bool)
    for points, position in scans():
        cells, inside = _cells(ground, points)
        above = points[:, 2] - rough.ravel()[cells]
        cluttered[cells[inside & (above > 0.3) & (above < 0.8)]] = True
        near = inside & (above > -0.2) & (above < 0.25)
        trust = (1 / (25 + np.square(points[near, :2] - position[:2]).sum(axis=1))).astype(np.float32)
        np.add.at(total, cells[near], above[near] * trust)
        np.add.at(weight, cells[near], trust)
    measured = (weight > 0).reshape(rough.shape)
    # The foot of a wall would lift the ground beside it.
    clean = measured & ~cluttered.reshape(rough.shape)
    detail = fill_holes((total / np.maximum(weight, 1e-12)).reshape(rough.shape), clean)
    heights = rough + cv2.GaussianBlur(cv2.medianBlur(detail, 3), (0, 0), 0.7)

    seen = cv2.morphologyEx(measured.astype(np.uint8), cv2.MORPH_CLOSE, _disc(3.0))
    seen.ravel()[_cells(ground, ego_path)[0]] = 1
    seen = cv2.dilate(cv2.morphologyEx(seen, cv2.MORPH_CLOSE, _disc(1.5)), _disc(0.5))
    seen[[0, -1]] = seen[:, [0, -1]] = 0
    return replace(ground, heights=heights, flags=seen * np.uint8(SEEN))


def mark_obstacles(ground: Ground, points: Array) -> None:
    """Flag the cells in which more than a stray one of these static points stands in a vehicle's way."""
    above = points[:, 2] - ground.height(points[:, :2])
    cells, inside = _cells(ground, points)
    occupied, counts = np.unique(cells[inside & (above > 0.3) & (above < 1.8)], return_counts=True)
    ground.flags.ravel()[occupied[counts > 1]] |= BLOCKED


def driven_over(ground: Ground, world_from_egos: Array, ego_size: Size) -> Callable[[Array], Array]:
    """A test of which points lie over ground that the ego covered."""
    covered = np.zeros(ground.heights.shape, np.uint8)
    corners = np.array([ground.cells(footprint(each, ego_size))[::-1] for each in world_from_egos]).swapaxes(1, 2)
    for first, second in zip(corners, [*corners[1:], corners[-1]], strict=True):
        # Across a gap in the log, the way that it took is not known.
        swept = np.vstack([first, second]) if np.abs(second - first).max() * CELL < ego_size[0] else first
        cv2.fillConvexPoly(covered, cv2.convexHull(np.rint(swept * 16).astype(np.int32)), 1, shift=4)
    return lambda points: covered.ravel()[_cells(ground, points)[0]] > 0


def _disc(radius: float) -> Array:
    side = 2 * round(radius / CELL) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE if side < 9 else cv2.MORPH_RECT, (side, side))


def _blank_grid(ego_path: Array) -> Ground:
    xy = ego_path[:, :2] - ego_path[:, :2].mean(axis=0)
    along = np.linalg.eigh(xy.T @ xy)[1][:, 1]
    axes = np.array([along, [-along[1], along[0]]])
    turned = ego_path[:, :2] @ axes.T
    low = turned.min(axis=0) - MARGIN
    columns, rows = (np.ceil((turned.max(axis=0) + MARGIN - low) / CELL / COARSE) * COARSE).astype(int)
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"the drive spans {columns * CELL / 1000:.1f} by {rows * CELL / 1000:.1f} km, and a scene covers "
            f"{MAX_CELLS * CELL**2 / 1e6:.0f} square km. Choose a part with --frames A:B"
        )
    shape = (rows, columns)
    return Ground(np.column_stack([axes, -low]) / CELL, np.zeros(shape, np.float32), np.zeros(shape, np.uint8))


def _cells(ground: Ground, points: Array) -> tuple[Array, Array]:
    """Flat cell numbers, and whether each point is within the grid."""
    rows, columns = (np.rint(each).astype(np.intp) for each in ground.cells(points[:, :2]))
    height, width = ground.heights.shape
    return rows * width + columns, (rows > 0) & (rows < height - 1) & (columns > 0) & (columns < width - 1)


def _grow(ground: Ground, lowest: Array, ego_path: Array) -> Array:
    """A surface through the coarse cells whose lowest points continue those already accepted."""
    rows, columns = lowest.shape[0] // COARSE, lowest.shape[1] // COARSE
    blocks = np.sort(lowest.reshape(rows, COARSE, columns, COARSE).swapaxes(1, 2).reshape(rows, columns, -1))
    # Not the very lowest: reflections put a few points under the road.
    floors = np.take_along_axis(blocks, np.isfinite(blocks).sum(axis=2, keepdims=True) // 3, axis=2)[..., 0]
    known = np.zeros((rows, columns), bool)
    heights = np.zeros((rows, columns), np.float32)
    row, column = ((each / COARSE).astype(int) for each in ground.cells(ego_path[:, :2]))
    known[row, column] = True
    heights[row, column] = np.where(
        np.abs(floors[row, column] - ego_path[:, 2]) < 0.2, floors[row, column], ego_path[:, 2]
    )
    for reach in np.geomspace(2, 12, 36):
        surface = _continued(heights, known)
        distance = cv2.distanceTransform((~known).astype(np.uint8), cv2.DIST_L2, 3)
        rise = floors - surface
        accepted = (
            ~known & (distance <= reach) & (np.abs(rise) < 0.12 + 0.13 * np.minimum(distance, 2) + 0.02 * distance)
        )
        heights[accepted] = floors[accepted]
        known |= accepted
    # Low bushes and the sills of unlabelled cars get in one by one, and stand out from their surroundings.
    known &= heights < cv2.medianBlur(_continued(heights, known), 5) + 0.15
    known[row, column] = True
    return cv2.resize(cv2.medianBlur(_continued(heights, known), 3), lowest.shape[::-1])


def _continued(heights: Array, known: Array) -> Array:
    """The known heights, carried on along their overall slope so that a hill does not level off past the last point."""
    cells = np.argwhere(known)
    middle = cells.mean(axis=0)
    offsets = cells - middle
    down, across = np.linalg.solve(offsets.T @ offsets + len(cells) * np.eye(2), offsets.T @ heights[known])
    rows, columns = np.ogrid[: heights.shape[0], : heights.shape[1]]
    slope = ((rows - middle[0]) * down + (columns - middle[1]) * across).astype(np.float32)
    return fill_holes(heights - slope, known) + slope
