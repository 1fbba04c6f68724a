"""Colours for the pixels of a picture that no camera saw."""

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.conditions import PixelClass
from reindrive_scene.fill import fill_holes
from reindrive_scene.geometry import Array
from reindrive_scene.support.threads import lean_kernel

FILL_PIXELS = 50_000
"""The size at which holes are filled."""
REACH = 0.25
"""Of the image's width: how far a colour is carried along the street."""
_PLAIN = (200, 210, 222), (104, 104, 106), (112, 110, 104)
"""Sky, ground and walls, for a picture that shows none."""


def fill_unknown(image: Array, unknown: Array, classes: Array, camera: Camera) -> Array:
    """Fill ground from ground, walls from walls and sky from sky, continuing the lines that run along the street."""
    if not unknown.any():
        return image
    step = int(np.ceil(np.sqrt(unknown.size / FILL_PIXELS)))
    small = camera.stretched(-(-camera.width // step), -(-camera.height // step))
    size = small.width, small.height
    colours, kinds = (cv2.resize(each, size, interpolation=cv2.INTER_NEAREST_EXACT) for each in (image, classes))
    holes = cv2.resize(cv2.dilate(unknown.view(np.uint8), np.ones((step + 2, step + 2), np.uint8)), size) > 0
    kinds = np.minimum(kinds, np.uint8(PixelClass.STRUCTURE + 1))
    filled = colours.copy()
    for kind in np.unique(kinds[holes]):
        donors = (kinds == min(kind, PixelClass.STRUCTURE)) & ~holes
        if donors.any():
            cv2.copyTo(_spread(colours, donors), (holes & (kinds == kind)).view(np.uint8), filled)
        else:
            filled[holes & (kinds == kind)] = _PLAIN[min(kind, PixelClass.STRUCTURE)]
    ahead = small.matrix @ camera.ego_from_camera[0, :3]
    _carry_along(colours, holes, kinds, ahead, int(REACH * small.width), filled)
    smooth = cv2.resize(cv2.blur(filled, (2, 2)), (camera.width, camera.height))
    return cv2.copyTo(smooth, unknown.view(np.uint8), image.copy())


def _spread(colours: Array, known: Array) -> Array:
    size = -(-known.shape[1] // 3), -(-known.shape[0] // 3)
    share = cv2.resize(known.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    total = cv2.resize(cv2.copyTo(colours, known.view(np.uint8)), size, interpolation=cv2.INTER_AREA)
    means = fill_holes(total / np.maximum(share, np.float32(0.05))[..., None], share)
    return cv2.resize(cv2.convertScaleAbs(means), known.shape[::-1])


@lean_kernel
def _carry_along(colours: Array, holes: Array, kinds: Array, ahead: Array, reach: int, filled: Array) -> None:
    """Blend in the nearest known colours of the same kind on the line to `ahead`, the street's vanishing point."""
    height, width = holes.shape
    for row in range(height):
        for column in range(width):
            if not holes[row, column] or kinds[row, column] == PixelClass.SKY:
                continue
            across, down = ahead[0] - ahead[2] * column, ahead[1] - ahead[2] * row
            length = max(np.hypot(across, down), 1e-6)
            weight = 1.0 / reach
            red, green, blue = (
                filled[row, column, 0] * weight,
                filled[row, column, 1] * weight,
                filled[row, column, 2] * weight,
            )
            for sign in (1, -1):
                found = 0
                for distance in range(1, reach, 2):
                    x, y = (
                        int(column + 1.5 + sign * distance * across / length) - 1,
                        int(row + 1.5 + sign * distance * down / length) - 1,
                    )
                    if found == 4 or not (0 <= x < width and 0 <= y < height) or sign * distance * ahead[2] > length:
                        break
                    if not holes[y, x] and kinds[y, x] == kinds[row, column]:
                        share = 1 / distance - 1 / reach
                        red += share * colours[y, x, 0]
                        green += share * colours[y, x, 1]
                        blue += share * colours[y, x, 2]
                        weight += share
                        found += 1
            filled[row, column, 0], filled[row, column, 1], filled[row, column, 2] = (
                red / weight,
                green / weight,
                blue / weight,
            )
