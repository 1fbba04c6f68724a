"""CARLA's sensors that a scene can serve: what to ask the server for, and how its answer becomes a measurement."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from reindrive_bridge import client
from reindrive_bridge.axes import MIRROR, pose_of
from reindrive_bridge.errors import Refused
from reindrive_bridge.plugin import encodings
from reindrive_bridge.plugin.measurements import Image, LidarMeasurement
from reindrive_bridge.wire import Array, Fields

_OUTPUTS = {
    "sensor.camera.rgb": ("bgra",),
    "sensor.camera.depth": ("depth",),
    "sensor.camera.semantic_segmentation": ("classes",),
    "sensor.camera.instance_segmentation": ("classes", "instances"),
}
SERVED = (*_OUTPUTS, "sensor.lidar.ray_cast")
OF_MOTION = ("sensor.other.gnss", "sensor.other.imu")
LEFT_TO_CARLA = (*OF_MOTION, "sensor.other.collision", "sensor.other.lane_invasion")
"""These sense the ego's motion and what it touches, which are the same in CARLA and in the picture."""


def check_servable(type_id: str) -> None:
    if type_id.startswith("sensor.") and type_id not in SERVED + LEFT_TO_CARLA:
        raise Refused(
            f"{type_id} cannot be served from a recorded scene, and CARLA's own would sense another street. "
            f"These are served: {', '.join(SERVED)}"
        )


class Sensor(ABC):
    """One sensor of a parent actor. `actor` is CARLA's own, which has its id and pose, and is never listened to."""

    def __init__(self, actor: Any, transform: Any, name: str) -> None:
        self.actor = actor
        self.id = actor.id
        self.name = name
        self.mount = pose_of(transform)
        self.callback: Callable[[Any], object] | None = None
        self.appeared = False
        self._attributes = actor.attributes
        self._captured: float | None = None

    def due(self, seconds: float) -> bool:
        wait = self._number("sensor_tick", 0.0)
        return self.callback is not None and (self._captured is None or seconds - self._captured > wait - 1e-4)

    def measurement(self, seen: Fields, snapshot: Any, actor_ids: Sequence[int]) -> Any:
        """`seen` is the server's answer for this sensor, and `actor_ids` are CARLA's, in the order sent."""
        self._captured = snapshot.timestamp.elapsed_seconds
        return self._measure(seen, snapshot, snapshot.find(self.id).get_transform(), actor_ids)

    @abstractmethod
    def request(self, mount: Array) -> Fields: ...

    @abstractmethod
    def _measure(self, seen: Fields, snapshot: Any, transform: Any, actor_ids: Sequence[int]) -> Any: ...

    def _number(self, attribute: str, default: float) -> float:
        return float(self._attributes.get(attribute, default))


class CameraSensor(Sensor):
    def request(self, mount: Array) -> Fields:
        width = int(self._number("image_size_x", 800))
        height = int(self._number("image_size_y", 600))
        fov = math.radians(self._number("fov", 90.0))
        return client.pinhole(self.name, width, height, fov=fov, mount=mount, outputs=_OUTPUTS[self.actor.type_id])

    def _measure(self, seen: Fields, snapshot: Any, transform: Any, actor_ids: Sequence[int]) -> Image:
        if "bgra" in seen:
            pixels = seen["bgra"]
        elif "depth" in seen:
            pixels = encodings.depth_pixels(seen["depth"])
        elif "instances" in seen:
            pixels = encodings.instance_pixels(seen["classes"], seen["instances"], actor_ids)
        else:
            pixels = encodings.semantic_pixels(seen["classes"])
        return Image(snapshot, transform, pixels, self._number("fov", 90.0))


class LidarSensor(Sensor):
    """Like CARLA's, it sweeps part of a turn each tick, and its intensity and losses depend on distance alone."""

    def __init__(self, actor: Any, transform: Any, name: str) -> None:
        super().__init__(actor, transform, name)
        self._channels = int(self._number("channels", 32))
        self._fov = math.radians(self._number("horizontal_fov", 360.0))
        self._turn_rate = self._number("rotation_frequency", 10.0) * self._fov
        self._angle = 0.0
        self._random = np.random.default_rng(abs(int(self._number("noise_seed", 0))))

    def request(self, mount: Array) -> Fields:
        if not (1 <= self._channels <= 1024 and self._fov > 0 and self._turn_rate > 0):
            raise Refused(
                f"{self.name}: needs 1 to 1024 channels, and a positive rotation_frequency and horizontal_fov"
            )
        elevations = np.linspace(self._number("upper_fov", 10.0), self._number("lower_fov", -30.0), self._channels)
        columns = self._number("points_per_second", 56000) / self._channels / self._turn_rate * math.tau
        return client.lidar(
            self.name,
            elevations=np.radians(elevations),
            columns=max(1, round(columns)),
            max_range=self._number("range", 10.0),
            mount=mount,
        )

    def _measure(self, seen: Fields, snapshot: Any, transform: Any, actor_ids: Sequence[int]) -> LidarMeasurement:
        swept = self._turn_rate * snapshot.timestamp.delta_seconds  # CARLA's rests between sensor ticks.
        points = seen["points"] * MIRROR
        beams = seen["beams"]
        bearing = np.arctan2(points[:, 1], points[:, 0])
        phase = (bearing + self._fov / 2 - self._angle) % self._fov
        self._angle = (self._angle + swept) % self._fov
        distance = np.linalg.norm(points, axis=1)
        intensity = np.exp(-self._number("atmosphere_attenuation_rate", 0.004) * distance)
        returned = self._random.random(len(points)) < self._chance_of_return(intensity)
        kept = np.flatnonzero((phase < swept) & (np.abs(bearing) <= self._fov / 2) & returned)
        kept = kept[np.lexsort((phase[kept], beams[kept]))]
        noise = self._number("noise_stddev", 0.0) * self._random.standard_normal(len(kept))
        rows = np.column_stack([points[kept] * (1 + noise / distance[kept])[:, None], intensity[kept]])
        counts = np.bincount(beams[kept], minlength=self._channels)
        return LidarMeasurement(snapshot, transform, rows.astype(np.float32), counts, self._angle)

    def _chance_of_return(self, intensity: Array) -> Array:
        limit = max(self._number("dropoff_intensity_limit", 0.8), 1e-9)
        faint = self._number("dropoff_zero_intensity", 0.4) * np.maximum(1 - intensity / limit, 0)
        return (1 - self._number("dropoff_general_rate", 0.45)) * (1 - faint)
