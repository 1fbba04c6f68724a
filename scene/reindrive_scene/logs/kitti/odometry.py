"""KITTI's odometry benchmark: `sequences/NN` and `poses/NN.txt`. It has no boxes."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from reindrive_scene.geometry import checked_pose, invert
from reindrive_scene.logs.files import numbered_files, read_number_rows
from reindrive_scene.logs.kitti.rig import KittiCalibration, KittiLog, read_velodyne
from reindrive_scene.logs.log import NO_POSE, FoundLogs, LogFrame, Scan
from reindrive_scene.support.errors import InputError

COLOUR_CAMERAS = ("image_2", "image_3")


def find_logs(path: Path) -> FoundLogs:
    folders = [path, *path.glob("[0-9][0-9]"), *path.glob("sequences/[!.]*"), *path.glob("dataset/sequences/[!.]*")]
    return {
        folder.resolve().name: partial(KittiOdometry, folder)
        for folder in folders
        if any((folder / name).exists() for name in ("times.txt", "calib.txt"))
        and any((folder / name).is_dir() for name in ("velodyne", "image_0", *COLOUR_CAMERAS))
    }


class KittiOdometry(KittiLog):
    """The ego's axes are the Velodyne's. The scans come with the ego's motion taken out."""

    ego_center = (0.52, 0.0)
    terms = "KITTI odometry benchmark: Geiger, Lenz and Urtasun (2012). CC BY-NC-SA 3.0."

    def __init__(self, folder: Path) -> None:
        sequence = folder.resolve()
        self.name = f"kitti-odometry-{sequence.name}"
        self._find_images({name: folder / name for name in COLOUR_CAMERAS})
        self._scans = numbered_files(folder / "velodyne", ".bin")
        if not self._scans:
            raise InputError(f"{folder / 'velodyne'}: is missing or empty. It comes in data_odometry_velodyne.zip")
        rig = KittiCalibration(folder / "calib.txt", "data_odometry_calib.zip")
        rectified_from_ego = rig.transform("Tr")
        ego_from_rectified = invert(rectified_from_ego)
        self.cameras = tuple(
            rig.camera(name, f"P{name[-1]}", self._image_size(name), ego_from_rectified) for name in self._images
        )

        self._times = read_number_rows(folder / "times.txt", 1)[:, 0]
        last = max(number for files in (self._scans, *self._images.values()) for number in files)
        if last >= len(self._times):
            raise InputError(f"{folder / 'times.txt'}: has {len(self._times)} lines, but there is a frame {last}")
        # SemanticKITTI keeps the poses in the sequence. Sequences 11 to 21 have none.
        places = [root.parent.parent / "poses" / f"{root.name}.txt" for root in (folder.absolute(), sequence)]
        self._poses = [NO_POSE] * len(self._times)
        if path := next((place for place in (*places, folder / "poses.txt") if place.exists()), None):
            self._poses = [
                ego_from_rectified @ checked_pose(row.reshape(3, 4), f"{path}, line {line}") @ rectified_from_ego
                for line, row in enumerate(read_number_rows(path, 12), 1)
            ]
            if len(self._poses) != len(self._times):
                raise InputError(f"{path}: has {len(self._poses)} lines, and {folder / 'times.txt'} {len(self._times)}")

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        for number, (time, world_from_ego) in enumerate(zip(self._times.tolist(), self._poses, strict=True)):
            if numbers is not None and number not in numbers:
                continue
            scans = []
            if number in self._scans:
                points, intensity = read_velodyne(self._scans[number])
                scans.append(Scan(points=points, origin=(0.0, 0.0, 0.0), intensity=intensity))
            images = self._images_of(number, cameras)
            yield LogFrame(number=number, time=time, world_from_ego=world_from_ego, scans=scans, images=images)
