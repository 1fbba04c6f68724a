"""The line of a drive, carried on before its start and past its end.

Out there it runs parallel to lanes, traffic, kerbs and walls. It is never drawn towards them or pushed round an
obstacle, as either would carry whoever follows it into another lane.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from reindrive_scenarios.road.curve import Curve, composed, ground_distances, relative, resampled, stacked, wrapped
from reindrive_scene.geometry import Array
from reindrive_scene.ground import BLOCKED, CELL, SEEN, Ground

_BEHIND, _AHEAD = 60.0, 120.0
_STRIDE = 2.0
_NEAR = (5.0, 15.0)
"""Metres along the line, and to either side, within which a guide has a say."""
_PARALLEL = 0.3
"""Radians. A guide that is turned further belongs to a side street."""
_INERTIA = 5.0
"""How many metres of kerb it takes to turn the line."""
_TRAFFIC_WEIGHT = 2.0
_SHARPEST_BEND = 1 / 25
_KERB_STEP = 0.012
"""Metres by which a cell at a kerb's top or foot differs from those around it."""


def centre_line(ground: Ground, ego_poses2d: Array, ways: Sequence[Array]) -> Curve:
    """`ways` are the map's lanes, or else the paths of other vehicles."""
    path = [ego_poses2d[0]]
    for pose2d in ego_poses2d[1:]:
        if relative(path[-1], pose2d)[0] > 0.4:
            path.append(pose2d)
    driven, along_ways = np.array(path), _guides_along(ways)
    behind, ahead = (
        _carried_on(poses2d, length, np.vstack([along_ways, _guides_along_edges(ground, poses2d[-1], length)]))
        for poses2d, length in ((driven[::-1] + np.array([0, 0, np.pi]), _BEHIND), (driven, _AHEAD))
    )
    return Curve.through(np.vstack([behind[::-1], driven, ahead]), smoothing=1.5).starting_at(ego_poses2d[0])


def _carried_on(driven: Array, length: float, guides: Array) -> Array:
    """Poses from the end of a path. `guides` are rows of x, y, direction (either way) and weight."""
    along = ground_distances(driven)
    bends = np.diff(np.interp(along[-1] - np.array([24, 16, 8, 0]), along, driven[:, 2])) / 8
    bend = float(np.clip(np.median([0, bends.min(), bends.max()]), -1 / 60, 1 / 60))  # Only a steady one counts.
    guides = guides[np.hypot(*(guides[:, :2] - driven[-1, :2]).T) < length + sum(_NEAR)]
    poses2d = [driven[-1]]
    for _ in range(int(length / _STRIDE)):
        expected = composed(poses2d[-1], stacked(_STRIDE, bend * _STRIDE**2 / 2, bend * _STRIDE))
        ahead, left, turns = relative(expected, guides[:, :3]).T
        turns = wrapped(2 * (turns - bend * ahead)) / 2
        near = (np.abs(ahead) < _NEAR[0]) & (np.abs(left) < _NEAR[1]) & (np.abs(turns) < _PARALLEL)
        weights = guides[near, 3] * (1 - np.abs(left[near]) / _NEAR[1])
        correction = np.quantile([0, *turns[near]], 0.5, weights=[_INERTIA, *weights], method="inverted_cdf")
        turn = float(np.clip(bend + correction / _STRIDE, -_SHARPEST_BEND, _SHARPEST_BEND)) * _STRIDE
        poses2d.append(composed(poses2d[-1], stacked(_STRIDE, turn * _STRIDE / 2, turn)))
        # A bend is kept while guides bear it out, and dies away where there are none.
        bend = 0.8 * bend + 0.2 * turn / _STRIDE if weights.sum() > _INERTIA else 0.95 * bend
    return np.array(poses2d[1:])


def _guides_along(ways: Sequence[Array]) -> Array:
    guides = [np.zeros((0, 4))]
    for points in (resampled(way, 1.0) for way in ways):
        if len(points) > 4:
            east, north = (points[4:] - points[:-4]).T
            guides.append(stacked(*points[2:-2].T, np.arctan2(north, east), _TRAFFIC_WEIGHT))
    return np.vstack(guides)


def _guides_along_edges(ground: Ground, around: Array, reach: float) -> Array:
    """Where kerbs and walls run in a clear direction, by the structure tensor of their outlines."""
    row, column = (int(each) for each in ground.cells(around[:2]))
    cells = round(reach / CELL)
    top, left = max(row - cells, 0), max(column - cells, 0)
    flags, heights = (
        np.array(grid[top : row + cells, left : column + cells]) for grid in (ground.flags, ground.heights)
    )
    steps = np.abs(heights - cv2.GaussianBlur(heights, (0, 0), 2.0))
    edges = (flags & BLOCKED > 0) | ((steps > _KERB_STEP) & (flags & SEEN > 0))
    soft = cv2.GaussianBlur(edges.astype(np.float32), (0, 0), 1.5)
    across, down = cv2.Scharr(soft, -1, 1, 0), cv2.Scharr(soft, -1, 0, 1)
    xx, xy, yy = (cv2.GaussianBlur(each, (0, 0), 6.0) for each in (across * across, across * down, down * down))
    outline = edges & (cv2.erode(edges.astype(np.uint8), np.ones((3, 3), np.uint8)) == 0)
    rows, columns = np.nonzero(outline & (np.hypot(xx - yy, 2 * xy) > 0.8 * (xx + yy)))
    normals = np.arctan2(2 * xy[rows, columns], (xx - yy)[rows, columns]) / 2
    world_from_grid = cv2.invertAffineTransform(ground.grid_from_world)
    points = stacked(columns + left, rows + top, 1) @ world_from_grid.T
    east, north = (stacked(-np.sin(normals), np.cos(normals)) @ world_from_grid[:, :2].T).T
    return stacked(*points.T, np.arctan2(north, east), CELL / 2)
