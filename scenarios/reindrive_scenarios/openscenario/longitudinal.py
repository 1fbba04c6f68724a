"""Actions that set an entity's speed."""

import itertools
import math
from bisect import bisect_right

from reindrive_scenarios.openscenario.actions import Action
from reindrive_scenarios.openscenario.bodies import Body
from reindrive_scenarios.openscenario.context import ParseContext
from reindrive_scenarios.openscenario.distances import DistanceMetric
from reindrive_scenarios.openscenario.dynamics import STEP, Limits, Transition, clamp, spring
from reindrive_scenarios.openscenario.nodes import EPSILON, Node
from reindrive_scenarios.openscenario.positions import read_marker
from reindrive_scenarios.openscenario.world import Control, World

_MAX_SPEED = 1e4
_USUAL_ACCELERATION, _USUAL_DECELERATION = 5.0, 10.0


class _Longitudinal(Action):
    controls = Control.LONGITUDINAL
    moves = propels = True


class _TargetSpeed:
    """An absolute speed, or one relative to the entity `other`."""

    def __init__(self, node: Node, other: str | None) -> None:
        self.other, self.value = other, node.number("value")
        self._factor = other is not None and node.choice("speedTargetValueType", ("delta", "factor")) == "factor"

    def now(self, world: World) -> float:
        if self.other is None:
            return self.value
        speed = world.bodies[self.other].speed
        return clamp(speed * self.value if self._factor else speed + self.value, -_MAX_SPEED, _MAX_SPEED)


class ChangeSpeed(_Longitudinal):
    def __init__(self, context: ParseContext, node: Node) -> None:
        self._transition = Transition.read(node.need("SpeedActionDynamics"))
        target = node.need("SpeedActionTarget").one_of(("AbsoluteTargetSpeed", "RelativeTargetSpeed"))
        relative = target.tag == "RelativeTargetSpeed"
        self._target = _TargetSpeed(target, context.entity(target) if relative else None)
        self._continuous = relative and target.flag("continuous", False)
        self.propels = relative or bool(self._target.value)
        # ScenarioRunner takes a step's time or distance as how long the new speed is held.
        self._hold = self._transition.value if context.for_runner and self._transition.shape is STEP else 0.0

    def _goal(self, world: World) -> float:
        limit = self.body.entity.max_speed
        return clamp(self._target.now(world), -limit, limit)

    def _limits(self) -> tuple[float, float]:
        """How fast the speed may fall and rise. In reverse, braking makes it rise."""
        entity = self.body.entity
        if self.body.speed < 0:
            return entity.max_acceleration, entity.max_deceleration
        return entity.max_deceleration, entity.max_acceleration

    def _duration(self, goal: float) -> float:
        start, transition = self._from, self._transition
        duration = transition.span(goal - start)
        if transition.dimension == "distance" and duration:
            # Every shape has the mean speed of a straight ramp, which may pass through a stop.
            mean = abs(start + goal) / 2 if start * goal >= 0 else (start**2 + goal**2) / (2 * abs(goal - start))
            duration = duration / mean if abs(goal - start) > EPSILON else 0.0
        if not duration:
            return 0.0
        return max(duration, transition.shape.peak_slope * abs(goal - start) / self._strength[goal > start])

    def start(self, world: World) -> None:
        self._from, self._strength, self.body.way_ended = self.body.speed, self._limits(), False
        self._elapsed, self._odometer = 0.0, self.body.travelled
        goal = self._goal(world)
        self._span = self._duration(goal)
        if not self._span:
            self.body.speed = goal

    def step(self, world: World, dt: float) -> bool:
        body, goal = self.body, self._goal(world)
        if self._target.other is not None and self._transition.dimension == "rate" and self._elapsed < self._span:
            self._span = self._duration(goal)
        self._elapsed += dt
        over = self._elapsed > self._span - EPSILON
        wanted = goal
        if not over:
            wanted = self._from + (goal - self._from) * self._transition.shape.value(self._elapsed / self._span)
        if dt:
            fall, rise = self._strength
            body.speed = clamp(wanted, body.speed - fall * dt - EPSILON, body.speed + rise * dt + EPSILON)
        held = body.travelled - self._odometer if self._transition.dimension == "distance" else self._elapsed
        return over and abs(body.speed - goal) < EPSILON and not self._continuous and held > self._hold - EPSILON


