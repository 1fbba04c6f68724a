"""The camera model: a pinhole with Brown distortion, mounted on the ego."""

import functools
import math
import re
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from reindrive_scene.geometry import Array, Pose, checked_pose, pose
from reindrive_scene.support.errors import InputError

MAX_IMAGE_SIDE = 8192
MOUNT_FROM_OPTICAL: Pose = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], dtype=np.float64)
"""Turns OpenCV's camera axes into x forward, y left, z up."""
GLOBAL_SHUTTER = np.zeros(8)
"""A shutter is its delays across and down the image, then the camera's velocity and angular velocity in its axes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Camera:
    """A camera in OpenCV's terms: x right, y down, z forward, and the first pixel's centre at (0, 0)."""

    name: str
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    ego_from_camera: Pose
    distortion: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)
    """k1, k2, p1, p2, k3."""

    def __post_init__(self) -> None:
        label = f"camera {self.name!r}"
        if not self.name or self.name.startswith(".") or any(c in "/\\" or not c.isprintable() for c in self.name):
            raise InputError(f"{label}: the name becomes a folder's, so it needs no slash and no leading dot")
        if not all(isinstance(side, Real) and side % 1 == 0 for side in (self.width, self.height)):
            raise InputError(f"{label}: its sides must be whole numbers, got {self.width!r} and {self.height!r}")
        if not (1 <= self.width <= MAX_IMAGE_SIDE and 1 <= self.height <= MAX_IMAGE_SIDE):
            raise InputError(f"{label}: each side must be 1 to {MAX_IMAGE_SIDE} pixels, got {self.width}x{self.height}")
        if len(self.distortion) != 5:
            raise InputError(f"{label}: expected 5 distortion terms (k1, k2, p1, p2, k3), got {len(self.distortion)}")
        numbers = (self.fx, self.fy, self.cx, self.cy, *self.distortion)
        if not all(isinstance(each, Real) and math.isfinite(each) for each in numbers) or min(self.fx, self.fy) <= 0:
            raise InputError(f"{label}: intrinsics must be finite numbers and focal lengths positive, got {numbers}")
        object.__setattr__(self, "ego_from_camera", checked_pose(self.ego_from_camera, f"{label}, ego_from_camera"))
        object.__setattr__(self, "width", int(self.width))
        object.__setattr__(self, "height", int(self.height))
        object.__setattr__(self, "distortion", tuple(map(float, self.distortion)))

    @classmethod
    def pinhole(cls, name: str, width: int, height: int, *, fov: float, mount: Pose | None = None) -> "Camera":
        """An ideal camera with horizontal field of view `fov`, looking along the x axis of `mount` (ego from mount)."""
        if not 0 < fov < math.pi:
            raise InputError(f"camera {name!r}: the field of view must be between 0 and pi radians, got {fov}")
        focal = width / (2 * math.tan(fov / 2))
        return cls(
            name=name,
            width=width,
            height=height,
            fx=focal,
            fy=focal,
            cx=(width - 1) / 2,
            cy=(height - 1) / 2,
            ego_from_camera=(pose(1.0, 0.0, 1.6) if mount is None else mount) @ MOUNT_FROM_OPTICAL,
        )

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def stretched(self, width: int, height: int) -> "Camera":
        """The same field of view on another pixel grid, as `cv2.resize` would give it."""
        return self._scaled(width, height, width / self.width, height / self.height)

    def resized(self, width: int, height: int) -> "Camera":
        """The centre crop of this camera's view that fills the new size without changing the pixels' shape."""
        scale = max(width / self.width, height / self.height)
        return self._scaled(width, height, scale, scale)

    def _scaled(self, width: int, height: int, across: float, down: float) -> "Camera":
        cx = (self.cx - (self.width - 1) / 2) * across + (width - 1) / 2
        cy = (self.cy - (self.height - 1) / 2) * down + (height - 1) / 2
        return replace(self, width=width, height=height, fx=self.fx * across, fy=self.fy * down, cx=cx, cy=cy)

    def project(self, points: Array) -> Array:
        """(..., 2) pixels of (..., 3) points in the camera's frame; NaN behind it or where the lens folds back."""
        depth = np.where(points[..., 2] > 1e-6, points[..., 2], np.nan)
        a, b = points[..., 0] / depth, points[..., 1] / depth
        k1, k2, p1, p2, k3 = self.distortion
        s = a * a + b * b
        s = np.where(s <= self.fold_limit, s, np.nan)
        radial = 1 + s * (k1 + s * (k2 + s * k3))
        u = self.fx * (a * radial + 2 * p1 * a * b + p2 * (s + 2 * a * a)) + self.cx
        v = self.fy * (b * radial + p1 * (s + 2 * b * b) + 2 * p2 * a * b) + self.cy
        return np.stack([u, v], axis=-1)

    def projector(self, camera_from_points: Pose, shutter: Array = GLOBAL_SHUTTER) -> Array:
        """Everything that `projection.project` needs, packed into one array."""
        lens = (self.fx, self.fy, self.cx, self.cy, *self.distortion, self.fold_limit)
        size = (self.width, self.height)
        return np.concatenate([camera_from_points[:3].ravel(), lens, shutter, size], dtype=np.float32)

    def may_see(self, x: Array, y: Array, z: Array, radius: Array | float) -> Array:
        """Whether spheres with these centres, in the camera's frame, may reach into its view."""
        seen = z > -radius
        for along, (low, high) in zip((x, y), self.extent, strict=True):
            seen &= (along - low * z > -radius * math.hypot(1, low)) & (along - high * z < radius * math.hypot(1, high))
        return seen

    @property
    def extent(self) -> list[tuple[float, float]]:
        """The least and greatest x, and then y, of its rays."""
        return _extent(self.lens)

    @property
    def corner(self) -> float:
        """The squared tangent of the angle from its axis to its farthest corner."""
        return sum(max(-low, high) ** 2 for low, high in self.extent)

    @property
    def spread(self) -> float:
        """The tangent of the angle from its axis to the farther of its left and right edges."""
        low, high = self.extent[0]
        return max(-low, high)

    @property
    def fold_limit(self) -> float:
        """The squared radius at which the distortion polynomial turns back towards the image's centre."""
        return _fold_limit(self.distortion)

    @property
    def lens(self) -> tuple[float, ...]:
        """Everything but the name and the mount, for comparing cameras."""
        return (self.width, self.height, self.fx, self.fy, self.cx, self.cy, *self.distortion)

    @property
    def rays(self) -> Array:
        """(2, height, width) float32: each pixel looks along (x, y, 1) in the camera's frame. Do not change it."""
        return _rays(self.lens)

    @property
    def directions(self) -> Array:
        """(3, height, width) float32: times its depth, each is the point that a pixel shows. Do not change it."""
        return _directions(self.lens)

    def depth_of(self, points: Array) -> Array:
        """What a depth image holds for (..., 3) points in the camera's frame."""
        return points[..., 2]


