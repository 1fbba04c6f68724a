"""The blur, noise and black level of a scene's camera, for pixels that were drawn and not photographed."""

import functools
import zlib
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.scene import Scene

_OWN_BLUR = 0.6
"""Pixels of blur that a drawn edge has already, as `_blur_of` measures it."""
_LEAST_BLUR, _MOST_BLUR = 0.3, 2.5
_TILE = 256
_GRAININESS = np.sqrt(np.minimum(np.arange(256, dtype=np.float32) / 150, 1))
"""For each pixel value, the share of the noise that it shows."""


@dataclass(frozen=True)
class CameraLook:
    blur: float
    """The sigma to add to a drawn edge, in radians."""
    noise: float
    """The sigma of a flat patch, out of 255."""
    black: float
    """The darkest that anything gets, at a gain of 1."""

    @classmethod
    def of(cls, scene: Scene) -> "CameraLook":
        views = [view for view in scene.views if view.camera.name == scene.cameras[0].name]
        view = views[len(views) // 2]
        image = view.image()
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
        blur = np.sqrt(max(_blur_of(grey) ** 2 - _OWN_BLUR**2, 0)) / view.camera.fx
        return cls(float(blur), _noise_of(grey), black_of(image) / float(view.gain.mean()))

    @staticmethod
    def lift(canvas: Canvas, window: tuple[slice, slice], instance: int, black: Array, *, photographed: bool) -> None:
        """Add the flare that makes the picture's darkest pixels `black`. Parts of a photograph have it already."""
        assert canvas.rgb is not None
        power, pixels = 6 if photographed else 2.2, canvas.rgb[window]
        tones = (np.arange(256.0)[:, None, None] ** power + black**power) ** (1 / power)
        own = (canvas.instances[window] == instance).view(np.uint8)
        if own.any():
            cv2.copyTo(cv2.LUT(pixels, np.minimum(tones + 0.5, 255).astype(np.uint8)), own, pixels)

    def apply(self, canvas: Canvas, window: tuple[slice, slice], instance: int, *, outline_only: bool) -> None:
        """Give it to the actor that has just been drawn. A photograph has it already, except along its outline."""
        own = (canvas.instances[window] == instance).view(np.uint8)
        if canvas.rgb is None or not own.any():
            return
        pixels, inverse_depth = canvas.rgb[window], canvas.inverse_depth[window]
        if (sigma := min(self.blur * canvas.camera.fx, _MOST_BLUR)) > _LEAST_BLUR:
            reach = np.ones((2 * round(sigma + 0.5) + 1,) * 2, np.uint8)
            # What stands in front of it keeps its pixels.
            blurred = (cv2.dilate(inverse_depth * own, reach) >= np.maximum(inverse_depth, 1e-9)).view(np.uint8)
            blurred = blurred - cv2.erode(own, reach) if outline_only else blurred
            cv2.copyTo(cv2.GaussianBlur(pixels, (0, 0), sigma), blurred, pixels)
        if not outline_only:
            # New in each frame, and the same whenever that frame is drawn.
            row, column = divmod(zlib.crc32(canvas.world_from_camera.tobytes()) % _TILE**2, _TILE)
            rows, columns = (np.arange(side) + start for side, start in zip(own.shape, (row, column), strict=True))
            grain = _grain(self.noise).take(rows, axis=0, mode="wrap").take(columns, axis=1, mode="wrap")
            grain = cv2.multiply(grain, cv2.LUT(pixels, _GRAININESS), dtype=cv2.CV_16S)
            cv2.copyTo(cv2.add(pixels, grain, dtype=cv2.CV_8U), own, pixels)


def black_of(image: Array) -> float:
    """The darkest that anything is in an image. Flare lifts it, by more in some images than in others."""
    step = image.shape[1] // 200 + 1
    return float(np.percentile(image[::step, ::step, 1], 0.5))


@functools.lru_cache(8)
def _grain(sigma: float) -> Array:
    grain = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((_TILE, _TILE)), (0, 0), 0.6)
    return np.dstack([np.rint(grain * sigma / grain.std()).astype(np.int16)] * 3)


def _blur_of(grey: Array) -> float:
    """From how much its strongest edges lose by a further blur of one pixel."""
    sharp, soft = (np.abs(cv2.Sobel(each, -1, 1, 0, ksize=1)) for each in (grey, cv2.GaussianBlur(grey, (0, 0), 1)))
    peaks = (soft >= cv2.dilate(soft, np.ones((1, 5), np.uint8))) & (soft > max(np.percentile(soft[::3], 97), 4))
    if not peaks.any():
        return 0.0
    return float(max(np.median(sharp[peaks] / soft[peaks]) ** 2 - 1, 0.1) ** -0.5)


def _noise_of(grey: Array) -> float:
    """From the flattest patches that are neither black nor burnt out."""
    patches = functools.partial(
        cv2.resize, dsize=(grey.shape[1] // 8 + 1, grey.shape[0] // 8 + 1), interpolation=cv2.INTER_AREA
    )
    level, variance = patches(grey), patches((grey - cv2.blur(grey, (5, 5))) ** 2)
    usable = variance[(level > 25) & (level < 225)]
    return min(float(np.sqrt(np.percentile(usable, 15))), 5.0) if len(usable) else 0.0
