"""The `reindrive scene` commands."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from reindrive.cli.progress import status_line
from reindrive_scene.errors import InputError, require_extra

FramesOption = Annotated[
    str | None, typer.Option(metavar="A:B", help="Only the log's frames from A up to, but not, B.")
]
CamerasOption = Annotated[str | None, typer.Option(metavar="NAME,...", help="Only these cameras.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output of this command.")]
SceneArgument = Annotated[Path, typer.Argument(help="A scene's folder.")]


def parse_frames(text: str | None) -> range | None:
    if text is None:
        return None
    try:
        first, stop = text.split(":")
        return range(int(first or 0), int(stop or 1 << 62))
    except ValueError:
        raise InputError(f"--frames {text}: write it as A:B, such as 100:150, 100: or :150") from None


def parse_names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def build(
    log: Annotated[Path, typer.Argument(help="A Waymo TFRecord or Parquet segment, or a KITTI raw drive.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SCENE", help="The folder to write.")],
    frames: FramesOption = None,
    cameras: CamerasOption = None,
    completer: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Complete vehicles with what `train completion` wrote.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Rebuild a recorded drive as a scene."""
    from reindrive.scene_info import scene_summary
    from reindrive_scene.build import build_scene

    chosen: dict[str, Any] = {"frames": parse_frames(frames), "cameras": parse_names(cameras)}
    learned = None
    if completer:
        require_extra("train", "torch", "safetensors")
        from reindrive_training.completion.completer import LearnedCompleter

        learned = LearnedCompleter(completer)
    with status_line() as show:
        scene = build_scene(log, output, **chosen, completer=learned, overwrite=overwrite, progress=show)
    typer.echo(f"{scene_summary(scene, with_actors=False)}\nWrote {output}")


def info(scene: SceneArgument, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List a scene's cameras, and its actors by id."""
    from reindrive.scene_info import describe_scene, scene_summary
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
    from reindrive.viewer import view_scene
    from reindrive_scene.scene import Scene

    view_scene(Scene.open(scene), output, overwrite=overwrite)
