"""Write Waymo's two formats from `Frame` messages, which a test may edit first."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reindrive_scene.logs.waymo import messages
from reindrive_scene.logs.waymo.records import framed

_COMPONENTS = {
    "vehicle_pose": "VehiclePoseComponent",
    "camera_calibration": "CameraCalibrationComponent",
    "camera_image": "CameraImageComponent",
    "lidar_calibration": "LiDARCalibrationComponent",
    "lidar": "LiDARComponent",
    "lidar_pose": "LiDARPoseComponent",
    "lidar_box": "LiDARBoxComponent",
}


def write_frames(frames, path):
    path.write_bytes(b"".join(framed(frame.SerializeToString()) for frame in frames))
    return path


def unpacked_matrix(data):
    matrix = messages.Matrix.FromString(zlib.decompress(data))
    return np.frombuffer(matrix.data, "<f4").reshape(matrix.shape.dims).copy()


def write_parquet(frames, split, *, shuffle=None):
    """Returns the segment's `vehicle_pose` file. `shuffle` is a random generator that disorders the rows."""
    name = frames[0].context.name.decode()
    tables = {component: [] for component in _COMPONENTS}
    for component, row in _calibration_rows(frames[0].context):
        tables[component].append(row)
    for frame in frames:
        for component, row in _frame_rows(frame):
            tables[component].append({"key.frame_timestamp_micros": frame.timestamp_micros} | row)
    for component, rows in tables.items():
        if shuffle:
            shuffle.shuffle(rows)
        columns = {"key.segment_context_name": pa.array([name] * len(rows), pa.string())}
        for key in rows[0] if rows else ["key.frame_timestamp_micros"]:
            column = key if key.startswith("key.") else f"[{_COMPONENTS[component]}].{key}"
            columns[column] = pa.array([row[key] for row in rows], _column_type(key))
        (split / component).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), split / component / f"{name}.parquet", row_group_size=7 if shuffle else None)
    return split / "vehicle_pose" / f"{name}.parquet"


def _column_type(key):
    return {
        "transform": pa.list_(pa.float64(), 16),
        "shape": pa.list_(pa.int32(), 3),
        "values": pa.list_(pa.float32() if key.startswith("range") else pa.float64()),
        "frame_timestamp_micros": pa.int64(),
        **dict.fromkeys(("camera_name", "laser_name", "type", "rolling_shutter_direction"), pa.int8()),
        **dict.fromkeys(("width", "height"), pa.int32()),
        **dict.fromkeys("xyz", pa.float32() if "linear_velocity" in key else pa.float64()),
    }.get(key.rsplit(".", 1)[-1])


def _xyz(name, *values):
    return {f"{name}.{axis}": value for axis, value in zip("xyz", values, strict=True)}


def _range_image(which, data):
    matrix = unpacked_matrix(data)
    return {f"range_image_return{which}.values": matrix.ravel(), f"range_image_return{which}.shape": matrix.shape}


def _calibration_rows(context):
    for camera in context.camera_calibrations:
        names = ("f_u", "f_v", "c_u", "c_v", "k1", "k2", "p1", "p2", "k3")
        row = {f"intrinsic.{name}": value for name, value in zip(names, camera.intrinsic, strict=True)}
        row |= {key: getattr(camera, key) for key in ("width", "height", "rolling_shutter_direction")}
        row |= {"key.camera_name": camera.name, "extrinsic.transform": list(camera.extrinsic.transform)}
        yield "camera_calibration", row
    for laser in context.laser_calibrations:
        row = {
            "key.laser_name": laser.name,
            "extrinsic.transform": list(laser.extrinsic.transform),
            "beam_inclination.min": laser.beam_inclination_min,
            "beam_inclination.max": laser.beam_inclination_max,
            "beam_inclination.values": list(laser.beam_inclinations) or None,
        }
        yield "lidar_calibration", row


def _frame_rows(frame):
    yield "vehicle_pose", {"world_from_vehicle.transform": list(frame.pose.transform)}
    for image in frame.images:
        row = {"key.camera_name": image.name, "image": image.image, "pose.transform": list(image.pose.transform)}
        row |= _xyz("velocity.linear_velocity", image.velocity.v_x, image.velocity.v_y, image.velocity.v_z)
        row |= _xyz("velocity.angular_velocity", image.velocity.w_x, image.velocity.w_y, image.velocity.w_z)
        for key in ("shutter", "camera_trigger_time", "camera_readout_done_time"):
            row[f"rolling_shutter_params.{key}"] = getattr(image, key)
        yield "camera_image", row | {"pose_timestamp": image.pose_timestamp}
    for laser in frame.lasers:
        key = {"key.laser_name": laser.name}
        first, second = laser.ri_return1.range_image_compressed, laser.ri_return2.range_image_compressed
        yield "lidar", key | _range_image(1, first) | _range_image(2, second)
        if poses := laser.ri_return1.range_image_pose_compressed:
            yield "lidar_pose", key | _range_image(1, poses)
    for label in frame.laser_labels:
        box = label.box
        row = {"key.laser_object_id": label.id.decode(), "type": label.type, "box.heading": box.heading}
        row |= _xyz("box.center", box.center_x, box.center_y, box.center_z)
        yield "lidar_box", row | _xyz("box.size", box.length, box.width, box.height)
