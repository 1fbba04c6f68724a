"""The static point cloud, in chunks that are each ordered from coarse to fine."""

import math
from dataclasses import dataclass

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose

VOXEL = 0.05
LEVELS = 6
"""Level n has one point for each voxel of side `VOXEL * 2**n`."""
CHUNK_SIDE = VOXEL * 64
DRAW_DISTANCE = 200.0
CLOUD_POINT = np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 3), ("coloured", "?")])
CHUNK = np.dtype([("centre", "<f4", 3), ("is_ground", "<i4"), ("start", "<i8"), ("counts", "<i4", LEVELS)])


@dataclass(frozen=True, eq=False)
class Cloud:
    """The first `counts[n]` points of a chunk are its level n."""

    points: Array
    chunks: Array
    """Sorted by the x of their centres."""

    def runs(
        self,
        camera: Camera,
        world_from_camera: Pose,
        *,
        pixels: float,
        ground: bool = True,
        distance: float = DRAW_DISTANCE,
    ) -> Array:
        """Start, count and level of the points in view, near chunks first, with voxels at most `pixels` wide."""
        position = world_from_camera[:3, 3]
        start, stop = np.searchsorted(self.chunks["centre"][:, 0], [position[0] - distance, position[0] + distance])
        chunks = self.chunks[start:stop]
        x, y, z = ((chunks["centre"] - position) @ world_from_camera[:3, :3]).T
        keep = camera.may_see(x, y, z, CHUNK_SIDE * math.sqrt(0.75)) & (x * x + y * y + z * z < distance**2)
        if not ground:
            keep &= chunks["is_ground"] == 0
        order = np.flatnonzero(keep)[np.argsort(z[keep], kind="stable")]
        voxel = np.maximum(pixels * (z[order] - CHUNK_SIDE / 2) / camera.fx, VOXEL)
        levels = np.minimum(np.log2(voxel / VOXEL).astype(np.int64), LEVELS - 1)
        return np.stack([chunks["start"][order], chunks["counts"][order, levels], levels], axis=1)


def as_words(points: Array) -> Array:
    """Point records as rows of read-only float32 words: x, y, z, and then the colour's bytes."""
    words = np.ascontiguousarray(points).view(np.float32).reshape(len(points), points.dtype.itemsize // 4)
    words.flags.writeable = False
    return words
