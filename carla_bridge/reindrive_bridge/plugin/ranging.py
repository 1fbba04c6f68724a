"""CARLA's LiDAR, semantic LiDAR and radar, which fire their rays in CARLA's patterns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from reindrive_bridge import client
from reindrive_bridge.axes import MIRROR
from reindrive_bridge.errors import Refused
from reindrive_bridge.plugin import encodings
from reindrive_bridge.plugin.measurements import LidarMeasurement, RadarMeasurement, SemanticLidarMeasurement
from reindrive_bridge.plugin.sensors import ServedSensor, Tick
from reindrive_bridge.wire import Array, Fields

MAX_ELEVATION = 60.0
"""Degrees up or down, which is the server's limit."""
MAX_POINTS_PER_SECOND = 20_000_000


class _Ranging(ServedSensor):
    def _points_per_second(self, default: float) -> float:
        rate = self._number("points_per_second", default)
        if not 0 < rate <= MAX_POINTS_PER_SECOND:
            raise Refused(f"{self.name}: points_per_second must be 1 to {MAX_POINTS_PER_SECOND}, got {rate:g}")
        return rate


class _Spinning(_Ranging):
    """Each tick it sweeps part of a turn, or several turns. Like CARLA's, it rests between sensor ticks."""

    def __init__(self, actor: Any, transform: Any, name: str) -> None:
        super().__init__(actor, transform, name)
        channels = int(self._number("channels", 32))
        limits = self._number("upper_fov", 10.0), self._number("lower_fov", -30.0)
        self._fov = math.radians(self._number("horizontal_fov", 360.0))
        self._turn_rate = self._number("rotation_frequency", 10.0) * self._fov
        if not (1 <= channels <= 1024 and self._fov > 0 and self._turn_rate > 0):
            raise Refused(f"{name}: needs 1 to 1024 channels, and a positive rotation_frequency and horizontal_fov")
        if not max(map(abs, limits)) <= MAX_ELEVATION:
            raise Refused(f"{name}: upper_fov and lower_fov may be at most {MAX_ELEVATION:g} degrees up or down")
        self._elevations = np.radians(np.linspace(*limits, channels))
        self._firing_rate = self._points_per_second(56000) / channels
        self._angle = 0.0

    def _sweep(self, seconds: float) -> Array:
        """Turn on, and give the bearing of each firing, positive to the right."""
        firings = math.floor(self._firing_rate * seconds + 0.5)
        swept = self._turn_rate * seconds
        angles = self._angle + (np.arange(firings) + 0.5) * (swept / max(firings, 1))
        self._angle = (self._angle + swept) % self._fov
        return angles % self._fov - self._fov / 2


class LidarSensor(_Spinning):
    """It has the log's intensity and losses, and CARLA's losses on top, which depend on distance alone."""

    @property
    def _columns(self) -> int:
        return math.ceil(self._firing_rate / self._turn_rate * math.tau - 1e-6)

    def request(self, mount: Array) -> Fields:
        reach = self._number("range", 10.0)
        beams: Fields = {"elevations": self._elevations, "columns": self._columns, "max_range": reach, "mount": mount}
        is_lossy = self._number("dropoff_general_rate", 0.45) > 0 and self._number("dropoff_zero_intensity", 0.4) > 0
        return client.lidar(self.name, **beams, learned_drops=is_lossy)

    def measure(self, seen: Fields, tick: Tick) -> LidarMeasurement:
        # The server scans one whole turn. Each firing takes the return of the column that it falls in.
        turn = seen["points"] * MIRROR
        returns = np.full((len(self._elevations), self._columns), -1)
        returns[seen["beams"], self._column(np.arctan2(turn[:, 1], turn[:, 0]))] = np.arange(len(turn))
        edge = max(self._fov / 2 - math.pi / self._columns, 0.0)
        bearings = self._sweep(tick.snapshot.timestamp.delta_seconds).clip(-edge, edge)
        fired = returns[:, self._column(bearings)]
        fired = fired[fired >= 0]
        points = turn[fired]
        distance = np.linalg.norm(points, axis=1)
        intensity = np.exp(-self._number("atmosphere_attenuation_rate", 0.004) * distance)
        kept = self._random.random(len(points)) < self._chance_of_return(intensity)
        if "intensity" in seen:
            intensity = seen["intensity"][fired]
        noise = self._number("noise_stddev", 0.0) * self._random.standard_normal(len(points))
        rows = np.column_stack([points * (1 + noise / distance)[:, None], intensity])[kept].astype(np.float32)
        counts = np.bincount(seen["beams"][fired[kept]], minlength=len(self._elevations))
        return LidarMeasurement(tick.snapshot, self._capture(tick.snapshot), rows, counts, self._angle)

    def _column(self, bearings: Array) -> Array:
        return ((bearings / math.tau + 0.5) * self._columns + 1e-3).astype(int) % self._columns

    def _chance_of_return(self, intensity: Array) -> Array:
        limit = max(self._number("dropoff_intensity_limit", 0.8), 1e-9)
        faint = self._number("dropoff_zero_intensity", 0.4) * np.maximum(1 - intensity / limit, 0)
        return (1 - self._number("dropoff_general_rate", 0.45)) * (1 - faint)


