"""COCO's instance format: one file for everything, and one for each split."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from reindrive.datasets.classes import ClassMap
from reindrive.datasets.clips import Exporter, JsonList, Record, StoredClip, write_object
from reindrive.datasets.unlabelled_objects import VEHICLES
from reindrive_scene.geometry import invert
from reindrive_scene.optics import ImperfectCamera

_ALL = ""
"""Stands for every split together."""
_INFO = {"description": "Made with ReinDriveGen. README.md gives the sources and their terms.", "version": "1"}


class Coco(Exporter):
    def __init__(self, folder: Path, splits: list[str], classes: ClassMap, files: ExitStack) -> None:
        super().__init__(folder, splits, classes, files)
        self._images = {split: self.spool() for split in (_ALL, *splits)}
        self._annotations = {split: self.spool() for split in (_ALL, *splits)}
        self._licences: dict[str, int] = {}
        self._image_count = self._annotation_count = 0
        self._tracks: dict[str, int] = {}
        self._track_count = 0

    def add(self, clip: StoredClip) -> None:
        self._track_count, self._tracks = self._track_count + len(self._tracks), {}
        licence = self._licences.setdefault(" ".join(clip.run["terms"]), len(self._licences) + 1)
        for index, frame, camera, image in clip.images():
            self._image_count += 1
            names = {}
            for channel, path in clip.files(camera, index).items():
                key, folder = ("file_name", "images") if channel == "rgb" else (f"{channel}_file", channel)
                names[key] = f"{folder}/{clip.run['id']}/{camera.name}_{path.name}"
                self.link(path, names[key])
            world_from_camera = np.array(frame["world_from_ego"]) @ camera.ego_from_camera
            entry = {"id": self._image_count, **names, "width": camera.width, "height": camera.height}
            entry |= {"license": licence, "camera": camera.name, "frame": index, "time": frame["time"]}
            entry |= {"intrinsics": camera.matrix.tolist(), "world_from_camera": world_from_camera.round(6).tolist()}
            entry |= {"distortion": camera.distortion} | (
                camera.imperfections if isinstance(camera, ImperfectCamera) else {}
            )
            _add(self._images, clip.split, entry | {"observed": image["observed"]} | clip.origin)

            camera_from_world = invert(world_from_camera)
            for actor, sighting in clip.objects(frame, image):
                details = {
                    "area": sighting["pixels"],
                    "iscrowd": 0,
                    "segmentation": {"size": [camera.height, camera.width], "counts": sighting["mask"]},
                    "track_id": self._tracks.setdefault(actor["id"], self._track_count + len(self._tracks) + 1),
                    "actor": actor["id"],
                    "full_bbox": _corner_and_size(sighting["full_box"]),
                    **{key: sighting[key] for key in ("instance", "visibility", "truncation", "edited", "observed")},
                    **{key: actor[key] for key in ("source", "found", "size", "speed")},
                    "camera_from_actor": (camera_from_world @ actor["world_from_actor"]).round(5).tolist(),
                }
                self._annotate(clip, [actor["class"]], sighting["box"], details)
            for region in image["ignore"]:
                left, top, right, bottom = region["box"]
                details = {
                    "area": (right - left) * (bottom - top),
                    "iscrowd": 1,  # With no `ignore` key, which Detectron2 refuses and MMDetection drops.
                    "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
                    "found_by": region["found_by"],
                }
                # A crowd excuses only detections of its own category.
                self._annotate(clip, region["classes"], region["box"], details)

    def finish(self) -> None:
        licences = [{"id": number, "name": terms, "url": ""} for terms, number in self._licences.items()]
        categories = [
            {"id": number, "name": name, "supercategory": "vehicle" if name in VEHICLES else name}
            for name, number in self.classes.numbers.items()
        ]
        for split, images in self._images.items():
            file = self.open("annotations.json" if split == _ALL else f"annotations_{split}.json")
            lists = {"images": images, "annotations": self._annotations[split]}
            write_object(file, {"info": _INFO, "categories": categories, **lists, "licenses": licences})

    def _annotate(self, clip: StoredClip, classes: list[str], box: list[int], details: Record) -> None:
        """One annotation for each class."""
        for name in classes:
            self._annotation_count += 1
            ids = {"id": self._annotation_count, "category_id": self.classes.numbers[name]}
            annotation = {**ids, "image_id": self._image_count, "bbox": _corner_and_size(box), **details}
            _add(self._annotations, clip.split, annotation)


def _add(lists: dict[str, JsonList], split: str, record: Record) -> None:
    lists[_ALL].add(record)
    lists[split].add(record)


def _corner_and_size(box: list[int]) -> list[int]:
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]
