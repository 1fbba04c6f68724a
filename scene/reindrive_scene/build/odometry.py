"""Take the drift out of the recorded poses by registering the scans to each other."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from reindrive_scene.build.box_assignment import outside_boxes
from reindrive_scene.build.recording import Recording, Sweep
from reindrive_scene.geometry import (
    Array,
    Pose,
    Size,
    blend_poses,
    invert,
    transform_points,
    twist_pose,
)
from reindrive_scene.registration import Prepared, correction, prepared
from reindrive_scene.support.threads import threaded

SPACING = 0.3
KEYFRAME_STEP = 2.0
KEYFRAMES = 3
GOOD_ENOUGH = 0.02
"""Metres. Poses that already put scans this close together are kept, as registration would only add its own drift."""
STEP_TRUST = np.diag([1e4] * 3 + [2e3] * 3)
"""The recorded step's weight against the scans', which decides where they cannot, as in a tunnel."""


def register_sweeps(recording: Recording) -> None:
    """Correct the poses of the sweeps, and move their views with them."""
    sweeps = recording.sweeps
    scanned = [index for index, sweep in enumerate(sweeps) if sweep.count > 1000]
    if len(scanned) < 2 or _poses_are_good([sweeps[index] for index in scanned], recording.ego_size):
        return
    recorded = np.array([sweep.world_from_ego for sweep in sweeps])
    refined = dict(zip(scanned, _odometry([sweeps[index] for index in scanned], recording.ego_size), strict=True))
    for sweep, corrected in zip(sweeps, fill_gaps(recorded, refined, [each.time for each in sweeps]), strict=True):
        sweep.world_from_ego = corrected
    for view in recording.views:
        view.world_from_camera = (
            sweeps[view.frame].world_from_ego @ invert(recorded[view.frame]) @ view.world_from_camera
        )


def fill_gaps(rough: Array, refined: dict[int, Pose], times: Sequence[float]) -> list[Pose]:
    """Every frame's pose: the refined one, or else the rough one with its neighbours' corrections blended in."""
    known = sorted(refined)
    poses = []
    for index, rough_pose in enumerate(rough):
        place = int(np.searchsorted(known, index))
        before, after = known[max(place - 1, 0)], known[min(place, len(known) - 1)]
        first, second = (refined[each] @ invert(rough[each]) @ rough_pose for each in (before, after))
        share = 0.0 if before == after else (times[index] - times[before]) / (times[after] - times[before])
        poses.append(blend_poses(first, second, share))
    return poses


def _scenery(sweep: Sweep, ego_size: Size) -> Prepared:
    points = sweep.points()
    distances = np.hypot(points[:, 0], points[:, 1])
    usable = outside_boxes(points, sweep.boxes) & (distances > ego_size[0] * 0.7) & (distances < 70)
    return prepared(points[usable], SPACING)


def _poses_are_good(sweeps: list[Sweep], ego_size: Size) -> bool:
    gap = min(5, len(sweeps) - 1)

    def error(first: int) -> float:
        target, source = sweeps[first], sweeps[first + gap]
        guess = invert(target.world_from_ego) @ source.world_from_ego
        found = guess @ twist_pose(correction(_scenery(target, ego_size), _scenery(source, ego_size), guess)[0])
        probes = np.array([[10.0, 0, 0], [-10, 0, 0], [0, 10, 0], [0, -10, 0]])
        return float(np.linalg.norm(transform_points(found, probes) - transform_points(guess, probes), axis=1).mean())

    firsts = np.unique(np.linspace(0, len(sweeps) - 1 - gap, max(6, len(sweeps) // 20)).astype(int))
    return float(np.quantile(list(threaded(error, firsts)), 0.75)) < GOOD_ENOUGH


def _odometry(sweeps: list[Sweep], ego_size: Size) -> list[Pose]:
    poses: list[Pose] = []
    keyframes: deque[tuple[Pose, Prepared]] = deque(maxlen=KEYFRAMES)
    for index, scan in enumerate(threaded(lambda sweep: _scenery(sweep, ego_size), sweeps)):
        world_from_ego = sweeps[index].world_from_ego
        if poses:
            guess = poses[-1] @ invert(sweeps[index - 1].world_from_ego) @ world_from_ego
            world_from_ego = _fused(keyframes, scan, guess)
        poses.append(world_from_ego)
        if not keyframes or np.linalg.norm(world_from_ego[:3, 3] - keyframes[-1][0][:3, 3]) > KEYFRAME_STEP:
            keyframes.append((world_from_ego, scan))
    return poses


def _fused(keyframes: deque[tuple[Pose, Prepared]], scan: Prepared, guess: Pose) -> Pose:
    """The pose that best agrees with the recorded step and with the scan's fit to each keyframe."""

    def fit(keyframe: tuple[Pose, Prepared]) -> tuple[Array, Array]:
        world_from_key, target = keyframe
        twist, information = correction(target, scan, invert(world_from_key) @ guess)
        return information, information @ twist

    informations, pulls = zip(*threaded(fit, keyframes), strict=True)
    return guess @ twist_pose(np.linalg.solve(sum(informations) + STEP_TRUST, sum(pulls)))
