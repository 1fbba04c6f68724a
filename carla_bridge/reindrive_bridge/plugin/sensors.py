"""CARLA's sensors that a scene can serve: what to ask the server for, and how its answer becomes a measurement."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reindrive_bridge import client
from reindrive_bridge.axes import pose_of
from reindrive_bridge.plugin import encodings
from reindrive_bridge.plugin.measurements import Image
from reindrive_bridge.wire import Array, Fields

CAMERA_OUTPUTS = {
    "sensor.camera.rgb": ("bgra",),
    "sensor.camera.depth": ("depth",),
    "sensor.camera.semantic_segmentation": ("classes",),
    "sensor.camera.instance_segmentation": ("classes", "instances"),
}


@dataclass(frozen=True)
class Tick:
    """What a rig's sensors measure."""

    snapshot: Any
    parent_id: int
    drawn: Sequence[int]
    """CARLA's ids of the actors that the server was sent, in order."""
    velocities: Mapping[int, Sequence[float]]
    """By CARLA's id, in its world's axes."""


class Sensor:
    """`actor` is CARLA's own, which has its id, pose and attributes, and is never listened to."""

    def __init__(self, actor: Any, transform: Any, name: str) -> None:
        self.actor = actor
        self.id = actor.id
        self.name = name
        self.mount = pose_of(transform)
        self.callback: Callable[[Any], object] | None = None
        self._appeared = False
        self._attributes = actor.attributes
        self._captured: float | None = None
        self._random = np.random.default_rng(abs(int(self._number("noise_seed", 0))))

    def is_gone(self, snapshot: Any) -> bool:
        """A new actor is in no snapshot until the next tick."""
        is_here = snapshot.has_actor(self.id)
        self._appeared |= is_here
        return self._appeared and not is_here

    def is_due(self, snapshot: Any) -> bool:
        wait = self._number("sensor_tick", 0.0)
        rested = self._captured is None or snapshot.timestamp.elapsed_seconds - self._captured > wait - 1e-4
        return rested and self.callback is not None and snapshot.has_actor(self.id)

    def _capture(self, snapshot: Any) -> Any:
        """Notes the time, and gives the `carla.Transform` in the world."""
        self._captured = snapshot.timestamp.elapsed_seconds
        return snapshot.find(self.id).get_transform()

    def _number(self, attribute: str, default: float) -> float:
        return float(self._attributes.get(attribute, default))


class ServedSensor(Sensor, ABC):
    @abstractmethod
    def request(self, mount: Array) -> Fields: ...

    def aim(self, seconds: float) -> Array | None:
        """A ray caster's directions, in our axes, for a tick of this length."""
        return None

    @abstractmethod
    def measure(self, seen: Fields, tick: Tick) -> Any:
        """`seen` is the server's answer for this sensor."""


class CameraSensor(ServedSensor):
    allow_unseen = False
    least_observed: float | None = None

    def request(self, mount: Array) -> Fields:
        return client.pinhole(
            self.name,
            int(self._number("image_size_x", 800)),
            int(self._number("image_size_y", 600)),
            fov=math.radians(self._number("fov", 90.0)),
            mount=mount,
            outputs=CAMERA_OUTPUTS[self.actor.type_id],
            allow_unseen=self.allow_unseen,
        )

    def measure(self, seen: Fields, tick: Tick) -> Image:
        if self.least_observed is None or seen["observed"] < self.least_observed:
            self.least_observed = seen["observed"]
        if "bgra" in seen:
            pixels = seen["bgra"]
        elif "depth" in seen:
            pixels = encodings.depth_pixels(seen["depth"])
        elif "instances" in seen:
            pixels = encodings.instance_pixels(seen["classes"], seen["instances"], tick.drawn)
        else:
            pixels = encodings.semantic_pixels(seen["classes"])
        return Image(tick.snapshot, self._capture(tick.snapshot), pixels, self._number("fov", 90.0))
