"""What paint and glass mirror: the recorded surroundings, under a sky as bright as it truly was."""

import cv2
import numpy as np

from reindrive_scene.assets.light import SKY_RANGE, Light
from reindrive_scene.geometry import Array

MIRRORED_RANGE = 6.0
"""The brightness of 255 in `mirrored_surroundings`, where the camera's white is 1."""
_SKY_GAIN = 1.6
"""A camera's tone curve flattens the sky by about this much."""
_BRIGHTEST_SKY = 1.45
_BURNT_SKY = np.array([0.94, 0.97, 1.09])
_SKYLINES = 0.95, 0.35
"""Radians: the mean height of the roofs and trees that no camera looked up at, in a closed street and an open one."""
_CLEAR_SKY = np.array([0.42, 0.5, 0.66])
"""Far from the sun, as shares of the brightest sky."""
_SUN_WIDTH = 0.09
"""Radians. Paint is no perfect mirror."""


def mirrored_surroundings(light: Light, sun: Array | None) -> Array:
    """(N, N) packed texels, laid out as `Light.surroundings` is. `sun` is the direction to it."""
    seen = light.surroundings[..., :3] * np.float32(SKY_RANGE / 255)
    x, y = np.meshgrid(*[np.linspace(-1, 1, len(seen))] * 2)
    elevation, azimuth = np.arcsin(1 - 2 * np.minimum(x * x + y * y, 1)), np.arctan2(y, x)
    brightness = seen.mean(axis=2)
    above = elevation > 0
    sky = seen[above & (brightness >= np.percentile(brightness[above], 96))].mean(axis=0)
    if sky.max() > 1:  # It was burnt out, so its hue is only that of the camera's gain.
        sky = sky.mean() * _BURNT_SKY

    seen_sky = above & (brightness > 0.85 * sky.mean())
    street = _carried_upwards(np.where(seen_sky[..., None], np.median(seen[above], axis=0), seen), elevation, azimuth)
    overhead = np.interp(elevation, (0.2, 1.2), (1, 0.8))[..., None]
    sky, glint = min(_SKY_GAIN, _BRIGHTEST_SKY / (sky.mean() + 1e-3)) * overhead * sky, np.float32(0)
    if sun is not None:
        flat = np.cos(elevation)
        away = 1 - np.dstack([flat * np.cos(azimuth), flat * np.sin(azimuth), np.sin(elevation)]) @ sun[:, None]
        sky = sky * (1 + np.minimum(away, 1) * (_CLEAR_SKY - 1))
        glint = MIRRORED_RANGE / (1 + away / _SUN_WIDTH**2)
    mirrored = np.where(_open_sky(seen_sky, elevation, azimuth)[..., None], sky, street) + glint
    texels = cv2.convertScaleAbs(cv2.GaussianBlur(mirrored, (0, 0), 0.7), alpha=255 / MIRRORED_RANGE)
    return cv2.cvtColor(texels, cv2.COLOR_RGB2RGBA).view(np.uint32)[..., 0]


def _open_sky(seen_sky: Array, elevation: Array, azimuth: Array) -> Array:
    """Gloss shows by the sharp edge between sky and street that slides over it, so a skyline is made up."""
    skyline = np.interp(seen_sky[(elevation > 0.1) & (elevation < 0.3)].mean(), (0, 0.5), _SKYLINES)
    bearings = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    heights = np.random.default_rng(0).normal(skyline, 0.18, len(bearings))
    return np.asarray(seen_sky | (elevation > np.interp(azimuth, bearings, heights, period=2 * np.pi)))


def _carried_upwards(street: Array, elevation: Array, azimuth: Array) -> Array:
    """Above what the cameras saw, the band over the horizon repeats."""
    lower = np.where(elevation > 0.2, 0.04 + np.abs(elevation % 0.32 - 0.16), elevation)
    places = np.dstack([np.cos(azimuth), np.sin(azimuth)]) * np.sqrt((1 - np.sin(lower)) / 2)[..., None]
    texels = ((places + 1) * (len(street) - 1) / 2).astype(np.float32)
    return cv2.GaussianBlur(cv2.remap(street, texels, None, cv2.INTER_LINEAR), (0, 0), 1.5)
