"""What a policy is told: the setup, once, and an observation at every step."""

from typing import Any

import numpy as np
from gymnasium import spaces

from reindrive.driving.navigation import HISTORY_TIMES, Command, command_for, history_of
from reindrive.driving.records import CameraSetup, Observation, SensorSetup, TrueState
from reindrive.driving.route import ROUTE_POINTS
from reindrive.driving.simulation import Simulation
from reindrive.driving.threats import RouteView
from reindrive.driving.vehicle import MAX_SPEED
from reindrive.ego_vehicle import VehicleSpec
from reindrive.rig import Sensors
from reindrive.simulator import Simulator
from reindrive_generator.frames import LiveCamera
from reindrive_scenarios.road.curve import relative, wrapped
from reindrive_scene.camera import Camera
from reindrive_scene.conditions import Channel
from reindrive_scene.geometry import Array
from reindrive_scene.optics import ImperfectCamera, imperfect
from reindrive_scene.render.lidar import Lidar, LidarScan
from reindrive_scene.render.lidar_response import sectors_of

MAX_DEPTH = 1000.0
"""Metres; the sky has this depth."""
_FAR = 1e6


class Senses:
    """One episode's sensors."""

    def __init__(self, simulator: Simulator, sensors: Sensors, *, depth: bool, truth: bool, seed: int) -> None:
        self._simulator = simulator
        self._lidar = sensors.lidar
        self._depth = depth
        self._truth = truth
        channels = [Channel.DEPTH] if depth else []
        self._cameras = [simulator.live_camera(camera, channels=channels, seed=seed) for camera in sensors.cameras]

    def observe(self, run: Simulation) -> tuple[Observation, dict[Camera, float]]:
        """The observation, and for each camera the share of its picture that a recorded camera really saw."""
        frames = {frame.camera: frame for frame in LiveCamera.step_all(self._cameras, run.state)}
        ego = run.vehicle
        now = run.moments[-1]
        x, y, yaw = relative(run.moments[0].vehicle.pose2d, ego.pose2d)
        route = run.route.ahead(ego.pose2d, now.station)
        observation: Observation = {
            "rgb": {camera.name: frame.rgb for camera, frame in frames.items()},
            "time": np.array(now.time),
            "speed": np.array(ego.speed),
            "acceleration": np.array(ego.acceleration),
            "steering": np.array(ego.steering),
            "yaw_rate": np.array(ego.yaw_rate),
            "route_left": np.array(max(run.route.length - now.station, 0.0)),
            "pose": np.array([x, y, wrapped(yaw)]),
            "route": route,
            "command": np.int64(command_for(route, ego.speed)),
            "history": history_of(run.moments),
            "world_from_ego": np.array(run.state.world_from_ego),
            "warming_up": np.int64(run.is_warming_up),
        }
        if self._depth:
            depths = {camera.name: frame.conditions.depth for camera, frame in frames.items()}
            observation["depth"] = {name: np.fmin(each, MAX_DEPTH) for name, each in depths.items() if each is not None}
        if self._lidar:
            scan = self._simulator.renderer.lidar(self._lidar, run.state)
            observation["lidar"], observation["lidar_intensity"] = _organised(self._lidar, scan)
        if self._truth:
            observation["truth"] = _truth_of(run)
        return observation, {camera: frame.observed for camera, frame in frames.items()}

    def close(self) -> None:
        for live in self._cameras:
            live.close()


def observation_space(sensors: Sensors, vehicle: VehicleSpec, *, depth: bool) -> spaces.Dict:
    scalars = {
        "time": (0.0, _FAR),
        "speed": (0.0, MAX_SPEED),
        "acceleration": (-vehicle.max_braking, vehicle.max_acceleration),
        "steering": (-vehicle.max_steering, vehicle.max_steering),
        "yaw_rate": (-100.0, 100.0),
        "route_left": (0.0, _FAR),
    }
    sizes = {camera.name: (camera.height, camera.width) for camera in sensors.cameras}
    parts: dict[str, spaces.Space[Any]] = {
        "rgb": spaces.Dict({name: spaces.Box(0, 255, (*size, 3), np.uint8) for name, size in sizes.items()}),
        **{name: spaces.Box(low, high, (), np.float64) for name, (low, high) in scalars.items()},
        "pose": spaces.Box(-_FAR, _FAR, (3,), np.float64),
        "route": spaces.Box(-_FAR, _FAR, (ROUTE_POINTS, 2), np.float64),
        "command": spaces.Discrete(len(Command)),
        "history": spaces.Box(-_FAR, _FAR, (len(HISTORY_TIMES), 4), np.float64),
        "world_from_ego": spaces.Box(-_FAR, _FAR, (4, 4), np.float64),
        "warming_up": spaces.Discrete(2),
    }
    if depth:
        parts["depth"] = spaces.Dict({name: spaces.Box(0, MAX_DEPTH, size) for name, size in sizes.items()})
    if lidar := sensors.lidar:
        reach = lidar.max_range + 1
        parts["lidar"] = spaces.Box(-reach, reach, (len(lidar.elevations), lidar.columns, 3))
        parts["lidar_intensity"] = spaces.Box(0, 1, (len(lidar.elevations), lidar.columns))
    return spaces.Dict(parts)


