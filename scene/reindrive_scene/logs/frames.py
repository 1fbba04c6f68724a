"""What readers need where each sensor runs on its own: poses from quaternions, and sorting records into frames."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scene.geometry import Array, Pose, Size
from reindrive_scene.logs.log import Box
from reindrive_scene.state import Kind


def quaternion_poses(translations: ArrayLike, wxyz: ArrayLike) -> Pose:
    """One pose, or a stack of them. Raises `ValueError` for a quaternion of length zero."""
    from scipy.spatial.transform import Rotation  # Here, so that opening a scene stays quick.

    rotations = Rotation.from_quat(np.array(wxyz, np.float64), scalar_first=True).as_matrix()
    poses = np.zeros((*rotations.shape[:-2], 4, 4))
    poses[..., :3, :3], poses[..., :3, 3], poses[..., 3, 3] = rotations, translations, 1
    return poses


def box_at(track: str, kind: Kind, size: Size, world_from_center: Pose, world_from_ego: Pose) -> Box:
    """The ego leans, so the heading is the one that points, seen from above, the way that the box does."""
    x, y = np.linalg.solve(world_from_ego[:2, :2], world_from_center[:2, 0])
    center = (world_from_center[:3, 3] - world_from_ego[:3, 3]) @ world_from_ego[:3, :3]
    return Box(id=track, kind=kind, center=tuple(center), size=size, heading=math.atan2(y, x))


def nearest(times: Array, wanted: ArrayLike) -> Array:
    """For each wanted time, the index of the nearest of the sorted `times`."""
    return np.searchsorted((times[1:] + times[:-1]) / 2, wanted)


def match_to_frames(frame_times: Array, times: Sequence[float] | Array) -> dict[int, int]:
    """By frame, the index of one sensor's record: the nearest of those that are nearer to that frame than to any other.

    Records from well before the first frame or after the last have no frame.
    """
    frames = nearest(frame_times, times)
    gaps = np.abs(np.asarray(times) - frame_times[frames])
    reach = float(np.median(np.diff(frame_times))) if len(frame_times) > 1 else 0.1
    return {int(frames[index]): int(index) for index in np.argsort(-gaps, kind="stable") if gaps[index] <= reach}
