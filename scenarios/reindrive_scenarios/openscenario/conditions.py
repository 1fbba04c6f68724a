"""What conditions test: entities and values. Edges, delays and groups are in `triggers`."""

import math
from collections.abc import Callable

from reindrive_scenarios.opendrive.road import DRIVABLE, lane_beside
from reindrive_scenarios.opendrive.routes import separation
from reindrive_scenarios.openscenario.bodies import Body
from reindrive_scenarios.openscenario.context import Late, ParseContext
from reindrive_scenarios.openscenario.distances import SYSTEMS, DistanceMetric, collide
from reindrive_scenarios.openscenario.entities import of_type
from reindrive_scenarios.openscenario.nodes import EPSILON, RULES, Node, as_timestamp, compare
from reindrive_scenarios.openscenario.positions import read_marker
from reindrive_scenarios.openscenario.signals import spelling
from reindrive_scenarios.openscenario.world import World
from reindrive_scene.support.errors import suggestion

Test = Callable[[World], bool]
_EntityTest = Callable[[World, Body], bool]

_DIRECTIONS = ("longitudinal", "lateral", "vertical")
_ANGLES = ("heading", "pitch", "roll")


def read_entity_condition(context: ParseContext, parent: Node) -> Test:
    who = parent.need("TriggeringEntities")
    names = [name for reference in who.all("EntityRef") for name in context.group(reference)]
    needed = max(len(names), 1) if who.choice("triggeringEntitiesRule", ("any", "all"), "any") == "all" else 1
    node = parent.need("EntityCondition").one_of(_ENTITY_TESTS)
    context.features.add(node.tag)
    holds = _ENTITY_TESTS[node.tag](context, node)

    def test(world: World) -> bool:
        bodies = world.bodies
        world.triggering = [name for name in names if bodies[name].present and holds(world, bodies[name])]
        return len(world.triggering) >= needed

    return test


def _rule(node: Node) -> Callable[[float], bool]:
    rule, limit = RULES[node.choice("rule", RULES)], node.number("value")
    return lambda value: rule(value, limit)


def _target(context: ParseContext, node: Node) -> Late[Body]:
    """The position or the entity that an element holds or names."""
    if position := node.find("Position"):
        return read_marker(context, position)
    name = context.entity(node.find("EntityRef") or node)
    return lambda world, _body: world.bodies[name]


def _measure(
    context: ParseContext, node: Node, judge: Callable[[DistanceMetric, Body, Body, float], bool]
) -> _EntityTest:
    if node.text("routingAlgorithm", "") in ("fastest", "leastIntersections"):
        context.notes[f"{node.where}: distance is taken along the entity's route, or else the shortest way."] = None
    metric, target = DistanceMetric.read(node), _target(context, node.find("TimeToCollisionConditionTarget") or node)

    def holds(world: World, body: Body) -> bool:
        other = target(world, body)
        distance = metric.distance(body, other) if other.present else None
        return distance is not None and judge(metric, body, other, distance)

    return holds


def _distance(context: ParseContext, node: Node) -> _EntityTest:
    passes = _rule(node)
    return _measure(context, node, lambda _metric, _body, _other, distance: passes(abs(distance)))


def _reach(context: ParseContext, node: Node) -> _EntityTest:
    tolerance = node.amount("tolerance")
    return _measure(context, node, lambda _metric, _body, _other, distance: abs(distance) < tolerance + EPSILON)


def _headway(context: ParseContext, node: Node) -> _EntityTest:
    passes = _rule(node)

    def judge(_metric: DistanceMetric, body: Body, _other: Body, distance: float) -> bool:
        return distance >= 0 and body.speed > EPSILON and passes(distance / body.speed)

    return _measure(context, node, judge)


def _time_to_collision(context: ParseContext, node: Node) -> _EntityTest:
    passes = _rule(node)

    def judge(metric: DistanceMetric, body: Body, other: Body, distance: float) -> bool:
        closing = metric.closing_speed(body, other)
        return abs(closing) > EPSILON and distance * closing > 0 and passes(distance / closing)

    return _measure(context, node, judge)


def _collision(context: ParseContext, node: Node) -> _EntityTest:
    by_type = node.find("ByType")
    names = of_type(context, by_type) if by_type else context.group(node.need("EntityRef"))

    def holds(world: World, body: Body) -> bool:
        for name in names:
            other = world.bodies[name]
            if other is not body and other.present and collide(body, other):
                return True
        return False

    return holds


