"""One nuScenes scene as a log."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, Size, checked_pose, pose_at, transform_points
from reindrive_scene.logs.files import read_float_rows
from reindrive_scene.logs.frames import box_at, match_to_frames, nearest, quaternion_poses
from reindrive_scene.logs.image_files import read_image
from reindrive_scene.logs.log import Box, FoundLogs, Image, Log, LogFrame, MapFeature, Scan
from reindrive_scene.logs.maps import near_path
from reindrive_scene.logs.nuscenes.map import read_map
from reindrive_scene.logs.nuscenes.tables import Row, read_rows, read_table, understood
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError

LIDAR = "LIDAR_TOP"
CAMERA_ORDER = ("CAM_FRONT", "CAM_FRONT_LEFT", "CAM_FRONT_RIGHT", "CAM_BACK", "CAM_BACK_LEFT", "CAM_BACK_RIGHT")
KINDS = {
    "human": Kind.PEDESTRIAN,
    "vehicle.bicycle": Kind.CYCLIST,
    "vehicle.motorcycle": Kind.MOTORCYCLE,
    "vehicle.bus": Kind.BUS,
    "vehicle.truck": Kind.TRUCK,
    "vehicle.trailer": Kind.TRUCK,
    "vehicle.construction": Kind.TRUCK,
    "vehicle.emergency.ambulance": Kind.VAN,
    "vehicle": Kind.CAR,
    "static_object": None,
    "": Kind.OBSTACLE,
}
"""By the first of these that a category's name starts with. Bicycle racks are part of the street."""


def find_logs(path: Path) -> FoundLogs:
    logs: FoundLogs = {}
    for folder in [path, *sorted(path.glob("v[0-9]*"))]:
        if any((folder / f"{table}.json").is_file() for table in ("sample", "sample_data")):
            scenes = read_table(folder, "scene")
            with understood(scenes.path):
                # The mini split comes first, and repeats some of trainval's scenes in far smaller tables.
                logs = {row["name"]: partial(NuScenes, folder, row) for row in scenes.values()} | logs
    return logs


@dataclass(frozen=True, eq=False)
class _SensorRecord:
    """One image or scan."""

    time: float
    path: Path
    keyframe: bool
    world_from_ego: Pose
    ego_from_sensor: Pose


@dataclass(frozen=True, eq=False)
class _AnnotatedTrack:
    id: str
    kind: Kind
    size: Size
    times: Array
    world_from_center: Array


