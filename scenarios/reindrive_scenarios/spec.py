"""A scenario and its options: all that it takes to stage it, in a form that can be stored."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict

from pydantic import Field, field_serializer, field_validator, model_validator

from reindrive_scenarios.editing.named import NAMED_SCENARIOS
from reindrive_scenarios.edits import Edits, WeatherEdit
from reindrive_scenarios.scenario import ParameterValue
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.yaml_files import YamlModel

REPLAY = "replay"
"""The name of the scenario that changes nothing."""
MAX_WINDOW_END = 3600.0

FilePath = str | os.PathLike[str]


class ScenarioKeywords(TypedDict, total=False):
    """The options of a `ScenarioSpec`, for functions that take them as keywords."""

    parameters: Mapping[str, ParameterValue] | None
    index: int | None
    seed: int
    shift: float
    window: tuple[float, float] | None
    placement: tuple[float, float] | None
    road: FilePath | None
    catalogs: Sequence[FilePath]
    ego: str | None
    ego_speed: float | None
    lead_time: float | None
    ignore_environment: bool
    weather: WeatherEdit | Mapping[str, float | None] | None
    drivable_area: FilePath | None


class ScenarioSpec(YamlModel):
    scenario: str | Edits | None = None
    """A corner case's name, edits or their YAML file, an OpenSCENARIO file or a CARLA recording. None replays."""
    parameters: dict[str, ParameterValue] = Field(default_factory=dict)
    index: int | None = None
    """Which permutation of a parameter distribution."""
    seed: int = 0
    shift: float = Field(default=0.0, allow_inf_nan=True)
    """Metres that the ego is moved to the left of where it would be."""
    window: tuple[float, float] | None = None
    """Seconds on the scenario's own clock, in place of the search."""
    placement: tuple[float, float] | None = None
    """The ego's start in metres along the drive and to its left, in place of the search."""
    road: str | None = None
    catalogs: tuple[str, ...] = ()
    ego: str | None = None
    ego_speed: float | None = Field(default=None, allow_inf_nan=True)
    """For an ego that its file leaves to a controller."""
    lead_time: float | None = Field(default=None, gt=0, le=60)
    """Seconds from the start to a file's critical moment."""
    ignore_environment: bool = False
    """Run a file in the light and weather that the scene had, whatever it asks for."""
    weather: WeatherEdit | None = None
    """Fog and rain for any scenario, in place of its own."""
    drivable_area: str | None = None
    """An OpenDRIVE or GeoJSON file that says where the ego may drive, in place of the scene's own area."""

    @field_validator("scenario", "road", "catalogs", "drivable_area", mode="before")
    @classmethod
    def _paths_as_text(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [cls._paths_as_text(each) for each in given]
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    @field_validator("scenario")
    @classmethod
    def _one_spelling_of_replay(cls, given: str | Edits | None) -> str | Edits | None:
        return None if given == REPLAY else given

    @field_serializer("scenario")
    def _only_what_was_set(self, scenario: str | Edits | None) -> Any:
        return scenario.model_dump(mode="json", exclude_unset=True) if isinstance(scenario, Edits) else scenario

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if not abs(self.shift) <= 100:
            raise InputError(f"the shift must be a number of metres up to 100, not {self.shift}")
        if self.window and not 0 <= self.window[0] < self.window[1] <= MAX_WINDOW_END:
            limits = f"0 <= start < end <= {MAX_WINDOW_END:g} seconds"
            raise InputError(f"the window needs {limits}, not {self.window[0]:g} to {self.window[1]:g}")
        if self.placement and not (abs(self.placement[0]) <= 1e6 and abs(self.placement[1]) <= 100):
            raise InputError(
                f"the placement must be metres along the drive and up to 100 to its left, not {self.placement}"
            )
        if self.ego_speed is not None and not 0 <= self.ego_speed <= 100:
            raise InputError(f"the ego's speed must be between 0 and 100 m/s, not {self.ego_speed}")
        if self.window and self.lead_time is not None:
            raise InputError("a window has its own start, so give either a window or a lead time")
        return self

    @property
    def source(self) -> str:
        """What messages call the scenario: a name or a path."""
        if isinstance(self.scenario, str):
            return self.scenario
        return REPLAY if self.scenario is None else "edits"

    @property
    def name(self) -> str:
        return Path(self.source).stem

    def absolute(self) -> Self:
        """With paths that hold in any working directory."""
        paths: dict[str, Any] = {"road": self.road and _absolute(self.road)}
        paths["drivable_area"] = self.drivable_area and _absolute(self.drivable_area)
        paths["catalogs"] = tuple(map(_absolute, self.catalogs))
        if isinstance(self.scenario, str) and self.scenario not in NAMED_SCENARIOS:
            paths["scenario"] = _absolute(self.scenario)
        elif isinstance(self.scenario, Edits):
            paths["scenario"] = self.scenario.with_models_in(Path())
        return self.model_copy(update=paths)

    def given(self, *options: str) -> list[str]:
        """Those of these options that have a value. An index or a speed of 0 is one."""
        return [option for option in options if getattr(self, option) not in (None, (), {})]


def _absolute(path: str) -> str:
    """A file that is not there keeps its spelling, for the message that says so."""
    return str(Path(path).absolute()) if Path(path).exists() else path
