"""A log, read once and spooled to disk so that the build can go over it many times in little memory."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from reindrive_scene.build.box_assignment import assign_points, outside_boxes
from reindrive_scene.camera import GLOBAL_SHUTTER, Camera
from reindrive_scene.geometry import Array, Pose, Size, invert, pose, rotation_matrix
from reindrive_scene.logs import Box, Image, Log, LogFrame, checked_frames, chosen_cameras
from reindrive_scene.storage import IMAGES, new_maps
from reindrive_scene.support.errors import InputError
from reindrive_scene.views import View

MAP_PIXELS = 160_000
"""A view's depth map is its image divided by the smallest whole number that brings it under this size."""
EGO_MARGIN = 0.35
MAX_FRAMES = 20_000
SCANS = "scans.spool"


@dataclass(eq=False, kw_only=True)
class Sweep:
    """One frame of the log, with its LiDARs merged. Ego axes are the scene's: from the ground, mid-vehicle."""

    number: int
    time: float
    world_from_ego: Pose
    boxes: Sequence[Box]
    spool: Path
    start: int
    count: int
    main_count: int
    """The first points are those of the densest LiDAR, which sits at `origin`."""
    origin: Array
    ego_origin: Array
    """In the log's ego axes, which the spooled points still use."""

    def points(self) -> Array:
        return self._spooled(self.count)[:, :3] - self.ego_origin.astype(np.float32)

    def intensity(self) -> Array:
        """Of the densest LiDAR's points; NaN if the log gives none."""
        return self._spooled(self.main_count)[:, 3]

    def _spooled(self, count: int) -> Array:
        return np.fromfile(self.spool, np.float32, 4 * count, offset=16 * self.start).reshape(-1, 4)


@dataclass(eq=False, kw_only=True)
class Recording:
    cameras: tuple[Camera, ...]
    ego_size: Size
    world_from_log: Pose
    sweeps: list[Sweep]
    views: list[View]
    delay: float
    """From a sweep's time to the main camera's exposure, which is the scene's clock."""

    def views_of(self, camera: Camera) -> list[View]:
        return [view for view in self.views if view.camera is camera]

    def world_points(self, sweep: Sweep, reach: float) -> Array:
        """A sweep's points within `reach`, without those on the ego's own body."""
        points = sweep.points()
        keep = self.is_around(points, reach)
        return cv2.transform(points[:, None], sweep.world_from_ego[:3])[:, 0].compress(keep, axis=0)

    def is_around(self, points: Array, reach: float) -> Array:
        """Whether points in ego axes are within `reach`, and not on the ego's own body."""
        length, width, height = self.ego_size
        own = assign_points(points, [np.eye(4)], [(length, width, height + 0.5)], EGO_MARGIN)
        return np.asarray((own == 0) & (np.einsum("ij,ij->i", points, points) < reach**2))


def spool_log(log: Log, folder: Path, numbers: range | None, camera_names: Collection[str] | None) -> Recording:
    cameras = chosen_cameras(log, camera_names)
    sweeps: list[Sweep] = []
    images: list[tuple[int, str, Image, int]] = []
    road_levels = []
    with (folder / SCANS).open("wb") as scan_file, (folder / IMAGES).open("wb") as image_file:
        for index, frame in enumerate(checked_frames(log, numbers, camera_names)):
            if index == MAX_FRAMES:
                raise InputError(f"{log.name}: has over {MAX_FRAMES} frames. Choose a part with --frames A:B")
            scans = sorted(frame.scans, key=lambda scan: -len(scan.points))
            sweep = Sweep(
                number=frame.number,
                time=frame.time,
                world_from_ego=frame.world_from_ego,
                boxes=frame.boxes,
                spool=folder / SCANS,
                start=scan_file.tell() // 16,
                count=sum(len(scan.points) for scan in scans),
                main_count=len(scans[0].points) if scans else 0,
                origin=np.array(scans[0].origin if scans else (0, 0, 0)),
                ego_origin=np.zeros(3),
            )
            sweeps.append(sweep)
            for scan in scans:
                intensity = np.full(len(scan.points), np.nan) if scan.intensity is None else scan.intensity
                scan_file.write(np.column_stack([scan.points, intensity]).astype(np.float32, order="C").data)
            road_levels += _road_level(frame, log)
            for name, image in frame.images.items():
                images.append((index, name, replace(image, data=b""), image_file.write(image.data)))
    if not images:
        raise InputError(f"{log.name}: the chosen frames and cameras hold no image")
    if not any(sweep.count for sweep in sweeps):
        raise InputError(f"{log.name}: the chosen frames hold no LiDAR scan, and a scene needs at least one")
    if not road_levels:
        raise InputError(f"{log.name}: the LiDAR sees no road around the ego. Are its points in ego axes, with z up?")

    log_ego_from_ego = pose(*log.ego_center, float(np.median(road_levels)))
    ego_origin = log_ego_from_ego[:3, 3]
    world_from_log = _scene_world([sweep.world_from_ego @ log_ego_from_ego for sweep in sweeps])
    cameras = tuple(
        replace(camera, ego_from_camera=invert(log_ego_from_ego) @ camera.ego_from_camera)
        for camera in cameras
        if any(name == camera.name for _, name, _, _ in images)
    )
    delays = [
        image.time - sweeps[index].time
        for index, name, image, _ in images
        if name == cameras[0].name and image.time is not None
    ]
    delay = float(np.median(delays)) if delays else 0.0
    start = sweeps[0].time
    for sweep in sweeps:
        sweep.time = sweep.time - start - delay
        sweep.world_from_ego = world_from_log @ sweep.world_from_ego @ log_ego_from_ego
        sweep.boxes = [replace(box, center=tuple(box.center - ego_origin)) for box in sweep.boxes]
        sweep.origin, sweep.ego_origin = sweep.origin - ego_origin, ego_origin
    _check_drives_forwards(log.name, sweeps)
    views = _views(folder, cameras, sweeps, images, world_from_log, start + delay)
    return Recording(
        cameras=cameras, ego_size=log.ego_size, world_from_log=world_from_log, sweeps=sweeps, views=views, delay=delay
    )


