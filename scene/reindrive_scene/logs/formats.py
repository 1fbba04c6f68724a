"""Recognise a log's format from its path."""

import os
from pathlib import Path

from reindrive_scene.errors import InputError
from reindrive_scene.logs.kitti import KittiLog, is_kitti_drive
from reindrive_scene.logs.log import Log


def open_log(path: str | os.PathLike[str]) -> Log:
    """Open a KITTI raw drive."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    drives = [path] if is_kitti_drive(path) else sorted(filter(is_kitti_drive, path.glob("*")))
    if len(drives) != 1:
        raise InputError(f"{path}: is not a driving log")
    return KittiLog(drives[0])
