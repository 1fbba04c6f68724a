"""All that it takes to stage an episode again."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_serializer, field_validator

from reindrive_scenarios.editing.corner_cases import CORNER_CASES
from reindrive_scenarios.edits import Edits
from reindrive_scenarios.scenario import ParameterValue
from reindrive_scenarios.staging import REPLAY, Staging, stage
from reindrive_scene.scene import Scene
from reindrive_scene.support.yaml_files import YamlModel

PICTURE_KEYS = {"generator", "generator_options", "donors"}
"""These change how an episode looks, and not what happens in it."""


class Recipe(YamlModel):
    """The keywords of `stage` and of `open_generator`."""

    scenario: str | Edits | None = None
    parameters: dict[str, ParameterValue] = Field(default_factory=dict)
    index: int | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    shift: float = 0.0
    window: tuple[float, float] | None = None
    placement: tuple[float, float] | None = None
    """Metres along the drive, and to its left."""
    road: str | None = None
    catalogs: tuple[str, ...] = ()
    ego: str | None = None
    ego_speed: float | None = None
    generator: str = "reproject"
    generator_options: dict[str, Any] = Field(default_factory=dict)
    donors: tuple[str, ...] = ()
    """Folders of the scenes whose vehicles inserted actors may look like."""

    @field_validator("scenario", "road", "catalogs", "donors", mode="before")
    @classmethod
    def _absolute(cls, given: Any) -> Any:
        """So that an episode replays from any working directory."""
        if isinstance(given, list | tuple):
            return [cls._absolute(each) for each in given]
        is_path = isinstance(given, Path) or (isinstance(given, str) and given not in CORNER_CASES)
        return (str(Path(given).absolute()) if Path(given).exists() else str(given)) if is_path else given

    @field_validator("scenario", mode="before")
    @classmethod
    def _one_spelling(cls, given: Any) -> Any:
        return None if given == REPLAY else given

    @field_validator("parameters", "generator_options", mode="before")
    @classmethod
    def _may_be_none(cls, given: Any) -> Any:
        return given or {}

    @field_serializer("scenario")
    def _only_what_was_set(self, scenario: str | Edits | None) -> Any:
        return scenario.model_dump(mode="json", exclude_unset=True) if isinstance(scenario, Edits) else scenario

    @property
    def name(self) -> str:
        if isinstance(self.scenario, str):
            return Path(self.scenario).stem
        return REPLAY if self.scenario is None else "edits"

    def stage(self, scene: Scene) -> Staging:
        options = {key: value for key, value in self if key not in PICTURE_KEYS}
        return stage(scene, closed_loop=True, **options)
