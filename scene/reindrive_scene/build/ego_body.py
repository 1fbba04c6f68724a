"""Find the pixels in which a camera sees its own vehicle.

Paint reflects the passing street, so the body's pixels change as much as any. Its outline does not: it is an edge on
the same pixels of every image. So is a lane line, but that runs along the flow of the road, and the outline crosses it.
"""

import cv2
import numpy as np

from reindrive_scene.build.alignment import warp_map
from reindrive_scene.build.points import StreetPoints
from reindrive_scene.build.priors import actors_in_view
from reindrive_scene.geometry import Array, distances_along
from reindrive_scene.render.canvas import Canvas, draw_ground
from reindrive_scene.render.projection import unproject
from reindrive_scene.support.threads import threaded
from reindrive_scene.views import View

SAMPLES = 20
STEADY = 0.8
"""How alike an edge's direction must be across the images, from 0 to 1."""
CROSSING = 0.15
"""The least sine of the angle between an outline and the road's flow."""
BELOW_HORIZON = 0.1


def ego_mask(views: list[View], street: StreetPoints, *, possible: bool) -> Array:
    """A bool map for one camera's views. It is empty if the ego hardly moved, as then nothing tells body from road."""
    camera = views[0].map_camera
    driven = distances_along(np.array([view.world_from_camera[:3, 3] for view in views]))
    samples = np.unique(np.searchsorted(driven, np.linspace(1e-3, driven[-1] - 1e-6, SAMPLES)))
    if not possible or driven[-1] < 4 or len(samples) < 4:
        return np.zeros((camera.height, camera.width), bool)
    rows, columns = np.indices((camera.height, camera.width), np.float32)

    def edges(index: int) -> tuple[Array, Array]:
        """Directions as complex numbers with their angles doubled, so that an edge's sign does not matter."""
        view = views[index]
        shade = np.log(cv2.GaussianBlur(view.image(camera), (0, 0), 0.8).mean(axis=2, dtype=np.float32) + 20)
        down, across = np.gradient(shade)
        direction = (across + 1j * down) ** 2 / (across**2 + down**2 + 1e-4)
        for actor, window in actors_in_view(street.actors, view):
            if not actor.parked and window[0].stop < camera.height:
                direction[window] = 0
        floor = Canvas.blank(camera, view.world_from_camera, shutter=view.shutter)
        draw_ground(floor, street.ground)
        u, v, _ = warp_map(unproject(camera, floor.inverse_depth, view.shutter), view, views[index - 1], camera)
        flow = np.clip(u - columns, -1e4, 1e4) + 1j * np.clip(v - rows, -1e4, 1e4)
        return direction, flow / (np.abs(flow) + 1e-6)

    direction, flow = (np.mean(each, axis=0) for each in zip(*threaded(edges, samples), strict=True))
    crossing = np.abs(np.cos(np.angle(direction) / 2 - np.angle(flow)))
    looks_down = (
        np.tensordot(camera.ego_from_camera[2, :2], camera.rays, 1) + camera.ego_from_camera[2, 2] < -BELOW_HORIZON
    )
    # Few images agree by chance more often.
    steady = (np.abs(direction) > max(STEADY, 1 - len(samples) / 60)) & looks_down
    outline = _long_pieces(steady & (crossing > CROSSING))
    found = np.flatnonzero(outline.any(axis=0))
    if len(found) < 0.15 * camera.width:
        return np.zeros(outline.shape, bool)
    # A roof's edge runs along the road for part of its way. Unlike a lane line, it falls away from the rest.
    tops = np.interp(np.arange(camera.width), found, outline.argmax(axis=0)[found])
    return _under(outline | _long_pieces(steady & (rows >= tops - 1)))


def _long_pieces(edges: Array) -> Array:
    thick = cv2.morphologyEx(edges.astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats(thick)
    return (thick > 0) & (boxes[:, cv2.CC_STAT_WIDTH] > 0.06 * edges.shape[1])[pieces]


def _under(outline: Array) -> Array:
    """All that lies below an outline, with its gaps bridged and its ends carried on down to the image's border."""
    height, width = outline.shape
    found = np.flatnonzero(outline.any(axis=0))
    tops = np.interp(np.arange(width), found, outline.argmax(axis=0)[found])
    beyond = np.maximum(np.maximum(found[0] - np.arange(width), np.arange(width) - found[-1]) - 0.05 * width, 0)
    mask = (np.arange(height)[:, None] >= tops + 0.3 * beyond).astype(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((1, width // 8 * 2 + 1), np.uint8))
    return cv2.dilate(mask, np.ones((3, 5), np.uint8)) > 0
