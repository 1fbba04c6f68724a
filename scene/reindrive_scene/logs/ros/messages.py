"""ROS messages in our terms."""

from typing import Any

import cv2
import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, checked_pose, pose, transform_points
from reindrive_scene.logs.fisheye import Rectifier, equidistant_lens, opencv_lens
from reindrive_scene.logs.frames import quaternion_poses
from reindrive_scene.logs.log import Scan
from reindrive_scene.logs.scan_files import unit_intensity
from reindrive_scene.support.errors import InputError

TIME_FIELDS = ("t", "time", "timestamp", "time_stamp", "offset_time")
"""What the drivers of Ouster, Velodyne, Hesai and RoboSense, Autoware, and Livox call each point's time."""
ENCODINGS = {
    "bgr8": (3, None),
    "rgb8": (3, cv2.COLOR_RGB2BGR),
    "bgra8": (4, cv2.COLOR_BGRA2BGR),
    "rgba8": (4, cv2.COLOR_RGBA2BGR),
    "mono8": (1, cv2.COLOR_GRAY2BGR),
    "bayer_rggb8": (1, cv2.COLOR_BayerRGGB2BGR),
    "bayer_bggr8": (1, cv2.COLOR_BayerBGGR2BGR),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGBRG2BGR),
    "bayer_grbg8": (1, cv2.COLOR_BayerGRBG2BGR),
    "yuv422": (2, cv2.COLOR_YUV2BGR_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2BGR_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2BGR_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2BGR_YUY2),
}
"""Bytes for each pixel, and the conversion to BGR."""
_FIELD_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1))


def stamp_of(message: Any) -> float:
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def poses_of(places: list[Any], turns: list[Any], where: str) -> Array:
    """From vectors and quaternions."""
    try:
        poses = quaternion_poses([(p.x, p.y, p.z) for p in places], [(q.w, q.x, q.y, q.z) for q in turns])
    except ValueError:
        raise InputError(f"{where}: holds a quaternion that is no rotation") from None
    if not np.isfinite(poses).all():
        raise InputError(f"{where}: holds a number that is not finite")
    return poses


def scan_of(cloud: Any, ego_from_cloud: Pose, origin: Array, where: str) -> Scan:
    """Its delays, if it has any, count from the message's stamp."""
    fields = {each.name: each for each in cloud.fields if each.datatype in _FIELD_TYPES}
    if not fields.keys() >= set("xyz"):
        raise InputError(f"{where}: needs the fields x, y and z, and has {', '.join(fields) or 'none'}")

    def column(name: str) -> Array:
        dtype = (">" if cloud.is_bigendian else "<") + _FIELD_TYPES[fields[name].datatype]
        shape, strides = (cloud.height, cloud.width), (cloud.row_step, cloud.point_step)
        try:
            return np.ndarray(shape, dtype, cloud.data, fields[name].offset * (0 not in shape), strides).ravel()
        except (ValueError, TypeError):
            raise InputError(f"{where}: its {len(cloud.data)} bytes are too few for {shape} points") from None

    points = np.column_stack([column(axis) for axis in "xyz"])
    returned = np.isfinite(points).all(axis=1) & points.any(axis=1)
    intensity = next(
        (unit_intensity(column(name)[returned]) for name in ("reflectivity", "intensity") if name in fields), None
    )
    times = next((column(name)[returned] for name in TIME_FIELDS if name in fields), None)
    return Scan(
        points=transform_points(ego_from_cloud, points[returned]).astype(np.float32),
        origin=tuple(origin),
        intensity=intensity,
        delays=None if times is None else _delays(times.astype(np.float64), stamp_of(cloud), where),
    )


def _delays(times: Array, stamp: float, where: str) -> Array:
    """Drivers count in any unit, from the stamp or from the clock's zero. Only one reading fits in a sweep."""
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        for start in (0.0, stamp):
            if np.all(np.abs(delays := times * unit - start) < 0.6):
                return delays.astype(np.float32)
    raise InputError(
        f"{where}: its points' times, {times.min():.13g} to {times.max():.13g}, "
        f"are not on the clock of its stamp, {stamp:.3f}"
    )


def picture_of(image: Any, where: str) -> bytes | Array:
    """A file's bytes, or BGR pixels."""
    if hasattr(image, "format"):
        return image.data.tobytes()
    if image.encoding not in ENCODINGS:
        raise InputError(f"{where}: has the encoding {image.encoding!r}. These can be read: {', '.join(ENCODINGS)}")
    depth, conversion = ENCODINGS[image.encoding]
    if not 0 < image.width * depth <= image.step or not 0 < image.height * image.step <= len(image.data):
        raise InputError(f"{where}: its {len(image.data)} bytes are too few for {image.width}x{image.height} pixels")
    pixels = np.ndarray((image.height, image.width, depth), np.uint8, image.data, 0, (image.step, depth, 1))
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def camera_of(name: str, info: Any, mount: Pose, rectified: bool, shares_frame: bool, where: str) -> Camera | Rectifier:
    """`shares_frame` says that a stereo pair's other camera names the same frame, so that only P tells them apart."""
    # ROS 1 writes these in capitals.
    terms, matrix, turn, projection = (getattr(info, key) for key in ("dkrp" if hasattr(info, "d") else "DKRP"))
    fx, _, cx, _, fy, cy = map(float, projection[[0, 1, 2, 4, 5, 6]] if rectified else matrix[:6])
    if not min(fx, fy) > 0:
        raise InputError(f"{where}: holds no calibration, as its focal length is {fx:g}")
    if max(info.binning_x, info.binning_y) > 1 or info.roi.x_offset or info.roi.y_offset:
        raise InputError(
            f"{where}: has binning or a region of interest. Give the calibration of the images as recorded"
        )
    if rectified:
        terms = ()
        if turn.any():
            mount = np.dot(mount, checked_pose(np.column_stack([turn.reshape(3, 3).T, np.zeros(3)]), f"{where}, R"))
        if shares_frame:
            mount = np.dot(mount, pose(-projection[3] / fx, -projection[7] / fy))
    terms, model = [float(term) for term in terms], info.distortion_model
    if terms and model in ("equidistant", "fisheye"):
        return Rectifier(name, info.width, info.height, equidistant_lens(fx, fy, cx, cy, terms[:4]), mount)
    if any(terms) and model not in ("plumb_bob", "rational_polynomial"):
        raise InputError(
            f"{where}: has the distortion model {model!r}, not plumb_bob, rational_polynomial or equidistant"
        )
    if any(terms[5:]):
        return Rectifier(name, info.width, info.height, opencv_lens(fx, fy, cx, cy, [*terms, *[0.0] * 14][:14]), mount)
    lens = {"width": info.width, "height": info.height, "fx": fx, "fy": fy, "cx": cx, "cy": cy}
    return Camera(name=name, **lens, distortion=tuple([*terms, *[0.0] * 5][:5]), ego_from_camera=mount)
