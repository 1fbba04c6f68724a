"""Which box each LiDAR point belongs to."""

from collections.abc import Sequence

import numpy as np

from reindrive_scene.geometry import Array, Pose, Size, invert, pose
from reindrive_scene.logs import Box
from reindrive_scene.support.threads import kernel
from reindrive_scene.tracks import RecordedActor


def box_pose(box: Box) -> Pose:
    return pose(box.center[0], box.center[1], box.center[2] - box.size[2] / 2, yaw=box.heading)


def outside_boxes(points: Array, boxes: Sequence[Box]) -> Array:
    """Whether each point is well clear of every box of its frame."""
    return assign_points(points, [box_pose(box) for box in boxes], [box.size for box in boxes], 0.4) == 0


def assign_points(points: Array, frame_from_actors: Sequence[Pose], sizes: Sequence[Size], margin: float) -> Array:
    """For each point, 1 + the index of the box that it lies deepest in, or 0 if over `margin` outside them all."""
    claims = np.zeros(len(points), np.uint16)
    if sizes:
        poses = np.array(frame_from_actors)
        _claim(points, poses[:, :3, 3].copy(), invert(poses), np.array(sizes, np.float64), margin, claims)
    return claims


def owners_of(world_points: Array, actors: Sequence[RecordedActor], frame_time: float, time: float) -> Array:
    """The number of the actor that each point of a frame's sweep, taken at `time`, belongs to, or 0."""
    present = [actor for actor in actors if actor.present[0] <= frame_time <= actor.present[1]]
    claims = assign_points(
        world_points, [each.pose_at(time) for each in present], [each.size for each in present], 0.25
    )
    return np.array([0, *(actor.number for actor in present)], np.uint16)[claims]


@kernel
def _claim(points: Array, origins: Array, actor_from_frames: Array, sizes: Array, margin: float, claims: Array) -> None:
    outside = np.full(len(points), margin)
    for box in range(len(sizes)):
        length, width, height = sizes[box, 0], sizes[box, 1], sizes[box, 2]
        reach, matrix = (length + width) / 2 + margin, actor_from_frames[box]
        for i in range(len(points)):
            x, y, z = points[i, 0], points[i, 1], points[i, 2]
            if abs(x - origins[box, 0]) < reach and abs(y - origins[box, 1]) < reach:
                along = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3]
                across = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3]
                up = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3]
                distance = max(abs(along) - length / 2, abs(across) - width / 2, up - height, -0.3 - up)
                if distance < outside[i]:
                    outside[i], claims[i] = distance, box + 1
