"""The corner cases' choreography. Each script turns a layout into edits, with the action ahead of the recorded ego."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scenarios.editing.planning import edited_ego
from reindrive_scenarios.edits import ActorEdit, Edits, EgoEdit, LightEdit, Move, Rotate, SpeedChange, Waypoint
from reindrive_scenarios.road.boxes import time_to_collision
from reindrive_scenarios.road.curve import composed, relative, stacked
from reindrive_scenarios.road.street import RecordedStreet
from reindrive_scenarios.road.track import driven
from reindrive_scenarios.road.traffic import traffic_of
from reindrive_scene.geometry import Array
from reindrive_scene.state import USUAL_SIZE, Kind

ONSET = 0.2
"""The share of the window that passes before anything unusual happens."""
_CAR_LENGTH = USUAL_SIZE[Kind.CAR][0]
_WAYPOINTS = 24
_AFTERWARDS = 16.0
_TURN_RADIUS = 5.5
_BRAKING = 4.0
_DENT = 0.08
_VAN = (4.9, 1.9, 1.95)
"""The other party to a collision is a van, which shows above the car ahead and cannot be taken for its twin."""


@dataclass(eq=False)
class Layout:
    street: RecordedStreet
    start: float
    end: float
    pace: float
    """The share of its recorded speed at which the ego drives."""
    distance: float
    side: int
    """1 for left, -1 for right."""
    variant: float
    braking: SpeedChange | None = None
    shortfall: float = 0.0
    """A script sets this to the cost of what it had to give up."""

    @property
    def interval(self) -> float:
        return (self.end - self.start) / _WAYPOINTS

    @cached_property
    def times(self) -> Array:
        return np.arange(self.start, self.end + _AFTERWARDS, self.interval)

    @cached_property
    def ego(self) -> Array:
        """The station of the ego's front at each time. After the window, it keeps its speed."""
        street, times = self.street, self.times
        track = edited_ego(street, self._ego_edit(), self.start, self.end)
        near = np.interp(self.start, street.times, street.ego_stations) + np.interp(times, track.times, track.travelled)
        stations = np.maximum.accumulate(street.centre.locate(track.pose2d_at(times), near)[:, 0])
        last, earlier = np.interp([self.end, self.end - 1], times, stations)
        return (
            np.where(times > self.end, last + (last - earlier) * (times - self.end), stations) + street.ego_size[0] / 2
        )

    @cached_property
    def speeds(self) -> Array:
        return np.gradient(self.ego, self.interval)

    def with_braking(self, begins: float) -> "Layout":
        """The same, with an ego that brakes for what it sees. That lets the action be nearer."""
        speed, duration = self.value(self.speeds, begins), self.end - self.at(begins)
        slowed = max(speed - _BRAKING * duration, 0.0)
        return replace(self, braking=SpeedChange(to=slowed, start=self.at(begins), duration=duration))

    def _ego_edit(self, *moves: Move) -> EgoEdit:
        return EgoEdit(speed_factor=self.pace, speed_change=[self.braking] if self.braking else [], move=list(moves))

    def at(self, share: float) -> float:
        return self.start + share * (self.end - self.start)

    def ramp(self, begins: float, ends: float) -> Array:
        """From 0 to 1 between two shares of the window."""
        return np.interp(self.times, [self.at(begins), self.at(ends)], [0, 1])

    def eased(self, begins: float, ends: float) -> Array:
        return (1 - np.cos(np.pi * self.ramp(begins, ends))) / 2

    def during(self, begins: float, ends: float) -> dict[str, float]:
        return {"start": self.at(begins), "duration": self.at(ends) - self.at(begins)}

    def indicating(self, side: int, begins: float, ends: float) -> list[LightEdit]:
        return [LightEdit(name="left" if side > 0 else "right", **self.during(begins, ends))]

    def value(self, values: Array, share: float) -> float:
        return float(np.interp(self.at(share), self.times, values))

    def driven(self, speeds: Array) -> Array:
        return driven(speeds, self.interval)

    def ahead(self, speeds: Array, until: float = 1.0) -> Array:
        return self.clear_of_ego(self.driven(speeds), until)

    def clear_of_ego(self, metres: Array, until: float = 1.0) -> Array:
        """The stations of a car that drives these metres, and whose rear comes as close to the ego as `distance`."""
        return metres + (self.ego - metres)[self.times <= self.at(until) + 1e-6].max() + self.distance + _CAR_LENGTH / 2

    def actor(
        self, along: ArrayLike, left: ArrayLike, kind: Kind = Kind.CAR, *, yaws: Array | None = None, **more: Any
    ) -> ActorEdit:
        rows = stacked(self.times, along, left, 0 if yaws is None else np.degrees(yaws)).tolist()
        path = [Waypoint(time=t, along=s, left=d, yaw_deg=None if yaws is None else yaw) for t, s, d, yaw in rows]
        return ActorEdit(insert=kind, path=path, **more)

    def edits(self, critical: float, actors: dict[str, ActorEdit], ego: Move | None = None) -> Edits:
        own = self._ego_edit(ego) if ego else self._ego_edit()
        return Edits(start=self.start, end=self.end, critical=self.at(critical), ego=own, actors=actors)


