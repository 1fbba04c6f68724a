"""One closed-loop run without its sensors: the ego moves, the scenario reacts, and what happens is noted."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
import shapely

from reindrive.bounds import Bounds
from reindrive.driving.actions import controller_for, steering_along
from reindrive.driving.contact import Collision, Others, first_touch, is_at_fault, shortest_time_to_collision
from reindrive.driving.records import Action
from reindrive.driving.route import EgoRoute
from reindrive.driving.vehicle import MAX_STEERING, WHEELBASE_SHARE, Vehicle
from reindrive.spec import RunSpec
from reindrive_scenarios.retarget.encounter import time_to_stop
from reindrive_scenarios.road.boxes import gaps, overlaps, side_touched
from reindrive_scenarios.road.street import LANE_WIDTH
from reindrive_scenarios.road.track import poses2d_of
from reindrive_scenarios.staging import MAX_SCENARIO_STEP, FitError, Staging
from reindrive_scene.geometry import Array, blend_poses
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError

MIN_FPS, DEFAULT_FPS, MAX_FPS = 1.0, 10.0, 100.0
_IN_LANE = 0.9
"""Metres beside the route within which a car is still in the route's lane."""
_CHANGING_LANE = 0.5
"""m/s across the street."""
_HELD_UP_WITHIN = 15.0
_ARRIVAL_WIDTH = 5.0
_EXTRA_SECONDS, _EXTRA_METRES = 3.0, 10.0
"""How far an episode may run on while a collision threatens."""


class End(StrEnum):
    ARRIVED = "arrived"
    TIME_UP = "time_up"
    COLLISION = "collision"
    POLICY_ERROR = "policy_error"
    LEFT_SCENE = "left_scene"
    SIMULATOR_FAULT = "simulator_fault"


@dataclass(frozen=True, eq=False, kw_only=True)
class Moment:
    time: float
    """Seconds from the episode's start."""
    vehicle: Vehicle
    station: float = 0.0
    offset: float = 0.0
    time_to_collision: float = math.inf
    gap: float = math.inf
    """Metres to the nearest of the scenario's own actors."""
    on_road: bool | None = True
    """None where a scene without a map cannot tell."""
    others: Others | None = None


