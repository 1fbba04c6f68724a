"""The way that the ego is asked to go."""

from functools import cached_property

import numpy as np

from reindrive.bounds import WALL_TOLERANCE, body_points, in_wall
from reindrive_scenarios.road.boxes import overlaps
from reindrive_scenarios.road.curve import SPACING, Curve, composed, relative
from reindrive_scenarios.road.track import poses2d_of
from reindrive_scenarios.staging import FitError, Staging
from reindrive_scene.geometry import Array
from reindrive_scene.ground import CELL

ROUTE_POINTS = 121
"""A policy is shown this many, a metre apart."""
_SHORT_OF_A_DEAD_END = 2.0
_WIDEST = 9.0
KERB_TOLERANCE = CELL
"""Metres by which the ego's side may seem to be over the road's edge."""


class EgoRoute:
    """Stations run from the ego's start. The line goes on past `length`, so that there is always a way to steer."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        points = staging.route
        last = poses2d_of(staging.planned_ego(staging.start_time)[0])
        if len(points) > 2:
            east, north = points[-1] - points[-3]
            last = np.array([*points[-1], np.arctan2(north, east)])
        onward = staging.street.onward(last, np.arange(2.0, 12.0))[:, :2]
        self.curve = Curve.through(np.vstack([points, onward]), smoothing=1.0)

        ego = staging.plan.ego
        end = staging.end_time
        planned = float(np.diff(np.interp([staging.start_time, end], ego.times, ego.travelled))[0])
        self.length = self._usable(SPACING * (len(points) - 1), planned)
        self.goal = min(planned + max(ego.speed_at(end), 0) * (staging.plan.horizon - end), self.length)
        """The metres that count as all of it: what the scenario's own ego would cover in the time allowed."""
        self.cruising_speed = _cruising_speed(staging)

    def locate(self, place: Array, near: float) -> tuple[float, float]:
        """The station and the offset to the left."""
        station, offset, _ = self.curve.locate(place, near).tolist()
        return station, offset

    def ahead(self, place: Array, station: float) -> Array:
        """(ROUTE_POINTS, 2) in the axes of an ego at `place`, from `station` on."""
        return relative(place, self.curve.at(station + np.arange(ROUTE_POINTS)))[:, :2]

    def room(self, stations: Array) -> Array:
        """(N, 2): metres to the left and right in which the ego is on the road and clear of walls."""
        return self._room[np.clip(np.rint(stations).astype(int), 0, len(self._room) - 1)]

    @cached_property
    def _room(self) -> Array:
        """At every metre."""
        street = self._staging.street
        half_width = self._staging.ego_size[1] / 2
        stations = np.arange(0, self.length + 1)[:, None, None]
        points = self.curve.at(stations, np.multiply.outer([1, -1], np.arange(0, _WIDEST, CELL)))
        is_free = self._staging.drivable_area.contains(points) & (street.free_distance(points) > 0)
        return np.asarray(CELL * (np.cumprod(is_free, axis=-1).sum(axis=-1) - 1) - half_width + KERB_TOLERANCE)

    def _usable(self, length: float, planned: float) -> float:
        """No policy should be led into a wall or a parked car by the part that only carries the scenario's path on."""
        staging = self._staging
        size = self._staging.ego_size
        stations = np.arange(0, length + _SHORT_OF_A_DEAD_END, SPACING)
        poses2d = self.curve.at(stations)[:, None]
        bodies = composed(poses2d[stations <= planned], body_points(size, WALL_TOLERANCE))
        walled = in_wall(staging.street, bodies).any(axis=1)
        if walled.any():
            reason = f"the ego's route runs into a static obstacle after {stations[np.argmax(walled)]:.0f} m"
            raise FitError(staging.name, staging.scene.name, reason)
        stations, poses2d = stations[stations > planned], poses2d[stations > planned]
        blocked = in_wall(staging.street, composed(poses2d, body_points(size, 0.0))).any(axis=1)
        for actor in (staging.scene.actors[name] for name in staging.traffic_ids):
            if actor.parked:
                blocked |= overlaps(poses2d[:, 0], np.add(size, 0.2), poses2d_of(actor.pose_at(0)), actor.size)
        free = stations[blocked].min(initial=np.inf) - _SHORT_OF_A_DEAD_END
        return float(min(length, max(free, planned + SPACING)))


def _cruising_speed(staging: Staging) -> float:
    """The ego's starting speed, unless that is a crawl for this drive, as when a recording starts at a junction."""
    ego = staging.plan.ego
    start = max(staging.ego_speed, 0.0)
    shown = ego.speeds[(ego.times >= staging.start_time) & (ego.times < staging.end_time)]
    usual = float(np.median(shown)) if len(shown) else start
    return usual if start < usual / 2 and not staging.report.get("collision") else start
