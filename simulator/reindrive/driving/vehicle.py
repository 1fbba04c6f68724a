"""The ego's motion: a kinematic bicycle within the limits of a `VehicleSpec`."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reindrive.ego_vehicle import VehicleSpec
from reindrive_scene.geometry import Array

PASSENGER_CAR = VehicleSpec()
MAX_SPEED = 100.0
GENTLE_ACCELERATION = 1.5
DRY_GRIP = 9.0
"""The most lateral acceleration that the tyres give if no friction is set. Asked for more, the car runs wide."""
WHEELBASE_SHARE = 0.6
_GRAVITY = 9.81
_SUBSTEP = 0.01


class _Command(NamedTuple):
    due: float
    """Seconds until it takes effect."""
    acceleration: float
    steering: float


@dataclass(frozen=True, kw_only=True)
class Vehicle:
    """Its position is its box's centre, midway between the axles. It does not reverse."""

    wheelbase: float
    spec: VehicleSpec = PASSENGER_CAR
    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0
    speed: float = 0.0
    acceleration: float = 0.0
    steering: float = 0.0
    """The front wheels' angle; positive is left."""
    odometer: float = 0.0
    commands: tuple[_Command, ...] = ()
    """The one in force, and those that the latency still holds back."""

    @property
    def pose2d(self) -> Array:
        return np.array([self.x, self.y, self.yaw])

    @property
    def yaw_rate(self) -> float:
        return self.speed * self._curvature(self.steering, self.speed)

    @property
    def velocity(self) -> Array:
        course = self.yaw + self._slip(self._curvature(self.steering, self.speed))
        return self.speed * np.array([math.cos(course), math.sin(course)])

    def driven(self, acceleration: float, steering: float, dt: float) -> "Vehicle":
        """After `dt` seconds of asking for an acceleration and a steering angle."""
        spec = self.spec
        asked = _Command(
            spec.latency,
            _clipped(acceleration, -spec.max_braking, spec.max_acceleration),
            _clipped(steering, -spec.max_steering, spec.max_steering),
        )
        commands = [*(self.commands or [_Command(0.0, self.acceleration, self.steering)]), asked]
        count = math.ceil(dt / _SUBSTEP - 1e-9)
        step = dt / count
        most_push = spec.max_braking / max(spec.brake_build_up, 1e-9) * step
        most_turn = spec.max_steering_rate * step
        x, y, yaw, odometer = self.x, self.y, self.yaw, self.odometer
        speed, push, wheel = self.speed, self.acceleration, self.steering
        for number in range(count):
            while len(commands) > 1 and commands[1].due < (number + 0.5) * step:
                del commands[0]
            next_wheel = _clipped(commands[0].steering, wheel - most_turn, wheel + most_turn)
            curvature = self._curvature((wheel + next_wheel) / 2, speed)
            traction = self._traction(curvature * speed * speed)
            next_push = _clipped(commands[0].acceleration, push - most_push, push + most_push)
            next_push = _clipped(next_push, -traction, traction)
            next_speed = _clipped(speed + (push + next_push) / 2 * step, 0.0, MAX_SPEED)

            distance = (speed + next_speed) / 2 * step
            course = yaw + self._slip(curvature) + curvature * distance / 2
            x += distance * math.cos(course)
            y += distance * math.sin(course)
            yaw += curvature * distance
            odometer += distance
            speed, wheel = next_speed, next_wheel
            push = next_push if speed > 0 else max(next_push, 0.0)
        waiting = tuple(command._replace(due=command.due - dt) for command in commands)
        return replace(
            self, x=x, y=y, yaw=yaw, speed=speed, acceleration=push, steering=wheel, odometer=odometer, commands=waiting
        )

    def _curvature(self, steering: float, speed: float) -> float:
        """Of the centre's path."""
        curvature = math.sin(math.atan(math.tan(steering) / 2)) * 2 / self.wheelbase
        grip = DRY_GRIP if self.spec.friction is None else self.spec.friction * _GRAVITY
        limit = grip / max(speed * speed, 1e-9)
        return _clipped(curvature, -limit, limit)

    def _slip(self, curvature: float) -> float:
        """The angle between that path and the heading."""
        return math.asin(curvature * self.wheelbase / 2)

    def _traction(self, lateral_acceleration: float) -> float:
        """What cornering leaves of the friction circle for braking. As with ABS, steering comes first."""
        if self.spec.friction is None:
            return math.inf
        return math.sqrt(max((self.spec.friction * _GRAVITY) ** 2 - lateral_acceleration**2, 0.0))


def _clipped(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
