"""Emergency braking from depth."""

import numpy as np

from reindrive.driving.policies.emergency import EmergencyBraking
from reindrive.driving.records import Observation
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, transform_points

_ANGLE_STEP = 0.004
"""Radians between the pixels that are read."""
_SLICE = 0.5
"""Surfaces are counted in slabs twice this deep, one starting every so many metres along the route."""
_STEEPEST, _LONGEST_CLIMB = 0.15, 8.0
"""How much faster than the ego's own plane the road may climb, and for how many metres it may do so unseen."""
_CLEARANCE = 0.3
"""What is lower than this can be driven over."""
_SMALLEST = 0.12
"""Square metres that must face the ego within a metre's depth. A small child shows twice as much."""
_ROUGHNESS = 0.05
_FEWEST_POINTS = 8
"""Far away, a few stray pixels have that area."""


class Brake(EmergencyBraking):
    """Looks for an upright surface in the space that the ego will sweep.

    Depth is wrong at the edges of things, where it smears from near to far. Such points face the ego with almost no
    area at any one distance, so surfaces are measured by area and not by their nearest point.
    """

    needs = ("depth",)

    def gap(self, observation: Observation) -> float | None:
        length, width, height = self.size
        reach = self.reach(observation)
        points, areas = _surface(self.camera, observation["depth"][self.camera.name], reach + length)
        rows, stations = _in_corridor(points, observation["route"], width / 2)
        ahead = (stations > length / 2 + 0.3) & (stations < reach)  # The ego's own bonnet is no obstacle.
        station = _first_obstacle(stations[ahead], points[rows[ahead], 2], areas[rows[ahead]], height)
        return None if station is None else station - length / 2


def _surface(camera: Camera, depth: Array, reach: float) -> tuple[Array, Array]:
    """Points in the ego's axes, and the area that each stands for: none unless it is about as far as the one below."""
    stride = max(int(_ANGLE_STEP * camera.fx), 1)
    depth, directions = depth[::stride, ::stride], camera.directions[:, ::stride, ::stride]
    near = depth < reach
    z = depth[near]
    points = transform_points(camera.ego_from_camera, (directions[:, near] * z).T)
    is_upright = np.abs(np.diff(depth, axis=0, append=depth[-1:])[near]) < _ROUGHNESS * z
    return points, is_upright * (stride * z) ** 2 / (camera.fx * camera.fy)


def _in_corridor(points: Array, route: Array, half_width: float) -> tuple[Array, Array]:
    """Which points are over the route, and their stations."""
    # The route's point at the same range is near enough to pick the few that are worth locating exactly.
    ranges = np.maximum.accumulate(np.hypot(*route.T))
    guesses = np.minimum(np.searchsorted(ranges, np.hypot(points[:, 0], points[:, 1])), len(route) - 1)
    rows = np.flatnonzero(np.square(points[:, :2] - route[guesses]).sum(axis=1) < (half_width + 1.5) ** 2)
    before = np.maximum(guesses[rows], 1) - 1
    after = np.maximum(guesses[rows], 1)
    (east, north), (x, y) = (route[after] - route[before]).T, (points[rows, :2] - route[before]).T
    inside = np.abs(east * y - north * x) < half_width
    return rows[inside], (before + east * x + north * y)[inside]


def _first_obstacle(stations: Array, heights: Array, areas: Array, ego_height: float) -> float | None:
    order = np.argsort(stations, kind="stable")
    stations, heights, areas = stations[order], heights[order], areas[order]
    starts = np.arange(0, stations.max(initial=0), _SLICE)
    firsts, lasts = np.searchsorted(stations, [starts, starts + 2 * _SLICE])
    ground = ground_seen_at = 0.0
    for start, first, last in zip(starts.tolist(), firsts.tolist(), lasts.tolist(), strict=True):
        if last - first < 3:
            continue
        slab = heights[first:last]
        foot = float(np.partition(slab, len(slab) // 20)[len(slab) // 20])
        # The lowest thing here is the road, unless the road cannot have climbed so far: then it hangs above it.
        if foot - ground < _CLEARANCE + _STEEPEST * min(start - ground_seen_at, _LONGEST_CLIMB):
            ground, ground_seen_at = foot, start
        upright = (slab > foot + _CLEARANCE) & (slab < ground + ego_height + _CLEARANCE) & (areas[first:last] > 0)
        if np.count_nonzero(upright) >= _FEWEST_POINTS and areas[first:last][upright].sum() > _SMALLEST:
            return float(np.percentile(stations[first:last][upright], 20))
    return None
