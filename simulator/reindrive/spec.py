"""What a run is: one request, which the command line, a job and Python all make."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, InstanceOf, field_validator

from reindrive.criteria import CriterionText
from reindrive.ego_vehicle import VehicleSpec
from reindrive.rig import Rig
from reindrive_bridge.redaction import shareable
from reindrive_generator.generator import Generator
from reindrive_generator.registry import DEFAULT_GENERATOR, kind_of
from reindrive_scenarios.edits import Edits
from reindrive_scenarios.spec import FilePath, ScenarioKeywords, ScenarioSpec
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.support.yaml_files import OneOrMore, load_yaml, validated

ScenarioSource = FilePath | Edits | Mapping[str, Any] | None
WarmUp = Annotated[float, Field(ge=0, le=30)]
_NOT_STORED_AS_GIVEN = {"rig", "cameras", "size", "lidar", "fps", "depth", "generator", "generator_options", "donors"}


class RunKeywords(ScenarioKeywords, total=False):
    """The options of a `RunSpec` but for its scenario, for functions that take them as keywords."""

    rig: Rig | FilePath | None
    cameras: str | Sequence[str] | None
    size: str | tuple[int, int] | None
    lidar: bool
    fps: float | None
    generator: Generator | str
    generator_options: Mapping[str, Any] | None
    donors: Sequence[Scene | FilePath]


class ClosedLoopKeywords(RunKeywords, total=False):
    depth: bool
    allow_unseen: str | Sequence[str] | None
    warm_up: float | None
    vehicle: VehicleSpec | Mapping[str, Any] | FilePath | None
    criteria: str | Sequence[str]


class RunSpec(ScenarioSpec):
    """A scenario with its options and seed, the sensors that watch it, and the generator that makes their pictures."""

    seed: Annotated[int, Field(ge=0)] = 0

    rig: InstanceOf[Rig] | str | None = None
    cameras: str | tuple[str, ...] | None = None
    """Picked from the rig's cameras if it lists any, and else from the scene's."""
    size: str | tuple[int, int] | None = None
    """Of every image."""
    lidar: bool = False
    """Adds the log's LiDAR, if the rig has none."""
    fps: Annotated[float | None, Field(allow_inf_nan=True)] = None
    depth: bool = False
    """Give depth even to a policy that does not ask for it."""
    allow_unseen: OneOrMore[str] = Field(default_factory=list)
    """In closed loop, the cameras that may face what was never seen."""
    warm_up: WarmUp | None = None
    """Seconds for which a policy only watches, while the ego follows its route. By default its protocol's."""

    generator: str | InstanceOf[Generator] = DEFAULT_GENERATOR
    generator_options: dict[str, Any] = Field(default_factory=dict)
    donors: tuple[str | InstanceOf[Scene], ...] = ()
    """The scenes whose vehicles inserted actors may look like."""

    vehicle: VehicleSpec = VehicleSpec()
    """In closed loop. It may be given as a YAML file."""
    criteria: OneOrMore[CriterionText] = Field(default_factory=list)
    """What else an episode must meet to pass."""

    @field_validator("vehicle", mode="before")
    @classmethod
    def _vehicle_or_its_file(cls, given: Any) -> Any:
        return load_yaml(given, VehicleSpec) if isinstance(given, str | os.PathLike) else given

    @field_validator("rig", "donors", mode="before")
    @classmethod
    def _more_paths_as_text(cls, given: Any) -> Any:
        return cls._paths_as_text(given)

    @classmethod
    def of(
        cls,
        caller: str,
        scenario: "RunSpec | ScenarioSource",
        keywords: Mapping[str, Any],
        known: type = ClosedLoopKeywords,
    ) -> "RunSpec":
        """What a call asks for. Its keywords, of the TypedDict `known`, replace the options of a spec that is given."""
        for key in keywords.keys() - known.__annotations__.keys():
            raise InputError(f"{caller}: unknown key {key!r}. {suggestion(key, known.__annotations__)}")
        base = dict(scenario) if isinstance(scenario, ScenarioSpec) else {"scenario": scenario}
        return validated(base | dict(keywords), cls, caller)

    def with_seed(self, seed: int, *, shift: float | None = None) -> Self:
        return self.model_copy(update={"seed": seed, "shift": self.shift if shift is None else shift})

    def stored(self) -> dict[str, Any]:
        """As an episode keeps it, to be staged again from any folder. It holds no secret.

        The sensors are left out, since the episode records what they came to on its scene.
        """
        stored = self.absolute().model_dump(mode="json", exclude=_NOT_STORED_AS_GIVEN)
        generator = self.generator
        if not isinstance(generator, str):
            generator = f"{type(generator).__module__}:{type(generator).__qualname__}"
        folders = (donor.folder if isinstance(donor, Scene) else Path(donor) for donor in self.donors)
        return stored | {
            "generator": generator,
            "generator_options": shareable(self.generator_options, hide=kind_of(self.generator).is_users_code),
            "donors": [str(folder.absolute()) for folder in folders],
        }
