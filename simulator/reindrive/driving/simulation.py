"""One closed-loop run without its sensors: the ego moves, the scenario reacts, and what happens is noted."""

import math
from dataclasses import replace
from enum import StrEnum

import numpy as np

from reindrive.bounds import RUN_OUT, Bounds
from reindrive.driving.actions import Controller, controller_for, steering_along
from reindrive.driving.contact import (
    Collision,
    Moment,
    Others,
    first_touch,
    is_at_fault,
    shortest_time_to_collision,
)
from reindrive.driving.records import Action
from reindrive.driving.route import KERB_TOLERANCE, EgoRoute
from reindrive.driving.threats import threats
from reindrive.driving.vehicle import GENTLE_ACCELERATION, PASSENGER_CAR, WHEELBASE_SHARE, Vehicle
from reindrive.ego_vehicle import VehicleSpec
from reindrive.spec import RunSpec
from reindrive_scenarios.road.boxes import corners, gaps, side_touched
from reindrive_scenarios.road.track import poses2d_of
from reindrive_scenarios.staging import MAX_SCENARIO_STEP, Staging
from reindrive_scene.geometry import Array, blend_poses
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError

MIN_FPS, DEFAULT_FPS, MAX_FPS = 1.0, 10.0, 100.0
_IN_LANE = 0.9
"""Metres beside the route within which a car is still in the route's lane."""
_CHANGING_LANE = 0.5
"""m/s across the street."""
_ONCOMING = 1.0
"""m/s against the ego's heading."""
_RIM = 1.0
"""Metres from unseen ground within which a kerb cannot be told from the end of the recording."""
_ARRIVAL_WIDTH = 5.0
EXTRA_SECONDS = 15.0
"""How long past its time an episode may run on to finish an encounter."""

_NEEDS_MORE_STREET = "Use a longer drive, a lower speed, or an earlier --placement."
_NEEDS_ANOTHER_PLACE = "Try another seed, --placement or scene."
LEFT_SCENE_REMEDY = "Use a scene that was recorded where the policy drives, or by more cameras."


class End(StrEnum):
    ARRIVED = "arrived"
    TIME_UP = "time_up"
    COLLISION = "collision"
    POLICY_ERROR = "policy_error"
    CUT_SHORT = "cut_short"
    """The street or the time ran out before the encounter was over."""
    LEFT_SCENE = "left_scene"
    SIMULATOR_FAULT = "simulator_fault"


