"""The log's own LiDAR, as the build learned it from the scans."""

from dataclasses import dataclass

import numpy as np

from reindrive_scene.geometry import Array, Pose

TERM = np.dtype([("key", "<i8"), ("value", "<f4")])
"""Tables of these are sorted by key. `render/lidar_response.py` makes the keys."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedLidar:
    """Of a log with several, the densest."""

    ego_from_lidar: Pose
    elevations: tuple[float, ...]
    columns: int
    max_range: float
    intensity: Array
    """`TERM`s that add up to a return's intensity. Empty if the log gives none."""
    drops: Array
    """`TERM`s that add up to the chance that a ray is lost."""
