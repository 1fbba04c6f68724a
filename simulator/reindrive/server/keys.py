"""Making a server's keys."""

import os
from pathlib import Path

from reindrive_bridge.security import write_keys
from reindrive_scene.support.files import new_folder


def make_keys(folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write `server.key` and `client.key`, which a server off loopback and its clients need."""
    with new_folder(Path(folder), marker="server.key", overwrite=overwrite) as partial:
        write_keys(partial)