def read_image_size(given: object) -> tuple[int, int]:
    """For a validator: WIDTHxHEIGHT, or a pair."""
    text = "x".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*[xX\u00d7]\s*([0-9]{1,6})\s*", text)
    if not match or not all(1 <= int(side) <= MAX_IMAGE_SIDE for side in match.groups()):
        raise ValueError(f"write it as WIDTHxHEIGHT, such as 832x480, each 1 to {MAX_IMAGE_SIDE}, not {text[:40]!r}")
    return int(match[1]), int(match[2])


@functools.lru_cache(64)
def _fold_limit(distortion: tuple[float, ...]) -> float:
    k1, k2, _, _, k3 = distortion
    roots = np.roots([7 * k3, 5 * k2, 3 * k1, 1])
    return min((float(root.real) for root in roots if abs(root.imag) < 1e-9 and root.real > 0), default=1e6)


@functools.lru_cache(64)
def _extent(lens: tuple[float, ...]) -> list[tuple[float, float]]:
    x, y = _rays(lens)
    return [(float(edges.min()), float(edges.max())) for edges in (x[:, [0, -1]], y[[0, -1]])]


@functools.lru_cache(32)
def _rays(lens: tuple[float, ...]) -> Array:
    import cv2

    width, height, fx, fy, cx, cy, *distortion = lens
    if not any(distortion):
        return np.array(np.meshgrid((np.arange(width) - cx) / fx, (np.arange(height) - cy) / fy), np.float32)
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    same = np.eye(3)
    return np.array(
        cv2.initInverseRectificationMap(matrix, np.array(distortion), same, same, (width, height), cv2.CV_32FC1)
    )


@functools.lru_cache(32)
def _directions(lens: tuple[float, ...]) -> Array:
    return np.pad(_rays(lens), ((0, 1), (0, 0), (0, 0)), constant_values=1)
