"""Actors and their kinematics. Nothing here models tyres, suspension or contact forces."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import wire
from .blueprints import Blueprint
from .geometry import Box, Pose, Rot, Vec

FULL_THROTTLE = 4.0  # m/s^2
FULL_BRAKE = 8.0  # m/s^2
GRIP = 9.0  # m/s^2, the limit on lateral acceleration
DRAG = 0.05  # 1/s
FULL_LOCK = math.radians(45.0)
SPEED_LIMIT_KMH = 30.0
GREEN = 2
ACTIVE_WITHIN = 2000.0  # m from the origin


class VehicleControl(NamedTuple):
    throttle: float = 0.0
    steer: float = 0.0
    brake: float = 0.0
    hand_brake: bool = False
    reverse: bool = False
    manual_gear_shift: bool = False
    gear: int = 0


COASTING, ZERO, FORWARD = VehicleControl(), Vec(), Vec(x=1.0)


@dataclass
class Actor:
    id: int
    blueprint: Blueprint
    pose: Pose  # relative to the parent, if there is one
    attributes: list[list[Any]] = field(default_factory=list)  # rows of name, type code, text
    parent: Actor | None = None
    physics: bool = True
    velocity: Vec = ZERO
    angular_velocity: Vec = ZERO  # deg/s
    acceleration: Vec = ZERO

    def __post_init__(self) -> None:
        centre, extent = self.blueprint.box
        turn = self.pose.rotation if self.blueprint.id.startswith("static.prop.") else Rot()
        self.reported_box = [*Box(centre, Vec(*map(abs, turn.rotate(extent)))), turn, self.id]

    @property
    def dormant(self) -> bool:
        return self.parent is None and math.hypot(*self.pose.location) > ACTIVE_WITHIN

    @property
    def world_pose(self) -> Pose:
        return self.parent.world_pose.compose(self.pose) if self.parent else self.pose

    @property
    def solid(self) -> bool:
        return bool(self.blueprint.semantic_tags)

    def number(self, attribute: str) -> float:
        return float(next(text for name, _, text in self.attributes if name == attribute))

    def drive(self, dt: float) -> None:
        """Set the velocities for the coming step."""

    def own_state(self) -> bytes:
        return b""

    def state(self) -> bytes:
        location, rotation = self.world_pose
        motion = (*self.velocity, *self.angular_velocity, *self.acceleration)
        return wire.ACTOR_STATE.pack(self.id, 1 + self.dormant, *location, *rotation, *motion, self.own_state())


@dataclass
class Vehicle(Actor):
    control: VehicleControl = COASTING
    constant_velocity: Vec | None = None  # in the vehicle's frame
    lights: int = 0

    @property
    def wheelbase(self) -> float:
        return 1.2 * self.blueprint.box.extent.x

    def drive(self, dt: float) -> None:
        """A kinematic bicycle whose reference point is midway between the axles."""
        control, rotation = self.control, self.pose.rotation
        speed = math.copysign(math.hypot(*self.velocity), rotation.unrotate(self.velocity).x)
        push = min(max(control.throttle, 0.0), 1.0) * FULL_THROTTLE
        speed += ((-push if control.reverse else push) - DRAG * speed) * dt
        brake = 1.0 if control.hand_brake else min(max(control.brake, 0.0), 1.0)
        speed = math.copysign(max(abs(speed) - brake * FULL_BRAKE * dt, 0.0), speed)
        if self.constant_velocity is not None:
            speed = self.constant_velocity.x
        curvature = math.tan(min(max(control.steer, -1.0), 1.0) * FULL_LOCK) / self.wheelbase
        tightest = GRIP / max(speed * speed, 1e-6)
        slip = math.atan(min(max(curvature, -tightest), tightest) * self.wheelbase / 2)
        heading = math.radians(rotation.yaw) + slip
        self.velocity = Vec(math.cos(heading), math.sin(heading)).times(speed)
        self.angular_velocity = Vec(z=math.degrees(2 * speed * math.sin(slip) / self.wheelbase))

    def own_state(self) -> bytes:
        return wire.VEHICLE_STATE.pack(*self.control, SPEED_LIMIT_KMH, GREEN, False, 0, 0)


@dataclass
class Walker(Actor):
    direction: Vec = FORWARD
    speed: float = 0.0

    def drive(self, dt: float) -> None:
        self.velocity = self.direction._replace(z=0.0).times(self.speed)
        if any(self.velocity):
            yaw = math.degrees(math.atan2(self.velocity.y, self.velocity.x))
            self.pose = self.pose._replace(rotation=Rot(yaw=yaw))

    def own_state(self) -> bytes:
        return wire.WALKER_STATE.pack(*self.direction, self.speed, False)


@dataclass
class TrafficLight(Actor):
    """Starts green and changes only when a client sets it."""

    opendrive_id: str = ""
    junction: int = -1
    colour: int = GREEN

    def own_state(self) -> bytes:
        name = self.opendrive_id.encode()[:31]
        return wire.LIGHT_STATE.pack(name, 10.0, 3.0, 2.0, 0.0, 0, True, self.colour)


@dataclass
class Sensor(Actor):
    next_capture: float = 0.0

    @property
    def stream(self) -> int:
        return wire.EPISODE_STREAM + self.id