def lead_collision(layout: Layout) -> Edits:
    impact, rest, side = 15 / _WAYPOINTS, 21 / _WAYPOINTS, layout.side
    layout, lead, slid = _crashing(layout, impact, rest, 0.45)
    lead = lead + stacked(0, -0.2 * side, 0.35 * side * slid)
    standing = stacked(1.5 * slid, layout.variant * side, 0.5 * side * slid)
    return _collision(layout, impact, rest, lead, standing, "standing")


def left_turn_collision(layout: Layout) -> Edits:
    impact, rest = 16 / _WAYPOINTS, 22 / _WAYPOINTS
    own, opposite, speed = [(0, 3.5, 3.5), (0, 2.8, 2.0), (-1, 2.0, 1.5), (-3, 0, 1.5)][int(layout.variant)]
    layout, lead, slid = _crashing(layout, impact, rest, 0.3)
    # The oncoming van has turned far enough for its front door to be in the lead's way.
    angle = math.acos(1 - (opposite - own - 1.0) / _TURN_RADIUS)
    metres = angle * _TURN_RADIUS + speed * np.minimum(layout.times - layout.at(impact), 0)
    turning = composed(np.array([0, opposite, np.pi]), _turning(metres, 1, angle)) + stacked(0, 0, 0.4 * slid)
    return _collision(layout, impact, rest, lead + stacked(0, own, -0.15 * slid), turning, "turning")


def _crashing(layout: Layout, impact: float, rest: float, kept: float) -> tuple[Layout, Array, Array]:
    """A layout whose ego brakes, the road places of a lead that keeps a share of its speed, and how far it has slid."""
    speeds, layout = np.maximum(layout.speeds, 3.5), layout.with_braking(impact)
    slid = 1 - (1 - layout.ramp(impact, rest)) ** 2
    slide = min(kept * layout.value(speeds, impact) * layout.during(impact, rest)["duration"] / 2, 6.0)
    metres = layout.driven(speeds)
    metres = np.minimum(metres, layout.value(metres, impact)) + slide * slid
    return layout, stacked(layout.clear_of_ego(metres), 0, 0), slid


def _collision(layout: Layout, impact: float, rest: float, lead: Array, other: Array, name: str) -> Edits:
    """The van is moved along the street so that the lead just touches it at impact, and pushes it after."""
    size, far = USUAL_SIZE[Kind.CAR], 1000.0
    beyond = other + stacked(far + lead[:, 0], 0, 0)
    free = time_to_collision(lead, np.array([1.0, 0]), size, beyond, np.zeros(2), _VAN)
    touching = far + lead[:, 0] - free - _DENT
    after = layout.times >= layout.at(impact) - layout.interval / 2
    pushed = np.maximum.accumulate(np.where(after, touching, -np.inf))
    along = other[:, 0] + np.maximum(pushed, touching[after][0])
    jolt = [
        Rotate(pitch_deg=3 * way, **layout.during(impact + lag, impact + lag + 0.06))
        for way, lag in ((1, 0), (-1, 0.06))
    ]
    lights = layout.indicating(1, 0, 1.1) if name == "turning" else []
    actors = {
        "lead": layout.actor(lead[:, 0], lead[:, 1], yaws=lead[:, 2], rotate=jolt),
        name: layout.actor(along, other[:, 1], Kind.VAN, size=_VAN, yaws=other[:, 2], lights=lights),
    }
    return layout.edits((impact + rest) / 2, actors)


