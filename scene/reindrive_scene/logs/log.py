"""What a driving log is, whatever its format. Subclass `Log` to bring in your own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from reindrive_scene.camera import Camera
from reindrive_scene.geometry import Array, Pose, Size
from reindrive_scene.state import Kind

NO_POSE: Pose = np.full((4, 4), np.nan)
"""The pose of a frame that was given none."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Box:
    """One labelled object in one frame, in that frame's ego axes."""

    id: str
    """The same in every frame that shows the object."""
    kind: Kind
    center: tuple[float, float, float]
    size: Size
    heading: float
    found: bool = False
    """The build found it in the scans, and nobody labelled it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan:
    """One sweep of one LiDAR."""

    points: Array
    """(N, 3) float32 in the frame's ego axes. The ego's motion in the sweep is taken out, or else give `delays`."""
    origin: tuple[float, float, float]
    """Where the sensor sits, in ego axes."""
    intensity: Array | None = None
    """(N,) float32 from 0 to 1."""
    delays: Array | None = None
    """(N,) seconds from the frame's time to each return, for points that are each in the ego axes of their own time."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RollingShutter:
    """When each pixel was exposed, and how the ego moved meanwhile."""

    delay: tuple[float, float]
    """Seconds from the left edge's exposure to the right's, and from the top's to the bottom's. May be negative."""
    velocity: tuple[float, float, float]
    """m/s, in ego axes."""
    angular_velocity: tuple[float, float, float]
    """rad/s, in ego axes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Image:
    """One camera's picture in one frame."""

    data: bytes
    """A JPEG or PNG file's bytes."""
    world_from_camera: Pose | None = None
    """At the exposure of the image's centre. By default, the frame's pose times the camera's mount."""
    time: float | None = None
    """Of that exposure. By default, the frame's."""
    shutter: RollingShutter | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class LogFrame:
    """One instant of a log. Only its number and time are required."""

    number: int
    time: float
    """Seconds, on any clock, at which the pose and the boxes hold."""
    world_from_ego: Pose = field(default_factory=lambda: NO_POSE)
    """The ego's axes are x forward, y left, z up, with the origin anywhere on the vehicle.

    A log that leaves it out of every frame gets its poses from LiDAR odometry.
    """
    scans: Sequence[Scan] = ()
    images: Mapping[str, Image] = field(default_factory=dict)
    """By camera name."""
    boxes: Sequence[Box] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class MapFeature:
    """A line or outline of the log's map."""

    id: str
    kind: Literal["lane", "road_line", "road_edge", "crosswalk"]
    """A lane is one for cars, given by its centre line in the direction of travel."""
    points: Array
    """(N, 3) float64, in the log's world."""


class Log(ABC):
    """A recorded drive, read frame by frame."""

    name: str
    cameras: Sequence[Camera]
    """The first is the main one, which should look ahead."""
    ego_size: Size = (4.8, 1.9, 1.6)
    ego_center: tuple[float, float] = (0.0, 0.0)
    """Where the middle of the vehicle is, in x and y of its own axes."""
    sees_own_body: bool = True
    """Whether a camera may show the bonnet or the roof. If none does, say so, or the ego's shadow may pass for it."""
    terms: str = ""
    """Credit and licence of the data, which scenes and datasets made from it carry along."""

    @abstractmethod
    def frames(self, numbers: range | None = None, cameras: Collection[str] | None = None) -> Iterator[LogFrame]:
        """Yield frames in time order. The arguments say which are wanted, so that the others need not be read."""

    def map_features(self) -> Sequence[MapFeature]:
        return ()


FoundLogs: TypeAlias = dict[str, Callable[[], Log]]
"""What a reader finds at a path: each log's name, and the call that opens it."""
