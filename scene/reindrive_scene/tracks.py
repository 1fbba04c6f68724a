"""An actor as the log recorded it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from reindrive_scene.geometry import Array, Pose, Size, blend_poses, distances_along, pose_at
from reindrive_scene.state import ActorState, Kind

DEFORMABLE_REACH = 2
"""A pedestrian or cyclist is made of this many frames either side of the one shown (paper, 3.1.1)."""
ACTOR_POINT = np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 3), ("coloured", "?"), ("frame", "<i4")])


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedActor:
    """A track, and the LiDAR points gathered along it."""

    id: str
    number: int
    """Its place among the scene's actors, from 1."""
    kind: Kind
    size: Size
    parked: bool
    """It never moved, so it has one pose, and stands there before and after its labels too, if that place is free."""
    found: bool = False
    """Nobody labelled it: the build found it in the scans, so its kind, size and poses are estimates."""
    present: tuple[float, float]
    """The first and last time at which the recording holds it."""
    frames: Array
    """The frames that have its box; `times` and `world_from_actor` go with them."""
    times: Array
    world_from_actor: Array
    points: Array = field(default_factory=lambda: np.zeros(0, ACTOR_POINT))
    """`ACTOR_POINT`s in the actor's own frame, sorted by frame."""
    _recent: dict[float, Pose] = field(default_factory=dict, init=False, repr=False)

    def pose_at(self, time: float) -> Pose:
        """Cameras fire a little before and after the boxes' instant, so the track goes on just past its ends."""
        if self.parked or len(self.times) == 1:
            return np.array(self.world_from_actor[0])
        # One frame asks for the same few times over and over.
        if (found := self._recent.get(time)) is None:
            if len(self._recent) > 16:
                self._recent.clear()
            found = self._recent[time] = self._interpolated(time)
        return found.copy()

    def _interpolated(self, time: float) -> Pose:
        if self.times[0] <= time <= self.times[-1]:
            return pose_at(self.times, self.world_from_actor, time)
        end, inner = (0, 1) if time < self.times[0] else (-1, -2)
        share = min((time - self.times[inner]) / (self.times[end] - self.times[inner]), 2.0)
        return blend_poses(self.world_from_actor[inner], self.world_from_actor[end], share)

    def state_at(self, time: float) -> ActorState:
        travelled, speed = (0.0, 0.0) if self.parked else (float(np.interp(time, self.times, x)) for x in self._motion)
        return ActorState(
            id=self.id,
            kind=self.kind,
            world_from_actor=self.pose_at(time),
            size=self.size,
            speed=speed,
            travelled=travelled,
        )

    def points_at(self, time: float) -> Array:
        """All the points of a rigid actor, or those of the nearest frames for one that changes shape."""
        if not self.kind.is_deformable:
            return self.points
        frame = self.frames[np.argmin(np.abs(self.times - time))]
        start, stop = np.searchsorted(self.points["frame"], [frame - DEFORMABLE_REACH, frame + DEFORMABLE_REACH + 1])
        return self.points[start:stop]

    @cached_property
    def _motion(self) -> tuple[Array, Array]:
        return distances_and_speeds(self.times, self.world_from_actor)


def distances_and_speeds(times: Array, poses: Array) -> tuple[Array, Array]:
    """Metres travelled up to each pose of a track, and the speed along its x axis there."""
    if len(times) < 2:
        return np.zeros(1), np.zeros(1)
    velocities = np.gradient(poses[:, :3, 3], times, axis=0)
    return distances_along(poses[:, :3, 3]), np.sum(velocities * poses[:, :3, 0], axis=1)