class FollowSpeedProfile(_Longitudinal):
    """Straight ramps between the entries. In `follow` mode, jerk limits round their corners."""

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._entries = [
            (entry.amount("time") if entry.has("time") else None, entry.number("speed"))
            for entry in node.all("SpeedProfileEntry")
        ]
        if not self._entries:
            raise node.fault("needs a <SpeedProfileEntry>")
        reference = node.find("EntityRef") or node
        self._other = context.entity(reference) if reference.has("entityRef") else None
        self._limits = Limits.read(node)
        self._smooth = node.choice("followingMode", ("position", "follow"), "position") == "follow"

    def start(self, world: World) -> None:
        body = self.body
        utmost = self._limits.within(body.entity)
        limits = utmost if self._smooth else self._limits
        base = world.bodies[self._other].speed if self._other else 0.0
        entries = [(time, clamp(base + speed, -limits.speed, limits.speed)) for time, speed in self._entries]
        first = body.speed
        if entries[0][0] == 0 and (len(entries) > 1 or not self._smooth):
            first = body.speed if self._smooth else entries[0][1]
            entries = entries[1:]
        rise, fall = limits.acceleration, limits.deceleration
        initial = body.in_own_axes(body.ax, body.ay)[0] if self._smooth else 0.0
        # Rounding the first and last corners takes time out of their ramps, which changes the rounding.
        widths = [0.0] * (len(entries) + 1)
        for _ in range(40 if self._smooth else 1):
            times, speeds = [widths[0] / 2], [first + initial * widths[0] / 2]
            for i, (time, speed) in enumerate(entries):
                change = speed - speeds[-1]
                asked = (time or 0.0) - (widths[0] / 2 if i == 0 else 0) - (widths[-1] / 2 if len(entries) == 1 else 0)
                allowed = utmost if time is None else limits  # With no time, as soon as the vehicle can.
                rate = allowed.acceleration if change > 0 else allowed.deceleration
                least = max(abs(change) / rate, (widths[i] + widths[i + 1]) / 2, 1e-9)
                times.append(times[-1] + max(asked, least))
                speeds.append(speed)
            if len(entries) > 1 and entries[0][0]:
                self._keep_first_slope(times, speeds, clamp((entries[0][1] - first) / entries[0][0], -fall, rise))
            ramps = [(speeds[i + 1] - speeds[i]) / (times[i + 1] - times[i]) for i in range(len(entries))]
            self._slopes = [initial, *ramps, 0.0]
            self._widths = widths
            needed = [
                abs(b - a) / (limits.acceleration_rate if b > a else limits.deceleration_rate)
                for a, b in itertools.pairwise(self._slopes)
            ]
            widths = [(old + min(new, 2 * old + 1)) / 2 for old, new in zip(widths, needed, strict=True)]
        self._times, self._speeds, self._elapsed = times, speeds, 0.0

    @staticmethod
    def _keep_first_slope(times: list[float], speeds: list[float], slope: float) -> None:
        """Let the first ramp, which starts late, be no steeper than asked, if it then still meets the second."""
        second = (speeds[2] - speeds[1]) / (times[2] - times[1])
        shortfall = speeds[1] - speeds[0] - slope * (times[1] - times[0])
        if abs(slope - second) > EPSILON and 0 < (later := shortfall / (slope - second)) < (times[2] - times[1]) / 2:
            times[1], speeds[1] = times[1] + later, speeds[1] + second * later

    def step(self, world: World, dt: float) -> bool:
        self._elapsed = now = self._elapsed + dt
        passed = bisect_right(self._times, now)
        anchor = max(passed - 1, 0)
        speed = self._speeds[anchor] + self._slopes[passed] * (now - self._times[anchor])
        for i in range(anchor, min(passed + 1, len(self._times))):
            if (inside := self._widths[i] / 2 - abs(now - self._times[i])) > 0:
                speed += (self._slopes[i + 1] - self._slopes[i]) * inside**2 / (2 * self._widths[i])
        over = now > self._times[-1] + self._widths[-1] / 2 - EPSILON
        self.body.speed = self._speeds[-1] if over else speed
        return over


class KeepDistance(_Longitudinal):
    """Without constraints the entity is put at the distance. With them, it is drawn there."""

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._other, self._metric = context.entity(node), DistanceMetric.read(node, "longitudinal")
        self._by_time = not node.has("distance")
        self._gap = abs(node.number("timeGap" if self._by_time else "distance"))
        self._continuous, self._limits = node.flag("continuous", False), Limits.read(node)
        sides = {"any": 0, "trailingReferencedEntity": 1, "leadingReferencedEntity": -1}
        usual = "any" if context.version == (1, 0) else "trailingReferencedEntity"
        self._side = sides[node.choice("displacement", sides, usual)]
        self._rigid = not node.find("DynamicConstraints") and not context.for_runner

    def start(self, world: World) -> None:
        self._acceleration, self._limits = 0.0, self._limits.within(self.body.entity)
        if not self._side:
            self._side = (
                -1 if (DistanceMetric("longitudinal").distance(self.body, world.bodies[self._other]) or 0) < 0 else 1
            )

    def step(self, world: World, dt: float) -> bool:
        body, other, limits = self.body, world.bodies[self._other], self._limits
        error = self._metric.excess(body, other, self._side, self._gap * (abs(other.speed) if self._by_time else 1))
        if error is None or not other.present:
            return not self._continuous
        if self._rigid:
            body.cruise(error)
            body.speed, body.jumped = other.speed, abs(error) > 0.1
        else:
            rise = _USUAL_ACCELERATION if math.isinf(limits.acceleration) else limits.acceleration
            fall = _USUAL_DECELERATION if math.isinf(limits.deceleration) else limits.deceleration
            wanted = clamp(spring(error, body.speed - other.speed, rise if error < 0 else fall, dt), -fall, rise)
            if wanted < 0:
                wanted = max(wanted, self._acceleration - limits.deceleration_rate * max(dt, 1e-12))
            else:
                wanted = min(wanted, self._acceleration + limits.acceleration_rate * max(dt, 1e-12))
            self._acceleration = wanted
            body.speed = clamp(body.speed + wanted * dt, -limits.speed, limits.speed)
        return not self._continuous and abs(error) < 0.1


