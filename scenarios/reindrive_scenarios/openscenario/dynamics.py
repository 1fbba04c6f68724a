"""The shapes of transitions, and the limits that actions move within."""

import math
from collections.abc import Callable
from typing import NamedTuple

from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.scenario import Entity


class Shape(NamedTuple):
    """A transition from 0 to 1 as its argument goes from 0 to 1."""

    value: Callable[[float], float]
    slope: Callable[[float], float]
    peak_slope: float
    peak_bend: float
    """The largest second derivative. A linear shape has none, and borrows the cubic's."""


STEP = Shape(lambda _: 1.0, lambda _: 0.0, 0.0, 0.0)
SHAPES = {
    "step": STEP,
    "linear": Shape(lambda u: u, lambda _: 1.0, 1.0, 6.0),
    "cubic": Shape(lambda u: u * u * (3 - 2 * u), lambda u: 6 * u * (1 - u), 1.5, 6.0),
    "sinusoidal": Shape(
        lambda u: (1 - math.cos(math.pi * u)) / 2,
        lambda u: math.pi / 2 * math.sin(math.pi * u),
        math.pi / 2,
        math.pi**2 / 2,
    ),
}


class Transition(NamedTuple):
    shape: Shape
    dimension: str
    value: float

    @classmethod
    def read(cls, node: Node) -> "Transition":
        shape = SHAPES[node.choice("dynamicsShape", SHAPES)]
        dimension = node.choice("dynamicsDimension", ("time", "rate", "distance"), "time" if shape is STEP else None)
        # Files give a deceleration's rate with either sign.
        return cls(shape, dimension, abs(node.number("value", 0.0 if shape is STEP else None)))

    def span(self, change: float) -> float:
        """The seconds, or for the distance dimension the metres, that a change takes. A rate is the peak rate."""
        if self.shape is STEP:
            return 0.0
        if self.dimension != "rate":
            return self.value
        if abs(change) < 1e-6:
            return 0.0
        return self.shape.peak_slope * abs(change) / self.value if self.value else math.inf


class Limits(NamedTuple):
    speed: float = math.inf
    acceleration: float = math.inf
    deceleration: float = math.inf
    acceleration_rate: float = math.inf
    deceleration_rate: float = math.inf

    @classmethod
    def read(cls, parent: Node) -> "Limits":
        node = parent.find("DynamicConstraints")
        names = ("maxSpeed", "maxAcceleration", "maxDeceleration", "maxAccelerationRate", "maxDecelerationRate")
        values = [abs(node.number(name, 0.0)) if node else 0.0 for name in names]
        return cls(*(value if 1e-9 < value < 1e9 else math.inf for value in values))

    def within(self, entity: Entity) -> "Limits":
        """These limits, lowered to what the entity can do."""
        return Limits(
            min(self.speed, entity.max_speed),
            min(self.acceleration, entity.max_acceleration),
            min(self.deceleration, entity.max_deceleration),
            min(self.acceleration_rate, entity.max_acceleration_rate),
            min(self.deceleration_rate, entity.max_deceleration_rate),
        )


def clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


def spring(error: float, closing_speed: float, strength: float, dt: float) -> float:
    """The acceleration of a critically damped spring that closes an error, stiffer for a stronger vehicle."""
    stiffness = 0.4 * strength
    if dt:
        stiffness = min(stiffness, 0.1 / dt**2)  # Any stiffer, and steps of this size would overshoot.
    return stiffness * error - 2 * math.sqrt(stiffness) * closing_speed
