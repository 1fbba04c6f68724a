"""Every type of position, and routes. CARLA's left-handed coordinates are converted here, as they enter."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from reindrive_scenarios.opendrive import Road, RoadNetwork, RoadPoint
from reindrive_scenarios.opendrive.geography import from_geographic
from reindrive_scenarios.opendrive.network import Exit
from reindrive_scenarios.opendrive.reader import canonical_id
from reindrive_scenarios.opendrive.road import lane_beside
from reindrive_scenarios.opendrive.routes import COSTS, Route, RouteWaypoint, plan_route
from reindrive_scenarios.opendrive.travel import advance, straightest, to_reference_length
from reindrive_scenarios.openscenario.bodies import Body, marker
from reindrive_scenarios.openscenario.context import Late, ParseContext
from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.openscenario.paths import ResolvedPosition
from reindrive_scenarios.openscenario.trajectories import find_trajectory, read_trajectory
from reindrive_scenarios.openscenario.world import World
from reindrive_scenarios.scenario import HIDDEN_DEPTH
from reindrive_scene.support.errors import InputError, suggestion

_OVERSHOOT = 1.0
"""Metres past a road's end that are taken to mean its end."""


class _Orientation(NamedTuple):
    relative: bool = True
    heading: float | None = None
    pitch: float | None = None
    roll: float | None = None

    def place(
        self, x: float, y: float, z: float | None, base: float, point: RoadPoint | None = None
    ) -> ResolvedPosition:
        heading = base if self.heading is None else self.heading + (base if self.relative else 0.0)
        ground = point.road.tilt(point.s, heading - point.road.reference(point.s)[2]) if point else (0.0, 0.0)
        pitch, roll = (
            None if angle is None else angle + (tilt if self.relative else 0.0)
            for angle, tilt in zip((self.pitch, self.roll), ground, strict=True)
        )
        return ResolvedPosition(x, y, z, heading, pitch, roll, self.heading is not None, point)

    def on_road(self, point: RoadPoint, forward: bool) -> ResolvedPosition:
        x, y, _, heading = point.road.world(point.s, point.t)
        heading += point.road.lane_turn(point.lane, point.s) + (0.0 if forward else math.pi)
        return self.place(x, y, None, heading, point)


def _angles(context: ParseContext, node: Node) -> tuple[float | None, float | None, float | None]:
    heading, pitch, roll = map(node.optional, "hpr")
    return (heading and -heading, pitch and -pitch, roll) if context.left_handed else (heading, pitch, roll)


def _orientation(context: ParseContext, parent: Node) -> _Orientation:
    node = parent.find("Orientation")
    if node is None:
        return _Orientation()
    usual = "relative" if context.version >= (1, 3) or context.for_runner else "absolute"
    return _Orientation(node.choice("type", ("relative", "absolute"), usual) == "relative", *_angles(context, node))


def read_position(context: ParseContext, parent: Node) -> Late[ResolvedPosition]:
    """The position inside a <Position>, or inside another element of that type."""
    node = parent.one_of(_READERS)
    context.features.add(node.tag)
    return context.settled(lambda: _READERS[node.tag](context, node))


def read_marker(context: ParseContext, parent: Node) -> Late[Body]:
    """A position as something to measure distances to."""

    def read() -> Late[Body]:
        position = read_position(context, parent)
        return lambda world, body: marker(position(world, body), world.network)

    return context.settled(read)


def _world(context: ParseContext, node: Node) -> Late[ResolvedPosition]:
    x, y, z = node.number("x"), node.number("y"), node.optional("z")
    if context.left_handed:
        # CARLA drops actors onto the road from their z, unless they are parked out of sight far below it.
        y, z = -y, z if z is not None and z < HIDDEN_DEPTH else None
    heading, pitch, roll = _angles(context, node)
    place = ResolvedPosition(x, y, z, heading or 0.0, pitch, roll, heading is not None)
    return lambda _world, _body: place


def _geographic(context: ParseContext, node: Node) -> Late[ResolvedPosition]:
    latitude, longitude = (
        node.number(f"{name}Deg") if node.has(f"{name}Deg") else math.degrees(node.number(name))
        for name in ("latitude", "longitude")
    )
    if node.integer("verticalRoadSelection", 0):
        raise node.fault("has a verticalRoadSelection, which is not supported. Use a LanePosition there")
    network = context.network or context.road(node)
    try:
        x, y = from_geographic(network, latitude, longitude)
    except InputError as error:
        raise node.fault(f"cannot be placed: {error}") from None
    ground = marker(ResolvedPosition(x, y), network)
    above = node.number("altitude", node.number("height", 0.0))
    orientation = _orientation(context, node)
    base = ground.heading - ground.turn if node.find("Orientation") else 0.0
    place = orientation.place(x, y, ground.z + above if above else None, base)
    return lambda _world, _body: place


