"""A scenario file played once in its own world, before it is fitted to a street."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reindrive_scenarios.road.boxes import overlaps
from reindrive_scenarios.road.curve import composed, stacked
from reindrive_scenarios.road.street import SIGHT
from reindrive_scenarios.road.track import STEP, Track
from reindrive_scenarios.scenario import (
    TIME_LIMIT,
    Entity,
    EntityState,
    Environment,
    Playback,
    Scenario,
    StoryboardEvent,
)
from reindrive_scene.geometry import Array
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError

EGO_SPEED = 8.0
"""m/s at which an ego is driven when its file leaves that to a controller."""
SEARCHED = 90.0
"""Seconds of a scenario that are searched for its critical moment. It goes on while the ego nears someone far off."""
AFTERMATH = 20.0
_Z, _HEADING, _PITCH, _ROLL, _SPEED, _VISIBLE = range(2, len(EntityState._fields))
"""Columns of an array of `EntityState`s."""
_CORNERING = 3.0
_CHUNK = 4.0
_FALLEN = 0.3
"""A pitch or roll beyond this is the scenario's doing and not its road's, so it is kept."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceRollout:
    scenario: Scenario
    ego_speed: float | None
    """At which the ego is driven, if its file does not say."""
    ego: Track
    actors: list[Track]
    """Named as in the file. All tracks run on for `AFTERMATH` seconds past `end`."""
    unmet: list[str]
    """The entities that the ego passes over or under. On a street's one level, they would be run into."""
    log: list[StoryboardEvent]
    environments: Sequence[Environment]
    never_started: list[str]
    end: float
    """The scenario's own end, or a time after the ego's first contact."""

    def playback_at(self, time: float) -> Playback:
        playback = self.scenario.start(ego_speed=self.ego_speed, continuous=True)
        for _ in range(math.floor(time / STEP + 1e-6)):
            playback.step(STEP)
        if time - playback.time > 1e-4:
            playback.step(time - playback.time)
        return playback


def play(scenario: Scenario, *, ego_speed: float | None, until: float | None = None) -> SourceRollout:
    """Play to `until`, or else to the scenario's end or the ego's first contact."""
    playback = scenario.start(ego_speed=ego_speed, continuous=True)
    rows, switches = [playback.states()], [playback.switches()]

    def step() -> None:
        playback.step(STEP)
        rows.append(playback.states())
        switches.append(playback.switches())

    chunk, limit = round(_CHUNK / STEP), SEARCHED if until is None else until
    while not playback.done and len(rows) * STEP <= limit + STEP / 2:
        step()
        if until is None and len(rows) % chunk == 0:
            if _ego_has_hit(scenario, rows):
                break
            if _is_nearing_someone(scenario.ego, rows[-chunk], rows[-1]):
                limit = min(max(limit, playback.time + AFTERMATH), TIME_LIMIT)
    end = (len(rows) - 1) * STEP
    for _ in range(round(AFTERMATH / STEP)):
        step()
    ego, actors, unmet = _tracks(scenario, rows)
    return SourceRollout(
        scenario=scenario,
        ego_speed=ego_speed,
        ego=ego,
        actors=[replace(each, switches=np.array([row.get(each.id, (0, 0)) for row in switches])) for each in actors],
        unmet=unmet,
        log=playback.log,
        environments=playback.environments,
        never_started=playback.never_started(),
        end=end,
    )


def _is_nearing_someone(ego: str, earlier: dict[str, EntityState], now: dict[str, EntityState]) -> bool:
    """Whether the ego has yet to meet anyone, and gets nearer to them."""
    if ego not in earlier or ego not in now:
        return False
    before, after = (
        min((math.dist(row[ego][:2], state[:2]) for name, state in row.items() if name != ego), default=0.0)
        for row in (earlier, now)
    )
    return SIGHT / 2 < after < before - 1


def cornering_speed(ego: Track, until: float) -> float:
    """The speed, in half m/s, at which a driver would take the sharpest corner of the ego's last stretch."""
    end = float(np.interp(until, ego.times, ego.travelled))
    yaws = np.interp(np.arange(max(end - 40, 0), end + 4, 1.0), ego.travelled, ego.poses2d[:, 2])
    curvature = np.abs(yaws[4:] - yaws[:-4]).max(initial=1e-6) / 4
    return max(math.floor(2 * math.sqrt(_CORNERING / curvature)) / 2, 2.0)


