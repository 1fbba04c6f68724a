"""The main job on a made-up drive, with nothing to download."""

import os
from collections.abc import Callable
from importlib import resources
from pathlib import Path

from reindrive.rendering import render
from reindrive_scene.build import build_scene
from reindrive_scene.support.files import new_folder
from reindrive_scene.synthetic import demo_street, write_waymo_tfrecord

LOG, SCENARIO, SCENE, FRAMES = "demo-drive.tfrecord", "cut-in.xosc", "scene", "frames"
QUALITY = 0.1
"""A made-up street needs little fitting, and a first try should not take minutes."""


def run_demo(
    output: str | os.PathLike[str], *, overwrite: bool = False, progress: Callable[[str], object] = lambda step: None
) -> Path:
    """Write a Waymo log, build its scene and render an OpenSCENARIO file on it. Returns the video's path."""
    with new_folder(Path(output), marker=LOG, overwrite=overwrite) as folder:
        progress("Making up a drive")
        write_waymo_tfrecord(demo_street(), folder / LOG)
        for name in (SCENARIO, "road.xodr"):
            (folder / name).write_bytes(resources.files(__name__).joinpath(name).read_bytes())
        scene = build_scene(folder / LOG, folder / SCENE, quality=QUALITY, progress=progress)
        main = scene.cameras[0].name
        render(scene, folder / FRAMES, scenario=folder / SCENARIO, cameras=[main], progress=progress)
    return Path(output, FRAMES, f"{main}.mp4")
