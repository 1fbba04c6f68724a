"""An OpenSCENARIO controller for the stock ScenarioRunner. Its `module` property is this module's name."""

from __future__ import annotations

from typing import Any

import carla
import numpy as np
from srunner.scenariomanager.actorcontrols.basic_control import BasicControl
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider
from srunner.scenariomanager.timer import GameTime
from srunner.tools.openscenario_parser import OpenScenarioParser

from reindrive_bridge.axes import pose_from_carla, pose_of, transform_of
from reindrive_bridge.motions import Trajectory
from reindrive_bridge.plugin.actors import ActorBody
from reindrive_bridge.wire import Array

BRAKING = 1.0
"""The deceleration in m/s² above which brake lights are on."""
_STANDING = 0.3
_OVER = 0.3
"""Seconds over which deceleration is taken, since the speed along a polyline changes in steps."""


class TrajectoryControl(BasicControl):
    """Puts the actor on its trajectory each tick, with physics off. Vertex times count from the action's start.

    With no trajectory it goes straight on at its target speed. After one, it stands until it is given a speed.
    """

    _actor: Any
    _target_speed: float

    def __init__(self, actor: Any, args: dict[str, str] | None = None) -> None:
        super().__init__(actor)
        # A position in the file is on the ground, and a walker's origin is at mid-height.
        lift = -ActorBody.of(actor).origin_from_base[2, 3] if isinstance(actor, carla.Walker) else 0.0
        self._ground_from_origin = pose_from_carla(z=lift)
        self._trajectory: Trajectory | None = None
        self._began = self._travelled = 0.0
        self._pose: Array | None = None
        self._speeds: list[float] = []
        self._braking = False

    def update_waypoints(self, waypoints: list[Any], times: Any = None, start_time: Any = None) -> None:
        # ScenarioRunner mirrors y and yaw but not pitch, which is nose-down in OpenSCENARIO and nose-up in CARLA.
        nose_up = 1 if OpenScenarioParser.use_carla_coordinate_system else -1
        rows = [
            (at.x, at.y, at.z, nose_up * turn.pitch, turn.yaw, turn.roll)
            for at, turn in ((waypoint.location, waypoint.rotation) for waypoint in waypoints)
        ]
        self._trajectory = Trajectory(rows, times) if rows else None
        self._began = GameTime.get_time()
        self._travelled = 0.0
        self._reached_goal = not rows

    def run_step(self) -> None:
        if not (self._actor and self._actor.is_alive):
            return
        step = CarlaDataProvider.get_world().get_snapshot().timestamp.delta_seconds
        current = pose_of(self._actor.get_transform())
        if self._pose is None:
            self._actor.set_simulate_physics(False)
            current = self._settled(current)
        elif np.allclose(current, self._pose, atol=1e-2):  # Otherwise it was teleported.
            current = self._pose
        self._pose = self._next_pose(current, step)
        self._actor.set_transform(transform_of(self._pose))
        if isinstance(self._actor, carla.Vehicle) and step > 0:
            self._show_braking(float(np.linalg.norm(self._pose[:2, 3] - current[:2, 3])) / step, step)

    def reset(self) -> None:
        if self._pose is not None and self._actor and self._actor.is_alive:
            self._actor.set_simulate_physics(True)
        self._actor = None

    def _next_pose(self, current: Array, step: float) -> Array:
        """Where the actor is to be in the coming snapshot."""
        trajectory = self._trajectory
        if trajectory is None:
            return current @ pose_from_carla(float(self._target_speed) * step)
        self._travelled += float(self._target_speed) * step
        progress = GameTime.get_time() + step - self._began if trajectory.timed else self._travelled
        if progress >= trajectory.end - 1e-6:
            self._trajectory = None
            self._target_speed = 0.0
            self._reached_goal = True
        return trajectory.pose(progress) @ self._ground_from_origin

    def _show_braking(self, speed: float, step: float) -> None:
        """CARLA lights no lamp by itself. A driver who has braked to a stop keeps a foot on the pedal."""
        self._speeds = [*self._speeds[-max(round(_OVER / step), 1) :], speed]
        braking = (self._speeds[0] - speed) / _OVER > BRAKING or (self._braking and speed < _STANDING)
        if braking != self._braking:
            self._braking = braking
            lamp, lights = int(carla.VehicleLightState.Brake), int(self._actor.get_light_state())
            self._actor.set_light_state(carla.VehicleLightState(lights | lamp if braking else lights & ~lamp))

    def _settled(self, spawned: Array) -> Array:
        """ScenarioRunner spawns actors in the air for physics to drop, so they are put on the nearest lane's level."""
        lane = CarlaDataProvider.get_map().get_waypoint(self._actor.get_location())
        drop = spawned[2, 3] - lane.transform.location.z - self._ground_from_origin[2, 3]
        return pose_from_carla(z=-drop) @ spawned if abs(drop) < 1.5 else spawned
