"""The sensors on the ego, as users describe them. docs/rigs.md gives the YAML form."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from reindrive.named_rigs import NAMED_RIGS
from reindrive_scene.camera import MOUNT_FROM_OPTICAL, Camera, read_image_size
from reindrive_scene.geometry import Pose, pose
from reindrive_scene.logs import Log
from reindrive_scene.optics import FISHEYES, PINHOLE, WIDEST, imperfect
from reindrive_scene.render.lidar import MAX_BEAMS, MAX_ELEVATION, Lidar
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.support.yaml_files import Version1, YamlModel, load_yaml

MAIN = "main"
"""Stands for any scene's first camera."""
MAX_CAMERAS = 32
_WIDEST_PINHOLE = 170
_NEW_CAMERA_SIZE = (832, 480)
_USUAL_SPREAD: dict[str, Any] = {"beams": 64, "upper_deg": 2.0, "lower_deg": -24.8}


_ImageSize = Annotated[tuple[int, int], BeforeValidator(read_image_size)]
_Metres = Annotated[float, Field(ge=-100, le=100)]
_Degrees = Annotated[float, Field(ge=-360, le=360)]
_Elevation = Annotated[float, Field(ge=-round(math.degrees(MAX_ELEVATION)), le=round(math.degrees(MAX_ELEVATION)))]


class Mount(YamlModel):
    """Metres from the ground under the ego's centre. Positive angles turn left, nose down, and right side down."""

    x: _Metres = 0.0
    y: _Metres = 0.0
    z: _Metres
    yaw_deg: _Degrees = 0.0
    pitch_deg: _Degrees = 0.0
    roll_deg: _Degrees = 0.0

    @property
    def ego_from_mount(self) -> Pose:
        yaw, pitch, roll = map(math.radians, (self.yaw_deg, self.pitch_deg, self.roll_deg))
        return pose(self.x, self.y, self.z, yaw=yaw, pitch=pitch, roll=roll)


class Intrinsics(YamlModel):
    """A calibration in OpenCV's terms."""

    size: _ImageSize
    """Of the images that it was made on."""
    fx: Annotated[float, Field(ge=1, le=1e6)]
    fy: Annotated[float, Field(ge=1, le=1e6)]
    cx: float
    cy: float
    distortion: Annotated[list[float], Field(max_length=5)] = Field(default=[0.0] * 5)
    """k1, k2, p1, p2 and k3, which may be left out; or the terms of a fisheye model."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        width, height = self.size
        if not (0 <= self.cx <= width and 0 <= self.cy <= height):
            raise ValueError(f"cx and cy are in pixels, and must lie within its size, {width}x{height}")
        return self


class RigCamera(YamlModel):
    """A new camera if it has a mount and a lens, and otherwise the recorded one of its name."""

    size: _ImageSize | None = None
    mount: Mount | None = None
    fov_deg: Annotated[float, Field(ge=1, le=round(math.degrees(WIDEST)))] | None = None
    """Horizontal. With a fisheye's intrinsics, that of its image circle."""
    intrinsics: Intrinsics | None = None
    model: str = PINHOLE
    readout_seconds: Annotated[float, Field(ge=-0.1, le=0.1)] = 0.0
    noise: Annotated[float, Field(ge=0, le=64)] = 0.0

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.model not in (models := [PINHOLE, *FISHEYES]):
            raise ValueError(f"there is no model called {self.model[:40]!r}. {suggestion(self.model, models)}")
        if (self.mount is None) != ((self.fov_deg or self.intrinsics) is None) or (
            self.model != PINHOLE and self.mount is None
        ):
            raise ValueError("a new camera needs both mount and fov_deg (or intrinsics), and a recorded one neither")
        if self.model == PINHOLE:
            self._check_pinhole()
        elif self.intrinsics:
            names, given = FISHEYES[self.model][1], self.intrinsics.distortion
            if len(given) != len(names) and not (any(given) if self.model == "polynomial" else not any(given)):
                raise ValueError(f"the distortion of the {self.model} model is {', '.join(names)}")
            try:
                self.new("fisheye", None)
            except InputError as error:
                raise ValueError(str(error)) from None
        elif self.model != "equidistant":
            raise ValueError(f"the {self.model} model needs intrinsics")
        return self

    def _check_pinhole(self) -> None:
        if self.fov_deg and self.intrinsics:
            raise ValueError("give either fov_deg or intrinsics")
        if self.fov_deg and self.fov_deg > _WIDEST_PINHOLE:
            raise ValueError(
                f"a pinhole's fov_deg is at most {_WIDEST_PINHOLE}. For a fisheye, add `model: equidistant`"
            )
        if not self.intrinsics:
            return
        if len(self.intrinsics.distortion) < 4:
            raise ValueError("a pinhole's distortion is k1, k2, p1, p2 and, if it has one, k3")
        camera = self.new("calibrated", None)
        across = max(camera.cx, camera.width - camera.cx) / camera.fx
        down = max(camera.cy, camera.height - camera.cy) / camera.fy
        (k1, k2, _, _, k3), fold = camera.distortion, camera.fold_limit
        if math.sqrt(fold) * (1 + fold * (k1 + fold * (k2 + fold * k3))) < math.hypot(across, down):
            raise ValueError("the distortion turns back before the image's corners. A fisheye needs its `model`")

    def new(self, name: str, size: tuple[int, int] | None) -> Camera:
        assert self.mount
        mount, fov = self.mount.ego_from_mount, math.radians(self.fov_deg or 0)
        if not self.intrinsics:
            width, height = size or _NEW_CAMERA_SIZE
            if self.model == PINHOLE:
                return Camera.pinhole(name, width, height, fov=fov, mount=mount)
            camera = replace(Camera.pinhole(name, width, height, fov=1, mount=mount), fx=width / fov, fy=width / fov)
            return imperfect(camera, model=self.model, terms=(0,) * 4)
        camera = Camera(
            name=name,
            width=self.intrinsics.size[0],
            height=self.intrinsics.size[1],
            **self.intrinsics.model_dump(include={"fx", "fy", "cx", "cy"}),
            ego_from_camera=mount @ MOUNT_FROM_OPTICAL,
        )
        terms = (*self.intrinsics.distortion, *[0.0] * 5)
        if self.model == PINHOLE:
            camera = replace(camera, distortion=terms[:5])
        else:
            terms = terms[: len(FISHEYES[self.model][1])]
            camera = imperfect(camera, model=self.model, terms=terms, image_circle=fov or WIDEST)
        return camera.resized(*size) if size else camera


