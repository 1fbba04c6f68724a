"""What raw drives and the tracking benchmark share: OXTS poses, and scans and labels as the Velodyne recorded them."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reindrive_scene.geometry import Array, Pose, pose, transform_points
from reindrive_scene.logs.kitti.rig import read_velodyne
from reindrive_scene.logs.log import Box, Scan
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError, suggestion

EARTH_RADIUS = 6378137.0
USUAL_SWEEP_SECONDS = 0.1036
OXTS_FIELDS = 30
KINDS = {
    "car": Kind.CAR,
    "van": Kind.VAN,
    "truck": Kind.TRUCK,
    "tram": Kind.BUS,
    "cyclist": Kind.CYCLIST,
    "pedestrian": Kind.PEDESTRIAN,
    "person": Kind.PEDESTRIAN,
    "person (sitting)": Kind.PEDESTRIAN,
    "person_sitting": Kind.PEDESTRIAN,
    "sitter": Kind.PEDESTRIAN,
    "misc": Kind.OBSTACLE,
}


@dataclass(frozen=True)
class Fix:
    """One OXTS record. The velocities are in ego axes."""

    world_from_ego: Pose
    velocity: Array
    angular_velocity: Array

    @classmethod
    def of(cls, record: Array, first_record: Array, where: str) -> "Fix":
        if max(abs(record[0]), abs(first_record[0])) >= 90:
            raise InputError(f"{where}: the latitude is {max(record[0], first_record[0], key=abs)} degrees")
        scale = EARTH_RADIUS * math.cos(math.radians(first_record[0]))
        x, y = scale * (_mercator(*record[:2]) - _mercator(*first_record[:2]))
        world_from_ego = pose(x, y, record[2] - first_record[2], roll=record[3], pitch=record[4], yaw=record[5])
        east_north_up = record[[7, 6, 10]]
        return cls(world_from_ego, world_from_ego[:3, :3].T @ east_north_up, record[17:20])


@dataclass(frozen=True)
class Turn:
    """One turn of the Velodyne, clockwise from straight behind. It triggers the cameras as it faces forward."""

    ego_from_lidar: Pose
    fix: Fix
    seconds: float = USUAL_SWEEP_SECONDS

    def scan(self, path: Path) -> Scan:
        points, intensity = read_velodyne(path)
        origin = tuple(self.ego_from_lidar[:3, 3])
        return Scan(points=self._deskewed(points).astype(np.float32), origin=origin, intensity=intensity)

    def box(self, label: Box) -> Box:
        """A label in the Velodyne's axes was fitted to the raw scan, so it moves with its points."""
        center = self._deskewed(np.array([label.center]))[0]
        ahead = self.ego_from_lidar[:3, :3] @ (math.cos(label.heading), math.sin(label.heading), 0.0)
        heading = math.atan2(ahead[1], ahead[0])
        return Box(id=label.id, kind=label.kind, center=tuple(center), size=label.size, heading=heading)

    def _deskewed(self, points: Array) -> Array:
        """Velodyne points in the ego's axes at the trigger time."""
        delay = np.arctan2(points[:, 1], points[:, 0]) * (-self.seconds / math.tau)
        in_ego = transform_points(self.ego_from_lidar, points)
        spin = np.cross(self.fix.angular_velocity, np.eye(3))
        return in_ego + delay[:, None] * (self.fix.velocity + in_ego @ spin)


def kind_of(name: str, where: str) -> Kind:
    if name.lower() not in KINDS:
        raise InputError(f"{where}: unknown object type {name!r}. {suggestion(name.lower(), KINDS)}")
    return KINDS[name.lower()]


def _mercator(latitude: float, longitude: float) -> Array:
    return np.array([math.radians(longitude), math.log(math.tan(math.radians(45 + latitude / 2)))])
