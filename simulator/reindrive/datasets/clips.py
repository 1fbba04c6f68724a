"""Finished clips, as the exporters read them."""

import json
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.recfunctions import require_fields

from reindrive.datasets.classes import IGNORE, ClassMap
from reindrive.outputs.frame_files import LIDAR_POINT, image_path, scan_path
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array
from reindrive_scene.optics import camera_from
from reindrive_scene.scene import Scene
from reindrive_scene.support.checksums import checksum
from reindrive_scene.support.errors import InputError

LABELS = "labels.json"
Record = dict[str, Any]
REPEATED = "they repeat an earlier image"
_ORIGIN_KEYS = ("scene", "scenario", "index", "parameters", "shift", "ego_speed", "seed", "generator", "weights")


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredClip:
    folder: Path
    run: Record
    """Its run.json."""
    scene_folder: Path
    split: str
    min_observed: float
    classes: ClassMap = field(default_factory=ClassMap)

    @cached_property
    def labels(self) -> Record:
        """Its labels.json, in which each actor has gained its `class`, and each ignore region its `classes`."""
        try:
            labels = dict(json.loads((self.folder / LABELS).read_bytes()))
        except (FileNotFoundError, ValueError) as error:
            raise InputError(f"{self.folder / LABELS}: missing or damaged. Delete its folder, and rerun") from error
        if any("source" not in actor for frame in labels["frames"] for actor in frame["actors"]):
            _upgrade(labels, Scene.open(self.scene_folder))
        for frame in labels["frames"]:
            _classify(frame, self.classes)
        return labels

    @cached_property
    def cameras(self) -> list[Camera]:
        return [camera_from(entry) for entry in self.labels["cameras"]]

    @property
    def origin(self) -> Record:
        """Where its samples came from."""
        return {"run": self.run["id"], "split": self.split} | {key: self.run[key] for key in _ORIGIN_KEYS}

    def why_dropped(self, image: Record) -> str | None:
        if image["observed"] < self.min_observed:
            return "too little was observed"
        if image.get("torn"):
            return "a labelled actor is torn"
        if image["disagreement"]:
            return "the detector disagrees"
        return REPEATED if image.get("repeated") else None

    def mark_repeats(self, exported: set[str]) -> None:
        """Leave out the images whose checksums are among those `exported`, and add the others'."""
        for index, _, camera, image in self.images():
            content = checksum(self.files(camera, index)["rgb"])
            image["repeated"] = content in exported
            exported.add(content)

    @staticmethod
    def objects(frame: Record, image: Record) -> list[tuple[Record, Record]]:
        """Each actor that has a box in the image, with its sighting."""
        actors = {actor["instance"]: actor for actor in frame["actors"]}
        return [(actors[sighting["instance"]], sighting) for sighting in image["objects"]]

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
        """Release 0.1.0 stored no intensity, which reads as zeros."""
        return np.asarray(require_fields(np.load(scan_path(self.folder, index)), LIDAR_POINT))


def _upgrade(labels: Record, scene: Scene) -> None:
    """Release 0.1.0 said only whether an actor was the scenario's own."""
    for frame in labels["frames"]:
        for actor in frame["actors"]:
            source = "inserted" if actor["id"] not in scene.actors else "moved" if actor["edited"] else "recorded"
            actor |= {"source": source, "found": bool(actor.get("found")), "look": None}
        edited = {actor["instance"]: actor["edited"] for actor in frame["actors"]}
        for sighting in (each for image in frame["images"].values() for each in image["objects"]):
            sighting |= {"edited": edited[sighting["instance"]], "observed": None}


def _classify(frame: Record, classes: ClassMap) -> None:
    for actor in frame["actors"]:
        actor["class"] = classes.of_actor(actor)
    ignored = {actor["instance"] for actor in frame["actors"] if actor["class"] == IGNORE}
    frame["actors"] = [actor for actor in frame["actors"] if actor["instance"] not in ignored]
    for image in frame["images"].values():
        for region in image["ignore"]:
            region["classes"] = classes.of_region(region["kinds"])
        image["ignore"] += [
            {"box": sighting["box"], "classes": list(classes.numbers), "found_by": "class"}
            for sighting in image["objects"]
            if sighting["instance"] in ignored
        ]
        image["objects"] = [sighting for sighting in image["objects"] if sighting["instance"] not in ignored]


class Exporter(ABC):
    """Writes one format into an empty folder, a clip at a time, so that memory does not grow with the dataset."""

    needs_lidar = False
    image_format: str | None = None
    """The suffix that its images must have, if it prescribes one."""

    def __init__(self, folder: Path, splits: list[str], classes: ClassMap, files: ExitStack) -> None:
        self.folder, self.splits, self.classes, self._files = folder, splits, classes, files
        self.notes: list[str] = []
        """What the card should say of this format alone."""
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


def label_details(objects: list[tuple[Record, Record]]) -> Record:
    """What a line of a label file has no place for, in the lines' order."""
    keys = {"tracks": "id", "instances": "instance", "sources": "source", "found": "found"}
    details = {name: [actor[key] for actor, _ in objects] for name, key in keys.items()}
    return details | {key: [sighting[key] for _, sighting in objects] for key in ("edited", "observed")}


def compact(record: object) -> str:
    return json.dumps(record, separators=(",", ":"))
