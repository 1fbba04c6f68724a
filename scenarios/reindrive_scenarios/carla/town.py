"""Laying a simulator's town rigidly over a scene, so that a route in the town runs along the recorded drive."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scenarios.road.curve import composed, ground_distances, resampled, stacked
from reindrive_scenarios.road.street import EGO_OVERRUN, LANE_WIDTH, FitError, street_of
from reindrive_scene.geometry import Array, Pose, pose, rotation_matrix, transform_points
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError

MIN_LENGTH = 20.0
"""Metres of a route that must fit, unless the route is shorter."""
_MAX_HEIGHT_ERROR = 0.3
_MAX_STARTS = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class RouteFit:
    scene_from_town: Pose
    """It tilts to match the street's slope."""
    length: float
    """Metres of the route, from its start, that the scene covers."""
    error: float
    """The furthest that this stretch lies to the side of the recorded path."""
    height_error: float


def fit_route(scene: Scene, route: ArrayLike, *, lane_width: float = LANE_WIDTH) -> RouteFit:
    """Cover as much of a route as can be, such that an ego on the recorded path stays inside the town's lane.

    `route` is (N, 2) or (N, 3) points on the lane's centre in right-handed town axes, starting at the ego.
    """
    given = np.asarray(route, dtype=np.float64)
    if given.ndim != 2 or given.shape[1] not in (2, 3) or not len(given) or not np.isfinite(given).all():
        raise InputError(f"a route must be (N, 2) or (N, 3) finite points, got shape {given.shape}")
    if not 0 < lane_width < 100:
        raise InputError(f"the lane width must be a positive number of metres, not {lane_width}")
    street = street_of(scene)
    given = np.pad(given, ((0, 0), (0, 3 - given.shape[1])))
    along, reach = ground_distances(given), street.length + EGO_OVERRUN[1]
    if not 2 <= along[-1] < 1e7:
        raise InputError(f"a route must be between 2 m and 10,000 km long, and this one is {along[-1]:.1f} m")
    points = resampled(given[: np.searchsorted(along, reach) + 1], 1.0)[: int(reach) + 1]
    tolerance = max((lane_width - scene.ego_size[1]) / 2, 0.3)
    shortest = int(min(MIN_LENGTH, along[-1]))
    if shortest >= len(points):
        raise FitError("the route", scene.name, f"the drive is only {street.length:.0f} m long")
    starts = np.linspace(0, street.length, min(int(street.length) + 1, _MAX_STARTS))
    closest = (np.inf, 0.0)
    for length in np.unique(np.geomspace(shortest, len(points) - 1, 25).round().astype(int))[::-1].tolist():
        stretch = points[: length + 1]
        stations = starts[starts + length <= reach, None] + np.arange(length + 1)
        frames = _aligned(stretch, street.centre.at(stations))
        placed = composed(frames[:, None], stacked(stretch[:, 0], stretch[:, 1], 0))
        errors = np.abs(street.centre.locate(placed, stations)[..., 1]).max(axis=1)
        errors[(street.free_distance(placed) < scene.ego_size[1] / 2).any(axis=1) & (errors <= tolerance)] = np.inf
        for row in np.argsort(errors + 1e-3 * stations[:, 0])[:5]:
            ground = street.ground.height(placed[row])
            level = pose(frames[row, 0], frames[row, 1], yaw=frames[row, 2])
            scene_from_town = _tilted(transform_points(level, stretch), ground) @ level
            height_error = float(np.abs(transform_points(scene_from_town, stretch)[:, 2] - ground).max())
            if errors[row] <= tolerance and height_error <= _MAX_HEIGHT_ERROR:
                error = float(errors[row])
                return RouteFit(scene_from_town=scene_from_town, length=length, error=error, height_error=height_error)
            closest = min(closest, (float(errors[row]), height_error))
    if not np.isfinite(closest[0]):
        raise FitError("the route", scene.name, f"its first {shortest} m would run into a wall")
    raise FitError(
        "the route",
        scene.name,
        f"at best its first {shortest} m stray {closest[0]:.2f} m to the side of the recorded path and "
        f"{closest[1]:.2f} m from its height, where {tolerance:.2f} m and {_MAX_HEIGHT_ERROR} m are allowed",
    )


def _aligned(points: Array, targets: Array) -> Array:
    """For each row of targets, the frame that brings the points closest to them."""
    own, goals = points[:, 0] + 1j * points[:, 1], targets[..., 0] + 1j * targets[..., 1]
    yaws = np.angle(((goals - goals.mean(axis=1, keepdims=True)) * np.conj(own - own.mean())).sum(axis=1))
    origins = goals.mean(axis=1) - own.mean() * np.exp(1j * yaws)
    return stacked(origins.real, origins.imag, yaws)


def _tilted(points: Array, heights: Array) -> Pose:
    """The lift and small tilt that bring points closest to heights. A straight route says nothing of the roll."""
    centre = points.mean(axis=0)
    flat, rises = (points - centre)[:, :2], heights - points[:, 2]
    east, north = np.linalg.solve(flat.T @ flat + len(flat) * np.eye(2), flat.T @ (rises - rises.mean()))
    tilt = np.eye(4)
    tilt[:3, :3] = rotation_matrix(np.arctan([north, -east, 0.0]))
    return pose(centre[0], centre[1], centre[2] + rises.mean()) @ tilt @ pose(*-centre)
