"""Find the pixels in which a camera sees its own vehicle: they stay put while the road slides by."""

import cv2
import numpy as np

from reindrive_scene.build.alignment import inside, warp_map
from reindrive_scene.canvas import Canvas
from reindrive_scene.geometry import Array, Size
from reindrive_scene.ground import Ground
from reindrive_scene.projection import unproject
from reindrive_scene.threads import threaded
from reindrive_scene.views import View

PAIRS = 16
BASELINE = 2.0


def ego_mask(views: list[View], ground: Ground, ego_size: Size) -> Array:
    """A bool map for one camera's views. It is empty if the ego never moved, as then nothing tells body from road."""
    camera = views[0].map_camera
    path = np.array([view.world_from_camera[:3, 3] for view in views])
    driven = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))])
    if driven[-1] < 2 * BASELINE:
        return np.zeros((camera.height, camera.width), bool)
    places = np.linspace(BASELINE, driven[-1] - 1e-6, PAIRS)
    pairs = sorted(
        set(zip(np.searchsorted(driven, places), np.searchsorted(driven, places - BASELINE, "right") - 1, strict=True))
    )

    def compare(pair: tuple[int, int]) -> tuple[Array, Array, Array]:
        later, earlier = views[pair[0]], views[pair[1]]
        floor = Canvas.blank(camera, later.world_from_camera, shutter=later.shutter)
        ground.draw(floor)
        warped = warp_map(unproject(camera, floor.inverse_depth, later.shutter), later, earlier, camera)
        here, before = (np.log(cv2.blur(view.image(camera), (3, 3)) + np.float32(30)) for view in (later, earlier))
        as_road = np.abs(here - cv2.remap(before, warped[0], warped[1], cv2.INTER_LINEAR)).mean(axis=2)
        as_body = np.abs(here - before).mean(axis=2)
        return np.where(inside(warped, camera), as_road, as_body), as_body, here.mean(axis=2)

    as_road, as_body, shades = (np.array(each) for each in zip(*threaded(compare, pairs), strict=True))
    misfit = np.quantile(as_road, 0.3, axis=0) - np.median(as_body, axis=0)
    # The body's outline is an edge in nearly every image, on the same pixels, and it does not move like road.
    edges = np.quantile(np.abs(np.gradient(shades, axis=1)), 0.25, axis=0)
    evidence = np.clip((np.maximum(misfit, 0) - 0.03) / 0.06, -0.25, 1) * _could_be_body(views[0], ego_size)
    evidence -= ~_could_be_body(views[0], ego_size)
    score = np.cumsum(cv2.blur(evidence.astype(np.float32), (9, 1))[::-1], axis=0)[::-1]
    score += 60 * np.minimum(cv2.blur(edges.astype(np.float32), (5, 1)), 0.08) * (score > 2)
    tops = np.where(score.max(axis=0) > 0.025 * camera.height, score.argmax(axis=0), camera.height + 9).astype(
        np.float32
    )
    tops = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(tops, 15, "edge"), 31), axis=1)
    mask = np.arange(camera.height)[:, None] >= tops
    return cv2.dilate(mask.astype(np.uint8), np.ones((7, 13), np.uint8)) > 0


def _could_be_body(view: View, ego_size: Size) -> Array:
    """Rays that pass low over the ego's footprint."""
    camera = view.map_camera
    directions = np.einsum(
        "ij,jhw->ihw", camera.ego_from_camera[:3, :3], [*camera.rays, np.ones(camera.rays.shape[1:])]
    )
    x, y, z = camera.ego_from_camera[:3, 3]
    limits = (np.array(ego_size[:2]) / 2 + 0.5)[:, None, None] * np.sign(directions[:2])
    leave = (limits - np.array([x, y])[:, None, None]) / np.where(directions[:2] == 0, np.nan, directions[:2])
    return (directions[2] < -0.08) & (z + np.fmin(*leave) * directions[2] < ego_size[2] + 0.1)