def _road_level(frame: LogFrame, log: Log) -> list[float]:
    """The height of the road around the ego, if the frame's scans show it."""
    points = np.concatenate([np.zeros((0, 3), np.float32), *(scan.points for scan in frame.scans)])
    along, across = np.abs(points[:, :2] - log.ego_center).T - np.array(log.ego_size[:2])[:, None] / 2
    around = points[(along > 0.5) & (along < 9) & (across < 1.5)]
    heights = np.sort(around[outside_boxes(around, frame.boxes), 2])
    if len(heights) < 10:
        return []
    # In a queue most points are on other vehicles, so the road is the lowest crowded band, not the most crowded.
    stops = np.searchsorted(heights, heights + 0.25)
    counts = stops - np.arange(len(heights))
    lowest = int(np.argmax(counts >= counts.max() / 4))
    first = lowest + int(np.argmax(counts[lowest : stops[lowest]]))
    return [float(np.median(heights[first : stops[first]]))]


def _scene_world(log_from_egos: list[Pose]) -> Pose:
    """Start at the first pose, and turn the world upright if its z axis is not up, as with many SLAM systems."""
    world_from_log = pose(*-log_from_egos[0][:3, 3])
    up = np.mean([each[:3, 2] for each in log_from_egos], axis=0)
    up /= np.linalg.norm(up)
    if up[2] < 0.9:
        axis = np.cross(up, (0, 0, 1)) if up[2] > -0.999 else np.array([1.0, 0, 0])
        world_from_log[:3] = rotation_matrix(axis / np.linalg.norm(axis) * np.arccos(up[2])) @ world_from_log[:3]
    return world_from_log


def _check_drives_forwards(name: str, sweeps: list[Sweep]) -> None:
    poses = np.array([sweep.world_from_ego for sweep in sweeps])
    steps = np.einsum("nij,ni->nj", poses[:-1, :3, :3], np.diff(poses[:, :3, 3], axis=0))
    # Reversing counts as driving, or a three-point turn would seem to go sideways.
    forward, (_, left, up) = np.abs(steps[:, 0]).sum(), steps.sum(axis=0)
    if np.hypot(left, up) > max(forward, 3.0):
        raise InputError(
            f"{name}: the ego moves {forward:.0f} m along its x axis, {left:.0f} m along y and {up:.0f} m along z. "
            "Its axes must be x forward, y left, z up"
        )


def _views(
    folder: Path,
    cameras: tuple[Camera, ...],
    sweeps: list[Sweep],
    images: list[tuple[int, str, Image, int]],
    world_from_log: Pose,
    start_time: float,
) -> list[View]:
    rigs = {}
    for number, camera in enumerate(cameras):
        step = int(np.ceil(np.sqrt(camera.width * camera.height / MAP_PIXELS)))
        width, height = -(-camera.width // step), -(-camera.height // step)
        maps = new_maps(folder, number, (sum(name == camera.name for _, name, _, _ in images), height, width))
        rigs[camera.name] = camera, camera.stretched(width, height), zip(*maps, strict=True)
    encoded = np.asarray(np.memmap(folder / IMAGES, np.uint8, "r"))
    views, offset = [], 0
    for index, name, image, length in images:
        camera, map_camera, blank_maps = rigs[name]
        inverse_depth, owners = next(blank_maps)
        shutter = GLOBAL_SHUTTER
        if image.shutter is not None:
            motion = np.array([image.shutter.velocity, image.shutter.angular_velocity]) @ camera.ego_from_camera[:3, :3]
            shutter = np.array([*image.shutter.delay, *motion.ravel()])
        given = image.world_from_camera
        mounted = sweeps[index].world_from_ego @ camera.ego_from_camera
        view = View(
            camera=camera,
            map_camera=map_camera,
            frame=index,
            time=sweeps[index].time if image.time is None else image.time - start_time,
            world_from_camera=mounted if given is None else world_from_log @ given,
            shutter=shutter,
            gain=np.ones(3),
            encoded=encoded[offset : offset + length],
            inverse_depth=inverse_depth,
            owners=owners,
        )
        views.append(view)
        offset += length
    return views
