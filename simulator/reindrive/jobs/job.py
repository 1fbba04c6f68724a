"""The job file. docs/batch.md describes every key."""

import contextlib
import math
import os
import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, field_validator, model_validator

from reindrive.criteria import CriterionText
from reindrive.datasets.classes import IGNORE, MAPPABLE
from reindrive.datasets.export import EXPORTERS
from reindrive.datasets.scatter import Scatter, known_class
from reindrive.ego_vehicle import VehicleSpec
from reindrive.jobs.values import MAX_RUNS, Scalar, Values
from reindrive.rig import Rig
from reindrive.spec import WarmUp
from reindrive_generator.generator import Generator
from reindrive_generator.registry import DEFAULT_GENERATOR
from reindrive_scenarios.edits import WeatherEdit
from reindrive_scenarios.staging import REPLAY
from reindrive_scene.conditions import Channel
from reindrive_scene.state import checked_class_name
from reindrive_scene.support.errors import suggestion
from reindrive_scene.support.yaml_files import OneOrMore, Version1, YamlModel, load_yaml

FORMATS = tuple(EXPORTERS)


def _one_of(*known: str) -> BeforeValidator:
    def check(given: Any) -> str:
        if (name := str(given).lower()) not in known:
            raise ValueError(f"unknown name {str(given)[:40]!r}. {suggestion(name, known)}")
        return name

    return BeforeValidator(check)


