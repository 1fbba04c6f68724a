"""Settle a rough outline on the colours and edges of a picture."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.support.threads import f32, kernel, lean_kernel

_SURE = 6.0
"""Log odds that nothing in the picture changes."""
_LIGHTS, _TONES, _LIGHT_STEP, _TONE_STEP = 16, 6, 10, 8
"""The bins of brightness and of each of two tones, and their widths."""
_BAND = 0.07
"""Of the height. Colours are compared within such bands, as what is hair at the top may be road at the bottom."""


def outlined(image: Array, odds: Array, height: float, by_colour: float, rounds: int = 1) -> Array:
    """The share of each pixel that shows something. The float32 log `odds` set the grid, and `height` is on it."""
    colours, share = as_compared(resized(image, odds.shape)), _shares(1.5 * odds)
    for _ in range(rounds):
        share = settled(colours, _with_colours(colours, odds, share, max(_BAND * height, 1.0), by_colour), height)
    return share


def lifted(image: Array) -> Array:
    """Shadows spread out, so that a dark car differs from a dark wall."""
    return cv2.LUT(image, (255 * np.linspace(0, 1, 256) ** 0.6).astype(np.uint8))


def as_compared(image: Array) -> Array:
    """Brightness and two tones, which count for more, as shade hardly changes them."""
    return cv2.multiply(cv2.cvtColor(lifted(image), cv2.COLOR_RGB2YCrCb), (1, 2.5, 2.5, 0), dtype=cv2.CV_32F)


def settled(colours: Array, odds: Array, height: float) -> Array:
    """Let each pixel lean towards its neighbours of like colour, so that the outline comes to lie on edges."""
    radius, share = max(round(0.06 * height), 2), _shares(odds)
    doubtful = np.flatnonzero(np.abs(odds) < _SURE)
    spread = max(0.25 * float(cv2.meanStdDev(colours)[1][0, 0]), 4)
    neighbours, weights = _alike(colours, doubtful, radius, spread)
    for _ in range(3):
        before, share = share, share.copy()
        around = cv2.GaussianBlur(before, (0, 0), 1.5)
        _lean(odds.ravel(), before.ravel(), around.ravel(), doubtful, neighbours, weights, share.ravel())
    return np.clip(1.6 * cv2.GaussianBlur(share, (0, 0), 0.9) - 0.3, 0, 1)


def resized(plane: Array, shape: Sequence[int]) -> Array:
    shrinks = shape[0] < len(plane)
    return cv2.resize(plane, (shape[1], shape[0]), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def _shares(odds: Array) -> Array:
    return 1 / (1 + cv2.exp(-np.maximum(odds, -20)))


@kernel
def _with_colours(colours: Array, odds: Array, share: Array, band: float, weight: float) -> Array:
    """The odds, plus those that each pixel's colour lies inside and not outside, among the pixels at its height."""
    height, width = odds.shape
    middle = np.zeros(3)
    for row in range(height):
        for column in range(width):
            for channel in range(3):
                middle[channel] += colours[row, column, channel] / odds.size
    # Bands and brightness have an empty bin at each end, for the neighbours of the outermost.
    counts = np.zeros((int(height / band) + 3, _LIGHTS + 2, _TONES * _TONES, 2), np.float32)
    totals, bins = np.zeros((len(counts), 2), np.float32), np.empty((height, width, 2), np.uint8)
    for row in range(height):
        level = int(row / band) + 1
        for column in range(width):
            light = _bin(colours[row, column, 0] - middle[0], _LIGHT_STEP, _LIGHTS) + 1
            tone = _TONES * _bin(colours[row, column, 1] - middle[1], _TONE_STEP, _TONES)
            tone += _bin(colours[row, column, 2] - middle[2], _TONE_STEP, _TONES)
            bins[row, column, 0], bins[row, column, 1] = light, tone
            for side, part in enumerate((share[row, column], f32(1) - share[row, column])):
                counts[level, light, tone, side] += part * part
                totals[level, side] += part * part
    found = odds.copy()
    for row in range(height):
        for column in range(width):
            if abs(odds[row, column]) < _SURE:
                at = int(row / band) + 1, bins[row, column, 0], bins[row, column, 1]
                ratio = _likelihood(counts, totals, at, 0) / _likelihood(counts, totals, at, 1)
                found[row, column] += weight * min(max(math.log(ratio), -2.5), 2.5)
    return found


@lean_kernel
def _bin(value: float, step: int, count: int) -> int:
    return int(min(max(value / step + count / 2, 0), count - 1))


@lean_kernel
def _likelihood(counts: Array, totals: Array, at: tuple[int, int, int], side: int) -> float:
    (level, light, tone), count, total = at, 0.0, 3.0
    for step, weight in ((-1, 0.6), (0, 1.0), (1, 0.6)):
        beside = counts[level + step, light - 1, tone, side] + counts[level + step, light + 1, tone, side]
        count += weight * (counts[level + step, light, tone, side] + 0.3 * beside)
        total += weight * 1.6 * totals[level + step, side]
    return count / total + 0.004


@kernel
def _alike(colours: Array, pixels: Array, radius: int, spread: float) -> tuple[Array, Array]:
    """Every second pixel within `radius` of each of the `pixels`, and a weight for how like it each is."""
    height, width, _ = colours.shape
    neighbours = np.empty((len(pixels), (radius + 1) ** 2), np.uint32)
    weights, scale = np.empty(neighbours.shape, np.float32), f32(0.5 / 4 / spread**2)
    for index in range(len(pixels)):
        (row, column), place, total = divmod(pixels[index], width), 0, f32(1)
        light, red, blue = colours[row, column, 0], colours[row, column, 1], colours[row, column, 2]
        for down in range(row - radius, row + radius + 1, 2):
            y = np.uint64(min(max(down, 0), height - 1))
            for across in range(column - radius, column + radius + 1, 2):
                x = np.uint64(min(max(across, 0), width - 1))
                apart = (colours[y, x, 0] - light) ** 2 + (colours[y, x, 1] - red) ** 2 + (colours[y, x, 2] - blue) ** 2
                root = max(f32(1) - f32(0.87) * scale * apart, f32(0)) ** 2  # A bell with no exponential.
                neighbours[index, place], weights[index, place] = y * np.uint64(width) + x, root * root
                place, total = place + 1, total + root * root
        for place in range(weights.shape[1]):
            weights[index, place] /= total
    return neighbours, weights


@lean_kernel
def _lean(
    odds: Array, before: Array, around: Array, pixels: Array, neighbours: Array, weights: Array, after: Array
) -> None:
    for index, pixel in enumerate(pixels):
        alike = f32(0)
        for place in range(weights.shape[1]):
            alike += weights[index, place] * (before[neighbours[index, place]] - f32(0.5))
        after[pixel] = 1 / (1 + math.exp(-f32(odds[pixel] + 8 * alike + 5 * (around[pixel] - 0.5))))
