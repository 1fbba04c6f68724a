"""A recorded drive, rebuilt so that it can be seen from anywhere."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.cloud import Cloud
from reindrive_scene.gaussians import Gaussians
from reindrive_scene.geometry import Array, Pose, Size, pose_at
from reindrive_scene.ground import Ground
from reindrive_scene.logs.log import MapFeature
from reindrive_scene.recorded_lidar import RecordedLidar
from reindrive_scene.state import ActorState, WorldState
from reindrive_scene.storage import read_scene
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.tracks import RecordedActor, distances_and_speeds
from reindrive_scene.views import View

UNEDITED = 0.02
"""Metres or radians by which an actor may differ from its recording and still be shown by it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene:
    """What was recorded. Its large arrays are memory-mapped from its folder."""

    folder: Path
    name: str
    terms: str
    """Credit and licence of the log's data."""
    cameras: tuple[Camera, ...]
    """The first is the main one."""
    ego_size: Size
    world_from_log: Pose
    """Takes the log's world coordinates to the scene's. It is exact at the first frame; later poses are refined."""
    frame_numbers: Array
    times: Array
    """Seconds from the first frame, at the main camera's exposures."""
    world_from_ego: Array
    actors: Mapping[str, RecordedActor]
    ground: Ground
    cloud: Cloud
    views: Sequence[View]
    map_features: Sequence[MapFeature]
    gaussians: Gaussians | None = None
    """The fitted model. A scene of format 1 has none."""
    lidar: RecordedLidar | None = None
    """A scene that was built in format 1 or 2 has none."""

    @staticmethod
    def open(folder: str | os.PathLike[str]) -> "Scene":
        return Scene(**read_scene(Path(folder)))

    @property
    def duration(self) -> float:
        return float(self.times[-1])

    @property
    def length(self) -> float:
        """Metres that the ego drove."""
        return float(self._ego_motion[0][-1])

    def camera(self, name: str) -> Camera:
        for camera in self.cameras:
            if camera.name == name:
                return camera
        known = suggestion(name, (camera.name for camera in self.cameras))
        raise InputError(f"{self.name} has no camera {name!r}. {known}")

    def held(self, time: float) -> float:
        """The nearest time within the recording."""
        return min(max(time, 0.0), self.duration)

    def is_unedited(self, actor: ActorState, time: float) -> bool:
        """Whether this is a recorded actor with the looks, size and pose that it had at that time."""
        recorded = self.actors.get(actor.id)
        return (
            recorded is not None
            and actor.looks_like in (None, actor.id)
            and actor.colour is None
            and not actor.lights
            and all(abs(now - then) < UNEDITED for now, then in zip(actor.size, recorded.size, strict=True))
            and bool(np.abs(actor.world_from_actor - recorded.pose_at(self.held(time))).max() < UNEDITED)
        )

    def state_at(self, time: float) -> WorldState:
        """The recording at a time. Outside it, the nearest end is held."""
        held = self.held(time)
        actors = (actor for actor in self.actors.values() if actor.present[0] <= held <= actor.present[1])
        return WorldState(
            time=time,
            world_from_ego=pose_at(self.times, self.world_from_ego, held),
            actors=tuple(actor.state_at(held) for actor in actors),
            ego_speed=self.ego_speed_at(held),
        )

    def ego_speed_at(self, time: float) -> float:
        return float(np.interp(time, self.times, self._ego_motion[1]))

    @cached_property
    def _ego_motion(self) -> tuple[Array, Array]:
        return distances_and_speeds(self.times, self.world_from_ego)