def turn(side: int, layout: Layout) -> Edits | None:
    """Into a side street if there is one, or else as far towards the roadside as there is room."""
    street, offset = layout.street, -side * layout.variant
    slowed = np.maximum(np.minimum(layout.speeds, 4.0), 3.0)
    speeds = np.maximum(layout.speeds, 3.0) + (slowed - np.maximum(layout.speeds, 3.0)) * layout.ramp(0.0, 0.5)
    braked = layout.with_braking(0.35)
    along = braked.ahead(speeds, until=0.45) + layout.value(braked.ego, 1.0) - layout.value(braked.ego, 0.45) - 2
    corner = layout.value(along, 0.45)
    frame = street.centre.at(corner, offset)
    metres = np.arange(0, 20, 0.25)
    poses2d = composed(frame, _turning(metres, side, np.pi / 2))
    clear = street.clearance(poses2d, USUAL_SIZE[Kind.CAR]) > 0.1
    clear &= street.clearance(poses2d, USUAL_SIZE[Kind.CAR], parked=True) > 0.1
    room = 0.25 * (np.cumprod(clear).sum() - 1)
    if room < 0.45 * _TURN_RADIUS:
        return None
    layout.shortfall = 3 * max(1 - room / (np.pi / 2 * _TURN_RADIUS), 0)
    wanted = along - corner
    braking = np.clip((wanted - room + 1.5) / 3, 0, 1)
    metres = np.minimum(wanted, room - 1.5) + 3 * (braking - braking**2 / 2)
    turned = street.centre.locate(composed(frame, _turning(metres, side, np.pi / 2)), corner + 0 * metres)
    before = metres <= 0
    path = np.where(before, along, turned[:, 0]), np.where(before, offset, turned[:, 1])
    return braked.edits(0.8, {"turning": layout.actor(*path, lights=layout.indicating(side, 0.1, 1.1))})


def spin(layout: Layout) -> Edits:
    speeds, layout = layout.speeds * (1 - layout.ramp(0.45, 1.0)), layout.with_braking(0.5)
    along = layout.ahead(speeds)
    rotation = Rotate(yaw_deg=400 * layout.side, **layout.during(ONSET, 1.0))
    return layout.edits(0.72, {"spinning": layout.actor(along, layout.variant * layout.side, rotate=[rotation])})


def drift(layout: Layout) -> Edits:
    along = layout.ahead(np.maximum(layout.speeds, 2.0)) + 1
    angle = 27 + 12 * layout.variant
    slides = ((ONSET, 0.45, 1), (0.5, 0.8, -2), (0.85, 1.1, 1))
    left = sum(size * layout.eased(begins, ends) for begins, ends, size in slides) * layout.variant * layout.side
    turns = [
        Rotate(yaw_deg=-angle * size * layout.side, **layout.during(begins, ends)) for begins, ends, size in slides
    ]
    return layout.edits(0.47, {"drifting": layout.actor(along, left, rotate=turns)})


def rollover(layout: Layout) -> Edits:
    side, tumble = layout.side, layout.during(0.45, 0.95)
    speeds, layout = layout.speeds * (1 - layout.ramp(0.45, 1.0)), layout.with_braking(0.5)
    along = layout.ahead(speeds)
    turns = [Rotate(yaw_deg=-35 * side, **layout.during(ONSET, 0.55)), Rotate(roll_deg=-180 * side, **tumble)]
    moves = [Move(left=layout.variant * side, **tumble)]
    return layout.edits(0.66, {"rolling": layout.actor(along, -0.3 * layout.variant * side, rotate=turns, move=moves)})


def doubled_speed(layout: Layout) -> Edits | None:
    """One of the two best-seen moving vehicles, or else a new one at twice the ego's speed."""
    if layout.variant < 2:
        name = _well_seen(layout, int(layout.variant), moving=True)
        return None if name is None else layout.edits(0.35, {name: ActorEdit(speed_factor=2)})
    layout.shortfall = 1.0
    left = (3.2, -3.2, 0.0)[int(layout.variant) - 2]
    along = layout.ahead(2 * np.maximum(layout.speeds, 2.0)) - (layout.distance + 2 if left else 0)
    return layout.edits(0.35, {"speeding": layout.actor(along, left)})


def vehicle_shift(layout: Layout) -> Edits | None:
    """One of the four best-seen vehicles, or else a new one ahead, a lane over."""
    if layout.variant < 4:
        name = _well_seen(layout, int(layout.variant), moving=False)
        layout.shortfall = float(name is not None and layout.street.actors[name].parked)
        shifted = ActorEdit(move=[Move(left=2.5 * layout.side)])
        return None if name is None else layout.edits(0.5, {name: shifted})
    layout.shortfall = 2.0
    left = layout.side * min(2.5, float(layout.street.edges[:, int(layout.side < 0)].min()) - 1.0)
    return layout.edits(0.5, {"shifted": layout.actor(layout.ahead(layout.speeds), left)})


