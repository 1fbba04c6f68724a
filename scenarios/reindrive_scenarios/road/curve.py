"""A smooth line on the ground, and positions measured along it and to its left.

A *pose2d* is x, y and yaw in the last axis of an array. Its *road pose* is station, offset and yaw from the line's.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from reindrive_scene.geometry import Array, distances_along

SPACING = 0.5


def wrapped(angle: ArrayLike) -> Array:
    return (np.asarray(angle) + np.pi) % (2 * np.pi) - np.pi


def stacked(*columns: ArrayLike) -> Array:
    """Columns of any shapes that broadcast, side by side in a last axis."""
    table = np.empty((*np.broadcast(*columns).shape, len(columns)))
    for number, column in enumerate(columns):
        table[..., number] = column
    return table


def ground_distances(points: Array) -> Array:
    """The length of a line seen from above, up to each of its points or poses."""
    return distances_along(points[:, :2])


def resampled(points: Array, spacing: float = SPACING) -> Array:
    """Evenly spaced points on a polyline, from its first."""
    along = ground_distances(points)
    stations = np.arange(0, along[-1] + 1e-9, spacing)
    return stacked(*(np.interp(stations, along, column) for column in points.T))


def composed(frame: Array, local: Array) -> Array:
    """Poses given in the axes of `frame`, in the axes that `frame` is given in."""
    cos, sin, x, y = np.cos(frame[..., 2]), np.sin(frame[..., 2]), local[..., 0], local[..., 1]
    return stacked(frame[..., 0] + cos * x - sin * y, frame[..., 1] + sin * x + cos * y, frame[..., 2] + local[..., 2])


def relative(frame: Array, poses2d: Array) -> Array:
    """The inverse of `composed`: poses as `frame` sees them."""
    cos, sin = np.cos(frame[..., 2]), np.sin(frame[..., 2])
    x, y = poses2d[..., 0] - frame[..., 0], poses2d[..., 1] - frame[..., 1]
    return stacked(cos * x + sin * y, cos * y - sin * x, poses2d[..., 2] - frame[..., 2])


@dataclass(frozen=True, eq=False)
class Curve:
    """Past its ends it goes straight on."""

    poses2d: Array
    """One every `SPACING` metres, with yaw unwrapped."""
    first: float = 0.0
    """The station of the first."""

    @staticmethod
    def through(points: Array, *, first: float = 0.0, smoothing: float = 0.0) -> "Curve":
        """Along a polyline at least a metre long, with bends shorter than about `smoothing` metres eased out."""
        even = resampled(points[:, :2])
        if smoothing:
            sigma = smoothing / SPACING
            pad = round(4 * sigma)
            padded = np.pad(even, ((pad, pad), (0, 0)), mode="reflect", reflect_type="odd")
            even = resampled(cv2.GaussianBlur(padded, (1, 2 * pad + 1), sigma)[pad:-pad])
        east, north = np.gradient(even, axis=0).T
        return Curve(np.column_stack([even, np.unwrap(np.arctan2(north, east))]), first)

    @staticmethod
    def line(pose2d: Array) -> "Curve":
        """Straight through a pose, which is station 0."""
        return Curve(composed(pose2d, stacked([0.0, SPACING], 0, 0)))

    @cached_property
    def stations(self) -> Array:
        return self.first + SPACING * np.arange(len(self.poses2d))

    def starting_at(self, xy: Array) -> "Curve":
        """The same line, with station 0 abreast of a point."""
        return Curve(self.poses2d, self.first - float(self.locate(stacked(xy[0], xy[1], 0))[0]))

    def at(self, station: ArrayLike, offset: ArrayLike = 0.0, yaw: ArrayLike = 0.0) -> Array:
        """The poses of road poses."""
        held = np.clip(station, self.first, self.stations[-1])
        frame = stacked(*(np.interp(held, self.stations, column) for column in self.poses2d.T))
        return composed(frame, stacked(station - held, offset, yaw))

    def curvature(self, station: ArrayLike) -> Array:
        return np.asarray(np.interp(np.asarray(station), self.stations, self._curvatures, left=0, right=0))

    def locate(self, poses2d: Array, near: ArrayLike | None = None) -> Array:
        """The road poses of poses. Guessed stations, `near`, are quicker and tell two passes of a loop apart."""
        station = self._nearest_stations(poses2d) if near is None else np.asarray(near)
        for _ in range(3):
            seen = relative(self.at(station), poses2d)
            station = station + seen[..., 0] / np.maximum(1 - self.curvature(station) * seen[..., 1], 0.4)
        return stacked(station, seen[..., 1], wrapped(poses2d[..., 2] - self.at(station)[..., 2]))

    def _nearest_stations(self, poses2d: Array) -> Array:
        _, rows = self._tree.query(np.nan_to_num(poses2d[..., :2], posinf=0, neginf=0))
        return self.stations[rows]

    @cached_property
    def _curvatures(self) -> Array:
        return np.gradient(self.poses2d[:, 2], SPACING)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.poses2d[:, :2])
