"""CARLA recorder logs as scenarios, read without a server. Everyone in them replays what was recorded."""

import math
import mmap
import struct
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from reindrive_bridge.axes import MIRROR
from reindrive_scenarios.carla.blueprints import blueprint_kind, is_flat
from reindrive_scenarios.opendrive.reader import find_road, load_road
from reindrive_scenarios.scenario import (
    HIDDEN_DEPTH,
    Entity,
    EntityState,
    Playback,
    Scenario,
    check_step,
    choose_ego,
)
from reindrive_scene.geometry import Array
from reindrive_scene.state import USUAL_SIZE, Kind
from reindrive_scene.support.errors import InputError

_MAGIC = b"\x0e\x00CARLA_RECORDER"
_FRAME, _ADDED, _REMOVED, _POSES, _BOXES = 0, 2, 3, 6, 13
_RECORD = np.dtype([("id", "<u4"), ("values", "<f4", 6)])
_TELEPORT_SPEED = 150.0
"""An actor that seems to move faster than this, in m/s, was put somewhere else."""
_SPEED_WINDOW = 0.05
"""Seconds either side over which speed is taken, as single frames are too short for float32 centimetres."""


@dataclass
class _RecorderActor:
    blueprint: str
    kind: Kind
    role: str
    added: float
    first_pose: tuple[float, ...]
    removed: float = math.inf
    box: list[float] | None = None
    """Its centre and half its sides, in CARLA's axes."""

    def entity(self, name: str) -> Entity:
        x, y, _, length, width, height = self.box or (0.0, 0.0, 0.0, *(side / 2 for side in USUAL_SIZE[self.kind]))
        size, model = (2 * length, 2 * width, 2 * height), self.blueprint
        return Entity(name=name, kind=self.kind, size=size, centre=(x, -y, height), flat=is_flat(model), model=model)


class _Cursor:
    def __init__(self, data: bytes | mmap.mmap, at: int = 0) -> None:
        self.data, self.at = data, at

    def read(self, layout: str) -> tuple:
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values

    def text(self) -> str:
        return self.read(f"{self.read('<H')[0]}s")[0].decode(errors="replace")


@dataclass
class _RecorderLog:
    map_name: str
    actors: dict[int, _RecorderActor] = field(default_factory=dict)
    pose_times: list[float] = field(default_factory=list)
    poses: list[Array] = field(default_factory=list)
    end: float = 0.0
    cut_short: bool = False

    def read_packet(self, kind: int, body: bytes) -> None:
        cursor = _Cursor(body)
        if kind == _FRAME:
            elapsed = cursor.read("<Qdd")[2]
            if not self.end <= elapsed < 1e7:
                raise ValueError(f"a frame at {elapsed:g} s follows one at {self.end:g} s")
            self.end = elapsed
            return
        (count,) = cursor.read("<H")
        if kind == _ADDED:
            for _ in range(count):
                self._add(cursor)
        elif kind == _REMOVED:
            for number in self.actors.keys() & cursor.read(f"<{count}I"):
                self.actors[number].removed = self.end
        elif count:
            if len(body) != 2 + count * _RECORD.itemsize:
                raise ValueError(f"{count} poses or boxes take {len(body)} bytes, which is not CARLA 0.9's layout")
            records = np.frombuffer(body, _RECORD, offset=2)
            if kind == _POSES:
                self.poses.append(records)
                self.pose_times.append(self.end)
            else:
                for number, box in zip(records["id"].tolist(), records["values"].tolist(), strict=True):
                    if number in self.actors and all(abs(v) < 1e5 for v in box) and min(box[3:]) > 0:
                        self.actors[number].box = [v / 100 for v in box]

    def _add(self, cursor: _Cursor) -> None:
        number, _, *pose, _ = cursor.read("<IB6fI")
        blueprint, attributes = cursor.text(), {}
        for _ in range(cursor.read("<H")[0]):
            cursor.read("B")
            name = cursor.text()
            attributes[name] = cursor.text()
        kind = blueprint_kind(blueprint)
        if kind is None and blueprint.startswith("vehicle."):
            kind = Kind.MOTORCYCLE if attributes.get("number_of_wheels") == "2" else Kind.CAR
        # A bare mesh is part of the map, which lists its loose street furniture as actors.
        is_prop = blueprint.startswith("static.prop.") and blueprint != "static.prop.mesh"
        if kind is not None and (kind is not Kind.OBSTACLE or is_prop):
            self.actors[number] = _RecorderActor(
                blueprint, kind, attributes.get("role_name", ""), self.end, tuple(pose)
            )


