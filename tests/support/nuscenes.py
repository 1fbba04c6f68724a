"""A small dataset in nuScenes' layout. The ego drives at 10 m/s along the world's y axis, and a car at 4 m/s."""

import json
import math

import cv2
import numpy as np

START = 1_538_984_233_000_000
NORTH = [math.sqrt(0.5), 0, 0, math.sqrt(0.5)]
LOOKING_AHEAD = [0.5, -0.5, 0.5, -0.5]
LABELS = {"car": "vehicle.car", "bike": "vehicle.bicycle", "rack": "static_object.bicycle_rack"}


def write_nuscenes(root, scenes=("scene-0001",)):
    """Keyframes at 0, 0.5 and 1 s. Between them are scans at 20 Hz, and images at 12 Hz that are 10 ms late."""
    lens = [[50, 0, 32], [0, 50, 16], [0, 0, 1]]
    tables = {
        "sensor": [
            {"token": "LIDAR_TOP", "channel": "LIDAR_TOP", "modality": "lidar"},
            {"token": "CAM_FRONT", "channel": "CAM_FRONT", "modality": "camera"},
        ],
        "calibrated_sensor": [
            {"token": "LIDAR_TOP", "sensor_token": "LIDAR_TOP", "translation": [1, 0, 2], "rotation": NORTH},
            {"token": "CAM_FRONT", "sensor_token": "CAM_FRONT", "translation": [2, 0, 1], "rotation": LOOKING_AHEAD}
            | {"camera_intrinsic": lens},
        ],
        "log": [{"token": "log", "location": "town"}],
        "attribute": [{"token": "still", "name": "cycle.without_rider"}],
        "category": [{"token": token, "name": name} for token, name in LABELS.items()],
        "instance": [{"token": token, "category_token": token} for token in LABELS],
        "scene": [{"token": name, "name": name, "log_token": "log"} for name in scenes],
    } | {name: [] for name in ("sample", "sample_data", "ego_pose", "sample_annotation")}
    files = {
        "LIDAR_TOP": np.array([[0, -5, -2, 51, 0]], "<f4").tobytes(),
        "CAM_FRONT": cv2.imencode(".jpg", np.zeros((32, 64, 3), np.uint8))[1].tobytes(),
    }
    for scene in scenes:
        for key in range(3):
            tables["sample"].append({"token": f"{scene}-{key}", "scene_token": scene})
            tables["sample_annotation"] += [
                {"token": f"{scene}-{key}-{label}", "sample_token": f"{scene}-{key}", "instance_token": label}
                | {"translation": [97, 20 + 2 * key, 1], "rotation": NORTH, "size": [2, 4, 1.5]}
                | {"attribute_tokens": ["still"] * (label == "bike")}
                for label in LABELS
            ]
        for channel, per_key, delay in (("LIDAR_TOP", 10, 0.0), ("CAM_FRONT", 6, 0.01)):
            for step in range(2 * per_key + 1):
                token, seconds, is_key = f"{scene}-{channel}-{step}", step / per_key / 2 + delay, step % per_key == 0
                path = root / ("samples" if is_key else "sweeps") / channel / token
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(files[channel])
                tables["ego_pose"].append({"token": token, "translation": [100, 10 * seconds, 0], "rotation": NORTH})
                tables["sample_data"].append(
                    {"token": token, "sample_token": f"{scene}-{-(-step // per_key)}", "ego_pose_token": token}
                    | {"calibrated_sensor_token": channel, "timestamp": START + round(seconds * 1e6), "width": 64}
                    | {"height": 32, "is_key_frame": is_key, "filename": path.relative_to(root).as_posix()}
                )
    (root / "v1.0-mini").mkdir()
    for name, rows in tables.items():
        (root / "v1.0-mini" / f"{name}.json").write_text(json.dumps(rows, indent=0))
    return root
