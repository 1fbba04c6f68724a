"""An entity in motion: where it is in the world and on the road, and how it moves when no action steers it."""

import cmath
import math
import random

from reindrive_scenarios.opendrive.network import Exit, RoadNetwork
from reindrive_scenarios.opendrive.road import Road, RoadPoint
from reindrive_scenarios.opendrive.routes import Route
from reindrive_scenarios.opendrive.travel import advance, straightest, to_reference_length
from reindrive_scenarios.openscenario.paths import Path, ResolvedPosition
from reindrive_scenarios.scenario import Entity
from reindrive_scene.state import Kind, Lights

_JUMP = 0.5
"""Metres sideways between a lane and the one that it leads to, beyond which they do not really meet."""
_MERGE_SLOPE = 0.1
_ACROSS = math.sin(math.radians(45))

MARKER = Entity(name="", kind=Kind.OBSTACLE, size=(0.0, 0.0, 0.0), centre=(0.0, 0.0, 0.0))
"""The entity of a body that stands for a bare position, so that distances to both are measured alike."""


class Body:
    def __init__(self, entity: Entity, network: RoadNetwork | None) -> None:
        self.entity, self.network = entity, network
        self.present, self.visible = False, True
        self.lights: dict[Lights, tuple[float, float, float]] = {}
        """For each lamp that an action has set: when, and its seconds on and off."""
        self.x = self.y = self.z = self.heading = self.pitch = self.roll = self.speed = 0.0
        self.vx = self.vy = self.vz = self.ax = self.ay = self.az = self.travelled = 0.0
        self.still_since: float | None = None
        self.at_end_since: float | None = None
        self.off_road_since: float | None = None
        self.at_dead_end = False
        self.continuous = False
        """It never stops dead or jumps of itself: at a dead end it goes straight on."""
        self.way_ended = False
        """Its trajectory or its tow has ended in a scenario without roads, which leaves it nothing to follow."""
        self.moved = False
        """Something has moved it in this step, so it does not also follow its lane."""
        self.jumped = True
        """It was put here in this step, so the change of position is no velocity."""
        self.ignores_lanes = False
        self.holds_lane = False
        """It follows its lane even if it faces across it, as esmini has an entity do after a trajectory."""
        self.goals: list[tuple[float, float]] = []
        """Points to head for in turn, which is what a route means to something that ignores lanes."""
        self.route: Route | None = None
        self.route_progress = 0
        self.dice: random.Random | None = None
        self.along: tuple[Path, float] | None = None
        self._last = (0.0, 0.0, 0.0)
        self._point: RoadPoint | None = None
        self._turn = 0.0
        self._located = self._adrift = False
        self._overrun = self._merging = 0j
        """How far it is from `point` in x and y: past a dead end, and short of a lane that it merges into."""

    @property
    def point(self) -> RoadPoint | None:
        """Where it is on the road. After a move in world coordinates, this is only worked out if needed."""
        if not self._located and self.network is not None:
            self._locate(self.network, self.z)
        return self._point

    @property
    def turn(self) -> float:
        """The heading, taken from its lane's direction of greater s."""
        return self.heading if self.point is None else self._turn

    @property
    def facing(self) -> int:
        """1 if it faces towards greater s, else -1."""
        return 1 if math.cos(self.turn) > -1e-9 else -1

    def _locate(self, network: RoadNetwork, z: float | None) -> None:
        drivable = self.entity.kind is not Kind.PEDESTRIAN
        point = network.locate(self.x, self.y, z, self.heading, near=self._point, drivable=drivable)
        self._point, self._located = point, True
        if point is not None:
            x, y, _, heading = point.road.world(point.s, point.t)
            self._turn = self.heading - heading - point.road.lane_turn(point.lane, point.s)
            self._adrift = math.hypot(x - self.x, y - self.y) > 0.5

    def set_on_road(self, point: RoadPoint, turn: float) -> None:
        road, s, t, lane, _ = point
        self._point, self._turn, self._located, self._adrift = point, turn, True, False
        self.x, self.y, self.z, heading = road.world(s, t)
        if apart := self._overrun + self._merging:
            self.x, self.y = self.x + apart.real, self.y + apart.imag
        turn += road.lane_turn(lane, s)
        self.heading = heading + turn
        self.pitch, self.roll = road.tilt(s, turn)

    def set_in_world(self, x: float, y: float, heading: float, z: float | None = None) -> None:
        """Move to a world position, and onto the ground there unless `z` is given."""
        self.x, self.y, self.heading, self._located = x, y, heading, False
        self.pitch = self.roll = 0.0
        self._overrun = self._merging = 0j
        if self.network is not None and self.network.level is None:
            self._locate(self.network, self.z if z is None and self._point else z)
            if point := self._point:
                self.z = point.road.world(point.s, point.t)[2]
                self.pitch, self.roll = point.road.tilt(point.s, self._turn)
        elif self.network is not None:
            self.z = self.network.level or 0.0
        if z is not None:
            self.z = z

    def put(self, place: ResolvedPosition) -> None:
        self._overrun = self._merging = 0j
        if point := place.point:
            lane_heading = point.road.reference(point.s)[2] + point.road.lane_turn(point.lane, point.s)
            self.set_on_road(point, place.heading - lane_heading)
        else:
            self.set_in_world(place.x, place.y, place.heading, place.z)
        if place.pitch is not None:
            self.pitch = place.pitch
        if place.roll is not None:
            self.roll = place.roll
        self.along, self.moved, self.at_dead_end, self.way_ended = place.along, True, False, False

    def teleport(self, place: ResolvedPosition) -> None:
        self._point, self.route_progress, self.holds_lane = None, 0, False
        self.put(place)
        self.jumped = self.present = True

    def choose_exit(self, road: Road, exits: list[Exit]) -> Exit:
        """The way through a junction: by the route, at random if asked for, and otherwise straight on."""
        if self.route and self.network and (found := self.route.choose(self.network, road, exits, self.route_progress)):
            way, self.route_progress = found
            return way
        return self.dice.choice(exits) if self.dice else straightest(road, exits)

    def slide(self, point: RoadPoint, distance: float, turn: float) -> tuple[RoadPoint, bool]:
        """Move from a point along its lane, ahead or back by `distance`. Returns the new point, and if s flipped."""
        assert self.network is not None
        ds = to_reference_length(point, distance if math.cos(turn) > -1e-9 else -distance)
        reached, flipped, blocked = advance(self.network, point, ds, self.choose_exit)
        # It keeps its speed for the step in which it arrives, as a file may move it elsewhere at once.
        if blocked and self.at_dead_end and not self.continuous:
            self.speed = 0.0
        if self._merging:
            self._merging *= max(1 - _MERGE_SLOPE * abs(distance) / abs(self._merging), 0.0)
        if blocked or reached.road is not point.road or abs(reached.t - point.t) > _JUMP:
            self._stay_continuous(point, reached, distance, blocked)
        self.at_dead_end = blocked
        self.set_on_road(reached, turn + math.pi if flipped else turn)
        return reached, flipped

    def _stay_continuous(self, start: RoadPoint, reached: RoadPoint, distance: float, blocked: bool) -> None:
        """Make up for a move that came short at a dead end, or that would jump sideways where a lane ends."""
        x, y, _, heading = reached.road.world(reached.s, reached.t)
        along = cmath.rect(1, heading)
        moved = (complex(x, y) - complex(*start.road.world(start.s, start.t)[:2])) / along
        if blocked and self.continuous:
            self._overrun += along * math.copysign(abs(distance) - abs(moved.real), reached.s or -1)
        # esmini moves a vehicle over at once when its lane has tapered to nothing, and a plain run does as it does.
        snaps = (
            self.entity.kind.is_vehicle and not self.continuous and start.road.lane_width(start.lane, start.s) < _JUMP
        )
        if abs(moved.imag) > _JUMP + abs(distance) / 2 and not snaps:
            self._merging -= 1j * along * moved.imag

    def cruise(self, distance: float) -> None:
        """Keep the lane and the offset in it. With no lane to keep, or facing across it, go straight."""
        self.along = None
        if self.way_ended:
            self.speed, self.way_ended = 0.0, False
            return
        point = None if self.ignores_lanes else self.point
        if point is not None and not self._adrift and (self.holds_lane or abs(math.sin(self._turn)) < _ACROSS):
            self.slide(point, distance, self._turn)
            if self._merging and self.entity.kind is Kind.PEDESTRIAN:  # Where the pavement ends, it keeps its line.
                self._keep_offset()
            return
        while self.goals and math.dist(self.goals[0], (self.x, self.y)) <= abs(distance):
            self.goals.pop(0)
        heading = math.atan2(self.goals[0][1] - self.y, self.goals[0][0] - self.x) if self.goals else self.heading
        self.set_in_world(self.x + distance * math.cos(heading), self.y + distance * math.sin(heading), heading)

    def _keep_offset(self) -> None:
        """Stay as far beside the new lane as it is now, in place of merging into it."""
        assert self._point is not None
        road, s, t, lane, offset = self._point
        left = (self._merging / cmath.rect(1, road.reference(s)[2])).imag
        self._merging = 0j
        self.set_on_road(RoadPoint(road, s, t + left, lane, offset + left), self._turn)

    def align_with_lane(self) -> None:
        if (point := self.point) is not None and not self._adrift:
            self.set_on_road(point, 0.0 if self.facing > 0 else math.pi)

    def is_off_road(self) -> bool:
        point = self.point
        lane = None if point is None or self._adrift else point.road.lane_at(point.s, point.t)
        return not (point and lane) or point.road.section_at(point.s).lanes[lane].type == "none"

    def finish_step(self, time: float, dt: float) -> None:
        """Derive velocity, acceleration and the odometer from the step just made."""
        if self.jumped or not dt:
            self.vx, self.vy, self.vz = self.speed * math.cos(self.heading), self.speed * math.sin(self.heading), 0.0
            self.ax = self.ay = self.az = 0.0
        else:
            x, y, z = self._last
            vx, vy, vz = (self.x - x) / dt, (self.y - y) / dt, (self.z - z) / dt
            self.ax, self.ay, self.az = (vx - self.vx) / dt, (vy - self.vy) / dt, (vz - self.vz) / dt
            self.vx, self.vy, self.vz = vx, vy, vz
            self.travelled += math.hypot(vx, vy) * dt
        self._last = (self.x, self.y, self.z)
        self.moved = self.jumped = False
        if not -1e-3 < self.speed < 1e-3:
            self.still_since = None
        elif self.still_since is None:
            self.still_since = time
        if not self.at_dead_end:
            self.at_end_since = None
        elif self.at_end_since is None:
            self.at_end_since = time

    def in_own_axes(self, x: float, y: float) -> tuple[float, float]:
        """A world vector's parts ahead and to the left."""
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return x * cos + y * sin, y * cos - x * sin


def marker(place: ResolvedPosition, network: RoadNetwork | None) -> Body:
    body = Body(MARKER, network)
    body.teleport(place)
    return body
