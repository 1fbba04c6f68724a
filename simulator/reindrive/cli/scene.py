"""The `reindrive scene` commands."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from reindrive.cli.options import (
    CamerasOption,
    FramesOption,
    JsonOption,
    OverwriteOption,
    SceneArgument,
    parse_frames,
    parse_names,
)
from reindrive.cli.progress import status_line
from reindrive_scene.support.errors import require_extra

QualityOption = Annotated[
    float, typer.Option(help="The time spent on fitting, as a multiple of the usual. 0 fits nothing.")
]


def build(
    log: Annotated[Path, typer.Argument(help="nuScenes, Waymo, KITTI, py123d, MCAP or a ROS bag.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SCENE", help="The folder to write.")],
    name: Annotated[
        str | None, typer.Option("--log", metavar="NAME", help="One of a dataset's logs. Leave it out to list them.")
    ] = None,
    frames: FramesOption = None,
    cameras: CamerasOption = None,
    boxes: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Add the boxes of your own tracker to the log's.")
    ] = None,
    completer: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Complete vehicles with what `train completion` wrote.")
    ] = None,
    quality: QualityOption = 1.0,
    overwrite: OverwriteOption = False,
) -> None:
    """Rebuild a recorded drive as a scene."""
    from reindrive.outputs.scene_info import scene_summary
    from reindrive_scene.build import build_scene
    from reindrive_scene.logs import Log, open_log, with_boxes

    chosen: dict[str, Any] = {"frames": parse_frames(frames), "cameras": parse_names(cameras)}
    learned = None
    if completer:
        require_extra("train", "torch", "safetensors")
        from reindrive_training.completion.completer import LearnedCompleter

        learned = LearnedCompleter(completer)
    with status_line() as show:
        source: Log | Path = log
        if name or boxes:
            source = with_boxes(open_log(log, name), boxes) if boxes else open_log(log, name)
        scene = build_scene(
            source, output, **chosen, completer=learned, quality=quality, overwrite=overwrite, progress=show
        )
    typer.echo(f"{scene_summary(scene, with_actors=False)}\nWrote {output}")


def fit(
    scene: SceneArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SCENE", help="The folder to write.")],
    quality: QualityOption = 1.0,
    overwrite: OverwriteOption = False,
) -> None:
    """Fit a scene's Gaussians, or fit them further, without its log."""
    from reindrive_scene.build import fit_scene

    with status_line() as show:
        fit_scene(scene, output, quality=quality, overwrite=overwrite, progress=show)
    typer.echo(f"Wrote {output}")


def export(
    scene: SceneArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    overwrite: OverwriteOption = False,
) -> None:
    """Write a scene's coloured points and its Gaussians as PLY files."""
    from reindrive.outputs.ply import GAUSSIANS, POINTS, export_scene

    export_scene(scene, output, overwrite=overwrite)
    typer.echo(f"Wrote {output / POINTS} and {output / GAUSSIANS}")


def library(
    scenes: Annotated[list[Path], typer.Argument(metavar="SCENE...", help="Scenes, or other libraries.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="LIBRARY", help="The folder to write.")],
    best: Annotated[int, typer.Option(metavar="N", help="Of each kind, for each of rear, front and side.")] = 16,
    overwrite: OverwriteOption = False,
) -> None:
    """Gather the best-seen actors of many scenes, to be given as one --donor."""
    from reindrive_scene.build import build_library

    with status_line() as show:
        actors = build_library(scenes, output, best=best, overwrite=overwrite, progress=show)
    typer.echo(f"{'Kind':12}{'Rear':6}{'Front':6}{'Side':6}looks_like")
    for actor in actors:
        scores = "".join(f"{score:<6.2f}" for score in actor["scores"].values())
        typer.echo(f"{actor['kind']:12}{scores}{actor['scene']}:{actor['id']}")
    typer.echo(f"Wrote {output}")


def info(scene: SceneArgument, as_json: JsonOption = False) -> None:
    """List a scene's cameras, and its actors by id."""
    from reindrive.outputs.scene_info import describe_scene, scene_summary
    from reindrive_scene.scene import Scene

    opened = Scene.open(scene)
    typer.echo(json.dumps(describe_scene(opened), indent=1) if as_json else scene_summary(opened))


def view(
    scene: SceneArgument,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.rrd", help="Write a recording instead of opening it.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Show a scene in Rerun, with the LiDAR's points and the boxes over the images."""
    from reindrive.outputs.viewer import view_scene
    from reindrive_scene.scene import Scene

    view_scene(Scene.open(scene), output, overwrite=overwrite)
