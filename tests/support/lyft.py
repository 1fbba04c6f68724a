"""The Lyft Level 5 sample drive, in Supervisely's layout, brought in as a user would bring their own log."""

import json
import math
from pathlib import Path

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.logs import Box, Image, Log, LogFrame, Scan
from reindrive_scene.state import Kind

CAMERAS = {"CAM_FRONT": "front", "CAM_FRONT_LEFT": "front_left", "CAM_FRONT_RIGHT": "front_right"}
# The LiDAR's x points backwards. The small angles align the ego's x with the direction in which it drives.
LIDAR_YAW = math.radians(180 - 2.7)
EGO_FROM_LIDAR = pose(pitch=math.radians(-1.6)) @ pose(yaw=LIDAR_YAW)


def _matrix(rows):
    return np.vstack([np.reshape(rows, (3, 4)), [0, 0, 0, 1]])


def _seconds(path):
    """Names end in the time: nanoseconds for scans and images alike."""
    return int(path.stem.rsplit("_", 1)[1]) / 1e9


def read_pcd(path):
    header, body = path.read_bytes().split(b"DATA binary\n", 1)
    count = int(header.split(b"POINTS")[1])
    return np.frombuffer(body, "<f4", count * 4).reshape(-1, 4)[:, :3]


class LyftLog(Log):
    """`folder` holds `LYFT/` and the poses. The ego's origin is the LiDAR."""

    name = "lyft"
    ego_size = (4.87, 1.85, 1.48)
    ego_center = (0.2, 0.0)
    terms = "Lyft Level 5 dataset (2019). CC BY-NC-SA 4.0."

    def __init__(self, folder):
        self._root = Path(folder) / "LYFT"
        self._poses = np.loadtxt(Path(folder) / "lyft_world_from_lidar_icp.txt")
        names = json.loads((self._root / "frame_pointcloud_map.json").read_text())
        clouds = {int(number): self._root / "pointcloud" / name for number, name in names.items()}
        self._clouds = {number: path for number, path in sorted(clouds.items()) if path.exists()}
        annotation = json.loads((self._root / "annotation.json").read_text())
        self._tracks = {
            item["key"]: (f"{item['classTitle']}_{index}", Kind(item["classTitle"]))
            for index, item in enumerate(annotation["objects"])
        }
        self._figures = {frame["index"]: frame["figures"] for frame in annotation["frames"]}
        pictures = self._pictures(min(self._clouds))
        self.cameras = [self._camera(name, pictures[name][1]) for name in CAMERAS.values()]

    def _pictures(self, number):
        """The image file and its description, by camera."""
        folder = self._root / "related_images" / self._clouds[number].name.replace(".", "_")
        described = ((path.with_suffix(""), json.loads(path.read_text())) for path in folder.glob("*.json"))
        return {CAMERAS[info["meta"]["deviceId"]]: (path, info) for path, info in described}

    @staticmethod
    def _ego_from_camera(info):
        return EGO_FROM_LIDAR @ invert(_matrix(info["meta"]["sensorsData"]["extrinsicMatrix"]))

    def _camera(self, name, info):
        fx, _, cx, _, fy, cy, *_ = info["meta"]["sensorsData"]["intrinsicMatrix"]
        width, height = info["fileMeta"]["width"], info["fileMeta"]["height"]
        mount = self._ego_from_camera(info)
        return Camera(name=name, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, ego_from_camera=mount)

    def _box(self, figure):
        track, kind = self._tracks[figure["objectKey"]]
        position, rotation, size = (figure["geometry"][key] for key in ("position", "rotation", "dimensions"))
        center = transform_points(EGO_FROM_LIDAR, np.array([position[axis] for axis in "xyz"]))
        heading = rotation["z"] + math.pi / 2 + LIDAR_YAW
        return Box(id=track, kind=kind, center=tuple(center), size=(size["y"], size["x"], size["z"]), heading=heading)

    def frames(self, numbers=None, cameras=None):
        for number, cloud in self._clouds.items():
            if numbers is not None and number not in numbers:
                continue
            world_from_ego = _matrix(self._poses[number]) @ invert(EGO_FROM_LIDAR)
            # Each image's extrinsics include the car's motion between the exposure and the scan.
            images = {
                name: Image(
                    data=path.read_bytes(),
                    world_from_camera=world_from_ego @ self._ego_from_camera(info),
                    time=_seconds(path),
                )
                for name, (path, info) in self._pictures(number).items()
                if cameras is None or name in cameras
            }
            points = transform_points(EGO_FROM_LIDAR, read_pcd(cloud)).astype(np.float32)
            yield LogFrame(
                number=number,
                time=_seconds(cloud),
                world_from_ego=world_from_ego,
                scans=[Scan(points=points, origin=(0.0, 0.0, 0.0))],
                images=images,
                boxes=[self._box(figure) for figure in self._figures.get(number, ())],
            )
