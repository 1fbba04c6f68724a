"""The arguments of requests, checked and turned into the simulator's own types."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, InstanceOf, ValidationError

from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel, Conditions
from reindrive_scene.geometry import Array, Pose, check_poses
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.state import ActorState, Kind, Lights, Weather, WorldState
from reindrive_scene.support.errors import InputError, complaint, suggestion

MAX_ACTORS = 5000
MAX_COORDINATE = 1e7
MAX_SIZE = 100.0
MAX_MOUNT = 1000.0

Buffer = InstanceOf[np.ndarray]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Number = Annotated[float, Field(ge=-1e12, le=1e12)]
Row = tuple[Number, Number, Number, Number]
Matrix = Annotated[tuple[Row, Row, Row, Row], AfterValidator(np.array)]
Side = Annotated[float, Field(gt=0, le=MAX_SIZE)]
Output = Literal["rgb", "bgra", "depth", "classes", "instances"]
Outputs = Annotated[frozenset[Output], Field(min_length=1)]

_LAYOUTS = {
    Channel.PSEUDO: ("uint8", (3,)),
    Channel.DEPTH: ("float32", ()),
    Channel.INSTANCES: ("uint16", ()),
    Channel.CLASSES: ("uint8", ()),
    Channel.REPROJECTED: ("uint8", (3,)),
    Channel.UNKNOWN: ("bool", ()),
    Channel.EDITED: ("bool", ()),
    Channel.REFERENCE: ("uint8", (3,)),
}


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


def _check_poses(poses: Array, names: Sequence[str], limit: float) -> None:
    check_poses(poses, names)
    for index in np.flatnonzero((np.abs(poses[:, :3, 3]) > limit).any(axis=1)).tolist():
        raise InputError(f"{names[index]}: is over {limit:g} m from its origin")


def _mount(rows: object, name: str) -> Pose:
    pose = np.array(rows, np.float64)
    _check_poses(pose[None], [name], MAX_MOUNT)
    return pose


class CameraMessage(Message):
    name: Name
    width: int
    height: int
    fx: Number
    fy: Number
    cx: Number
    cy: Number
    ego_from_camera: Matrix
    distortion: tuple[Number, ...] = (0.0,) * 5

    def camera(self) -> Camera:
        mount = _mount(self.ego_from_camera, f"camera {self.name!r}, ego_from_camera")
        return Camera(
            **self.model_dump(include=set(CameraMessage.model_fields) - {"ego_from_camera"}), ego_from_camera=mount
        )


class CalibratedSensor(CameraMessage):
    type: Literal["camera"]
    outputs: Outputs = frozenset({"rgb"})
    allow_unseen: bool = False


class PinholeSensor(Message):
    type: Literal["pinhole"]
    name: Name
    width: int
    height: int
    fov: Number
    mount: Matrix
    outputs: Outputs = frozenset({"rgb"})
    allow_unseen: bool = False

    def camera(self) -> Camera:
        mount = _mount(self.mount, f"camera {self.name!r}, mount")
        return Camera.pinhole(self.name, self.width, self.height, fov=self.fov, mount=mount)


class LidarSensor(Message):
    type: Literal["lidar"]
    name: Name
    elevations: Annotated[tuple[Number, ...], Field(max_length=1024)]
    columns: int
    max_range: Number
    mount: Matrix
    learned_drops: bool = True

    def lidar(self) -> Lidar:
        mount = _mount(self.mount, f"LiDAR {self.name!r}, mount")
        return Lidar(**self.model_dump(exclude={"type", "mount"}), ego_from_lidar=mount)


class RaySensor(Message):
    """Each `render` brings its rays."""

    type: Literal["rays"]
    name: Name
    mount: Matrix

    def ego_from_sensor(self) -> Pose:
        return _mount(self.mount, f"sensor {self.name!r}, mount")


SensorMessage = Annotated[CalibratedSensor | PinholeSensor | LidarSensor | RaySensor, Field(discriminator="type")]


class ConditionsMessage(Message):
    camera: CameraMessage
    time: Number
    actor_ids: tuple[str, ...] = ()
    channels: dict[Channel, Buffer | None]

    def conditions(self, needed: frozenset[Channel]) -> Conditions:
        camera = self.camera.camera()
        for channel in sorted(needed):
            dtype, depth = _LAYOUTS[channel]
            image = self.channels.get(channel)
            shape = (camera.height, camera.width, *depth)
            if image is None or image.dtype != dtype or image.shape != shape:
                got = "nothing" if image is None else f"{image.dtype} {image.shape}"
                raise InputError(f"the generator needs the channel {channel.value!r} as {dtype} {shape}, got {got}")
        images = {channel.value: self.channels[channel] for channel in needed}
        return Conditions(camera=camera, time=self.time, actor_ids=self.actor_ids, observed_share=None, **images)


class StateMessage(Message):
    """Actors are columns, which keeps a crowded street's message small."""

    time: Number
    world_from_ego: Matrix
    ego_speed: Number = 0.0
    visibility: Number | None = None
    rain: Number = 0.0
    ids: Annotated[list[Name], Field(max_length=MAX_ACTORS)] = []
    kinds: list[Kind] = []
    world_from_actors: Buffer = np.zeros((0, 4, 4))
    sizes: Buffer = np.zeros((0, 3))
    speeds: list[Number] = []
    travelled: list[Number] = []
    lights: list[Annotated[int, Field(ge=0, le=sum(Lights))]] | None = None

    def state(self) -> WorldState:
        count = len(self.ids)
        if len(set(self.ids)) != count:
            raise InputError("two actors have the same id")
        for name, shape in (("world_from_actors", (count, 4, 4)), ("sizes", (count, 3))):
            if getattr(self, name).shape != shape:
                raise InputError(f"{name}: expected shape {shape}, got {getattr(self, name).shape}")
        lights = [0] * count if self.lights is None else self.lights
        if not len(self.kinds) == len(self.speeds) == len(self.travelled) == len(lights) == count:
            raise InputError(
                f"kinds, speeds, travelled and lights must each have one entry for each of the {count} ids"
            )
        poses = np.concatenate([self.world_from_actors, [self.world_from_ego]], dtype=np.float64)
        sizes = self.sizes.astype(np.float64)
        _check_poses(poses, [*(f"the pose of actor {id!r}" for id in self.ids), "world_from_ego"], MAX_COORDINATE)
        for id, size in zip(self.ids, sizes.tolist(), strict=True):
            if not all(0 < side <= MAX_SIZE for side in size):
                raise InputError(f"actor {id!r}: each side must be 0 to {MAX_SIZE:g} m, got {size}")
        rows = zip(self.ids, self.kinds, poses[:-1], sizes.tolist(), self.speeds, self.travelled, lights, strict=True)
        return WorldState(
            time=self.time,
            world_from_ego=poses[-1],
            ego_speed=self.ego_speed,
            weather=Weather(visibility=self.visibility, rain=self.rain),
            actors=tuple(
                ActorState(
                    id=id,
                    kind=kind,
                    world_from_actor=pose,
                    size=tuple(size),
                    speed=speed,
                    travelled=travelled,
                    lights=Lights(lit),
                )
                for id, kind, pose, size, speed, travelled, lit in rows
            ),
        )


def explain(error: ValidationError) -> str:
    """One problem. A misspelt field comes first, since it also makes the right one missing."""
    problem = min(error.errors(include_input=False), key=lambda each: each["type"] != "extra_forbidden")
    path = [str(step) for step in problem["loc"]]
    if problem["type"] != "extra_forbidden":
        return complaint(problem)
    messages = (CalibratedSensor, PinholeSensor, LidarSensor, ConditionsMessage, StateMessage)
    fields = dict.fromkeys(name for message in messages for name in message.model_fields if name != path[-1])
    return f"{'.'.join(path)}: there is no such field here. {suggestion(path[-1], fields)}"
