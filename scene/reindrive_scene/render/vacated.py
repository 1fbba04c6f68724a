"""Where a picture lacks recorded actors, and what the model holds there that cannot be trusted."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.cloud import DRAW_DISTANCE
from reindrive_scene.fill import fill_holes
from reindrive_scene.gaussians import Role
from reindrive_scene.geometry import Array, box_corners, invert, transform_points
from reindrive_scene.render.backstop import fill_gaps
from reindrive_scene.render.bodies import recorded_in_view
from reindrive_scene.render.canvas import Canvas
from reindrive_scene.render.detail import MODELLED
from reindrive_scene.render.placing import window_of
from reindrive_scene.render.splatting.footprints import ROLES
from reindrive_scene.render.splatting.tiles import LABELS, MEDIAN_DEPTH
from reindrive_scene.render.sun import Sun
from reindrive_scene.scene import Scene
from reindrive_scene.state import ActorState
from reindrive_scene.support.threads import kernel

_SHADE_MARGIN = 0.3
"""Metres by which a shadow may reach past that of a label's box."""
_NEIGHBOURS = 15.0
"""Metres within which another vehicle's shade could be taken for bare ground."""
_KERB = 0.3
_RIM, _STEP = 8, 3
"""Pixels round a gap from which its skyline is judged, and between the samples."""


@dataclass(frozen=True, eq=False)
class Vacated:
    reach: Array
    """The mask of where they would be, with any shade that they may have cast."""
    shade: Array
    """Where those that never moved kept the light from the ground, so that no image shows it bare."""
    nearest: Array
    """The inverse depth of the middle of the nearest that covered each pixel, or 0."""
    gone: list[ActorState]
    other_shade: Array
    """Where the vehicles that are still there shade the ground, which says nothing of how bare ground looks."""

    @classmethod
    def of(
        cls, scene: Scene, canvas: Canvas, time: float, kept: Container[str], sun: Callable[[], Sun | None]
    ) -> "Vacated | None":
        in_view = recorded_in_view(scene, canvas.camera, canvas.world_from_camera, time)
        gone = [actor.state_at(time) for actor in in_view if actor.id not in kept]
        if not gone or not (reach := reach_of(canvas, gone)).any():
            return None
        nearest = np.zeros(reach.shape, np.float32)
        depths = [max((canvas.camera_from_world @ actor.world_from_actor)[2, 3], 1.0) for actor in gone]
        for depth, actor in sorted(zip(depths, gone, strict=True), key=lambda pair: -pair[0]):
            _fill(nearest, canvas, box_corners(actor.world_from_actor, actor.size), 1 / depth)
        parked = [actor for actor in gone if scene.actors[actor.id].parked and actor.kind.is_vehicle]
        others = (actor.state_at(time) for actor in in_view if actor.id in kept and actor.kind.is_vehicle)
        neighbours = [
            other
            for other in others
            if any(math.dist(other.world_from_actor[:, 3], each.world_from_actor[:, 3]) < _NEIGHBOURS for each in gone)
        ]
        shade, other_shade = (_shade_of(canvas, each, sun() if each else None) for each in (parked, neighbours))
        return cls(reach | shade, shade, nearest, gone, other_shade)

    def unchecked(self, canvas: Canvas, floor: Array, support: Array) -> Array:
        """Behind an actor the model has only scraps that no image checked, and stray parts of it and of its shade."""
        inverse_depth = canvas.inverse_depth
        on_ground = lies_on(floor, inverse_depth)
        unseen = (support <= MODELLED) | (self.shade & on_ground)
        for actor in self.gone:
            window = window_of(canvas, actor)
            actor_from_camera = invert(actor.world_from_actor) @ canvas.world_from_camera
            box = np.array(actor.size) * (0.5, 0.5, 1)
            _mark_inside(unseen[window], canvas.camera.rays[:, *window], inverse_depth[window], actor_from_camera, box)
        scraps = cv2.morphologyEx(unseen.view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 11), np.uint8)) > 0
        in_front = ~on_ground & (self.nearest > 0) & (inverse_depth > self.nearest)
        return np.asarray(self.reach & (unseen | (scraps & ~in_front)))

    def fill_gaps(self, planes: Array, unchecked: Array, floor: Array, standing: Array, sure: Array) -> None:
        """Nothing unseen stands in front of where an actor was seen."""
        nearest = cv2.resize(self.nearest, standing.shape[::-1], interpolation=cv2.INTER_NEAREST)
        height, width = self.reach.shape
        fill_gaps(planes, height, width, floor, standing * ((nearest == 0) | (standing < nearest)), sure)
        _close_skyline(planes, unchecked)


