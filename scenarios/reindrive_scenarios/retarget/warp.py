"""Carrying a scenario from the line of its own road onto a line in the scene."""

import math
from dataclasses import dataclass, replace

import numpy as np

from reindrive_scenarios.opendrive import RoadNetwork
from reindrive_scenarios.retarget.curve import Curve, composed, wrapped
from reindrive_scenarios.retarget.take import Take
from reindrive_scenarios.retarget.track import Track
from reindrive_scene.geometry import Array

_STRIDE = 4.0
_SHARPEST_BEND = 1 / 30
"""Anything sharper is a turn, which belongs to the scenario and is kept."""


@dataclass(frozen=True, eq=False)
class Warp:
    """Keeps distances along the two lines and across them. Between two straight lines it is rigid."""

    source: Curve
    target: Curve
    shift: float = 0.0
    """The target's station at the source's 0."""

    def to_scene(self, places: Array) -> Array:
        return _carried(places, self.source, self.target, self.shift)

    def to_scenario(self, places: Array) -> Array:
        return _carried(places, self.target, self.source, -self.shift)

    def track_in_scene(self, track: Track) -> Track:
        places = self.to_scene(track.places)
        places[:, 2] = np.unwrap(places[:, 2])
        return replace(track, places=places)


def _carried(places: Array, source: Curve, target: Curve, shift: float) -> Array:
    located = source.locate(places)
    return target.at(located[..., 0] + shift, located[..., 1], located[..., 2])


def road_line(take: Take, start: float, end: float) -> Curve:
    """The line through the ego at `start` that runs the way its road does, straight across junctions."""
    ego = take.ego
    place = ego.place_at(start)
    driven = ego.place_at(np.linspace(start, end, 41))
    length = float(np.diff(np.interp([start, end], ego.times, ego.travelled))[0])
    if take.scenario.road is None:
        # The median ignores a lane change or a swerve, which must stay one.
        place[2] = np.median(driven[:, 2]) if np.ptp(driven[:, 2]) < 0.6 else place[2]
        return Curve.line(place)
    behind = _follow(take.scenario.road, place + np.array([0, 0, np.pi]), 40.0)
    ahead = _follow(take.scenario.road, place, length + 80.0)
    return Curve.through(np.vstack([behind[:0:-1], ahead]), smoothing=_STRIDE).starting_at(place)


def _follow(road: RoadNetwork, place: Array, length: float) -> Array:
    places, point, bend = [place], None, 0.0
    for stride in range(math.ceil(length / _STRIDE)):
        x, y, yaw = places[-1]
        point = road.locate(x, y, heading=yaw, near=point)
        if point is not None and point.road.junction is None and abs(point.offset) < 5:
            _, _, heading, curvature = point.road.reference(point.s)
            turn = float(wrapped(2 * (heading - yaw))) / 2
            bend = curvature / max(1 - curvature * point.t, 0.1) * math.copysign(1, math.cos(heading - yaw))
            if abs(bend) > _SHARPEST_BEND or abs(turn) > (0.15 if stride else 0.6):
                turn = bend = 0.0
            yaw += turn
        else:
            bend = 0.0
        half = bend * _STRIDE / 2
        places.append(composed(np.array([x, y, yaw + half]), np.array([_STRIDE, 0, half])))
    return np.array(places)