def box_poses(entity: Entity, states: Array) -> Array:
    """The poses of an entity's box, from (..., 8) `EntityState`s."""
    return composed(states[..., [0, 1, _HEADING]], stacked(entity.centre[0], entity.centre[1], 0))


def tilts_of(states: Array) -> Array:
    pitch_and_roll = (states[..., [_PITCH, _ROLL]] + np.pi) % (2 * np.pi) - np.pi
    kept = pitch_and_roll * np.clip(np.abs(pitch_and_roll) / _FALLEN * 3 - 2, 0, 1)
    return stacked(0, kept[..., 0], kept[..., 1])


def is_shown(states: Array, ego: Array) -> Array:
    """ScenarioRunner parks the actors that are waiting their turn far underground."""
    distance = np.hypot(states[..., 0] - ego[..., 0], states[..., 1] - ego[..., 1])
    return (states[..., _VISIBLE] > 0) & (np.abs(states[..., _Z] - ego[..., _Z]) < 8 + 0.15 * distance)


def _ego_has_hit(scenario: Scenario, rows: list[dict[str, EntityState]]) -> bool:
    recent = rows[-round(_CHUNK / STEP) - 1 :]
    if any(scenario.ego not in row for row in recent):
        return False
    ego, actors, _ = _tracks(scenario, recent)
    touching = (overlaps(ego.poses2d, ego.size, actor.poses2d, actor.size) & actor.present for actor in actors)
    return any((each[1:] & ~each[:-1]).any() for each in touching)


def _tracks(scenario: Scenario, rows: list[dict[str, EntityState]]) -> tuple[Track, list[Track], list[str]]:
    states = {name: _states(name, rows) for name in scenario.entities if any(name in row for row in rows)}
    if scenario.ego not in states:
        raise InputError(f"{scenario.path}: the ego, {scenario.ego!r}, is never placed")
    times = STEP * np.arange(len(rows))
    tracks, unmet = {}, []
    for name, own in states.items():
        entity, present = scenario.entities[name], is_shown(own, states[scenario.ego])
        if name != scenario.ego and (entity.flat or _is_on_another_level(scenario, entity, own, states[scenario.ego])):
            unmet.append(name)
            continue
        poses2d = box_poses(entity, own)
        poses2d[:, 2] = np.unwrap(poses2d[:, 2])
        speeds = np.maximum(np.abs(own[1:, _SPEED]), np.abs(own[:-1, _SPEED]))
        present[:-1] &= np.hypot(*np.diff(poses2d[:, :2], axis=0).T) < 2 * STEP * speeds + 0.7  # Else a teleport.
        tracks[name] = Track(
            id=name,
            kind=entity.kind,
            size=entity.size,
            times=times,
            poses2d=poses2d,
            present=present,
            tilts=tilts_of(own),
            looks_like=entity.model_file,
            class_name=entity.class_name,
        )
    return tracks.pop(scenario.ego), list(tracks.values()), unmet


def _is_on_another_level(scenario: Scenario, entity: Entity, states: Array, ego: Array) -> bool:
    """Whether, at its nearest, it hangs above the ego, or is on a road that crosses over or under the ego's."""
    distances = np.where(is_shown(states, ego), np.hypot(*(states - ego)[:, :2].T), np.inf)
    row = int(np.argmin(distances))
    x, y, z = states[row, :3].tolist()
    rise = z + entity.centre[2] - entity.size[2] / 2 - ego[row, _Z]
    if abs(rise) < scenario.entities[scenario.ego].size[2] + 1.5 + 0.15 * distances[row]:
        return False
    # Files often give a z of 0 for something that stands on the road, so a height alone proves little.
    point = None if scenario.road is None else scenario.road.locate(x, y, z)
    on_its_road = point is not None and abs(point.road.world(point.s, point.t)[2] - z) < 1
    return on_its_road or (entity.kind is Kind.OBSTACLE and rise > 0)


def _states(name: str, rows: list[dict[str, EntityState]]) -> Array:
    """(T, 8). While an entity does not exist, it waits invisibly where it last was, or will first be."""
    exists = np.array([name in row for row in rows])
    known = np.array([row[name] for row in rows if name in row], dtype=np.float64)
    states = known[np.maximum(np.cumsum(exists) - 1, 0)]
    states[~exists, _VISIBLE] = 0
    return states
