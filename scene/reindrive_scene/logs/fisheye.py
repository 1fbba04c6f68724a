"""Fisheye images are turned into pinhole ones where they enter, so that nothing later knows another lens."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeAlias

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose
from reindrive_scene.logs.image_files import decoded, encoded
from reindrive_scene.optics import equidistant
from reindrive_scene.support.errors import InputError

WIDEST, TALLEST = math.radians(60), math.radians(45)
"""Angles from the axis that are kept. A pinhole stretches what lies farther out beyond use."""

Lens: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
"""From the rays (x, y, 1) of a camera to its columns and rows."""


def radial_lens(fx: float, fy: float, cx: float, cy: float, radius_of: Callable[[Array], Array]) -> Lens:
    """A lens that puts a ray at `radius_of(its angle from the axis)` focal lengths from the centre."""

    def pixels(x: Array, y: Array) -> tuple[Array, Array]:
        tangent = np.maximum(np.hypot(x, y), 1e-9)
        scale = radius_of(np.arctan(tangent)) / tangent
        return fx * x * scale + cx, fy * y * scale + cy

    return pixels


def equidistant_lens(fx: float, fy: float, cx: float, cy: float, terms: Sequence[float]) -> Lens:
    """`terms` are k1 to k4."""
    return radial_lens(fx, fy, cx, cy, lambda angle: equidistant(angle, *terms))


def opencv_lens(fx: float, fy: float, cx: float, cy: float, terms: Sequence[float]) -> Lens:
    """OpenCV's model with more terms than a `Camera` has, as in ROS's `rational_polynomial`."""

    def pixels(x: Array, y: Array) -> tuple[Array, Array]:
        rays = np.stack(np.broadcast_arrays(x, y, 1.0), axis=-1)
        matrix, still = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), np.zeros(3)
        # Row by row, as OpenCV also works out a Jacobian that is twenty times as large.
        rows = rays.reshape(-1, *rays.shape[-2:])
        found = np.reshape([cv2.projectPoints(row, still, still, matrix, np.array(terms))[0] for row in rows], (-1, 2))
        return found[:, 0].reshape(rays.shape[:-1]), found[:, 1].reshape(rays.shape[:-1])

    return pixels


class Rectifier:
    """`camera` is the widest pinhole that the lens fills, as sharp as the lens is at its centre."""

    def __init__(self, name: str, width: int, height: int, lens: Lens, ego_from_camera: Pose) -> None:
        self._lens, self._size = lens, (width, height)
        steps = np.linspace(0, 1, 200)
        reaches = [
            self._reach(np.tan(steps * limit), *direction)
            for limit, direction in ((WIDEST, (-1, 0)), (WIDEST, (1, 0)), (TALLEST, (0, -1)), (TALLEST, (0, 1)))
        ]
        for shrink in np.linspace(1, 0.1, 46):
            left, right, up, down = shrink * np.array(reaches)
            corners = [self._reach(steps, x, y) for x in (-left, right) for y in (-up, down)]
            if min(reaches) > 0 and min(corners) == 1:
                break
        else:
            raise InputError(f"camera {name!r}: its lens does not put the optical axis inside its image")
        columns, _ = lens(np.array([0, 1e-4]), np.zeros(2))
        focal = abs(float(columns[1] - columns[0])) / 1e-4
        self.camera = Camera(
            name=name,
            width=int(focal * (left + right)),
            height=int(focal * (up + down)),
            fx=focal,
            fy=focal,
            cx=float(focal * left),
            cy=float(focal * up),
            ego_from_camera=ego_from_camera,
        )

    def rectified(self, picture: bytes | Array, where: str) -> bytes:
        """A picture through the lens, as a file's bytes or in BGR, as the file that `camera` would have taken."""
        pixels = decoded(picture, where) if isinstance(picture, bytes) else picture
        if pixels.shape[1::-1] != self._size:
            raise InputError(
                f"{where}: the image is {pixels.shape[1]}x{pixels.shape[0]}, "
                f"but camera {self.camera.name!r} is calibrated for {self._size[0]}x{self._size[1]}"
            )
        return encoded(cv2.remap(pixels, *self._maps, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE))

    @cached_property
    def _maps(self) -> list[Array]:
        return [each.astype(np.float32) for each in self._lens(*self.camera.rays.astype(np.float64))]

    def _reach(self, steps: Array, x: float, y: float) -> float:
        """The last step along the rays `steps * (x, y)` before they leave the image or fold back."""
        columns, rows = self._lens(steps * x, steps * y)
        inside = (columns >= 0) & (columns <= self._size[0] - 1) & (rows >= 0) & (rows <= self._size[1] - 1)
        outwards = np.diff(np.hypot(columns - columns[0], rows - rows[0]), prepend=-1) > 0
        good = np.logical_and.accumulate(inside & outwards)
        return float(steps[good][-1]) if good[0] else 0.0
