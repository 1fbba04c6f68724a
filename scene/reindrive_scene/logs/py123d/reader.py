"""One converted log. Its frames are the rows of `sync.arrow`, which index every other file."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.spatial import KDTree

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Pose
from reindrive_scene.logs.fisheye import Rectifier, radial_lens
from reindrive_scene.logs.log import Box, FoundLogs, Image, Log, LogFrame, MapFeature, Scan
from reindrive_scene.logs.maps import near_path
from reindrive_scene.logs.py123d.labels import face_backwards, read_boxes
from reindrive_scene.logs.py123d.map import read_map
from reindrive_scene.logs.py123d.tables import CONVERT_AGAIN, ArrowTable, se3
from reindrive_scene.logs.trajectory import EgoTrajectory
from reindrive_scene.support.errors import InputError

EGO, BOXES = "ego_state_se3", "box_detections_se3"
TERMS = {
    "av2": "Argoverse 2: Wilson et al., Argo AI (2021). CC BY-NC-SA 4.0.",
    "kitti360": "KITTI-360: Liao, Xie and Geiger (2022). CC BY-NC-SA 3.0.",
    "nuplan": "nuPlan: Caesar et al., Motional (2021). CC BY-NC-SA 4.0.",
    "nuscenes": "nuScenes: Caesar et al., Motional (2020). CC BY-NC-SA 4.0.",
    "pandaset": "PandaSet: Hesai and Scale AI (2020). CC BY 4.0.",
}


def find_logs(path: Path) -> FoundLogs:
    patterns = ("sync.arrow", "*/sync.arrow", "logs/*/*/sync.arrow", "*/*/sync.arrow")
    folders = [file.parent for pattern in patterns for file in path.glob(pattern)]
    names = [folder.resolve().name for folder in folders]
    repeated = len(set(names)) < len(names)
    return {
        f"{folder.parent.name}/{name}" if repeated else name: partial(Py123dLog, folder)
        for name, folder in zip(names, folders, strict=True)
    }


class Py123dLog(Log):
    """The ego's axes are the IMU's. A frame holds at the time of its ego state, in whose axes the scans are stored."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sync, self._ego = ArrowTable(folder / "sync.arrow"), ArrowTable(folder / f"{EGO}.arrow")
        with self._sync.understood():
            self._dataset = self._sync.metadata["dataset"]
            self.name = f"{self._dataset}-{self._sync.metadata['log_name']}"
        self.terms = TERMS.get(self._dataset.split("-")[0], f"From {self._dataset}, whose terms apply.")
        with self._ego.understood():
            body = self._ego.metadata
            self.ego_size = (body["length"], body["width"], body["height"])
            self.ego_center = tuple(body["center_to_imu_se3"][:2])
            times = self._ego.columns["timestamp_us"].to_numpy() / 1e6
            self._path = EgoTrajectory(times, se3(self._ego.columns["imu_se3"].to_pylist()))
        tables = {
            key: ArrowTable(folder / f"{key}.arrow")
            for key in self._sync.columns
            if key == BOXES or key.startswith(("camera.", "lidar."))
        }
        self._boxes = tables.get(BOXES)
        if self._boxes:
            with self._boxes.understood():
                self._backwards = face_backwards(self._boxes, self._dataset)
        self._lidars = [table for key, table in tables.items() if key.startswith("lidar.")]
        self._views = sorted(
            (_CameraFile(table) for key, table in tables.items() if key.startswith("camera.")),
            # The main camera is the one that looks most nearly ahead; among equals, the first that py123d numbers.
            key=lambda view: (-round(view.camera.ego_from_camera[0, 2], 1), view.table.metadata["camera_id"]),
        )
        self.cameras = [view.camera for view in self._views]

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        def row_of(table: ArrowTable) -> int | None:
            return self._sync.value(table.path.stem, number)

        for number in range(len(self._sync.columns["timestamp_us"])):
            if (numbers is not None and number not in numbers) or (state := row_of(self._ego)) is None:
                continue
            time, world_from_ego = float(self._path.times[state]), self._path.poses[state]
            scans: list[Scan] = []
            boxes: list[Box] = []
            for table in self._lidars:
                if (row := row_of(table)) is not None:
                    with table.understood():
                        scans += self._scans(table, row, time)
            if self._boxes and (row := row_of(self._boxes)) is not None:
                with self._boxes.understood():
                    boxes += read_boxes(self._boxes, row, world_from_ego, self._backwards)
            images = {
                view.camera.name: view.image(row, self._path)
                for view in self._views
                if (cameras is None or view.camera.name in cameras) and (row := row_of(view.table)) is not None
            }
            yield LogFrame(
                number=number, time=time, world_from_ego=world_from_ego, scans=scans, images=images, boxes=boxes
            )

    def map_features(self) -> Sequence[MapFeature]:
        path = self._folder / "map.arrow"
        if not path.exists():
            about = self._sync.metadata.get("map_metadata") or {}
            city = f"maps/{about.get('dataset')}/{about.get('dataset')}_{about.get('location')}.arrow"
            if not (path := self._folder.resolve().joinpath("../../..", city).resolve()).exists():
                return ()
        table, positions = ArrowTable(path), self._path.poses[:, :3, 3]
        with table.understood():
            features = near_path(read_map(table), positions)
        if table.metadata.get("map_has_z"):
            return features
        # A flat map lies at the height of the nearest part of the drive.
        tree = KDTree(positions[:, :2])
        lifts = (positions[tree.query(feature.points[:, :2])[1]] * (0, 0, 1) for feature in features)
        return [replace(each, points=each.points + lift) for each, lift in zip(features, lifts, strict=True)]

    def _scans(self, table: ArrowTable, row: int, time: float) -> Iterator[Scan]:
        if (data := table.value("data", row)) is None:
            return
        if not isinstance(data, bytes) or not data.startswith(b"\xff\xff\xff\xff"):
            raise InputError(f"{table.path}: holds paths, LAZ or Draco, which only py123d can read. {CONVERT_AGAIN}")
        cloud = pa.ipc.open_stream(data).read_all()
        fields = {name: cloud[name].to_numpy() for name in cloud.column_names}
        points = np.column_stack([fields[axis] for axis in "xyz"])
        lidars = [table.metadata] if "lidar_id" in table.metadata else list(table.metadata.values())
        origins = {lidar["lidar_id"]: tuple(lidar["lidar_to_imu_se3"][:3]) for lidar in lidars}
        ids = fields.get("ids", np.zeros(len(points), np.uint8))
        for lidar in np.unique(ids).tolist():
            own, origin = ids == lidar, origins.get(lidar, origins[min(origins)])
            intensity = fields["intensity"][own] / np.float32(255) if "intensity" in fields else None
            # These two datasets' scans are stored as recorded. The others' are without the ego's motion.
            delays = None
            if self._dataset == "ncore":
                delays = fields["timestamps"][own] / 1e6 - time
            elif self._dataset == "kitti360":
                x, y, _ = (points[own] - origin).T
                delays = np.arctan2(y, x) * (-0.1 / math.tau)
            yield Scan(points=points[own], origin=origin, intensity=intensity, delays=delays)


