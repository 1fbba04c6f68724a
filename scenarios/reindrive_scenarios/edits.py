"""Changes to a recorded drive, by actor id, written in YAML or in Python. docs/edits.md describes them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from reindrive_scenarios.edit_parameters import with_parameters
from reindrive_scenarios.scenario import ParameterValue
from reindrive_scene.assets.model_files import is_model_file
from reindrive_scene.assets.shapes import SHAPES
from reindrive_scene.assets.variety import COLOURS
from reindrive_scene.state import MAX_RAIN, MAX_VISIBILITY, MIN_VISIBILITY, Kind, Weather, checked_class_name
from reindrive_scene.support.errors import suggestion
from reindrive_scene.support.yaml_files import OneOrMore, Version1, YamlModel, read_yaml, validated

_Item = TypeVar("_Item")
_OneOrMore = Annotated[OneOrMore[_Item], Field(max_length=2000)]
_Metres = Annotated[float, Field(ge=-10_000, le=10_000)]
_Seconds = Annotated[float, Field(ge=0, le=100_000)]
_Speed = Annotated[float, Field(ge=-100, le=100)]
_Degrees = Annotated[float, Field(ge=-36_000, le=36_000)]
_Side = Annotated[float, Field(ge=0.05, le=40)]
_Byte = Annotated[int, Field(ge=0, le=255)]
_Id = Annotated[str, Field(min_length=1)]


def _lower(given: object) -> object:
    return given.lower() if isinstance(given, str) else given


def _known_kind(given: object) -> object:
    if isinstance(given, str) and (given := given.lower()) not in list(Kind):
        raise ValueError(f"unknown kind {given!r}. {suggestion(given, dict.fromkeys([*map(str, Kind), *SHAPES]))}")
    return given


def _colour(given: object) -> object:
    if not isinstance(given, str):
        return given
    name = given.strip().lower().replace("gray", "grey")
    if re.fullmatch("#[0-9a-f]{6}", name):
        return tuple(bytes.fromhex(name[1:]))
    if name not in COLOURS:
        raise ValueError(f'give a name, [R, G, B] or "#rrggbb" in quotes, not {given!r}. {suggestion(name, COLOURS)}')
    return COLOURS[name]


class Change(YamlModel):
    """Begins at `start` on the scene's clock and takes `duration` seconds. By default it holds throughout."""

    start: _Seconds = 0.0
    duration: _Seconds = 0.0


class Move(Change):
    """`ahead` is along the actor's own path, and `left` is across it."""

    ahead: _Metres = 0.0
    left: _Metres = 0.0
    up: _Metres = 0.0


class Rotate(Change):
    """About the box's centre. Positive is to the left, nose down, and right side down."""

    yaw_deg: _Degrees = 0.0
    pitch_deg: _Degrees = 0.0
    roll_deg: _Degrees = 0.0


class SpeedChange(Change):
    to: _Speed


class LightEdit(YamlModel):
    """Lamps that are on from `start`, for `duration` seconds or to the end. Indicators flash."""

    name: Annotated[Literal["brake", "left", "right", "hazard", "head", "reverse"], BeforeValidator(_lower)]
    start: _Seconds = 0.0
    duration: _Seconds | None = None


def _light(given: object) -> object:
    return {"name": given} if isinstance(given, str) else given


class Place(YamlModel):
    """Metres along the recorded drive from its start, metres to its left, and the turn from its direction."""

    along: _Metres
    left: _Metres = 0.0
    yaw_deg: _Degrees = 0.0


class Waypoint(YamlModel):
    time: _Seconds
    along: _Metres
    left: _Metres = 0.0
    yaw_deg: _Degrees | None = None
    """By default the actor faces the way it goes."""


class EgoEdit(YamlModel):
    speed: _Speed | None = None
    speed_factor: Annotated[float, Field(ge=0, le=20)] = 1.0
    speed_change: _OneOrMore[SpeedChange] = Field(default_factory=list)
    move: _OneOrMore[Move] = Field(default_factory=list)

    @property
    def changes_speed(self) -> bool:
        return self.speed is not None or self.speed_factor != 1 or bool(self.speed_change)


