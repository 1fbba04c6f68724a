"""`reindrive train`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from reindrive.cli.options import (
    ScenesArgument,
)
from reindrive_scene.support.errors import require_extra

FineTuned = Annotated[str, typer.Option("--model", metavar="NAME_OR_DIR", help="What `train sft` wrote.")]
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


def _report(output: Path, results: Mapping[str, Any]) -> None:
    if os.environ.get("RANK", "0") == "0":
        typer.echo(f"{output}: trained for {results['step']} steps. Its figures are in {output / 'results.json'}")


def sft(
    scenes: ScenesArgument,
    output: RunOutput,
    model: Annotated[
        str, typer.Option(metavar="NAME_OR_DIR", help="The weights to start from, or `small`, which trains on a CPU.")
    ] = "Wan-AI/Wan2.1-VACE-1.3B-diffusers",
    steps: TrainSteps = None,
    config: ConfigFile = None,
    seed: TrainSeed = None,
    overwrite: Restart = False,
) -> None:
    """Fine-tune the generator to turn rendered pictures into the recorded video."""
    require_training()
    from reindrive_training.sft.training import train_sft

    _report(output, train_sft(scenes, output, model=model, config=config, steps=steps, seed=seed, overwrite=overwrite))


def preference(
    scenes: ScenesArgument,
    output: RunOutput,
    model: FineTuned,
    steps: TrainSteps = None,
    config: ConfigFile = None,
    seed: TrainSeed = None,
    overwrite: Restart = False,
) -> None:
    """Train the model that says which of two generated vehicles looks better."""
    require_training()
    from reindrive_training.preference.training import train_preference

    results = train_preference(scenes, output, model=model, config=config, steps=steps, seed=seed, overwrite=overwrite)
    _report(output, results)


def rl(
    scenes: ScenesArgument,
    output: RunOutput,
    model: FineTuned,
    reward: Annotated[Path, typer.Option(metavar="DIR", help="What `train preference` wrote.")],
    steps: TrainSteps = None,
    config: ConfigFile = None,
    seed: TrainSeed = None,
    overwrite: Restart = False,
) -> None:
    """Improve the generator's vehicles in corner cases, for which no recording exists."""
    require_training()
    from reindrive_training.rl.training import train_rl

    results = train_rl(
        scenes, output, model=model, reward=reward, config=config, steps=steps, seed=seed, overwrite=overwrite
    )
    _report(output, results)


def completion(
    meshes: Annotated[Path, typer.Argument(help="A folder of vehicle meshes, at any depth.")],
    output: RunOutput,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_OR_PATH",
            help="`small` or `full` from scratch, a published AdaPoinTr .pth file, or an earlier run. "
            "[default: full on a GPU, else small]",
        ),
    ] = None,
    steps: TrainSteps = None,
    config: ConfigFile = None,
    seed: TrainSeed = None,
    overwrite: Restart = False,
) -> None:
    """Train the network that completes partly seen vehicles, for `scene build --completer`."""
    require_training()
    from reindrive_training.completion.training import train_completion

    results = train_completion(meshes, output, model=model, config=config, steps=steps, seed=seed, overwrite=overwrite)
    _report(output, results)
