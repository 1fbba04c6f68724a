"""Frames, scans and world states on disk, as `render` and a dataset's clips both store them."""

import io
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from reindrive.outputs.images import write_png
from reindrive_generator.frames import Frame
from reindrive_scene.conditions import Channel
from reindrive_scene.geometry import Array
from reindrive_scene.render.lidar import LidarScan
from reindrive_scene.state import ActorState, WorldState

DEPTH_STEPS_PER_METRE = 256
LIDAR_POINT = np.dtype([("xyz", "<f4", 3), ("beam", "<u2"), ("instance", "<u2"), ("class", "u1"), ("intensity", "<f4")])
_JPEG_QUALITY = 95


def image_path(folder: Path, camera: str, channel: str, index: int, suffix: str = "png") -> Path:
    return folder.joinpath(camera, channel, f"{index:06d}.{suffix}")


def scan_path(folder: Path, index: int) -> Path:
    return folder / "lidar" / f"{index:06d}.npy"


def write_frame(folder: Path, index: int, frame: Frame, channels: Iterable[Channel], rgb_suffix: str = "png") -> None:
    """A camera's frames are written in order, from 0."""
    for name in ("rgb", *channels):
        image = frame.rgb if name == "rgb" else getattr(frame.conditions, name)
        path = image_path(folder, frame.camera.name, name, index, rgb_suffix if name == "rgb" else "png")
        if index == 0:
            path.parent.mkdir(parents=True)
        if path.suffix == ".jpg":
            pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
            path.write_bytes(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1])
        else:
            write_png(path, _depth_as_uint16(image) if name == Channel.DEPTH else image)


def write_scan(folder: Path, index: int, scan: LidarScan) -> None:
    points = np.empty(len(scan.points), LIDAR_POINT)
    points["xyz"], points["beam"] = scan.points, scan.beams
    points["instance"], points["class"] = scan.instances, scan.classes
    points["intensity"] = 0 if scan.intensity is None else scan.intensity
    # Straight to a file, NumPy reports a full disk without saying that it is one.
    np.save(content := io.BytesIO(), points)
    path = scan_path(folder, index)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.getbuffer())


def describe_ego(state: WorldState) -> dict[str, Any]:
    return {
        "time": round(float(state.time), 6),
        "world_from_ego": state.world_from_ego.round(9).tolist(),
        "ego_speed": round(float(state.ego_speed), 3),
    } | ({} if state.weather.is_clear else {"weather": asdict(state.weather)})


def describe_actor(instance: int, actor: ActorState) -> dict[str, Any]:
    return {
        "instance": instance,
        "id": actor.id,
        "kind": actor.kind.value,
        "size": np.round(actor.size, 3).tolist(),
        "world_from_actor": actor.world_from_actor.round(6).tolist(),
        "speed": round(float(actor.speed), 3),
    } | ({"class_name": actor.class_name} if actor.class_name else {})


def _depth_as_uint16(depth: Array) -> Array:
    """KITTI's encoding: 256 steps a metre, and zero for the sky and whatever is over 256 m away."""
    _, within = cv2.threshold(depth, 65535 / DEPTH_STEPS_PER_METRE, 0, cv2.THRESH_TOZERO_INV)
    return cv2.multiply(within, float(DEPTH_STEPS_PER_METRE), dtype=cv2.CV_16U)
