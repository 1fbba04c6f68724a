"""`reindrive render` and `reindrive demo`."""

from pathlib import Path
from typing import Annotated

import typer

from reindrive.cli.generator_options import GeneratorName, GeneratorOptions, Model, Seed, Steps, generator_arguments
from reindrive.cli.progress import status_line
from reindrive.cli.scenario_fit import (
    EgoSpeedOption,
    PlaceOption,
    ScenarioOption,
    ShiftOption,
    WindowOption,
    staging_options,
)
from reindrive.cli.scenario_play import CatalogsOption, EgoOption, IndexOption, RoadOption, SetOption
from reindrive.cli.scene import FramesOption, OverwriteOption, parse_frames, parse_names
from reindrive.cli.sensor_options import CamerasOption, RigOption, SizeOption

OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")]


def render(
    source: Annotated[Path, typer.Argument(metavar="SCENE_OR_LOG", help="A log is built into a scene first.")],
    output: OutputOption,
    scenario: ScenarioOption = None,
    shift: ShiftOption = 0.0,
    cameras: CamerasOption = None,
    size: SizeOption = None,
    rig: RigOption = None,
    also: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="More outputs: depth, instances, classes, lidar, pseudo, unknown, ..."),
    ] = None,
    fps: Annotated[float | None, typer.Option(help="[default: the log's, and at least 10 for a scenario]")] = None,
    frames: FramesOption = None,
    donor: Annotated[
        list[Path] | None, typer.Option(metavar="SCENE", help="Inserted vehicles may be borrowed from it too.")
    ] = None,
    generator: GeneratorName = "reproject",
    model: Model = None,
    steps: Steps = None,
    generator_option: GeneratorOptions = None,
    seed: Seed = 0,
    assignments: SetOption = None,
    road: RoadOption = None,
    catalogs: CatalogsOption = None,
    index: IndexOption = None,
    ego: EgoOption = None,
    ego_speed: EgoSpeedOption = None,
    window: WindowOption = None,
    place: PlaceOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Render a scenario in a recorded street, or replay the drive."""
    from reindrive import rendering
    from reindrive_generator.registry import open_generator

    with status_line() as show:
        run = rendering.render(
            source,
            output,
            scenario=scenario,
            shift=shift,
            cameras=cameras,
            size=size,
            rig=rig,
            also=parse_names(also) or (),
            fps=fps,
            frames=parse_frames(frames),
            donors=donor or (),
            generator=open_generator(generator, **generator_arguments(model, steps, generator_option)),
            overwrite=overwrite,
            progress=show,
            **staging_options(assignments, road, catalogs, index, seed, ego, ego_speed, window, place),
        )
    for note in run["scenario"].get("notes", ()):
        typer.echo(f"note: {note}", err=True)
    for name in (camera["name"] for camera in run["cameras"]):
        least = min(frame["observed"][name] for frame in run["frames"])
        typer.echo(f"{output / f'{name}.mp4'}: {len(run['frames'])} frames, each at least {least:.0%} observed")


def demo(output: OutputOption = Path("demo"), overwrite: OverwriteOption = False) -> None:
    """Make up a drive, build its scene and play an OpenSCENARIO cut-in on it. Nothing is downloaded."""
    from reindrive.demo import run_demo

    with status_line() as show:
        video = run_demo(output, overwrite=overwrite, progress=show)
    typer.echo(f"Watch {video}. The log, the scene and the scenario are in {output}.")
