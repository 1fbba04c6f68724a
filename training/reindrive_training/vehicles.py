"""Finding the vehicles in a generated video."""

from collections.abc import Sequence

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_training.data.clips import Clip, VehicleBox
from reindrive_training.detector import VEHICLE_LABELS, Detector, box_iou

PAPER_DETECTOR = "yolo26x.pt"
INSTANCES = "instances"
"""In place of a detector's name: the boxes of the vehicles as they were rendered."""
_SAME_VEHICLE = 0.3


class VehicleFinder:
    def __init__(self, detector: str, device: str) -> None:
        self._detector = None if detector == INSTANCES else Detector(detector, device=device)

    def __call__(self, video: Array, clip: Clip) -> list[VehicleBox]:
        """`video` was generated from `clip`, whose own boxes name the detected vehicles where they can."""
        if self._detector is None:
            return clip.boxes
        boxes = []
        for frame, detections in enumerate(self._detector(list(video))):
            rendered = [box for box in clip.boxes if box.frame == frame]
            for found in (each.box for each in detections if each.label in VEHICLE_LABELS):
                overlap, actor = max(((box_iou(found, box[1:5]), box.actor) for box in rendered), default=(0, ""))
                left, top, right, bottom = map(round, found)
                boxes.append(VehicleBox(frame, left, top, right, bottom, actor if overlap > _SAME_VEHICLE else ""))
        return [box for box in boxes if box.is_usable]


def at_most(boxes: Sequence[VehicleBox], count: int, random: np.random.Generator) -> list[VehicleBox]:
    """A random choice, in their order. A `count` of 0 keeps them all."""
    return [boxes[index] for index in sorted(random.permutation(len(boxes))[: count or None])]
