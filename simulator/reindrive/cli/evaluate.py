"""The `reindrive evaluate` commands."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from reindrive.cli.options import (
    FramesOption,
    GeneratorKeywords,
    GeneratorOptions,
    OutputOption,
    OverwriteOption,
    ScenesArgument,
    SeedOption,
    parse_frames,
    parse_names,
    parse_pairs,
    with_groups,
)
from reindrive.cli.progress import status_line
from reindrive_scene.support.errors import InputError, require_extra

RESULTS_FILE = "evaluation.json"

Start = Annotated[int, typer.Option(min=0, help="The clip's first frame, counted from the scene's first.")]
Length = Annotated[int, typer.Option(help="Frames in the clip.")]
Metrics = Annotated[str | None, typer.Option(metavar="NAME,...", help="Metrics to measure.  [default: the paper's]")]
Judges = Annotated[
    list[str] | None,
    typer.Option("--judge", metavar="METRIC=MODEL", help="Measure with this model or file. May be repeated."),
]


def _judges(options: list[str] | None) -> dict[str, str]:
    require_extra("evaluate", "torch")
    pairs = parse_pairs("--judge", options, "METRIC=MODEL, such as fid=facebook/dinov2-small")
    for metric, model in pairs:
        if not model:
            raise InputError(f"--judge takes METRIC=MODEL, such as fid=facebook/dinov2-small, got {metric!r}")
    return {metric: str(Path(model).expanduser()) if model[0] == "~" else model for metric, model in pairs}


def _evaluate(
    protocol: Callable[..., dict[str, Any]],
    output: Path,
    overwrite: bool,
    generator: GeneratorKeywords,
    *,
    builds: bool = False,
) -> None:
    from reindrive.outputs.images import write_png
    from reindrive_scene.support.files import new_folder

    with new_folder(output, marker=RESULTS_FILE, overwrite=overwrite) as folder, status_line() as show:

        def keep(clip: int, number: int, image: Any) -> None:
            show(f"Clip {clip}, frame {number}")
            (folder / f"clip-{clip}").mkdir(exist_ok=True)
            write_png(folder / f"clip-{clip}" / f"{number:06d}.png", image)

        building = {"scratch": folder, "progress": show} if builds else {}
        results = protocol(**generator, on_frame=keep, **building)
        (folder / RESULTS_FILE).write_text(json.dumps(results, indent=1) + "\n")
    for name, figures in results["metrics"].items():
        if figures["value"] is None:
            typer.echo(f"{name:<23} unavailable: {figures['unavailable']}")
            continue
        others = [
            f"{key.replace('_', ' ')} {each:.4f}" for key, each in figures.items() if key not in ("value", "model")
        ]
        typer.echo(f"{name:<23} {figures['value']:.4f}  ({'; '.join([*others, 'by ' + figures['model']])})")
    typer.echo(f"Wrote {output / RESULTS_FILE}")


@with_groups
def lane_change(
    scenes: ScenesArgument,
    *,
    output: OutputOption,
    shift: Annotated[float, typer.Option(metavar="METRES_LEFT", help="How far the ego moves over the clip.")] = 4.0,
    start: Start = 0,
    length: Length = 40,
    metrics: Metrics = None,
    judge: Judges = None,
    generator: GeneratorOptions,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Score the frames of an ego that changes lane: NTA-IoU, NTL-IoU and FID."""
    judging = {"metrics": parse_names(metrics), "judges": _judges(judge)}
    from reindrive_training.evaluation.protocols import evaluate_lane_change

    clip: dict[str, Any] = {"shift": shift, "start": start, "length": length, "seed": seed, **judging}
    _evaluate(partial(evaluate_lane_change, scenes, **clip), output, overwrite, generator)


@with_groups
def vehicle_shift(
    scenes: ScenesArgument,
    *,
    output: OutputOption,
    shift: Annotated[float, typer.Option(metavar="METRES_LEFT", help="How far the vehicle moves.")] = 5.0,
    actor: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="The vehicle, once for each scene.  [default: the best in view, either way]"),
    ] = None,
    start: Start = 0,
    length: Length = 40,
    metrics: Metrics = None,
    judge: Judges = None,
    generator: GeneratorOptions,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Score the frames of a drive with one vehicle moved sideways: VBench's three scores and FID."""
    judging = {"metrics": parse_names(metrics), "judges": _judges(judge)}
    from reindrive_training.evaluation.protocols import evaluate_vehicle_shift

    clip: dict[str, Any] = {"shift": shift, "start": start, "length": length, "seed": seed, **judging}
    _evaluate(partial(evaluate_vehicle_shift, scenes, actors=actor or (), **clip), output, overwrite, generator)


@with_groups
def held_out(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG...", help="Logs, not scenes: it builds its own.")],
    *,
    output: OutputOption,
    every: Annotated[int, typer.Option(min=2, metavar="N", help="Hold out one frame in this many.")] = 4,
    frames: FramesOption = None,
    generator: GeneratorOptions,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Build a scene without some of a log's frames, and score those frames: PSNR and SSIM."""
    from reindrive_scene.storage import is_scene
    from reindrive_training.evaluation.held_out import evaluate_held_out

    for scene in filter(is_scene, logs):
        raise InputError(f"{scene}: is a scene, which was built from all its frames. Give the log that it came from")
    protocol = partial(evaluate_held_out, logs, every=every, frames=parse_frames(frames), seed=seed)
    _evaluate(protocol, output, overwrite, generator, builds=True)
