"""Image files."""

from pathlib import Path

import cv2
import numpy as np

from reindrive.png import encode_png
from reindrive_scene.geometry import Array

DEPTH_STEPS_PER_METRE = 256


def write_png(path: Path, image: Array) -> None:
    """An RGB image, or one channel of uint8, uint16 or bool (white for true)."""
    pixels = image.view(np.uint8) * np.uint8(255) if image.dtype == bool else image
    path.write_bytes(encode_png(pixels))


def depth_as_uint16(depth: Array) -> Array:
    """KITTI's encoding: 256 steps a metre, and zero for the sky and whatever is over 256 m away."""
    _, within = cv2.threshold(depth, 65535 / DEPTH_STEPS_PER_METRE, 0, cv2.THRESH_TOZERO_INV)
    return cv2.multiply(within, float(DEPTH_STEPS_PER_METRE), dtype=cv2.CV_16U)
