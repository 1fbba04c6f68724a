"""KITTI raw drives, in their synced and rectified form."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from lxml import etree

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, Size, checked_pose, invert, pose, pose_after, transform_points
from reindrive_scene.logs.image_files import check_image
from reindrive_scene.logs.log import Box, Image, Log, LogFrame, Scan
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError, suggestion

EARTH_RADIUS = 6378137.0
USUAL_SWEEP_SECONDS = 0.1036
COLOUR_CAMERAS = ("image_02", "image_03")
KINDS = {
    "car": Kind.CAR,
    "van": Kind.VAN,
    "truck": Kind.TRUCK,
    "tram": Kind.BUS,
    "cyclist": Kind.CYCLIST,
    "pedestrian": Kind.PEDESTRIAN,
    "person": Kind.PEDESTRIAN,
    "person (sitting)": Kind.PEDESTRIAN,
    "person_sitting": Kind.PEDESTRIAN,
    "sitter": Kind.PEDESTRIAN,
    "misc": Kind.OBSTACLE,
}


def is_kitti_drive(path: Path) -> bool:
    return any((path / stream).is_dir() for stream in ("oxts", "velodyne_points", *COLOUR_CAMERAS))


@dataclass(frozen=True)
class _Fix:
    """One OXTS record. The velocities are in ego axes."""

    world_from_ego: Pose
    velocity: Array
    angular_velocity: Array


@dataclass(frozen=True)
class _Label:
    """One pose of a tracklet, in the Velodyne's axes."""

    id: str
    kind: Kind
    size: Size
    center: tuple[float, float, float]
    heading: float


