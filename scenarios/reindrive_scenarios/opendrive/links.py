"""Links that disagree with the roads' geometry, and would make an entity jump."""

import math
from collections.abc import Iterator, Mapping

from reindrive_scenarios.opendrive.network import JunctionConnection
from reindrive_scenarios.opendrive.road import Link, Road

_MEETS, _APART = 5.0, 20.0
"""Metres between the ends of two reference lines. Roads that meet may lie some lanes beside each other."""


def repair_links(roads: Mapping[str, Road], junctions: Mapping[str, list[JunctionConnection]]) -> Iterator[str]:
    """Turn a link that names the wrong end of a road, and cut one whose roads do not meet. Yields a note for each."""
    for road in roads.values():
        road.predecessor, before = _repaired(road, True, road.predecessor, roads)
        road.successor, after = _repaired(road, False, road.successor, roads)
        yield from filter(None, (before, after))
    for name, connections in junctions.items():
        for number, way in enumerate(connections):
            if way.incoming in roads and way.onto in roads:
                ends = [_end(roads[way.incoming], at_start) for at_start in (True, False)]
                named, other = (
                    min(math.dist(end, _end(roads[way.onto], at_start)) for end in ends)
                    for at_start in (way.at_start, not way.at_start)
                )
                if other < _MEETS and named > 2 * _MEETS:
                    connections[number] = way._replace(at_start=not way.at_start)
                    yield f"junction {name} enters road {way.onto} at the wrong end, so the other is taken."


def _repaired(road: Road, at_start: bool, link: Link | None, roads: Mapping[str, Road]) -> tuple[Link | None, str]:
    if link is None or link.is_junction or link.id not in roads:
        return link, ""
    gaps = {end: math.dist(_end(road, at_start), _end(roads[link.id], end)) for end in (True, False)}
    which = f"the {'predecessor' if at_start else 'successor'} of road {road.id}, road {link.id},"
    if min(gaps.values()) > _APART:
        return None, f"{which} is {min(gaps.values()):.0f} m away, so the link is taken to be a dead end."
    if link.at_start is not None and gaps[link.at_start] > gaps[not link.at_start] + 2 * _MEETS:
        return link._replace(at_start=not link.at_start), f"{which} has the wrong contactPoint, so the other is taken."
    return link, ""


def _end(road: Road, at_start: bool) -> tuple[float, float]:
    return road.reference(0.0 if at_start else road.length)[:2]
