"""Things in a scene that may be road users, yet have no label. Each is a few points on its visible surface."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from reindrive_scene.geometry import Array, transform_points
from reindrive_scene.render.projection import FAR
from reindrive_scene.scene import Scene
from reindrive_scene.state import Kind
from reindrive_scene.views import UNLABELLED_MOVER, View
from reindrive_training.detector import VEHICLE_LABELS, Detection

POINTS = 36
VEHICLES = tuple(kind for kind in Kind if kind.is_vehicle)
PEOPLE = (Kind.MOTORCYCLE, Kind.CYCLIST, Kind.PEDESTRIAN)
KINDS_OF_LABEL = dict.fromkeys(VEHICLE_LABELS, VEHICLES) | dict.fromkeys(("person", "bicycle", "motorcycle"), PEOPLE)

_LEVEL = 1
_LAYER, _LAYERS, _LOWEST = 0.2, 24, 0.3
_GAP = 4
"""Empty layers that part a thing from the branches or the roof above it."""
_TALLEST = 2.9
_SIDE_CELL, _MIN_SOLIDITY, _MIN_THICKNESS = 0.3, 0.5, 0.9


@dataclass(frozen=True, eq=False)
class UnlabelledObject:
    points: Array
    """(POINTS, 3) in the world. They reach its outline."""
    kinds: tuple[Kind, ...]
    """What it might be."""
    found_by: str


def standing_shapes(scene: Scene) -> list[UnlabelledObject]:
    """Clusters of the street's own points that are the size of a person, a vehicle or a row of parked ones."""
    ground, chunks = scene.ground, scene.cloud.chunks[scene.cloud.chunks["is_ground"] == 0]
    parts = [
        scene.cloud.points["xyz"][start:][:count]
        for start, count in zip(chunks["start"], chunks["counts"][:, _LEVEL], strict=True)
    ]
    points = np.concatenate([np.zeros((0, 3), np.float32), *parts])
    above = points[:, 2] - ground.height(points)
    keep = (above >= _LOWEST) & (above < _LOWEST + _LAYER * _LAYERS)
    points, above = points[keep], above[keep]
    rows, columns = (np.rint(each).astype(np.intp) for each in ground.cells(points))
    cells, cell_of = np.unique(rows * ground.heights.shape[1] + columns, return_inverse=True)
    filled = np.zeros((len(cells), _LAYERS + _GAP + 1), bool)
    filled[cell_of, ((above - _LOWEST) / _LAYER).astype(int)] = True
    tops = _tops(filled)

    low, tall = (np.zeros(ground.heights.shape, np.uint8) for _ in range(2))
    low.flat[cells[(tops > 0) & (tops <= _TALLEST)]], tall.flat[cells[tops > _TALLEST]] = 1, 1
    # The foot of a wall or a tree is no thing of its own.
    low &= 1 - cv2.dilate(tall, np.ones((3, 3), np.uint8))
    clusters = cv2.connectedComponents(cv2.dilate(low, np.ones((2, 2), np.uint8)))[1] * low
    cluster_of = clusters[rows, columns] * (above <= tops[cell_of])
    order = np.argsort(cluster_of, kind="stable")
    groups = np.split(order, np.searchsorted(cluster_of[order], np.arange(1, clusters.max() + 1)))[1:]
    return [unlabelled for group in groups for unlabelled in _judged(points[group], above[group])]


def _tops(filled: Array) -> Array:
    """The height of what rises from the ground in each cell, or zero. A car's roof has nothing under it."""
    lowest = filled.argmax(axis=1)
    gaps = ~np.lib.stride_tricks.sliding_window_view(filled, _GAP, axis=1).any(axis=2)
    ends = (gaps & (np.arange(gaps.shape[1]) > lowest[:, None])).argmax(axis=1)
    return np.where(_LOWEST + _LAYER * lowest < 2.0, _LOWEST + _LAYER * ends, 0)


