"""Recorded traffic in closed loop: each actor keeps to its track, and follows and yields to whoever is on it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reindrive_scenarios.road.boxes import overlaps
from reindrive_scenarios.road.curve import composed, stacked
from reindrive_scenarios.road.street import SIGHT, RecordedStreet
from reindrive_scenarios.road.track import Track, interpolated, poses2d_of
from reindrive_scenarios.road.traffic import traffic_of
from reindrive_scenarios.road.vehicle_signals import lights_of_motion
from reindrive_scene.geometry import Array
from reindrive_scene.state import ActorState, Kind, Lights

# The Intelligent Driver Model's parameters, for town traffic.
TIME_HEADWAY = 1.0
STANDSTILL_GAP = 2.0
ACCELERATION = 1.5
COMFORTABLE_BRAKING = 2.5
MAX_BRAKING = 9.0

_FORESIGHT = 2.0
"""Seconds for which a driver expects someone who crosses its way to go on."""
_AS_RECORDED = 0.05
_SIGHT_MARGIN = 40.0
"""Metres that the ego may come nearer while another pulls up."""
_SPACING = 0.25
_CRAWL = 0.1
"""m/s. An actor that waited in the recording counts as this fast, so that its clock can still run or stop."""


def desired_gap(speed: float, leader_speed: float) -> float:
    closing = speed * (speed - leader_speed) / (2 * math.sqrt(ACCELERATION * COMFORTABLE_BRAKING))
    return STANDSTILL_GAP + max(speed * TIME_HEADWAY + closing, 0.0)


def following_acceleration(speed: float, gap: float, leader_speed: float) -> float:
    """IDM's interaction term. As in IDM+, it is not added to the free-road term: here, the recorded speed."""
    return max(ACCELERATION * (1 - (desired_gap(speed, leader_speed) / max(gap, 0.01)) ** 2), -MAX_BRAKING)


@dataclass(eq=False)
class _Driver:
    track: Track
    clock: float
    """The time in the recording that it has got to."""
    last: float
    """The time at which its track ends."""
    rate: float = 1.0
    """The share of its recorded speed at which it goes."""
    entered: bool = False
    pulls_up: bool = False
    lights: Lights = Lights.NONE
    """For braking that the recording does not show."""

    @property
    def recorded_speed(self) -> float:
        return max(abs(self.track.speed_at(self.clock)), _CRAWL)

    @property
    def travelled(self) -> float:
        return float(np.interp(self.clock, self.track.times, self.track.travelled))