class Simulation:
    """A policy acts `fps` times a second. The world moves in steps no longer than a tenth of a second.

    For the first `warm_up` seconds the ego cruises along its route, whatever the actions are.
    """

    def __init__(
        self,
        staging: Staging,
        bounds: Bounds,
        *,
        fps: float = DEFAULT_FPS,
        vehicle: VehicleSpec = PASSENGER_CAR,
        warm_up: float = 0.0,
    ) -> None:
        self.staging = staging
        self.bounds = bounds
        self.fps = fps
        self.takeover = math.ceil(warm_up * fps - 1e-6) / fps
        """The time of the first step whose action counts."""
        self.route = EgoRoute(staging)
        self._stepper = staging.start()
        self._street = staging.street
        self._size = staging.ego_size
        self._substeps = math.ceil(1 / fps / MAX_SCENARIO_STEP - 1e-9)

        self.state = self._stepper.state
        self.vehicle = self._starting_vehicle(vehicle)
        self._others = Others.of(self.state, self._size)
        self.moments: list[Moment] = []
        self.kinds = {actor.id: actor.kind.value for actor in self.state.actors}
        self.collision: Collision | None = None
        self.end: End | None = None
        self.reason = ""
        """Why it ended, where `end` and `collision` do not say it all."""
        self.remedy = ""
        self.threat: str | None = None
        """The actor that the ego was still closing on when it should have finished."""
        self._note(0.0)

    @property
    def time(self) -> float:
        return self.moments[-1].time

    @property
    def is_warming_up(self) -> bool:
        return self.time < self.takeover - 1e-6

    def step(self, action: Action) -> None:
        if self.is_warming_up:
            self.cruise()
        else:
            self._drive(controller_for(action, self.vehicle))

    def follow_route(self, speed: float) -> None:
        """One step along the route, trying to be at `speed` by its end."""
        acceleration = (speed - self.vehicle.speed) * self.fps

        def controller(ego: Vehicle, _elapsed: float) -> tuple[float, float]:
            path = self.route.ahead(ego.pose2d, self.moments[-1].station)
            return acceleration, steering_along(path, ego.speed, ego.wheelbase)

        self._drive(controller)

    def cruise(self) -> None:
        """One step along the route, at the cruising speed or gently getting there."""
        self.follow_route(min(self.vehicle.speed + GENTLE_ACCELERATION / self.fps, self.route.cruising_speed))

    def stop(self, end: End, reason: str = "", remedy: str = "") -> None:
        self.end = end
        self.reason = reason
        self.remedy = remedy

    def own(self, others: Others) -> Array:
        """Which of them are the scenario's own actors."""
        return np.array([name in self.staging.actor_ids for name in others.ids], bool)

    def _starting_vehicle(self, spec: VehicleSpec) -> Vehicle:
        pose2d = poses2d_of(self.state.world_from_ego)
        wheelbase = spec.wheelbase or WHEELBASE_SHARE * self._size[0]
        speed = max(self.state.ego_speed, 0.0)
        steering = steering_along(self.route.ahead(pose2d, 0.0), speed, wheelbase)
        steering = min(max(steering, -spec.max_steering), spec.max_steering)
        x, y, yaw = pose2d.tolist()
        return Vehicle(wheelbase=wheelbase, spec=spec, x=x, y=y, yaw=yaw, speed=speed, steering=steering)

    def _drive(self, controller: Controller) -> None:
        dt = 1 / self.fps / self._substeps
        for number in range(self._substeps):
            if self.end is None:
                self._advance(*controller(self.vehicle, number * dt), dt)

    def _advance(self, acceleration: float, steering: float, dt: float) -> None:
        before = self.moments[-1]
        earlier_state = self.state
        self.vehicle = ego = before.vehicle.driven(acceleration, steering, dt)
        self.state = self._stepper.step(dt, (self._street.ego_pose(ego.x, ego.y, ego.yaw), ego.speed))
        self._others = others = Others.of(self.state, self._size, self._others, dt)
        self.kinds |= {actor.id: actor.kind.value for actor in self.state.actors if actor.id not in self.kinds}
        touch = first_touch(before.vehicle.pose2d, ego.pose2d, self._size, others)
        if touch is None:
            self._note(before.time + dt)
            self._check_actors(before)
            if self.end is None:
                self._check_ending()
            return
        row, share = touch
        if others.appeared[row]:
            self._note(before.time + dt)
            self.stop(End.SIMULATOR_FAULT, f"{others.ids[row]!r} appeared inside the ego", _NEEDS_ANOTHER_PLACE)
            return
        # Back to the instant of contact, so that neither the scores nor the last picture show one box in another.
        share = max(share, 0.005)
        self.vehicle = before.vehicle.driven(acceleration, steering, share * dt)
        self.state = _blended(earlier_state, self.state, share)
        self._others = Others.of(self.state, self._size)
        self._note(before.time + share * dt, touching=True)
        self._collide(others, row, share)

    def _note(self, time: float, *, touching: bool = False) -> None:
        ego, others = self.vehicle, self._others
        own = self.own(others)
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
                on_road=self._is_on_road(offset),
                others=others,
            )
        )

    def _is_on_road(self, offset: float) -> bool:
        """With all four wheels. The policy is not blamed for following its route, wherever that was put."""
        if abs(offset) <= _IN_LANE:
            return True
        area = self.staging.drivable_area
        footprint = (self.vehicle.wheelbase, self._size[1] - 2 * KERB_TOLERANCE)
        wheels = corners(self.vehicle.pose2d, footprint)
        # An estimated area also ends where the recording does. There the ego leaves the scene, not the road.
        is_unknown = (area.source == "scene") & (self._street.free_distance(wheels) < _RIM)
        return bool((area.contains(wheels) | is_unknown).all())

    def _collide(self, others: Others, row: int, share: float) -> None:
        ego = self.vehicle
        now = self.moments[-1]
        name = others.ids[row]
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
        is_oncoming = velocity @ (math.cos(ego.yaw), math.sin(ego.yaw)) < -max(math.hypot(*velocity) / 2, _ONCOMING)
        if name in self.staging.actor_ids:
            self.stop(End.COLLISION)
        elif not self.collision.at_fault:
            reason = f"the recorded {name!r} did not give way, and ran into the ego"
            self.stop(End.SIMULATOR_FAULT, reason, _NEEDS_ANOTHER_PLACE)
        elif is_oncoming and not left_its_lane:
            self.stop(End.SIMULATOR_FAULT, f"the recorded {name!r} came down the ego's lane", _NEEDS_ANOTHER_PLACE)
        elif now.station > self.route.length and not left_its_lane:
            self.stop(End.CUT_SHORT, f"the route ended in front of the recorded {name!r}", _NEEDS_MORE_STREET)
        else:
            self.stop(End.COLLISION)

    def _hit_wall(self, where: Array) -> None:
        now = self.moments[-1]
        speed = self.vehicle.speed
        side = _side_of(where / self._size[:2])
        self.collision = Collision(
            time=now.time, actor=None, kind="static", ego_side=side, at_fault=True, impact_speed=speed, ego_speed=speed
        )
        self.moments[-1] = replace(now, time_to_collision=0.0)
        self.stop(End.COLLISION)

    def _check_actors(self, before: Moment) -> None:
        """A file may delete or teleport an actor that has played its part, but not one that the ego has yet to meet."""
        if fault := self._stepper.fault:
            self.stop(End.SIMULATOR_FAULT, fault)
            return
        assert before.others is not None
        stayed = {name for name, appeared in zip(self._others.ids, self._others.appeared, strict=True) if not appeared}
        gone = self.own(before.others) & np.array([name not in stayed for name in before.others.ids], bool)
        for name, seconds in threats(self.route, before, self._size, gone).items():
            reason = f"{name!r} vanished {seconds:.1f} s before the ego would have reached it"
            self.stop(End.SIMULATOR_FAULT, reason, "Let the scenario keep it for longer, or use a longer drive.")
            return

    def _check_ending(self) -> None:
        now = self.moments[-1]
        beyond = now.station - self.route.length
        overtime = self.state.time - self.staging.plan.horizon
        has_arrived = beyond > -1e-6 and abs(now.offset) < _ARRIVAL_WIDTH
        # An ego that is still closing on someone has not passed yet: it drives on until that is settled.
        unsettled = self._unsettled() if has_arrived or overtime > -1e-6 else None
        departure = self.bounds.departure(self.state.world_from_ego)
        if has_arrived and not unsettled:
            self.stop(End.ARRIVED)
        elif has_arrived and (departure or beyond > RUN_OUT):
            self.stop(End.CUT_SHORT, f"the street ended while {unsettled}", _NEEDS_MORE_STREET)
        elif departure and departure.wall is not None:
            self._hit_wall(departure.wall)
        elif departure:
            self.stop(End.LEFT_SCENE, departure.reason, LEFT_SCENE_REMEDY)
        elif overtime > -1e-6 and not unsettled:
            self.stop(End.TIME_UP)
        elif overtime > EXTRA_SECONDS:
            self.stop(End.CUT_SHORT, f"the time ran out while {unsettled}", "Give a longer --window.")

    def _unsettled(self) -> str | None:
        """In words, the encounter that is still going on, if one is."""
        now = self.moments[-1]
        found = threats(self.route, now, self._size, self.own(self._others))
        self.threat = next(iter(found), None)
        if self.threat is None:
            return None
        return f"the ego was still closing on {self.threat!r}, {found[self.threat]:.1f} s from contact"


def fps_of(spec: RunSpec) -> float:
    fps = DEFAULT_FPS if spec.fps is None else spec.fps
    if not MIN_FPS <= fps <= MAX_FPS:
        raise InputError(f"fps must be {MIN_FPS:g} to {MAX_FPS:g} steps a second, not {fps}")
    return fps


def _side_of(point: Array) -> str:
    if abs(point[0]) >= abs(point[1]):
        return "front" if point[0] > 0 else "rear"
    return "left" if point[1] > 0 else "right"


def _blended(first: WorldState, second: WorldState, share: float) -> WorldState:
    poses = {actor.id: actor.world_from_actor for actor in first.actors}
    return replace(
        second,
        time=first.time + share * (second.time - first.time),
        world_from_ego=blend_poses(first.world_from_ego, second.world_from_ego, share),
        ego_speed=first.ego_speed + share * (second.ego_speed - first.ego_speed),
        actors=tuple(
            replace(actor, world_from_actor=blend_poses(poses[actor.id], actor.world_from_actor, share))
            for actor in second.actors
            if actor.id in poses
        ),
    )
