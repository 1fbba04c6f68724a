"""Routes through a network, and distances along its roads."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reindrive_scenarios.opendrive.network import Exit, RoadNetwork
from reindrive_scenarios.opendrive.road import DRIVABLE, Road, RoadPoint

Way = tuple[Road, bool]
"""A road, and whether it is travelled towards greater s."""

_USUAL_SPEED = 50 / 3.6
_SEPARATION_RANGE = 10_000.0

COSTS: dict[str, Callable[[Road], float]] = {
    "shortest": lambda road: road.length,
    "fastest": lambda road: road.length / (road.speed_limits[0][1] if road.speed_limits else _USUAL_SPEED),
    "leastIntersections": lambda road: road.length + (1e6 if road.junction else 0.0),
}


class RouteWaypoint(NamedTuple):
    point: RoadPoint
    forward: bool
    """The direction in which it is best left."""
    cost: Callable[[Road], float] = COSTS["shortest"]


class Leg(NamedTuple):
    road: Road
    forward: bool
    start: float
    end: float


@dataclass(frozen=True)
class Route:
    legs: list[Leg]
    closed: bool

    def at(self, distance: float) -> tuple[Leg, float]:
        """The leg and its s at a distance along the route, which stays within the route's ends."""
        if self.closed and (length := sum(abs(leg.end - leg.start) for leg in self.legs)):
            distance %= length
        for leg in self.legs:
            if distance <= abs(leg.end - leg.start):
                return leg, leg.start + max(distance, 0.0) * (1 if leg.forward else -1)
            distance -= abs(leg.end - leg.start)
        return self.legs[-1], self.legs[-1].end

    def separation(self, a: RoadPoint, b: RoadPoint, progress: int) -> tuple[float, float, bool] | None:
        """Like `separation`, but along this route. None unless `b` is on a later road of it than `a`."""
        legs = list(itertools.dropwhile(lambda leg: leg.road is not a.road, self.legs[progress:]))
        last = next((i for i, leg in enumerate(legs) if leg.road is b.road), 0)
        if not last:
            return None
        distance = abs(legs[0].end - a.s) + sum(leg.road.length for leg in legs[1:last]) + abs(b.s - legs[last].start)
        flipped = legs[0].forward != legs[last].forward
        return distance if legs[0].forward else -distance, _across(a, b, flipped), flipped

    def choose(self, network: RoadNetwork, road: Road, exits: list[Exit], progress: int) -> tuple[Exit, int] | None:
        """The exit from `road` that stays on the route, and the new progress: the number of legs left behind."""
        count = len(self.legs)
        for i in itertools.chain(range(progress, count), range(progress) if self.closed else ()):
            if self.legs[i].road is not road:
                continue
            onward = self.legs[i + 1 :] + (self.legs if self.closed else [])
            ahead = [leg.road for leg in itertools.dropwhile(lambda leg: leg.road is road, onward)][:2]
            # Each lane may have a connecting road of its own, so one that leads to the same street will do.
            direct = [way for way in exits if way.road in ahead[:1]]
            beside = [way for way in exits if any(e.road in ahead[1:] for e in network.exits(way.road, way.forward))]
            if direct or beside:
                return (direct or beside)[0], i + 1
        if progress or any(leg.road is road for leg in self.legs):
            return None
        # The route is yet to be joined.
        return min(exits, key=lambda way: _distance_to(network, (way.road, way.forward), self.legs[0][:2])), 0


def _distance_to(network: RoadNetwork, start: Way, goal: Way) -> float:
    beyond = (total for way, total, _ in _search(network, start, COSTS["shortest"], legal=True) if way == goal)
    return 0.0 if start == goal else start[0].length + next(beyond, math.inf)


def _is_legal(road: Road, forward: bool, way: Exit) -> bool:
    lanes = road.sections[-1 if forward else 0].lanes
    return not way.lanes or any(
        lane in lanes and lanes[lane].type in DRIVABLE and road.runs_forward(lane) == forward for lane in way.lanes
    )


