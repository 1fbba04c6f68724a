"""Waymo Perception v2: `<split>/<component>/<segment>.parquet`. It has no maps."""

import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from reindrive_scene.geometry import Array, Pose
from reindrive_scene.logs.log import FoundLogs, LogFrame, Scan
from reindrive_scene.logs.waymo.segment import HALF_SWEEP, RawImage, RawLabel, WaymoSegment, boxes, matrix, transform
from reindrive_scene.logs.waymo.tables import TIMESTAMP, Row, WaymoTable
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError

INTRINSICS = ("f_u", "f_v", "c_u", "c_v", "k1", "k2", "p1", "p2", "k3")
_PURPOSES = {
    "vehicle_pose": "the ego's poses",
    "camera_calibration": "the camera calibration",
    "camera_image": "the images",
    "lidar_calibration": "the LiDAR calibration",
    "lidar": "the range images",
    "lidar_pose": "the ego's motion during each sweep",
    "lidar_box": "the boxes",
}


def find_logs(path: Path) -> FoundLogs:
    path = Path(os.path.abspath(path))
    files = [path, *path.glob("[!.]*"), *path.glob("vehicle_pose/[!.]*")]
    return {
        file.stem: partial(WaymoParquet, file.parent.parent, file.stem)
        for file in files
        if file.suffix.lower() == ".parquet"
    }


class WaymoParquet(WaymoSegment):
    """Frames are numbered from 0, in the order of their timestamps."""

    def __init__(self, split: Path, segment: str) -> None:
        super().__init__(segment)
        paths = {component: split / component / f"{segment}.parquet" for component in _PURPOSES}
        if split.resolve().name.startswith("testing") and not paths["lidar_box"].exists():
            del paths["lidar_box"]  # Waymo withholds this split's labels.
        # Every one is needed: a component that was not downloaded would quietly spoil the scene.
        if missing := [f"{path} ({_PURPOSES[name]})" for name, path in paths.items() if not path.exists()]:
            raise InputError(f"{split}: segment {segment} lacks these files:\n  " + "\n  ".join(missing))
        self._tables = {component: WaymoTable(path) for component, path in paths.items()}

        where = str(paths["camera_calibration"])
        for row in self._tables["camera_calibration"].rows():
            intrinsic = [row[f"intrinsic.{name}"] for name in INTRINSICS]
            size, direction = (row["width"], row["height"]), row.get("rolling_shutter_direction", 0)
            self._add_camera(row["key.camera_name"], intrinsic, row["extrinsic.transform"], size, direction, where)
        if not self._cameras:
            raise InputError(f"{where}: holds no camera calibration")
        where = str(paths["lidar_calibration"])
        for row in self._tables["lidar_calibration"].rows():
            limits = (row.get("beam_inclination.min", 0.0), row.get("beam_inclination.max", 0.0))
            inclinations = row.get("beam_inclination.values", ())
            self._add_lidar(row["key.laser_name"], row["extrinsic.transform"], inclinations, limits, where)

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        def where(component: str) -> str:
            return f"{self._tables[component].path}, frame {number}"

        poses = {row[TIMESTAMP]: row["world_from_vehicle.transform"] for row in self._tables["vehicle_pose"].rows()}
        wanted = {stamp: number for number, stamp in enumerate(sorted(poses)) if numbers is None or number in numbers}
        streams = [self._tables[name].rows_at(list(wanted)) for name in ("camera_image", "lidar", "lidar_pose")]
        box_table = self._tables.get("lidar_box")
        streams.append(box_table.rows_at(list(wanted), batch_size=4096) if box_table else ([] for _ in wanted))
        kinds: dict[str, Kind] = {}
        for (stamp, number), images, lasers, laser_poses, labels in zip(wanted.items(), *streams, strict=True):
            world_from_ego = transform(poses[stamp], where("vehicle_pose"))
            pixel_poses = {row["key.laser_name"]: _range_image(row, 1, where("lidar_pose")) for row in laser_poses}
            yield LogFrame(
                number=number,
                time=stamp / 1e6 + HALF_SWEEP,
                world_from_ego=world_from_ego,
                scans=list(self._scans(lasers, pixel_poses, world_from_ego, where("lidar"))),
                images=self._images(map(_raw_image, images), cameras, where("camera_image")),
                boxes=list(boxes(map(_raw_label, labels), kinds)),
            )

    def _scans(
        self, rows: list[Row], pixel_poses: dict[int, Array | None], world_from_ego: Pose, where: str
    ) -> Iterator[Scan]:
        for row in sorted(rows, key=lambda row: row["key.laser_name"]):
            laser = row["key.laser_name"]
            if returns := [image for which in (1, 2) if (image := _range_image(row, which, where)) is not None]:
                yield self._scan(laser, returns, pixel_poses.get(laser), world_from_ego, where)


def _range_image(row: Row, which: int, where: str) -> Array | None:
    values = row.array(f"range_image_return{which}.values")
    return matrix(values, row[f"range_image_return{which}.shape"], where) if len(values) else None


def _raw_image(row: Row) -> RawImage:
    return RawImage(
        camera=row["key.camera_name"],
        data=row.get("image", b""),
        world_from_ego=row.get("pose.transform"),
        velocity=[row.get(f"velocity.linear_velocity.{axis}", 0.0) for axis in "xyz"],
        angular_velocity=[row.get(f"velocity.angular_velocity.{axis}", 0.0) for axis in "xyz"],
        pose_time=row.get("pose_timestamp", 0.0),
        exposure=row.get("rolling_shutter_params.shutter", 0.0),
        trigger_time=row.get("rolling_shutter_params.camera_trigger_time", 0.0),
        readout_done_time=row.get("rolling_shutter_params.camera_readout_done_time", 0.0),
    )


def _raw_label(row: Row) -> RawLabel:
    center, size = row.xyz("box.center"), row.xyz("box.size")
    return RawLabel(
        id=row["key.laser_object_id"], type=row["type"], center=center, size=size, heading=row["box.heading"]
    )
