"""A bag as a log. Its frames are the main LiDAR's scans, and every other message joins the nearest."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reindrive_scene.camera import MOUNT_FROM_OPTICAL, Camera
from reindrive_scene.geometry import Array, Pose
from reindrive_scene.logs.fisheye import Rectifier
from reindrive_scene.logs.frames import match_to_frames
from reindrive_scene.logs.image_files import check_image, encoded
from reindrive_scene.logs.log import NO_POSE, FoundLogs, Image, Log, LogFrame, Scan
from reindrive_scene.logs.ros.bag import CAMERA_INFO, IMAGES, TF, Bag, Topic
from reindrive_scene.logs.ros.messages import camera_of, picture_of, poses_of, scan_of
from reindrive_scene.logs.ros.settings import IN_YAML, BagSettings
from reindrive_scene.logs.ros.topics import Topics, lag_of
from reindrive_scene.logs.ros.transforms import TransformTree
from reindrive_scene.logs.trajectory import EgoTrajectory
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.yaml_files import load_yaml

BAG_SUFFIXES = (".mcap", ".bag", ".db3")
EGO_FRAMES = ("base_link", "base_footprint")
MAX_POSE_GAP = 1.5
OVERHANG = 0.06
"""Seconds by which a frame may lie before the first pose or after the last."""


def find_logs(path: Path) -> FoundLogs:
    if path.is_file() and path.suffix.lower() in (".yaml", ".yml") and path.name != "metadata.yaml":
        return {path.stem: lambda: BagLog(path, load_yaml(path, BagSettings))}
    path = path.parent if path.name == "metadata.yaml" else path
    return {
        _name_of(bag): partial(BagLog, bag, BagSettings(bags=[str(bag.absolute())]))
        for bag in ([path] if _is_bag(path) else filter(_is_bag, path.glob("[!.]*")))
    }


def _is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").is_file() and any(any(path.glob(f"*{end}*")) for end in BAG_SUFFIXES)
    return path.suffix in BAG_SUFFIXES


def _name_of(path: Path) -> str:
    return path.resolve().name if path.is_dir() else path.stem


@dataclass(frozen=True, eq=False)
class _LidarTopic:
    topic: Topic
    ego_from_cloud: Pose
    origin: Array
    times: Array
    """The middle of each sweep."""


@dataclass(frozen=True, eq=False)
class _CameraTopics:
    topic: Topic
    camera: Camera
    rectifier: Rectifier | None


class BagLog(Log):
    """`source` is the bag, or the YAML file that the settings came from."""

    def __init__(self, source: Path, settings: BagSettings) -> None:
        self.name, self._where, self._settings = _name_of(source), str(source), settings
        self.ego_size, self.ego_center = settings.ego_size, settings.ego_center
        self.sees_own_body, self.terms = settings.sees_own_body, settings.terms
        self._bag = Bag([source.parent / Path(name).expanduser() for name in settings.bags], self._where)
        topics = Topics(self._bag.topics(settings.time_offsets), settings, self._where)
        self._tree = TransformTree(topics.of_type(TF), settings.transforms, settings.time_offsets, self._where)
        self._ego_frame = settings.ego_frame or self._usual_ego_frame(topics)
        self._lidars = [self._lidar(topic) for topic in topics.lidars(self._ego_frame)]
        self._cameras = self._read_cameras(topics)
        self.cameras = [each.camera for each in self._cameras]
        self._path, lags = self._read_poses(topics)
        sensors = [each.topic for each in self._lidars] + [each.topic for each in self._cameras]
        topics.check_clocks(sensors[0], lags | {topic.name: lag_of(topic) for topic in sensors})
        self._times = np.unique(self._lidars[0].times)

    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        wanted = [n for n, time in enumerate(self._times) if (numbers is None or n in numbers) and self._has_pose(time)]
        sensors: list[_LidarTopic | _CameraTopics] = [*self._lidars]
        sensors += [each for each in self._cameras if cameras is None or each.camera.name in cameras]
        needs: dict[int, list[tuple[_LidarTopic | _CameraTopics, int]]] = {number: [] for number in wanted}
        indices: dict[Topic, set[int]] = defaultdict(set)
        for sensor in sensors:
            times = sensor.times if isinstance(sensor, _LidarTopic) else sensor.topic.stamps
            for number, index in match_to_frames(self._times, times).items():
                if number in needs:
                    needs[number].append((sensor, index))
                    indices[sensor.topic].add(index)

        messages, arrived = self._bag.chosen_messages(indices), {}
        for number, parts in needs.items():
            while not all((sensor.topic, index) in arrived for sensor, index in parts):
                topic, index, message = next(messages)
                arrived[topic, index] = message
            yield self._frame(number, [(sensor, index, arrived[sensor.topic, index]) for sensor, index in parts])
            for sensor, index in parts:
                arrived.pop((sensor.topic, index), None)

    def _frame(self, number: int, parts: list[tuple[_LidarTopic | _CameraTopics, int, Any]]) -> LogFrame:
        time, scans, images = float(self._times[number]), [], {}
        for sensor, index, message in parts:
            stamp, where = sensor.topic.stamps[index], f"{self._where}, {sensor.topic.name}, message {index}"
            if isinstance(sensor, _LidarTopic):
                scans.append(self._scan(scan_of(message, sensor.ego_from_cloud, sensor.origin, where), stamp, time))
            else:
                images[sensor.camera.name] = self._image(sensor, picture_of(message, where), stamp, where)
        world_from_ego = self._path.at(time) if self._path else NO_POSE
        return LogFrame(number=number, time=time, world_from_ego=world_from_ego, scans=scans, images=images)

    def _scan(self, scan: Scan, stamp: float, time: float) -> Scan:
        delays = (
            np.zeros(len(scan.points), np.float32) if scan.delays is None or self._settings.deskewed else scan.delays
        )
        scan = replace(scan, delays=delays + np.float32(stamp - time))
        return self._path.deskewed(scan, time) if self._path else scan

    def _image(self, sensor: _CameraTopics, picture: bytes | Array, stamp: float, where: str) -> Image:
        if sensor.rectifier:
            picture = sensor.rectifier.rectified(picture, where)
        data = picture if isinstance(picture, bytes) else encoded(picture)
        check_image(data, sensor.camera, where)
        world_from_camera = self._path.at(stamp) @ sensor.camera.ego_from_camera if self._path else None
        return Image(data=data, time=stamp, world_from_camera=world_from_camera)

    def _has_pose(self, time: float) -> bool:
        """Sensors start and stop at different times, so the ends may lack poses. The middle may not."""
        if not self._path:
            return True
        times = self._path.times
        after = int(np.searchsorted(times, time))
        if 0 < after < len(times) and (gap := times[after] - times[after - 1]) > MAX_POSE_GAP:
            first = np.searchsorted(self._times, times[after - 1])
            raise InputError(
                f"{self._where}: has no pose for {gap:.1f} s, from frame {first}. "
                f"Choose a part with --frames A:B, or set `poses: lidar` {IN_YAML}"
            )
        return bool(times[0] - OVERHANG <= time <= times[-1] + OVERHANG)

    def _usual_ego_frame(self, topics: Topics) -> str:
        moved = [topic.first.child_frame_id.lstrip("/") for topic in topics.of_type("Odometry")]
        frames = self._tree.frames | set(moved)
        named = [frame for name in EGO_FRAMES for frame in sorted(frames) if frame.rsplit("/", 1)[-1] == name]
        return next(filter(None, (*named, *moved)), EGO_FRAMES[0])

    def _mount(self, frame: str, topic: Topic) -> Pose:
        if moving := self._tree.moving_between(self._ego_frame, frame):
            raise InputError(
                f"{self._where}: {topic.name} is in the frame {frame!r}, which is not fixed to {self._ego_frame!r}, "
                f"as {moving[0]!r} moves. Choose another topic, or fix it with `transforms`, {IN_YAML}"
            )
        return self._tree.at(self._ego_frame, frame, 0.0)

    def _lidar(self, topic: Topic) -> _LidarTopic:
        frame = topic.frame
        if frame == self._ego_frame and (self._settings.lidar_frame or frame in EGO_FRAMES):
            if not self._settings.lidar_frame:
                raise InputError(
                    f"{self._where}: {topic.name} is in the frame {frame!r}, which does not say where the LiDAR is. "
                    f"Give its `lidar_frame` {IN_YAML}"
                )
            frame = self._settings.lidar_frame
        ego_from_cloud, origin = self._mount(topic.frame, topic), self._mount(frame, topic)[:3, 3]
        # A stamp may mark the sweep's start or its end.
        delays = scan_of(topic.first, ego_from_cloud, origin, f"{self._where}, {topic.name}").delays
        middle = 0.0 if delays is None or not len(delays) else float(delays.min() + delays.max()) / 2
        return _LidarTopic(topic, ego_from_cloud, origin, np.array(topic.stamps) + middle)

    def _read_cameras(self, topics: Topics) -> list[_CameraTopics]:
        chosen = topics.cameras()
        infos = {name: topics.named(each.info, [CAMERA_INFO]) for name, each in chosen.items()}
        cameras = []
        for name, each in chosen.items():
            images, info = topics.named(each.images, IMAGES), infos[name]
            mount = self._mount(info.frame or images.frame, images)
            # Many drivers name the camera's body, whose z is up, where they should name its optical frame.
            mount = mount @ MOUNT_FROM_OPTICAL if mount[2, 2] > 0.8 else mount
            rectified = "rect" in images.name.lower() if each.rectified is None else each.rectified
            shared = sum(other.frame == info.frame for other in infos.values()) > 1
            made = camera_of(name, info.first, mount, rectified, shared, f"{self._where}, {info.name}")
            cameras.append(
                _CameraTopics(images, made.camera, made)
                if isinstance(made, Rectifier)
                else _CameraTopics(images, made, None)
            )
        if self._settings.cameras:
            return cameras
        return sorted(cameras, key=lambda each: -round(each.camera.ego_from_camera[0, 2], 1))

    def _read_poses(self, topics: Topics) -> tuple[EgoTrajectory | None, dict[str, float]]:
        """The ego's path, if the bag has one, and the lag of each topic that it came from."""
        choice, ego = self._settings.poses, self._ego_frame
        if choice == "lidar":
            return None, {}
        if choice in (None, "tf"):
            # `odom` drifts slowly, which the build corrects, where `map` jumps.
            above = self._tree.ancestry(ego)
            worlds = [*(frame for frame in above if frame.endswith("odom")), above[-1]]
            for world in [self._settings.world_frame] if self._settings.world_frame else worlds:
                if moving := self._tree.moving_between(world, ego):
                    return self._tree.trajectory(world, ego), dict(self._tree.lags[frame] for frame in moving)
            if choice or self._settings.world_frame:
                raise InputError(
                    f"{self._where}: has no transform in which {ego!r} moves. Above it are: {', '.join(above)}"
                )
        if (topic := topics.poses()) is None:
            return None, {}
        given = [getattr(message.pose, "pose", message.pose) for message in topic.messages]
        where = f"{self._where}, {topic.name}"
        poses = poses_of([each.position for each in given], [each.orientation for each in given], where)
        child = getattr(topic.first, "child_frame_id", "").lstrip("/") or ego
        path = EgoTrajectory.through(np.array(topic.stamps), poses @ self._tree.at(child, ego, topic.stamps[0]))
        return path, {topic.name: lag_of(topic)}