def _lasting(attribute: str) -> Callable[[ParseContext, Node], _EntityTest]:
    def read(context: ParseContext, node: Node) -> _EntityTest:
        duration = node.amount("duration") - EPSILON
        if node.tag != "StandStillCondition":
            context.road(node)
        return lambda world, body: (since := getattr(body, attribute)) is not None and world.time - since > duration

    return read


def _travelled(_context: ParseContext, node: Node) -> _EntityTest:
    distance = node.number("value") - EPSILON
    return lambda _world, body: body.travelled > distance


def _direction(node: Node) -> int | None:
    return _DIRECTIONS.index(node.choice("direction", _DIRECTIONS)) if node.has("direction") else None


def _speed(_context: ParseContext, node: Node) -> _EntityTest:
    passes, axis = _rule(node), _direction(node)
    if axis is None:
        return lambda _world, body: passes(body.speed)
    return lambda _world, body: passes((*body.in_own_axes(body.vx, body.vy), body.vz)[axis])


def _acceleration(_context: ParseContext, node: Node) -> _EntityTest:
    # A magnitude cannot be negative, so a file that compares it with a negative value means braking.
    passes, axis = _rule(node), 0 if node.number("value") < 0 and not node.has("direction") else _direction(node)
    if axis is None:
        return lambda _world, body: passes(math.hypot(body.ax, body.ay))
    return lambda _world, body: passes((*body.in_own_axes(body.ax, body.ay), body.az)[axis])


def _relative_speed(context: ParseContext, node: Node) -> _EntityTest:
    passes, axis, name = _rule(node), _direction(node), context.entity(node)

    def holds(world: World, body: Body) -> bool:
        other = world.bodies[name]
        if axis is None:
            return other.present and passes(body.speed - other.speed)
        parts = (*body.in_own_axes(body.vx - other.vx, body.vy - other.vy), body.vz - other.vz)
        return other.present and passes(parts[axis])

    return holds


def _angle(context: ParseContext, node: Node) -> _EntityTest:
    kind, wanted = node.choice("angleType", _ANGLES), node.number("angle")
    tolerance = node.amount("angleTolerance") + EPSILON
    name = context.entity(node) if node.tag == "RelativeAngleCondition" else None
    system = node.choice("coordinateSystem", SYSTEMS, "entity" if name else "world")

    def measure(body: Body) -> float:
        angle: float = getattr(body, kind)
        if system in ("road", "lane") and (point := body.point):
            if kind != "heading":
                return angle - point.road.tilt(point.s, body.turn)[kind == "roll"]
            return body.turn + (math.pi if system == "lane" and not point.road.runs_forward(point.lane) else 0.0)
        if system == "trajectory" and body.along and kind == "heading":
            path, s = body.along
            return angle - path.tangents[path.segment_at(s)[0]]
        return 0.0 if system == "entity" and name is None else angle

    def holds(world: World, body: Body) -> bool:
        if name is not None and not world.bodies[name].present:
            return False
        angle = measure(body) - (0.0 if name is None else measure(world.bodies[name]))
        return abs(math.remainder(angle - wanted, math.tau)) < tolerance

    return holds


def _clearance(context: ParseContext, node: Node) -> _EntityTest:
    network, opposite = context.road(node), node.flag("oppositeLanes")
    ahead, behind = node.amount("distanceForward", 0.0), node.amount("distanceBackward", 0.0)
    metric = DistanceMetric("longitudinal", "road", node.flag("freeSpace", False))
    names = [name for other in node.all("EntityRef") for name in context.group(other)] or list(context.entities)
    ranges = [(part.integer("from", -99), part.integer("to", 99)) for part in node.all("RelativeLaneRange")]
    counts = [n for n in range(-99, 100) if not ranges or any(low <= n <= high for low, high in ranges)]

    def holds(world: World, body: Body) -> bool:
        here = body.point
        assert here is not None
        lanes = here.road.section_at(here.s).lanes
        beside = {lane_beside(here.lane, count * body.facing) for count in counts} & lanes.keys()
        watched = {lane for lane in beside if lanes[lane].type in DRIVABLE and (opposite or lane * here.lane > 0)}
        for other in map(world.bodies.__getitem__, names):
            if other is not body and other.present and other.point:
                distance, found = metric.distance(body, other), separation(network, here, other.point)
                near = distance is not None and -behind <= distance <= ahead
                if near and found and here.road.lane_at(here.s, here.t + found[1]) in watched:
                    return False
        return bool(watched)

    return holds


