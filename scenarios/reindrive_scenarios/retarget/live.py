"""A fitted scenario file running against an ego that someone else drives."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from reindrive_scenarios.retarget.rollout import SourceRollout, box_poses, is_shown, tilts_of
from reindrive_scenarios.retarget.warp import Warp
from reindrive_scenarios.road.curve import composed, stacked
from reindrive_scenarios.road.street import WALL_TOLERANCE, RecordedStreet
from reindrive_scenarios.road.track import STEP, Track, poses2d_of, standing
from reindrive_scenarios.road.vehicle_signals import lights_of_motion, steering_angle, switched
from reindrive_scenarios.scenario import EntityState
from reindrive_scene.geometry import Array, angles_of
from reindrive_scene.state import CLEAR, ActorState, Kind, Weather

_CLEAR_OF_THE_LANE = 2.0
"""Metres from the drive's line."""


class LiveActors:
    """The file plays in its own world, where it sees the ego carried back from the scene.

    An actor is there for as long as the file has it, whatever the ground under it.
    """

    def __init__(
        self,
        street: RecordedStreet,
        rollout: SourceRollout,
        warp: Warp,
        planned: Mapping[str, Track],
        start: float,
        delay: float,
    ) -> None:
        self._street, self._scenario, self._warp, self._planned = street, rollout.scenario, warp, planned
        self._playback = rollout.playback_at(start)
        self._delay = delay
        self._last: dict[str, ActorState] = {}
        self._halted: set[str] = set()

    @property
    def weather(self) -> Weather:
        return self._playback.environments[-1].weather if self._playback.environments else CLEAR

    def step(self, dt: float, ego: Array | None, speed: float) -> list[ActorState]:
        # Steps as short as the plan's keep triggers firing when they did there.
        count = int(np.ceil(dt / STEP - 1e-6))
        before = self._playback.states().get(self._scenario.ego)
        way: list[EntityState | None] = [None] * count
        if ego is not None and before is not None:
            rows = np.linspace(before[:-1], self._reference_point(ego, speed, before)[:-1], count + 1)
            way = [EntityState(*row) for row in rows[1:].tolist()]
        for reached in way:
            self._playback.step(dt / count, reached)
        states = self._playback.states()
        seen_from = np.array(states.get(self._scenario.ego, before or EntityState(0, 0)))
        switches = self._playback.switches()
        self._last = {
            name: self._signalling(name, self._in_scene(name, track, states[name], dt), dt, switches.get(name, (0, 0)))
            for name, track in self._planned.items()
            if name in states and is_shown(np.array(states[name]), seen_from)
        }
        return list(self._last.values())

    def _reference_point(self, ego: Array, speed: float, before: EntityState) -> EntityState:
        ahead, left, _ = self._scenario.entities[self._scenario.ego].centre
        x, y, heading = composed(self._warp.to_scenario(ego), stacked(-ahead, -left, 0))
        heading += 2 * np.pi * round((before.heading - heading) / (2 * np.pi))
        return before._replace(x=x, y=y, heading=heading, speed=speed)

    def _in_scene(self, name: str, track: Track, state: EntityState, dt: float) -> ActorState:
        own, last = np.array(state), self._last.get(name)
        pose2d = self._warp.to_scene(box_poses(self._scenario.entities[name], own))
        if last is not None and (name in self._halted or self._walks_off_into_a_wall(last, pose2d)):
            self._halted.add(name)
            return replace(last, speed=0.0)
        if last is None:
            travelled = float(np.interp(self._playback.time + self._delay, track.times, track.travelled))
        else:
            travelled = last.travelled + abs(state.speed) * dt
        return ActorState(
            id=track.id,
            kind=track.kind,
            world_from_actor=standing(self._street.ground, pose2d, track.size, tilts_of(own)),
            size=track.size,
            speed=state.speed,
            travelled=travelled,
            class_name=track.class_name,
        )

    def _signalling(self, name: str, actor: ActorState, dt: float, switches: tuple[int, int]) -> ActorState:
        if not actor.kind.has_lights:
            return actor
        last = self._last.get(name)
        if last is None or not dt:
            planned = self._planned[name].state_at(self._playback.time + self._delay, self._street.ground)
            return replace(actor, lights=switched(planned.lights, *switches), steering=planned.steering)
        turned = math.remainder(angles_of(actor.world_from_actor)[0] - angles_of(last.world_from_actor)[0], math.tau)
        automatic = lights_of_motion(actor.speed, (abs(last.speed) - abs(actor.speed)) / dt, last.lights)
        steering = float(steering_angle(actor.size[0], actor.speed, turned / dt))
        return replace(actor, lights=switched(automatic, *switches), steering=steering)

    def _walks_off_into_a_wall(self, last: ActorState, pose2d: Array) -> bool:
        """Someone who has crossed the street may stop at its far side, which changes nothing for the ego."""
        if last.kind is not Kind.PEDESTRIAN:
            return False
        both = np.array([poses2d_of(last.world_from_actor), pose2d])
        was_clear, is_clear = self._street.clearance(both, last.size) >= -WALL_TOLERANCE
        if is_clear or not was_clear:
            return False
        before, after = np.abs(self._street.centre.locate(both)[:, 1])
        return bool(after > before > _CLEAR_OF_THE_LANE)


def find_cues(rollout: SourceRollout, start: float, end: float) -> dict[str, float]:
    """When each actor first does something that it would not do if the ego were slower."""
    playback, ego, entities = rollout.playback_at(start), rollout.ego, rollout.scenario.entities
    ahead, left, _ = entities[rollout.scenario.ego].centre
    height = playback.states()[rollout.scenario.ego].z
    cues: dict[str, float] = {}
    while playback.time < end:
        shown = start + 0.6 * (playback.time + STEP - start)
        x, y, heading = composed(ego.pose2d_at(shown), stacked(-ahead, -left, 0)).tolist()
        playback.step(STEP, EntityState(x, y, height, heading, speed=0.6 * ego.speed_at(shown)))
        states = playback.states()
        for actor in rollout.actors:
            if actor.id in states and actor.id not in cues:
                planned = actor.pose2d_at(playback.time)[:2]
                if math.dist(states[actor.id].box_centre(entities[actor.id]), planned) > 1e-3:
                    cues[actor.id] = playback.time - STEP
    return cues
