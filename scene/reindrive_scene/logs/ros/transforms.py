"""The tree of a bag's coordinate frames."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from reindrive_scene.geometry import Pose, invert
from reindrive_scene.logs.frames import quaternion_poses
from reindrive_scene.logs.ros.bag import Topic
from reindrive_scene.logs.ros.messages import poses_of, stamp_of
from reindrive_scene.logs.ros.settings import IN_YAML, Transform
from reindrive_scene.logs.trajectory import EgoTrajectory
from reindrive_scene.support.errors import InputError


class TransformTree:
    def __init__(
        self, topics: Iterable[Topic], added: Iterable[Transform], time_offsets: Mapping[str, float], where: str
    ) -> None:
        self._where = where
        self._links: dict[str, tuple[str, EgoTrajectory]] = {}
        """By frame: its parent, and its poses in that."""
        self.lags: dict[str, tuple[str, float]] = {}
        """By frame that moves: its topic, and the usual seconds from a stamp to its recording."""
        heard: dict[str, list[tuple[Topic, int, Any]]] = defaultdict(list)
        for topic in topics:
            for arrival, message in zip(topic.arrivals, topic.messages, strict=True):
                for each in message.transforms:
                    heard[each.child_frame_id.lstrip("/")].append((topic, arrival, each))
        for child, entries in heard.items():
            topic, _, last = entries[-1]
            entries = [
                entry for entry in entries if entry[0] is topic and entry[2].header.frame_id == last.header.frame_id
            ]
            transforms = [each.transform for _, _, each in entries]
            label = f"{where}, {topic.name}, frame {child}"
            poses = poses_of([each.translation for each in transforms], [each.rotation for each in transforms], label)
            stamps = np.array([stamp_of(each) for _, _, each in entries]) + time_offsets.get(topic.name, 0.0)
            path = EgoTrajectory.through(stamps, poses)
            # ROS 1 repeats a fixed transform for as long as it runs.
            if topic.name.endswith("static") or np.allclose(poses, poses[0], rtol=0, atol=1e-9):
                path = EgoTrajectory(np.zeros(1), poses[-1:])
            else:
                arrivals = np.array([arrival for _, arrival, _ in entries]) / 1e9
                self.lags[child] = topic.name, float(np.median(arrivals - stamps))
            self._links[child] = last.header.frame_id.lstrip("/"), path
        for transform in added:
            if not any(transform.rotation):
                raise InputError(f"{where}: the rotation of {transform.child} is no quaternion")
            fixed = quaternion_poses([transform.translation], [np.roll(transform.rotation, 1)])
            self._links[transform.child] = transform.parent, EgoTrajectory(np.zeros(1), fixed)
            self.lags.pop(transform.child, None)

    @property
    def frames(self) -> set[str]:
        return {*self._links, *(parent for parent, _ in self._links.values())}

    def ancestry(self, frame: str) -> list[str]:
        """The frame, its parent, and so on to the root."""
        line = [frame]
        while line[-1] in self._links:
            if (parent := self._links[line[-1]][0]) in line:
                raise InputError(f"{self._where}: its transforms go round in a circle: {', '.join(line)}")
            line.append(parent)
        return line

    def moving_between(self, target: str, source: str) -> list[str]:
        """The frames on the way from one to the other that move in their parents."""
        return [frame for side in self._sides(target, source) for frame in side if frame in self.lags]

    def trajectory(self, target: str, source: str) -> EgoTrajectory:
        """`target_from_source`, at the times of the link that changes most often, for as long as all are known."""
        paths = [self._links[frame][1] for frame in self.moving_between(target, source)]
        times = max((path.times for path in paths), key=len)
        times = times[
            (times >= max(path.times[0] for path in paths)) & (times <= min(path.times[-1] for path in paths))
        ]
        if not len(times):
            raise InputError(f"{self._where}: the transforms between {target} and {source} are not on one clock")
        return EgoTrajectory(times, np.array([self.at(target, source, time) for time in times]))

    def at(self, target: str, source: str, time: float) -> Pose:
        """`target_from_source`."""
        ends = []
        for side in self._sides(target, source):
            common_from_frame = np.eye(4)
            for frame in side:
                common_from_frame = self._links[frame][1].at(time) @ common_from_frame
            ends.append(common_from_frame)
        return invert(ends[0]) @ ends[1]

    def _sides(self, target: str, source: str) -> tuple[list[str], list[str]]:
        """The frames from each up to, but not including, their nearest common one."""
        first, second = self.ancestry(target), self.ancestry(source)
        if first[-1] != second[-1]:
            raise InputError(
                f"{self._where}: has no transform between {source!r} and {target!r}. Its frames are: "
                f"{', '.join(sorted(self.frames)) or 'none'}. Add it to `transforms` {IN_YAML}"
            )
        return [frame for frame in first if frame not in second], [frame for frame in second if frame not in first]
