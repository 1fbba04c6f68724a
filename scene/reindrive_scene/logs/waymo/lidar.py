"""Turn range images into points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numba import njit

from reindrive_scene.geometry import Array, Pose, invert
from reindrive_scene.logs.log import Scan
from reindrive_scene.support.errors import InputError


def beam_directions(inclinations: Array, columns: int, ego_from_lidar: Pose) -> Array:
    """(rows, columns, 3) unit vectors in the sensor's axes, from inclinations that run from the bottom up.

    The top row is the highest beam, and the middle column looks along the ego's x however the sensor is turned.
    """
    azimuth = math.pi * (1 - (2 * np.arange(columns) + 1) / columns)
    azimuth -= math.atan2(ego_from_lidar[1, 0], ego_from_lidar[0, 0])
    up = inclinations[::-1, None]
    return np.stack(np.broadcast_arrays(np.cos(up) * np.cos(azimuth), np.cos(up) * np.sin(azimuth), np.sin(up)), -1)


def even_inclinations(lowest: float, highest: float, rows: int) -> Array:
    return lowest + (np.arange(rows) + 0.5) * (highest - lowest) / rows


@dataclass(eq=False)
class WaymoLidar:
    """One LiDAR's calibration."""

    ego_from_lidar: Pose
    inclinations: Array
    """Empty if the beams are spread evenly between the limits."""
    limits: tuple[float, float]
    _directions: Array = field(default_factory=lambda: np.empty((0, 0, 3)))

    def scan(self, returns: Sequence[Array], pixel_poses: Array | None, world_from_ego: Pose, where: str) -> Scan:
        """The points of (rows, columns, channels) range images, in the axes of the frame's pose."""
        shape = returns[0].shape[:2]
        if any(image.ndim != 3 or image.shape[:2] != shape or not image.size for image in returns):
            raise InputError(f"{where}: its range images have the shapes {[image.shape for image in returns]}")
        if pixel_poses is not None and pixel_poses.shape != (*shape, 6):
            raise InputError(f"{where}: the range image is {shape}, but its poses have shape {pixel_poses.shape}")
        if self._directions.shape[:2] != shape:
            self._directions = self._ego_directions(*shape, where=where)
        origin = self.ego_from_lidar[:3, 3].copy()
        poses = np.empty((0, 0, 6), np.float32) if pixel_poses is None else pixel_poses
        points = np.empty((len(returns) * math.prod(shape), 3), np.float32)
        count = 0
        for image in returns:
            ranges, poses = _read_only(image), _read_only(poses)
            count += _decode(ranges, self._directions, origin, poses, invert(world_from_ego), points[count:])
        intensity = None
        if all(image.shape[2] > 1 for image in returns):
            # Retroreflectors reach the thousands. The training toolkits take the tanh too.
            intensity = np.tanh(np.fmax(np.concatenate([image[..., 1][image[..., 0] > 0] for image in returns]), 0))
        return Scan(points=points[:count].copy(), origin=tuple(origin.tolist()), intensity=intensity)

    def _ego_directions(self, rows: int, columns: int, *, where: str) -> Array:
        if len(self.inclinations) not in (0, rows):
            raise InputError(f"{where}: the range image has {rows} rows, but {len(self.inclinations)} are calibrated")
        if not len(self.inclinations) and not self.limits[0] < self.limits[1]:
            raise InputError(f"{where}: its calibration has no beam inclinations")
        inclinations = self.inclinations if len(self.inclinations) else even_inclinations(*self.limits, rows)
        return beam_directions(inclinations, columns, self.ego_from_lidar) @ self.ego_from_lidar[:3, :3].T


def _read_only(array: Array) -> Array:
    """Numba compiles afresh for each mix of writable and read-only arguments."""
    view = np.ascontiguousarray(array, dtype=np.float32).view()
    view.flags.writeable = False
    return view


@njit(cache=True, nogil=True)
def _decode(image: Array, directions: Array, origin: Array, poses: Array, ego_from_world: Array, out: Array) -> int:
    count = 0
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            distance = image[row, column, 0]
            if not distance > 0:
                continue
            x = origin[0] + distance * directions[row, column, 0]
            y = origin[1] + distance * directions[row, column, 1]
            z = origin[2] + distance * directions[row, column, 2]
            # A pose of zeros was not recorded. The frame's own pose is the best that is left.
            if len(poses) and (poses[row, column, 3] or poses[row, column, 4] or poses[row, column, 5]):
                sine, cosine = math.sin(poses[row, column, 0]), math.cos(poses[row, column, 0])
                y, z = cosine * y - sine * z, sine * y + cosine * z
                sine, cosine = math.sin(poses[row, column, 1]), math.cos(poses[row, column, 1])
                z, x = cosine * z - sine * x, sine * z + cosine * x
                sine, cosine = math.sin(poses[row, column, 2]), math.cos(poses[row, column, 2])
                x, y = cosine * x - sine * y, sine * x + cosine * y
                x, y, z = x + poses[row, column, 3], y + poses[row, column, 4], z + poses[row, column, 5]
                for k in range(3):
                    along = ego_from_world[k, 0] * x + ego_from_world[k, 1] * y + ego_from_world[k, 2] * z
                    out[count, k] = along + ego_from_world[k, 3]
            else:
                out[count, 0], out[count, 1], out[count, 2] = x, y, z
            count += 1
    return count
