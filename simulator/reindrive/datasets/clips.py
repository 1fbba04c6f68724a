"""Finished clips, as the exporters read them."""

import json
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from reindrive.outputs.frame_files import image_path, scan_path
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array
from reindrive_scene.support.errors import InputError

LABELS = "labels.json"
Record = dict[str, Any]
_ORIGIN_KEYS = ("scene", "scenario", "index", "parameters", "shift", "ego_speed", "seed", "generator", "weights")


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredClip:
    folder: Path
    run: Record
    """Its run.json."""
    scene_folder: Path
    split: str
    min_observed: float

    @cached_property
    def labels(self) -> Record:
        try:
            return dict(json.loads((self.folder / LABELS).read_bytes()))
        except (FileNotFoundError, ValueError) as error:
            raise InputError(f"{self.folder / LABELS}: missing or damaged. Delete its folder, and rerun") from error

    @cached_property
    def cameras(self) -> list[Camera]:
        return [Camera(**entry) for entry in self.labels["cameras"]]

    @property
    def origin(self) -> Record:
        """Where its samples came from."""
        return {"run": self.run["id"], "split": self.split} | {key: self.run[key] for key in _ORIGIN_KEYS}

    def why_dropped(self, image: Record) -> str | None:
        if image["observed"] < self.min_observed:
            return "too little was observed"
        return "the detector disagrees" if image["disagreement"] else None

    def images(self) -> Iterator[tuple[int, Record, Camera, Record]]:
        """The index, frame, camera and labels of each image that is kept."""
        for index, frame in enumerate(self.labels["frames"]):
            for camera in self.cameras:
                if not self.why_dropped(frame["images"][camera.name]):
                    yield index, frame, camera, frame["images"][camera.name]

    def files(self, camera: Camera, index: int) -> dict[str, Path]:
        """An image's files, by channel."""
        rgb = image_path(self.folder, camera.name, "rgb", index, self.labels["images"])
        return {"rgb": rgb} | {
            name: image_path(self.folder, camera.name, name, index) for name in self.labels["channels"]
        }

    def scan(self, index: int) -> Array:
        return np.asarray(np.load(scan_path(self.folder, index)))


class Exporter(ABC):
    """Writes one format into an empty folder, a clip at a time, so that memory does not grow with the dataset."""

    needs_lidar = False
    image_format: str | None = None
    """The suffix that its images must have, if it prescribes one."""

    def __init__(self, folder: Path, splits: list[str], files: ExitStack) -> None:
        self.folder, self.splits, self._files = folder, splits, files
        self._folders: set[str] = set()

    @abstractmethod
    def add(self, clip: StoredClip) -> None: ...

    def finish(self) -> None:  # noqa: B027 - a format may have nothing to add
        """Called after the last clip."""

    def path(self, name: str) -> Path:
        """Of a file in the export, whose folder then exists."""
        if (parent := os.path.dirname(name)) not in self._folders:
            (self.folder / parent).mkdir(parents=True, exist_ok=True)
            self._folders.add(parent)
        return self.folder / name

    def open(self, name: str) -> IO[str]:
        return self._files.enter_context(self.path(name).open("w+", encoding="utf-8", newline="\n"))

    def spool(self) -> "JsonList":
        """A list that is kept on the disk, in no file of the export, until `write_object` copies it into one."""
        return JsonList(self._files.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", dir=self.folder)))

    def link(self, source: Path, name: str) -> None:
        """Share a clip's file where the file system can, so that it takes its space once."""
        try:
            os.link(source, self.path(name))
        except OSError:
            shutil.copyfile(source, self.path(name))


class JsonList:
    """The items of a JSON array, written as they come."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self._separator = "\n"
        file.write("[")

    def add(self, item: Record) -> None:
        self.file.write(self._separator + compact(item))
        self._separator = ",\n"

    def close(self) -> None:
        self.file.write("\n]")


def write_object(file: IO[str], members: Mapping[str, object]) -> None:
    """A JSON object, whose members may be `JsonList`s too large for memory."""
    for number, (key, value) in enumerate(members.items()):
        file.write(f"{',' if number else '{'}{compact(key)}:")
        if isinstance(value, JsonList):
            value.close()
            value.file.seek(0)
            shutil.copyfileobj(value.file, file)
        else:
            file.write(compact(value))
    file.write("}")


def is_found(actor: Record) -> bool:
    """Whether its box is the scene build's estimate, and no label of the log's. Release 0.1.0 found none."""
    return bool(actor.get("found"))


def compact(record: object) -> str:
    return json.dumps(record, separators=(",", ":"))
