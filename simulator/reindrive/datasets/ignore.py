"""Ignore regions: where an image may show a road user that has no label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive.datasets.labels import Box, Sighting
from reindrive.datasets.unlabelled_objects import (
    PEOPLE,
    POINTS,
    VEHICLES,
    UnlabelledObject,
    detected,
    labelled,
    standing_shapes,
)
from reindrive_scene.conditions import Conditions, PixelClass
from reindrive_scene.geometry import Array, invert, transform_points
from reindrive_scene.render.projection import FAR
from reindrive_scene.scene import Scene
from reindrive_scene.state import Kind, WorldState
from reindrive_training.detector import Detection, box_iou

PLAIN_HEIGHT = 0.07
"""Of the image's. A detector misses smaller things too often for its silence to prove anything."""
_REACH = 120.0
_MIN_SHOWN = 0.2
_MIN_SIDE = 3
_MARGIN = 0.08


@dataclass(frozen=True, kw_only=True)
class IgnoreRegion:
    box: Box
    kinds: tuple[Kind, ...]
    """What might be there."""
    found_by: str
    """shape, motion, detector, or sliver for a labelled actor of which too little shows."""


class Unlabelled:
    """One scene's suspects. They count in a frame only where its depth shows that they were really drawn."""

    def __init__(self, scene: Scene, detections: Mapping[int, Sequence[Detection]]) -> None:
        """`detections` are by index into the scene's views."""
        self._scene = scene
        self._detected = {index: detected(scene.views[index], found) for index, found in detections.items()}
        self._shapes = _not_ruled_out(standing_shapes(scene), scene, self._detected)
        self._shape_places = _points_of(self._shapes)[:, 0]
        self._places = np.array([view.world_from_camera[:3, 3] for view in scene.views])
        self._times = np.array([view.time for view in scene.views])
        self._surveyed = [
            np.array([index for index in sorted(detections) if scene.views[index].camera is camera], int)
            for camera in scene.cameras
        ]

    def regions(self, state: WorldState, conditions: Conditions, sightings: Sequence[Sighting]) -> list[IgnoreRegion]:
        boxes = [sighting.full_box for sighting in sightings if sighting.is_clear]
        regions = [
            IgnoreRegion(box=each.box, kinds=(state.actors[each.instance - 1].kind,), found_by="sliver")
            for each in sightings
            if not each.is_clear and min(each.box[2] - each.box[0], each.box[3] - each.box[1]) >= _MIN_SIDE
        ]
        regions += [IgnoreRegion(box=box, kinds=VEHICLES + PEOPLE, found_by="motion") for box in _moving(conditions)]
        world_from_camera = state.world_from_ego @ conditions.camera.ego_from_camera
        objects = self._near(world_from_camera[:3, 3], state.time)
        points = transform_points(invert(world_from_camera), _points_of(objects))
        for index, box in _shown(points, conditions):
            kinds = objects[index].kinds
            is_known = any(box_iou(box, other) > 0.5 for other in boxes) or any(
                covered_share(box, other.box) > 0.85 and set(kinds) <= set(other.kinds) for other in regions
            )
            if not is_known:
                regions.append(IgnoreRegion(box=box, kinds=kinds, found_by=objects[index].found_by))
        return regions

    def _near(self, place: Array, time: float) -> list[UnlabelledObject]:
        near = np.flatnonzero(np.linalg.norm(self._shape_places - place, axis=1) < _REACH)
        objects = [self._shapes[index] for index in near]
        delays = np.abs(self._times - min(time, self._scene.duration))
        # Recorded images are chosen by place, and by time where the ego stood still.
        distances = np.linalg.norm(self._places - place, axis=1) + 0.3 * delays
        for surveyed in self._surveyed:
            for index in surveyed[np.argsort(distances[surveyed], kind="stable")[:2]]:
                objects += self._detected[index]
        return objects


def covered_share(box: Sequence[float], cover: Sequence[float]) -> float:
    width = max(min(box[2], cover[2]) - max(box[0], cover[0]), 0)
    height = max(min(box[3], cover[3]) - max(box[1], cover[1]), 0)
    return width * height / max((box[2] - box[0]) * (box[3] - box[1]), 1e-9)


