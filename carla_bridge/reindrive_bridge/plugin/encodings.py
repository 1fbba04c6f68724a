"""Our depth, classes and instances as CARLA's BGRA pixels, and its colour converters."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from reindrive_bridge.wire import Array

FAR = 1000.0
_LEVELS = 2**24 - 1
_OPAQUE = np.uint32(0xFF000000)
_TAGS_AND_COLOURS = (
    (11, (70, 130, 180)),  # sky
    (1, (128, 64, 128)),  # ground, as road
    (3, (70, 70, 70)),  # structure, as building
    (14, (0, 0, 142)),  # car
    (14, (0, 0, 142)),  # van, as car
    (15, (0, 0, 70)),  # truck
    (16, (0, 60, 100)),  # bus
    (18, (0, 0, 230)),  # motorcycle
    (19, (119, 11, 32)),  # cyclist, as bicycle
    (12, (220, 20, 60)),  # pedestrian
    (21, (170, 120, 50)),  # obstacle, as dynamic
    (14, (0, 0, 142)),  # the recording car's own body
    (21, (170, 120, 50)),  # what moved in the recording without a label, as dynamic
    (0, (0, 0, 0)),  # fog, as unlabelled
)
"""In the order of the protocol's class numbers."""
_TAGS = np.array([tag for tag, _ in _TAGS_AND_COLOURS], np.uint32)
_PALETTE = np.zeros((256, 3), np.uint8)
_PALETTE[_TAGS] = [colour[::-1] for _, colour in _TAGS_AND_COLOURS]


def _pixels(words: Array) -> Array:
    """BGRA from words whose low three bytes are blue, green and red."""
    return (words | _OPAQUE).astype("<u4", copy=False).view(np.uint8).reshape(*words.shape, 4)


def depth_pixels(depth: Array) -> Array:
    """Red is the low byte of the share of 1000 m."""
    levels = np.rint(np.minimum(depth, FAR).astype(np.float64) * (_LEVELS / FAR)).astype(np.uint32)
    return _pixels(levels.byteswap() >> 8)


def tags(classes: Array) -> Array:
    """CARLA's semantic tags."""
    return _TAGS[classes]


def semantic_pixels(classes: Array) -> Array:
    return _pixels((_TAGS << 16)[classes])


def instance_pixels(classes: Array, instances: Array, actor_ids: Sequence[int]) -> Array:
    """Red is the tag; green and blue are the low and high bytes of CARLA's actor id."""
    ids = np.array([0, *actor_ids], np.uint32).astype(np.uint16).byteswap()
    return _pixels((_TAGS << 16)[classes] | ids[instances])


def converted(pixels: Array, converter: str) -> Array:
    """The pixels after the `carla.ColorConverter` of that name."""
    result = pixels.copy()
    if converter == "CityScapesPalette":
        result[..., :3] = _PALETTE[pixels[..., 2]]
    elif converter != "Raw":
        share = pixels[..., :3] @ np.array([65536.0, 256.0, 1.0]) / _LEVELS
        if converter == "LogarithmicDepth":
            share = np.clip(1 + np.log(np.maximum(share, 1e-9)) / 5.70378, 0.005, 1.0)
        result[..., :3] = np.rint(255 * share)[..., None]
    return result
