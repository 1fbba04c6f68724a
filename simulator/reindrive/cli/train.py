"""`reindrive train`."""

from pathlib import Path
from typing import Annotated

import typer

from reindrive_scene.errors import require_extra

RunOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="The run's folder. The same command continues a run.")
]
TrainSteps = Annotated[int | None, typer.Option("--steps", min=1, help="Updates in all. [default: the config's]")]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="YAML settings to change (see docs/training.md).")
]
TrainSeed = Annotated[int | None, typer.Option("--seed", min=0, help="The same seed gives the same weights.")]
Restart = Annotated[bool, typer.Option("--overwrite", help="Delete the run in the folder, and start again.")]


def require_training() -> None:
    require_extra("train", "torch", "accelerate", "diffusers", "peft", "tensorboard", "transformers")
