"""Hold any log, a user's own above all, to the contract in `log.py`."""

import operator
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, get_args, get_type_hints

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, checked_pose, invert
from reindrive_scene.logs.image_files import check_image
from reindrive_scene.logs.log import NO_POSE, Box, Image, Log, LogFrame, MapFeature, RollingShutter, Scan
from reindrive_scene.logs.trajectory import deskewed_frames
from reindrive_scene.state import Kind
from reindrive_scene.support.errors import InputError, suggestion

MAX_FRAME_NUMBER = 2**31 - 1
MAX_FRAME_GAP = 30.0
"""Seconds. Times in milliseconds step by more than this at any rate up to 33 Hz."""
MAX_SPEED = 150.0
MAX_JUMP = 5.0
"""Metres that a pose may be off, as after a GNSS correction."""
MAX_IMAGE_DELAY = 1.0
MAX_SENSOR_OFFSET = 30.0
MAX_RANGE = 1000.0
MAX_BOX_SIDE = 200.0


def chosen_cameras(log: Log, names: Collection[str] | None = None) -> tuple[Camera, ...]:
    """The log's cameras with these names, or all, in the log's order. Checks what the log says about itself."""
    _expect(log, Log, "the log")
    for attribute in ("name", "cameras"):
        if not hasattr(log, attribute):
            raise InputError(f"{type(log).__name__}: a Log must set `{attribute}`")
    _expect(log.name, str, f"{type(log).__name__}, name")
    _expect(log.terms, str, f"{log.name}, terms")
    _expect(log.cameras, Sequence, f"{log.name}, cameras")
    for camera in log.cameras:
        _expect(camera, Camera, f"{log.name}, cameras")
        _check_on_vehicle(camera.ego_from_camera[:3, 3], f"{log.name}, camera {camera.name!r}, ego_from_camera")
    known = [camera.name for camera in log.cameras]
    _check_unique(known, f"{log.name}: two cameras are named")
    _size(log.ego_size, f"{log.name}, ego_size")
    _check_on_vehicle(_numbers(log.ego_center, 2, f"{log.name}, ego_center"), f"{log.name}, ego_center")
    names = known if names is None else [names] if isinstance(names, str) else names
    for name in names:
        if name not in known:
            raise InputError(f"{log.name}: has no camera {name!r}. {suggestion(name, known)}")
    if not names:
        raise InputError(f"{log.name}: at least one camera is needed")
    return tuple(camera for camera in log.cameras if camera.name in names)


def checked_frames(
    log: Log, numbers: range | None = None, cameras: Collection[str] | None = None
) -> Iterator[LogFrame]:
    """The wanted frames with the wanted cameras' images, in exactly the types that `log.py` states.

    LiDAR returns that are not finite, or that lie at the sensor, are dropped. Missing poses are found, and scans with
    `delays` are de-skewed. Raises unless there is a frame.
    """
    frames = _frames_as_given(log, numbers, cameras)
    first = next(frames)
    frames = chain([first], frames)
    if first.world_from_ego is NO_POSE:
        from reindrive_scene.logs.odometry import with_lidar_poses

        frames = with_lidar_poses(frames, log)
    del first
    yield from deskewed_frames(frames)


def _frames_as_given(log: Log, numbers: range | None, cameras: Collection[str] | None) -> Iterator[LogFrame]:
    chosen = {camera.name: camera for camera in chosen_cameras(log, cameras)}
    previous = None
    for frame in log.frames(numbers, None if cameras is None else list(chosen)):
        _expect(frame, LogFrame, f"{log.name}, frames()")
        _expect(frame.number, int | np.integer, f"{log.name}, frame number")
        if numbers is not None and operator.index(frame.number) not in numbers:
            if frame.number >= numbers.stop:
                break
            continue
        frame = _checked_frame(frame, log, chosen)
        if previous is not None:
            _check_step(previous, frame, f"{log.name}, frames {previous.number} and {frame.number}")
        previous = replace(frame, scans=(), images={})
        yield frame
    if previous is None:
        among = "" if numbers is None else f" numbered {numbers.start}:{numbers.stop}"
        first = None if numbers is None else next(iter(log.frames(None, [])), None)
        raise InputError(f"{log.name}: has no frames{among}" + (f". Its first is {first.number}" if first else ""))


def checked_map(log: Log) -> list[MapFeature]:
    """The log's map, with float64 points."""
    kinds = get_args(get_type_hints(MapFeature)["kind"])
    features = []
    for feature in log.map_features():
        _expect(feature, MapFeature, f"{log.name}, map_features()")
        where = f"{log.name}, map feature {feature.id!r}"
        if feature.kind not in kinds:
            raise InputError(f"{where}: unknown kind {feature.kind!r}. {suggestion(str(feature.kind), kinds)}")
        points = _points(feature.points, np.float64, where)
        if not np.isfinite(points).all():
            raise InputError(f"{where}: holds a number that is not finite")
        features.append(replace(feature, id=str(feature.id), points=points))
    return features