def _judged(points: Array, above: Array) -> Iterable[UnlabelledObject]:
    if len(points) < 8 or above.min() > 1.0 or above.max() < 1.0:
        return
    corners = cv2.boxPoints(cv2.minAreaRect(np.ascontiguousarray(points[:, :2])))
    across, along = sorted((corners[1] - corners[0], corners[2] - corners[1]), key=np.linalg.norm)
    width, length, height = float(np.linalg.norm(across)), float(np.linalg.norm(along)), float(above.max())
    if not (kinds := _kinds_of_size(length, width, height)):
        return
    station = (points[:, :2] - corners.mean(axis=0)) @ along / length**2 + 0.5
    count = math.ceil(length / 6)
    pieces = np.clip(station * count, 0, count - 1).astype(int)
    for piece in np.unique(pieces):
        own = pieces == piece
        if _is_flimsy(points[own], station[own] * length, above[own]):
            continue
        sample = _spread(points[own])
        # The points under `_LOWEST` were left out, and the outline must reach the ground.
        sample[:4, 2] = (points[own, 2] - above[own]).min()
        yield UnlabelledObject(sample, kinds, "shape")


def _kinds_of_size(length: float, width: float, height: float) -> tuple[Kind, ...]:
    """The LiDAR may have seen only a vehicle's end. What is both flat and higher than a car is a wall."""
    is_single = 1.2 < length < 7 and (width > 0.3 or length < 2.6) and (height < 2.1 or width > 1.4)
    is_row = 1.4 < width < 7 and 7 <= length < 40
    is_person = 0.25 < length < 2.4 and width < 1.5 and 1.2 < height < 2.2
    return VEHICLES * (is_single or is_row) + PEOPLE * is_person


def _is_flimsy(points: Array, along: Array, above: Array) -> bool:
    """Posts and chains fill little of their side view. A fence is long, yet covers little ground."""
    columns, rows = ((along - along.min()) / _SIDE_CELL).astype(int), ((above - above.min()) / _SIDE_CELL).astype(int)
    solidity = len(np.unique(columns * _LAYERS + rows)) / ((columns.max() + 1) * (rows.max() + 1))
    thickness = len(np.unique(points[:, :2] // _SIDE_CELL, axis=0)) * _SIDE_CELL / (columns.max() + 1)
    return bool(solidity < _MIN_SOLIDITY or (np.ptp(along) > 2.6 and thickness < _MIN_THICKNESS))


def detected(view: View, detections: Sequence[Detection]) -> list[UnlabelledObject]:
    """The detections in a recorded image that are of no labelled actor, each as a card standing at its depth."""
    height, width = view.owners.shape
    scale = np.tile([width / view.camera.width, height / view.camera.height], 2)
    found = []
    for detection in detections:
        left, top, right, bottom = np.clip(np.multiply(detection.box, scale) - 0.5, 0, [width - 1, height - 1] * 2)
        side = math.isqrt(POINTS)
        rows, columns = np.rint(np.meshgrid(np.linspace(top, bottom, side), np.linspace(left, right, side))).astype(int)
        middle = rows[1:-1, 1:-1], columns[1:-1, 1:-1]
        if np.mean(labelled(view.owners[middle])) > 0.5:
            continue
        inverse_depth = float(np.median(view.inverse_depth[middle]))
        rays = np.column_stack([*view.map_camera.rays[:, rows.ravel(), columns.ravel()], np.ones(POINTS)])
        points = transform_points(view.world_from_camera, rays / max(inverse_depth, FAR))
        found.append(UnlabelledObject(points, KINDS_OF_LABEL[detection.label], "detector"))
    return found


def labelled(owners: Array) -> Array:
    return (owners > 0) & (owners < UNLABELLED_MOVER)


def _spread(points: Array) -> Array:
    """The outermost points all around, above and below, and then an even sample."""
    turns = np.arange(8) * math.tau / 8
    around = (points[:, :2] @ np.array([np.cos(turns), np.sin(turns)])).argmax(axis=0)
    outer = [*around[::2], *around[1::2], points[:, 2].argmax(), points[:, 2].argmin()]
    return points[[*outer, *np.linspace(0, len(points) - 1, POINTS - len(outer)).astype(int)]].astype(np.float64)
