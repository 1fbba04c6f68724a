"""The ego's motion: a kinematic bicycle with the limits of a passenger car on a dry road."""

import math
from dataclasses import dataclass, replace

import numpy as np

from reindrive_scene.geometry import Array

MAX_ACCELERATION, MAX_BRAKING = 4.0, 9.0
MAX_JERK = 45.0
"""Full braking builds up in 0.2 s."""
MAX_STEERING, MAX_STEERING_RATE = 0.6, 0.8
MAX_SPEED = 100.0
GRIP = 9.0
"""The most lateral acceleration that the tyres give. Asked for more, the car runs wide."""
WHEELBASE_SHARE = 0.6
_SUBSTEP = 0.01


@dataclass(frozen=True, kw_only=True)
class Vehicle:
    """Its position is its box's centre, midway between the axles. It does not reverse."""

    wheelbase: float
    x: float = 0.0
    y: float = 0.0
    yaw: float = 0.0
    speed: float = 0.0
    acceleration: float = 0.0
    steering: float = 0.0
    """The front wheels' angle; positive is left."""
    odometer: float = 0.0

    @property
    def pose2d(self) -> Array:
        return np.array([self.x, self.y, self.yaw])

    @property
    def yaw_rate(self) -> float:
        return self.speed * _bend(self.steering, self.speed, self.wheelbase)[0]

    @property
    def velocity(self) -> Array:
        course = self.yaw + _bend(self.steering, self.speed, self.wheelbase)[1]
        return self.speed * np.array([math.cos(course), math.sin(course)])

    def driven(self, acceleration: float, steering: float, dt: float) -> "Vehicle":
        """After `dt` seconds of asking for an acceleration and a steering angle."""
        wanted = _clipped(acceleration, -MAX_BRAKING, MAX_ACCELERATION)
        aim = _clipped(steering, -MAX_STEERING, MAX_STEERING)
        count = math.ceil(dt / _SUBSTEP - 1e-9)
        step = dt / count
        x, y, yaw, speed, odometer = self.x, self.y, self.yaw, self.speed, self.odometer
        push, wheel = self.acceleration, self.steering
        for _ in range(count):
            next_push = _clipped(wanted, push - MAX_JERK * step, push + MAX_JERK * step)
            next_wheel = _clipped(aim, wheel - MAX_STEERING_RATE * step, wheel + MAX_STEERING_RATE * step)
            next_speed = _clipped(speed + (push + next_push) / 2 * step, 0.0, MAX_SPEED)
            distance = (speed + next_speed) / 2 * step
            curvature, slip = _bend((wheel + next_wheel) / 2, speed, self.wheelbase)
            course = yaw + slip + curvature * distance / 2
            x, y = x + distance * math.cos(course), y + distance * math.sin(course)
            yaw, odometer = yaw + curvature * distance, odometer + distance
            speed, wheel = next_speed, next_wheel
            push = next_push if speed > 0 else max(next_push, 0.0)
        return replace(self, x=x, y=y, yaw=yaw, speed=speed, acceleration=push, steering=wheel, odometer=odometer)


def _bend(steering: float, speed: float, wheelbase: float) -> tuple[float, float]:
    """The curvature of the centre's path, and the angle between that path and the heading."""
    curvature = math.sin(math.atan(math.tan(steering) / 2)) * 2 / wheelbase
    limit = GRIP / max(speed * speed, 1e-9)
    curvature = _clipped(curvature, -limit, limit)
    return curvature, math.asin(curvature * wheelbase / 2)


def _clipped(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