class RigLidar(YamlModel):
    """The log's own LiDAR, unless it gives its beams."""

    mount: Mount | None = None
    beams: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Spread evenly from `upper_deg` to `lower_deg`."""
    upper_deg: _Elevation | None = None
    lower_deg: _Elevation | None = None
    elevations_deg: Annotated[list[_Elevation], Field(min_length=1, max_length=1024)] | None = None
    """Each beam's own, in place of an even spread."""
    columns: Annotated[int, Field(ge=1)] | None = None
    max_range: Annotated[float, Field(gt=0, le=1000)] | None = None
    range_noise: Annotated[float, Field(ge=0, le=1)] = 0.0
    drop_rate: Annotated[float, Field(ge=0, lt=1)] = 0.0
    learned_drops: bool = True
    sweep_seconds: Annotated[float, Field(ge=0, le=1)] = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.elevations_deg and self._spread:
            raise ValueError("give either elevations_deg, or beams with upper_deg and lower_deg")
        beams, upper, lower = (_USUAL_SPREAD | self._spread).values()
        if upper < lower:
            raise ValueError(f"upper_deg ({upper:g}) must not be below lower_deg ({lower:g})")
        if (len(self.elevations_deg or ()) or beams) * (self.columns or Lidar.columns) > MAX_BEAMS:
            raise ValueError(f"beams times columns may be at most {MAX_BEAMS}")
        return self

    @property
    def _spread(self) -> dict[str, Any]:
        return self.model_dump(include=set(_USUAL_SPREAD), exclude_none=True)

    def on(self, scene: Scene | Log) -> Lidar:
        if self.elevations_deg or self._spread:
            beams, upper, lower = (_USUAL_SPREAD | self._spread).values()
            lidar = Lidar(elevations=tuple(map(math.radians, self.elevations_deg or np.linspace(upper, lower, beams))))
        else:
            lidar = Lidar.of(scene) if isinstance(scene, Scene) else Lidar()
        given = self.model_dump(exclude={"mount", "elevations_deg", *_USUAL_SPREAD}, exclude_none=True)
        return replace(lidar, ego_from_lidar=self.mount.ego_from_mount if self.mount else lidar.ego_from_lidar, **given)


@dataclass(frozen=True, eq=False)
class Sensors:
    """A rig on one scene."""

    cameras: tuple[Camera, ...]
    lidar: Lidar | None = None