def _relative(context: ParseContext, node: Node) -> Late[ResolvedPosition]:
    name, orientation = context.entity(node), _orientation(context, node)
    dx, dy, dz = node.number("dx", 0.0), node.number("dy", 0.0), node.number("dz", 0.0)
    dy = -dy if context.left_handed else dy
    # ScenarioRunner takes both kinds of offset along the world's axes.
    turns = node.tag == "RelativeObjectPosition" and not context.left_handed

    def resolve(world: World, _body: Body | None) -> ResolvedPosition:
        other = world.bodies[name]
        cos, sin = (math.cos(other.heading), math.sin(other.heading)) if turns else (1.0, 0.0)
        x, y = other.x + dx * cos - dy * sin, other.y + dx * sin + dy * cos
        return orientation.place(x, y, other.z + dz if dz else None, other.heading)

    return resolve


def _road_and_s(context: ParseContext, node: Node) -> tuple[Road, float]:
    network, name, s = context.road(node), canonical_id(node.text("roadId")), node.number("s")
    road = network.roads.get(name)
    if road is None:
        raise node.fault(f"names road {name}, which {network.path} lacks. {suggestion(name, network.roads)}")
    if not -_OVERSHOOT <= s <= road.length + _OVERSHOOT:
        context.notes[f"{node.where}: s = {s:g} is off road {name}, of {road.length:g} m, so its end is used."] = None
    return road, min(max(s, 0.0), road.length)


def lane_point(node: Node, road: Road, lane: int, s: float, offset: float) -> RoadPoint:
    lanes = road.section_at(s).lanes
    if lane and lane not in lanes:
        known = ", ".join(map(str, sorted(lanes)))
        raise node.fault(f"needs lane {lane} of road {road.id} at s = {s:.1f}, where the lanes are {known}")
    return road.lane_point(lane, s, offset)


def _road(context: ParseContext, node: Node) -> Late[ResolvedPosition]:
    road, s = _road_and_s(context, node)
    point = road.point(s, -node.number("t") if context.left_handed else node.number("t"), drivable=True)
    place = _orientation(context, node).on_road(point, True)
    return lambda _world, _body: place


def _lane(context: ParseContext, node: Node) -> Late[ResolvedPosition]:
    road, s = _road_and_s(context, node)
    lane, offset = node.integer("laneId"), node.number("offset", 0.0)
    forward = road.runs_forward(lane)
    if context.left_handed and forward:
        offset = -offset  # ScenarioRunner's offsets are to the right of the traffic.
    place = _orientation(context, node).on_road(lane_point(node, road, lane, s, offset), forward)
    return lambda _world, _body: place


def _ahead_of(network: RoadNetwork, other: Body, body: Body | None, ds: float) -> tuple[RoadPoint, bool]:
    """The point `ds` along the road from an entity, and whether s has flipped, by a route if either has one."""
    assert other.point is not None
    route = (body and body.route) or other.route

    def choose(road: Road, exits: list[Exit]) -> Exit:
        found = route.choose(network, road, exits, 0) if route else None
        return found[0] if found else straightest(road, exits)

    return advance(network, other.point, ds, choose)[:2]


def _relative_road(context: ParseContext, node: Node) -> Late[ResolvedPosition]:
    network, name, orientation = context.road(node), context.entity(node), _orientation(context, node)
    ds, dt = node.number("ds", 0.0), node.number("dt", 0.0)

    def resolve(world: World, body: Body | None) -> ResolvedPosition:
        other = world.bodies[name]
        point, flipped = _ahead_of(network, other, body, ds)
        if context.left_handed:
            shift, forward = -dt if point.road.runs_forward(point.lane) else dt, (other.facing > 0) != flipped
        else:
            shift, forward = dt, True
        return orientation.on_road(point.road.point(point.s, point.t + shift, drivable=True), forward)

    return resolve


def _relative_lane(context: ParseContext, node: Node) -> Late[ResolvedPosition]:
    network, name, orientation = context.road(node), context.entity(node), _orientation(context, node)
    by_lane = node.has("dsLane") and not node.has("ds")
    distance, lanes = node.number("dsLane" if by_lane else "ds", 0.0), node.integer("dLane")
    offset = node.number("offset", 0.0)

    def resolve(world: World, body: Body | None) -> ResolvedPosition:
        other = world.bodies[name]
        start = other.point
        assert start is not None
        with_traffic = 1 if start.road.runs_forward(start.lane) else -1
        ds = distance * with_traffic if by_lane or context.left_handed else distance
        if by_lane:
            for _ in range(2):  # The lane's curvature is best taken half way.
                middle = advance(network, start, ds / 2)[0]
                ds = to_reference_length(middle._replace(t=middle.t - middle.offset), distance * with_traffic)
        point, flipped = _ahead_of(network, other, body, ds)
        side = (other.facing if by_lane else 1) * (-1 if flipped else 1)
        lane = lane_beside(point.lane, lanes * side)
        forward, shift = point.road.runs_forward(lane), offset * side
        if context.left_handed:
            forward, shift = (other.facing > 0) != flipped, -offset if forward else offset
        elif not by_lane:
            forward = not flipped
        return orientation.on_road(lane_point(node, point.road, lane, point.s, shift), forward)

    return resolve