class KittiLog(Log):
    """A `<date>_drive_NNNN_sync` folder, with the calibration files beside it. The ego's axes are the IMU's."""

    ego_size = (4.77, 1.82, 1.52)
    ego_center = (1.33, -0.32)
    sees_own_body = False
    terms = "KITTI raw data: Geiger, Lenz, Stiller and Urtasun (2013). CC BY-NC-SA 3.0."

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.name = folder.resolve().name
        if self.name.endswith("_extract"):
            raise InputError(f"{folder}: is KITTI's unsynced form. Download the synced and rectified drive (_sync)")
        self._fixes = _numbered_files(folder / "oxts", ".txt")
        if not self._fixes:
            raise InputError(f"{folder / 'oxts' / 'data'}: is missing or empty, so the drive has no poses")
        self._scans = _numbered_files(folder / "velodyne_points", ".bin")
        self._images = {name: files for name in COLOUR_CAMERAS if (files := _numbered_files(folder / name, ".png"))}
        if not self._images:
            raise InputError(f"{folder}: has no colour image in image_02/data or image_03/data")

        self._ego_from_lidar = invert(_Calibration(folder, "calib_imu_to_velo.txt").transform())
        ego_from_reference = self._ego_from_lidar @ invert(_Calibration(folder, "calib_velo_to_cam.txt").transform())
        rig = _Calibration(folder, "calib_cam_to_cam.txt")
        self.cameras = tuple(rig.camera(name, ego_from_reference) for name in self._images)

        self._fix_times = _read_times(folder / "oxts" / "timestamps.txt")
        self._trigger_times, self._sweep_starts, self._sweep_ends = (
            _read_times(path) if (path := folder / "velodyne_points" / name).exists() else {}
            for name in ("timestamps.txt", "timestamps_start.txt", "timestamps_end.txt")
        )
        self._origin = _read_oxts(self._fixes[min(self._fixes)])[:3]
        tracklets = folder / "tracklet_labels.xml"
        self._labels = _read_tracklets(tracklets) if tracklets.exists() else {}

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        wanted = [camera for camera in self.cameras if cameras is None or camera.name in cameras]
        for number in sorted(self._fixes):
            if numbers is None or number in numbers:
                yield self._frame(number, wanted)

    def _frame(self, number: int, cameras: list[Camera]) -> LogFrame:
        if number not in self._fix_times:
            raise InputError(f"{self._folder / 'oxts' / 'timestamps.txt'}: has no line for frame {number}")
        # The Velodyne triggers the cameras as it faces forward. Their own stamps say when the image arrived.
        fix_time = self._fix_times[number]
        time = self._trigger_times.get(number, fix_time)
        if abs(time - fix_time) > 0.5:
            raise InputError(
                f"{self._folder}: the timestamps of oxts and velodyne_points are "
                f"{abs(time - fix_time):.1f} s apart at frame {number}, so they are not synced"
            )
        fix = self._fix(number)
        images = {}
        for camera in cameras:
            if path := self._images[camera.name].get(number):
                images[camera.name] = Image(data=_read(path))
                check_image(images[camera.name].data, camera, str(path))
        return LogFrame(
            number=number,
            time=time,
            world_from_ego=pose_after(fix.world_from_ego, fix.velocity, fix.angular_velocity, time - fix_time),
            scans=[self._scan(number, fix)] if number in self._scans else [],
            images=images,
            boxes=[self._box(label, number, fix) for label in self._labels.get(number, ())],
        )

    def _fix(self, number: int) -> _Fix:
        values = _read_oxts(self._fixes[number])
        scale = EARTH_RADIUS * math.cos(math.radians(self._origin[0]))
        x, y = scale * (_mercator(*values[:2]) - _mercator(*self._origin[:2]))
        world_from_ego = pose(x, y, values[2] - self._origin[2], roll=values[3], pitch=values[4], yaw=values[5])
        east_north_up = values[[7, 6, 10]]
        return _Fix(world_from_ego, world_from_ego[:3, :3].T @ east_north_up, values[17:20])

    def _scan(self, number: int, fix: _Fix) -> Scan:
        path = self._scans[number]
        data = _read(path)
        if not data or len(data) % 16:
            raise InputError(f"{path}: is truncated: {len(data)} bytes, where a scan is a run of 16-byte points")
        points = self._deskewed(np.frombuffer(data, "<f4").reshape(-1, 4)[:, :3], number, fix)
        return Scan(points=points.astype(np.float32), origin=tuple(self._ego_from_lidar[:3, 3]))

    def _deskewed(self, points: Array, number: int, fix: _Fix) -> Array:
        """Velodyne points in the ego's axes at the trigger time. The sweep runs clockwise from straight behind."""
        sweep = USUAL_SWEEP_SECONDS
        if number in self._sweep_starts and number in self._sweep_ends:
            sweep = self._sweep_ends[number] - self._sweep_starts[number]
        delay = np.arctan2(points[:, 1], points[:, 0]) * (-sweep / math.tau)
        in_ego = transform_points(self._ego_from_lidar, points)
        spin = np.cross(fix.angular_velocity, np.eye(3))
        return in_ego + delay[:, None] * (fix.velocity + in_ego @ spin)

    def _box(self, label: _Label, number: int, fix: _Fix) -> Box:
        # Labels were fitted to the raw scans, so they move with their points.
        center = self._deskewed(np.array([label.center]), number, fix)[0]
        ahead = self._ego_from_lidar[:3, :3] @ (math.cos(label.heading), math.sin(label.heading), 0.0)
        heading = math.atan2(ahead[1], ahead[0])
        return Box(id=label.id, kind=label.kind, center=tuple(center), size=label.size, heading=heading)


