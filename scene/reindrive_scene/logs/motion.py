"""Carry a recorded pose to a nearby instant."""

from reindrive_scene.geometry import Array, Pose, pose, rotation_matrix


def pose_after(world_from_ego: Pose, velocity: Array, angular_velocity: Array, seconds: float) -> Pose:
    """The velocities are in ego axes. Good for some hundredths of a second either way."""
    step = pose(*(velocity * seconds))
    step[:3, :3] = rotation_matrix(angular_velocity * seconds)
    return world_from_ego @ step