class Simulation:
    """A policy acts `fps` times a second. The world moves in steps no longer than a tenth of a second."""

    def __init__(self, staging: Staging, bounds: Bounds, *, fps: float) -> None:
        self.staging, self.fps, self.route = staging, fps, EgoRoute(staging)
        self._stepper, self._street, self._size = staging.start(), staging.street, staging.ego_size
        self._substeps = math.ceil(1 / fps / MAX_SCENARIO_STEP - 1e-9)
        self._bounds = bounds

        self.state = self._stepper.state
        place, wheelbase = poses2d_of(self.state.world_from_ego), WHEELBASE_SHARE * self._size[0]
        speed = max(self.state.ego_speed, 0.0)
        steering = steering_along(self.route.ahead(place, 0.0), speed, wheelbase)
        x, y, yaw = place.tolist()
        steering = min(max(steering, -MAX_STEERING), MAX_STEERING)
        self.vehicle = Vehicle(wheelbase=wheelbase, x=x, y=y, yaw=yaw, speed=speed, steering=steering)
        self._others = Others.of(self.state, self._size)
        self.moments: list[Moment] = []
        self.kinds = {actor.id: actor.kind.value for actor in self.state.actors}
        self.collision: Collision | None = None
        self.end: End | None = None
        self.reason = ""
        """Why it ended, where `end` and `collision` do not say it all."""
        self._note(0.0)

    def step(self, action: Action) -> None:
        controller, dt = controller_for(action, self.vehicle), 1 / self.fps / self._substeps
        for number in range(self._substeps):
            if self.end is None:
                self._advance(*controller(self.vehicle, number * dt), dt)

    def stop(self, end: End, reason: str = "") -> None:
        self.end, self.reason = end, reason

    @property
    def held_up(self) -> bool:
        """Whether someone is on the route just ahead."""
        stations = self.moments[-1].station + np.arange(0, _HELD_UP_WITHIN)
        path = self.route.curve.at(stations)[:, None]
        return bool(overlaps(path, self._size, self._others.poses2d, self._others.sizes).any())

    def _advance(self, acceleration: float, steering: float, dt: float) -> None:
        before, earlier, time = self.vehicle, self.state, self.moments[-1].time
        self.vehicle = after = before.driven(acceleration, steering, dt)
        self.state = self._stepper.step(dt, (self._street.ego_pose(after.x, after.y, after.yaw), after.speed))
        self._others = others = Others.of(self.state, self._size, self._others, dt)
        self.kinds |= {actor.id: actor.kind.value for actor in self.state.actors if actor.id not in self.kinds}
        touch = first_touch(before.pose2d, after.pose2d, self._size, others)
        if touch is None:
            self._note(time + dt)
            self._check_surroundings()
            return
        row, share = touch
        if others.appeared[row]:
            self._note(time + dt)
            self.stop(End.SIMULATOR_FAULT, f"{others.ids[row]!r} appeared inside the ego")
            return
        # Back to the instant of contact, so that neither the scores nor the last picture show one box in another.
        share = max(share, 0.005)
        self.vehicle = before.driven(acceleration, steering, share * dt)
        self.state = _blended(earlier, self.state, share)
        self._others = Others.of(self.state, self._size)
        self._note(time + share * dt, touching=True)
        self._collide(others, row, share)

    def _note(self, time: float, *, touching: bool = False) -> None:
        ego, others, own = self.vehicle, self._others, self._own
        last = self.moments[-1] if self.moments else Moment(time=0.0, vehicle=ego)
        station, offset = self.route.locate(ego.pose2d, last.station + ego.odometer - last.vehicle.odometer)
        self.moments.append(
            Moment(
                time=time,
                vehicle=ego,
                station=station,
                offset=offset,
                time_to_collision=0.0 if touching else shortest_time_to_collision(ego, self._size, others),
                gap=float(gaps(ego.pose2d, self._size, others.poses2d[own], others.sizes[own]).min(initial=np.inf)),
                on_road=self._on_road(offset),
                others=others,
            )
        )

    def _on_road(self, offset: float) -> bool | None:
        street, place = self._street, self.vehicle.pose2d
        if abs(offset) <= _IN_LANE:  # The policy is not blamed for following its route, wherever that was put.
            return True
        if street.has_map:
            return bool(street.on_road(place))
        return True if self._driven_lanes.distance(shapely.Point(place[:2])) <= LANE_WIDTH / 2 else None

    @cached_property
    def _driven_lanes(self) -> shapely.MultiLineString:
        """A flat lawn looks like road to a LiDAR, so only the lanes that someone was seen to drive in are known."""
        return shapely.MultiLineString([np.vstack([path[:1], path]) for path in self._street.driven])

    def _collide(self, others: Others, row: int, share: float) -> None:
        ego, now, name = self.vehicle, self.moments[-1], others.ids[row]
        velocity = others.velocity_between(row, share)
        side = side_touched(ego.pose2d, self._size, others.between(row, share), others.sizes[row])
        drift = ego.speed * math.sin(self._street.centre.locate(ego.pose2d)[2]) * (1 if side == "left" else -1)
        left_its_lane = abs(now.offset) > _IN_LANE or drift > _CHANGING_LANE
        self.collision = Collision(
            time=now.time,
            actor=name,
            kind=self.kinds[name],
            ego_side=side,
            at_fault=is_at_fault(side, ego.speed, math.hypot(*velocity), left_its_lane=left_its_lane),
            impact_speed=math.hypot(*(ego.velocity - velocity)),
            ego_speed=ego.speed,
        )
        if self.collision.at_fault or name in self.staging.actor_ids:
            self.stop(End.COLLISION)
        else:
            self.stop(End.SIMULATOR_FAULT, f"the recorded {name!r} did not give way, and ran into the ego")

    def _check_surroundings(self) -> None:
        now = self.moments[-1]
        beyond = now.station - self.route.length
        departure = self._bounds.departure(self.state.world_from_ego)
        # An ego that reaches the end about to hit someone has not passed: it drives on until that is settled.
        if beyond > -1e-6 and abs(now.offset) < _ARRIVAL_WIDTH and not self._is_threatened():
            self.stop(End.ARRIVED)
        elif beyond > _EXTRA_METRES or (beyond > 0 and departure):
            self.stop(End.LEFT_SCENE, "the ego drove past the end of what the scene observed")
        elif departure and departure.wall is not None:
            self._hit_wall(_side_of(departure.wall / self._size[:2]))
        elif departure:
            self.stop(End.LEFT_SCENE, departure.reason)
        elif self.state.time >= self.staging.plan.horizon - 1e-6 and not self._may_go_on():
            self.stop(End.TIME_UP)

    def _is_threatened(self) -> bool:
        """Whether one of the scenario's actors is too near to react and stop for."""
        ego = self.vehicle
        return shortest_time_to_collision(ego, self._size, self._others, self._own) < time_to_stop(ego.speed)

    def _may_go_on(self) -> bool:
        return self.state.time < self.staging.plan.horizon + _EXTRA_SECONDS and self._is_threatened()

    @property
    def _own(self) -> Array:
        """Which of the others are the scenario's own actors."""
        return np.array([name in self.staging.actor_ids for name in self._others.ids], bool)

    def _hit_wall(self, side: str) -> None:
        now, speed = self.moments[-1], self.vehicle.speed
        self.collision = Collision(
            time=now.time, actor=None, kind="static", ego_side=side, at_fault=True, impact_speed=speed, ego_speed=speed
        )
        self.moments[-1] = replace(now, time_to_collision=0.0)
        self.stop(End.COLLISION)


