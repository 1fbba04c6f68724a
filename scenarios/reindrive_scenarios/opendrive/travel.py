"""Moving along a lane, across lane sections, roads and junctions."""

import math
from collections.abc import Callable

from reindrive_scenarios.opendrive.network import Exit, RoadNetwork
from reindrive_scenarios.opendrive.road import DRIVABLE, Road, RoadPoint

Chooser = Callable[[Road, list[Exit]], Exit]
"""Picks the way on, given the road being left and the exits that its lane leads to."""

_MAX_CROSSINGS = 1000


def straightest(road: Road, exits: list[Exit]) -> Exit:
    """The way that turns least. At a T-junction, the turn that crosses no traffic."""

    def cost(way: Exit) -> float:
        turn = math.remainder(way.road.reference(way.road.length)[2] - way.road.reference(0.0)[2], math.tau)
        leftwards = (turn > 0) == way.forward
        return abs(turn) * (1.0 if leftwards == road.left_hand else 1.3)

    return min(exits, key=cost)


def to_reference_length(point: RoadPoint, distance: float) -> float:
    """The change of s that covers a distance beside the reference line, where bends are longer or shorter."""
    curvature = point.road.reference(point.s)[3]
    if not curvature:
        return distance
    t = point.t * math.cos(point.road.superelevation.at(point.s)[0])
    return distance / max(1 - curvature * t, 0.05)


def advance(
    network: RoadNetwork, point: RoadPoint, ds: float, choose: Chooser = straightest
) -> tuple[RoadPoint, bool, bool]:
    """Follow a lane for a change of s, keeping the offset from its centre.

    Returns the new point, whether s there runs the other way, and whether a dead end cut the move short.
    """
    road, s, _, lane, offset = point
    index, flipped, blocked = road.section_index(s), False, False
    for _ in range(_MAX_CROSSINGS):
        section, forward = road.sections[index], ds > 0
        last = index == len(road.sections) - 1
        if section.start <= s + ds < section.end or (last and s + ds == section.end) or not ds:
            s += ds
            break
        edge = section.end if forward else section.start
        ds, s = math.copysign(max(abs(ds) - abs(edge - s), 1e-9), ds), edge
        centre = road.lane_offset.at(s)[0] + section.span(lane, s)[0]
        left = section.lanes.get(lane)
        if not (last if forward else index == 0):
            index += 1 if forward else -1
            linked = (left.successors if forward else left.predecessors) if left else ()
            side = lane
        else:
            exits = network.exits(road, forward)
            link = road.successor if forward else road.predecessor
            if link is not None and link.is_junction:
                exits = [way for way in exits if lane in way.lanes]
            if not exits:
                blocked = True
                break
            way = exits[0] if len(exits) == 1 else choose(road, exits)
            road, linked, side = way.road, way.lanes.get(lane, ()), lane
            if way.forward != forward:
                flipped, ds, offset, centre, side = not flipped, -ds, -offset, -centre, -side
            s, index = (0.0, 0) if way.forward else (road.length, len(road.sections) - 1)
        entered, across = road.sections[index], centre - road.lane_offset.at(s)[0]
        if gaps := {other: abs(entered.span(other, s)[0] - across) for other in linked if other in entered.lanes}:
            lane = min(gaps, key=gaps.__getitem__)  # where a lane splits, the one that lies straight ahead
        elif lane:
            inside = min(max(s + math.copysign(1e-6, ds), 0.0), road.length)
            lane = road.nearest_lane(inside, centre, drivable=left is not None and left.type in DRIVABLE, side=side)[0]
    section = road.sections[index]
    centre, _, width = section.span(lane, s)
    if width < 1e-6 and lane:
        # The lane has tapered away, and its traffic merges into the next.
        lane, offset = road.nearest_lane(s, road.lane_offset.at(s)[0] + centre, drivable=True, side=lane)[0], 0.0
        centre = section.span(lane, s)[0]
    return RoadPoint(road, s, road.lane_offset.at(s)[0] + centre + offset, lane, offset), flipped, blocked
