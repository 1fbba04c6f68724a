"""The asymmetric augmentations. Each takes a pair's better and worse crop, as uint8 RGB squares, in that order."""

from collections.abc import Callable

import cv2
import numpy as np

from reindrive_scene.geometry import Array

Random = np.random.Generator
Augmentation = Callable[[Array, Array, Random], tuple[Array, Array]]
_MILD = 0.3


def motion_blur(image: Array, strength: float, random: Random) -> Array:
    """Strengths run from 0 to 1, and mean the same at any size."""
    angle = random.uniform(0, np.pi)
    reach = 0.07 * strength * len(image)
    half = int(np.ceil(reach)) + 1
    along = np.linspace(-reach, reach, 4 * half)[:, None] * [np.sin(angle), np.cos(angle)]
    # Each point of the line is shared among its nearest pixels, so that the blur grows smoothly from nothing.
    rows, columns = (np.maximum(1 - np.abs(np.arange(-half, half + 1) - axis[:, None]), 0) for axis in along.T)
    return cv2.filter2D(image, -1, rows.T @ columns / len(along))


def gaussian_blur(image: Array, strength: float, random: Random) -> Array:
    return cv2.GaussianBlur(image, (0, 0), 1e-3 + 0.03 * strength * len(image))


def ghosting(image: Array, strength: float, random: Random) -> Array:
    shift = np.column_stack([np.eye(2), random.normal(0, 0.04 * strength * len(image), 2)])
    return cv2.addWeighted(image, 0.6, cv2.warpAffine(image, shift, None, borderMode=cv2.BORDER_REFLECT), 0.4, 0)


def elastic(image: Array, strength: float, random: Random) -> Array:
    side = len(image)
    field = cv2.resize(random.normal(size=(6, 6, 2)), (side, side), interpolation=cv2.INTER_CUBIC)
    where = np.indices((side, side))[::-1].transpose(1, 2, 0) + field * (0.05 * strength * side / field.std())
    return cv2.remap(image, where.astype(np.float32), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def unsharp_mask(image: Array, strength: float) -> Array:
    return cv2.addWeighted(image, 1 + 2 * strength, cv2.GaussianBlur(image, (0, 0), len(image) / 40), -2 * strength, 0)


def sharpness(image: Array) -> float:
    return float(cv2.Laplacian(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.CV_32F).var())


def ordered_strengths(random: Random) -> tuple[float, float]:
    """The second is always the greater."""
    better = random.uniform(0, 0.5)
    return better, random.uniform(better + 0.2, 1)


def both_degraded(better: Array, worse: Array, random: Random) -> tuple[Array, Array]:
    """Paper, 3.2.2: early in RL every candidate is poor, and they must still be ranked."""
    first, second = (
        motion_blur(elastic(image, strength, random), strength, random)
        for image, strength in zip((better, worse), ordered_strengths(random), strict=True)
    )
    return first, second


def sharpness_swapped(better: Array, worse: Array, random: Random) -> tuple[Array, Array]:
    blur = (motion_blur, gaussian_blur, ghosting)[random.integers(3)]
    return blur(better, random.uniform(_MILD, 1), random), unsharp_mask(worse, random.uniform(_MILD, 1))


def adversarial(better: Array, worse: Array, random: Random) -> tuple[Array, Array]:
    """Paper, appendix B: the better crop is blurred but keeps its shape, and the worse is bent and sharpened."""
    mild = random.uniform(0, _MILD)
    strong = random.uniform(_MILD, 1)
    return sharpness_swapped(elastic(better, mild, random), elastic(worse, strong, random), random)
