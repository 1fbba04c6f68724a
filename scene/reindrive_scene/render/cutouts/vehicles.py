"""Cut a vehicle out of a recorded image, along the edge that is nearest its fitted body's outline."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from reindrive_scene.assets.repaint import Paintwork
from reindrive_scene.geometry import Array, Pose, box_corners
from reindrive_scene.render.cutouts.cutout import Cutout, matted, signed_distance
from reindrive_scene.render.cutouts.lining_up import LinedUp, colour_odds, edge_evidence, line_up
from reindrive_scene.render.projection import project_points
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import View

_REACH = 0.16
"""Metres by which the true outline may differ from the body's."""
_SILL = 0.4
_SUBPIXELS = 4
_UNLIT_LAMP = 135, 40, 42
_LARGEST_LAMP = 0.2
"""Square metres. More is paint."""


def cut_out_vehicle(
    view: View, photograph: Array, actor: RecordedActor, label_from_model: Pose, paintwork: Paintwork
) -> Cutout | None:
    model, state = paintwork.model, actor.state_at(view.time)
    mesh = model.levels[0]
    lined = line_up(
        view, photograph, actor, state.world_from_actor @ label_from_model, mesh, speed=state.speed, twice=False
    )
    if lined is None or np.count_nonzero(body := lined.inverse_depth > 0) < 30:
        return None
    shape = lined.image.shape[:2]
    zoom = np.divide(shape, body.shape)[::-1]
    heights = mesh.vertices[0, mesh.triangles[:, 0], 2][lined.faces]
    outline = _filled((_snapped_outline(lined, body, heights) + 0.5) * zoom - 0.5, shape)
    outline = cv2.GaussianBlur(outline, (0, 0), 0.6)

    # The dark road under it comes too, as no drawn shadow meets the tyres as well.
    u, v, inverse_depth = project_points(
        lined.projector, box_corners(np.eye(4), (0.86 * model.size[0], 0.88 * model.size[1], 0.3))
    )
    corners = np.column_stack([u, v]) * lined.image_from_projected[:, 0] + lined.image_from_projected[:, 1]
    under = _filled(cv2.convexHull(corners.astype(np.float32))[:, 0], shape) * (inverse_depth.min() > 0)
    under = cv2.blur(under, (int(0.25 * lined.detail) | 1, int(0.09 * lined.detail) | 1))

    # It may have stood on grass, which is not to follow it onto the road.
    image = lined.image.copy()
    greenness = cv2.subtract(image[..., 1], cv2.addWeighted(image[..., 0], 0.5, image[..., 2], 0.5, 0))
    image[..., 1] -= cv2.multiply(greenness, under, scale=1 / 255)

    open_view = cv2.copyMakeBorder(lined.clear.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    in_view = np.clip(cv2.distanceTransform(open_view, cv2.DIST_L2, 3)[1:-1, 1:-1] / (0.12 * lined.metre) - 0.4, 0, 1)
    return Cutout(
        pixels=matted(image, np.maximum(outline, under), outline),
        detail=lined.detail,
        projector=lined.projector,
        image_from_projected=lined.image_from_projected,
        maps=np.dstack([in_view, signed_distance(body) / np.float32(lined.metre)]),
        paintable=lambda: _paintable(lined, paintwork),
    )


def with_lamps_off(cutout: Cutout, white: float) -> Cutout:
    """Small patches that glow red, with their burnt-out middles, are dimmed. `white` is 1 where white paint is 255."""
    colours, unlit = (
        cutout.pixels[..., :3].astype(np.float32),
        np.multiply(_UNLIT_LAMP, min(white, 1), dtype=np.float32),
    )
    red, green, blue = cv2.split(colours)
    glows = (red > 1.3 * unlit[0]) & (red > 1.35 * np.maximum(green, blue)) & (cutout.pixels[..., 3] > 0)
    hand = np.ones((int(0.1 * cutout.detail) | 1,) * 2, np.uint8)
    _, patches, stats, _ = cv2.connectedComponentsWithStats(
        cv2.morphologyEx(glows.view(np.uint8), cv2.MORPH_CLOSE, hand)
    )
    lamps = (patches > 0) & (stats[:, cv2.CC_STAT_AREA] < _LARGEST_LAMP * cutout.detail**2)[patches]
    if not lamps.any():
        return cutout
    share = np.minimum(2 * cv2.GaussianBlur(lamps.astype(np.float32), (0, 0), 0.015 * cutout.detail + 0.3), 1)
    dimmed = np.minimum(colours, unlit + 0.2 * (colours - unlit))
    return cutout.with_colours(colours + share[..., None] * (dimmed - colours))


def _snapped_outline(lined: LinedUp, body: Array, heights: Array) -> Array:
    """(N, 2) points in the window."""
    contours, _ = cv2.findContours(body.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    columns, rows = max(contours, key=len)[:, 0].T
    points = gaussian_filter1d(np.column_stack([columns, rows]).astype(np.float32), 1.5, axis=0, mode="wrap")
    along = np.roll(points, -2, axis=0) - np.roll(points, 2, axis=0)
    normals = along[:, ::-1] * (-1, 1) / np.maximum(np.hypot(*along.T), 1e-6)[:, None]
    odds = colour_odds(lined.small, body, lined.metre, 0.1)
    evidence = edge_evidence(lined.small, odds, points, normals, 0, lined.metre)
    steps = np.arange(evidence.shape[1]) - evidence.shape[1] / 2 + 0.5
    # Beneath the sills a shadow hides the outline.
    evidence *= (lined.clear[rows, columns] & (heights[rows, columns] > _SILL))[:, None]
    evidence = gaussian_filter1d(evidence, 0.07 * lined.metre, axis=0, mode="wrap")
    offsets = steps[np.argmax(evidence - 0.5 * ((steps - 0.5) / (_REACH * lined.metre)) ** 2, axis=1)]
    offsets = gaussian_filter1d(median_filter(offsets, int(0.4 * lined.metre) | 1, mode="wrap"), 2.5, mode="wrap")
    return np.asarray(points + normals * offsets[:, None])


def _paintable(lined: LinedUp, paintwork: Paintwork) -> Array:
    mesh, body = paintwork.model.levels[0], lined.inverse_depth > 0
    (rows, columns), faces = np.nonzero(body), lined.faces[body]
    corners = project_points(lined.projector, mesh.vertices[0])[:2].T
    corners = (corners * lined.window_from_projected[:, 0] + lined.window_from_projected[:, 1])[mesh.triangles[faces]]
    x, y = np.moveaxis(corners - np.column_stack([columns, rows])[:, None], -1, 0)
    weights = np.abs(np.roll(x, 1, 1) * np.roll(y, 2, 1) - np.roll(x, 2, 1) * np.roll(y, 1, 1)) + 1e-9
    uv = np.einsum("nc,nck->nk", weights / weights.sum(axis=1, keepdims=True), mesh.uv[faces])
    paintable = np.zeros(body.shape, np.float32)
    paintable[body] = paintwork.paintable_at(mesh.charts[faces], uv)
    # The true outline may lie outside the body's, and the road below it stays as it is.
    beside = cv2.dilate(paintable, np.ones((9, 9), np.uint8), anchor=(4, 0))
    return cv2.blur(np.where(body, paintable, beside), (3, 3))


def _filled(polygon: Array, shape: tuple[int, ...]) -> Array:
    corners = np.rint(np.clip(polygon, -1e4, 1e4) * 2**_SUBPIXELS).astype(np.int32)
    filled = cv2.fillPoly(np.zeros(shape, np.uint8), [corners], (255,), cv2.LINE_AA, _SUBPIXELS)
    # OpenCV draws the outline's own pixels too.
    return cv2.addWeighted(filled, 0.4, cv2.erode(filled, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))), 0.6, 0)
