"""One ego's cameras, LiDARs and rays: world state in, frames out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from reindrive.bounds import viewpoint_of
from reindrive.server.messages import LidarSensor, Output, RaySensor, SensorMessage
from reindrive.server.scenes import ServedScene
from reindrive_bridge import wire
from reindrive_bridge.wire import Fields
from reindrive_generator.frames import LiveCamera
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel
from reindrive_scene.geometry import Array, Pose, Size
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.render.masks import MASKS, needed_for
from reindrive_scene.render.rays import trace
from reindrive_scene.state import WorldState
from reindrive_scene.support.errors import InputError, suggestion

MAX_SENSORS = 32
BURIED = 2.0
"""Scenarios keep waiting actors underground. One whose top is this far down is not drawn."""
_BYTES_PER_PIXEL = {"rgb": 3, "bgra": 4, "depth": 4, "classes": 1, "instances": 2}
_BYTES_PER_RAY = 21
_COLOUR = frozenset({"rgb", "bgra"})


@dataclass
class _SensorViewpoint:
    """Cameras with the same lens and mount, which one rendering serves."""

    camera: Camera
    outputs: dict[str, frozenset[Output]] = field(default_factory=dict)
    live: LiveCamera | None = None

    @property
    def channels(self) -> set[Channel]:
        return {Channel(output) for outputs in self.outputs.values() for output in outputs - _COLOUR}


class ServerSensors:
    def __init__(self, served: ServedScene, sensors: Sequence[SensorMessage], ego_size: Size, seed: int) -> None:
        self._served = served
        self._simulator = served.simulator
        self._seed = seed
        self._names = [sensor.name for sensor in sensors]
        if len(set(self._names)) < len(self._names):
            raise InputError(f"two sensors have the same name, among {', '.join(self._names)}")
        self._viewpoints: dict[object, _SensorViewpoint] = {}
        self._lidars: list[Lidar] = []
        self._ray_mounts: dict[str, Pose] = {}
        cameras: list[Camera] = []
        allowed = []
        size = 0
        for sensor in sensors:
            if isinstance(sensor, LidarSensor):
                self._lidars.append(sensor.lidar())
                size += len(sensor.elevations) * sensor.columns * _BYTES_PER_RAY
            elif isinstance(sensor, RaySensor):
                self._ray_mounts[sensor.name] = sensor.ego_from_sensor()
            else:
                camera = sensor.camera()
                cameras.append(camera)
                if sensor.allow_unseen:
                    allowed.append(camera.name)
                viewpoint = self._viewpoints.setdefault(viewpoint_of(camera), _SensorViewpoint(camera))
                viewpoint.outputs[sensor.name] = sensor.outputs
                size += camera.width * camera.height * sum(_BYTES_PER_PIXEL[output] for output in sensor.outputs)
        if size > wire.MAX_MESSAGE - wire.MAX_BODY:
            raise InputError(
                f"these sensors make {size >> 20} MiB a tick, and a message holds {wire.MAX_MESSAGE >> 20}"
            )
        self._bounds = self._simulator.bounds(ego_size)
        self._watch = self._simulator.watch(cameras, allow_unseen=allowed)
        if refusal := self._watch.refusal:
            remedy = f"To use them all the same, allow these as unseen: {','.join(self._watch.refused)}"
            raise InputError(f"{self._with_recorded_cameras(refusal)}. {remedy}")
        self._has_looked = False

    def take_streams_from(self, earlier: "ServerSensors") -> None:
        if (earlier._served, earlier._seed) == (self._served, self._seed):
            self._has_looked = earlier._has_looked and self._viewpoints.keys() <= earlier._viewpoints.keys()
            for key, viewpoint in self._viewpoints.items():
                if (same := earlier._viewpoints.get(key)) and same.channels >= viewpoint.channels:
                    viewpoint.live = same.live
                    same.live = None

    def render(self, state: WorldState, names: Sequence[str] | None, rays: Mapping[str, Array]) -> Fields:
        wanted = set(self._names if names is None else names)
        for name in wanted.difference(self._names):
            raise InputError(f"no sensor is named {name!r}. {suggestion(name, self._names)}")
        if rays.keys() != (casting := wanted & self._ray_mounts.keys()):
            raise InputError(f"rays: expected directions for {sorted(casting)}, got them for {sorted(rays)}")
        state, numbers = self._without_buried(state)
        seen: dict[str, Fields] = {}
        shares: dict[Camera, float] = {}
        for viewpoint in self._viewpoints.values():
            if due := {name: outputs for name, outputs in viewpoint.outputs.items() if name in wanted}:
                images, shares[viewpoint.camera] = self._look(viewpoint, state, frozenset().union(*due.values()))
                for name, outputs in due.items():
                    seen[name] = {"observed": shares[viewpoint.camera], **{key: images[key] for key in outputs}}
        outside = self._outside(state, shares)
        for lidar in self._lidars:
            if lidar.name in wanted:
                scan = self._simulator.renderer.lidar(lidar, state)
                seen[lidar.name] = {key: value for key, value in vars(scan).items() if value is not None}
        renderer = self._simulator.renderer
        for name, directions in rays.items():
            hits = trace(renderer.scene, renderer.actor_renderer, state, self._ray_mounts[name], directions)
            seen[name] = dict(vars(hits))
        for fields in seen.values():
            if numbers is not None and "instances" in fields:
                fields["instances"] = numbers[fields["instances"]]
        return {"time": state.time, "sensors": seen, "outside": outside}

    def close(self) -> None:
        for viewpoint in self._viewpoints.values():
            if viewpoint.live:
                viewpoint.live.close()

    def _outside(self, state: WorldState, shares: dict[Camera, float]) -> str | None:
        """Why the ego has left the scene, if it has. Cameras that see too little from the start are refused."""
        is_first_look = not self._has_looked
        departure = self._bounds.departure(state.world_from_ego)
        if departure is None and shares:
            departure = self._watch.departure(state, shares)
            if departure and is_first_look:
                raise InputError(self._with_recorded_cameras(departure.reason))
        self._has_looked |= bool(shares)
        return departure.reason if departure else None

    def _with_recorded_cameras(self, reason: str) -> str:
        recorded = ", ".join(camera.name for camera in self._served.scene.cameras)
        return f"{reason}. The cameras of {self._served.name} are {recorded}"

    def _look(self, viewpoint: _SensorViewpoint, state: WorldState, outputs: frozenset[Output]) -> tuple[Fields, float]:
        camera = viewpoint.camera
        images: Fields = {}
        channels = {Channel(output) for output in outputs - _COLOUR}
        if outputs & _COLOUR:
            if viewpoint.live is None:
                viewpoint.live = self._simulator.live_camera(camera, channels=viewpoint.channels, seed=self._seed)
            frame = viewpoint.live.step(state)
            conditions = frame.conditions
            for output in outputs & _COLOUR:
                # Our own copy, which a generator cannot reuse. Being read-only, it is not copied again to be sent.
                images[output] = frame.rgb.copy() if output == "rgb" else _bgra(frame.rgb)
                images[output].flags.writeable = False
        else:
            renderer = self._simulator.renderer
            conditions = renderer.conditions(camera, state, needed_for(channels) | {Channel.UNKNOWN, Channel.EDITED})
            conditions = renderer.tightened(conditions, state) if channels & MASKS else conditions
        return images | {channel.value: getattr(conditions, channel) for channel in channels}, conditions.observed

    def _without_buried(self, state: WorldState) -> tuple[WorldState, Array | None]:
        """The state to draw and, if actors were left out, the caller's instance value for each of ours."""
        level = state.world_from_ego[2, 3] - BURIED
        if all(actor.world_from_actor[2, 3] > level for actor in state.actors):
            return state, None
        origins = np.array([actor.world_from_actor[:3, 3] for actor in state.actors])
        tops = origins[:, 2] + [max(actor.size) for actor in state.actors]
        shown = np.flatnonzero(tops > self._served.scene.ground.height(origins[:, :2]) - BURIED)
        return replace(state, actors=tuple(state.actors[i] for i in shown)), np.append(0, shown + 1).astype(np.uint16)


def _bgra(rgb: Array) -> Array:
    # As one row, which OpenCV does not share out: its threads would spin for longer than the work takes.
    return cv2.cvtColor(rgb.reshape(1, -1, 3), cv2.COLOR_RGB2BGRA).reshape(*rgb.shape[:2], 4)
