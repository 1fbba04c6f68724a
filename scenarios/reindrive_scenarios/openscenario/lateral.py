"""Actions that move an entity across the road."""

import math

from reindrive_scenarios.opendrive import RoadPoint
from reindrive_scenarios.opendrive.road import lane_beside
from reindrive_scenarios.opendrive.routes import separation
from reindrive_scenarios.openscenario.actions import Action
from reindrive_scenarios.openscenario.bodies import Body
from reindrive_scenarios.openscenario.context import ParseContext
from reindrive_scenarios.openscenario.distances import DistanceMetric
from reindrive_scenarios.openscenario.dynamics import SHAPES, Limits, Transition, clamp, spring
from reindrive_scenarios.openscenario.nodes import EPSILON, Node
from reindrive_scenarios.openscenario.positions import lane_point
from reindrive_scenarios.openscenario.world import Control, World

_SIDEWAYS = math.pi / 2 - 1e-6


class _Lateral(Action):
    controls = Control.LATERAL
    moves = True

    def interrupt(self) -> None:
        self.body.align_with_lane()


def _point(body: Body) -> RoadPoint:
    assert body.point is not None, "these actions are refused when there is no road"
    return body.point


def _turn(facing: int, leftwards: float, speed: float) -> float:
    """The heading, from the lane's, of something that moves at `speed` and makes `leftwards` of it to its left."""
    angle = clamp(math.asin(clamp(leftwards / speed, -1, 1)), -_SIDEWAYS, _SIDEWAYS) if abs(speed) > EPSILON else 0.0
    return angle if facing > 0 else angle + math.pi


def _across(body: Body, other: Body) -> tuple[float, int]:
    """The t of another body as seen on this body's road, and whether it faces towards greater (1) or less s there."""
    assert body.network is not None
    here = _point(body)
    _, dt, flipped = separation(body.network, here, _point(other)) or (0.0, 0.0, False)
    return here.t + dt, -other.facing if flipped else other.facing


class ChangeLane(_Lateral):
    def __init__(self, context: ParseContext, node: Node) -> None:
        context.road(node)
        self._node, self._offset = node, node.number("targetLaneOffset", 0.0)
        self._transition = Transition.read(node.need("LaneChangeActionDynamics"))
        target = node.need("LaneChangeTarget").one_of(("AbsoluteTargetLane", "RelativeTargetLane"))
        self._lane = target.integer("value")
        self._other = context.entity(target) if target.tag == "RelativeTargetLane" else None
        self._from_own_lane = context.left_handed

    def start(self, world: World) -> None:
        body, lane = self.body, self._lane
        here = _point(body)
        if self._other is not None:
            other = body if self._from_own_lane or self._other == body.entity.name else world.bodies[self._other]
            there, (t, facing) = _point(other), _across(body, other)
            same_lanes = there.road is here.road and here.road.section_at(here.s) is here.road.section_at(there.s)
            lane = lane_beside(there.lane if same_lanes else here.road.nearest_lane(here.s, t)[0], lane * facing)
            # The other entity may be anywhere when it is driven from outside, so go as far as the road allows.
            lanes = here.road.section_at(here.s).lanes
            lane = min(max(lane, min(lanes, default=0)), max(lanes, default=0))
        centre = lane_point(self._node, here.road, lane, here.s, 0.0)
        self._anchor = centre._replace(t=here.t, offset=here.t - centre.t)
        # Offsets are kept to the entity's own left, which stays the same when the next road runs the other way.
        self._facing = body.facing
        self._from, self._change = self._anchor.offset * body.facing, (self._offset - self._anchor.offset) * body.facing
        self._span, self._progress = self._transition.span(self._change), 0.0

    def step(self, world: World, dt: float) -> bool:
        body, shape = self.body, self._transition.shape
        travel = abs(body.speed) * dt
        if self._span < EPSILON:
            self._progress, sideways = 1.0, 0.0
            body.jumped = True
        elif not travel:
            return False
        else:
            slope = self._change * shape.slope(self._progress) / self._span
            if self._transition.dimension == "distance":
                advance = travel / math.hypot(1.0, slope)
            else:  # A slow entity cannot go sideways faster than it goes at all.
                advance = min(dt, travel / abs(slope)) if slope else dt
            self._progress = min(self._progress + advance / self._span, 1.0)
            sideways = clamp(slope * advance, -travel, travel)
        over = self._progress > 1 - 1e-9
        offset = (self._from + self._change * shape.value(self._progress)) * self._facing
        start = self._anchor.road.lane_point(self._anchor.lane, self._anchor.s, offset)
        turn = _turn(self._facing, 0.0 if over else sideways, body.speed * dt)
        self._anchor, flipped = body.slide(start, math.copysign(math.sqrt(travel**2 - sideways**2), body.speed), turn)
        self._facing *= -1 if flipped else 1
        if not over:
            road, s, t, lane, _ = self._anchor
            point = road.point(s, t, drivable=True)
            body.set_on_road(point, body.turn + road.lane_turn(lane, s) - road.lane_turn(point.lane, s))
        body.moved = True
        return over or (body.at_dead_end and not body.continuous)


