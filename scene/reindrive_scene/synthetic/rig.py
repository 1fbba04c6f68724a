"""The synthetic ego's sensors. Its origin is the centre of its box's bottom face."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, pose
from reindrive_scene.logs.waymo.lidar import beam_directions, even_inclinations
from reindrive_scene.support.errors import InputError, suggestion

EGO_SIZE = (4.8, 1.9, 1.6)
CAMERA_YAWS = {"front": 0, "front_left": 50, "front_right": -50, "side_left": 100, "side_right": -100}
CAMERA_FOV = math.radians(64)
DISTORTION = (0.04, -0.12, 0.001, -0.0007, 0.0)
SWEEP_SECONDS = 0.1
READOUT_SECONDS = 0.044


def street_camera(name: str, size: tuple[int, int], *, distorted: bool, low: bool) -> Camera:
    """On the roof or, if `low`, on the windscreen, from where it sees the bonnet."""
    if name not in CAMERA_YAWS:
        raise InputError(f"the synthetic street has no camera {name!r}. {suggestion(name, CAMERA_YAWS)}")
    yaw = math.radians(CAMERA_YAWS[name])
    x, z, pitch = (0.85, 1.33, 0.1) if low else (0.3, 1.85, 0.0)
    mount = pose(x + 0.15 * math.cos(yaw), 0.15 * math.sin(yaw), z, yaw=yaw, pitch=pitch)
    camera = Camera.pinhole(name, *size, fov=CAMERA_FOV, mount=mount)
    return replace(camera, distortion=DISTORTION) if distorted else camera


def trigger_delay(camera: Camera) -> float:
    """Seconds after the middle of the sweep at which the roof LiDAR faces the same way as this camera."""
    return -CAMERA_YAWS[camera.name] / 360 * SWEEP_SECONDS


@dataclass(frozen=True, eq=False)
class StreetLidar:
    ego_from_lidar: Pose
    inclinations: Array
    columns: int
    max_range: float
    sweep_seconds: float
    """0 for a sensor that takes all its columns at once."""

    @cached_property
    def directions(self) -> Array:
        return beam_directions(self.inclinations, self.columns, self.ego_from_lidar).astype(np.float32)

    @property
    def delays(self) -> Array:
        """Each column's time, from the middle of the sweep."""
        return ((np.arange(self.columns) + 0.5) / self.columns - 0.5) * self.sweep_seconds


def roof_lidar(beams: int, columns: int, fov: tuple[float, float]) -> StreetLidar:
    """Turned and slightly tilted, as real ones are, with its beams closest together towards the top."""
    share = np.linspace(0, 1, beams)
    inclinations = fov[0] + (fov[1] - fov[0]) * (1.3 * share - 0.3 * share**2)
    mount = pose(0.0, 0.0, 2.15, yaw=2.58, pitch=0.004, roll=-0.003)
    return StreetLidar(mount, inclinations, columns, 75.0, SWEEP_SECONDS)


def near_lidars(beams: int, columns: int) -> list[StreetLidar]:
    """At the front, on the left, on the right and at the rear."""
    inclinations = even_inclinations(-math.pi / 2, math.pi / 6, beams)
    places = ((2.5, 0.0, 0.7, 0.0), (1.7, 1.02, 1.0, 1.57), (1.7, -1.02, 1.0, -1.57), (-2.5, 0.0, 0.5, 3.14))
    return [
        StreetLidar(pose(x, y, z, yaw=yaw, pitch=0.01), inclinations, columns, 20.0, 0.0) for x, y, z, yaw in places
    ]
