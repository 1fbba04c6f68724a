"""Carrying a scenario from the line of its own road onto a line in the scene."""

import math
from dataclasses import dataclass, replace

import numpy as np

from reindrive_scenarios.opendrive import RoadNetwork
from reindrive_scenarios.retarget.rollout import SourceRollout
from reindrive_scenarios.road.curve import Curve, composed, wrapped
from reindrive_scenarios.road.track import Track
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

    def to_scene(self, poses2d: Array) -> Array:
        return _carried(poses2d, self.source, self.target, self.shift)

    def to_scenario(self, poses2d: Array) -> Array:
        return _carried(poses2d, self.target, self.source, -self.shift)

    def track_in_scene(self, track: Track) -> Track:
        poses2d = self.to_scene(track.poses2d)
        poses2d[:, 2] = np.unwrap(poses2d[:, 2])
        return replace(track, poses2d=poses2d)


def _carried(poses2d: Array, source: Curve, target: Curve, shift: float) -> Array:
    located = source.locate(poses2d)
    return target.at(located[..., 0] + shift, located[..., 1], located[..., 2])


def road_line(rollout: SourceRollout, start: float, end: float) -> Curve:
    """The line through the ego at `start` that runs the way its road does, straight across junctions."""
    ego = rollout.ego
    pose2d = ego.pose2d_at(start)
    driven = ego.pose2d_at(np.linspace(start, end, 41))
    length = float(np.diff(np.interp([start, end], ego.times, ego.travelled))[0])
    if rollout.scenario.road is None:
        # The median ignores a lane change or a swerve, which must stay one.
        pose2d[2] = np.median(driven[:, 2]) if np.ptp(driven[:, 2]) < 0.6 else pose2d[2]
        return Curve.line(pose2d)
    behind = _follow(rollout.scenario.road, pose2d + np.array([0, 0, np.pi]), 40.0)
    ahead = _follow(rollout.scenario.road, pose2d, length + 80.0)
    return Curve.through(np.vstack([behind[:0:-1], ahead]), smoothing=_STRIDE).starting_at(pose2d)


def _follow(road: RoadNetwork, pose2d: Array, length: float) -> Array:
    poses2d, point, bend = [pose2d], None, 0.0
    for stride in range(math.ceil(length / _STRIDE)):
        x, y, yaw = poses2d[-1]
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
        poses2d.append(composed(np.array([x, y, yaw + half]), np.array([_STRIDE, 0, half])))
    return np.array(poses2d)
