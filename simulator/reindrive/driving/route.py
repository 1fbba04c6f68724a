"""The way that the ego is asked to go."""

from functools import cached_property

import numpy as np

from reindrive_scenarios.retarget.curve import SPACING, Curve, relative
from reindrive_scenarios.retarget.track import places_of
from reindrive_scenarios.staging import Staging
from reindrive_scene.geometry import Array

ROUTE_POINTS = 121
"""A policy is shown this many, a metre apart."""


class Route:
    """Stations run from the ego's start. The line goes on past `length`, so that there is always a way to steer."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        points = staging.route
        self.length = SPACING * (len(points) - 1)
        last = places_of(staging.planned_ego(staging.start_time)[0])
        if len(points) > 2:
            east, north = points[-1] - points[-3]
            last = np.array([*points[-1], np.arctan2(north, east)])
        onward = staging.street.onward(last, np.arange(2.0, 12.0))[:, :2]
        self.curve = Curve.through(np.vstack([points, onward]), smoothing=1.0)

    @cached_property
    def goal(self) -> float:
        """The metres that count as all of it: what the scenario's own ego would cover in the time allowed."""
        staging = self._staging
        ego, start, end = staging.plan.ego, staging.start_time, staging.end_time
        planned = np.diff(np.interp([start, end], ego.times, ego.travelled))[0]
        return float(min(planned + max(ego.speed_at(end), 0) * (staging.plan.horizon - end), self.length))

    def locate(self, place: Array, near: float) -> tuple[float, float]:
        """The station and the offset to the left."""
        station, offset, _ = self.curve.locate(place, near).tolist()
        return station, offset

    def ahead(self, place: Array, station: float, count: int = ROUTE_POINTS) -> Array:
        """(count, 2) in the axes of an ego at `place`, from `station` on."""
        return relative(place, self.curve.at(station + np.arange(count)))[:, :2]