class _Calibration:
    """One of the `calib_*.txt` files, whose lines are `key: numbers`."""

    def __init__(self, drive: Path, name: str) -> None:
        # The folder that holds a link to a drive may differ from the one that holds the drive.
        places = [drive.absolute().parent / name, drive.resolve().parent / name, drive / name]
        found = next((path for path in places if path.exists()), None)
        if found is None:
            raise InputError(f"{places[1]}: this calibration file is missing. It comes in KITTI's <date>_calib.zip")
        self._path = found
        self._entries: dict[str, set[str]] = {}
        for key, _, text in (line.partition(":") for line in _read_text(found).splitlines()):
            self._entries.setdefault(key.strip(), set()).add(text.strip())

    def numbers(self, key: str, *shape: int) -> Array:
        if key not in self._entries:
            raise InputError(f"{self._path}: has no {key} line")
        text, *others = self._entries[key]
        if others:
            raise InputError(f"{self._path}: has {key} lines that disagree")
        return _numbers(text, math.prod(shape), f"{self._path}, {key}").reshape(shape)

    def transform(self) -> Pose:
        return checked_pose(np.hstack([self.numbers("R", 3, 3), self.numbers("T", 3, 1)]), f"{self._path}, R and T")

    def camera(self, name: str, ego_from_reference: Pose) -> Camera:
        projection = self.numbers(f"P_rect_{name[-2:]}", 3, 4)
        width, height = self.numbers(f"S_rect_{name[-2:]}", 2)
        rectification = self.numbers("R_rect_00", 3, 3)
        try:
            offset = np.linalg.solve(projection[:, :3], projection[:, 3])
            camera_from_reference = checked_pose(np.column_stack([rectification, offset]), "R_rect_00")
            return Camera(
                name=name,
                width=round(width),
                height=round(height),
                fx=float(projection[0, 0]),
                fy=float(projection[1, 1]),
                cx=float(projection[0, 2]),
                cy=float(projection[1, 2]),
                ego_from_camera=ego_from_reference @ invert(camera_from_reference),
            )
        except (InputError, np.linalg.LinAlgError) as error:
            raise InputError(f"{self._path}: the calibration of {name} cannot be used: {error}") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def _read_text(path: Path) -> str:
    try:
        return _read(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text") from None


def _numbers(text: str, count: int, where: str) -> Array:
    try:
        values = np.array(text.split(), dtype=np.float64)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    if len(values) != count:
        raise InputError(f"{where}: expected {count} numbers, found {len(values)}")
    if not np.isfinite(values).all():
        raise InputError(f"{where}: holds a number that is not finite")
    return values


def _read_oxts(path: Path) -> Array:
    values = _numbers(_read_text(path), 30, str(path))
    if abs(values[0]) >= 90:
        raise InputError(f"{path}: the latitude is {values[0]} degrees")
    return values


def _mercator(latitude: float, longitude: float) -> Array:
    return np.array([math.radians(longitude), math.log(math.tan(math.radians(45 + latitude / 2)))])


def _numbered_files(stream: Path, suffix: str) -> dict[int, Path]:
    return {int(path.stem): path for path in (stream / "data").glob(f"*{suffix}") if path.stem.isdecimal()}


def _read_times(path: Path) -> dict[int, float]:
    """Seconds by frame number. KITTI leaves the line blank where a sensor dropped a frame."""
    times = {}
    for number, line in enumerate(_read_text(path).splitlines()):
        if line.strip():
            try:
                times[number] = datetime.fromisoformat(line.strip()).replace(tzinfo=UTC).timestamp()
            except ValueError:
                raise InputError(
                    f"{path}, line {number + 1}: expected a time like 2011-09-26 13:04:43.19, got {line[:60]!r}"
                ) from None
    return times


def _read_tracklets(path: Path) -> dict[int, list[_Label]]:
    def numbers(element: etree._Element, *tags: str) -> list[float]:
        text = " ".join(element.findtext(tag) or "" for tag in tags)
        return list(map(float, _numbers(text, len(tags), f"{path}, line {element.sourceline}, {' '.join(tags)}")))

    try:
        tracklets = etree.fromstring(_read(path), etree.XMLParser(resolve_entities=False)).find("tracklets")
    except etree.XMLSyntaxError as error:
        raise InputError(f"{path}: is not valid XML: {error.msg}") from None
    if tracklets is None:
        raise InputError(f"{path}: has no <tracklets> element")
    labels: dict[int, list[_Label]] = {}
    for index, tracklet in enumerate(tracklets.iterfind("item")):
        name = (tracklet.findtext("objectType") or "").strip()
        if (kind := KINDS.get(name.lower())) is None:
            hint = suggestion(name.lower(), KINDS)
            raise InputError(f"{path}, line {tracklet.sourceline}: unknown objectType {name!r}. {hint}")
        length, width, height, first = numbers(tracklet, "l", "w", "h", "first_frame")
        for number, item in enumerate(tracklet.iterfind("poses/item"), int(first)):
            x, y, bottom, heading = numbers(item, "tx", "ty", "tz", "rz")
            label = _Label(f"{kind}_{index}", kind, (length, width, height), (x, y, bottom + height / 2), heading)
            labels.setdefault(number, []).append(label)
    return labels