def fps_of(spec: RunSpec) -> float:
    fps = DEFAULT_FPS if spec.fps is None else spec.fps
    if not MIN_FPS <= fps <= MAX_FPS:
        raise InputError(f"fps must be {MIN_FPS:g} to {MAX_FPS:g} steps a second, not {fps}")
    return fps


def constant_speed_baseline(staging: Staging, bounds: Bounds, *, fps: float) -> Collision | None:
    """What an ego that only holds its speed along the route runs into. Raises `FitError` if that comes too soon."""
    run = Simulation(staging, bounds, fps=fps)
    if run.state.ego_speed < -0.5:
        raise FitError(staging.name, staging.scene.name, "its ego starts in reverse, and a policy drives forwards only")
    while run.end is None:
        ego = run.vehicle
        path = run.route.ahead(ego.pose2d, run.moments[-1].station)
        run.step({"acceleration": 0.0, "steering": steering_along(path, ego.speed, ego.wheelbase)})
    hit = run.collision if run.end is End.COLLISION else None
    if hit and hit.time < (needed := time_to_stop(hit.ego_speed)) - 0.05:
        left = f"it leaves the ego {hit.time:.1f} s before it hits {repr(hit.actor) if hit.actor else 'a wall'}"
        raise FitError(staging.name, staging.scene.name, f"{left}, and reacting and stopping take {needed:.1f} s")
    return hit if hit and hit.actor is not None else None


def _side_of(point: Array) -> str:
    if abs(point[0]) >= abs(point[1]):
        return "front" if point[0] > 0 else "rear"
    return "left" if point[1] > 0 else "right"


def _blended(first: WorldState, second: WorldState, share: float) -> WorldState:
    poses = {actor.id: actor.world_from_actor for actor in first.actors}
    return WorldState(
        time=first.time + share * (second.time - first.time),
        world_from_ego=blend_poses(first.world_from_ego, second.world_from_ego, share),
        ego_speed=first.ego_speed + share * (second.ego_speed - first.ego_speed),
        actors=tuple(
            replace(actor, world_from_actor=blend_poses(poses[actor.id], actor.world_from_actor, share))
            for actor in second.actors
            if actor.id in poses
        ),
    )