class NuScenes(Log):
    """Frames are the LiDAR's. The ego is a Renault Zoe, with its origin on the ground below the rear axle."""

    ego_size = (4.08, 1.73, 1.56)
    ego_center = (1.3, 0.0)
    terms = "nuScenes: Caesar et al., Motional (2020). CC BY-NC-SA 4.0."

    def __init__(self, tables: Path, scene: Row) -> None:
        self.name, self._scene, self._tables = scene["name"], scene, tables
        self._root = tables.absolute().parent if tables.name not in ("", "..") else tables.resolve().parent
        samples = read_rows(tables, "sample", "scene_token", [scene["token"]])
        data = read_rows(tables, "sample_data", "sample_token", samples)
        with understood(tables):
            records, cameras = self._read_sensors(sorted(data.values(), key=lambda row: row["timestamp"]))
            if LIDAR not in records:
                raise InputError(f"{data.path}: has no {LIDAR} record of {self.name}")
            key_times = {
                row["sample_token"]: row["timestamp"] / 1e6
                for row in data.values()
                if row["is_key_frame"] and self._channels[row["calibrated_sensor_token"]] == LIDAR
            }
            self._tracks = self._read_tracks(key_times)
        order = [*CAMERA_ORDER, *sorted(cameras)]
        self.cameras = [cameras[name] for name in sorted(cameras, key=order.index)]

        self._images = {name: _downloaded(records[name]) for name in cameras}
        self._scans = set(_downloaded(records[LIDAR]))
        # Where only the cameras' sweeps were downloaded, the LiDAR's records still give the frames their poses.
        scan_times = np.array([record.time for record in records[LIDAR]])
        between = [record.time for images in self._images.values() for record in images if not record.keyframe]
        imaged = set(nearest(scan_times, between).tolist())
        self._frames = [each for index, each in enumerate(records[LIDAR]) if each in self._scans or index in imaged]

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        times = np.array([frame.time for frame in self._frames])
        chosen = [camera for camera in self.cameras if cameras is None or camera.name in cameras]
        matches = [match_to_frames(times, [each.time for each in self._images[camera.name]]) for camera in chosen]
        for number, frame in enumerate(self._frames):
            if numbers is None or number in numbers:
                yield LogFrame(
                    number=number,
                    time=frame.time,
                    world_from_ego=frame.world_from_ego,
                    scans=[_scan(frame)] if frame in self._scans else [],
                    images={
                        camera.name: _image(self._images[camera.name][match[number]], camera)
                        for camera, match in zip(chosen, matches, strict=True)
                        if number in match
                    },
                    boxes=list(self._boxes(frame)),
                )

    def map_features(self) -> Sequence[MapFeature]:
        if not (folder := self._root / "maps" / "expansion").is_dir():
            return ()
        with understood(self._tables):
            location = read_table(self._tables, "log")[self._scene["log_token"]]["location"]
        positions = np.array([frame.world_from_ego[:3, 3] for frame in self._frames])
        return near_path(read_map(folder / f"{location}.json"), positions)

    def _read_sensors(self, data: list[Row]) -> tuple[dict[str, list[_SensorRecord]], dict[str, Camera]]:
        """The cameras' and the LiDAR's records by channel, and the cameras."""
        sensors = read_table(self._tables, "sensor")
        mounts = read_table(self._tables, "calibrated_sensor")
        used = {row["calibrated_sensor_token"] for row in data}
        sensor_of = {token: sensors[mounts[token]["sensor_token"]] for token in used}
        self._channels = {token: sensor["channel"] for token, sensor in sensor_of.items()}
        poses = read_rows(self._tables, "ego_pose", "token", {row["ego_pose_token"] for row in data})
        records, cameras = defaultdict(list), {}
        for row in data:
            mount, sensor = mounts[row["calibrated_sensor_token"]], sensor_of[row["calibrated_sensor_token"]]
            name, is_camera = sensor["channel"], sensor["modality"] == "camera"
            if not is_camera and name != LIDAR:
                continue
            record = _SensorRecord(
                time=row["timestamp"] / 1e6,
                path=self._root / row["filename"],
                keyframe=row["is_key_frame"],
                world_from_ego=_pose(poses[row["ego_pose_token"]], poses.path),
                ego_from_sensor=_pose(mount, mounts.path),
            )
            records[name].append(record)
            if is_camera and name not in cameras:
                (fx, _, cx), (_, fy, cy), _ = mount["camera_intrinsic"]
                lens = {"width": row["width"], "height": row["height"], "fx": fx, "fy": fy, "cx": cx, "cy": cy}
                cameras[name] = Camera(name=name, **lens, ego_from_camera=record.ego_from_sensor)
        return records, cameras

    def _read_tracks(self, key_times: dict[str, float]) -> list[_AnnotatedTrack]:
        labels = read_rows(self._tables, "sample_annotation", "sample_token", key_times)
        if not labels:
            return []
        by_instance = defaultdict(list)
        for row in sorted(labels.values(), key=lambda row: key_times[row["sample_token"]]):
            by_instance[row["instance_token"]].append(row)
        instances = read_rows(self._tables, "instance", "token", by_instance)
        categories = read_table(self._tables, "category")
        tracks = []
        for token, rows in by_instance.items():
            category = categories[instances[token]["category_token"]]["name"]
            if (kind := next(kind for start, kind in KINDS.items() if category.startswith(start))) is None:
                continue
            if kind in (Kind.CYCLIST, Kind.MOTORCYCLE) and self._is_riderless(rows):
                kind = Kind.OBSTACLE
            width, length, height = rows[0]["size"]
            times = np.array([key_times[row["sample_token"]] for row in rows])
            poses = np.array([_pose(row, labels.path) for row in rows])
            tracks.append(_AnnotatedTrack(token, kind, (length, width, height), times, poses))
        return tracks

    def _is_riderless(self, labels: list[Row]) -> bool:
        tokens = {token for row in labels for token in row["attribute_tokens"]}
        if not tokens or not (self._tables / "attribute.json").exists():
            return False
        attributes = read_table(self._tables, "attribute")
        return all(attributes[token]["name"] == "cycle.without_rider" for token in tokens)

    def _boxes(self, frame: _SensorRecord) -> Iterator[Box]:
        """Only keyframes are labelled, so the boxes of the frames between them are interpolated."""
        for track in self._tracks:
            if track.times[0] <= frame.time <= track.times[-1]:
                world_from_center = pose_at(track.times, track.world_from_center, frame.time)
                yield box_at(track.id, track.kind, track.size, world_from_center, frame.world_from_ego)


def _downloaded(records: list[_SensorRecord]) -> list[_SensorRecord]:
    """A sensor's sweeps are all there or all left out, so that a lost file is an error when it is read."""
    has_sweeps = any(not record.keyframe and record.path.exists() for record in records)
    return [record for record in records if record.keyframe or has_sweeps]


def _pose(row: Row, table: Path) -> Pose:
    with understood(table):
        return checked_pose(quaternion_poses(row["translation"], row["rotation"]), f"{table}, row {row['token']}")


def _scan(record: _SensorRecord) -> Scan:
    """nuScenes has already taken out the ego's motion."""
    rows = read_float_rows(record.path, 5)
    return Scan(
        points=transform_points(record.ego_from_sensor, rows[:, :3]).astype(np.float32),
        origin=tuple(record.ego_from_sensor[:3, 3]),
        intensity=np.clip(rows[:, 3] / 255, 0, 1),
    )


def _image(record: _SensorRecord, camera: Camera) -> Image:
    world_from_camera = record.world_from_ego @ record.ego_from_sensor
    return Image(data=read_image(record.path, camera), world_from_camera=world_from_camera, time=record.time)
