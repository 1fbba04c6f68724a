"""What a policy may return, and the controller that follows a trajectory."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from reindrive.driving.records import Action
from reindrive.driving.vehicle import PASSENGER_CAR, Vehicle
from reindrive.ego_vehicle import VehicleSpec
from reindrive_scenarios.road.curve import composed, ground_distances, relative, stacked
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError

WAYPOINT_INTERVAL = 0.5
_PREVIEW = 0.5
"""Seconds ahead at which the controller aims."""
_SHORTEST_LOOK_AHEAD = 2.5
_FORMS = "[steer, pedal], {acceleration, steering}, an (N, 2) trajectory, or {trajectory, dt}"

Controller = Callable[[Vehicle, float], tuple[float, float]]
"""The acceleration and the steering angle to ask for, given the vehicle and the seconds since the action."""


def read_action(given: Any, vehicle: VehicleSpec = PASSENGER_CAR) -> Action:
    """Any accepted form as `{acceleration, steering}` or `{trajectory, dt}`, in plain numbers."""
    if not isinstance(given, Mapping):
        values = _finite(given)
        if values.ndim == 2:
            return read_action({"trajectory": values})
        if values.shape != (2,):
            raise InputError(f"an action is {_FORMS}, not an array of shape {values.shape}")
        steer, pedal = np.clip(values, -1, 1).tolist()
        reach = vehicle.max_acceleration if pedal > 0 else vehicle.max_braking
        return {"acceleration": pedal * reach, "steering": steer * vehicle.max_steering}
    if given.keys() == {"acceleration", "steering"}:
        return {key: _number(given[key], key) for key in ("acceleration", "steering")}
    if given.keys() - {"dt"} != {"trajectory"}:
        raise InputError(f"an action is {_FORMS}, not a dict of {', '.join(map(str, given)) or 'nothing'}")
    points = _finite(given["trajectory"])
    dt = _number(given.get("dt", WAYPOINT_INTERVAL), "dt")
    if points.ndim != 2 or not len(points) or points.shape[1] not in (2, 3):
        raise InputError(f"a trajectory is one or more rows of x and y, not an array of shape {points.shape}")
    if not 0.01 <= dt <= 10:
        raise InputError(f"a trajectory's dt must be 0.01 to 10 seconds, not {dt:g}")
    return {"trajectory": points[:, :2].tolist(), "dt": dt}


def controller_for(action: Action, vehicle: Vehicle) -> Controller:
    if "trajectory" in action:
        return _TrajectoryFollower(np.array(action["trajectory"]), action["dt"], vehicle)
    return lambda _vehicle, _elapsed: (action["acceleration"], action["steering"])


def steering_along(path: Array, speed: float, wheelbase: float) -> float:
    """Pure pursuit of a path that is given in the ego's axes and starts abreast of it. It is exact on a circle."""
    along = ground_distances(path)
    reach = max(_PREVIEW * speed, _SHORTEST_LOOK_AHEAD)
    x, y = (float(np.interp(reach, along, column)) for column in path[:, :2].T)
    return math.atan2(2 * wheelbase * y, max(x * x + y * y + wheelbase * x, 1e-9))


class _TrajectoryFollower:
    """Holds a trajectory still in the world while the ego follows it. Past its end it goes on as it ended."""

    def __init__(self, points: Array, dt: float, vehicle: Vehicle) -> None:
        # The ego does not reverse, so waypoints that start behind it mean standing still.
        points = np.vstack([[0.0, 0.0], points * np.maximum.accumulate(points[:, :1] > 0)])
        extra = math.ceil(2 / dt)
        points = np.vstack([points, points[-1] + np.arange(1, extra + 1)[:, None] * (points[-1] - points[-2])])
        self._path = composed(vehicle.pose2d, stacked(*points.T, 0))
        self._along = ground_distances(points)
        self._times = dt * np.arange(len(points))
        self._odometer = vehicle.odometer

    def __call__(self, vehicle: Vehicle, elapsed: float) -> tuple[float, float]:
        driven = vehicle.odometer - self._odometer
        speed = vehicle.speed
        aim = int(np.searchsorted(self._times, elapsed + _PREVIEW - 1e-6))
        distance = float(self._along[aim] - driven)
        time = float(self._times[aim] - elapsed)
        if distance >= speed * time / 2:
            acceleration = 2 * (distance - speed * time) / time**2
        else:  # It has to come to rest before then.
            acceleration = -(speed**2) / (2 * max(distance, 1e-6))
        if self._along[-1] - driven < 1.0:  # So short a path has no direction to speak of.
            return acceleration, vehicle.steering
        abreast = [np.interp(driven, self._along, column) for column in self._path.T]
        ahead = relative(vehicle.pose2d, np.vstack([abreast, self._path[self._along > driven]]))
        return acceleration, steering_along(ahead, speed, vehicle.wheelbase)


def _finite(given: Any) -> Array:
    try:
        values = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"an action is {_FORMS}, not a {type(given).__name__}") from None
    if not (np.abs(values) < 1e9).all():
        raise InputError("an action holds a number that is not finite, or absurdly large")
    return values


def _number(given: Any, name: str) -> float:
    values = _finite(given)
    if values.size != 1:
        raise InputError(f"an action's {name} is one number, not an array of shape {values.shape}")
    return float(values.item())
