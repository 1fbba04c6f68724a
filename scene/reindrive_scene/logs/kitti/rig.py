"""What KITTI's layouts share: the car, its calibration files, and its scans and images."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, checked_pose, invert
from reindrive_scene.logs.files import numbered_files, parse_numbers, read_bytes, read_float_rows, read_text
from reindrive_scene.logs.image_files import image_size, read_image
from reindrive_scene.logs.log import Image, Log
from reindrive_scene.support.errors import InputError


class KittiLog(Log):
    """The ego's axes are the IMU's, unless a layout says otherwise."""

    ego_size = (4.77, 1.82, 1.52)
    ego_center = (1.33, -0.32)
    sees_own_body = False

    def _find_images(self, folders: Mapping[str, Path]) -> None:
        """`folders` are the colour cameras', by name."""
        self._images = {name: files for name, folder in folders.items() if (files := numbered_files(folder, ".png"))}
        if not self._images:
            raise InputError(f"{self.name}: has no colour image in {' or '.join(map(str, folders.values()))}")

    def _image_size(self, name: str) -> tuple[int, int]:
        first = min(self._images[name].values())
        return image_size(read_bytes(first), str(first))

    def _images_of(self, number: int, names: Collection[str] | None) -> dict[str, Image]:
        return {
            camera.name: Image(data=read_image(self._images[camera.name][number], camera))
            for camera in self.cameras
            if (names is None or camera.name in names) and number in self._images[camera.name]
        }


class KittiCalibration:
    """A file whose lines are a key and numbers."""

    def __init__(self, path: Path, source: str) -> None:
        """`source` is the download that holds the file."""
        if not path.exists():
            raise InputError(f"{path}: this calibration file is missing. It comes in KITTI's {source}")
        self._path, self._source = path, source
        self._entries: dict[str, set[str]] = {}
        for words in filter(None, (line.replace(":", " ", 1).split() for line in read_text(path).splitlines())):
            self._entries.setdefault(words[0], set()).add(" ".join(words[1:]))

    def numbers(self, key: str, *shape: int) -> Array:
        if key not in self._entries:
            raise InputError(f"{self._path}: has no {key} line. The whole file comes in KITTI's {self._source}")
        text, *others = self._entries[key]
        if others:
            raise InputError(f"{self._path}: has {key} lines that disagree")
        return parse_numbers(text, math.prod(shape), f"{self._path}, {key}").reshape(shape)

    def transform(self, key: str) -> Pose:
        return checked_pose(self.numbers(key, 3, 4), f"{self._path}, {key}")

    def rotation(self, key: str) -> Pose:
        return checked_pose(np.column_stack([self.numbers(key, 3, 3), np.zeros(3)]), f"{self._path}, {key}")

    def camera(self, name: str, key: str, size: tuple[int, int], ego_from_rectified: Pose) -> Camera:
        """The camera whose projection matrix is `key`. The matrix's last column holds its offset from camera 0."""
        projection = self.numbers(key, 3, 4)
        camera_from_rectified = np.eye(4)
        try:
            camera_from_rectified[:3, 3] = np.linalg.solve(projection[:, :3], projection[:, 3])
            return Camera(
                name=name,
                width=size[0],
                height=size[1],
                fx=float(projection[0, 0]),
                fy=float(projection[1, 1]),
                cx=float(projection[0, 2]),
                cy=float(projection[1, 2]),
                ego_from_camera=ego_from_rectified @ invert(camera_from_rectified),
            )
        except (InputError, np.linalg.LinAlgError) as error:
            raise InputError(f"{self._path}: the calibration of {name} cannot be used: {error}") from None


def read_velodyne(path: Path) -> tuple[Array, Array]:
    """A scan's points and their intensity."""
    rows = read_float_rows(path, 4)
    return rows[:, :3], np.clip(rows[:, 3], 0, 1)
