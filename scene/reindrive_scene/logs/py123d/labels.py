"""py123d stores each dataset's own label numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from reindrive_scene.geometry import Pose, pose
from reindrive_scene.logs.frames import box_at
from reindrive_scene.logs.kinds import kind_of_size, vehicle_kind
from reindrive_scene.logs.log import Box
from reindrive_scene.logs.py123d.tables import ArrowTable, se3
from reindrive_scene.state import Kind

LABELS: dict[str, dict[str, Sequence[int]]] = {
    "AV2Sensor": {
        "vehicle": (18,),
        "truck": (5, 10, 24, 25, 26),
        "bus": (1, 6, 17, 19),
        "motorcycle": (13,),
        "cyclist": (2, 28),
        "rider": (3, 14, 29),
        "pedestrian": (15, 16),
        "street": (4, 20, 21),
    },
    "KITTI360": {
        "vehicle": (3, 4, 14),
        "truck": (17,),
        "bus": (2, 15),
        "motorcycle": (6,),
        "cyclist": (0,),
        "rider": (9,),
        "pedestrian": (7,),
        "street": (1, 5, 8, 10, 11, 12, 13, 16, 18),
    },
    "NuPlan": {"vehicle": (0,), "cyclist": (1,), "pedestrian": (2,)},
    "NuScenes": {
        "vehicle": (0, 5, 6),
        "truck": (1, 4, 7),
        "bus": (2, 3),
        "motorcycle": (9,),
        "cyclist": (8,),
        "pedestrian": range(10, 17),
        "street": (21,),
    },
    "Pandaset": {
        "vehicle": (4, 7, 12, 13, 17, 24),
        "truck": (8, 11, 21),
        "bus": (3, 25, 26),
        "motorcycle": (9, 10),
        "cyclist": (2,),
        "pedestrian": (14, 15, 16),
        "street": (0, 18, 19, 22),
    },
    "PhysicalAIAV": {
        "vehicle": (0, 4),
        "truck": (3, 8),
        "bus": (2, 10, 11),
        "cyclist": (6,),
        "pedestrian": (1,),
        "street": (5,),
    },
    "WODPerception": {"vehicle": (1,), "cyclist": (4,), "pedestrian": (2,), "street": (3,)},
    "Default": {"vehicle": (1,), "bus": (2,), "cyclist": (3,), "pedestrian": (4,), "street": (0, 6, 8)},
}
"""By label class. The other numbers are obstacles. Signs, poles and birds are left to the street."""
RIDDEN_HEIGHT = 1.4
"""A two-wheeler's box that is lower than this has nobody on it."""
_TWO_WHEELERS = (Kind.CYCLIST, Kind.MOTORCYCLE)


def face_backwards(table: ArrowTable, dataset: str) -> bool:
    """py123d 0.7 turns PandaSet's boxes end for end. The traffic shows whether the release that was used did."""
    if dataset != "pandaset":
        return False
    forwards, last = 0.0, dict[str, Pose]()
    for row in range(0, len(table.columns["label"]), 5):
        boxes = np.reshape(table.value("bounding_box_se3", row), (-1, 10))
        poses = dict(zip(table.value("track_token", row), se3(boxes) if len(boxes) else (), strict=True))
        forwards += sum((poses[each] - last[each])[:3, 3] @ last[each][:3, 0] for each in poses if each in last)
        last = poses
    return forwards < 5.0


def read_boxes(table: ArrowTable, row: int, world_from_ego: Pose, backwards: bool) -> Iterator[Box]:
    turn = pose(yaw=np.pi * backwards)
    labels = LABELS.get(table.metadata["box_detection_label_class"].split(".")[-1].removesuffix("BoxDetectionLabel"))
    groups = {number: group for group, numbers in (labels or {}).items() for number in numbers}
    boxes: list[Box] = []
    riders: list[Box] = []
    columns = (table.value(column, row) for column in ("bounding_box_se3", "track_token", "label"))
    for values, track, label in zip(*columns, strict=True):
        size = tuple(values[7:])
        group = groups.get(label, "obstacle") if labels else kind_of_size(size)
        if group != "street":
            kind = vehicle_kind(size) if group == "vehicle" else Kind("cyclist" if group == "rider" else group)
            (riders if group == "rider" else boxes).append(
                box_at(track, kind, size, se3(values) @ turn, world_from_ego)
            )
    for rider in riders:
        gaps = [
            np.hypot(*np.subtract(box.center, rider.center)[:2]) if box.kind in _TWO_WHEELERS else np.inf
            for box in boxes
        ]
        if min(gaps, default=np.inf) < 1:
            boxes[int(np.argmin(gaps))] = _with_rider(boxes[int(np.argmin(gaps))], rider)
        else:
            boxes.append(rider)
    for box in boxes:
        yield replace(box, kind=Kind.OBSTACLE) if box.kind in _TWO_WHEELERS and box.size[2] < RIDDEN_HEIGHT else box


def _with_rider(cycle: Box, rider: Box) -> Box:
    bottom = cycle.center[2] - cycle.size[2] / 2
    height = max(rider.center[2] + rider.size[2] / 2 - bottom, cycle.size[2])
    size = (cycle.size[0], max(cycle.size[1], rider.size[1]), height)
    return replace(cycle, center=(*cycle.center[:2], bottom + height / 2), size=size)