def _read_log(path: Path) -> _RecorderLog:
    with path.open("rb") as file:
        if file.read(2 + len(_MAGIC))[2:] != _MAGIC:
            raise InputError(f"{path}: is not a CARLA recorder file: it does not begin with CARLA_RECORDER")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            cursor = _Cursor(data, 2 + len(_MAGIC) + 8)
            try:
                log = _RecorderLog(cursor.text())
                while cursor.at + 5 <= len(data):
                    kind, size = cursor.read("<BI")
                    if kind in (_FRAME, _ADDED, _REMOVED, _POSES, _BOXES) and cursor.at + size <= len(data):
                        log.read_packet(kind, data[cursor.at : cursor.at + size])
                    cursor.at += size
            except (struct.error, ValueError) as error:
                cause = "a record ends too soon" if isinstance(error, struct.error) else error
                raise InputError(f"{path}: is damaged near byte {cursor.at}: {cause}") from None
            log.cut_short = cursor.at != len(data)
    return log


class _RecorderTrack:
    """One actor's path in right-handed metres and radians, with z at the bottom of its box."""

    def __init__(self, actor: _RecorderActor, times: Array, raw: Array) -> None:
        self.begin, self.end = actor.added, actor.removed
        sound = (np.abs(raw) < 1e9).all(axis=1) & (np.diff(times, append=math.inf) > 0)
        times, raw = times[sound], raw[sound].astype(float)
        xyz = raw[:, :3] * MIRROR / 100
        # A walker's origin is at its waist.
        xyz[:, 2] += actor.box[2] - actor.box[5] if actor.box else -0.9 * (actor.kind is Kind.PEDESTRIAN)
        angles = np.unwrap(np.radians(raw[:, [5, 4, 3]]) * (-1, -1, 1), axis=0)
        steps = np.diff(xyz, axis=0)
        jumps = np.linalg.norm(steps, axis=1) > np.maximum(_TELEPORT_SPEED * np.diff(times), 1.0)
        ahead = steps[:, 0] * np.cos(angles[1:, 0]) + steps[:, 1] * np.sin(angles[1:, 0])
        odometer = np.concatenate([[0.0], np.cumsum(np.where(jumps, 0.0, ahead))])[: len(times)]
        speed = np.zeros(len(times))
        if len(times) > 1:
            early, late = (np.clip(times + side * _SPEED_WINDOW, times[0], times[-1]) for side in (-1, 1))
            covered = np.interp(late, times, odometer) - np.interp(early, times, odometer)
            speed = covered / np.maximum(late - early, 1e-9)
        self._times, self._jumps = times.tolist(), jumps
        self._states = np.column_stack([xyz, angles, speed])
        self.hidden_below = HIDDEN_DEPTH

    @property
    def heights(self) -> Array:
        return self._states[:, 2]

    def at(self, time: float) -> EntityState | None:
        if not self._times or not self.begin - 1e-9 <= time < self.end:
            return None
        i = bisect_right(self._times, time, 1) - 1
        state = self._states[i]
        if i + 1 < len(self._times) and time > self._times[i] and not self._jumps[i]:
            share = (time - self._times[i]) / (self._times[i + 1] - self._times[i])
            state = state + share * (self._states[i + 1] - state)
        x, y, z, heading, pitch, roll, speed = state.tolist()
        if z < self.hidden_below:
            return None
        return EntityState(x, y, z, math.remainder(heading, math.tau), pitch, roll, speed)


