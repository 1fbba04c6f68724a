"""Scattering extra actors over a staged scenario, where such things stand or move."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from reindrive_scenarios.road.boxes import overlaps
from reindrive_scenarios.road.street import LANE_WIDTH, FitError
from reindrive_scenarios.road.track import Track, poses2d_of
from reindrive_scenarios.staging import Staging
from reindrive_scene.assets.builtin import SHAPES
from reindrive_scene.assets.variety import seed_of
from reindrive_scene.geometry import Array, Size
from reindrive_scene.state import USUAL_SIZE, Kind, WorldState
from reindrive_scene.support.errors import suggestion
from reindrive_scene.support.yaml_files import YamlModel

_CLASSES = {**SHAPES, **{kind.value: (kind, USUAL_SIZE[kind]) for kind in Kind}}
_TRIES = 300
_STEP = 0.1
"""Seconds between the instants at which actors are checked to be clear of each other."""
_GAP = 0.4
_AHEAD = (5.0, 40.0)
"""Metres past the ego's first place, and past its last, between which actors are put."""
_SPEEDS = {Kind.PEDESTRIAN: (0.8, 1.7), Kind.CYCLIST: (3.0, 6.0)}
_TRAFFIC_SPEEDS = (3.0, 12.0)
_CROSSING = 0.25
"""The share of people who are put on the road, facing across it."""

_Count = Annotated[int, Field(ge=0, le=200)]
_Scale = Annotated[float, Field(ge=0.2, le=5)]
_Side = Annotated[float, Field(ge=0.05, le=40)]


class Scatter(YamlModel):
    """One class's entry under a job's `scatter`. A pair is a range, from which each run or actor draws."""

    count: tuple[_Count, _Count]
    size: tuple[_Side, _Side, _Side] | None = None
    scale: tuple[_Scale, _Scale] = (0.93, 1.07)
    moving: Annotated[float, Field(ge=0, le=1)] = 0.5

    @model_validator(mode="before")
    @classmethod
    def _count_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"count": given}

    @field_validator("count", "scale", mode="before")
    @classmethod
    def _one_value(cls, given: Any) -> Any:
        return given if isinstance(given, list | tuple) else (given, given)

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if self.count[0] > self.count[1] or self.scale[0] > self.scale[1]:
            raise ValueError("write a range as [LEAST, MOST]")
        return self


def known_class(given: Any) -> str:
    if (name := str(given).lower()) not in _CLASSES:
        raise ValueError(f"unknown class {name[:40]!r}. {suggestion(name, _CLASSES)}")
    return name


def scattered(
    staging: Staging, states: Sequence[WorldState], wanted: dict[str, Scatter], seed: int
) -> Sequence[WorldState]:
    """The states with more actors, or `FitError` if the street has no room for the least count of a class."""
    if not wanted:
        return states
    random = np.random.default_rng([seed, seed_of(f"{staging.scene.name}/{staging.name}")])
    placer = _Placer(staging, random)
    tracks = []
    # The largest first, as they have the fewest places.
    for name in sorted(wanted, key=lambda name: (-math.prod(wanted[name].size or _CLASSES[name][1]), name)):
        entry, (kind, usual) = wanted[name], _CLASSES[name]
        for number in range(random.integers(*entry.count, endpoint=True)):
            length, width, height = np.multiply(entry.size or usual, random.uniform(*entry.scale)).tolist()
            track = placer.place(f"scattered {name} {number}", kind, (length, width, height), entry.moving)
            if track is None and number < entry.count[0]:
                reason = f"`scatter` asks for {entry.count[0]} of {name}, and there is room for {number}"
                raise FitError(staging.name, staging.scene.name, reason)
            if track is None:
                break
            model = None if name == kind else name
            tracks.append(replace(track, looks_like=model, seed=int(random.integers(2**31))))
    ground = staging.scene.ground
    return [
        replace(state, actors=(*state.actors, *(track.state_at(state.time, ground) for track in tracks)))
        for state in states
    ]