def describe_sensors(sensors: Sensors) -> SensorSetup:
    """In plain numbers, for policies and for the episode's record."""
    described: SensorSetup = {"cameras": {}, "lidar": None}
    for camera in sensors.cameras:
        described["cameras"][camera.name] = {
            "width": camera.width,
            "height": camera.height,
            "matrix": camera.matrix.tolist(),
            "distortion": list(camera.distortion),
            "ego_from_camera": camera.ego_from_camera.tolist(),
        }
        if isinstance(camera, ImperfectCamera):
            described["cameras"][camera.name]["imperfections"] = camera.imperfections | {"terms": list(camera.terms)}
    if lidar := sensors.lidar:
        described["lidar"] = {
            "ego_from_lidar": lidar.ego_from_lidar.tolist(),
            "elevations": list(lidar.elevations),
            "columns": lidar.columns,
            "max_range": lidar.max_range,
        }
        # Left out at their defaults, so that such an episode still pairs with a stored one.
        for key in ("range_noise", "drop_rate", "sweep_seconds", "learned_drops"):
            if (value := getattr(lidar, key)) != getattr(Lidar, key):
                described["lidar"][key] = value  # type: ignore[index]
    return described


def read_sensors(described: SensorSetup) -> Sensors:
    """The inverse of `describe_sensors`. It reads a policy's setup too."""
    cameras = tuple(_read_camera(name, camera) for name, camera in described["cameras"].items())
    if (lidar := described["lidar"]) is None:
        return Sensors(cameras)
    scanner = Lidar(
        ego_from_lidar=np.array(lidar["ego_from_lidar"]),
        elevations=tuple(lidar["elevations"]),
        columns=lidar["columns"],
        max_range=lidar["max_range"],
        range_noise=lidar.get("range_noise", 0.0),
        drop_rate=lidar.get("drop_rate", 0.0),
        sweep_seconds=lidar.get("sweep_seconds", 0.0),
        learned_drops=lidar.get("learned_drops", True),
    )
    return Sensors(cameras, scanner)


def _read_camera(name: str, camera: CameraSetup) -> Camera:
    (fx, _, cx), (_, fy, cy), _ = camera["matrix"]
    ideal = Camera(
        name=name,
        width=camera["width"],
        height=camera["height"],
        fx=fx,
        fy=fy,
        cx=cx,
        cy=cy,
        distortion=tuple(camera["distortion"]),
        ego_from_camera=np.array(camera["ego_from_camera"]),
    )
    return imperfect(ideal, **camera["imperfections"]) if "imperfections" in camera else ideal


def _truth_of(run: Simulation) -> TrueState:
    now = run.moments[-1]
    others = now.others
    assert others is not None
    view = RouteView.of(run.route, now)
    shown = others.level & (np.hypot(*(others.poses2d - now.vehicle.pose2d)[:, :2].T) < 2 * ROUTE_POINTS)
    return {
        "offset": np.array(now.offset),
        "heading": wrapped(now.vehicle.yaw - run.route.curve.at(now.station)[2]),
        "room": run.route.room(now.station + np.arange(ROUTE_POINTS)),
        "poses": view.poses2d[shown],
        "velocities": view.velocities[shown],
        "accelerations": others.accelerations[shown],
        "half_extents": view.half_extents[shown],
        "is_scenario": run.own(others)[shown],
    }


def _organised(lidar: Lidar, scan: LidarScan) -> tuple[Array, Array]:
    """Points and intensities by beam and column, with zeros where nothing came back, as a space needs a fixed shape."""
    shape, rays = (len(lidar.elevations), lidar.columns), (scan.beams, sectors_of(scan.points, lidar.columns))
    points, intensity = np.zeros((*shape, 3), np.float32), np.zeros(shape, np.float32)
    points[rays], intensity[rays] = scan.points, 0 if scan.intensity is None else scan.intensity
    return points, intensity