def _search(
    network: RoadNetwork, start: Way, cost: Callable[[Road], float], *, legal: bool
) -> Iterator[tuple[Way, float, Way | None]]:
    """The ways beyond `start` from the nearest on, with the cost of getting to their entry and the way before."""
    order = itertools.count()
    queue: list[tuple[float, int, Way, Way | None]] = []
    seen: set[Way] = set()

    def expand(way: Way, total: float, before: Way | None) -> None:
        for onward in network.exits(*way):
            if not legal or _is_legal(*way, onward):
                heapq.heappush(queue, (total, next(order), (onward.road, onward.forward), before))

    expand(start, 0.0, None)
    while queue:
        total, _, way, before = heapq.heappop(queue)
        if way not in seen:
            seen.add(way)
            yield way, total, before
            expand(way, total + cost(way[0]), way)


def _ends(way: Way) -> tuple[float, float]:
    return (0.0, way[0].length) if way[1] else (way[0].length, 0.0)


def _connect(
    network: RoadNetwork, start: RouteWaypoint, forward: bool, goal: RouteWaypoint, legal: bool
) -> list[Leg] | None:
    here, there = start.point, goal.point
    if here.road is there.road and (there.s - here.s) * (1 if forward else -1) >= -1e-6:
        return [Leg(here.road, forward, here.s, there.s)]
    came_from: dict[Way, Way | None] = {}
    for way, _, before in _search(network, (here.road, forward), start.cost, legal=legal):
        came_from[way] = before
        if way[0] is there.road and (not legal or way[1] == goal.forward):
            legs = [Leg(*way, _ends(way)[0], there.s)]
            while before is not None:
                legs.append(Leg(*before, *_ends(before)))
                before = came_from[before]
            return [Leg(here.road, forward, here.s, _ends((here.road, forward))[1]), *reversed(legs)]
    return None


def plan_route(network: RoadNetwork, waypoints: Sequence[RouteWaypoint], *, closed: bool = False) -> Route | None:
    """The route through the waypoints, with the traffic if it can be. None if the roads do not join them."""
    legs: list[Leg] = []
    for start, goal in itertools.pairwise([*waypoints, waypoints[0]] if closed else waypoints):
        forward = legs[-1].forward if legs else start.forward
        attempts = (
            _connect(network, start, direction, aim, legal)
            for direction, aim, legal in (
                (forward, goal, True),
                (forward, goal._replace(forward=not goal.forward), True),
                (forward, goal, False),
                (not forward, goal, False),
            )
        )
        found = next(filter(None, attempts), None)
        if found is None:
            return None
        if legs and legs[-1].forward == found[0].forward:
            found[0] = found[0]._replace(start=legs.pop().start)
        legs += found
    return Route(legs, closed) if legs else None


def separation(network: RoadNetwork, a: RoadPoint, b: RoadPoint) -> tuple[float, float, bool] | None:
    """From `a` to `b` along the roads: ds and dt in the axes of `a`'s road, and whether `b`'s runs the other way.

    None if no roads join them within 10 km.
    """
    if a.road is b.road and abs(b.s - a.s) <= a.road.length / 2:
        return b.s - a.s, b.t - a.t, False
    best, flipped = (b.s - a.s if a.road is b.road else math.inf), False
    for forward in (True, False):
        start = (a.road, forward)
        if start not in network.reach:
            ways = _search(network, start, COSTS["shortest"], legal=False)
            within = itertools.takewhile(lambda found: found[1] < _SEPARATION_RANGE, ways)
            network.reach[start] = {way: distance for way, distance, _ in within}
        for arriving in (True, False):
            between = network.reach[start].get((b.road, arriving), math.inf)
            total = (a.road.length - a.s if forward else a.s) + between + (b.s if arriving else b.road.length - b.s)
            if total < abs(best):
                best, flipped = (total if forward else -total), arriving != forward
    return None if math.isinf(best) else (best, _across(a, b, flipped), flipped)


def _across(a: RoadPoint, b: RoadPoint, flipped: bool) -> float:
    # Reference lines need not meet from road to road, but centre lanes do.
    shift_a, shift_b = (0.0, 0.0) if a.road is b.road else (p.road.lane_offset.at(p.s)[0] for p in (a, b))
    return (b.t - shift_b) * (-1 if flipped else 1) - (a.t - shift_a)
