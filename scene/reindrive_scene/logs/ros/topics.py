"""Which of a bag's topics are its LiDARs, its cameras and its poses."""

import posixpath
from collections.abc import Collection, Mapping

import numpy as np

from reindrive_scene.logs.ros.bag import CAMERA_INFO, CLOUD, IMAGES, POSES, Topic
from reindrive_scene.logs.ros.settings import IN_YAML, BagSettings, CameraTopics
from reindrive_scene.support.errors import InputError, suggestion

MAX_LAG = 1.0
"""Seconds by which one sensor's messages may take longer to be recorded than another's."""


class Topics:
    """What the settings do not say is found, where only one answer fits."""

    def __init__(self, topics: Mapping[str, Topic], settings: BagSettings, where: str) -> None:
        self._topics, self._settings, self._where = topics, settings, where
        for name in settings.time_offsets:
            self.named(name, {topic.type for topic in topics.values()})

    def of_type(self, *types: str) -> list[Topic]:
        return [topic for _, topic in sorted(self._topics.items()) if topic.type in types]

    def named(self, name: str, types: Collection[str]) -> Topic:
        known = {topic.name: topic for topic in self.of_type(*types)}
        if name not in known:
            kinds = " or ".join(sorted(types))
            raise InputError(f"{self._where}: has no {kinds} messages on {name!r}. {suggestion(name, known)}")
        return known[name]

    def lidars(self, ego_frame: str) -> list[Topic]:
        """The main one first."""
        if self._settings.lidars:
            return [self.named(name, [CLOUD]) for name in dict.fromkeys(self._settings.lidars)]
        clouds = [each for each in self.of_type(CLOUD) if "radar" not in (each.name + each.frame).lower()]
        if not clouds:
            raise InputError(f"{self._where}: has no LiDAR topic of the type sensor_msgs/PointCloud2")
        # One LiDAR's points are often there several times: raw, filtered, and merged with the others'.
        if len(clouds) > 1 and len({ego_frame, "map", "odom", *(each.frame for each in clouds)}) < len(clouds) + 3:
            raise self._ambiguous("point clouds", clouds, "lidars")
        return sorted(clouds, key=lambda each: -each.first.width * each.first.height)

    def cameras(self) -> dict[str, CameraTopics]:
        if self._settings.cameras:
            return self._settings.cameras
        groups: dict[str, list[Topic]] = {}
        pictures = [each for each in self.of_type(*IMAGES) if "depth" not in each.name.lower()]
        for topic in pictures:
            if (plain := topic.name.removesuffix("/compressed")) == topic.name or plain not in self._topics:
                groups.setdefault(posixpath.dirname(plain), []).append(topic)
        if not groups:
            raise InputError(f"{self._where}: has no camera topic of the type sensor_msgs/Image or CompressedImage")
        cameras = {}
        for namespace, group in groups.items():
            if len(group) > 1:
                raise self._ambiguous("images", group, "cameras")
            infos = [each for each in self.of_type(CAMERA_INFO) if posixpath.dirname(each.name) == namespace]
            infos = infos or [each for each in self.of_type(CAMERA_INFO) if each.frame == group[0].frame]
            if len(infos) != 1:
                raise InputError(
                    f"{self._where}: has no {posixpath.join(namespace, 'camera_info')} to go with {group[0].name}. "
                    f"List the `cameras` to use {IN_YAML}"
                )
            name = namespace.strip("/").replace("/", "_") or "camera"
            cameras[name] = CameraTopics(images=group[0].name, info=infos[0].name)
        return cameras

    def poses(self) -> Topic | None:
        """Other topics of poses are as often a goal or another object's, so they are used only by name."""
        if self._settings.poses:
            return self.named(self._settings.poses, POSES)
        if len(odometry := self.of_type("Odometry")) > 1:
            raise self._ambiguous("poses", odometry, "poses")
        return odometry[0] if odometry else None

    def check_clocks(self, lidar: Topic, lags: Mapping[str, float]) -> None:
        """`lags` are by topic. The recorder's own clock is the one thing that all messages share."""
        for name, lag in lags.items():
            if abs(ahead := lag_of(lidar) - lag) > MAX_LAG:
                raise InputError(
                    f"{self._where}: the clocks disagree: the stamps of {name} are {abs(ahead):.2f} s "
                    f"{'ahead of' if ahead > 0 else 'behind'} those of {lidar.name}. Give `time_offsets` {IN_YAML}"
                )

    def _ambiguous(self, what: str, topics: list[Topic], key: str) -> InputError:
        names = ", ".join(topic.name for topic in topics)
        return InputError(f"{self._where}: has {what} on {names}. Choose among them with `{key}` {IN_YAML}")


def lag_of(topic: Topic) -> float:
    """The usual seconds from a stamp to the message's recording."""
    return float(np.median(np.array(topic.arrivals) / 1e9 - topic.stamps))
