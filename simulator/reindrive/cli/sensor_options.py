"""The options of every command that chooses sensors. `reindrive.rig.choose_sensors` takes their values as they are."""

from pathlib import Path
from typing import Annotated

import typer

CamerasOption = Annotated[
    str | None, typer.Option("--cameras", metavar="NAME,...", help="Only these cameras, of the scene or of the rig.")
]
SizeOption = Annotated[
    str | None, typer.Option("--size", metavar="WxH", help="Of every image.  [default: the camera's own]")
]
RigOption = Annotated[
    Path | None, typer.Option("--rig", metavar="RIG.yaml", help="Your own cameras and LiDAR (see docs/rigs.md).")
]
