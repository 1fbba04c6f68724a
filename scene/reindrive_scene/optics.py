"""Cameras with a fisheye lens, a rolling shutter or noise. `render/optics.py` makes their images from pinhole ones."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError

PINHOLE = "pinhole"
WIDEST = math.radians(270)
_ANGLES = np.linspace(0, WIDEST / 2, 2701)


def equidistant(angles: Array, *terms: float) -> Array:
    """Kannala and Brandt's model, as in OpenCV's `fisheye` and ROS's `equidistant`."""
    return np.asarray(angles * np.polynomial.Polynomial([1, *terms])(angles**2))


def _polynomial(angles: Array, *terms: float) -> Array:
    return np.asarray(np.polynomial.Polynomial([0, *terms])(angles))


def _unified(angles: Array, xi: float, k1: float, k2: float) -> Array:
    radii = np.sin(angles) / (np.cos(angles) + xi)
    return np.asarray(radii * (1 + k1 * radii**2 + k2 * radii**4))


def _double_sphere(angles: Array, xi: float, alpha: float) -> Array:
    across, along = np.sin(angles), xi + np.cos(angles)
    return np.asarray(across / (alpha * np.hypot(across, along) + (1 - alpha) * along))


FISHEYES: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "equidistant": (equidistant, ("k1", "k2", "k3", "k4")),
    "polynomial": (_polynomial, ("k1", "k2", "k3", "k4", "k5")),
    "unified": (_unified, ("xi", "k1", "k2")),
    "double_sphere": (_double_sphere, ("xi", "alpha")),
}
"""From a ray's angle to the axis to its distance from the centre, in focal lengths; and the names of the terms."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ImperfectCamera(Camera):
    """A fisheye's depth is the range along each ray, as its rays may point backwards."""

    model: str = PINHOLE
    terms: tuple[float, ...] = ()
    """Of a fisheye model, which has no `distortion`."""
    image_circle: float = WIDEST
    """A fisheye's whole field of view. Outside it, the image is black."""
    readout_seconds: float = 0.0
    """From the top row's exposure to the bottom's. The middle row shows the frame's instant."""
    noise: float = 0.0
    """The standard deviation, in grey levels."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "terms", tuple(map(float, self.terms)))
        if self.is_fisheye and len(self._profile[0]) < 100:
            raise InputError(f"with the terms {list(self.terms)}, the {self.model} lens turns back within 5 degrees")

    @property
    def is_fisheye(self) -> bool:
        return self.model != PINHOLE

    @property
    def imperfections(self) -> dict[str, Any]:
        """Its fields that a `Camera` lacks."""
        return {field.name: getattr(self, field.name) for field in fields(self)[len(fields(Camera)) :]}

    @property
    def rays(self) -> Array:
        if self.is_fisheye:
            raise InputError(f"camera {self.name!r} is a fisheye, whose rays may point backwards. Use its `directions`")
        return super().rays

    @functools.cached_property
    def directions(self) -> Array:
        """A fisheye's are unit vectors, and zero outside its image circle."""
        if not self.is_fisheye:
            return super().directions
        x, y = np.meshgrid((np.arange(self.width) - self.cx) / self.fx, (np.arange(self.height) - self.cy) / self.fy)
        angles, radii = self._profile
        radius = np.maximum(np.hypot(x, y), 1e-9)
        angle = np.interp(radius, radii, angles)
        directions = np.array([x * np.sin(angle) / radius, y * np.sin(angle) / radius, np.cos(angle)], np.float32)
        return np.asarray(directions * (radius <= radii[-1]))

    def project(self, points: Array) -> Array:
        if not self.is_fisheye:
            return super().project(points)
        across = np.maximum(np.hypot(points[..., 0], points[..., 1]), 1e-9)
        scale = np.interp(np.arctan2(across, points[..., 2]), *self._profile, right=np.nan) / across
        return np.asarray(points[..., :2] * scale[..., None] * (self.fx, self.fy) + (self.cx, self.cy))

    def depth_of(self, points: Array) -> Array:
        return np.asarray(np.linalg.norm(points, axis=-1)) if self.is_fisheye else super().depth_of(points)

    @functools.cached_property
    def _profile(self) -> tuple[Array, Array]:
        """Angles and their radii, out to the image circle or to where the model turns back."""
        with np.errstate(all="ignore"):
            radii = FISHEYES[self.model][0](_ANGLES, *self.terms)
            valid = np.logical_and.accumulate((np.diff(radii, prepend=-1) > 0) & (self.image_circle / 2 >= _ANGLES))
        return _ANGLES[valid], radii[valid]


def imperfect(camera: Camera, **imperfections: Any) -> ImperfectCamera:
    return ImperfectCamera(**{field.name: getattr(camera, field.name) for field in fields(camera)} | imperfections)


def camera_from(entry: dict[str, Any]) -> Camera:
    """The inverse of `asdict`."""
    return ImperfectCamera(**entry) if "model" in entry else Camera(**entry)
