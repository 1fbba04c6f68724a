"""ultralytics' layout for detection: images/SPLIT, labels/SPLIT and data.yaml."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import cv2
import yaml

from reindrive.datasets.classes import ClassMap
from reindrive.datasets.clips import Exporter, Record, StoredClip, compact, label_details

_PADDING_GREY = 114
"""What ultralytics pads its images with."""


class Yolo(Exporter):
    def __init__(self, folder: Path, splits: list[str], classes: ClassMap, files: ExitStack) -> None:
        super().__init__(folder, splits, classes, files)
        self._numbers = {name: number for number, name in enumerate(classes.numbers)}
        self._samples = self.open("samples.jsonl")
        self._counts: Counter[str] = Counter()

    def add(self, clip: StoredClip) -> None:
        for index, frame, camera, image in clip.images():
            source, name = clip.files(camera, index)["rgb"], f"{clip.split}/{self._counts.total():06d}"
            self._counts[clip.split] += 1
            if image["ignore"]:
                self.path(f"images/{name}{source.suffix}").write_bytes(_painted_over(source, image))
            else:
                self.link(source, f"images/{name}{source.suffix}")
            objects, lines = clip.objects(frame, image), []
            for actor, sighting in objects:
                left, top, right, bottom = sighting["box"]
                x, width = (left + right) / 2 / camera.width, (right - left) / camera.width
                y, height = (top + bottom) / 2 / camera.height, (bottom - top) / camera.height
                lines.append(f"{self._numbers[actor['class']]} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n")
            self.path(f"labels/{name}.txt").write_text("".join(lines))
            sample = {"sample": name, "camera": camera.name, "frame": index, "time": frame["time"]}
            self._samples.write(compact(sample | label_details(objects) | clip.origin) + "\n")

    def finish(self) -> None:
        # With no `path`, ultralytics looks beside the file, so the folder can be moved.
        folders = {split: f"images/{split}" for split in self._counts if split in ("train", "val", "test")}
        if "train" in folders and "val" not in folders:
            folders["val"] = folders["train"]
            self.notes.append("ultralytics demands a `val`, so data.yaml gives it `train`: its scores prove nothing.")
        content = folders | {"names": dict(enumerate(self._numbers))}
        yaml.safe_dump(content, self.open("data.yaml"), sort_keys=False)


def _painted_over(path: Path, image: Record) -> bytes:
    """The format has no ignore regions, and what they hold must not be learned as background."""
    pixels = cv2.imread(str(path))
    assert pixels is not None
    painted = pixels.copy()
    for left, top, right, bottom in (region["box"] for region in image["ignore"]):
        painted[top:bottom, left:right] = _PADDING_GREY
    for left, top, right, bottom in (sighting["box"] for sighting in image["objects"]):
        painted[top:bottom, left:right] = pixels[top:bottom, left:right]
    return cv2.imencode(path.suffix, painted)[1].tobytes()
