"""Write a synthetic drive as a Waymo v1 TFRecord."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reindrive_scene.camera import MOUNT_FROM_OPTICAL
from reindrive_scene.geometry import Array, Pose, invert, pose, transform_points
from reindrive_scene.logs.log import Box, Image
from reindrive_scene.logs.waymo import messages, segment
from reindrive_scene.logs.waymo.records import framed
from reindrive_scene.state import Kind
from reindrive_scene.support.files import new_file
from reindrive_scene.support.threads import threaded
from reindrive_scene.synthetic.street import Street, TracedSweep

START_MICROS = 1_600_000_000_000_000
EGO_FROM_VEHICLE = pose(-segment.WaymoSegment.ego_center[0])
"""Waymo's vehicle frame starts at the rear axle."""
_VEHICLE_FROM_EGO = invert(EGO_FROM_VEHICLE)
_EXPOSURE = 0.004
_MAP_OFFSET = (0.4, -0.7, 0.2)
_CAMERA_NUMBERS = {name: number for number, name in segment.CAMERA_NAMES.items()}
_LABEL_TYPES = {Kind.PEDESTRIAN: segment.PEDESTRIAN, Kind.CYCLIST: segment.CYCLIST, Kind.OBSTACLE: 0}


def write_waymo_tfrecord(street: Street, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    with new_file(Path(path), overwrite=overwrite) as partial, partial.open("wb") as file:
        for frame in waymo_frames(street):
            file.write(framed(frame.SerializeToString()))


def waymo_frames(street: Street) -> Iterator[Any]:
    """The drive as `Frame` messages."""
    return threaded(lambda number: _frame(street, number), range(len(street.times)))


def packed_matrix(values: Array) -> bytes:
    matrix = messages.Matrix(data=values.astype("<f4").tobytes(), shape={"dims": values.shape})
    return zlib.compress(matrix.SerializeToString(), 1)


def _transform(matrix: Pose) -> dict[str, list[float]]:
    return {"transform": matrix.ravel().tolist()}


def _point(xyz: Any) -> dict[str, float]:
    return dict(zip("xyz", xyz, strict=True))


def _frame(street: Street, number: int) -> Any:
    time, world_from_ego = float(street.times[number]), street.logged_pose(number)
    frame = messages.Frame(
        context={"name": street.name.encode()},
        timestamp_micros=START_MICROS + round((time - segment.HALF_SWEEP) * 1e6),
        pose=_transform(world_from_ego @ EGO_FROM_VEHICLE),
        laser_labels=map(_label, street.boxes(number)),
        map_pose_offset=_point(_MAP_OFFSET),
    )
    for camera in street.cameras:
        image = street.image(number, camera)
        frame.context.camera_calibrations.add(
            name=_CAMERA_NUMBERS[camera.name],
            intrinsic=[camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5, *camera.distortion],
            extrinsic=_transform(_VEHICLE_FROM_EGO @ camera.ego_from_camera @ invert(MOUNT_FROM_OPTICAL)),
            width=camera.width,
            height=camera.height,
            rolling_shutter_direction=segment.LEFT_TO_RIGHT if image.shutter else segment.GLOBAL_SHUTTER,
        )
        own_pose = image.world_from_camera
        at_exposure = world_from_ego if own_pose is None else own_pose @ invert(camera.ego_from_camera)
        frame.images.add(name=_CAMERA_NUMBERS[camera.name], **_image(image, at_exposure, time))
    for name, sweep in enumerate(street.sweeps(number), 1):
        beams = sweep.lidar.inclinations
        half_step = (beams[-1] - beams[0]) / (len(beams) - 1) / 2
        frame.context.laser_calibrations.add(
            name=name,
            beam_inclinations=beams.tolist() if name == 1 else [],
            beam_inclination_min=beams[0] - half_step,
            beam_inclination_max=beams[-1] + half_step,
            extrinsic=_transform(_VEHICLE_FROM_EGO @ sweep.lidar.ego_from_lidar),
        )
        frame.lasers.add(name=name, **_range_images(sweep, world_from_ego))
    for feature in street.map_features() if number == 0 else ():
        outline: dict[str, Any] = {feature.kind: {"points": map(_point, feature.points + _MAP_OFFSET)}}
        frame.map_features.add(id=int(feature.id), **outline)
    return frame


def _label(box: Box) -> dict[str, Any]:
    numbers = (*transform_points(_VEHICLE_FROM_EGO, np.array(box.center)), *box.size, box.heading)
    names = ("center_x", "center_y", "center_z", "length", "width", "height", "heading")
    kind = _LABEL_TYPES.get(box.kind, segment.VEHICLE)
    return {"id": box.id.encode(), "type": kind, "box": dict(zip(names, numbers, strict=True))}


def _image(image: Image, world_from_ego: Pose, frame_time: float) -> dict[str, Any]:
    time = START_MICROS / 1e6 + (frame_time if image.time is None else image.time)
    duration, velocity = _EXPOSURE, {}
    if shutter := image.shutter:
        duration += shutter.delay[0]
        at_axle = shutter.velocity + np.cross(shutter.angular_velocity, EGO_FROM_VEHICLE[:3, 3])
        numbers = (*(world_from_ego[:3, :3] @ at_axle), *shutter.angular_velocity)
        velocity = dict(zip(("v_x", "v_y", "v_z", "w_x", "w_y", "w_z"), numbers, strict=True))
    return {
        "image": image.data,
        "pose": _transform(world_from_ego @ EGO_FROM_VEHICLE),
        "velocity": velocity,
        "pose_timestamp": time,
        "shutter": _EXPOSURE,
        "camera_trigger_time": time - duration / 2,
        "camera_readout_done_time": time + duration / 2,
    }


def _range_images(sweep: TracedSweep, world_from_ego: Pose) -> dict[str, Any]:
    shape = sweep.returns[0].shape
    images = {}
    for which, ranges in enumerate([*sweep.returns, np.full(shape, np.inf)][:2], 1):
        channels = np.full((*shape, 4), -1, np.float32)  # Range, intensity, elongation and the no-label-zone flag.
        returned = np.isfinite(ranges)
        channels[returned, 0], channels[returned, 1:3] = ranges[returned], 0
        if which <= len(sweep.intensities):
            channels[returned, 1] = np.arctanh(sweep.intensities[which - 1][returned])
        images[f"ri_return{which}"] = {"range_image_compressed": packed_matrix(channels)}
    if sweep.lidar.sweep_seconds:
        poses = world_from_ego @ sweep.frame_from_ego @ EGO_FROM_VEHICLE
        roll, yaw = np.arctan2(poses[:, 2, 1], poses[:, 2, 2]), np.arctan2(poses[:, 1, 0], poses[:, 0, 0])
        columns = np.column_stack([roll, np.arcsin(-poses[:, 2, 0]), yaw, poses[:, :3, 3]])
        images["ri_return1"]["range_image_pose_compressed"] = packed_matrix(np.broadcast_to(columns, (*shape, 6)))
    return images
