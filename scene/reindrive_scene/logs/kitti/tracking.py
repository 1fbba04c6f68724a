"""KITTI's tracking benchmark: `training/` or `testing/`, with a file or a folder for each sequence in each stream."""

import math
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from reindrive_scene.geometry import Pose, invert, transform_points
from reindrive_scene.logs.files import numbered_files, parse_numbers, read_number_rows, read_text
from reindrive_scene.logs.kitti.drive import OXTS_FIELDS, USUAL_SWEEP_SECONDS, Fix, Turn, kind_of
from reindrive_scene.logs.kitti.rig import KittiCalibration, KittiLog
from reindrive_scene.logs.log import Box, FoundLogs, LogFrame
from reindrive_scene.support.errors import InputError

COLOUR_CAMERAS = ("image_02", "image_03")


def find_logs(path: Path) -> FoundLogs:
    splits = {"": path, "training/": path / "training", "testing/": path / "testing"}
    return {
        prefix + folder.name: partial(KittiTracking, split, folder.name)
        for prefix, split in splits.items()
        for stream in ("velodyne", *COLOUR_CAMERAS)
        for folder in split.glob(f"{stream}/[0-9][0-9][0-9][0-9]")
    }


class KittiTracking(KittiLog):
    """The layout has no timestamps, so frames are one usual turn of the Velodyne apart."""

    terms = "KITTI tracking benchmark: Geiger, Lenz and Urtasun (2012). CC BY-NC-SA 3.0."

    def __init__(self, split: Path, sequence: str) -> None:
        self.name = f"kitti-{split.resolve().name}-{sequence}"
        self._find_images({name: split / name / sequence for name in COLOUR_CAMERAS})
        self._scans = numbered_files(split / "velodyne" / sequence, ".bin")
        if not self._scans:
            raise InputError(f"{split / 'velodyne' / sequence}: is missing or empty, so the sequence has no scans")
        rig = KittiCalibration(split / "calib" / f"{sequence}.txt", "data_tracking_calib.zip")
        self._ego_from_lidar = invert(rig.transform("Tr_imu_velo"))
        lidar_from_rectified = invert(rig.rotation("R_rect") @ rig.transform("Tr_velo_cam"))
        self.cameras = tuple(
            rig.camera(name, f"P{name[-1]}", self._image_size(name), self._ego_from_lidar @ lidar_from_rectified)
            for name in self._images
        )

        oxts = split / "oxts" / f"{sequence}.txt"
        records = read_number_rows(oxts, OXTS_FIELDS)
        self._fixes = [Fix.of(record, records[0], f"{oxts}, line {line}") for line, record in enumerate(records, 1)]
        last = max(number for files in (self._scans, *self._images.values()) for number in files)
        if last >= len(records):
            raise InputError(f"{oxts}: has {len(records)} lines, but there is a frame {last}")
        labels = split / "label_02" / f"{sequence}.txt"
        self._labels = _read_labels(labels, lidar_from_rectified) if labels.exists() else {}

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        for number, fix in enumerate(self._fixes):
            if numbers is not None and number not in numbers:
                continue
            turn = Turn(self._ego_from_lidar, fix)
            yield LogFrame(
                number=number,
                time=number * USUAL_SWEEP_SECONDS,
                world_from_ego=fix.world_from_ego,
                scans=[turn.scan(self._scans[number])] if number in self._scans else [],
                images=self._images_of(number, cameras),
                boxes=[turn.box(label) for label in self._labels.get(number, ())],
            )


def _read_labels(path: Path, lidar_from_rectified: Pose) -> dict[int, list[Box]]:
    """Boxes in the Velodyne's axes, by frame number. The file gives their bottom centres in camera 0's axes."""
    labels: dict[int, list[Box]] = {}
    for line, words in enumerate(map(str.split, read_text(path).splitlines()), 1):
        if not words or words[2:3] == ["DontCare"]:
            continue
        where = f"{path}, line {line}"
        # A tracker's results end with a score.
        values = parse_numbers(" ".join(words[:2] + words[3:17]), 16, where).tolist()
        number, track, *_, height, width, length, x, y, z, angle = values
        kind = kind_of(words[2], where)
        center = transform_points(lidar_from_rectified, np.array([x, y - height / 2, z]))
        ahead = lidar_from_rectified[:3, :3] @ (math.cos(angle), 0.0, -math.sin(angle))
        heading = math.atan2(ahead[1], ahead[0])
        box = Box(
            id=f"{kind}_{track:.0f}", kind=kind, center=tuple(center), size=(length, width, height), heading=heading
        )
        labels.setdefault(int(number), []).append(box)
    return labels
