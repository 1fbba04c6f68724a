"""Fitting one LiDAR scan to another."""

import numpy as np
import small_gicp

from reindrive_scene.geometry import Array, Pose, invert, rotation_vector

LEAST_GRIP = 4.0
"""Information for each matched point. A scan that slides along a surface gets about 1, and a street gives 8 or more."""
_LEVERS = np.array([15.0] * 3 + [1.0] * 3)
"""Metres by which a usual point moves for each unit of a twist."""

Prepared = tuple[small_gicp.PointCloud, small_gicp.KdTree]


def prepared(points: Array, spacing: float) -> Prepared:
    # One thread each: the library's own threading does not repeat to the last bit.
    cloud, tree = small_gicp.preprocess_points(points.astype(np.float64), spacing, num_neighbors=12, num_threads=1)
    return cloud, tree


def registered(target: Prepared, source: Prepared, guess: Pose, reach: float) -> small_gicp.RegistrationResult:
    return small_gicp.align(
        target[0],
        source[0],
        target[1],
        guess,
        max_correspondence_distance=reach,
        rotation_epsilon=1e-4,
        max_iterations=12,
    )


def correction(target: Prepared, source: Prepared, guess: Pose, reach: float = 0.6) -> tuple[Array, Array]:
    """The twist of the source that fits it to the target, and its information.

    Both leave out the directions that the scans' shape does not fix, as along an open highway. There the beams' own
    pattern, which travels with the ego, would decide.
    """
    result = registered(target, source, guess, reach)
    change = invert(guess) @ result.T_target_source
    twist = np.concatenate([rotation_vector(change[:3, :3]), change[:3, 3]])
    if not (result.num_inliers > 200 and np.isfinite(result.H).all() and np.isfinite(twist).all()):
        return np.zeros(6), np.zeros((6, 6))
    grips, directions = np.linalg.eigh(result.H / np.outer(_LEVERS, _LEVERS))
    firm = directions[:, grips > LEAST_GRIP * result.num_inliers]
    keep = firm @ firm.T * _LEVERS / _LEVERS[:, None]
    return keep @ twist, keep.T @ result.H @ keep