def route_through(node: Node, stops: Sequence[Body], strategies: Sequence[str], closed: bool = False) -> Route:
    """The route along the roads through some positions. Each is left the way it faces, or else with the traffic."""
    network, waypoints = stops[0].network, []
    assert network is not None
    for stop, strategy in zip(stops, strategies, strict=True):
        assert stop.point is not None
        waypoints.append(RouteWaypoint(stop.point, stop.facing > 0, COSTS.get(strategy, COSTS["shortest"])))
    route = plan_route(network, waypoints, closed=closed)
    if route is None:
        roads = ", ".join(waypoint.point.road.id for waypoint in waypoints)
        raise node.fault(f"cannot be followed: no way leads through the roads {roads}")
    return route


def waypoint(place: ResolvedPosition, network: RoadNetwork | None) -> Body:
    """A marker that faces with the traffic, unless the file turned it on a road. A world heading is often a dummy."""
    stop = marker(place, network)
    if not (place.aimed and place.point) and (point := stop.point):
        stop.set_on_road(point, 0.0 if point.road.runs_forward(point.lane) else math.pi)
    return stop


def read_route(context: ParseContext, parent: Node) -> Late[tuple[Route | None, list[ResolvedPosition]]]:
    """The route that an element holds or refers to, and its waypoints. Without a road there are only those."""
    node = context.catalogs.inline_or_entry(parent, "Route")
    stops, closed = list(node.all("Waypoint")), node.flag("closed", False)
    if not stops:
        raise node.fault("has no waypoints")
    stops = stops if len(stops) > 1 else stops * 2
    strategies = [stop.choice("routeStrategy", [*COSTS, "random"], "shortest") for stop in stops]

    def read() -> Late[tuple[Route | None, list[ResolvedPosition]]]:
        positions = [read_position(context, stop.need("Position")) for stop in stops]

        def resolve(world: World, body: Body | None) -> tuple[Route | None, list[ResolvedPosition]]:
            places = [position(world, body) for position in positions]
            if world.network is None or not world.network.roads:
                return None, places
            return route_through(node, [waypoint(place, world.network) for place in places], strategies, closed), places

        return resolve

    return context.settled(read)


def _on_route(context: ParseContext, node: Node) -> Late[ResolvedPosition]:
    context.road(node)
    planned, orientation = read_route(context, node.need("RouteRef")), _orientation(context, node)
    where = node.need("InRoutePosition").one_of(("FromCurrentEntity", "FromRoadCoordinates", "FromLaneCoordinates"))
    if where.tag == "FromCurrentEntity":
        name = context.entity(where)
        return lambda world, _body: orientation.on_road(world.bodies[name].point, world.bodies[name].facing > 0)  # type: ignore[arg-type]
    distance = where.number("pathS")
    lane = where.integer("laneId") if where.tag == "FromLaneCoordinates" else None
    across = where.number("t") if lane is None else where.number("laneOffset", 0.0)

    def resolve(world: World, body: Body | None) -> ResolvedPosition:
        route = planned(world, body)[0]
        assert route is not None
        leg, s = route.at(distance)
        if lane is None:
            return orientation.on_road(leg.road.point(s, across, drivable=True), leg.forward)
        return orientation.on_road(lane_point(where, leg.road, lane, s, across), leg.road.runs_forward(lane))

    return resolve


def _on_trajectory(context: ParseContext, node: Node) -> Late[ResolvedPosition]:
    laid_out = read_trajectory(context, find_trajectory(context, node), read_position)
    orientation = _orientation(context, node)
    s, t = node.number("s"), node.number("t", 0.0)

    def resolve(world: World, body: Body | None) -> ResolvedPosition:
        path = laid_out(world, body)
        on = path.place(*path.segment_at(s))
        x, y = on.x - t * math.sin(on.heading), on.y + t * math.cos(on.heading)
        return orientation.place(x, y, on.z, on.heading)._replace(along=on.along)

    return resolve


_READERS: dict[str, Callable[[ParseContext, Node], Late[ResolvedPosition]]] = {
    "WorldPosition": _world,
    "GeoPosition": _geographic,
    "RelativeWorldPosition": _relative,
    "RelativeObjectPosition": _relative,
    "RoadPosition": _road,
    "RelativeRoadPosition": _relative_road,
    "LanePosition": _lane,
    "RelativeLanePosition": _relative_lane,
    "RoutePosition": _on_route,
    "TrajectoryPosition": _on_trajectory,
}
