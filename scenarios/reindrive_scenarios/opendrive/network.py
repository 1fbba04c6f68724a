"""A network of roads: how they join, and which of them lies under a world point."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reindrive_scenarios.opendrive.road import DRIVABLE, Road, RoadPoint
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError, suggestion

_SAMPLE_SPACING = 4.0
_MAX_SAMPLES_PER_ROAD = 20_000


class JunctionConnection(NamedTuple):
    """A way through a junction. In a direct junction, `onto` is the linked road."""

    incoming: str
    onto: str
    at_start: bool
    lanes: list[tuple[int, int]]


class Exit(NamedTuple):
    """A road that can be entered from the end of another."""

    road: Road
    forward: bool
    """Whether it is entered at its start."""
    lanes: dict[int, tuple[int, ...]]
    """The lanes that can be entered, by the lane left."""


@dataclass(eq=False, repr=False, kw_only=True)
class RoadNetwork:
    path: Path
    roads: dict[str, Road]
    junctions: dict[str, list[JunctionConnection]]
    geo_reference: str = ""
    geo_offset: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    """The header's x, y, z and heading of the network's origin in the projection."""
    notes: list[str] = field(default_factory=list)
    """What the file holds that is not followed. One sentence each."""
    reach: dict[tuple[Road, bool], dict[tuple[Road, bool], float]] = field(default_factory=dict)
    """Distances between roads, which `routes.separation` keeps here as it finds them."""
    _exits: dict[tuple[Road, bool], list[Exit]] = field(default_factory=dict)

    @cached_property
    def level(self) -> float | None:
        """The height of the whole network, if it has only one."""
        heights = {road.elevation.constant if road.flat else None for road in self.roads.values()}
        return heights.pop() if len(heights) == 1 else None

    def lane_world(self, road: str | int, lane: int, s: float, offset: float = 0.0) -> tuple[float, ...]:
        """x, y and z of a point in a lane, and the heading of that lane's traffic."""
        found = self.roads.get(str(road))
        if found is None:
            raise InputError(f"{self.path}: has no road {road}. {suggestion(str(road), self.roads)}")
        if lane and lane not in found.section_at(s).lanes:
            raise InputError(f"{self.path}: road {road} has no lane {lane} at s = {s:g}")
        x, y, z, heading = found.world(s, found.lane_centre(lane, s) + offset)
        heading += found.lane_turn(lane, s) + (0 if found.runs_forward(lane) else math.pi)
        return x, y, z, math.remainder(heading, math.tau)

    def exits(self, road: Road, forward: bool) -> list[Exit]:
        """The roads beyond a road's end (`forward`) or start, whichever way their traffic runs."""
        if (road, forward) not in self._exits:
            self._exits[road, forward] = self._find_exits(road, forward)
        return self._exits[road, forward]

    def _find_exits(self, road: Road, forward: bool) -> list[Exit]:
        link = road.successor if forward else road.predecessor
        if link is None:
            return []
        if not link.is_junction:
            other = self.roads.get(link.id)
            if other is None:
                return []
            at_start = self._meets_at_start(road, forward, other) if link.at_start is None else link.at_start
            return [Exit(other, at_start, _by_lane_left(_lane_links(road, forward)))]
        found: dict[tuple[Road, bool], list[tuple[int, int]]] = defaultdict(list)
        for connection in self.junctions.get(link.id, []):
            incoming, onto = self.roads.get(connection.incoming), self.roads.get(connection.onto)
            if incoming is road and onto is not None:
                if (
                    self._meets_at_start(onto, not connection.at_start, road) != forward
                    or road.predecessor != road.successor
                ):
                    found[onto, connection.at_start].extend(connection.lanes)
            elif onto is road and incoming is not None and connection.at_start != forward:
                at_start = self._meets_at_start(road, forward, incoming)
                found[incoming, at_start].extend((to, source) for source, to in connection.lanes)
        # Connections list only the ways in. A connecting road that leads out to this one can be backed into.
        for inner in self._inside_junction[link.id]:
            for at_start, end in ((True, inner.predecessor), (False, inner.successor)):
                if end is not None and not end.is_junction and end.id == road.id and end.at_start != forward:
                    for inner_lane, lane in _lane_links(inner, not at_start):
                        found[inner, at_start].append((lane, inner_lane))
        return [Exit(other, at_start, _by_lane_left(links)) for (other, at_start), links in found.items()]

    @staticmethod
    def _meets_at_start(road: Road, forward: bool, other: Road) -> bool:
        here = road.reference(road.length if forward else 0.0)[:2]
        return math.dist(here, other.reference(0.0)[:2]) <= math.dist(here, other.reference(other.length)[:2])

    @cached_property
    def _inside_junction(self) -> dict[str | None, list[Road]]:
        roads = defaultdict(list)
        for road in self.roads.values():
            roads[road.junction].append(road)
        return roads

    @cached_property
    def _samples(self) -> tuple[Array, Array, list[tuple[Road, float]]]:
        """Points along all reference lines, how far from each its road may extend, and the road and s of each."""
        points, extents, owners = [], [], []
        for road in self.roads.values():
            count = min(int(road.length / _SAMPLE_SPACING), _MAX_SAMPLES_PER_ROAD) + 1
            for i in range(count + 1):
                s = road.length * i / count
                x, y, _, _ = road.reference(s)
                lanes = road.section_at(s).lanes
                outermost = (min(lanes, default=0), max(lanes, default=0))
                extent = max(abs(road.lane_centre(lane, s)) + road.lane_width(lane, s) / 2 for lane in outermost)
                points.append(complex(x, y))
                extents.append(extent + road.length / count)
                owners.append((road, s))
        return np.array(points), np.array(extents), owners

    def locate(
        self,
        x: float,
        y: float,
        z: float | None = None,
        heading: float | None = None,
        *,
        near: RoadPoint | None = None,
        drivable: bool = False,
    ) -> RoadPoint | None:
        """The road point under a world point, or the nearest one. None only if there are no roads.

        Where roads overlap, `z` and `heading` choose between them. Something that moves stays on the road of `near`,
        its last point, as long as that lies under it. `drivable` prefers lanes that cars may use.
        """
        if near is not None and (near.road.junction is None or heading is None):
            s, t, beyond = near.road.project(x, y, near.s)
            if beyond < 1e-3 and near.road.lane_at(s, t) is not None:
                return near.road.point(s, t, drivable=drivable)
        if not self.roads:
            return None
        points, extents, owners = self._samples
        distances = np.abs(points - complex(x, y))
        margins = distances - extents
        close = np.flatnonzero(margins <= max(margins.min() + _SAMPLE_SPACING, 0.0)).tolist()
        seeds: list[int] = []
        previous = -2
        for i in close:  # One seed for each pass of a road near the point.
            if i != previous + 1 or owners[i][0] is not owners[previous][0]:
                seeds.append(i)
            elif distances[i] < distances[seeds[-1]]:
                seeds[-1] = i
            previous = i
        best: tuple[float, Road, float, float] | None = None
        for road, start in (owners[i] for i in seeds):
            s, t, beyond = road.project(x, y, start)
            lane, outside = road.nearest_lane(s, t)
            _, _, height, direction = road.world(s, t)
            cost = math.hypot(beyond, outside) * 10 + 0.01 * abs(t - road.lane_centre(lane, s))
            if lane and road.section_at(s).lanes[lane].type not in DRIVABLE:
                cost += 2.0
            if heading is not None:
                direction += 0 if road.runs_forward(lane) else math.pi
                cost += abs(math.remainder(heading - direction, math.tau))
            if z is not None:
                cost += min(max(abs(z - height) - 2.0, 0.0), 5.0)
            if near is not None and road is near.road:
                cost -= 0.1
            if best is None or cost < best[0]:
                best = (cost, road, s, t)
        return None if best is None else best[1].point(best[2], best[3], drivable=drivable)


def _lane_links(road: Road, forward: bool) -> list[tuple[int, int]]:
    lanes = road.sections[-1 if forward else 0].lanes.values()
    return [(lane.id, other) for lane in lanes for other in (lane.successors if forward else lane.predecessors)]


def _by_lane_left(links: list[tuple[int, int]]) -> dict[int, tuple[int, ...]]:
    entered: dict[int, tuple[int, ...]] = {}
    for left, other in links:
        if other:
            entered[left] = (*entered.get(left, ()), other)
    return entered
