"""Open bags, and one pass over them that notes when every message was made."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reindrive_scene.logs.ros.messages import stamp_of
from reindrive_scene.support.errors import InputError, require_extra

CLOUD, CAMERA_INFO, TF = "PointCloud2", "CameraInfo", "TFMessage"
IMAGES = ("Image", "CompressedImage")
POSES = ("Odometry", "PoseStamped", "PoseWithCovarianceStamped")


@dataclass(eq=False)
class Topic:
    name: str
    type: str
    first: Any
    """Its first message."""
    arrivals: list[int] = field(default_factory=list)
    """Nanoseconds at which each message was recorded."""
    stamps: list[float] = field(default_factory=list)
    """Seconds, from each message's header."""
    messages: list[Any] = field(default_factory=list)
    """Kept only for transforms and poses, which are small."""

    @property
    def frame(self) -> str:
        return self.first.header.frame_id.lstrip("/")


class Bag:
    """One recording, which may be split over several files."""

    def __init__(self, paths: Sequence[Path], where: str) -> None:
        require_extra("bags", "rosbags")
        for path in paths:
            if not path.exists():
                raise InputError(f"{path}: no such file or folder")
        self._paths, self.where = paths, where

    def topics(self, time_offsets: Mapping[str, float]) -> dict[str, Topic]:
        """Those of the types that a scene can use."""
        topics: dict[str, Topic] = {}
        for name, kind, arrival, message in self._messages(None, None, None):
            topic = topics.setdefault(name, Topic(name, kind, message))
            topic.arrivals.append(arrival)
            if kind != TF:
                topic.stamps.append(stamp_of(message) + time_offsets.get(name, 0.0))
            if kind == TF or kind in POSES:
                topic.messages.append(message)
        return topics

    def chosen_messages(self, wanted: Mapping[Topic, Collection[int]]) -> Iterator[tuple[Topic, int, Any]]:
        """The messages with these indices in their topics, in the order in which they were recorded."""
        indices: dict[tuple[str, int], list[int]] = defaultdict(list)
        for topic in wanted:
            for index, arrival in enumerate(topic.arrivals):
                indices[topic.name, arrival].append(index)
        arrivals = [topic.arrivals[index] for topic, chosen in wanted.items() for index in chosen]
        topics = {topic.name: topic for topic in wanted}
        for name, _, arrival, message in self._messages(topics, min(arrivals), max(arrivals) + 1) if arrivals else ():
            if (index := indices[name, arrival].pop(0)) in wanted[topics[name]]:
                yield topics[name], index, message

    def _messages(
        self, names: Collection[str] | None, start: int | None, stop: int | None
    ) -> Iterator[tuple[str, str, int, Any]]:
        from rosbags.highlevel import AnyReader
        from rosbags.typesys import Stores, get_typestore

        with self._understood(), AnyReader(self._paths, default_typestore=get_typestore(Stores.LATEST)) as reader:
            kinds = {each.msgtype: each.msgtype.rsplit("/", 1)[-1] for each in reader.connections}
            connections = [
                each
                for each in reader.connections
                if kinds[each.msgtype] in (CLOUD, CAMERA_INFO, TF, *IMAGES, *POSES)
                and each.msgtype.startswith(("sensor_msgs/", "geometry_msgs/", "nav_msgs/", "tf"))
                and (names is None or each.topic in names)
            ]
            for connection, arrival, data in reader.messages(connections, start, stop) if connections else ():
                yield connection.topic, kinds[connection.msgtype], arrival, reader.deserialize(data, connection.msgtype)

    @contextmanager
    def _understood(self) -> Iterator[None]:
        try:
            yield
        # A damaged file fails in rosbags, sqlite3, struct or any of three decompressors.
        except Exception as error:
            raise InputError(
                f"{self.where}: cannot be read as a bag of ROS messages: {str(error) or type(error).__name__}. "
                "One that was cut short can be mended with `mcap recover` or `rosbag reindex`"
            ) from None
