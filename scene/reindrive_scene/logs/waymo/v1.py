"""Waymo Perception v1: one TFRecord of `Frame` messages for each segment."""

import zlib
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from reindrive_scene.geometry import Array
from reindrive_scene.logs.log import FoundLogs, LogFrame, MapFeature
from reindrive_scene.logs.waymo import messages
from reindrive_scene.logs.waymo.records import Record, records
from reindrive_scene.logs.waymo.segment import HALF_SWEEP, RawImage, RawLabel, WaymoSegment, boxes, matrix, transform
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError

BIKE_LANE = 3
MAX_RANGE_IMAGE_BYTES = 1 << 28
"""Over sixty times the largest that Waymo stores."""


def find_logs(path: Path) -> FoundLogs:
    files = [file for file in [path, *path.glob("[!.]*")] if ".tfrecord" in file.name.lower() and file.is_file()]
    return {file.name.removesuffix(".tfrecord"): partial(WaymoTFRecord, file) for file in files}


class WaymoTFRecord(WaymoSegment):
    """Frames are numbered from 0."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._first = next(records(path))
        context = _parse(self._first).context
        self._context_name = context.name
        super().__init__(context.name.decode(errors="replace") or path.stem)
        if not context.camera_calibrations:
            raise InputError(f"{path}: its first frame has no camera calibration")
        for camera in context.camera_calibrations:
            size, direction = (camera.width, camera.height), camera.rolling_shutter_direction
            self._add_camera(camera.name, camera.intrinsic, camera.extrinsic.transform, size, direction, str(path))
        for laser in context.laser_calibrations:
            limits = (laser.beam_inclination_min, laser.beam_inclination_max)
            self._add_lidar(laser.name, laser.extrinsic.transform, laser.beam_inclinations, limits, str(path))

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        # Listing the records first finds a truncated file before any work is spent on it.
        listed = list(islice(records(self._path), None if numbers is None else max(numbers.stop, 0)))
        kinds: dict[str, Kind] = {}
        for record in listed:
            if numbers is None or record.number in numbers:
                yield self._frame(record, cameras, kinds)

    def map_features(self) -> list[MapFeature]:
        frame = _parse(self._first)
        offset = _xyz(frame.map_pose_offset)
        return [
            MapFeature(id=str(feature.id), kind=kind, points=np.array([_xyz(point) for point in points]) - offset)
            for feature in frame.map_features
            if feature.lane.type != BIKE_LANE
            for kind in ("lane", "road_line", "road_edge", "crosswalk")
            if len(points := getattr(feature, kind).points) > 1
        ]

    def _frame(self, record: Record, cameras: Collection[str] | None, kinds: dict[str, Kind]) -> LogFrame:
        frame, where = _parse(record), f"{self._path}, frame {record.number}"
        if frame.context.name != self._context_name:
            raise InputError(f"{where}: belongs to another segment than frame 0. A log holds one drive")
        world_from_ego = transform(frame.pose.transform, f"{where}, pose")
        scans = []
        for laser in sorted(frame.lasers, key=lambda laser: laser.name):
            packed = (laser.ri_return1.range_image_compressed, laser.ri_return2.range_image_compressed)
            if returns := [_inflate(data, where) for data in packed if data]:
                poses = _inflate(data, where) if (data := laser.ri_return1.range_image_pose_compressed) else None
                scans.append(self._scan(laser.name, returns, poses, world_from_ego, where))
        return LogFrame(
            number=record.number,
            time=frame.timestamp_micros / 1e6 + HALF_SWEEP,
            world_from_ego=world_from_ego,
            scans=scans,
            images=self._images(map(_raw_image, frame.images), cameras, where),
            boxes=list(boxes(map(_raw_label, frame.laser_labels), kinds)),
        )


def _parse(record: Record) -> Any:
    try:
        frame = messages.Frame.FromString(record.read())
    except DecodeError:
        frame = None
    if frame is None or not (frame.HasField("timestamp_micros") or frame.context.camera_calibrations):
        raise InputError(
            f"{record.path}: record {record.number} is not a Frame of Waymo's Perception dataset. "
            "Files of its Motion and End-to-End datasets cannot be used"
        )
    return frame


def _inflate(data: bytes, where: str) -> Array:
    try:
        inflater = zlib.decompressobj()
        inflated = inflater.decompress(data, MAX_RANGE_IMAGE_BYTES)
        if not inflater.eof:
            raise ValueError(f"it is cut short, or larger than {MAX_RANGE_IMAGE_BYTES >> 20} MB")
        message = messages.Matrix.FromString(inflated)
        return matrix(np.frombuffer(message.data, "<f4"), message.shape.dims, where)
    except (zlib.error, DecodeError, ValueError) as error:
        raise InputError(f"{where}: a range image is corrupt: {error}") from None


def _xyz(point: Any) -> tuple[float, float, float]:
    return point.x, point.y, point.z


def _raw_image(image: Any) -> RawImage:
    return RawImage(
        camera=image.name,
        data=image.image,
        world_from_ego=image.pose.transform,
        velocity=(image.velocity.v_x, image.velocity.v_y, image.velocity.v_z),
        angular_velocity=(image.velocity.w_x, image.velocity.w_y, image.velocity.w_z),
        pose_time=image.pose_timestamp,
        exposure=image.shutter,
        trigger_time=image.camera_trigger_time,
        readout_done_time=image.camera_readout_done_time,
    )


def _raw_label(label: Any) -> RawLabel:
    box = label.box
    center, size = (box.center_x, box.center_y, box.center_z), (box.length, box.width, box.height)
    return RawLabel(
        id=label.id.decode(errors="replace"), type=label.type, center=center, size=size, heading=box.heading
    )