class SemanticLidarSensor(_Spinning):
    def request(self, mount: Array) -> Fields:
        return client.ray_caster(self.name, mount=mount)

    def aim(self, seconds: float) -> Array:
        bearings, elevations = np.meshgrid(self._sweep(seconds), self._elevations)
        level = np.cos(elevations)
        self._rays = np.stack([level * np.cos(bearings), level * np.sin(bearings), np.sin(elevations)], axis=-1)
        return self._rays.reshape(-1, 3) * MIRROR

    def measure(self, seen: Fields, tick: Tick) -> SemanticLidarMeasurement:
        hit = seen["ranges"] <= self._number("range", 10.0)
        rows = np.empty(hit.sum(), SemanticLidarMeasurement.ROW)
        rows["x"], rows["y"], rows["z"] = self._rays.reshape(-1, 3)[hit].T * seen["ranges"][hit]
        rows["CosAngle"] = seen["cosines"][hit]
        rows["ObjIdx"] = np.array([0, *tick.drawn])[seen["instances"][hit]]
        rows["ObjTag"] = encodings.tags(seen["classes"][hit])
        counts = hit.reshape(self._rays.shape[:2]).sum(axis=1)
        return SemanticLidarMeasurement(tick.snapshot, self._capture(tick.snapshot), rows, counts, self._angle)


class RadarSensor(_Ranging):
    """Random rays in a cone with a flat end. Each gives its range, and how fast that grows."""

    def __init__(self, actor: Any, transform: Any, name: str) -> None:
        super().__init__(actor, transform, name)
        fovs = self._number("horizontal_fov", 30.0), self._number("vertical_fov", 30.0)
        if not (0 <= fovs[0] < 180 and 0 <= fovs[1] <= 2 * MAX_ELEVATION):
            raise Refused(
                f"{name}: needs a horizontal_fov under 180 and a vertical_fov of at most {2 * MAX_ELEVATION:g}"
            )
        self._half_sides = np.tan(np.radians(fovs) / 2)
        self._rate = self._points_per_second(1500)

    def request(self, mount: Array) -> Fields:
        return client.ray_caster(self.name, mount=mount)

    def aim(self, seconds: float) -> Array:
        radii, turns = self._random.random((2, int(self._rate * seconds + 1e-3)))
        ends = np.column_stack([np.cos(turns * math.tau), np.sin(turns * math.tau)]) * radii[:, None] * self._half_sides
        rays = np.column_stack([np.ones(len(ends)), ends])
        self._rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)
        return self._rays * MIRROR

    def measure(self, seen: Fields, tick: Tick) -> RadarMeasurement:
        transform = self._capture(tick.snapshot)
        hit = seen["ranges"] * self._rays[:, 0] <= self._number("range", 100.0)
        rays = self._rays[hit]
        velocities = np.array([(0.0, 0.0, 0.0), *(tick.velocities[id] for id in tick.drawn)])[seen["instances"][hit]]
        relative = (velocities - self._own_velocity(transform, tick)) @ np.array(transform.get_matrix())[:3, :3]
        angles = np.arctan2(rays[:, 1], rays[:, 0]), np.arcsin(rays[:, 2])
        rows = np.column_stack([(relative * rays).sum(axis=1), *angles, seen["ranges"][hit]])
        return RadarMeasurement(tick.snapshot, transform, rows.astype(np.float32))

    def _own_velocity(self, transform: Any, tick: Tick) -> Array:
        parent = tick.snapshot.find(tick.parent_id)
        arm = transform.location - parent.get_transform().location
        yaw_rate = math.radians(parent.get_angular_velocity().z)
        return np.add(tick.velocities[tick.parent_id], (-yaw_rate * arm.y, yaw_rate * arm.x, 0.0))
