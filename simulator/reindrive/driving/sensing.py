"""What a policy is told: the setup, once, and an observation at every step."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from reindrive.driving import vehicle
from reindrive.driving.route import ROUTE_POINTS
from reindrive.driving.simulation import Simulation
from reindrive.rig import Sensors
from reindrive_generator.frames import LiveCamera
from reindrive_generator.generator import Generator
from reindrive_scenarios.road.curve import relative, wrapped
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel
from reindrive_scene.geometry import Array
from reindrive_scene.render.lidar import Lidar
from reindrive_scene.render.renderer import Renderer

MAX_DEPTH = 1000.0
"""Metres; the sky has this depth."""
_FAR = 1e6
_MOTION_BOUNDS = {
    "time": (0.0, _FAR),
    "speed": (0.0, vehicle.MAX_SPEED),
    "acceleration": (-vehicle.MAX_BRAKING, vehicle.MAX_ACCELERATION),
    "steering": (-vehicle.MAX_STEERING, vehicle.MAX_STEERING),
    "yaw_rate": (-100.0, 100.0),
    "route_left": (0.0, _FAR),
}

Observation = dict[str, Any]


class Senses:
    """One episode's sensors."""

    def __init__(self, renderer: Renderer, generator: Generator, sensors: Sensors, *, depth: bool, seed: int) -> None:
        self._renderer, self._lidar, self._depth = renderer, sensors.lidar, depth
        channels = [Channel.DEPTH] if depth else []
        self._cameras = [
            LiveCamera(renderer, generator, camera, channels=channels, seed=seed) for camera in sensors.cameras
        ]

    def observe(self, run: Simulation) -> tuple[Observation, dict[str, float]]:
        """The observation, and for each camera the share of its picture that a recorded camera really saw."""
        frames = {live.camera.name: live.step(run.state) for live in self._cameras}
        ego, now = run.vehicle, run.moments[-1]
        motion = {
            "time": now.time,
            "speed": ego.speed,
            "acceleration": ego.acceleration,
            "steering": ego.steering,
            "yaw_rate": ego.yaw_rate,
            "route_left": max(run.route.length - now.station, 0.0),
        }
        x, y, yaw = relative(run.moments[0].vehicle.pose2d, ego.pose2d)
        observation: Observation = {
            "rgb": {name: frame.rgb for name, frame in frames.items()},
            **{name: np.array(value) for name, value in motion.items()},
            "pose": np.array([x, y, wrapped(yaw)]),
            "route": run.route.ahead(ego.pose2d, now.station),
        }
        if self._depth:
            depths = {name: frame.conditions.depth for name, frame in frames.items()}
            observation["depth"] = {name: np.fmin(each, MAX_DEPTH) for name, each in depths.items() if each is not None}
        if self._lidar:
            scan = self._renderer.lidar(self._lidar, run.state)
            observation["lidar"] = _organised(self._lidar, scan.points, scan.beams)
        return observation, {name: frame.observed for name, frame in frames.items()}

    def close(self) -> None:
        for live in self._cameras:
            live.close()


def observation_space(sensors: Sensors, *, depth: bool) -> spaces.Dict:
    sizes = {camera.name: (camera.height, camera.width) for camera in sensors.cameras}
    parts: dict[str, spaces.Space[Any]] = {
        "rgb": spaces.Dict({name: spaces.Box(0, 255, (*size, 3), np.uint8) for name, size in sizes.items()}),
        **{name: spaces.Box(low, high, (), np.float64) for name, (low, high) in _MOTION_BOUNDS.items()},
        "pose": spaces.Box(-_FAR, _FAR, (3,), np.float64),
        "route": spaces.Box(-_FAR, _FAR, (ROUTE_POINTS, 2), np.float64),
    }
    if depth:
        parts["depth"] = spaces.Dict({name: spaces.Box(0, MAX_DEPTH, size) for name, size in sizes.items()})
    if lidar := sensors.lidar:
        reach = lidar.max_range + 1
        parts["lidar"] = spaces.Box(-reach, reach, (len(lidar.elevations), lidar.columns, 3))
    return spaces.Dict(parts)


def describe_sensors(sensors: Sensors) -> dict[str, Any]:
    """In plain numbers, for policies and for the episode's record."""
    cameras = {
        camera.name: {
            "width": camera.width,
            "height": camera.height,
            "matrix": camera.matrix.tolist(),
            "distortion": list(camera.distortion),
            "ego_from_camera": camera.ego_from_camera.tolist(),
        }
        for camera in sensors.cameras
    }
    lidar = sensors.lidar and {
        "ego_from_lidar": sensors.lidar.ego_from_lidar.tolist(),
        "elevations": list(sensors.lidar.elevations),
        "columns": sensors.lidar.columns,
        "max_range": sensors.lidar.max_range,
    }
    return {"cameras": cameras, "lidar": lidar}


def read_sensors(described: dict[str, Any]) -> Sensors:
    """The inverse of `describe_sensors`. It reads a policy's setup too."""
    cameras = []
    for name, camera in described["cameras"].items():
        (fx, _, cx), (_, fy, cy), _ = camera["matrix"]
        rest = {key: camera[key] for key in ("width", "height", "distortion", "ego_from_camera")}
        cameras.append(Camera(name=name, fx=fx, fy=fy, cx=cx, cy=cy, **rest))
    lidar = described["lidar"]
    return Sensors(tuple(cameras), lidar and Lidar(**lidar | {"elevations": tuple(lidar["elevations"])}))


def _organised(lidar: Lidar, points: Array, beams: Array) -> Array:
    """(beams, columns, 3), with zeros where nothing came back, since a space needs a fixed shape."""
    grid = np.zeros((len(lidar.elevations), lidar.columns, 3), np.float32)
    turns = np.arctan2(points[:, 1], points[:, 0]) / math.tau + 0.5
    grid[beams, (turns * lidar.columns).astype(int) % lidar.columns] = points
    return grid
