"""The recorded road users, carried on beyond their tracks."""

import math
import weakref
from dataclasses import replace

import numpy as np

from reindrive_scenarios.road.boxes import overlaps
from reindrive_scenarios.road.curve import stacked
from reindrive_scenarios.road.street import RecordedStreet
from reindrive_scenarios.road.track import Track, interpolated, poses2d_of
from reindrive_scene.geometry import Array, Size
from reindrive_scene.ground import Ground
from reindrive_scene.state import ActorState, Kind
from reindrive_scene.tracks import RecordedActor

_STEP = 0.1
_AFTERMATH = 60.0
"""Seconds past the scene's end for which traffic is planned. Whoever still moves then has left."""
_STILL, _WALKING = 0.4, 1.5

_TRAFFIC: "weakref.WeakKeyDictionary[RecordedStreet, Traffic]" = weakref.WeakKeyDictionary()


def traffic_of(street: RecordedStreet) -> "Traffic":
    if street not in _TRAFFIC:
        _TRAFFIC[street] = Traffic(street)
    return _TRAFFIC[street]


class Traffic:
    """A track for every recorded actor, on the scene's clock."""

    def __init__(self, street: RecordedStreet) -> None:
        self._ground: Ground = street.ground
        self._actors = list(street.actors.values())
        self.times = np.arange(0, street.times[-1] + _AFTERMATH, _STEP)
        self._poses2d = np.zeros((len(self.times), len(self._actors), 3))
        self._present = np.ones(self._poses2d.shape[:2], bool)
        self._sizes = np.array([actor.size for actor in self._actors]).reshape(-1, 3)
        self._moving = np.array([not actor.parked for actor in self._actors], bool)
        self._parked_states = {actor.id: actor.state_at(0.0) for actor in self._actors if actor.parked}
        for column, actor in enumerate(self._actors):
            self._poses2d[:, column] = interpolated(self.times, actor.times, poses2d_of(actor.world_from_actor))
            if not actor.parked:
                self._present[:, column] = (self.times >= actor.present[0]) & (self.times <= actor.present[1])
        for column in np.flatnonzero(self._moving).tolist():
            self._carry_on(street, column, 1)
            self._carry_on(street, column, -1)
        self.tracks = {
            actor.id: Track(
                id=actor.id,
                kind=actor.kind,
                size=actor.size,
                times=self.times,
                poses2d=self._poses2d[:, column],
                present=self._present[:, column],
                recorded=actor,
            )
            for column, actor in enumerate(self._actors)
        }

    def state_at(self, name: str, time: float) -> ActorState | None:
        if name in self._parked_states:
            return self._parked_states[name]
        track = self.tracks[name]
        recorded = track.recorded
        if recorded is not None and recorded.times[0] <= time <= recorded.times[-1]:
            return replace(recorded.state_at(time), travelled=float(np.interp(time, self.times, track.travelled)))
        return track.state_at(time, self._ground) if track.present_at(time) else None

    def in_the_way(self, times: Array, poses2d: Array, size: Array | Size, *, headway: float = 0.0) -> set[str]:
        """Who touches a moving box, whose size may change. Those who move get `headway` metres before and behind."""
        sizes = self._sizes + headway * self._moving[:, None] * (2, 0, 0)
        columns = self._touching(self._rows(times), poses2d, np.asarray(size), sizes)[1]
        return {self._actors[column].id for column in np.unique(columns)}

    def popping(self, street: RecordedStreet, times: Array, ego: Array) -> set[str]:
        """Who would appear or vanish in front of an ego that is at these places at these times."""
        rows = self._rows(times)
        moments, columns = np.nonzero(np.diff(self._present[rows], axis=0))
        where = self._poses2d[rows[moments + self._present[rows[moments + 1], columns]], columns]
        return {self._actors[column].id for column in columns[street.in_sight(ego[moments], where)]}

    def _rows(self, times: Array) -> Array:
        return np.clip(np.rint(times / _STEP).astype(int), 0, len(self.times) - 1)

    def _touching(self, rows: Array, poses2d: Array, size: Array, sizes: Array) -> tuple[Array, Array]:
        """Each moment and column at which an actor overlaps a box."""
        size = np.broadcast_to(size, (len(rows), size.shape[-1]))
        reach = (size[:, :1] + size[:, 1:2] + sizes[:, 0] + sizes[:, 1]) / 2
        near = np.abs(self._poses2d[rows, :, 0] - poses2d[:, :1]) < reach
        moments, columns = np.nonzero(near & self._present[rows])
        hit = overlaps(poses2d[moments], size[moments], self._poses2d[rows[moments], columns], sizes[columns])
        return moments[hit], columns[hit]

    def _carry_on(self, street: RecordedStreet, column: int, direction: int) -> None:
        """Continue a track forwards or backwards in time, for as long as its way is clear."""
        actor = self._actors[column]
        end = actor.times[-1 if direction > 0 else 0]
        rows = np.flatnonzero(direction * (self.times - end) > 0)[::direction]
        if not len(rows):
            return
        poses2d, speed = _continued(street, actor, end, self.times[rows] - end)
        blocked = np.zeros(len(rows), bool)
        if speed:
            walled = street.clearance(poses2d, actor.size) < -0.15 * actor.size[1]
            blocked = walled & (np.abs(self.times[rows] - end) > 0.25)
        blocked = np.maximum.accumulate(blocked)
        moments, others = self._touching(rows[~blocked], poses2d[~blocked], 0.8 * self._sizes[column], self._sizes)
        count = min([np.count_nonzero(~blocked), *moments[others != column][:1]])
        self._poses2d[rows, column] = poses2d[np.minimum(np.arange(len(rows)), max(count - 1, 0))]
        # At walking pace one can simply stop there. Anyone faster leaves the scene instead.
        stays = actor.kind is Kind.PEDESTRIAN or speed < _WALKING
        self._present[rows if stays else rows[:count], column] = True
        if direction > 0 and not stays:
            self._present[-1, column] = False


def _continued(street: RecordedStreet, actor: RecordedActor, end: float, elapsed: Array) -> tuple[Array, float]:
    """An actor's places at times from one end of its track, and the speed that it keeps."""
    poses2d = poses2d_of(actor.world_from_actor)
    inner = float(np.clip(end - math.copysign(0.5, elapsed[0]), actor.times[0], actor.times[-1]))
    last, earlier = interpolated([end, inner], actor.times, poses2d)
    east, north = (last - earlier)[:2] / (end - inner) if inner != end else (0.0, 0.0)
    if (speed := math.hypot(east, north)) < _STILL:
        return np.tile(last, (len(elapsed), 1)), 0.0
    if actor.kind is Kind.PEDESTRIAN:
        return last + stacked(east * elapsed, north * elapsed, 0), speed
    return street.onward(last, (east * math.cos(last[2]) + north * math.sin(last[2])) * elapsed), speed
