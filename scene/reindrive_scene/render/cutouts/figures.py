"""Cut a person or a rider out of a recorded image.

Their Gaussians say roughly where they are, and the rest of the model says what the image would be without them.
"""

from dataclasses import replace

import cv2
import numpy as np

from reindrive_scene.gaussians import Gaussians, Role
from reindrive_scene.geometry import Array, box_corners, pose_after
from reindrive_scene.render.bodies import PlacedBodies
from reindrive_scene.render.cutouts.cutout import Cutout, matted
from reindrive_scene.render.outlines import as_compared, settled
from reindrive_scene.render.projection import project_points
from reindrive_scene.render.splatting.rasteriser import Scratch, draw_gaussians, viewpoint_of
from reindrive_scene.render.splatting.tiles import CLEAR
from reindrive_scene.state import Kind
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import View

_WORKING_DETAIL = 60.0
"""Pixels to a metre at which the outline is found."""
_LEVELS = (-0.03, 0.02, 0.25, 0.45, 0.6, 0.78, 0.86, 0.93, 1.0, 1.05)
_CORE = (0, 0.04, 0.06, 0.08, 0.085, 0.085, 0.035, 0.045, 0.01, 0)
_REACH = (0, 0.36, 0.28, 0.22, 0.22, 0.2, 0.15, 0.13, 0.11, 0)
"""At each of those shares of a person's height: the half width that is nearly always them, and that may be."""
_RIDER = np.vstack(
    [
        np.multiply(each, [(x, y, 1) for x in (-1, 1) for y in (-1, 1)])
        for each in ((0.33, 0.12, -0.02), (0.56, 0.45, 0.2), (0.5, 0.6, 1.1))
    ]
)
"""Shares of a box that enclose a rider and a bicycle, but little of their shadow."""


def cut_out_figure(
    view: View, photograph: Array, actor: RecordedActor, model: Gaussians, placed: PlacedBodies
) -> Cutout | None:
    """`placed` is what the view shows. None if no whole figure can be made out."""
    camera, projector = view.camera, view.projector(view.camera, actor.pose_at(view.time))
    axis = np.array([(0, 0, 0), (0, 0, actor.size[2])])
    u, v, inverse_depth = project_points(projector, np.vstack([axis, box_corners(np.eye(4), actor.size)]))
    detail, limits = camera.fx * float(inverse_depth[0]), np.array([camera.width, camera.height])
    low = np.clip(np.array([u.min(), v.min()]) - 0.25 * detail, 0, limits).astype(int)
    high = np.clip(np.array([u.max(), v.max()]) + 0.25 * detail, 0, limits).astype(int)
    if inverse_depth.min() <= 0 or (high - low).min() < 8:
        return None
    image = photograph[low[1] : high[1], low[0] : high[0]]
    size = np.rint((high - low) * min(_WORKING_DETAIL / detail, 2)).astype(int).tolist()
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC)
    zoom = size / (high - low)
    opacity, empty = _with_and_without(model, placed, view, actor, low, high, size)
    ends = (np.column_stack([u, v])[:2] - low) * zoom
    room = np.ones(opacity.shape, np.uint8)
    if actor.kind is Kind.CYCLIST:
        outline = (project_points(projector, _RIDER * actor.size)[:2].T - low) * zoom
        room = cv2.fillConvexPoly(0 * room, cv2.convexHull(np.rint(outline).astype(np.int32)), (1,))
    if (body := _separated(small, empty, opacity, room, ends, actor.kind)) is None:
        return None
    outline = cv2.resize(body, image.shape[1::-1], interpolation=cv2.INTER_AREA if zoom[0] > 1 else cv2.INTER_CUBIC)
    outline = cv2.convertScaleAbs(np.clip((outline - 0.5) * max(1 / zoom[0], 1) + 0.5, 0, 1), alpha=255)
    waist = 0.5 if actor.kind is Kind.PEDESTRIAN else 0.56
    levels = (np.arange(len(body)) - ends[0, 1]) / (ends[1, 1] - ends[0, 1])
    top = np.interp(levels, (waist - 0.04, waist + 0.02, 0.82, 0.87), (0, 1, 1, 0)).astype(np.float32)
    return Cutout(
        pixels=matted(image, outline, outline),
        detail=detail,
        projector=projector,
        image_from_projected=np.column_stack([(1, 1), -low]),
        maps=np.array([[[1, 0]]], np.float32),
        paintable=lambda: top[:, None] * cv2.dilate(body, np.ones((3, 3), np.uint8)),
    )


