"""KITTI raw drives, in their synced and rectified form."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from lxml import etree

from reindrive_scene.geometry import Array, Pose, invert, pose_after
from reindrive_scene.logs.files import numbered_files, parse_numbers, read_bytes, read_text
from reindrive_scene.logs.kitti.drive import OXTS_FIELDS, Fix, Turn, kind_of
from reindrive_scene.logs.kitti.rig import KittiCalibration, KittiLog
from reindrive_scene.logs.kitti.timestamps import frame_times
from reindrive_scene.logs.log import Box, FoundLogs, LogFrame
from reindrive_scene.support.errors import InputError

COLOUR_CAMERAS = ("image_02", "image_03")


def find_logs(path: Path) -> FoundLogs:
    return {
        folder.resolve().name: partial(KittiRaw, folder)
        for folder in [path, *path.glob("[!.]*"), *path.glob("*/*_sync")]
        if any((folder / stream / "data").is_dir() for stream in ("oxts", "velodyne_points", *COLOUR_CAMERAS))
    }


class KittiRaw(KittiLog):
    """A `<date>_drive_NNNN_sync` folder, with the calibration files beside it."""

    terms = "KITTI raw data: Geiger, Lenz, Stiller and Urtasun (2013). CC BY-NC-SA 3.0."

    def __init__(self, folder: Path) -> None:
        self.name = folder.resolve().name
        if self.name.endswith("_extract"):
            raise InputError(f"{folder}: is KITTI's unsynced form. Download the synced and rectified drive (_sync)")
        self._fixes = numbered_files(folder / "oxts" / "data", ".txt")
        if not self._fixes:
            raise InputError(f"{folder / 'oxts' / 'data'}: is missing or empty, so the drive has no poses")
        self._scans = numbered_files(folder / "velodyne_points" / "data", ".bin")
        self._find_images({name: folder / name / "data" for name in COLOUR_CAMERAS})

        self._ego_from_lidar = invert(_transform(_calibration(folder, "calib_imu_to_velo.txt")))
        ego_from_reference = self._ego_from_lidar @ invert(_transform(_calibration(folder, "calib_velo_to_cam.txt")))
        rig = _calibration(folder, "calib_cam_to_cam.txt")
        ego_from_rectified = ego_from_reference @ invert(rig.rotation("R_rect_00"))
        sizes = {name: rig.numbers(f"S_rect_{name[-2:]}", 2) for name in self._images}
        self.cameras = tuple(
            rig.camera(name, f"P_rect_{name[-2:]}", (round(width), round(height)), ego_from_rectified)
            for name, (width, height) in sizes.items()
        )

        self._times = frame_times(folder, self._fixes, self._scans)
        self._first_record = _read_oxts(self._fixes[min(self._fixes)])
        tracklets = folder / "tracklet_labels.xml"
        self._labels = _read_tracklets(tracklets) if tracklets.exists() else {}

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        for number, path in sorted(self._fixes.items()):
            if numbers is not None and number not in numbers:
                continue
            fix, times = Fix.of(_read_oxts(path), self._first_record, str(path)), self._times[number]
            turn = Turn(self._ego_from_lidar, fix, times.sweep_seconds)
            yield LogFrame(
                number=number,
                time=times.trigger,
                world_from_ego=pose_after(
                    fix.world_from_ego, fix.velocity, fix.angular_velocity, times.trigger - times.fix
                ),
                scans=[turn.scan(self._scans[number])] if number in self._scans else [],
                images=self._images_of(number, cameras),
                boxes=[turn.box(label) for label in self._labels.get(number, ())],
            )


def _calibration(drive: Path, name: str) -> KittiCalibration:
    # The folder that holds a link to a drive may differ from the one that holds the drive.
    places = [drive.absolute().parent / name, drive.resolve().parent / name, drive / name]
    return KittiCalibration(next((path for path in places if path.exists()), places[1]), "<date>_calib.zip")


def _transform(calibration: KittiCalibration) -> Pose:
    transform = calibration.rotation("R")
    transform[:3, 3] = calibration.numbers("T", 3)
    return transform


def _read_oxts(path: Path) -> Array:
    return parse_numbers(read_text(path), OXTS_FIELDS, str(path))


def _read_tracklets(path: Path) -> dict[int, list[Box]]:
    """Boxes in the Velodyne's axes, by frame number."""

    def numbers(element: etree._Element, *tags: str) -> list[float]:
        text = " ".join(element.findtext(tag) or "" for tag in tags)
        return parse_numbers(text, len(tags), f"{path}, line {element.sourceline}, {' '.join(tags)}").tolist()

    try:
        tracklets = etree.fromstring(read_bytes(path), etree.XMLParser(resolve_entities=False)).find("tracklets")
    except etree.XMLSyntaxError as error:
        raise InputError(f"{path}: is not valid XML: {error.msg}") from None
    if tracklets is None:
        raise InputError(f"{path}: has no <tracklets> element")
    labels: dict[int, list[Box]] = {}
    for index, tracklet in enumerate(tracklets.iterfind("item")):
        kind = kind_of((tracklet.findtext("objectType") or "").strip(), f"{path}, line {tracklet.sourceline}")
        length, width, height, first = numbers(tracklet, "l", "w", "h", "first_frame")
        for number, item in enumerate(tracklet.iterfind("poses/item"), int(first)):
            x, y, bottom, heading = numbers(item, "tx", "ty", "tz", "rz")
            center, size = (x, y, bottom + height / 2), (length, width, height)
            label = Box(id=f"{kind}_{index}", kind=kind, center=center, size=size, heading=heading)
            labels.setdefault(number, []).append(label)
    return labels
