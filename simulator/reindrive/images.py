"""Image files."""

from pathlib import Path

import cv2
import numpy as np

from reindrive_scene.geometry import Array

DEPTH_STEPS_PER_METRE = 256


def write_png(path: Path, image: Array) -> None:
    """An RGB image, or one channel of uint8, uint16 or bool (white for true)."""
    pixels = image.view(np.uint8) * np.uint8(255) if image.dtype == bool else image
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels)[1])


def depth_as_uint16(depth: Array) -> Array:
    """KITTI's encoding: 256 steps a metre, and zero for the sky and whatever is over 256 m away."""
    steps = np.rint(depth * DEPTH_STEPS_PER_METRE)
    return np.where(steps < 1 << 16, steps, 0).astype(np.uint16)
