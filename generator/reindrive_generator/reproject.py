"""The generator that needs no weights: the reprojected image, with what no camera saw filled in."""

import cv2
import numpy as np

from reindrive_generator.generator import Generator, Stream
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.geometry import Array


def fill_unknown(image: Array, unknown: Array) -> Array:
    """Fill the masked pixels smoothly from around them."""
    if not unknown.any():
        return image
    levels = [np.dstack([image, ~unknown]).astype(np.float32)]
    while max(levels[-1].shape[:2]) > 1:
        levels.append(cv2.pyrDown(levels[-1]))
    filled = levels[-1][..., :3] / np.maximum(levels[-1][..., 3:], 1e-6)
    for level in levels[-2::-1]:
        filled = level[..., :3] + (1 - level[..., 3:]) * cv2.resize(filled, level.shape[1::-1])
    return np.clip(filled + 0.5, 0, 255).astype(np.uint8)


class Reproject(Generator, Stream):
    """It keeps no state, so it is its own stream."""

    name = "reproject"
    channels = frozenset({Channel.REPROJECTED, Channel.UNKNOWN})

    def stream(self, *, seed: int = 0) -> Stream:
        return self

    def step(self, conditions: Conditions) -> Array:
        assert conditions.reprojected is not None and conditions.unknown is not None
        return fill_unknown(conditions.reprojected, conditions.unknown)