def _share_or_names(given: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(given, list | tuple) or 0 <= float(given) < math.inf:
            return given
    raise ValueError(f"give a share such as 0.8, or a list of logs or scene folders, not {str(given)[:40]!r}")


def _class_name(name: str) -> str:
    return name.lower() if name.lower() in (*MAPPABLE, IGNORE) else checked_class_name(name)


def _as_text(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


_Text = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$"), BeforeValidator(_as_text)]
_Class = Annotated[str, AfterValidator(_class_name)]
_Shifts = Annotated[Values, AfterValidator(lambda values: values.check_numbers(-100, 100))]
_Speeds = Annotated[Values, AfterValidator(lambda values: values.check_numbers(0, 100))]
_Counts = Annotated[Values, AfterValidator(lambda values: values.check_numbers(0, 1e15, whole=True))]


class _JobEntry(YamlModel):
    """A section that may be written as the value of its first key alone."""

    _main: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {cls._main: given} if isinstance(given, str | os.PathLike) else given


class ScenarioEntry(_JobEntry):
    _main = "scenario"

    scenario: _Text
    """`replay`, a corner case, or a file, which may have wildcards."""
    name: _Text | None = None
    parameters: dict[str, Values] = Field(default={})
    shift: _Shifts | None = None
    ego_speed: _Speeds | None = None
    index: _Counts | None = None
    """Of a distribution's permutations. By default, all are run."""
    sample: Annotated[int, Field(ge=1, le=MAX_RUNS)] | None = None
    """Run only this many of them, picked at random once and for all."""
    window: tuple[float, float] | None = None
    placement: tuple[float, float] | None = None
    road: _Text | None = None
    catalogs: OneOrMore[_Text] = Field(default=[])
    ego: _Text | None = None
    lead_time: float | None = None
    ignore_environment: bool = False
    weather: OneOrMore[WeatherEdit] = Field(default=[])
    """Each makes runs of its own."""
    drivable_area: _Text | None = None

    @field_validator("window", "placement", mode="before")
    @classmethod
    def _as_on_the_command_line(cls, given: Any) -> Any:
        """START:END or ALONG:LEFT, in which a number that is left out is 0."""
        if isinstance(given, str | int | float):
            return [part or 0 for part in str(given).partition(":")[::2]]
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.index and self.sample:
            raise ValueError("give either index or sample")
        if self.window and not 0 <= self.window[0] < self.window[1]:
            raise ValueError("a window is [START, END] in seconds, such as [2, 6.5]")
        return self


class PolicyEntry(_JobEntry):
    _main = "policy"

    policy: _Text
    name: _Text | None = None
    options: dict[str, Any] = Field(default={})


class Job(YamlModel):
    """Paths are relative to the job's file."""

    version: Version1 = 1
    scenes: Annotated[OneOrMore[_Text], Field(min_length=1)]
    scenarios: Annotated[OneOrMore[ScenarioEntry], Field(min_length=1)] = Field(
        default=[ScenarioEntry(scenario=REPLAY)]
    )
    seeds: _Counts = Values(each=[0])
    shift: _Shifts = Values(each=[0])
    """For each scenario that gives none."""
    rig: Rig | str = Rig()
    """A rig, or the name of its file."""
    generator: _Text | InstanceOf[Generator] = DEFAULT_GENERATOR
    generator_options: dict[str, Scalar | list[Scalar]] = Field(default={})
    donors: OneOrMore[_Text] = Field(default=[])
    fps: Annotated[float, Field(ge=0.1, le=1000)] | None = None
    timeout: Annotated[float, Field(gt=0)] | None = None
    """Seconds after which a run is stopped."""

    formats: OneOrMore[Annotated[str, _one_of(*FORMATS)]] = Field(default=[])
    images: Annotated[str, _one_of("jpg", "png")] | None = None
    channels: OneOrMore[Annotated[Channel, _one_of(*Channel)]] = Field(
        default=[Channel.DEPTH, Channel.INSTANCES, Channel.CLASSES]
    )
    splits: dict[str, Annotated[float | list[str], BeforeValidator(_share_or_names)]] = Field(
        default={"train": 0.8, "val": 0.2}
    )
    classes: dict[_Class, _Class] = Field(default={})
    scatter: dict[Annotated[str, BeforeValidator(known_class)], Scatter] = Field(default={})
    min_observed: Annotated[float, Field(ge=0, le=1)] = 0.5
    ignore: Annotated[str, _one_of("geometry", "detector")] | None = None
    """By default the detector, if a scene is real and its extra is installed."""
    check: bool = False
    detector: _Text | None = None

    policies: OneOrMore[PolicyEntry] = Field(default=[])
    vehicle: VehicleSpec | str = VehicleSpec()
    """A vehicle, or the name of its file."""
    criteria: OneOrMore[CriterionText] = Field(default=[])
    allow_unseen: OneOrMore[_Text] = Field(default=[])
    warm_up: WarmUp | None = None
    video: bool = True

    @model_validator(mode="before")
    @classmethod
    def _sensors_are_in_the_rig(cls, given: Any) -> Any:
        for key in Rig.model_fields.keys() - cls.model_fields.keys():
            if isinstance(given, dict) and key in given:
                raise ValueError(f"{key!r} belongs to the rig: write rig: {{{key}: ...}}")
        return given

    @field_validator("rig", mode="plain")
    @classmethod
    def _rig_or_its_file(cls, given: Any) -> Rig | str:
        return os.fspath(given) if given and isinstance(given, str | os.PathLike) else Rig.model_validate(given)

    @field_validator("vehicle", mode="plain")
    @classmethod
    def _vehicle_or_its_file(cls, given: Any) -> VehicleSpec | str:
        return os.fspath(given) if given and isinstance(given, str | os.PathLike) else VehicleSpec.model_validate(given)

    @field_validator("seeds", mode="before")
    @classmethod
    def _not_a_count(cls, given: Any) -> Any:
        if isinstance(given, Scalar):
            raise ValueError("give a list such as [0, 1], or a range such as {range: [0, 99]}")
        return given

    @field_validator("splits")
    @classmethod
    def _file_names(cls, splits: dict[str, Any]) -> dict[str, Any]:
        for name in splits:
            if not re.fullmatch(r"[a-z0-9_-]{1,40}", name):
                raise ValueError(f"{name!r} becomes part of file names, so use only a-z, 0-9, - and _")
        return splits

    @model_validator(mode="after")
    def _has_a_purpose(self) -> Self:
        if not self.formats and not self.policies:
            raise ValueError("give `formats` to make a dataset, or `policies` to drive, such as `formats: [coco]`")
        if self.scatter and not self.formats:
            raise ValueError("`scatter` adds actors to datasets only, so give `formats` or leave it out")
        for name in self.formats:
            if EXPORTERS[name].image_format not in (None, self.image_format):
                needed = str(EXPORTERS[name].image_format).upper()
                raise ValueError(f"the images of {name} are {needed}, so leave `images: {self.image_format}` out")
        return self

    @property
    def image_format(self) -> str:
        needed = (EXPORTERS[name].image_format for name in self.formats)
        return self.images or next(filter(None, needed), "jpg")


def load_job(path: str | os.PathLike[str]) -> Job:
    return load_yaml(path, Job)
