"""The generator that needs no weights: the reprojected image, with what no camera saw filled in."""

import cv2
import numpy as np

from reindrive_generator.generator import Generator, Stream
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.fill import fill_holes
from reindrive_scene.geometry import Array

FILL_STEP = 4


def fill_unknown(image: Array, unknown: Array) -> Array:
    """Fill the masked pixels smoothly from around them."""
    if not unknown.any():
        return image
    height, width = unknown.shape
    size = -(-width // FILL_STEP), -(-height // FILL_STEP)
    known = 1 - cv2.resize(unknown.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA) / np.float32(255)
    # Unknown pixels are black, so a small copy holds each colour times its share.
    colours = cv2.resize(image, size, interpolation=cv2.INTER_AREA) / np.maximum(known, np.float32(0.2))[..., None]
    filled = cv2.convertScaleAbs(fill_holes(colours, known * (known >= 0.2)))
    return cv2.copyTo(cv2.resize(filled, (width, height)), unknown.view(np.uint8), image.copy())


class Reproject(Generator, Stream):
    """It keeps no state, so it is its own stream."""

    name = "reproject"
    channels = frozenset({Channel.REPROJECTED, Channel.UNKNOWN})

    def stream(self, *, seed: int = 0) -> Stream:
        return self

    def step(self, conditions: Conditions) -> Array:
        assert conditions.reprojected is not None and conditions.unknown is not None
        return fill_unknown(conditions.reprojected, conditions.unknown)