class _Placer:
    def __init__(self, staging: Staging, random: np.random.Generator) -> None:
        self._street, self._random = staging.street, random
        duration = max(staging.end_time - staging.start_time, _STEP)
        self._times = staging.start_time + np.linspace(0, duration, math.ceil(duration / _STEP) + 1)
        states = [staging.state_at(min(time, staging.end_time)) for time in self._times]
        ego = poses2d_of(np.array([state.world_from_ego for state in states]))
        stations = self._street.centre.locate(ego)[:, 0]
        self._stations = stations.min() + _AHEAD[0], stations.max() + _AHEAD[1]
        boxes = [(step, state.world_from_ego, staging.ego_size) for step, state in enumerate(states)]
        boxes += [
            (step, each.world_from_actor, each.size) for step, state in enumerate(states) for each in state.actors
        ]
        steps, poses, sizes = map(np.array, zip(*boxes, strict=True))
        self._taken = np.column_stack([steps, poses2d_of(poses), sizes[:, :2]])
        """A row for each box at each instant: the instant's index, x, y, yaw, length and width."""
        driving = (each for each in staging.scene.actors.values() if each.kind.is_vehicle and not each.parked)
        self._traffic = np.vstack([self._street.ego_poses2d, *(poses2d_of(each.world_from_actor) for each in driving)])

    def place(self, name: str, kind: Kind, size: Size, moving_share: float) -> Track | None:
        moves = kind is not Kind.OBSTACLE and self._random.random() < moving_share
        for attempt in range(_TRIES):
            # A short street may have room to stand, and none to keep moving for the whole run.
            poses2d = self._path(kind, size, moves=moves and attempt < _TRIES / 2)
            if self._is_free(poses2d, kind, size):
                steps = np.arange(len(poses2d))
                self._taken = np.vstack([self._taken, np.c_[steps, poses2d, np.tile(size[:2], (len(steps), 1))]])
                present = np.ones(len(steps), bool)
                return Track(id=name, kind=kind, size=size, times=self._times, poses2d=poses2d, present=present)
        return None

    def _path(self, kind: Kind, size: Size, *, moves: bool) -> Array:
        random, centre = self._random, self._street.centre
        station = random.uniform(*self._stations)
        left, right = self._street.edges_at(station)
        side = random.choice([1, -1])
        edge = left if side > 0 else right
        if kind is Kind.OBSTACLE:
            offset, yaw = random.uniform(-right, left), random.uniform(0, math.tau)
        elif kind is Kind.PEDESTRIAN and random.random() < _CROSSING:
            offset, yaw = random.uniform(-right, left), side * math.pi / 2
        elif kind is Kind.PEDESTRIAN:
            offset = side * (edge + random.uniform(0.4, 3))
            yaw = random.choice([0, math.pi]) if moves else random.uniform(0, math.tau)
        else:
            is_in_lane = kind is not Kind.CYCLIST and (moves or random.random() < 0.5)
            lane = LANE_WIDTH * round(random.uniform(-right, left) / LANE_WIDTH) + random.normal(0, 0.2)
            offset = lane if is_in_lane else side * (edge - size[1] / 2 - random.uniform(0.2, 0.6))
            yaw = self._direction_of_traffic(centre.at(station, offset))
        speed = random.uniform(*_SPEEDS.get(kind, _TRAFFIC_SPEEDS)) if moves else 0.0
        metres = speed * (self._times - self._times.mean())
        poses2d = centre.at(station + metres * math.cos(yaw), offset + metres * math.sin(yaw), yaw)
        poses2d[:, 2] = np.unwrap(poses2d[:, 2])
        return poses2d

    def _direction_of_traffic(self, place: Array) -> float:
        """With the street or against it, as the vehicle that drove nearest went."""
        nearest = self._traffic[np.argmin(np.hypot(*(self._traffic[:, :2] - place[:2]).T))]
        return 0.0 if math.cos(nearest[2] - place[2]) >= 0 else math.pi

    def _is_free(self, poses2d: Array, kind: Kind, size: Size) -> bool:
        if self._street.clearance(poses2d, size).min() < 0.1:
            return False
        if kind is not Kind.PEDESTRIAN and self._street.off_road(poses2d, size).any():
            return False
        own = poses2d[self._taken[:, 0].astype(int)]
        reach = (np.hypot(*self._taken[:, 4:].T) + math.hypot(*size[:2])) / 2 + 2 * _GAP
        near = np.hypot(*(own[:, :2] - self._taken[:, 1:3]).T) < reach
        padded = np.add(size[:2], 2 * _GAP)
        return not overlaps(own[near], padded, self._taken[near, 1:4], self._taken[near, 4:]).any()
