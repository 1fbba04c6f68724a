"""What both of Waymo's formats hold, and its conversion to our conventions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reindrive_scene.camera import MOUNT_FROM_OPTICAL, Camera
from reindrive_scene.geometry import Array, Pose, Size, checked_pose, pose_after
from reindrive_scene.logs.image_files import check_image
from reindrive_scene.logs.kinds import vehicle_kind
from reindrive_scene.logs.log import Box, Image, Log, RollingShutter, Scan
from reindrive_scene.logs.waymo.lidar import WaymoLidar
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError

CAMERA_NAMES = {1: "front", 2: "front_left", 3: "front_right", 4: "side_left", 5: "side_right"}
VEHICLE, PEDESTRIAN, SIGN, CYCLIST = 1, 2, 3, 4
LEFT_TO_RIGHT, GLOBAL_SHUTTER = 2, 5
_READOUT_DIRECTIONS = {1: (0, 1), LEFT_TO_RIGHT: (1, 0), 3: (0, -1), 4: (-1, 0)}
HALF_SWEEP = 0.05
"""A frame's timestamp is the start of the sweep, and its pose and boxes hold in the middle."""
SYNTHETIC_PREFIX = "synthetic-street-"
SYNTHETIC_TERMS = "Synthetic data made by ReinDriveGen. Apache-2.0."
WAYMO_TERMS = "Made using the Waymo Open Dataset, provided by Waymo LLC. Non-commercial use only: waymo.com/open/terms."


def transform(values: Sequence[float] | None, where: str) -> Pose:
    if values is None or len(values) != 16:
        raise InputError(f"{where}: is missing, or is not a matrix of 16 numbers")
    return checked_pose(np.array(values, dtype=np.float64).reshape(4, 4), where)


@dataclass(frozen=True, kw_only=True)
class RawImage:
    camera: int
    data: bytes
    world_from_ego: Sequence[float] | None
    velocity: Sequence[float]
    """In the world's axes."""
    angular_velocity: Sequence[float]
    """In the ego's axes."""
    pose_time: float
    exposure: float
    trigger_time: float
    readout_done_time: float


@dataclass(frozen=True, kw_only=True)
class RawLabel:
    id: str
    type: int
    center: tuple[float, float, float]
    size: Size
    heading: float


class WaymoSegment(Log):
    """The ego is a Chrysler Pacifica, with its origin on the ground below the rear axle."""

    ego_size = (5.18, 2.02, 1.78)
    ego_center = (1.46, 0.0)
    sees_own_body = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.terms = SYNTHETIC_TERMS if name.startswith(SYNTHETIC_PREFIX) else WAYMO_TERMS
        self._cameras: dict[int, tuple[Camera, int]] = {}
        self._lidars: dict[int, WaymoLidar] = {}

    def _add_camera(
        self,
        number: int,
        intrinsic: Sequence[float],
        extrinsic: Sequence[float] | None,
        size: tuple[int, int],
        readout_direction: int,
        where: str,
    ) -> None:
        name = CAMERA_NAMES.get(number, f"camera_{number}")
        if len(intrinsic) != 9:
            raise InputError(f"{where}: the calibration of camera {name!r} has {len(intrinsic)} intrinsics, not 9")
        fx, fy, cx, cy, *distortion = intrinsic
        try:
            # Waymo's cameras look along x, and count pixels from the first one's corner.
            camera = Camera(
                name=name,
                width=size[0],
                height=size[1],
                fx=fx,
                fy=fy,
                cx=cx - 0.5,
                cy=cy - 0.5,
                ego_from_camera=transform(extrinsic, f"camera {name!r}, extrinsic") @ MOUNT_FROM_OPTICAL,
                distortion=tuple(distortion),
            )
        except InputError as error:
            raise InputError(f"{where}: calibration of {error}") from None
        self._cameras[number] = camera, readout_direction
        self.cameras = tuple(self._cameras[each][0] for each in sorted(self._cameras))

    def _add_lidar(
        self,
        number: int,
        extrinsic: Sequence[float] | None,
        inclinations: Sequence[float],
        limits: tuple[float, float],
        where: str,
    ) -> None:
        ego_from_lidar = transform(extrinsic, f"{where}: calibration of LiDAR {number}, extrinsic")
        self._lidars[number] = WaymoLidar(ego_from_lidar, np.array(inclinations, dtype=np.float64), limits)

    def _scan(
        self, number: int, returns: Sequence[Array], pixel_poses: Array | None, world_from_ego: Pose, where: str
    ) -> Scan:
        if number not in self._lidars:
            raise InputError(f"{where}: LiDAR {number} has a range image but no calibration")
        return self._lidars[number].scan(returns, pixel_poses, world_from_ego, f"{where}, LiDAR {number}")

    def _images(self, images: Iterable[RawImage], wanted: Iterable[str] | None, where: str) -> dict[str, Image]:
        converted = {}
        for raw in sorted(images, key=lambda raw: raw.camera):
            name = CAMERA_NAMES.get(raw.camera, f"camera_{raw.camera}")
            if raw.data and (wanted is None or name in wanted):
                if raw.camera not in self._cameras:
                    raise InputError(f"{where}: camera {name!r} has an image but no calibration")
                converted[name] = _image(raw, *self._cameras[raw.camera], f"{where}, camera {name!r}")
        return converted


def _image(raw: RawImage, camera: Camera, readout_direction: int, where: str) -> Image:
    check_image(raw.data, camera, where)
    if not raw.world_from_ego:
        return Image(data=raw.data)
    world_from_ego = transform(raw.world_from_ego, f"{where}, pose")
    velocity, spin = world_from_ego[:3, :3].T @ raw.velocity, np.array(raw.angular_velocity)
    time, shutter = raw.pose_time, None
    if raw.pose_time and raw.trigger_time and raw.readout_done_time:
        time = (raw.trigger_time + raw.readout_done_time) / 2
        if readout_direction in _READOUT_DIRECTIONS:
            readout = raw.readout_done_time - raw.trigger_time - raw.exposure
            across, down = _READOUT_DIRECTIONS[readout_direction]
            delay = (across * readout, down * readout)
            shutter = RollingShutter(delay=delay, velocity=tuple(velocity), angular_velocity=tuple(spin))
    world_from_camera = pose_after(world_from_ego, velocity, spin, time - raw.pose_time) @ camera.ego_from_camera
    return Image(data=raw.data, world_from_camera=world_from_camera, time=time or None, shutter=shutter)


def boxes(labels: Iterable[RawLabel], kinds: dict[str, Kind]) -> Iterator[Box]:
    """Signs are part of the street. `kinds` remembers each track's kind, so that it does not flicker with its size."""
    for label in sorted(labels, key=lambda label: label.id):
        if label.type != SIGN and min(label.size) > 0:
            known = {VEHICLE: vehicle_kind(label.size), PEDESTRIAN: Kind.PEDESTRIAN, CYCLIST: Kind.CYCLIST}
            kind = kinds.setdefault(label.id, known.get(label.type, Kind.OBSTACLE))
            yield Box(id=label.id, kind=kind, center=label.center, size=label.size, heading=label.heading)


def matrix(values: Array, shape: Sequence[int], where: str) -> Array:
    if len(shape) != 3 or min(shape) < 1 or len(values) != shape[0] * shape[1] * shape[2]:
        raise InputError(f"{where}: is corrupt: a range image of shape {list(shape)} holds {len(values)} numbers")
    return values.reshape(shape)
