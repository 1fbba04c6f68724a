"""A fitted scenario file running against an ego that someone else drives."""

import math
from collections.abc import Mapping

import numpy as np

from reindrive_scenarios.retarget.rollout import SourceRollout, box_poses, is_shown, tilts_of
from reindrive_scenarios.retarget.warp import Warp
from reindrive_scenarios.road.curve import composed, stacked
from reindrive_scenarios.road.street import RecordedStreet
from reindrive_scenarios.road.track import STEP, Track, standing
from reindrive_scenarios.scenario import EntityState
from reindrive_scene.geometry import Array
from reindrive_scene.state import ActorState, Kind

WALL_TOLERANCE = 0.1
"""Metres by which a box may seem to enter an obstacle, whose outline is only known to a cell of the ground's grid."""


class LiveActors:
    """The file plays in its own world, where it sees the ego carried back from the scene."""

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
        self._playback, self._delay = rollout.playback_at(start), delay
        self._last: dict[str, ActorState] = {}
        self._gone: set[str] = set()

    def step(self, dt: float, ego: Array | None, speed: float) -> list[ActorState]:
        # Steps as short as the plan's keep triggers firing when they did there.
        count = int(np.ceil(dt / STEP - 1e-6))
        before = self._playback.states().get(self._scenario.ego)
        way: list[EntityState | None] = [None] * count
        if ego is not None and before is not None:
            rows = np.linspace(before, self._reference_point(ego, speed, before), count + 1)[1:, :7]
            way = [EntityState(*row) for row in rows.tolist()]
        for reached in way:
            self._playback.step(dt / count, reached)
        states = self._playback.states()
        seen_from = np.array(states.get(self._scenario.ego, before or EntityState(0, 0)), dtype=np.float64)
        shown = {}
        for name, track in self._planned.items():
            if name in states and name not in self._gone:
                own = np.array(states[name], dtype=np.float64)
                if is_shown(own, seen_from) and (state := self._in_scene(name, track, own, dt)):
                    shown[name] = state
        self._last = shown
        return list(shown.values())

    def _reference_point(self, ego: Array, speed: float, before: EntityState) -> Array:
        ahead, left, _ = self._scenario.entities[self._scenario.ego].centre
        x, y, heading = composed(self._warp.to_scenario(ego), stacked(-ahead, -left, 0))
        heading += 2 * np.pi * round((before.heading - heading) / (2 * np.pi))
        return np.array(before._replace(x=x, y=y, heading=heading, speed=speed), dtype=np.float64)

    def _in_scene(self, name: str, track: Track, own: Array, dt: float) -> ActorState | None:
        pose2d = self._warp.to_scene(box_poses(self._scenario.entities[name], own))
        last, time = self._last.get(name), self._playback.time + self._delay
        speed = float(own[6])
        if self._street.clearance(pose2d, track.size) >= -WALL_TOLERANCE:
            world_from_actor = standing(self._street.ground, pose2d, track.size, tilts_of(own))
        elif last is None:
            return None
        elif track.kind is Kind.PEDESTRIAN:
            world_from_actor, speed = last.world_from_actor, 0.0
        else:
            self._gone.add(name)
            return None
        travelled = last.travelled + abs(speed) * dt if last else float(np.interp(time, track.times, track.travelled))
        return ActorState(
            id=track.id,
            kind=track.kind,
            world_from_actor=world_from_actor,
            size=track.size,
            speed=speed,
            travelled=travelled,
        )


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