def _remaining(body: Body, goal: Body) -> float:
    """How far a goal is ahead: along the trajectory or the road that the body follows, or else in a straight line."""
    system = "trajectory" if body.along else "road"
    free = not body.along and (body.ignores_lanes or body.point is None)
    distance = None if free else DistanceMetric("longitudinal", system).distance(body, goal)
    if distance is None:
        return DistanceMetric("euclidianDistance").distance(body, goal) or 0.0
    if body.along and math.cos(body.heading - body.along[0].tangents[body.along[0].segment_at(body.along[1])[0]]) < 0:
        return -distance
    return distance


class Synchronize(_Longitudinal):
    """Arrive at a position when the master arrives at its own, replanning the speed at every step."""

    def __init__(self, context: ParseContext, node: Node) -> None:
        self._master = context.entity(node, "masterEntityRef")
        self._positions = [read_marker(context, node.need(tag)) for tag in ("TargetPosition", "TargetPositionMaster")]
        self._tolerances = [node.amount(name, 0.0) for name in ("targetTolerance", "targetToleranceMaster")]
        self._final: _TargetSpeed | None = None
        self._steady_distance = self._steady_time = 0.0
        if final := node.find("FinalSpeed"):
            speed = final.one_of(("AbsoluteSpeed", "RelativeSpeedToMaster"))
            self._final = _TargetSpeed(speed, None if speed.tag == "AbsoluteSpeed" else self._master)
            if steady := speed.find("TargetDistanceSteadyState"):
                self._steady_distance = steady.amount("distance")
            if steady := speed.find("TargetTimeSteadyState"):
                self._steady_time = steady.amount("time")

    def start(self, world: World) -> None:
        self._goals = [position(world, self.body) for position in self._positions]
        self._before = (math.inf, math.inf)
        self._steady = self._on_ramp = False
        self._rushing: bool | None = None

    def step(self, world: World, dt: float) -> bool:
        body, master = self.body, world.bodies[self._master]
        ahead = _remaining(master, self._goals[1])
        distance = abs(_remaining(body, self._goals[0])) - self._tolerances[0]
        lead = abs(ahead) - self._tolerances[1]
        pace = master.speed if ahead >= 0 else -master.speed
        time = lead / pace if pace > EPSILON else math.inf
        final = self._final.now(world) if self._final else None
        passed = distance > self._before[0] + EPSILON and self._before[0] < 2 * abs(body.speed) * dt
        passed |= lead > self._before[1] + EPSILON and self._before[1] < 2 * abs(master.speed) * dt
        self._before = (distance, lead)
        if passed or min(distance, lead) < EPSILON or time < dt:
            body.speed = body.speed if final is None else final
            return True
        if math.isinf(time):
            body.speed, self._on_ramp, self._rushing = 0.0, False, None
        elif final is None:
            body.speed = max(body.speed + 2 * (distance / time - body.speed) / time * dt, 0.0)
        else:
            steady = self._steady_distance + self._steady_time * final
            if steady and final > 0:
                distance, time = distance - steady, time - steady / final
                self._steady |= min(distance, time) < EPSILON
                # When the scenario begins, no speed is too sudden, so the one ramp to the steady stretch will do.
                self._on_ramp |= not (world.time or self._steady) and 2 * distance > final * time
            body.speed = final if self._steady else self._approach(distance, time, max(final, 0.0), dt)
        body.speed = min(body.speed, body.entity.max_speed)
        return False

    def _approach(self, distance: float, time: float, final: float, dt: float) -> float:
        """The next speed of a plan with two ramps, up then down or down then up, and a wait between if need be."""
        speed = self.body.speed
        on_ramp = 2 * distance / time - final
        if self._on_ramp:
            return max(on_ramp, 0.0)
        surplus = (on_ramp - speed) * time / 2
        if self._rushing is None:
            self._rushing = surplus > 0
        if abs(on_ramp - speed) < 0.1 or self._rushing != (surplus > 0):
            self._on_ramp = True
            return speed
        change = final - speed
        rate = (2 * surplus + math.copysign(math.hypot(2 * surplus, time * change), surplus)) / time**2
        if speed + (rate * time + change) / 2 < 0:
            # There is time to spare: stop, leaving the share of the distance that starting again needs.
            rate = -(speed**2 + final**2) / (2 * distance)
        return max(speed + rate * dt, 0.0)
