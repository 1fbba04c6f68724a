"""What the LiDAR says a view should show, before the images have their say."""

from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.build.points import StreetPoints as Street
from reindrive_scene.fill import fill_holes
from reindrive_scene.geometry import Array, box_corners, invert
from reindrive_scene.render.canvas import Canvas, draw_ground
from reindrive_scene.render.projection import FAR
from reindrive_scene.render.splats import draw_cloud, draw_points
from reindrive_scene.tracks import RecordedActor
from reindrive_scene.views import UNLABELLED_MOVER as STRAY
from reindrive_scene.views import View

BOX_MARGIN = 0.2


@dataclass(frozen=True, eq=False)
class Prior:
    """Maps on the view's `map_camera`."""

    inverse_depth: Array
    """Everywhere: where there are no points, walls are carried upwards and the rest is far."""
    measured: Array
    ground: Array
    """The inverse depth of the ground, hidden or not. Nothing can be farther."""
    owners: Array
    boxes: list[tuple[RecordedActor, tuple[slice, slice]]]
    """The actors in view, far to near, with the part of the map that each box covers."""

    @property
    def on_ground(self) -> Array:
        return self.inverse_depth <= self.ground


def lidar_prior(street: Street, view: View) -> Prior:
    def blank() -> Canvas:
        return Canvas.blank(view.map_camera, view.world_from_camera, shutter=view.shutter)

    floor, canvas = blank(), blank()
    draw_ground(floor, street.ground)
    draw_cloud(canvas, street.cloud, pixels=1.5, ground=False)
    # Closing covers the gaps between beams without widening anything.
    canvas.inverse_depth = cv2.morphologyEx(canvas.inverse_depth, cv2.MORPH_CLOSE, np.ones((5, 3), np.uint8))
    if view.frame in street.strays:
        draw_points(canvas, street.strays[view.frame], np.eye(4), STRAY, side=0.15)
    boxes = actors_in_view(street.actors, view)
    for actor, window in boxes:
        _draw_actor(canvas, actor, view, window)
    inverse_depth = np.maximum(canvas.inverse_depth, floor.inverse_depth)
    standing = canvas.inverse_depth > floor.inverse_depth
    measured = standing | (floor.inverse_depth > 1 / 60)

    rows = np.arange(len(inverse_depth))[:, None]
    next_below = np.minimum.accumulate(np.where(inverse_depth > 0, rows, len(rows) - 1)[::-1])[::-1]
    tall = np.where(standing & (canvas.instances == 0), inverse_depth, 0)
    walls = cv2.medianBlur(
        np.take_along_axis(cv2.erode(tall, np.ones((3, 3), np.uint8), anchor=(1, 0)), next_below, 0), 5
    )
    inverse_depth = np.maximum(np.where(inverse_depth > 0, inverse_depth, walls), FAR)
    return Prior(inverse_depth, measured, floor.inverse_depth, canvas.instances * standing, boxes)


def actors_in_view(actors: list[RecordedActor], view: View) -> list[tuple[RecordedActor, tuple[slice, slice]]]:
    found = []
    camera_from_world = invert(view.world_from_camera)
    spread = view.map_camera.spread
    for actor in actors:
        if not actor.present[0] - 0.05 <= view.time <= actor.present[1] + 0.05:
            continue
        # Most actors are behind or far to the side, which the nearest recorded pose is enough to tell.
        nearby = actor.world_from_actor[min(int(np.searchsorted(actor.times, view.time)), len(actor.times) - 1)]
        x, _, z, _ = camera_from_world @ nearby[:, 3]
        if abs(x) > z * spread + (actor.size[0] + 8) * (1 + spread):
            continue
        camera_from_actor = camera_from_world @ actor.pose_at(view.time)
        window = box_window(view, box_corners(camera_from_actor, padded(actor, BOX_MARGIN)))
        if window is not None:
            found.append((np.linalg.norm(camera_from_actor[:3, 3]), actor, window))
    return [(actor, window) for _, actor, window in sorted(found, key=lambda each: -each[0])]


def padded(actor: RecordedActor, margin: float) -> tuple[float, float, float]:
    return actor.size[0] + 2 * margin, actor.size[1] + 2 * margin, actor.size[2] + margin


def box_window(view: View, corners: Array) -> tuple[slice, slice] | None:
    """The part of the map that a box, in the camera's frame, may cover."""
    camera = view.map_camera
    if corners[:, 2].max() < 0.2:
        return None
    pixels = corners[:, :2] / np.maximum(corners[:, 2:], 0.05) * (camera.fx, camera.fy) + (camera.cx, camera.cy)
    slack = 3 + 0.03 * camera.width * (any(camera.distortion) or view.shutter.any())
    left, top = np.maximum(pixels.min(axis=0) - slack, 0).astype(int)
    right, bottom = np.minimum(pixels.max(axis=0) + slack + 1, (camera.width, camera.height)).astype(int)
    return (slice(top, bottom), slice(left, right)) if left < right and top < bottom else None


def box_span(view: View, actor: RecordedActor, points: Array, margin: float, floor: float) -> tuple[Array, Array]:
    """The inverse depths at which the rays of `unproject`ed points enter and leave a box. A miss enters farther."""
    actor_from_camera = (invert(actor.pose_at(view.time)) @ view.world_from_camera).astype(np.float32)
    length, width, height = padded(actor, margin)
    directions = np.einsum("ij,jhw->ihw", actor_from_camera[:3, :3], points[:3])
    directions[np.abs(directions) < 1e-6] = 1e-6
    limits = np.array([[-length / 2, -width / 2, floor], [length / 2, width / 2, height]], np.float32)
    depths = (limits - actor_from_camera[:3, 3])[:, :, None, None] / directions
    enter, leave = depths.min(axis=0).max(axis=0), depths.max(axis=0).min(axis=0)
    return np.where(leave > 0.3, 1 / np.maximum(enter, 0.3), 0), 1 / np.maximum(leave, 0.3)


def _draw_actor(canvas: Canvas, actor: RecordedActor, view: View, window: tuple[slice, slice]) -> None:
    points, world_from_actor = actor.points_at(view.time), actor.pose_at(view.time)
    if len(points) < 3:
        return
    own = Canvas.blank(canvas.camera, canvas.world_from_camera, shutter=canvas.shutter)
    draw_points(own, points, world_from_actor, actor.number)
    depth = cv2.morphologyEx(own.inverse_depth[window], cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    if actor.kind.is_vehicle and depth.any():
        # Glass and dark paint return nothing, but a vehicle's outline is nearly convex.
        outline = np.zeros(depth.shape, np.uint8)
        cv2.fillConvexPoly(outline, cv2.convexHull(cv2.findNonZero((depth > 0).astype(np.uint8))), 1)
        depth = fill_holes(depth, depth > 0) * outline
    nearer = depth > canvas.inverse_depth[window]
    canvas.inverse_depth[window][nearer] = depth[nearer]
    canvas.instances[window][nearer] = actor.number
