"""The other road users as the route sees them: who is still a threat to the ego, and who is in its way.

The route is straightened for this, so that a bend hides no threat.
"""

from dataclasses import dataclass

import numpy as np

from reindrive.driving.contact import LONGEST_TTC, Moment
from reindrive.driving.route import EgoRoute
from reindrive_scenarios.road.boxes import time_to_collision
from reindrive_scenarios.road.curve import stacked
from reindrive_scene.geometry import Array, Size

_BRAKING_FORESEEN = 2.0
"""Seconds for which an actor that is braking is expected to go on doing so."""
_NOT_CLOSING = 0.05
_FOLLOWING_DISTANCE, _FOLLOWING_TIME = 15.0, 2.0
"""Metres, plus seconds at the test's speed, within which someone ahead is a reason to go slowly."""
_BERTH = 1.5
"""Metres beside the ego's path within which someone who moves across it, or is on foot, is such a reason too."""
_MOVING = 0.3
_PERSON_LENGTH = 1.5


@dataclass(frozen=True, eq=False, kw_only=True)
class RouteView:
    """One row for each of a moment's actors. x runs along the route from the ego, and y to the route's left."""

    poses2d: Array
    velocities: Array
    half_extents: Array
    """(N, 2): how far each box reaches along x and y."""

    @staticmethod
    def of(route: EgoRoute, moment: Moment) -> "RouteView":
        others = moment.others
        assert others is not None
        poses2d = route.curve.locate(others.poses2d) - (moment.station, 0, 0)
        turn = poses2d[:, 2] - others.poses2d[:, 2]
        east, north = others.velocities.T
        cos, sin = np.abs(np.cos(poses2d[:, 2])), np.abs(np.sin(poses2d[:, 2]))
        length, width = others.sizes[:, 0], others.sizes[:, 1]
        return RouteView(
            poses2d=poses2d,
            velocities=stacked(np.cos(turn) * east - np.sin(turn) * north, np.sin(turn) * east + np.cos(turn) * north),
            half_extents=stacked(cos * length + sin * width, sin * length + cos * width) / 2,
        )


def threats(route: EgoRoute, moment: Moment, ego_size: Size, among: Array) -> dict[str, float]:
    """Seconds until each of those that would meet an ego that kept its speed and its offset, soonest first."""
    others = moment.others
    assert others is not None
    if not among.any():
        return {}
    view = RouteView.of(route, moment)
    speeds = np.hypot(*view.velocities.T)
    slowed = np.clip(1 + others.accelerations * _BRAKING_FORESEEN / np.maximum(speeds, 1e-6), 0, 1)
    ego = np.array([0.0, moment.offset, 0.0])
    velocity = np.array([moment.vehicle.speed, 0.0])
    seconds = np.full(len(speeds), np.inf)
    for foreseen in (view.velocities, view.velocities * slowed[:, None]):
        found = time_to_collision(ego, velocity, ego_size, view.poses2d, foreseen, others.sizes)
        is_closing = np.hypot(*(foreseen - velocity).T) > _NOT_CLOSING
        seconds = np.minimum(seconds, np.where(is_closing, found, np.inf))
    counted = among & others.level & (view.poses2d[:, 0] > -ego_size[0] / 2) & (seconds <= LONGEST_TTC)
    return {others.ids[row]: float(seconds[row]) for row in np.argsort(seconds) if counted[row]}


def is_held_up(route: EgoRoute, moment: Moment, ego_size: Size, usual_speed: float) -> bool:
    """Whether someone ahead gives the ego a reason to go slowly."""
    others = moment.others
    if others is None or not others.ids:
        return False
    view = RouteView.of(route, moment)
    ahead = view.poses2d[:, 0] - view.half_extents[:, 0] - ego_size[0] / 2
    beside = np.abs(view.poses2d[:, 1] - moment.offset) - view.half_extents[:, 1] - ego_size[1] / 2
    needs_berth = (np.abs(view.velocities[:, 1]) > _MOVING) | (others.sizes[:, 0] < _PERSON_LENGTH)
    is_near = (view.poses2d[:, 0] > 0) & (ahead < _FOLLOWING_DISTANCE + _FOLLOWING_TIME * usual_speed)
    # A route ends short of a parked car that blocks it, so that one holds nobody up.
    is_on_route = (ahead < route.length - moment.station) | (np.hypot(*view.velocities.T) > _MOVING)
    return bool((others.level & is_near & is_on_route & (beside < np.where(needs_berth, _BERTH, 0.0))).any())
