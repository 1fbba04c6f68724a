"""The area that the ego may drive on: from the scene, its map, or the user's OpenDRIVE or GeoJSON file."""

import itertools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import shapely.affinity
import shapely.geometry

from reindrive_scenarios.opendrive import Road, load_road
from reindrive_scenarios.opendrive.road import DRIVABLE
from reindrive_scenarios.road import grid
from reindrive_scenarios.road.street import FitError, RecordedStreet
from reindrive_scenarios.xmlfile import MAX_BYTES
from reindrive_scene.geometry import Array, Pose, invert, transform_points
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError

_PAVED = DRIVABLE | {"shoulder", "stop", "border"}
_REACH = 100.0
"""Metres around the drive within which a file's roads are used."""
_SEAM = 0.05
_COVERED = 0.9
"""The share of the recorded drive that a file must cover to be a map of it."""


@dataclass(frozen=True, eq=False)
class DrivableArea:
    source: str
    """"scene", "map" or a file's name."""
    contains: Callable[[Array], Array]
    """Whether each of (..., 2 or more) points of the scene's world lies in it."""


def own_drivable_area(street: RecordedStreet) -> DrivableArea:
    source = "map" if street.has_map else "scene"
    return DrivableArea(source, lambda xy: grid.read(street.ground, street.drivable, xy) > 0)


def read_drivable_area(path: Path, scene: Scene) -> DrivableArea:
    """The file is in the log's world if it covers the drive there, and else in the scene's, as exports are."""
    if path.suffix.lower() not in (".xodr", ".geojson", ".json"):
        raise InputError(f"{path}: a drivable area must be an OpenDRIVE (.xodr) or GeoJSON (.geojson, .json) file")
    for world_from_file in (scene.world_from_log, np.eye(4)):
        drive = transform_points(invert(world_from_file), scene.world_from_ego[:, :3, 3])
        near = shapely.box(*(drive[:, :2].min(axis=0) - _REACH), *(drive[:, :2].max(axis=0) + _REACH))
        parts = _lanes(path, near) if path.suffix.lower() == ".xodr" else _polygons(path)
        area = shapely.union_all([shapely.make_valid(part).buffer(_SEAM) for part in parts if part.intersects(near)])
        if shapely.contains_xy(area, drive[:, :2]).mean() >= _COVERED:
            return DrivableArea(path.name, partial(_contains, _moved(area, world_from_file, drive[:, 2].mean())))
    x, y, _ = transform_points(invert(scene.world_from_log), scene.world_from_ego[:1, :3, 3])[0]
    where = f"Give it in metres, not degrees, in the log's world, where the drive starts at x={x:.1f}, y={y:.1f}"
    raise FitError(str(path), scene.name, f"the drivable area {path.name} does not cover the drive. {where}")


def _moved(area: shapely.Geometry, world_from_file: Pose, height: float) -> shapely.Geometry:
    offset = world_from_file[:2, 3] + height * world_from_file[:2, 2]
    moved = shapely.affinity.affine_transform(area, [*world_from_file[:2, :2].ravel(), *offset])
    shapely.prepare(moved)
    return moved


def _contains(area: shapely.Geometry, xy: Array) -> Array:
    return np.asarray(shapely.contains_xy(area, xy[..., 0], xy[..., 1]))


def _lanes(path: Path, near: shapely.Geometry) -> Iterator[shapely.Geometry]:
    for road in load_road(path).roads.values():
        for section in road.sections:
            knots = np.linspace(section.start, section.end, math.ceil((section.end - section.start) / _REACH) + 1)
            for start, end in itertools.pairwise(knots):
                if near.distance(shapely.Point(road.reference(start)[:2])) < _REACH:
                    stations = np.linspace(start, end - 1e-6, math.ceil(end - start) + 1).tolist()
                    paved = (lane.id for lane in section.lanes.values() if lane.type in _PAVED)
                    yield from (_lane_outline(road, lane, stations) for lane in paved if len(stations) > 1)


def _lane_outline(road: Road, lane: int, stations: list[float]) -> shapely.Polygon:
    left, right = (
        [road.world(s, road.lane_centre(lane, s) + side * road.lane_width(lane, s) / 2)[:2] for s in stations]
        for side in (1, -1)
    )
    return shapely.Polygon(left + right[::-1])


def _polygons(path: Path) -> list[shapely.Geometry]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: is larger than the limit of {MAX_BYTES // 2**20} MiB")
        polygons = list(_polygons_in(json.loads(path.read_bytes())))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, IndexError, RecursionError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: is not valid GeoJSON ({type(error).__name__}: {error})") from None
    if not polygons:
        raise InputError(f"{path}: holds no Polygon or MultiPolygon")
    if not np.isfinite(shapely.get_coordinates(polygons)).all():
        raise InputError(f"{path}: has a coordinate that is not a number")
    return polygons


def _polygons_in(item: Any) -> Iterator[shapely.Geometry]:
    kind = None if item is None else item["type"]
    if kind in ("Polygon", "MultiPolygon"):
        yield shapely.force_2d(shapely.geometry.shape(item))
    elif kind == "Feature":
        yield from _polygons_in(item["geometry"])
    elif kind in ("FeatureCollection", "GeometryCollection"):
        for part in item["features" if kind == "FeatureCollection" else "geometries"]:
            yield from _polygons_in(part)