class Rig(YamlModel):
    version: Version1 = 1
    cameras: Annotated[dict[str, RigCamera], Field(min_length=1, max_length=MAX_CAMERAS)] | None = None
    """By default, those that the scene recorded."""
    size: _ImageSize | None = None
    """Of each camera that gives none."""
    lidar: RigLidar | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_named_rig(cls, given: Any) -> Any:
        """`like: NAME` takes that rig's keys, where the others do not replace them."""
        if not isinstance(given, dict) or "like" not in given:
            return given
        name = str(given["like"]).lower()
        if name not in NAMED_RIGS:
            raise ValueError(f"like: there is no rig {name[:40]!r}. {suggestion(name, NAMED_RIGS)}")
        return NAMED_RIGS[name] | {key: value for key, value in given.items() if key != "like" and value is not None}

    @field_validator("cameras", mode="before")
    @classmethod
    def _names_alone(cls, given: Any) -> Any:
        names = [given] if isinstance(given, str) else given
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            return {name: {} for name in names}
        return given

    @field_validator("lidar", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        switches: dict[str, Any] = {"true": {}, "yes": {}, "on": {}, "false": None, "no": None, "off": None}
        return switches.get(str(given).lower(), given)

    def with_lidar(self) -> Self:
        return self if self.lidar else self.model_copy(update={"lidar": RigLidar()})

    def without_distortion(self) -> Self:
        """For formats that can describe only an ideal pinhole."""
        cameras = dict(self.cameras or {})
        for name, entry in cameras.items():
            if entry.model != PINHOLE:
                raise InputError(f"the camera {name!r} is a fisheye, which only the formats coco and yolo can describe")
            if entry.intrinsics:
                ideal = entry.intrinsics.model_copy(update={"distortion": [0.0] * 5})
                cameras[name] = entry.model_copy(update={"intrinsics": ideal})
        return self.model_copy(update={"cameras": cameras or None})

    def on(self, scene: Scene | Log, *, main_only: bool = False) -> Sensors:
        """`main_only` makes a rig that names no camera mean the scene's first, not all of them."""
        recorded = scene.cameras[:1] if main_only else scene.cameras
        entries = self.cameras or {camera.name: RigCamera() for camera in recorded}
        cameras = tuple(self._camera(scene, name, entry) for name, entry in entries.items())
        if len({camera.name.casefold() for camera in cameras}) < len(cameras):
            raise InputError(f"two of the cameras {', '.join(entries)} have the same name on {scene.name}")
        return Sensors(cameras, self.lidar.on(scene) if self.lidar else None)

    def _camera(self, scene: Scene | Log, name: str, entry: RigCamera) -> Camera:
        size = entry.size or self.size
        if entry.mount:
            camera = entry.new(name, size)
        else:
            recorded = {camera.name: camera for camera in scene.cameras}
            recorded.setdefault(MAIN, scene.cameras[0])
            if name not in recorded:
                raise InputError(f"{scene.name} has no camera {name!r}. {suggestion(name, recorded)}")
            camera = recorded[name].resized(*size) if size else recorded[name]
        flaws = entry.model_dump(include={"readout_seconds", "noise"}, exclude_defaults=True)
        return imperfect(camera, **flaws) if flaws else camera


def load_rig(source: str | os.PathLike[str], *, folder: Path = Path()) -> Rig:
    """One of the `NAMED_RIGS`, or a file, whose path starts from `folder`. A file of the same name comes first."""
    name, path = os.fspath(source), folder / os.path.expanduser(source)
    if name.lower() in NAMED_RIGS and not path.is_file():
        return Rig.model_validate({"like": name})
    if name.isalnum() and not path.exists():
        raise InputError(f"{name}: is no rig's file and no rig's name. {suggestion(name, NAMED_RIGS)}")
    return load_yaml(path, Rig)


def choose_sensors(
    scene: Scene | Log,
    *,
    cameras: str | Sequence[str] | None = None,
    size: str | tuple[int, int] | None = None,
    rig: Rig | str | os.PathLike[str] | None = None,
    lidar: bool = False,
    main_only: bool = False,
) -> Sensors:
    """The sensors that `--cameras`, `--size`, `--rig` and `--lidar` ask for.

    `cameras` pick from the rig's cameras if it lists any, and else from the scene's. `size` replaces every camera's: a
    recorded camera is cropped about its centre to that shape. `lidar` adds the log's LiDAR if the rig has none.
    """
    source = "" if rig is None or isinstance(rig, Rig) else f"{rig}: "
    chosen = Rig() if rig is None else rig if isinstance(rig, Rig) else load_rig(rig)
    entries = chosen.cameras
    if cameras is not None:
        names = [cameras] if isinstance(cameras, str) else cameras
        if not names:
            raise InputError("--cameras names no camera")
        for name in names:
            if entries and name not in entries:
                raise InputError(f"{source}the rig has no camera {name!r}. {suggestion(name, entries)}")
        entries = {name: entries[name] if entries else RigCamera() for name in names}
    try:
        wanted = None if size is None else read_image_size(size)
    except ValueError as error:
        raise InputError(f"--size: {error}") from None
    if wanted and entries:
        entries = {name: entry.model_copy(update={"size": wanted}) for name, entry in entries.items()}
    chosen = chosen.model_copy(update={"cameras": entries, "size": wanted or chosen.size})
    try:
        return (chosen.with_lidar() if lidar else chosen).on(scene, main_only=main_only)
    except InputError as error:
        raise InputError(f"{source}{error}") from None
