"""Scans in PCD and PLY files, for a user's own log."""

import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scene.geometry import Array, checked_pose, transform_points
from reindrive_scene.logs.files import read_bytes
from reindrive_scene.logs.log import Scan
from reindrive_scene.support.errors import InputError, require_extra

INTENSITY_FIELDS = ("reflectivity", "intensity", "scalar_intensity")


def read_scan(path: str | os.PathLike[str], ego_from_lidar: ArrayLike) -> Scan:
    """A PCD or PLY file of points in the LiDAR's own axes."""
    path, mount = Path(path), checked_pose(ego_from_lidar, "ego_from_lidar")
    if (kind := path.suffix.lower().lstrip(".")) not in ("pcd", "ply"):
        raise InputError(f"{path}: is not a .pcd or .ply file")
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    require_extra("scans", "open3d")
    try:
        import open3d
    except (ImportError, OSError) as error:
        raise InputError(f"Open3D cannot be loaded: {error}. On Debian it needs libgl1 and libusb-1.0-0") from None
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        fields = {
            name.lower(): values.numpy() for name, values in open3d.t.io.read_point_cloud(path, kind).point.items()
        }
    if not len(fields.get("positions", ())) or not _holds(read_bytes(path), fields):
        raise InputError(f"{path}: is empty, truncated or not a {kind.upper()} file with x, y and z")
    intensity = next((unit_intensity(fields[name].ravel()) for name in INTENSITY_FIELDS if name in fields), None)
    points = transform_points(mount, fields["positions"]).astype(np.float32)
    return Scan(points=points, origin=tuple(mount[:3, 3]), intensity=intensity)


def _holds(data: bytes, fields: dict[str, Array]) -> bool:
    """Whether the file is long enough for these. Open3D makes up the points that were cut off."""
    end = re.search(rb"^(DATA|end_header).*\n", data, re.MULTILINE)
    if end is None or b"binary_compressed" in end[0]:
        return end is not None
    if re.search(rb"^(DATA|format) ascii", data[: end.end()], re.MULTILINE):
        lines, count = [line for line in data[end.end() :].splitlines() if line.strip()], len(fields["positions"])
        return len(lines) >= count and len(lines[count - 1].split()) == len(lines[0].split())
    return len(data) - end.end() >= sum(values.nbytes for values in fields.values())


def unit_intensity(values: Array) -> Array:
    """From 0 to 1, whether the sensor counts to 1, to 255 or to 65535."""
    values = np.nan_to_num(values.astype(np.float32), posinf=0)
    most = values.max(initial=0)
    return np.clip(values / np.float32(1 if most <= 1 else 255 if most <= 255 else 65535), 0, 1)
