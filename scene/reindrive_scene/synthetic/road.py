"""The street's plan. A place on it is a station, metres along the ego's lane, and an offset to the left of that."""

import math

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scene.geometry import Array, Pose, pose

LANE_WIDTH = 3.5
CYCLE_LANE_WIDTH = 1.3
PARKING_WIDTH = 2.2
PAVEMENT_WIDTH = 4.0
KERB_HEIGHT = 0.13
MARGIN = 120.0
"""Metres of street before the drive starts and after it ends."""
MAX_HEADING = 1.1
"""A bend reverses here, so that a long street never crosses itself."""
CROSSING_LENGTH = 4.0


class SyntheticRoad:
    """The ego's lane is the rightmost of `lanes` that run its way. One more lane is oncoming."""

    def __init__(self, length: float, lanes: int, curvature: float, slope: float) -> None:
        self.lanes, self.curvature, self.slope = lanes, curvature, slope
        self.start, self.end = -MARGIN, length + MARGIN
        self.centre_line = (lanes - 0.5) * LANE_WIDTH
        self.right_kerb = -LANE_WIDTH / 2 - CYCLE_LANE_WIDTH - PARKING_WIDTH
        self.left_kerb = self.centre_line + LANE_WIDTH + PARKING_WIDTH
        self.crossings = np.arange(48.0, self.end - 10, 144.0)

    def heading(self, station: ArrayLike) -> Array:
        turned = self.curvature * np.asarray(station, dtype=np.float64)
        return MAX_HEADING - np.abs((turned + MAX_HEADING) % (4 * MAX_HEADING) - 2 * MAX_HEADING)

    def points(self, station: ArrayLike, offset: ArrayLike = 0.0, height: ArrayLike = 0.0) -> Array:
        """(..., 3) positions."""
        along = np.asarray(station, dtype=np.float64)
        heading = self.heading(along)
        x, y = along, np.zeros_like(along)
        if self.curvature:
            bend = np.floor((self.curvature * along + MAX_HEADING) / (2 * MAX_HEADING))
            sign = 1 - 2 * (bend % 2)
            x = (2 * bend * math.sin(MAX_HEADING) + sign * np.sin(heading)) / self.curvature
            y = (1 - math.cos(MAX_HEADING) + sign * (math.cos(MAX_HEADING) - np.cos(heading))) / self.curvature
        x, y = x - np.sin(heading) * offset, y + np.cos(heading) * offset
        return np.stack(np.broadcast_arrays(x, y, self.slope * along + np.asarray(height)), axis=-1)

    def pose(self, station: float, offset: float = 0.0, height: float = 0.0, *, upright: bool = False) -> Pose:
        """Facing along the street, and lying on its slope unless `upright`."""
        pitch = 0.0 if upright else -math.atan(self.slope)
        return pose(*self.points(station, offset, height), yaw=float(self.heading(station)), pitch=pitch)

    def surface_height(self, offset: float) -> float:
        return 0.0 if self.right_kerb < offset < self.left_kerb else KERB_HEIGHT
