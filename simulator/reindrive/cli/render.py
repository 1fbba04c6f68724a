"""`reindrive render` and `reindrive demo`."""

from pathlib import Path
from typing import Annotated

import typer

from reindrive.cli.options import (
    FramesOption,
    OutputOption,
    OverwriteOption,
    RunOptions,
    parse_frames,
    parse_names,
    with_groups,
)
from reindrive.cli.progress import status_line


@with_groups
def render(
    source: Annotated[Path, typer.Argument(metavar="SCENE_OR_LOG", help="A log is built into a scene first.")],
    *,
    output: OutputOption,
    spec: RunOptions,
    channels: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="More images: depth, instances, classes, pseudo, unknown, ..."),
    ] = None,
    fps: Annotated[float | None, typer.Option(help="[default: the log's, and at least 10 for a scenario]")] = None,
    frames: FramesOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Render a scenario in a recorded street, or replay the drive."""
    from reindrive import rendering

    with status_line() as show:
        run = rendering.render(
            source,
            output,
            scenario=spec,
            channels=parse_names(channels) or (),
            fps=fps,
            frames=parse_frames(frames),
            overwrite=overwrite,
            progress=show,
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
