"""One actor's planned motion, whichever kind of scenario it comes from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from reindrive_scenarios.road.curve import ground_distances, stacked
from reindrive_scenarios.road.vehicle_signals import lights_of_motion, steering_angle, switched
from reindrive_scene.geometry import Array, Pose, Size, box_corners, invert, pose
from reindrive_scene.ground import Ground
from reindrive_scene.state import ActorState, Kind, Lights, Rgb
from reindrive_scene.tracks import RecordedActor

STEP = 0.05
"""Seconds between the samples of a plan."""
_SMOOTHING = 0.25


def poses2d_of(poses: Array) -> Array:
    """x, y and yaw of one pose, or of a run of them with yaw unwrapped."""
    yaw = np.arctan2(poses[..., 1, 0], poses[..., 0, 0])
    return stacked(poses[..., 0, 3], poses[..., 1, 3], np.unwrap(yaw) if yaw.ndim else yaw)


def interpolated(time: ArrayLike, times: Array, rows: Array) -> Array:
    return stacked(*(np.interp(np.asarray(time), times, column) for column in rows.T))


def driven(speeds: Array, interval: float) -> Array:
    """Metres covered at each of these evenly sampled speeds."""
    return np.concatenate([[0], np.cumsum(speeds[1:] + speeds[:-1]) * interval / 2])


@dataclass(frozen=True, eq=False, kw_only=True)
class Track:
    id: str
    kind: Kind
    size: Size
    times: Array
    poses2d: Array
    """(T, 3): the box centre's x and y, and the yaw, unwrapped."""
    present: Array
    tilts: Array | None = None
    """(T, 3): metres above the ground, and pitch and roll on top of the ground's."""
    switches: Array | None = None
    """(T, 2): the `Lights` that the scenario governs, and those of them that are lit. Without it, none ever is."""
    looks_like: str | None = None
    colour: Rgb | None = None
    seed: int | None = None
    class_name: str | None = None
    recorded: RecordedActor | None = None
    """The actor whose box this moves. Boxes are labelled a little off the ground, and that is kept."""

    @cached_property
    def velocities(self) -> Array:
        """(T, 2), over the step that follows each sample."""
        steps = np.diff(self.poses2d[:, :2], axis=0) / np.diff(self.times)[:, None]
        steps[~(self.present[1:] & self.present[:-1])] = 0
        return np.vstack([steps, steps[-1:]])

    @cached_property
    def speeds(self) -> Array:
        """Along the heading, so negative when reversing."""
        return self.velocities[:, 0] * np.cos(self.poses2d[:, 2]) + self.velocities[:, 1] * np.sin(self.poses2d[:, 2])

    @cached_property
    def travelled(self) -> Array:
        return ground_distances(self.poses2d)

    @cached_property
    def steering(self) -> Array:
        return steering_angle(self.size[0], self.speeds, self._lately(self.poses2d[:, 2]))

    @cached_property
    def lights(self) -> list[Lights]:
        if self.switches is None or not self.kind.has_lights:
            return [Lights.NONE] * len(self.times)
        # A car that spins or slides does not slow down by turning away from its course.
        speeds = np.hypot(*self.velocities.T)
        speeds = np.where(self.speeds < -0.95 * speeds, -speeds, speeds)
        automatic, lights = Lights.NONE, []
        for speed, gain, told in zip(
            speeds.tolist(), self._lately(np.abs(speeds)).tolist(), self.switches, strict=True
        ):
            automatic = lights_of_motion(speed, -gain, automatic)
            lights.append(switched(automatic, *told))
        return lights

    def _lately(self, values: Array) -> Array:
        """Their rate of change over the last moments, so that no signal foretells anything."""
        return (values - np.interp(self.times - _SMOOTHING, self.times, values)) / _SMOOTHING

    def part(self, rows: slice) -> "Track":
        tilts, switches = (None if each is None else each[rows] for each in (self.tilts, self.switches))
        times, poses2d, present = self.times[rows], self.poses2d[rows], self.present[rows]
        return replace(self, times=times, poses2d=poses2d, present=present, tilts=tilts, switches=switches)

    def pose2d_at(self, time: ArrayLike) -> Array:
        return interpolated(time, self.times, self.poses2d)

    def tilts_at(self, time: ArrayLike) -> Array:
        return np.zeros((*np.shape(time), 3)) if self.tilts is None else interpolated(time, self.times, self.tilts)

    def speed_at(self, time: float) -> float:
        return float(np.interp(time, self.times, self.speeds))

    def present_at(self, time: ArrayLike) -> Array:
        return np.asarray(np.interp(np.asarray(time), self.times, self.present) > 0.999)

    def state_at(self, time: float, ground: Ground) -> ActorState:
        world_from_actor = standing(ground, self.pose2d_at(time), self.size, self.tilts_at(time))
        if self.recorded is not None:
            labelled = self.recorded.pose_at(float(np.clip(time, self.recorded.times[0], self.recorded.times[-1])))
            world_from_actor = world_from_actor @ invert(standing(ground, poses2d_of(labelled), self.size)) @ labelled
        return ActorState(
            id=self.id,
            kind=self.kind,
            world_from_actor=world_from_actor,
            size=self.size,
            speed=self.speed_at(time),
            travelled=float(np.interp(time, self.times, self.travelled)),
            steering=float(np.interp(time, self.times, self.steering)),
            lights=self.lights[max(int(self.times.searchsorted(time + 1e-6)) - 1, 0)],
            looks_like=self.looks_like,
            colour=self.colour,
            seed=self.seed,
            class_name=self.class_name,
        )


def standing(ground: Ground, pose2d: Array, size: Size, tilt: Array | None = None) -> Pose:
    """A box on the ground. A tilted one turns about its centre and rests on its lowest corner."""
    x, y, yaw = map(float, pose2d)
    upright = ground.pose_on(x, y, yaw, size)
    if tilt is None or not tilt.any():
        return upright
    turned = pose(pitch=tilt[1], roll=tilt[2]) @ pose(z=-size[2] / 2)
    return upright @ pose(z=tilt[0] - box_corners(turned, size)[:, 2].min()) @ turned