class FollowingTraffic:
    """One run of the traffic. Unhindered, it is the recording. Nobody enters or leaves in the ego's sight."""

    def __init__(self, street: RecordedStreet, names: Collection[str], time: float) -> None:
        self._street, self._traffic, self._time = street, traffic_of(street), time
        self._names = list(names)
        tracks = (self._traffic.tracks[name] for name in names if not street.actors[name].parked)
        self._drivers = {
            track.id: _Driver(track, time, _last_time(track), entered=bool(track.present_at(time)))
            for track in tracks
            if track.present[track.times >= time].any()
        }
        self.states = self._states()

    def step(self, dt: float, ego: ActorState, scenario_actors: Sequence[ActorState]) -> None:
        """The ego and the scenario's actors are given as they are at the end of the step."""
        seen_from = poses2d_of(ego.world_from_actor)
        late = {name for name, driver in self._drivers.items() if driver.clock < self._time - 1e-6}
        unrecorded = [*scenario_actors, *(state for state in self.states if state.id in late)]
        if not self._is_as_recorded(seen_from, dt):
            unrecorded.append(ego)
        # One who is late no longer keeps the recorded distances, so it looks out for everyone who is not parked.
        everyone = [ego, *scenario_actors, *(state for state in self.states if state.id in self._drivers)]
        for name, driver in list(self._drivers.items()):
            if driver.entered:
                stays = self._drive(driver, dt, seen_from, everyone if name in late else unrecorded)
            else:
                stays = self._wait_to_enter(driver, dt, seen_from, unrecorded)
            if not stays:
                del self._drivers[name]
        self._time += dt
        self.states = self._states()

    def _is_as_recorded(self, ego: Array, dt: float) -> bool:
        """Then those who kept nearer to it than the model would have no cause to fall back."""
        street, time = self._street, self._time + dt
        recorded = interpolated(time, street.times, street.ego_poses2d)
        return time <= street.times[-1] + 1e-6 and math.dist(ego[:2], recorded[:2]) < _AS_RECORDED

    def _wait_to_enter(self, driver: _Driver, dt: float, ego: Array, others: Sequence[ActorState]) -> bool:
        """One who would appear in sight, or too near to someone to stop in comfort, stays away."""
        driver.clock += dt
        if not driver.track.present_at(driver.clock):
            return driver.clock < driver.last
        driver.entered = True
        if self._street.in_sight(ego, driver.track.pose2d_at(driver.clock)):
            return False
        return _interaction(driver, others) > -COMFORTABLE_BRAKING

    def _drive(self, driver: _Driver, dt: float, ego: Array, others: Sequence[ActorState]) -> bool:
        track, wished = driver.track, driver.recorded_speed
        speed, acceleration = driver.rate * wished, _interaction(driver, others)
        left = float(np.interp(driver.last, track.times, track.travelled)) - driver.travelled
        # Where its track ends it cannot go on, and while the ego may see that place it cannot leave: it pulls up.
        if not driver.pulls_up and speed > _CRAWL and left < desired_gap(speed, 0.0):
            reach = SIGHT + _SIGHT_MARGIN if left > speed**2 / MAX_BRAKING else SIGHT
            driver.pulls_up = bool(self._street.in_sight(ego, track.pose2d_at(driver.last), reach))
        if driver.pulls_up:
            acceleration = min(acceleration, following_acceleration(speed, left + STANDSTILL_GAP / 2, 0.0))
        if acceleration < 0 or driver.rate < 1:
            driver.rate = float(np.clip((speed + acceleration * dt) / wished, 0.0, 1.0))
        gives_way = driver.rate < 1 and track.kind.has_lights
        now = driver.rate * wished
        driver.lights = lights_of_motion(now, (speed - now) / dt, driver.lights) if gives_way else Lights.NONE
        driver.clock += dt * driver.rate
        if driver.clock <= driver.last:
            return True
        driver.clock, driver.rate = driver.last, 0.0
        return bool(self._street.in_sight(ego, track.pose2d_at(driver.last)))

    def _states(self) -> list[ActorState]:
        states = []
        for name in self._names:
            driver = self._drivers.get(name)
            if self._street.actors[name].parked:
                states.append(self._traffic.state_at(name, self._time))
            elif driver and driver.entered and (state := self._traffic.state_at(name, driver.clock)):
                states.append(
                    state if driver.rate == 1 else replace(state, speed=state.speed * driver.rate, lights=driver.lights)
                )
        return [state for state in states if state is not None]


def _last_time(track: Track) -> float:
    """The last sample of a track has no speed, so one short of that."""
    return float(track.times[track.present][-2:][0])


def _interaction(driver: _Driver, others: Sequence[ActorState]) -> float:
    """The acceleration that those on a driver's way leave it."""
    track, speed = driver.track, driver.rate * driver.recorded_speed
    x, y, yaw = track.pose2d_at(driver.clock)
    forwards = math.copysign(1, track.speed_at(driver.clock))
    reach, lowest = 2 * desired_gap(speed, 0.0), ACCELERATION
    gaps = np.arange(0, reach, _SPACING)
    path = None
    for other in others:
        east, north = other.world_from_actor[0, 3] - x, other.world_from_actor[1, 3] - y
        far = math.hypot(east, north) > reach + track.size[0] + other.size[0] + _FORESIGHT * abs(other.speed)
        behind = forwards * (east * math.cos(yaw) + north * math.sin(yaw)) < 0
        if other.id == track.id or far or behind:
            continue
        if path is None:
            path = interpolated(driver.travelled + gaps, track.travelled, track.poses2d)
        radii = (math.hypot(*track.size[:2]) + math.hypot(*other.size[:2])) / 2 + _FORESIGHT * abs(other.speed)
        if np.hypot(path[:, 0] - (x + east), path[:, 1] - (y + north)).min() > radii:
            continue
        pose2d = poses2d_of(other.world_from_actor)
        if len(hits := np.flatnonzero(overlaps(path, track.size, pose2d, other.size))):
            leaving = max(forwards * other.speed * math.cos(pose2d[2] - path[hits[0], 2]), 0.0)
            lowest = min(lowest, following_acceleration(speed, gaps[hits[0]], leaving))
        elif track.kind is not Kind.PEDESTRIAN and abs(math.sin(pose2d[2] - yaw)) > 0.5:
            metres = _FORESIGHT * other.speed
            swept = composed(pose2d, stacked(metres / 2, 0, 0))
            hits = np.flatnonzero(overlaps(path, track.size, swept, (other.size[0] + abs(metres), other.size[1])))
            # One who can no longer stop short of the other's way had better clear it.
            if len(hits) and gaps[hits[0]] > speed**2 / MAX_BRAKING:
                lowest = min(lowest, following_acceleration(speed, gaps[hits[0]], 0.0))
    return lowest
