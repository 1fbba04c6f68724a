"""Lit lamps, and the glare that a camera sees round them."""

import cv2
import numpy as np

from reindrive_scene.geometry import Array, Pose, transform_points, unit
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.lamps import SPACING, Lamp
from reindrive_scene.render.projection import project_points
from reindrive_scene.state import Lights

_AMBER = ((255, 140, 10), (255, 215, 110))
_WHITE = ((235, 235, 225), (255, 255, 255))
_COLOURS = {
    Lights.BRAKE: ((255, 24, 20), (255, 92, 66)),
    Lights.LEFT: _AMBER,
    Lights.RIGHT: _AMBER,
    Lights.HEAD: _WHITE,
    Lights.REVERSE: _WHITE,
}
"""At a lamp's edge, and in its middle, where the camera's colours wash out."""
_BEHIND = 0.15
"""Metres behind the nearest surface at which a lamp is hidden."""
_GLARE_WIDTH, _GLARE = 0.05, 0.45
_MAX_SIGMA = 8.0


def draw_lamp(canvas: Canvas, light: Lights, lamp: Lamp, world_from_model: Pose, scale: Array) -> None:
    """Call it once the lamp's vehicle has been drawn."""
    if canvas.rgb is None:
        return
    points = transform_points(world_from_model, lamp.points * scale)
    u, v, inverse_depth = project_points(canvas.projector(), points)
    height, width = canvas.inverse_depth.shape
    towards_eye = unit(canvas.world_from_camera[:3, 3] - points)
    facing = np.sum(towards_eye * (lamp.normals @ world_from_model[:3, :3].T), axis=1)
    seen = (inverse_depth > 0) & (facing > 0) & (u >= 0) & (u < width - 1) & (v >= 0) & (v < height - 1)
    u, v, inverse_depth, areas = (each[seen] for each in (u, v, inverse_depth, lamp.areas * facing))
    pixels_per_metre = canvas.camera.fx * inverse_depth
    nearest = canvas.inverse_depth[np.rint(v).astype(int), np.rint(u).astype(int)]
    areas = areas * (nearest * (1 / inverse_depth - _BEHIND - 2 / pixels_per_metre) < 1) * pixels_per_metre**2
    if not areas.any():
        return

    detail = float(pixels_per_metre.mean())
    sigma, glare_sigma = np.clip([0.7 * SPACING * detail, _GLARE_WIDTH * detail], (0.5, 1.2), _MAX_SIGMA).tolist()
    margin = int(2.5 * glare_sigma) + 2
    left, top = max(int(u.min()) - margin, 0), max(int(v.min()) - margin, 0)
    window = canvas.rgb[top : int(v.max()) + margin, left : int(u.max()) + margin]
    cover = cv2.GaussianBlur(_spread(u - left, v - top, areas, window.shape[:2]), (0, 0), sigma)
    glare = cv2.GaussianBlur(np.minimum(cover, 1), (0, 0), glare_sigma)
    # A lamp outshines its surroundings, so it fills a pixel that it only partly covers.
    cover = np.minimum((1.5 + 40 / detail) * cover, 1)
    rows, columns = np.nonzero(glare + cover > 0.01)
    share, glow, old = cover[rows, columns, None], glare[rows, columns, None], window[rows, columns]
    edge, middle = np.array(_COLOURS[light], np.float32)
    lit = old + 0.92 * share * (edge + np.minimum(1.3 * glow, 1) ** 2 * (middle - edge) - old)
    window[rows, columns] = np.minimum(lit + _GLARE * glow * (1 - share) * edge + 0.5, 255)


def _spread(u: Array, v: Array, amounts: Array, shape: tuple[int, ...]) -> Array:
    """An image in which each amount is shared by the four pixels round its place."""
    across, down, first = u % 1, v % 1, v.astype(int) * shape[1] + u.astype(int)
    pixels = np.concatenate([first, first + 1, first + shape[1], first + shape[1] + 1])
    shares = np.array([(1 - across) * (1 - down), across * (1 - down), (1 - across) * down, across * down])
    return np.bincount(pixels, (shares * amounts).ravel(), shape[0] * shape[1]).reshape(shape).astype(np.float32)
