"""Ignore regions: where an image may show a road user that has no label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive.datasets.labels import MIN_CONTRAST, MIN_PIXELS, Box, ImageLabel
from reindrive.datasets.unlabelled_objects import PEOPLE, POINTS, VEHICLES, UnlabelledObject, detected
from reindrive_scene.conditions import Conditions, PixelClass
from reindrive_scene.geometry import Array, invert, transform_points
from reindrive_scene.scene import Scene
from reindrive_scene.state import Kind, WorldState
from reindrive_training.detector import Detection, box_iou

_MIN_SHOWN = 0.2
_MIN_SIDE = 3
_MIN_MOVER = 8
"""Pixels, which is the finest stride of the usual detectors."""
_MARGIN = 0.08


@dataclass(frozen=True, kw_only=True)
class IgnoreRegion:
    box: Box
    kinds: tuple[Kind, ...]
    """What might be there."""
    found_by: str
    """motion or detector; or, for a labelled actor, sliver if too little of it shows and fog if it is too faint."""


class Unlabelled:
    """One scene's unlabelled road users. They count in a frame only where its depth shows that they were drawn."""

    def __init__(self, scene: Scene, detections: Mapping[int, Sequence[Detection]]) -> None:
        """`detections` are by index into the scene's views."""
        self._scene = scene
        self._detected = {index: detected(scene.views[index], found) for index, found in detections.items()}
        self._places = np.array([view.world_from_camera[:3, 3] for view in scene.views])
        self._times = np.array([view.time for view in scene.views])
        self._surveyed = [
            np.array([index for index in sorted(detections) if scene.views[index].camera is camera], int)
            for camera in scene.cameras
        ]

    def regions(self, state: WorldState, conditions: Conditions, sightings: Sequence[ImageLabel]) -> list[IgnoreRegion]:
        boxes = [sighting.full_box for sighting in sightings if sighting.is_clear]
        regions = [
            IgnoreRegion(
                box=each.box,
                kinds=(state.actors[each.instance - 1].kind,),
                found_by="fog" if each.contrast < MIN_CONTRAST else "sliver",
            )
            for each in sightings
            if not each.is_clear and each.pixels >= MIN_PIXELS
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
                regions.append(IgnoreRegion(box=box, kinds=kinds, found_by="detector"))
        return regions

    def _near(self, place: Array, time: float) -> list[UnlabelledObject]:
        objects = []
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
    # The mask is patchy, as glass returns nothing. Closing it joins the patches, and widening gives the box a margin.
    margin = np.ones((2 * max(conditions.camera.width // 250, 1) + 1,) * 2, np.uint8)
    joined = cv2.erode(cv2.dilate(mask, margin, iterations=4), margin, iterations=3)
    outlines = cv2.findContours(joined, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rectangles = map(cv2.boundingRect, outlines[0])
    return [
        (x, y, x + width, y + height)
        for x, y, width, height in rectangles
        if max(width, height) >= _MIN_MOVER and np.count_nonzero(mask[y : y + height, x : x + width]) >= MIN_PIXELS
    ]


def _points_of(objects: Sequence[UnlabelledObject]) -> Array:
    return np.array([unlabelled.points for unlabelled in objects]).reshape(-1, POINTS, 3)


def _shown(points: Array, conditions: Conditions) -> list[tuple[int, Box]]:
    """The objects, given in the camera's frame, that the image shows, with their boxes, largest first."""
    assert conditions.depth is not None and conditions.instances is not None
    camera = conditions.camera
    size, depth, pixels = np.array([camera.width, camera.height]), camera.depth_of(points), camera.project(points) + 0.5
    ahead = (depth > 0.5) & np.isfinite(pixels[..., 0])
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