def _with_and_without(
    model: Gaussians, placed: PlacedBodies, view: View, actor: RecordedActor, low: Array, high: Array, size: list[int]
) -> tuple[Array, Array]:
    """In a part of a view: the opacity of the actor's Gaussians, and the picture of all the others."""
    camera, (width, height) = view.camera, (high - low).tolist()
    window = replace(camera, width=width, height=height, cx=camera.cx - low[0], cy=camera.cy - low[1]).stretched(*size)
    delay = view.shutter[:2] @ ((low + high) / 2 / (camera.width, camera.height) - 0.5)
    eye = pose_after(view.world_from_camera, view.shutter[2:5], view.shutter[5:], delay)

    def drawn(part: Gaussians, chosen: Array) -> Array:
        bodies, magnification = (
            (placed.bodies[chosen], placed.world_from_bodies[chosen]),
            window.fx / view.map_camera.fx,
        )
        viewpoint = viewpoint_of(part, window, eye, *bodies, magnification=magnification)
        return draw_gaussians(part, viewpoint, Scratch(), labelled=False).planes[:, : size[1], : size[0]]

    own = placed.actors == actor.number
    solid = model.pages[np.isin(model.pages["body"], placed.bodies[own]) & (model.pages["role"] == Role.SOLID)]
    rest = drawn(model, ~own)
    colours = np.dstack(list(rest[:3] / np.maximum(1 - rest[CLEAR], 0.05))) * (255 * view.gain)
    return 1 - drawn(replace(model, pages=solid), own)[CLEAR], np.clip(colours, 0, 255).astype(np.uint8)


def _separated(image: Array, empty: Array, opacity: Array, room: Array, ends: Array, kind: Kind) -> Array | None:
    """The share of each pixel that shows the figure, whose feet and head are at `ends`."""
    height = float(ends[0, 1] - ends[1, 1])
    if opacity.sum() < 0.03 * height**2:
        return None
    rows, columns = np.indices(opacity.shape, np.float32)
    levels = (ends[0, 1] - rows) / height
    aside = (columns - ends[0, 0] - levels * (ends[1, 0] - ends[0, 0])) / height
    trunk = opacity * (levels > 0.45) * (levels < 0.9) * np.exp(-((aside / 0.2) ** 2))
    aside = np.abs(aside - np.sum(trunk * aside) / (trunk.sum() + 1e-3))
    core, reach = (np.interp(levels[:, :1], _LEVELS, each) for each in (_CORE, _REACH))
    # Legs move between one body of Gaussians and the next, which also take in the ground between them.
    legs = np.clip(3 - 6 * levels, 0, 1)
    prior = (4.5 - 1.3 * legs) * (cv2.GaussianBlur(opacity, (0, 0), 0.012 * height) - 0.52 - 0.1 * legs)
    prior += 2.6 * np.clip(1.5 - aside / (core + 1e-3), 0, 1) * (1 - 0.65 * legs)
    prior -= 6.0 * (room == 0)
    if kind is Kind.PEDESTRIAN:
        prior -= 5 * np.clip((aside - 0.6 * reach) / (0.6 * reach + 1e-3), 0, 2) ** 2

    seen, behind = as_compared(image), as_compared(empty)
    around = (cv2.dilate(opacity, np.ones((5, 5), np.uint8)) < 0.2).astype(np.float32)[..., None]
    # The model is a little off in brightness, and far softer than the image.
    wide = (int(0.5 * height) | 1,) * 2
    behind += cv2.blur((seen - behind) * around, wide) / (cv2.blur(around, wide)[..., None] + 0.02)
    square = np.ones((3, 3), np.uint8)
    change = np.linalg.norm(seen - np.clip(seen, cv2.erode(behind, square), cv2.dilate(behind, square)), axis=2)
    usual = float(np.sum(change * around[..., 0]) / (around.sum() + 1)) + 1.5
    odds = prior + (1 + 0.4 * legs) * np.clip(1.7 * np.log((change + 0.7 * usual) / (2.2 * usual)), -2, 3.3)
    share = settled(seen, odds.astype(np.float32), height)

    _, pieces, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate((share > 0.5).view(np.uint8), square))
    areas = np.append(0, stats[1:, cv2.CC_STAT_AREA])
    share *= cv2.dilate((areas > 0.12 * areas.max())[pieces].view(np.uint8), square)
    filled = share[(levels[:, 0] > 0.1) & (levels[:, 0] < 0.92)].max(axis=1, initial=0) > 0.5
    return share if len(filled) and filled.mean() > (0.95 if kind.is_deformable else 0.5) else None