class ActorEdit(EgoEdit):
    remove: bool = False
    insert: Annotated[Kind | None, BeforeValidator(_known_kind)] = None
    clone: str | None = None
    """A recorded actor whose looks, size and track this new actor copies."""
    looks_like: _Id | None = None
    """As `ActorState.looks_like`."""
    colour: Annotated[tuple[_Byte, _Byte, _Byte] | None, BeforeValidator(_colour)] = None
    class_name: Annotated[str, AfterValidator(checked_class_name)] | None = None
    """What labels call it, in place of its kind."""
    size: tuple[_Side, _Side, _Side] | None = None
    place: Place | None = None
    path: Annotated[list[Waypoint], Field(max_length=10_000)] = Field(default_factory=list)
    rotate: _OneOrMore[Rotate] = Field(default_factory=list)
    lights: _OneOrMore[Annotated[LightEdit, BeforeValidator(_light)]] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _built_in_by_name(cls, given: Any) -> Any:
        """`insert: cone` is an obstacle that looks like one."""
        name = _lower(given.get("insert")) if isinstance(given, dict) else None
        if not isinstance(name, str) or name in list(Kind) or name not in SHAPES:
            return given
        return given | {"insert": SHAPES[name][0], "looks_like": given.get("looks_like") or name}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.remove and self.model_fields_set != {"remove"}:
            raise ValueError("an actor that is removed can have no other edit")
        if self.insert and self.clone:
            raise ValueError("give either insert or clone")
        if self.place and self.path:
            raise ValueError("give either place or path")
        if self.insert and not (self.place or self.path):
            raise ValueError("an inserted actor needs a place or a path")
        if self.size and not (self.insert or self.clone):
            raise ValueError("only an inserted or cloned actor takes a size")
        if self.colour and is_model_file(self.looks_like):
            raise ValueError("a model file has its own colours, so it takes no colour")
        times = [waypoint.time for waypoint in self.path]
        if len(times) == 1 or times != sorted(set(times)):
            raise ValueError("a path needs two or more waypoints, at increasing times")
        if len({waypoint.yaw_deg is None for waypoint in self.path}) > 1:
            raise ValueError("give yaw_deg at every waypoint of a path, or at none")
        return self


class WeatherEdit(YamlModel):
    """As `Weather`: fog by its visibility in metres, and rain in mm/h."""

    visibility: Annotated[float, Field(ge=MIN_VISIBILITY, le=MAX_VISIBILITY)] | None = None
    rain: Annotated[float, Field(ge=0, le=MAX_RAIN)] = 0.0

    def weather(self) -> Weather:
        return Weather(visibility=self.visibility, rain=self.rain)


class Edits(YamlModel):
    version: Version1 = 1
    parameters: dict[str, ParameterValue] = Field(default_factory=dict)
    """The values that `load_edits` has filled in, for reports."""
    start: _Seconds = 0.0
    end: _Seconds | None = None
    """By default the scene's end, or the ego's first contact with an edited actor."""
    critical: _Seconds | None = None
    """The moment that the edits are about, if it is no contact."""
    weather: WeatherEdit = WeatherEdit()
    ego: EgoEdit = EgoEdit()
    actors: Annotated[dict[_Id, ActorEdit], Field(max_length=500)] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _forwards(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError(f"end ({self.end:g}) must be after start ({self.start:g})")
        if any(move.up for move in self.ego.move):
            raise ValueError("the ego stays on the ground, so its moves take no `up`")
        return self

    def with_models_in(self, folder: Path) -> Self:
        """With the paths of its model files taken from this folder, and made absolute."""
        actors = {
            name: edit.model_copy(update={"looks_like": str(folder.absolute() / edit.looks_like.replace("\\", "/"))})
            for name, edit in self.actors.items()
            if edit.looks_like and is_model_file(edit.looks_like)
        }
        return self.model_copy(update={"actors": self.actors | actors}) if actors else self


def load_edits(path: str | os.PathLike[str], parameters: Mapping[str, ParameterValue] | None = None) -> Edits:
    """`parameters` replace the defaults that the file declares."""
    content = with_parameters(read_yaml(path, Edits), parameters or {}, str(path))
    values = ", ".join(f"{name}={value}" for name, value in (parameters or {}).items())
    return validated(content, Edits, f"{path} with {values}" if values else str(path)).with_models_in(Path(path).parent)
