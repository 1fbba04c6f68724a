"""What every stage lets its user set, and how a file and options are laid over a stage's defaults."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, create_model

from reindrive_scene.support.yaml_files import YamlModel, load_yaml, validated

Schedule = Literal["constant", "cosine"]
Count = Annotated[int, Field(ge=1, le=10**8)]
BatchSize = Annotated[int, Field(ge=1, le=65_536)]


class Settings(YamlModel):
    """A stage subclasses this, with the paper's values as its defaults."""

    steps: Count = 1000
    batch_size: BatchSize = 32
    """Samples in one update, over all processes."""
    micro_batch: BatchSize = 32
    """Samples in one forward pass. It sets the memory needed, and does not change the update."""
    optimizer: Literal["adamw", "soap"] = "adamw"
    learning_rate: float = Field(1e-5, gt=0)
    schedule: Schedule = "constant"
    warmup: float = Field(0.0, ge=0, le=1)
    """The share of the steps over which the rate rises from zero."""
    weight_decay: float = Field(0.0, ge=0)
    clip_norm: float = Field(1.0, gt=0)
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """Of the arithmetic; trained weights stay in float32. `auto` is bfloat16 on a GPU that has it."""
    seed: int = Field(0, ge=0, lt=2**63)
    save_every: Count = 100
    evaluate_every: Count = 100
    workers: int = Field(0, ge=0, le=64)
    """Processes that prepare samples for each training process."""


FREE_ON_RESUME = frozenset(
    {"steps", "micro_batch", "save_every", "evaluate_every", "workers", "gradient_checkpointing", "compile"}
)
"""Settings that may differ when a run is continued."""

_Settings = TypeVar("_Settings", bound=Settings)
Config = str | os.PathLike[str] | Mapping[str, Any] | None


def given_settings(kind: type[Settings], config: Config) -> tuple[dict[str, Any], str]:
    """What a YAML file or a mapping sets, and what to call it in a message."""
    if config is None or isinstance(config, Mapping):
        return dict(config or {}), "the settings"
    # Only its keys are checked here. Whether its values go together depends on the preset.
    keys: dict[str, Any] = dict.fromkeys(kind.model_fields, (Any, None))
    file = load_yaml(config, create_model("File", __base__=YamlModel, **keys))
    return file.model_dump(exclude_unset=True), os.fspath(config)


def settle(kind: type[_Settings], config: Config, *, preset: Mapping[str, Any] = {}, **options: Any) -> _Settings:
    """The `options` that are not None, over a YAML file or a mapping, over a `preset`, over the defaults."""
    given, source = given_settings(kind, config)
    chosen = {key: value for key, value in options.items() if value is not None}
    return validated({**preset, **given, **chosen}, kind, source)
