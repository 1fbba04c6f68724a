"""Poses for a log that has none, from fitting each scan to those before it."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from reindrive_scene.geometry import Array, Pose, invert, pose, transform_points, twist_pose
from reindrive_scene.logs.log import Log, LogFrame
from reindrive_scene.logs.trajectory import EgoTrajectory
from reindrive_scene.registration import Prepared, correction, prepared, registered
from reindrive_scene.support.errors import InputError

SPACING, COARSE_SPACING = 0.3, 1.0
KEYFRAME_STEP = 2.0
KEYFRAMES = 4
SPEEDS = (-6.0, 42.0)
"""m/s between which the first step is searched for."""
LEAST_OVERLAP = 0.3
"""The share of a scan's upright surfaces that must meet the earlier scans'. Below it, the odometry is lost."""
_STEADINESS = np.diag([1e3] * 3 + [1e1] * 3)
"""The weight of going on as before, which decides where the scans cannot."""


def with_lidar_poses(frames: Iterator[LogFrame], log: Log) -> Iterator[LogFrame]:
    """The world is the ego's axes at the first scan. A frame waits for the next scan, which bounds its motion."""
    odometry = _Odometry(log)
    waiting: list[LogFrame] = []
    for frame in frames:
        if frame.scans:
            odometry.add(frame)
            if len(odometry.recent) > 1:
                yield from (_posed(each, odometry.trajectory(), log) for each in waiting)
                waiting = []
        waiting.append(frame)
    if not odometry.recent:
        raise InputError(f"{log.name}: has no poses, and no LiDAR scan to find them from")
    yield from (_posed(each, odometry.trajectory(), log) for each in waiting)


def _posed(frame: LogFrame, path: EgoTrajectory, log: Log) -> LogFrame:
    mounts = {camera.name: camera.ego_from_camera for camera in log.cameras}
    images = {
        name: image if image.time is None else replace(image, world_from_camera=path.at(image.time) @ mounts[name])
        for name, image in frame.images.items()
    }
    return replace(frame, world_from_ego=path.at(frame.time), images=images)


class _Odometry:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.recent: deque[tuple[float, Pose]] = deque(maxlen=3)
        self._keyframes: deque[tuple[Pose, Prepared]] = deque(maxlen=KEYFRAMES)
        self._first: LogFrame | None = None

    def trajectory(self) -> EgoTrajectory:
        times, poses = zip(*self.recent, strict=True)
        return EgoTrajectory(np.array(times), np.array(poses))

    def add(self, frame: LogFrame) -> None:
        if self._first is None:
            self._first = frame
            self.recent.append((frame.time, np.eye(4)))
            return
        if self._keyframes:
            path = self.trajectory()
        else:
            # Before any speed is known, both scans are equally skewed.
            first, second = (self._scenery(each, self.trajectory()) for each in (self._first, frame))
            step = _first_step(first, second, frame.time - self._first.time)
            path = EgoTrajectory(np.array([self._first.time, frame.time]), np.array([np.eye(4), step]))
            self._keyframes.append((np.eye(4), prepared(self._scenery(self._first, path), SPACING)))
        scan = prepared(self._scenery(frame, path), SPACING)
        world_from_ego = self._fitted(scan, path.at(frame.time))
        world_from_key, key = self._keyframes[-1]
        if _overlap(key, scan, invert(world_from_key) @ world_from_ego) < LEAST_OVERLAP:
            raise InputError(
                f"{self._log.name}, frame {frame.number}: the log has no poses, and this scan does not fit those "
                "before it. Give poses, or choose a part with --frames A:B"
            )
        self.recent.append((frame.time, world_from_ego))
        if np.linalg.norm(world_from_ego[:3, 3] - world_from_key[:3, 3]) > KEYFRAME_STEP:
            self._keyframes.append((world_from_ego, scan))

    def _scenery(self, frame: LogFrame, path: EgoTrajectory) -> Array:
        points = np.concatenate([path.deskewed(scan, frame.time).points for scan in frame.scans])
        distances = np.hypot(*(points[:, :2] - self._log.ego_center).T)
        scenery = points[(distances > 0.7 * self._log.ego_size[0]) & (distances < 70)]
        if len(scenery) < 500:
            raise InputError(
                f"{self._log.name}, frame {frame.number}: the log has no poses, and {len(scenery)} LiDAR returns "
                "are too few to find them from"
            )
        return scenery

    def _fitted(self, scan: Prepared, guess: Pose) -> Pose:
        world_from_key, newest = self._keyframes[-1]
        guess = guess @ twist_pose(correction(newest, scan, invert(world_from_key) @ guess, reach=2.0)[0])
        fits = [correction(key, scan, invert(world_from_key) @ guess) for world_from_key, key in self._keyframes]
        information = _STEADINESS + sum(each for _, each in fits)
        return guess @ twist_pose(np.linalg.solve(information, sum(each @ twist for twist, each in fits)))


def _first_step(first: Array, second: Array, seconds: float) -> Pose:
    """A log may start at any speed, so try them all."""
    target, source = prepared(first, COARSE_SPACING), prepared(second, COARSE_SPACING)
    slowest, fastest = np.multiply(SPEEDS, seconds)
    starts = np.linspace(slowest, fastest, min(int(fastest - slowest) + 2, 40))
    steps = [registered(target, source, pose(ahead), 1.5).T_target_source for ahead in starts]
    target, source = prepared(first, SPACING), prepared(second, SPACING)
    return max(steps, key=lambda step: _overlap(target, source, step, SPACING))


def _overlap(target: Prepared, source: Prepared, target_from_source: Pose, reach: float = 2 * SPACING) -> float:
    """The road is left out: it fits wherever the scan is put."""
    upright = source[0].points()[np.abs(source[0].normals()[:, 2]) < 0.7, :3][::4]
    moved = transform_points(target_from_source, upright)
    distances = KDTree(target[0].points()[:, :3]).query(moved, distance_upper_bound=reach)[0]
    return float(np.isfinite(distances).sum() / max(len(distances), 1))
