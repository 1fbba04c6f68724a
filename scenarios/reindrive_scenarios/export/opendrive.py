"""A scene's road as OpenDRIVE 1.4."""

from dataclasses import dataclass

import numpy as np
from lxml import etree

from reindrive_scenarios.road.curve import SPACING, resampled, stacked
from reindrive_scenarios.road.street import EGO_OVERRUN, LANE_WIDTH, RecordedStreet, street_of
from reindrive_scenarios.road.track import poses2d_of
from reindrive_scenarios.xmlfile import Element, add, printable, xml_text
from reindrive_scene.geometry import Array
from reindrive_scene.scene import Scene

ROAD_ID = "1"
_MARGINS = (40.0, 80.0)
"""Metres of road before and after the drive."""
_MAX_LANES = 3
"""On each side of the ego's."""
_SIDEWALK = 3.0
_NEARLY_STRAIGHT = 2e-4
"""CARLA works out arcs in float32, so those of a larger radius come out better as lines."""


@dataclass(frozen=True)
class RoadLayout:
    """The reference line is the street's centre line from `first` to `last`, and runs down the ego's lane."""

    first: float
    last: float
    ways: dict[int, int]
    """By lanes to the left of the ego's: 1 where traffic runs the ego's way, and -1 against it."""

    @property
    def lanes_left(self) -> int:
        """How many lanes to the ego's left run its way."""
        return next(count for count in range(_MAX_LANES + 1) if self.ways.get(count + 1) != 1)

    @property
    def ego_lane(self) -> int:
        return -1 - self.lanes_left


def road_layout(street: RecordedStreet) -> RoadLayout:
    stations = street.centre.stations
    kept = stations[(stations > -_MARGINS[0]) & (stations < street.length + _MARGINS[1])]
    kept = kept[: len(kept) - (len(kept) - 1) % 2]
    driven = (stations > -EGO_OVERRUN[0]) & (stations < street.length + EGO_OVERRUN[1])
    counts = np.clip((np.percentile(street.edges[driven], 30, axis=0) - LANE_WIDTH / 2 + 0.7) // LANE_WIDTH, 0, None)
    left, right = np.minimum(counts, _MAX_LANES).astype(int)
    _, offsets, turns = _traffic_directions(street).T
    ways = {0: 1}
    for lane in [*range(1, left + 1), *range(-1, -right - 1, -1)]:
        votes = np.cos(turns[np.abs(offsets - lane * LANE_WIDTH) < LANE_WIDTH / 2])
        unknown = -1 if lane > 0 else 1
        inner = ways[lane - int(np.sign(lane))]
        ways[lane] = -1 if inner < 0 else int(np.sign(votes[np.abs(votes) > 0.8].sum())) or unknown
    return RoadLayout(float(kept[0]), float(kept[-1]), ways)


def opendrive_text(scene: Scene) -> str:
    """One road in the scene's coordinates. Shoulders fill out its lanes to the street's edges."""
    street = street_of(scene)
    layout = road_layout(street)
    stations = np.arange(layout.first, layout.last + SPACING, 2 * SPACING)
    poses2d, along = street.centre.at(stations), stations - layout.first
    root = etree.Element("OpenDRIVE")
    header = add(root, "header", revMajor=1, revMinor=4, name=printable(scene.name), version=1, vendor="ReinDriveGen")
    add(header, "geoReference").text = "+proj=tmerc +lat_0=0 +lon_0=0"
    # CARLA's route planner loses the lanes of a dead end whose length does not round down to float32.
    road = add(root, "road", name="street", length=along[-1] + 1e-6, id=ROAD_ID, junction=-1)
    add(road, "link")
    add(road, "type", s=0, type="town")
    plan_view = add(road, "planView")
    for s, length, (x, y, yaw), turn in zip(along, np.diff(along), poses2d, np.diff(poses2d[:, 2]), strict=False):
        geometry = add(plan_view, "geometry", s=s, x=x, y=y, hdg=yaw, length=length)
        if abs(turn / length) < _NEARLY_STRAIGHT:
            add(geometry, "line")
        else:
            add(geometry, "arc", curvature=turn / length)
    _add_ramps(add(road, "elevationProfile"), "elevation", "s", along[::2], street.ground.height(poses2d[::2]))
    lanes = add(road, "lanes")
    add(lanes, "laneOffset", s=0, a=(layout.lanes_left + 0.5) * LANE_WIDTH, b=0, c=0, d=0)
    section = add(lanes, "laneSection", s=0)
    left, centre, right = (add(section, name) for name in ("left", "center", "right"))
    _add_marking(add(centre, "lane", id=0, type="none", level="false"))
    knots = stations[::4]
    for parent, side in ((left, 1), (right, -1)):
        beside = sorted(lane for lane in layout.ways if (lane > layout.lanes_left) == (side > 0))[::side]
        # OpenDRIVE 1.4 has no left-hand traffic, so an oncoming lane on the right takes both directions.
        kinds = [("driving" if layout.ways[lane] == -side else "bidirectional", LANE_WIDTH) for lane in beside]
        paved = (max(side * lane for lane in layout.ways) + 0.5) * LANE_WIDTH
        bends = np.max([side * street.centre.curvature(knots + near) for near in range(-4, 5)], axis=0)
        edge = np.minimum(street.edges_at(knots)[:, int(side < 0)], 0.8 / np.maximum(bends, 1e-3) - _SIDEWALK)
        outwards = [*kinds, ("shoulder", np.maximum(edge - paved, 0.3)), ("sidewalk", _SIDEWALK)]
        for number, (kind, width) in list(enumerate(outwards, 1))[::-side]:
            lane = add(parent, "lane", id=side * number, type=kind, level="false")
            if np.ndim(width):
                _add_ramps(lane, "width", "sOffset", knots - layout.first, np.asarray(width))
            else:
                add(lane, "width", sOffset=0, a=width, b=0, c=0, d=0)
            _add_marking(lane, crossable=number < len(kinds))
    return xml_text(root)


def _add_ramps(parent: Element, tag: str, key: str, along: Array, values: Array) -> None:
    slopes = np.append(np.diff(values) / np.diff(along), 0.0)
    for s, value, slope in zip(along, values, slopes, strict=True):
        add(parent, tag, **{key: s}, a=value, b=slope, c=0, d=0)


def _add_marking(lane: Element, *, crossable: bool = True) -> None:
    kind, change = ("broken", "both") if crossable else ("none", "none")
    add(lane, "roadMark", sOffset=0, type=kind, weight="standard", color="standard", width=0.12, laneChange=change)


def _traffic_directions(street: RecordedStreet) -> Array:
    """Road places along the map's lanes, or else along the recorded vehicles' tracks."""
    poses2d = [np.zeros((0, 3))]
    for lane in (resampled(lane, 2.0) for lane in street.lanes):
        east, north = np.diff(lane, axis=0).T
        poses2d.append(stacked(lane[:-1, 0], lane[:-1, 1], np.arctan2(north, east)))
    if not street.has_map:
        moving = (actor for actor in street.actors.values() if actor.kind.is_vehicle and not actor.parked)
        poses2d += [poses2d_of(actor.world_from_actor) for actor in moving]
    return street.centre.locate(np.vstack(poses2d))