class _CameraFile:
    def __init__(self, table: ArrowTable) -> None:
        self.table, self._rectifier = table, None
        about = table.metadata
        with table.understood():
            name, width, height = about["camera_name"], about["width"], about["height"]
            mount = se3(about["camera_to_imu_se3"])
            if about["camera_model"] == "pinhole":
                self.camera = _pinhole(about, mount)
                return
            if about["camera_model"] == "fisheye_mei":
                mirror, (k1, k2, *_) = about["mirror_parameter"], about["distortion"] or (0, 0)
                bend = np.polynomial.Polynomial([0, 1, 0, k1, 0, k2])
                fx, fy, cx, cy = about["projection"]
                lens = radial_lens(fx, fy, cx, cy, lambda angle: bend(np.sin(angle) / (np.cos(angle) + mirror)))
            elif about["camera_model"] == "ftheta":
                cx, cy, _, *terms = about["intrinsics"][:8]
                lens = radial_lens(1, 1, cx, cy, np.polynomial.Polynomial([0, *terms]))
            else:
                raise InputError(f"{table.path}: unknown camera model {about['camera_model']!r}")
            self._rectifier = Rectifier(name, width, height, lens, mount)
            self.camera = self._rectifier.camera

    def image(self, row: int, path: EgoTrajectory) -> Image:
        data, time = self.table.value("data", row), self.table.time(row)
        if not isinstance(data, bytes):
            raise InputError(f"{self.table.path}: holds paths or video frames, and not images. {CONVERT_AGAIN}")
        if self._rectifier:
            data = self._rectifier.rectified(data, f"{self.table.path}, row {row}")
        given = self.table.value("camera_to_global_se3", row)
        with self.table.understood():
            world_from_camera = path.at(time) @ self.camera.ego_from_camera if given is None else se3(given)
        return Image(data=data, time=time, world_from_camera=world_from_camera)


def _pinhole(about: dict[str, Any], mount: Pose) -> Camera:
    fx, fy, cx, cy = about["intrinsics"][:4]
    distortion = tuple(about["distortion"]) if about["distortion"] and not about["is_undistorted"] else (0.0,) * 5
    size = {"width": about["width"], "height": about["height"]}
    return Camera(
        name=about["camera_name"], **size, fx=fx, fy=fy, cx=cx, cy=cy, distortion=distortion, ego_from_camera=mount
    )
