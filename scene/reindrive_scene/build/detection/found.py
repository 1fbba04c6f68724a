"""A road user that was found in the scans."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reindrive_scene.build.detection.outlines import turned
from reindrive_scene.build.detection.returns import Returns
from reindrive_scene.geometry import Array, Size
from reindrive_scene.state import Kind

MARGIN = 0.25


@dataclass(frozen=True, eq=False)
class Found:
    kind: Kind
    size: Size
    frames: Array
    """The frames in which it was seen; the other arrays go with them."""
    times: Array
    centres: Array
    """In the world, from above."""
    yaws: Array

    @classmethod
    def at(cls, kind: Kind, size: Size, centre: Array, yaw: float) -> "Found":
        """A box in one place at all times."""
        return cls(kind, size, np.zeros(1, int), np.zeros(1), centre[None], np.array([yaw]))

    def standing_in(self, scans: Sequence[Returns]) -> "Found":
        """Its first pose, in the frames of these scans."""
        frames, times = np.array([scan.frame for scan in scans], int), np.array([scan.time for scan in scans])
        centres, yaws = np.repeat(self.centres[:1], len(scans), axis=0), np.repeat(self.yaws[:1], len(scans))
        return Found(self.kind, self.size, frames, times, centres, yaws)

    def pose2d_at(self, time: float) -> tuple[Array, float]:
        x, y, yaw = (np.interp(time, self.times, values) for values in (*self.centres.T, self.yaws))
        return np.array([x, y]), float(yaw)

    def members_in(self, scan: Returns) -> Array:
        centre, yaw = self.pose2d_at(scan.time)
        half = np.array(self.size[:2]) / 2 + (MARGIN if self.kind.is_vehicle else 0.1)
        near = scan.near(centre - np.hypot(*half), centre + np.hypot(*half))
        points = scan.points[near]
        inside = (np.abs(turned(points[:, :2] - centre, yaw)) < half).all(axis=1)
        return near[inside & (points[:, 2] < self.size[2] + MARGIN)]

    def taking_points(self, scans: Sequence[Returns]) -> "Found":
        for scan in scans:
            scan.taken[self.members_in(scan)] = True
        return self
