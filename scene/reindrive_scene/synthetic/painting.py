"""Paint textures. A texel holds red, green, blue, how much a part's paint tints it, and its gloss."""

from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import ArrayLike

from reindrive_scene.geometry import Array

Finish: TypeAlias = tuple[float, float, float, float, float]
GLASS: Finish = (0.07, 0.09, 0.11, 0.0, 1.0)


def matt(red: float, green: float | None = None, blue: float | None = None) -> Finish:
    return red, red if green is None else green, red if blue is None else blue, 0.0, 0.0


def noise(rng: np.random.Generator, shape: tuple[int, ...], *cells: int) -> Array:
    """Repeating noise of about unit deviation: the sum of octaves with features of these sizes, in texels."""
    height, width = shape[:2]
    total = np.zeros((height, width), np.float32)
    for cell in cells:
        coarse = rng.standard_normal((max(height // cell, 1), max(width // cell, 1)), dtype=np.float32)
        fine = cv2.resize(np.pad(coarse, 2, mode="wrap"), None, fx=cell, fy=cell, interpolation=cv2.INTER_CUBIC)
        total += fine[2 * cell : 2 * cell + height, 2 * cell : 2 * cell + width]
    return total / np.float32(len(cells) ** 0.5)


class Painting:
    """A texture that is drawn on in metres, with y up."""

    def __init__(self, pixels: tuple[int, int], extent: tuple[float, float, float, float], finish: Finish) -> None:
        """`extent` is the left, bottom, right and top."""
        self.texels = np.full((pixels[1], pixels[0], 5), finish, dtype=np.float32)
        self._origin = np.array([extent[0], extent[3]])
        self._scale = np.array([pixels[0] / (extent[2] - extent[0]), pixels[1] / (extent[1] - extent[3])])

    def polygon(self, points: ArrayLike, finish: Finish, *, closed: bool = True, thickness: int = 0) -> None:
        """Fill it or, with a thickness in texels, draw its outline."""
        corners = np.round(((np.asarray(points) - self._origin) * self._scale - 0.5) * 16).astype(np.int32)
        mask = np.zeros(self.texels.shape[:2], np.uint8)
        if thickness:
            cv2.polylines(mask, [corners], closed, 255, thickness, cv2.LINE_AA, 4)
        else:
            cv2.fillPoly(mask, [corners], 255, cv2.LINE_AA, 4)
        x, y, width, height = cv2.boundingRect(mask)
        patch = self.texels[y : y + height, x : x + width]
        patch += mask[y : y + height, x : x + width, None] / np.float32(255) * (np.array(finish, np.float32) - patch)

    def line(self, points: ArrayLike, finish: Finish, thickness: int = 1) -> None:
        self.polygon(points, finish, closed=False, thickness=thickness)

    def rectangle(self, left: float, bottom: float, right: float, top: float, finish: Finish) -> None:
        self.polygon([(left, bottom), (right, bottom), (right, top), (left, top)], finish)

    def oval(self, x: float, y: float, across: float, up: float, finish: Finish, *, squareness: float = 2) -> None:
        angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        self.polygon(np.sign(circle) * np.abs(circle) ** (2 / squareness) * (across, up) + (x, y), finish)

    def text(self, words: str, left: float, bottom: float, right: float, top: float, finish: Finish) -> None:
        mask = np.zeros((80, 60 * len(words)), np.uint8)
        cv2.putText(mask, words, (5, 60), cv2.FONT_HERSHEY_DUPLEX, 1.8, 255, 5, cv2.LINE_AA)
        x, y, width, height = cv2.boundingRect(mask)
        (x0, y0), (x1, y1) = ((np.array([(left, top), (right, bottom)]) - self._origin) * self._scale).astype(int)
        letters = cv2.resize(mask[y : y + height, x : x + width], (x1 - x0, y1 - y0), interpolation=cv2.INTER_AREA)
        patch = self.texels[y0:y1, x0:x1]
        patch += letters[..., None] / np.float32(255) * (np.array(finish, np.float32) - patch)

    def shade(self, factor: Array) -> None:
        self.texels[..., :3] *= factor[..., None]

    def weather(self, rng: np.random.Generator, amount: float, *cells: int) -> None:
        self.shade(1 + amount * noise(rng, self.texels.shape, *cells))

    def finished(self) -> Array:
        return (self.texels.clip(0, 1) * 255 + 0.5).astype(np.uint8)
