"""Poses and boxes in CARLA's frame: x forward, y right, z up; metres and degrees."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple


class Vec(NamedTuple):
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0

    def plus(self, other: Vec, scale: float = 1.0) -> Vec:
        return Vec(self.x + scale * other.x, self.y + scale * other.y, self.z + scale * other.z)

    def times(self, scale: float) -> Vec:
        return Vec(self.x * scale, self.y * scale, self.z * scale)

    def dot(self, other: Vec) -> float:
        return self.x * other.x + self.y * other.y + self.z * other.z


class Rot(NamedTuple):
    pitch: float = 0.0
    yaw: float = 0.0
    roll: float = 0.0

    def axes(self) -> tuple[Vec, Vec, Vec]:
        """The forward, right and up unit vectors."""
        cp, cy, cr = (math.cos(math.radians(angle)) for angle in self)
        sp, sy, sr = (math.sin(math.radians(angle)) for angle in self)
        forward = Vec(cp * cy, cp * sy, sp)
        level_right, level_up = Vec(-sy, cy, 0.0), Vec(-sp * cy, -sp * sy, cp)
        right = level_right.times(cr).plus(level_up, -sr)
        return forward, right, level_up.times(cr).plus(level_right, sr)

    def rotate(self, v: Vec) -> Vec:
        forward, right, up = self.axes()
        return forward.times(v.x).plus(right, v.y).plus(up, v.z)

    def unrotate(self, v: Vec) -> Vec:
        return Vec(*(axis.dot(v) for axis in self.axes()))


class Pose(NamedTuple):
    """Field order is the wire order, so msgpack packs a Pose as it is."""

    location: Vec = Vec()
    rotation: Rot = Rot()

    @classmethod
    def parse(cls, wire: Sequence[Sequence[float]]) -> Pose:
        return cls(Vec(*wire[0]), Rot(*wire[1]))

    def apply(self, point: Vec) -> Vec:
        return self.location.plus(self.rotation.rotate(point))

    def compose(self, child: Pose) -> Pose:
        forward, right, up = (self.rotation.rotate(axis) for axis in child.rotation.axes())
        pitch = math.atan2(forward.z, math.hypot(forward.x, forward.y))
        yaw, roll = math.atan2(forward.y, forward.x), math.atan2(-right.z, up.z)
        return Pose(self.apply(child.location), Rot(*map(math.degrees, (pitch, yaw, roll))))


class Box(NamedTuple):
    """Centre relative to the actor's origin, and half sizes."""

    centre: Vec = Vec()
    extent: Vec = Vec()


def overlap(pose_a: Pose, a: Box, pose_b: Pose, b: Box) -> bool:
    """Separating-axis test over face normals: exact for upright boxes."""
    reach = math.hypot(*a.extent) + math.hypot(*a.centre)
    reach += math.hypot(*b.extent) + math.hypot(*b.centre)
    if math.dist(pose_a.location, pose_b.location) > reach:
        return False
    gap = pose_b.apply(b.centre).plus(pose_a.apply(a.centre), -1.0)
    axes = pose_a.rotation.axes() + pose_b.rotation.axes()
    half_edges = [axis.times(half) for axis, half in zip(axes, (*a.extent, *b.extent), strict=True)]
    return all(abs(gap.dot(n)) < sum(abs(edge.dot(n)) for edge in half_edges) for n in axes)
