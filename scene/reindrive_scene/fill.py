"""Smooth interpolation across the holes of an image or a height map."""

import cv2
import numpy as np

from reindrive_scene.geometry import Array


def fill_holes(values: Array, known: Array) -> Array:
    """float32 `values`, (H, W) or (H, W, C), kept where `known` is 1 and spread smoothly to where it is 0."""
    weight = known.astype(np.float32)
    shaped = (lambda plane: plane[..., None]) if values.ndim == 3 else (lambda plane: plane)
    levels = [(values.astype(np.float32) * shaped(weight), weight)]
    while max(weight.shape) > 1:
        total, weight = cv2.pyrDown(levels[-1][0]), cv2.pyrDown(weight)
        # A cell that is half known is trusted fully, so that near values outweigh far ones.
        boost = 1 / np.maximum(weight, np.float32(0.5 if max(weight.shape) > 1 else 1e-20))
        weight = weight * boost
        levels.append((total * shaped(boost), weight))
    filled = levels[-1][0]
    for total, weight in levels[-2::-1]:
        filled = total + shaped(1 - weight) * cv2.pyrUp(filled)[: weight.shape[0], : weight.shape[1]]
    return filled
