"""COCO's instance format: one file for everything, and one for each split."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from reindrive.datasets.clips import Exporter, JsonList, Record, StoredClip, is_found, write_object
from reindrive.datasets.unlabelled_objects import VEHICLES
from reindrive_scene.geometry import invert
from reindrive_scene.state import Kind

CATEGORY_IDS = {kind.value: number for number, kind in enumerate(Kind, 1)}
_ALL = ""
"""Stands for every split together."""
_HEAD = {
    "info": {"description": "Made with ReinDriveGen. README.md gives the sources and their terms.", "version": "1"},
    "categories": [
        {"id": number, "name": name, "supercategory": "vehicle" if name in VEHICLES else name}
        for name, number in CATEGORY_IDS.items()
    ],
}


class Coco(Exporter):
    def __init__(self, folder: Path, splits: list[str], files: ExitStack) -> None:
        super().__init__(folder, splits, files)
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
            _add(self._images, clip.split, entry | {"observed": image["observed"]} | clip.origin)

            actors, camera_from_world = {each["instance"]: each for each in frame["actors"]}, invert(world_from_camera)
            for sighting in image["objects"]:
                actor = actors[sighting["instance"]]
                details = {
                    "area": sighting["pixels"],
                    "iscrowd": 0,
                    "segmentation": {"size": [camera.height, camera.width], "counts": sighting["mask"]},
                    "track_id": self._tracks.setdefault(actor["id"], self._track_count + len(self._tracks) + 1),
                    "actor": actor["id"],
                    "full_bbox": _corner_and_size(sighting["full_box"]),
                    **{key: sighting[key] for key in ("instance", "visibility", "truncation")},
                    **{key: actor[key] for key in ("edited", "size", "speed")},
                    "found": is_found(actor),
                    "camera_from_actor": (camera_from_world @ actor["world_from_actor"]).round(5).tolist(),
                }
                self._annotate(clip, [actor["kind"]], sighting["box"], details)
            for region in image["ignore"]:
                left, top, right, bottom = region["box"]
                details = {
                    "area": (right - left) * (bottom - top),
                    "iscrowd": 1,  # With no `ignore` key, which Detectron2 refuses and MMDetection drops.
                    "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
                    "found_by": region["found_by"],
                }
                # A crowd excuses only detections of its own category.
                self._annotate(clip, region["kinds"], region["box"], details)

    def finish(self) -> None:
        licences = [{"id": number, "name": terms, "url": ""} for terms, number in self._licences.items()]
        for split, images in self._images.items():
            file = self.open("annotations.json" if split == _ALL else f"annotations_{split}.json")
            write_object(
                file, {**_HEAD, "images": images, "annotations": self._annotations[split], "licenses": licences}
            )

    def _annotate(self, clip: StoredClip, kinds: list[str], box: list[int], details: Record) -> None:
        """One annotation for each kind."""
        for kind in kinds:
            self._annotation_count += 1
            ids = {"id": self._annotation_count, "category_id": CATEGORY_IDS[kind], "image_id": self._image_count}
            _add(self._annotations, clip.split, {**ids, "bbox": _corner_and_size(box), **details})


def _add(lists: dict[str, JsonList], split: str, record: Record) -> None:
    lists[_ALL].add(record)
    lists[split].add(record)


def _corner_and_size(box: list[int]) -> list[int]:
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]
