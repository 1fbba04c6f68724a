"""Recognise a log's format from its path."""

import os
from pathlib import Path

from reindrive_scene.logs.kitti import KittiLog, is_kitti_drive
from reindrive_scene.logs.log import Log
from reindrive_scene.support.errors import InputError, suggestion

_ARCHIVES = (".zip", ".tar", ".tgz", ".gz")
_EXPECTED = (
    "Expected a Waymo .tfrecord file, a Waymo .parquet file, or a KITTI raw drive's folder. "
    "Other formats come in through a subclass of Log: see docs/logs.md"
)


def open_log(path: str | os.PathLike[str]) -> Log:
    """Open a Waymo v1 TFRecord, any Parquet file of a Waymo v2 segment, a KITTI raw drive, or a folder of one such."""
    path = Path(path)
    try:
        if not path.exists():
            siblings = sorted(entry.name for entry in path.parent.glob("[!.]*"))
            hint = f". {suggestion(path.name, siblings)}" if siblings else ""
            raise InputError(f"{path}: no such file or folder{hint}")
        return _open(_only_log_in(path) if path.is_dir() and not is_kitti_drive(path) else path)
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror}") from None


def _open(path: Path) -> Log:
    if path.is_dir():
        return KittiLog(path)
    if path.suffix.lower() in _ARCHIVES:
        raise InputError(f"{path}: is an archive. Unpack it first")
    if path.suffix.lower() == ".parquet":
        from reindrive_scene.logs.waymo.v2 import WaymoParquet

        return WaymoParquet(Path(os.path.abspath(path)).parent.parent, path.stem)
    if ".tfrecord" in path.name.lower():
        from reindrive_scene.logs.waymo.v1 import WaymoTFRecord

        return WaymoTFRecord(path)
    raise InputError(f"{path}: is not a driving log. {_EXPECTED}")


def _only_log_in(folder: Path) -> Path:
    entries = [*folder.iterdir(), *folder.glob("vehicle_pose/*.parquet"), *folder.glob("*/*_sync")]
    logs = sorted(
        entry
        for entry in entries
        if not entry.name.startswith(".") and (entry.suffix in (".tfrecord", ".parquet") or is_kitti_drive(entry))
    )
    if not logs:
        raise InputError(f"{folder}: holds no driving log. {_EXPECTED}")
    if len(logs) > 1:
        raise InputError(f"{folder}: holds {len(logs)} logs. Name one of them, such as {logs[0]}")
    return logs[0]
