"""A plain ScenarioRunner agent: it follows its plan, and brakes for what its LiDAR finds ahead."""

import math
from typing import Any

import carla
import numpy as np
from srunner.autoagents.autonomous_agent import AutonomousAgent
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

SPEED, BRAKING, MARGIN, LOOKAHEAD = 8.0, 4.0, 6.0, 6.0
MOUNT = {"x": 1.0, "y": 0.0, "z": 1.8, "roll": 0.0, "pitch": 0.0, "yaw": 0.0}
BEAMS = {"range": 50, "rotation_frequency": 20, "channels": 16, "upper_fov": 0, "lower_fov": -15}


class ExampleAgent(AutonomousAgent):
    def sensors(self) -> list[dict[str, Any]]:
        return [
            {"type": "sensor.camera.rgb", "id": "front", "width": 416, "height": 240, "fov": 60, **MOUNT},
            {"type": "sensor.lidar.ray_cast", "id": "lidar", "points_per_second": 115200, **BEAMS, **MOUNT},
        ]

    def run_step(self, input_data: dict[str, Any], timestamp: float) -> carla.VehicleControl:
        ego = CarlaDataProvider.get_hero_actor()
        pose, speed = ego.get_transform(), ego.get_velocity().length()

        plan = [transform.location for transform, _ in self._global_plan_world_coord]
        nearest = int(np.argmin([place.distance(pose.location) for place in plan]))
        aim = next((place for place in plan[nearest:] if place.distance(pose.location) > LOOKAHEAD), plan[-1])
        offset = aim - pose.location
        turn = math.atan2(offset.dot(pose.get_right_vector()), max(offset.dot(pose.get_forward_vector()), 1.0))

        x, y, z, _ = input_data["lidar"][1].T
        gap = x[(x > 0) & (np.abs(y) < 1.0) & (z > 0.5 - MOUNT["z"])].min(initial=np.inf)
        brake = gap < MARGIN + speed**2 / (2 * BRAKING)
        throttle = 0.6 if speed < SPEED and not brake else 0.0
        return carla.VehicleControl(throttle, steer=float(np.clip(turn, -1, 1)), brake=float(brake))
