"""The detector's two jobs: finding what a log never labelled, and checking generated frames against their labels."""

import contextlib
import json
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from reindrive.datasets.ignore import IgnoreRegion, covered_share
from reindrive.datasets.labels import ImageLabel
from reindrive.datasets.unlabelled_objects import KINDS_OF_LABEL
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array
from reindrive_scene.optics import ImperfectCamera
from reindrive_scene.render.optics import optics_of
from reindrive_scene.scene import Scene
from reindrive_scene.state import Kind, WorldState
from reindrive_scene.support.checksums import cache_folder
from reindrive_scene.support.files import new_file
from reindrive_training.detector import Detection, box_iou

Detect = Callable[[Array], Sequence[Detection]]
SURVEY_SECONDS = 1.0
_OVERLAPPING = 0.8
"""Of the angle at which two cameras' views just touch. The last sliver is not worth a survey."""
PLAIN_HEIGHT = 0.07
"""Of the image's. A detector misses smaller things too often for its silence to prove anything."""
SURE = 0.95
"""The score from which a detection without a label counts against a frame."""


def views_to_survey(scene: Scene, cameras: Sequence[Camera]) -> list[int]:
    """About one view a second, from the first to the last, of each recorded camera that overlaps one of `cameras`."""
    chosen = set()
    cameras = [
        face for each in cameras for face in (optics_of(each).faces if isinstance(each, ImperfectCamera) else [each])
    ]
    for recorded in scene.cameras:
        own = np.flatnonzero([view.camera is recorded for view in scene.views])
        if len(own) and any(_overlap(recorded, camera) for camera in cameras):
            count = round(scene.duration / SURVEY_SECONDS) + 1
            chosen |= set(own[np.rint(np.linspace(0, len(own) - 1, count)).astype(int)].tolist())
    return sorted(chosen)


def survey(scene: Scene, views: Sequence[int], detect: Detect, key: str) -> dict[int, list[Detection]]:
    """The road users in recorded images. They are cached under `key`, which stands for the scene and the detector."""
    found = {}
    for index in random.sample(views, len(views)):  # Each worker has its own order, so they share the images out.
        path = _cached_survey(key, index)
        try:
            rows = json.loads(path.read_bytes())
        except (OSError, ValueError):
            detections = (each for each in detect(scene.views[index].image()) if each.label in KINDS_OF_LABEL)
            rows = sorted([each.label, *map(round, each.box)] for each in detections)
            with contextlib.suppress(OSError), new_file(path, overwrite=True) as partial:
                partial.write_text(json.dumps(rows))
        found[index] = [Detection(tuple(box), label, 1.0) for label, *box in rows]
    return found


def unsurveyed(views: Sequence[int], key: str) -> list[int]:
    """Those that `survey` would give to the detector."""
    return [index for index in views if not _cached_survey(key, index).exists()]


def _cached_survey(key: str, view: int) -> Path:
    return cache_folder("surveys-1") / key / f"{view:06d}.json"


def disagreement(
    detections: Sequence[Detection],
    state: WorldState,
    sightings: Sequence[ImageLabel],
    regions: Sequence[IgnoreRegion],
    image_height: int,
) -> str | None:
    """How an image's pixels contradict its labels, if they do."""
    detections = [each for each in detections if each.label in KINDS_OF_LABEL]
    for sighting in sightings:
        actor, (_, top, _, bottom) = state.actors[sighting.instance - 1], sighting.box
        is_plain = sighting.visibility >= 0.8 and sighting.truncation <= 0.2 and actor.kind is not Kind.OBSTACLE
        alike = (each.box for each in detections if actor.kind in KINDS_OF_LABEL[each.label])
        is_large = bottom - top >= PLAIN_HEIGHT * image_height
        if is_plain and is_large and not any(box_iou(box, sighting.box) >= 0.3 for box in alike):
            return f"no {actor.kind} was detected where {actor.id} is labelled"
    covers = [*(each.full_box for each in sightings), *(region.box for region in regions)]
    for each in detections:
        is_large = each.box[3] - each.box[1] >= PLAIN_HEIGHT * image_height
        if each.score >= SURE and is_large and sum(covered_share(each.box, cover) for cover in covers) < 0.5:
            return f"a {each.label} was detected at {[round(side) for side in each.box]}, where nothing is labelled"
    return None


def _overlap(first: Camera, second: Camera) -> bool:
    between = math.acos(np.clip(first.ego_from_camera[:3, 2] @ second.ego_from_camera[:3, 2], -1, 1))
    return between < _OVERLAPPING * sum(math.atan(camera.width / 2 / camera.fx) for camera in (first, second))