def cut_in(layout: Layout) -> Edits:
    speeds = np.maximum(layout.speeds - np.minimum(0.2 * layout.speeds, 1.5), 2.5)
    along = layout.ahead(speeds)
    left = layout.variant * layout.side * (1 - layout.eased(ONSET + 0.05, 0.8))
    lights = layout.indicating(-layout.side, ONSET, 0.8)
    return layout.edits(0.55, {"cutting_in": layout.actor(along, left, lights=lights)})


def jaywalker(layout: Layout) -> Edits | None:
    """Reaches the middle of the lane a little before the ego would, and just clears it."""
    street, crossing = layout.street, 0.7
    along = layout.value(layout.ego, crossing) + max(layout.distance, 1.3 * layout.value(layout.speeds, crossing))
    metres = np.arange(0, layout.variant, 0.25)
    line = street.centre.at(along, np.outer([layout.side, -layout.side], metres))
    size = USUAL_SIZE[Kind.PEDESTRIAN]
    clear = np.minimum(street.clearance(line, size), street.clearance(line, size, parked=True)) > 0.3
    near, far = metres[np.maximum(np.cumprod(clear, axis=1).sum(axis=1) - 1, 0)].tolist()
    if min(near, far) < street.ego_size[1] / 2 + 0.5:
        return None
    layout.shortfall = 0.4 * (layout.variant - near)
    speed = max(near / (layout.at(crossing) - layout.at(ONSET)), 1.4)
    left = layout.side * np.clip(speed * (layout.at(crossing) - layout.times), -far, near)
    return layout.edits(crossing - 0.05, {"pedestrian": layout.actor(along, left, Kind.PEDESTRIAN)})


def crossing_cyclist(layout: Layout) -> Edits:
    """Rides along one side of the street, cuts across, and rides on along the other."""
    across = layout.eased(0.3, 0.9)
    sideways = np.abs(np.gradient(2 * layout.variant * across, layout.interval))
    speeds = np.sqrt(np.maximum(4.0**2 - sideways**2, 1.5**2))
    along = layout.ahead(speeds, until=0.7) - _CAR_LENGTH / 2
    left = layout.side * layout.variant * (1 - 2 * across)
    return layout.edits(0.58, {"cyclist": layout.actor(along, left, Kind.CYCLIST)})


def ego_lane_change(layout: Layout) -> Edits:
    """As wide as there is room for, and late if the room comes late."""
    width, late = divmod(int(layout.variant), 2)
    left = (3.4, 2.8, 2.2, 1.5)[width] * layout.side
    return layout.edits(0.8, {}, ego=Move(left=left, **layout.during(*((0.5, 1.0) if late else (ONSET, 0.85)))))


def _turning(metres: Array, side: int, angle: float) -> Array:
    """Places along x up to the origin, then round a corner by `angle`, then straight on."""
    turned = np.clip(metres / _TURN_RADIUS, 0, angle)
    arc = stacked(_TURN_RADIUS * np.sin(turned), side * _TURN_RADIUS * (1 - np.cos(turned)), side * turned)
    return composed(arc, stacked(metres - turned * _TURN_RADIUS, 0, 0))


def _well_seen(layout: Layout, rank: int, *, moving: bool) -> str | None:
    """The recorded vehicle that is `rank`th largest in the main camera over the window."""
    street, times = layout.street, np.linspace(layout.start, layout.at(0.7), 12)
    ego = street.centre.at(np.interp(times, layout.times, layout.ego) - street.ego_size[0] / 2)
    sizes = {}
    for name, track in traffic_of(street).tracks.items():
        if track.kind.is_vehicle and (not moving or abs(track.speed_at(layout.at(0.3))) > 1.0):
            ahead, left, _ = relative(ego, track.pose2d_at(times)).T
            seen = track.present_at(times) & (np.abs(left) < math.tan(street.main_half_view) * (ahead - 4))
            sizes[name] = np.mean(seen / np.maximum(ahead, 12))
    ranked = sorted((name for name in sizes if sizes[name] > 1 / 80), key=lambda name: -sizes[name])
    return ranked[rank] if rank < len(ranked) else None