class CarlaRecording(Scenario):
    def __init__(self, path: Path, log: _RecorderLog, *, road: Path | None, ego: str | None) -> None:
        self.path, self.duration, self.description = path, log.end, f"CARLA recording on {log.map_name}"
        self.parameters = self.variation = {}
        self.features = ["CarlaRecording"]
        self.ego_needs_driver = self.takes_ego_speed = False
        self.notes = ["The recording is cut short, and plays up to the cut."] if log.cut_short else []
        if road is None or road.is_dir():
            road = find_road(path.parent / log.map_name.rpartition("/")[2], beside=path.parent, folder=road)
        self.road = None if road is None else load_road(road)
        records = np.concatenate([np.empty(0, _RECORD), *log.poses])
        times = np.repeat(log.pose_times, [len(poses) for poses in log.poses])
        order = np.argsort(records["id"], kind="stable")
        numbers = records["id"][order]
        roles = Counter(actor.role for actor in log.actors.values())
        self.tracks: dict[str, _RecorderTrack] = {}
        entities = {}
        for number, actor in log.actors.items():
            name = actor.role if actor.role and roles[actor.role] == 1 else f"{actor.role or actor.kind}_{number}"
            rows = order[numbers.searchsorted(np.uint32(number)) : numbers.searchsorted(np.uint32(number), "right")]
            if len(rows):
                self.tracks[name] = _RecorderTrack(actor, times[rows], records["values"][rows])
            else:
                self.tracks[name] = _RecorderTrack(actor, np.array([actor.added]), np.array([actor.first_pose]))
            entities[name] = actor.entity(name)
        if not entities:
            raise InputError(f"{path}: records no vehicle, walker or prop")
        self.entities = entities
        self.ego = choose_ego(path, entities, ego)
        self.begin = self.tracks[self.ego].begin
        if self.begin:
            self.notes = [*self.notes, f"Time 0 is when {self.ego} is spawned, {self.begin:.2f} s into the recording."]
        # Scenarios park waiting actors far under the map, which itself may lie below zero.
        if len(heights := self.tracks[self.ego].heights):
            for track in self.tracks.values():
                track.hidden_below = min(float(np.percentile(heights, 10)), 0.0) + HIDDEN_DEPTH

    def start(self, *, ego_speed: float | None = None, continuous: bool = False) -> Playback:
        return _RecorderReplay(self, continuous)


class _RecorderReplay(Playback):
    def __init__(self, recording: CarlaRecording, continuous: bool) -> None:
        self._continuous = continuous
        self._recording, self.log = recording, []
        self._ego: EntityState | None = None
        self._end = min(recording.duration, recording.tracks[recording.ego].end - 1e-6) - recording.begin

    def step(self, dt: float, ego: EntityState | None = None) -> None:
        check_step(dt, ego)
        self.time = round(self.time + dt, 12)
        self.done = self.done or self.time + dt > self._end + 1e-9
        self._ego = ego or self._ego

    def states(self) -> dict[str, EntityState]:
        # Past the end, whoever was there at the end stays.
        time = self._recording.begin + max(min(self.time, self._end), 0.0)
        found = {name: track.at(time) for name, track in self._recording.tracks.items()}
        states = {name: state for name, state in found.items() if state is not None}
        if self._continuous and self.time > self._end:
            states = {name: _carried_on(state, self.time - self._end) for name, state in states.items()}
        elif self.time > self._end + _SPEED_WINDOW:
            states = {name: state._replace(speed=0.0) for name, state in states.items()}
        if self._ego is not None:
            states[self._recording.ego] = self._ego
        return states


def _carried_on(state: EntityState, seconds: float) -> EntityState:
    metres = state.speed * seconds
    return state._replace(x=state.x + metres * math.cos(state.heading), y=state.y + metres * math.sin(state.heading))


def load_recording(path: Path, *, road: Path | None = None, ego: str | None = None) -> CarlaRecording:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    return CarlaRecording(path, _read_log(path), road=road, ego=ego)
