"""A log in the files that py123d 0.7 writes. The ego drives at 10 m/s along the world's y axis, 50 m above its zero."""

import math

import cv2
import msgpack
import numpy as np
import pyarrow as pa
import shapely

NORTH = [math.sqrt(0.5), 0, 0, math.sqrt(0.5)]
LOOKING_AHEAD, LOOKING_LEFT = [0.5, -0.5, 0.5, -0.5], [math.sqrt(0.5), -math.sqrt(0.5), 0, 0]
TIMES = [1_000_000, 1_100_000]


def write_table(path, metadata, prefixed=True, **columns):
    table = pa.table({f"{path.stem}.{name}" if prefixed else name: values for name, values in columns.items()})
    table = table.replace_schema_metadata({"metadata": msgpack.packb(metadata)})
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def write_lidar(folder, data):
    lidars = {str(n): {"lidar_id": n, "lidar_to_imu_se3": [n, 0, 2, 1, 0, 0, 0]} for n in (2, 3)}
    write_table(folder / "lidar.lidar_merged.arrow", lidars, timestamp_us=TIMES, data=[data] * 2)


def write_py123d(root, dataset="av2-sensor", boxes=()):
    """`boxes` are each a track, a label of Argoverse 2's, a centre in the world and a size."""
    folder = root / "logs" / f"{dataset}_val" / "first"
    body = {"length": 5, "width": 2, "height": 1.7, "center_to_imu_se3": [1.4, 0, 0.4, 1, 0, 0, 0]}
    write_table(folder / "ego_state_se3.arrow", body, timestamp_us=TIMES, imu_se3=[[0, y, 50, *NORTH] for y in (0, 1)])
    picture = cv2.imencode(".jpg", np.full((64, 64, 3), 90, np.uint8))[1].tobytes()
    cameras = {
        "fmcam_l": {"camera_model": "fisheye_mei", "camera_to_imu_se3": [1, 1, 1, *LOOKING_LEFT]}
        | {"mirror_parameter": 2.2, "distortion": [0.01, 1.6, 0, 0], "projection": [60, 60, 32, 32]},
        "pcam_f0": {"camera_model": "pinhole", "camera_to_imu_se3": [2, 0, 1, *LOOKING_AHEAD]}
        | {"intrinsics": [50, 50, 32, 32, 0], "distortion": [-0.3, 0, 0, 0, 0], "is_undistorted": True},
    }
    for key, about in cameras.items():
        about |= {"camera_name": key, "camera_id": 0, "width": 64, "height": 64}
        columns = {"timestamp_us": [time + 20_000 for time in TIMES], "camera_to_global_se3": [None] * 2}
        write_table(folder / f"camera.{key}.arrow", about, data=[picture] * 2, **columns)
    cloud = {"x": np.float32([9, 8]), "y": np.float32([0, 1]), "z": np.float32([0, 0]), "ids": np.uint8([2, 3])}
    cloud, sink = (
        pa.table(cloud | {"intensity": np.uint8([51, 0]), "timestamps": [1_050_000] * 2}),
        pa.BufferOutputStream(),
    )
    with pa.ipc.new_stream(sink, cloud.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(cloud)
    write_lidar(folder, sink.getvalue().to_pybytes())
    write_table(
        folder / "box_detections_se3.arrow",
        {"box_detection_label_class": "py123d.parser.registry.AV2SensorBoxDetectionLabel"},
        bounding_box_se3=[[[*center, *NORTH, *size] for _, _, center, size in boxes]],
        track_token=[[box[0] for box in boxes]],
        label=[[box[1] for box in boxes]],
    )
    rows = {path.stem: [0, 1] for path in folder.glob("*.arrow")} | {"box_detections_se3": [0, None]}
    about = {"dataset": dataset, "log_name": "first", "map_metadata": {"dataset": dataset, "location": "town"}}
    write_table(folder / "sync.arrow", about, prefixed=False, **rows, **{"sync.timestamp_us": TIMES})

    line = np.array([[0.0, 0], [0, 30]])
    packed = {b"__ndarray__": True, b"dtype": "<f8", b"shape": line.shape, b"data": line.tobytes()}
    write_table(
        root / "maps" / dataset / f"{dataset}_town.arrow",
        {"map_has_z": False},
        prefixed=False,
        object_id=[0, 1, 0, 1],
        map_layer=[0, 0, 8, 8],
        features=[msgpack.packb({"lane_type": kind, "centerline": packed}) for kind in (2, 3, 0, 0)],
        wkb=[shapely.LineString(line + np.array([x, 0])).wkb for x in (0, 0, 4, 900)],
    )
    return folder
