"""The YAML file that says how to read a bag whose topics are ambiguous. docs/bags.md describes it."""

from pydantic import Field, PositiveFloat

from reindrive_scene.support.yaml_files import OneOrMore, YamlModel

IN_YAML = "in a YAML file: see docs/bags.md"


class CameraTopics(YamlModel):
    images: str
    info: str
    rectified: bool | None = None
    """By default, whether the images' topic has `rect` in its name."""


class Transform(YamlModel):
    parent: str
    child: str
    translation: tuple[float, float, float]
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    """x, y, z, w."""


class BagSettings(YamlModel):
    bags: OneOrMore[str] = Field(min_length=1)
    lidars: OneOrMore[str] = Field(default=[])
    cameras: dict[str, CameraTopics] = Field(default={})
    poses: str | None = None
    """A topic, `tf` or `lidar`."""
    ego_frame: str | None = None
    world_frame: str | None = None
    lidar_frame: str | None = None
    transforms: list[Transform] = Field(default=[])
    time_offsets: dict[str, float] = Field(default={})
    deskewed: bool = False
    ego_size: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (4.8, 1.9, 1.6)
    ego_center: tuple[float, float] = (1.4, 0.0)
    sees_own_body: bool = True
    terms: str = ""
