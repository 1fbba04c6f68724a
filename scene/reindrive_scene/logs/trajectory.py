"""The ego's pose at any time, and taking its motion out of scans."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from reindrive_scene.geometry import Array, Pose, blend_poses, invert
from reindrive_scene.logs.log import LogFrame, Scan

_STEPS = 8
"""A sweep's motion is taken as steady within each of this many parts."""


@dataclass(frozen=True, eq=False)
class EgoTrajectory:
    """Poses at increasing times. Past either end, the last motion goes on."""

    times: Array
    poses: Array

    @classmethod
    def through(cls, times: Array, poses: Array) -> "EgoTrajectory":
        """From poses in any order. Of those with one time, the first counts."""
        times, first = np.unique(times, return_index=True)
        return cls(times, poses[first])

    def at(self, time: float) -> Pose:
        if len(self.times) == 1:
            return np.array(self.poses[0])
        after = int(np.clip(np.searchsorted(self.times, time), 1, len(self.times) - 1))
        share = (time - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return blend_poses(self.poses[after - 1], self.poses[after], share)

    def deskewed(self, scan: Scan, time: float) -> Scan:
        """The scan in the ego axes of `time`, from which its delays count."""
        if scan.delays is None or not len(scan.points):
            return scan
        knots = np.linspace(scan.delays.min(), scan.delays.max() + 1e-6, _STEPS + 1, dtype=np.float64)
        motions = invert(self.at(time)) @ np.array([self.at(time + delay) for delay in knots])
        x, y, z = scan.points.T
        points = np.empty(scan.points.shape, np.float32)
        for axis in range(3):
            a, b, c, d = (np.interp(scan.delays, knots, motions[:, axis, column]) for column in range(4))
            points[:, axis] = a * x + b * y + c * z + d
        return replace(scan, points=points, delays=None)


def deskewed_frames(frames: Iterator[LogFrame]) -> Iterator[LogFrame]:
    """De-skew the scans that have delays, along the poses of the frames before and after."""
    previous = None
    for frame, following in pairwise(chain(frames, [None])):
        assert frame is not None
        around = [each for each in (previous, frame, following) if each is not None]
        path = EgoTrajectory(
            np.array([each.time for each in around]), np.array([each.world_from_ego for each in around])
        )
        previous = replace(frame, scans=(), images={})
        yield replace(frame, scans=[path.deskewed(scan, frame.time) for scan in frame.scans])