def _checked_frame(frame: LogFrame, log: Log, cameras: Mapping[str, Camera]) -> LogFrame:
    where = f"{log.name}, frame {frame.number}"
    if abs(frame.number) > MAX_FRAME_NUMBER:
        raise InputError(
            f"{where}: frame numbers go up to {MAX_FRAME_NUMBER}. Count the frames, and put stamps in `time`"
        )
    unposed = frame.world_from_ego is NO_POSE or frame.world_from_ego is None
    frame = replace(
        frame,
        number=int(frame.number),
        time=_number(frame.time, f"{where}, time"),
        world_from_ego=NO_POSE if unposed else checked_pose(frame.world_from_ego, f"{where}, world_from_ego"),
    )
    _expect(frame.scans, Iterable, f"{where}, scans")
    _expect(frame.boxes, Iterable, f"{where}, boxes")
    _expect(frame.images, Mapping, f"{where}, images")
    known = [camera.name for camera in log.cameras]
    for name in frame.images:
        if name not in known:
            raise InputError(f"{where}: has an image from an unknown camera {name!r}. {suggestion(str(name), known)}")
    boxes = [_checked_box(box, where) for box in frame.boxes]
    _check_unique([box.id for box in boxes], f"{where}: two boxes have the id")
    scans = [_checked_scan(scan, f"{where}, scan {index}") for index, scan in enumerate(frame.scans)]
    images = {
        name: _checked_image(frame.images[name], camera, frame, f"{where}, image {name!r}")
        for name, camera in cameras.items()
        if name in frame.images
    }
    return replace(frame, scans=[scan for scan in scans if len(scan.points)], images=images, boxes=boxes)


def _check_step(previous: LogFrame, frame: LogFrame, where: str) -> None:
    seconds = frame.time - previous.time
    if frame.number <= previous.number:
        raise InputError(f"{where}: frame numbers must increase")
    if seconds <= 0:
        raise InputError(f"{where}: times must increase, but go from {previous.time} to {frame.time}")
    if seconds / (frame.number - previous.number) > MAX_FRAME_GAP:
        raise InputError(f"{where}: are {seconds:g} s apart. Times are in seconds, not milli-, micro- or nanoseconds")
    if (previous.world_from_ego is NO_POSE) != (frame.world_from_ego is NO_POSE):
        raise InputError(f"{where}: only one has a pose. Give world_from_ego in every frame, or in none")
    metres = float(np.linalg.norm(frame.world_from_ego[:3, 3] - previous.world_from_ego[:3, 3]))
    if metres > MAX_JUMP + MAX_SPEED * seconds:
        raise InputError(
            f"{where}: the ego moves {metres:.0f} m in {seconds:g} s. Are positions in metres and times in seconds, "
            "and is the pose world_from_ego rather than its inverse?"
        )


def _checked_scan(scan: Scan, where: str) -> Scan:
    _expect(scan, Scan, where)
    origin = _numbers(scan.origin, 3, f"{where}, origin")
    _check_on_vehicle(origin, f"{where}, origin")
    points = _points(scan.points, np.float32, where)
    offsets = points - np.array(origin, dtype=np.float32)
    squared = np.einsum("ij,ij->i", offsets, offsets)
    returned = np.isfinite(squared) & (squared > 1e-6)
    near = returned & (squared < MAX_RANGE**2)
    if 2 * np.count_nonzero(near) < np.count_nonzero(returned):
        raise InputError(f"{where}: most points are over {MAX_RANGE:g} m away. They must be in metres, in ego axes")
    kept = slice(None) if near.all() else near
    intensity = delays = None
    if scan.intensity is not None:
        intensity = _one_for_each(scan.intensity, points, f"{where}, intensity")[kept]
        if not np.all((intensity >= 0) & (intensity <= 1)):
            raise InputError(f"{where}: intensity must be from 0 to 1, got {intensity.min():g} to {intensity.max():g}")
    if scan.delays is not None:
        delays = _one_for_each(scan.delays, points, f"{where}, delays")[kept]
        if not np.all(np.abs(delays) <= MAX_IMAGE_DELAY):
            raise InputError(f"{where}: delays are seconds from the frame's time, but reach {np.abs(delays).max():g}")
    return Scan(points=np.ascontiguousarray(points[kept]), origin=origin, intensity=intensity, delays=delays)


def _one_for_each(value: Any, points: Array, where: str) -> Array:
    values = _array(value, np.float32, where)
    if values.shape != (len(points),):
        raise InputError(f"{where}: expected one number for each of the {len(points)} points, got shape {values.shape}")
    return values


