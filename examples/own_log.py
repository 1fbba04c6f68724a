"""Bring in a log of your own, and build a scene from it.

    python examples/own_log.py DRIVE SCENE

If DRIVE does not exist, a short synthetic one is written there first, in this made-up layout:

    cameras.json               size, intrinsics and mount of each camera
    poses.csv                  frame, time in nanoseconds, position, quaternion
    boxes.csv                  frame, track, class, centre, size, heading
    lidar/000000.npy           x, y, z in the LiDAR's axes
    <camera>/000000.jpg
"""

import csv
import json
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from reindrive_scene.build import build_scene
from reindrive_scene.camera import Camera
from reindrive_scene.geometry import invert, pose, transform_points
from reindrive_scene.logs import Box, Image, Log, LogFrame, Scan
from reindrive_scene.state import Kind
from reindrive_scene.synthetic import Street

EGO_FROM_LIDAR = pose(0.0, 0.0, 2.15, yaw=np.pi / 2)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def floats(row: dict[str, str], columns: str) -> tuple[float, ...]:
    return tuple(float(row[column]) for column in columns.split())


class FleetLog(Log):
    ego_size = (4.8, 1.9, 1.6)
    ego_center = (0.0, 0.0)  # Where the middle of the car is, in the axes that the poses describe.
    sees_own_body = False  # No camera shows the bonnet.
    terms = "Internal use only."

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        # Cameras use OpenCV's axes and distortion terms. The first should look ahead.
        self.cameras = [Camera(**entry) for entry in json.loads((folder / "cameras.json").read_bytes())]

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        boxes = defaultdict(list)
        for row in read_rows(self.folder / "boxes.csv"):
            center, size = floats(row, "x y z"), floats(row, "length width height")
            box = Box(id=row["track"], kind=Kind(row["class"]), center=center, size=size, heading=float(row["heading"]))
            boxes[int(row["frame"])].append(box)

        for row in read_rows(self.folder / "poses.csv"):
            number = int(row["frame"])
            if numbers is not None and number not in numbers:  # Optional: it only saves reading.
                continue
            world_from_ego = pose(*floats(row, "x y z"))
            world_from_ego[:3, :3] = Rotation.from_quat(floats(row, "qx qy qz qw")).as_matrix()

            # A frame may lack its scan or any image.
            scans, images = [], {}
            if (path := self.folder / "lidar" / f"{number:06d}.npy").exists():
                points = transform_points(EGO_FROM_LIDAR, np.load(path))
                scans.append(Scan(points=points, origin=tuple(EGO_FROM_LIDAR[:3, 3])))
            for camera in self.cameras:
                if (path := self.folder / camera.name / f"{number:06d}.jpg").exists():
                    images[camera.name] = Image(data=path.read_bytes())

            yield LogFrame(
                number=number,
                time=int(row["nanoseconds"]) / 1e9,
                world_from_ego=world_from_ego,
                scans=scans,
                images=images,
                boxes=boxes[number],
            )


def write_sample_drive(folder: Path) -> None:
    """Stands in for your recorder."""
    street = Street(frames=8, rate=5.0, curvature=0.01, image_size=(320, 192), lidar=(48, 512))
    for name in ("lidar", *(camera.name for camera in street.cameras)):
        (folder / name).mkdir(parents=True)
    cameras = [vars(camera) | {"ego_from_camera": camera.ego_from_camera.tolist()} for camera in street.cameras]
    (folder / "cameras.json").write_text(json.dumps(cameras, indent=2))
    poses = ["frame,nanoseconds,x,y,z,qx,qy,qz,qw"]
    boxes = ["frame,track,class,x,y,z,length,width,height,heading"]
    for frame in street.frames():
        position, rotation = frame.world_from_ego[:3, 3], Rotation.from_matrix(frame.world_from_ego[:3, :3])
        poses.append(",".join(map(str, (frame.number, round(frame.time * 1e9), *position, *rotation.as_quat()))))
        boxes += [",".join(map(str, (frame.number, b.id, b.kind, *b.center, *b.size, b.heading))) for b in frame.boxes]
        points = transform_points(invert(EGO_FROM_LIDAR), frame.scans[0].points)
        np.save(folder / "lidar" / f"{frame.number:06d}.npy", points.astype(np.float32))
        for name, image in frame.images.items():
            (folder / name / f"{frame.number:06d}.jpg").write_bytes(image.data)
    (folder / "poses.csv").write_text("\n".join(poses))
    (folder / "boxes.csv").write_text("\n".join(boxes))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    drive, scene_folder = map(Path, sys.argv[1:])
    if not drive.exists():
        write_sample_drive(drive)
    scene = build_scene(FleetLog(drive), scene_folder)
    print(f"{scene_folder}: {len(scene.times)} frames, {len(scene.actors)} actors")
