"""KITTI's object format. Each camera's image is a sample of its own, in the place of the left colour camera."""

import math
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from reindrive.datasets.classes import ClassMap
from reindrive.datasets.clips import Exporter, Record, StoredClip, compact, label_details
from reindrive_scene.camera import MOUNT_FROM_OPTICAL, Camera
from reindrive_scene.geometry import Array, Pose, box_corners, invert, pose, rotation_matrix
from reindrive_scene.state import Kind

TYPES: dict[str, str] = dict.fromkeys(map(str, Kind), "Misc") | {
    Kind.CAR: "Car",
    Kind.VAN: "Van",
    Kind.TRUCK: "Truck",
    Kind.BUS: "Truck",
    Kind.CYCLIST: "Cyclist",
    Kind.PEDESTRIAN: "Pedestrian",
}
_NO_REGION = [0, 0, 1, 1]
"""OpenPCDet stops at an empty label file, so an image of nothing gets this as its DontCare."""
_LEVEL_CAMERA, _UPRIGHT_ACTOR = math.cos(math.radians(3)), math.cos(math.radians(12))


class Kitti(Exporter):
    needs_lidar = True
    image_format = "png"

    def __init__(self, folder: Path, splits: list[str], classes: ClassMap, files: ExitStack) -> None:
        super().__init__(folder, splits, classes, files)
        names = dict.fromkeys(["train", "val", "trainval", "test", *splits])
        self._lists = {split: self.open(f"ImageSets/{split}.txt") for split in names}
        self._samples = self.open("samples.jsonl")
        self._count = self._test_count = 0

    def add(self, clip: StoredClip) -> None:
        ego_from_lidar = np.array(clip.labels["lidar"]["ego_from_lidar"])
        for index, frame, camera, image in clip.images():
            name = f"{self._count:06d}"
            self._count += 1
            for channel, path in clip.files(camera, index).items():
                self.link(path, f"training/{'image' if channel == 'rgb' else channel}_2/{name}{path.suffix}")
            ego_from_reference = _ego_from_reference(camera)
            # The toolkits turn a label's heading into the scan's without the calibration, so x must lie along the view.
            ego_from_scan = ego_from_lidar.copy()
            ego_from_scan[:3, :3] = ego_from_reference[:3, :3] @ MOUNT_FROM_OPTICAL[:3, :3].T
            scan = clip.scan(index)
            rows = np.column_stack(
                [scan["xyz"] @ (ego_from_lidar[:3, :3].T @ ego_from_scan[:3, :3]), scan["intensity"]]
            )
            self.path(f"training/velodyne/{name}.bin").write_bytes(rows.astype("<f4", order="C").data)
            self.path(f"training/calib/{name}.txt").write_text(_calibration(camera, ego_from_reference, ego_from_scan))

            reference_from_world = invert(frame["world_from_ego"] @ ego_from_reference)
            objects = clip.objects(frame, image)
            lines = [_object_line(actor, sighting, reference_from_world) for actor, sighting in objects]
            regions = [region["box"] for region in image["ignore"]] or ([] if objects else [_NO_REGION])
            lines += [f"DontCare -1 -1 -10 {_box(box)} -1 -1 -1 -1000 -1000 -1000 -10" for box in regions]
            self.path(f"training/label_2/{name}.txt").write_text("".join(f"{line}\n" for line in lines))
            self._list(name, clip.split)
            sample = {"sample": name, "camera": camera.name, "frame": index, "time": frame["time"]}
            sample |= {"world_from_ego": frame["world_from_ego"]}
            self._samples.write(compact(sample | label_details(objects) | clip.origin) + "\n")

    def finish(self) -> None:
        if self._count and not self._test_count:
            self._list("000000", "test")
            self.notes.append("The toolkits demand a `test` split, so it lists sample 000000. Do not score on it.")

    def _list(self, name: str, split: str) -> None:
        self._lists[split].write(f"{name}\n")
        if split in ("train", "val") and "trainval" not in self.splits:
            self._lists["trainval"].write(f"{name}\n")
        if split == "test":
            self._test_count += 1
            for file in (f"image_2/{name}.png", f"velodyne/{name}.bin", f"calib/{name}.txt"):
                self.link(self.folder / "training" / file, f"testing/{file}")


def _ego_from_reference(camera: Camera) -> Pose:
    """The frame of the labels. KITTI's boxes turn only about y, so a tilted camera's is levelled."""
    mount, down = camera.ego_from_camera.copy(), camera.ego_from_camera[:3, 1]
    if -down[2] < _LEVEL_CAMERA:
        axis = np.cross(down, (0, 0, -1))
        axis = axis / np.linalg.norm(axis) if np.linalg.norm(axis) > 1e-9 else mount[:3, 2]
        mount[:3, :3] = rotation_matrix(axis * math.acos(min(max(-down[2], -1), 1))) @ mount[:3, :3]
    return mount


def _calibration(camera: Camera, ego_from_reference: Pose, ego_from_lidar: Pose) -> str:
    projection = camera.matrix @ (invert(camera.ego_from_camera) @ ego_from_reference)[:3]
    matrices: dict[str, Array] = {f"P{number}": projection for number in range(4)}
    matrices["R0_rect"] = np.eye(3)
    matrices["Tr_velo_to_cam"] = (invert(ego_from_reference) @ ego_from_lidar)[:3]
    matrices["Tr_imu_to_velo"] = invert(ego_from_lidar)[:3]
    return "".join(
        f"{name}: {' '.join(f'{value:.12e}' for value in (matrix.round(10) + 0.0).flat)}\n"
        for name, matrix in matrices.items()
    )


def _object_line(actor: Record, sighting: Record, reference_from_world: Pose) -> str:
    reference_from_actor = reference_from_world @ actor["world_from_actor"]
    corners = box_corners(reference_from_actor, actor["size"])
    turn = math.atan2(-reference_from_actor[2, 0], reference_from_actor[0, 0])
    length, width, height = actor["size"]
    if -reference_from_actor[1, 2] < _UPRIGHT_ACTOR:  # One that is rolling over gets the upright box around it.
        length, height, width = np.ptp(corners @ pose(pitch=turn)[:3, :3], axis=0)
    x, y, z = corners.mean(axis=0) + np.array([0, height / 2, 0])
    alpha = math.remainder(turn - math.atan2(x, z), math.tau)
    occlusion = (sighting["visibility"] < 0.9) + (sighting["visibility"] < 0.5)
    numbers = " ".join(f"{value:.3f}" for value in (height, width, length, x, y, z, turn))
    head = f"{TYPES.get(actor['class'], actor['class'])} {sighting['truncation']:.2f} {occlusion} {alpha:.2f}"
    return f"{head} {_box(sighting['full_box'])} {numbers}"


def _box(box: list[int]) -> str:
    """KITTI gives the first and the last pixel."""
    return " ".join(f"{side:.2f}" for side in (box[0], box[1], box[2] - 1, box[3] - 1))
