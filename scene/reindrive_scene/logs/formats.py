"""The table of readers, and recognising a log's format from its path."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reindrive_scene.logs.log import FoundLogs, Log
from reindrive_scene.support.errors import InputError, suggestion

READERS = {
    "waymo.v1": "a Waymo .tfrecord file",
    "waymo.v2": "a Waymo .parquet file",
    "kitti.raw": "a KITTI raw drive",
    "kitti.odometry": "KITTI odometry",
    "kitti.tracking": "KITTI tracking",
    "nuscenes.reader": "nuScenes",
    "py123d.reader": "logs converted by py123d",
    "ros.reader": "an MCAP file or a ROS bag",
}
"""Modules of this package, each with `find_logs(path) -> FoundLogs`, and what they read."""

_ARCHIVES = (".zip", ".tar", ".tgz", ".gz")


def open_log(path: str | os.PathLike[str], name: str | None = None) -> Log:
    """Open a log in any of the formats of docs/logs.md. `name` picks one where the path holds many."""
    path = Path(path)
    with _naming_unreadable_files(path):
        logs = _find(path)
        if name is None:
            if len(logs) > 1:
                listing = "".join(f"\n  {each}" for each in logs)
                raise InputError(f"{path}: holds {len(logs)} logs:{listing}\nChoose one with --log NAME")
            (name,) = logs
        if name not in logs:
            raise InputError(f"{path}: has no log named {name!r}. {suggestion(name, logs)}")
        return logs[name]()


def list_logs(path: str | os.PathLike[str]) -> list[str]:
    """The names of the logs at a path."""
    with _naming_unreadable_files(Path(path)):
        return list(_find(Path(path)))


def _find(path: Path) -> FoundLogs:
    if not path.exists():
        siblings = sorted(entry.name for entry in path.parent.glob("[!.]*"))
        hint = f". {suggestion(path.name, siblings)}" if siblings else ""
        raise InputError(f"{path}: no such file or folder{hint}")
    if path.is_file() and path.suffix.lower() in _ARCHIVES:
        raise InputError(f"{path}: is an archive. Unpack it first")
    logs: FoundLogs = {}
    for module in READERS:
        for name, opener in importlib.import_module(f"{__package__}.{module}").find_logs(path).items():
            logs[f"{module}:{name}" if name in logs else name] = opener
    if not logs:
        raise InputError(
            f"{path}: {'holds no' if path.is_dir() else 'is not a'} driving log. Expected one of: "
            f"{', '.join(READERS.values())}. Other formats come in through a subclass of Log: see docs/logs.md"
        )
    return dict(sorted(logs.items()))


@contextmanager
def _naming_unreadable_files(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror}") from None
