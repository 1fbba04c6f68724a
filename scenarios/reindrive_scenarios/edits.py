"""Changes to a recorded drive, by actor id, written in YAML or in Python. docs/edits.md describes them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from reindrive_scene.errors import InputError, suggestion
from reindrive_scene.state import Kind

MAX_FILE_BYTES = 2_000_000
_Item = TypeVar("_Item")
_OneOrMore = Annotated[
    list[_Item],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    Field(max_length=2000),
]
_Metres = Annotated[float, Field(ge=-10_000, le=10_000)]
_Seconds = Annotated[float, Field(ge=0, le=100_000)]
_Speed = Annotated[float, Field(ge=-100, le=100)]
_Degrees = Annotated[float, Field(ge=-36_000, le=36_000)]
_Side = Annotated[float, Field(ge=0.05, le=40)]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggestion(str(key), cls.model_fields)}")
        return {} if given == "" else given


class Change(_Model):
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


class Place(_Model):
    """Metres along the recorded drive from its start, metres to its left, and the turn from its direction."""

    along: _Metres
    left: _Metres = 0.0
    yaw_deg: _Degrees = 0.0


class Waypoint(_Model):
    time: _Seconds
    along: _Metres
    left: _Metres = 0.0


class EgoEdit(_Model):
    speed: _Speed | None = None
    speed_factor: Annotated[float, Field(ge=0, le=20)] = 1.0
    speed_change: _OneOrMore[SpeedChange] = []
    move: _OneOrMore[Move] = []

    @property
    def changes_speed(self) -> bool:
        return self.speed is not None or self.speed_factor != 1 or bool(self.speed_change)


class ActorEdit(EgoEdit):
    remove: bool = False
    insert: Kind | None = None
    clone: str | None = None
    """A recorded actor whose looks, size and track this new actor copies."""
    size: tuple[_Side, _Side, _Side] | None = None
    place: Place | None = None
    path: Annotated[list[Waypoint], Field(max_length=10_000)] = []
    rotate: _OneOrMore[Rotate] = []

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
        times = [waypoint.time for waypoint in self.path]
        if len(times) == 1 or times != sorted(set(times)):
            raise ValueError("a path needs two or more waypoints, at increasing times")
        return self


class Edits(_Model):
    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)] = 1
    start: _Seconds = 0.0
    end: _Seconds | None = None
    """By default the scene's end, or the ego's first contact with an edited actor."""
    critical: _Seconds | None = None
    """The moment that the edits are about, if it is no contact."""
    ego: EgoEdit = EgoEdit()
    actors: Annotated[dict[str, ActorEdit], Field(max_length=500)] = {}

    @model_validator(mode="after")
    def _forwards(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError(f"end ({self.end:g}) must be after start ({self.start:g})")
        if any(move.up for move in self.ego.move):
            raise ValueError("the ego stays on the ground, so its moves take no `up`")
        return self


class _Loader(yaml.BaseLoader):
    """Reads every value as text, so that ids such as 007 or `no` stay as written, and refuses repeated keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def load_edits(path: str | os.PathLike[str]) -> Edits:
    path = Path(path)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: an edit file may be at most {MAX_FILE_BYTES // 10**6} MB")
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not YAML text in UTF-8 or UTF-16: {str(error).splitlines()[0]}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds no edits. It needs an `actors:` or an `ego:` section")
    try:
        return Edits.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: " + "; ".join(list(_complaints(error))[:3])) from None


def _complaints(error: ValidationError) -> Iterator[str]:
    for each in error.errors():
        where = ".".join(map(str, each["loc"]))
        message = each["msg"].removeprefix("Value error, ").split(" or instance of")[0]
        given = f", not {each['input'][:40]!r}" if isinstance(each["input"], str) else ""
        yield f"{where}: {message}{given}" if where else message