def _checked_image(image: Image, camera: Camera, frame: LogFrame, where: str) -> Image:
    _expect(image, Image, where)
    if not isinstance(image.data, bytes | bytearray | memoryview):
        raise InputError(f"{where}: data must be a JPEG or PNG file's bytes, got {type(image.data).__name__}")
    data = bytes(image.data)
    check_image(data, camera, where)
    world_from_camera, time, shutter = image.world_from_camera, image.time, image.shutter
    if time is not None:
        time = _number(time, f"{where}, time")
        if abs(time - frame.time) > MAX_IMAGE_DELAY:
            raise InputError(f"{where}: its time is {time}, and the frame's {frame.time}. Use seconds on one clock")
    if world_from_camera is not None:
        label = f"{where}, world_from_camera"
        if frame.world_from_ego is NO_POSE:
            raise InputError(f"{label}: is given, so the frame needs its world_from_ego too")
        world_from_camera = checked_pose(world_from_camera, label)
        moved = invert(frame.world_from_ego @ camera.ego_from_camera) @ world_from_camera
        metres, degrees = np.linalg.norm(moved[:3, 3]), np.degrees(np.arccos(min((np.trace(moved) - 2) / 2, 1)))
        if metres > MAX_SENSOR_OFFSET or not degrees < 45:
            raise InputError(
                f"{label}: is {metres:.1f} m and {degrees:.0f} degrees from where the frame's pose and the camera's "
                "mount put it. It must be the camera's pose in the world, with x right, y down and z forward"
            )
    if shutter is not None:
        _expect(shutter, RollingShutter, f"{where}, shutter")
        shutter = RollingShutter(
            delay=_numbers(shutter.delay, 2, f"{where}, shutter delay"),
            velocity=_numbers(shutter.velocity, 3, f"{where}, shutter velocity"),
            angular_velocity=_numbers(shutter.angular_velocity, 3, f"{where}, shutter angular_velocity"),
        )
        if max(map(abs, shutter.delay)) > MAX_IMAGE_DELAY:
            raise InputError(f"{where}: the shutter's delay must be in seconds, got {shutter.delay}")
    return Image(data=data, world_from_camera=world_from_camera, time=time, shutter=shutter)


def _checked_box(box: Box, where: str) -> Box:
    _expect(box, Box, f"{where}, boxes")
    where = f"{where}, box {box.id!r}"
    if box.id is None or not str(box.id):
        raise InputError(f"{where}: a box needs an id")
    try:
        kind = Kind(box.kind)
    except ValueError:
        hint = suggestion(str(box.kind).lower(), map(str, Kind))
        raise InputError(f"{where}: unknown kind {box.kind!r}. {hint}") from None
    heading = _number(box.heading, f"{where}, heading")
    if abs(heading) > 8 * np.pi:
        raise InputError(f"{where}: the heading must be in radians, got {heading:g}")
    center = _numbers(box.center, 3, f"{where}, center")
    if np.linalg.norm(center) > MAX_RANGE:
        raise InputError(f"{where}: its center is over {MAX_RANGE:g} m away. It must be in metres, in ego axes")
    return Box(id=str(box.id), kind=kind, center=center, size=_size(box.size, f"{where}, size"), heading=heading)


def _expect(value: object, kind: Any, where: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{where}: expected {getattr(kind, '__name__', kind)}, got {type(value).__name__}")


def _check_unique(names: list[str], complaint: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InputError(f"{complaint} {name!r}")


def _check_on_vehicle(position: Any, where: str) -> None:
    if (metres := np.linalg.norm(position)) > MAX_SENSOR_OFFSET:
        raise InputError(f"{where}: is {metres:.0f} m from the ego's origin. It must be in metres, in ego axes")


def _array(value: Any, dtype: type, where: str) -> Array:
    try:
        return np.asarray(value, dtype=dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{where}: expected numbers: {error}") from None


def _points(value: Any, dtype: type, where: str) -> Array:
    points = _array(value, dtype, where)
    if points.size and (points.ndim != 2 or points.shape[1] != 3):
        raise InputError(f"{where}: points must have shape (N, 3), got {points.shape}")
    return points.reshape(-1, 3)


def _numbers(value: Any, count: int, where: str) -> Any:
    numbers = _array(value, np.float64, where)
    if numbers.size != count or not np.isfinite(numbers).all():
        raise InputError(f"{where}: expected {count} finite number{'s' * (count > 1)}, got {value!r}")
    return tuple(numbers.ravel().tolist())


def _number(value: Any, where: str) -> float:
    return float(_numbers(value, 1, where)[0])


def _size(value: Any, where: str) -> Any:
    size = _numbers(value, 3, where)
    if min(size) <= 0 or max(size) > MAX_BOX_SIDE:
        raise InputError(f"{where}: expected a positive length, width and height in metres, got {size}")
    return size
