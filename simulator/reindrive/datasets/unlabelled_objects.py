"""Road users that a detector saw in the recorded images, and that have no label. Each is a few points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reindrive_scene.geometry import Array, transform_points
from reindrive_scene.render.projection import FAR
from reindrive_scene.state import Kind
from reindrive_scene.views import EGO, UNLABELLED_MOVER, View
from reindrive_training.detector import VEHICLE_LABELS, Detection

POINTS = 36
VEHICLES = tuple(kind for kind in Kind if kind.is_vehicle)
PEOPLE = (Kind.MOTORCYCLE, Kind.CYCLIST, Kind.PEDESTRIAN)
KINDS_OF_LABEL = dict.fromkeys(VEHICLE_LABELS, VEHICLES) | dict.fromkeys(("person", "bicycle", "motorcycle"), PEOPLE)


@dataclass(frozen=True, eq=False)
class UnlabelledObject:
    points: Array
    """(POINTS, 3) in the world. They reach its outline."""
    kinds: tuple[Kind, ...]
    """What it might be."""


def detected(view: View, detections: Sequence[Detection]) -> list[UnlabelledObject]:
    """The detections in a recorded image that are of no actor and not the ego, each as a card standing at its depth."""
    height, width = view.owners.shape
    scale = np.tile([width / view.camera.width, height / view.camera.height], 2)
    found = []
    for detection in detections:
        left, top, right, bottom = np.clip(np.multiply(detection.box, scale) - 0.5, 0, [width - 1, height - 1] * 2)
        side = math.isqrt(POINTS)
        rows, columns = np.rint(np.meshgrid(np.linspace(top, bottom, side), np.linspace(left, right, side))).astype(int)
        middle = rows[1:-1, 1:-1], columns[1:-1, 1:-1]
        if np.mean(_labelled(view.owners[middle]) | (view.owners[middle] == EGO)) > 0.5:
            continue
        inverse_depth = float(np.median(view.inverse_depth[middle]))
        rays = np.column_stack([*view.map_camera.rays[:, rows.ravel(), columns.ravel()], np.ones(POINTS)])
        points = transform_points(view.world_from_camera, rays / max(inverse_depth, FAR))
        found.append(UnlabelledObject(points, KINDS_OF_LABEL[detection.label]))
    return found


def _labelled(owners: Array) -> Array:
    return (owners > 0) & (owners < UNLABELLED_MOVER)
