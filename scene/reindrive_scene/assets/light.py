"""The light of a scene, on the scale where a view's gain is 1."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reindrive_scene.geometry import Array

GAMMA = 2.2
LEANING = 0.12
SKY_RANGE = 2.0
"""The brightness of 255 in the picture of the surroundings, where the camera's white is 1."""


@dataclass(frozen=True, eq=False)
class Light:
    levels: Array
    """(3, 3): what white looks like facing down, sideways and up, in red, green and blue, where 1 is 255."""
    surroundings: Array
    """(N, N, 4) uint8: what gloss mirrors, as a disc of equal areas with the zenith in its middle."""

    @cached_property
    def leaning(self) -> Array:
        """A level vector towards the brightest sky. A surface is brighter by its normal's product with it."""
        x, y = np.meshgrid(*[np.linspace(-1, 1, len(self.surroundings))] * 2)
        energy = self.surroundings[..., 1] ** GAMMA * (x * x + y * y < 0.5)
        towards = np.arctan2(np.sum(energy * y), np.sum(energy * x))
        return LEANING * np.array([np.cos(towards), np.sin(towards), 0], np.float32)

    def on(self, normals: Array) -> Array:
        """(..., 3) factors that light bare colours with (..., 3) normals."""
        up = normals[..., 2:]
        below, level, above = self.levels
        return level + np.maximum(up, 0) * (above - level) + np.minimum(up, 0) * (level - below)