class ChangeLaneOffset(_Lateral):
    def __init__(self, context: ParseContext, node: Node) -> None:
        context.road(node)
        dynamics = node.need("LaneOffsetActionDynamics")
        self._shape = SHAPES[dynamics.choice("dynamicsShape", SHAPES)]
        self._limit = abs(dynamics.number("maxLateralAcc", 0.0)) or (1.0 if context.for_runner else math.inf)
        target = node.need("LaneOffsetTarget").one_of(("AbsoluteTargetLaneOffset", "RelativeTargetLaneOffset"))
        self._other = context.entity(target) if target.tag == "RelativeTargetLaneOffset" else None
        self._value, self._continuous = target.number("value"), node.flag("continuous", False)
        # An absolute offset is kept in any case once it is reached, and files wait for the action to end there.
        self._continuous &= self._other is not None or context.for_runner
        self._to_the_right = context.left_handed

    def _goal(self, world: World) -> float:
        """The offset to reach, to the entity's left."""
        body, value = self.body, -self._value if self._to_the_right else self._value
        if self._other is None:
            return value if self._to_the_right else value * self._first_facing
        here, (t, facing) = _point(body), _across(body, world.bodies[self._other])
        return (t + value * facing - (here.t - here.offset)) * body.facing

    def start(self, world: World) -> None:
        self._first_facing = self.body.facing
        self._from, self._to = _point(self.body).offset * self.body.facing, self._goal(world)
        self._duration = math.sqrt(self._shape.peak_bend * abs(self._to - self._from) / self._limit)
        self._elapsed = 0.0

    def step(self, world: World, dt: float) -> bool:
        body, here = self.body, _point(self.body)
        if self._continuous and self._other != body.entity.name:
            self._to = self._goal(world)
        self._elapsed += dt
        over = self._elapsed > self._duration - EPSILON
        offset, sideways = self._to, 0.0
        if not over:
            progress, change = self._elapsed / self._duration, self._to - self._from
            offset = self._from + change * self._shape.value(progress)
            sideways = change * self._shape.slope(progress) / self._duration
        turn = _turn(body.facing, sideways, body.speed and math.copysign(math.hypot(sideways, body.speed), body.speed))
        body.set_on_road(here.road.lane_point(here.lane, here.s, offset * body.facing), turn)
        return over and not self._continuous


class KeepLateralDistance(_Lateral):
    """Without constraints the entity is put at the distance. With them, it is drawn there."""

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._other, self._metric = context.entity(node), DistanceMetric.read(node, "lateral")
        self._distance, self._continuous = abs(node.number("distance", 0.0)), node.flag("continuous", False)
        self._limits = Limits.read(node)
        if context.for_runner and math.isinf(self._limits.acceleration):
            self._limits = self._limits._replace(acceleration=2.0)
        sides = {"any": 0, "leftToReferencedEntity": 1, "rightToReferencedEntity": -1}
        self._side = sides[node.choice("displacement", sides, "any")]

    def start(self, world: World) -> None:
        axes = self._metric.axes(world.bodies[self._other], self.body)
        self._sideways = self.body.speed * math.cos(self.body.heading - axes[2]) if axes else 0.0
        self._acceleration = 0.0
        if not self._side:
            left = DistanceMetric("lateral", self._metric.system).distance(world.bodies[self._other], self.body)
            self._side = -1 if (left or 0.0) < -EPSILON else 1

    def step(self, world: World, dt: float) -> bool:
        body, other, limits = self.body, world.bodies[self._other], self._limits
        # Measured from the other entity, whose axes do not turn as this one steers.
        excess, axes = self._metric.excess(other, body, self._side, self._distance), self._metric.axes(other, body)
        if excess is None or axes is None or not other.present:
            return not self._continuous
        _, at_other, left = axes
        error = -excess
        if math.isinf(min(limits.acceleration, limits.speed)):
            shift, self._sideways = error, 0.0
            body.jumped = abs(error) > 0.1
        else:
            wanted = error / dt if dt else 0.0
            if not math.isinf(limits.acceleration):
                closing = self._sideways - other.vx * math.cos(at_other) - other.vy * math.sin(at_other)
                pull = clamp(spring(error, closing, limits.acceleration, dt), -limits.acceleration, limits.acceleration)
                jerk = limits.acceleration_rate * max(dt, 1e-12)
                self._acceleration = clamp(pull, self._acceleration - jerk, self._acceleration + jerk)
                wanted = self._sideways + self._acceleration * dt
            fastest = min(limits.speed, abs(body.speed))
            self._sideways = clamp(wanted, -fastest, fastest)
            shift = self._sideways * dt
        over = not self._continuous and abs(error - shift) < 0.01
        self._move(left, shift, 0.0 if over else self._sideways, dt)
        return over

    def _move(self, left: float, shift: float, sideways: float, dt: float) -> None:
        """Shift towards the direction `left`, and spend the rest of the speed on going ahead."""
        body = self.body
        ahead = math.copysign(math.sqrt(max(body.speed**2 - sideways**2, 0.0)), body.speed) * dt
        if self._metric.system in ("road", "lane") and (here := body.point):
            sign = 1 if math.sin(left - (body.heading - body.turn)) > 0 else -1
            turn = _turn(body.facing, sideways * sign * body.facing, body.speed)
            body.slide(here.road.point(here.s, here.t + sign * shift, drivable=True), ahead, turn)
        else:
            facing = 1 if math.sin(left - body.heading) > 0 else -1
            forward = left - facing * math.pi / 2
            x = body.x + shift * math.cos(left) + ahead * math.cos(forward)
            y = body.y + shift * math.sin(left) + ahead * math.sin(forward)
            body.set_in_world(x, y, forward + _turn(1, sideways * facing, body.speed))
        body.moved = True