@kernel
def _mark_inside(marks: Array, rays: Array, inverse_depth: Array, box_from_camera: Array, box: Array) -> None:
    """`box` is half the length, half the width and the height. The ground in it is left out."""
    for row in range(marks.shape[0]):
        for column in range(marks.shape[1]):
            a, b, depth = rays[0, row, column], rays[1, row, column], 1 / max(inverse_depth[row, column], 1e-4)
            inside = True
            for axis in range(3):
                along = box_from_camera[axis]
                place = (along[0] * a + along[1] * b + along[2]) * depth + along[3]
                inside &= (_KERB if axis == 2 else -box[axis]) < place < box[axis]
            marks[row, column] |= inside


def _shade_of(canvas: Canvas, vehicles: Sequence[ActorState], sun: Sun | None) -> Array:
    shade, margin = np.zeros(canvas.instances.shape, np.uint8), _SHADE_MARGIN if sun else 0
    for vehicle in vehicles:
        (length, width, height), stands = vehicle.size, vehicle.world_from_actor
        corners = box_corners(stands, (length + 2 * margin, width + 2 * margin, height))
        towards, rise = sun.direction if sun else stands[:3, 2], (corners - stands[:3, 3]) @ stands[:3, 2]
        on_ground = corners - np.outer(rise, towards / max(towards[2], 0.3))
        _fill(shade, canvas, on_ground, 1)
    return shade.view(bool)


def _close_skyline(planes: Array, unchecked: Array) -> None:
    """What an actor always hid is sky only where sky surrounds it, or its outline would stay as a hole."""
    left, top, width, height = cv2.boundingRect(unchecked.view(np.uint8))
    bottom, right = np.minimum((top + height + _RIM, left + width + _RIM), unchecked.shape)
    window = np.s_[max(top - _RIM, 0) : bottom, max(left - _RIM, 0) : right]
    labels, inverse_depth, hidden = planes[LABELS][window], planes[MEDIAN_DEPTH][window], unchecked[window]
    is_sky = labels == ROLES + Role.SKY
    if not (is_sky & hidden).any():
        return
    seen = ~hidden & (labels != ROLES + Role.GROUND)
    skyness = fill_holes(is_sky[::_STEP, ::_STEP], seen[::_STEP, ::_STEP])
    closed = hidden & is_sky & (cv2.resize(skyness, hidden.shape[::-1]) < 0.5)
    labels[closed], inverse_depth[closed] = ROLES + Role.SOLID, 1 / DRAW_DISTANCE


def lies_on(floor: Array, inverse_depth: Array) -> Array:
    """Whether surfaces are at about the ground's level, or below it. The camera is taken to be at a car's height."""
    return np.asarray(inverse_depth < np.float32(1.14) * floor)


def reach_of(canvas: Canvas, actors: Sequence[ActorState]) -> Array:
    """The mask of the actors' boxes, and of the ground that they may shade."""
    mask = np.zeros(canvas.instances.shape, np.uint8)
    for actor in actors:
        length, width, height = actor.size
        sizes = (length + 1, width + 1, height + 0.5), (length + 2 * height, width + 2 * height, 0)
        _fill(mask, canvas, np.vstack([box_corners(actor.world_from_actor, size) for size in sizes]), 1)
    return mask.view(bool)


def _fill(image: Array, canvas: Canvas, points: Array, value: float) -> None:
    """The convex hull of points in the world."""
    camera, points = canvas.camera, transform_points(canvas.camera_from_world, points)
    if points[:, 2].max() > 1:
        pixels = points[:, :2] / np.maximum(points[:, 2:], 0.2) * (camera.fx, camera.fy) + (camera.cx, camera.cy)
        cv2.fillConvexPoly(image, cv2.convexHull(np.clip(pixels, -3e4, 3e4).astype(np.int32)), (value,))