def _moving(conditions: Conditions) -> list[Box]:
    """Around what the LiDAR saw moving without a label, where the renderer has drawn it."""
    assert conditions.classes is not None
    mask = (conditions.classes == np.uint8(PixelClass.UNLABELLED)).view(np.uint8)
    if not mask.any():
        return []
    # The mask is patchy, as glass returns nothing. Widening it joins the patches and gives the box a margin.
    side = 2 * max(conditions.camera.width // 250, 1) + 1
    outlines = cv2.findContours(
        cv2.dilate(mask, np.ones((side, side), np.uint8)), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    rectangles = map(cv2.boundingRect, outlines[0])
    return [(x, y, x + width, y + height) for x, y, width, height in rectangles if min(width, height) > side + 1]


def _points_of(objects: Sequence[UnlabelledObject]) -> Array:
    return np.array([unlabelled.points for unlabelled in objects]).reshape(-1, POINTS, 3)


def _not_ruled_out(
    shapes: list[UnlabelledObject], scene: Scene, detections: Mapping[int, list[UnlabelledObject]]
) -> list[UnlabelledObject]:
    """Leave out the shapes that the detector saw well, and near which it never found anyone."""
    points = _points_of(shapes)
    seen, confirmed = np.zeros(len(shapes), bool), np.zeros(len(shapes), bool)
    for index, cards in detections.items():
        view = scene.views[index]
        depth = 1 / np.maximum(view.inverse_depth.astype(np.float32), FAR)
        recorded = Conditions(camera=view.map_camera, time=view.time, depth=depth, instances=labelled(view.owners))
        for shape, box in _shown(transform_points(invert(view.world_from_camera), points), recorded):
            seen[shape] |= box[3] - box[1] >= PLAIN_HEIGHT * view.map_camera.height
        for centre in _points_of(cards).mean(axis=1):
            reach = 1.0 + 0.03 * np.linalg.norm(centre - view.world_from_camera[:3, 3])
            confirmed |= (np.linalg.norm(points - centre, axis=2) < reach).any(axis=1)
    return [shape for shape, keep in zip(shapes, confirmed | ~seen, strict=True) if keep]


def _shown(points: Array, conditions: Conditions) -> list[tuple[int, Box]]:
    """The suspects, given in the camera's frame, that the image shows, with their boxes, largest first."""
    assert conditions.depth is not None and conditions.instances is not None
    camera, ahead = conditions.camera, points[..., 2] > 0.5
    size, depth = np.array([camera.width, camera.height]), np.maximum(points[..., 2], 0.5)
    pixels = points[..., :2] / depth[..., None] * (camera.fx, camera.fy) + (camera.cx + 0.5, camera.cy + 0.5)
    inside = ahead & ((pixels >= 0) & (pixels < size)).all(axis=2)
    columns, rows = pixels[inside].astype(int).T
    drawn, owned = np.zeros_like(inside), np.zeros_like(inside)
    owned[inside] = conditions.instances[rows, columns] > 0
    drawn[inside] = np.abs(depth[inside] / conditions.depth[rows, columns] - 1) < 0.15 + 0.006 * depth[inside]
    hits, own = (drawn & ~owned).sum(axis=1), (drawn & owned).sum(axis=1)
    shown = np.flatnonzero((hits >= np.maximum(_MIN_SHOWN * inside.sum(axis=1), 2)) & (hits > own))
    low = np.where(ahead[shown, :, None], pixels[shown], np.inf).min(axis=1)
    high = np.where(ahead[shown, :, None], pixels[shown], -np.inf).max(axis=1)
    margin = _MARGIN * np.minimum(high - low, size / 4) + 1
    low, high = np.clip(np.floor(low - margin), 0, size), np.clip(np.ceil(high + margin), 0, size)
    boxes = np.hstack([low, high]).astype(int).tolist()
    order = np.argsort(-(high - low).prod(axis=1), kind="stable")
    return [(int(shown[index]), tuple(boxes[index])) for index in order if (high - low)[index].min() >= _MIN_SIDE]