_ENTITY_TESTS: dict[str, Callable[[ParseContext, Node], _EntityTest]] = {
    "AccelerationCondition": _acceleration,
    "AngleCondition": _angle,
    "CollisionCondition": _collision,
    "DistanceCondition": _distance,
    "EndOfRoadCondition": _lasting("at_end_since"),
    "OffroadCondition": _lasting("off_road_since"),
    "ReachPositionCondition": _reach,
    "RelativeAngleCondition": _angle,
    "RelativeClearanceCondition": _clearance,
    "RelativeDistanceCondition": _distance,
    "RelativeSpeedCondition": _relative_speed,
    "SpeedCondition": _speed,
    "StandStillCondition": _lasting("still_since"),
    "TimeHeadwayCondition": _headway,
    "TimeToCollisionCondition": _time_to_collision,
    "TraveledDistanceCondition": _travelled,
}


def _time_rule(node: Node, moment: float, now: Callable[[World], float | None]) -> Test:
    name = node.choice("rule", RULES)
    rule = RULES[name]
    if name != "equalTo":
        return lambda world: (time := now(world)) is not None and rule(time, moment)
    # A step seldom lands on the very moment, so the first step at or after it counts.
    return lambda world: (
        (time := now(world)) is not None and -EPSILON < time - moment < max(world.last_step - EPSILON, EPSILON)
    )


def _simulation_time(_context: ParseContext, node: Node) -> Test:
    return _time_rule(node, node.number("value"), lambda world: world.time)


def read_moment(node: Node) -> float:
    moment = as_timestamp(node.text("dateTime"))
    if moment is None:
        raise node.fault(f"has dateTime={node.text('dateTime')!r}, which is not like 2025-06-30T14:00:00")
    return moment


def _time_of_day(_context: ParseContext, node: Node) -> Test:
    return _time_rule(
        node, read_moment(node), lambda world: world.clock and world.clock[0] + world.clock[1] * world.time
    )


def _stored_value(context: ParseContext, node: Node) -> Test:
    key = context.value_key(node, node.tag.removesuffix("Condition").lower())
    kind, name = context.value_types[key], node.choice("rule", RULES)
    if kind in ("string", "dateTime"):
        text = node.text("value")
        return lambda world: compare(world.values[key], name, text)
    rule, limit = RULES[name], node.typed("value", node.value("value"), "double")
    return lambda world: rule(world.values[key], limit)  # type: ignore[arg-type]


def _user_value(context: ParseContext, node: Node) -> Test:
    name = node.text("name")
    if name not in context.user_values:
        raise node.fault(f"tests {name!r}, which must come from outside. Give it with --set {name}=VALUE")
    holds = compare(context.user_values[name], node.choice("rule", RULES), node.value("value"))
    return lambda _world: holds


def _signal(context: ParseContext, node: Node) -> Test:
    name, state = node.text("name"), spelling(node.text("state"))
    context.signals_tested.setdefault(name, node)
    return lambda world: world.signals.states.get(name) == state


def read_phase(context: ParseContext, node: Node) -> tuple[str, str]:
    """The signal controller and the phase that an element names."""
    name, phase, known = node.text("trafficSignalControllerRef"), node.text("phase"), context.signal_controllers
    if name not in known:
        raise node.fault(f"refers to the unknown signal controller {name!r}. {suggestion(name, known)}")
    phases = [defined.name for defined in known[name].phases]
    if phase not in phases:
        raise node.fault(f"refers to the unknown phase {phase!r}. {suggestion(phase, phases)}")
    return name, phase


def _signal_phase(context: ParseContext, node: Node) -> Test:
    name, phase = read_phase(context, node)
    return lambda world: name in world.signals.phases and world.signals.phases[name].name == phase


VALUE_TESTS: dict[str, Callable[[ParseContext, Node], Test]] = {
    "ParameterCondition": _stored_value,
    "SimulationTimeCondition": _simulation_time,
    "TimeOfDayCondition": _time_of_day,
    "TrafficSignalCondition": _signal,
    "TrafficSignalControllerCondition": _signal_phase,
    "UserDefinedValueCondition": _user_value,
    "VariableCondition": _stored_value,
}
