"""An agent for either runner that knows nothing of ReinDriveGen. It follows its plan, and brakes on LiDAR alone.

Its configuration is a JSON file, beside which it writes what it saw.
"""

import json
import math
import os
import signal
import time
from pathlib import Path

import carla
import numpy as np
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider
from srunner.scenariomanager.timer import GameTime

MOUNT = {"x": 1.0, "y": 0.0, "z": 1.8, "roll": 0.0, "pitch": 0.0, "yaw": 0.0}
BEAMS = {"range": 50, "rotation_frequency": 20, "channels": 12, "upper_fov": 0, "lower_fov": -11}
SENSORS = [
    {"type": "sensor.camera.rgb", "id": "front", "width": 96, "height": 48, "fov": 60},
    {"type": "sensor.other.gnss", "id": "gps"},
]
LIDAR = {"type": "sensor.lidar.ray_cast", "id": "lidar", "points_per_second": 86400, **BEAMS}


class Driver:
    def setup(self, path_to_conf_file):
        self.file = Path(path_to_conf_file)
        self.options = json.loads(self.file.read_text())
        self.seen = {"lags": [], "contrast": [], "speeds": [], "points": [], "others": [], "strays": [], "radar": []}
        self.gaps = [100.0]

    def set_global_plan(self, global_plan_gps, global_plan_world_coord):
        self.plan = [transform.location for transform, _ in global_plan_world_coord]
        self.goal = global_plan_gps[-1][0]

    def sensors(self):
        extra = [LIDAR] if self.options.get("brakes") else []
        return [{**MOUNT, **sensor} for sensor in SENSORS + extra + self.options.get("sensors", [])]

    def run_step(self, input_data, timestamp):
        actors = CarlaDataProvider.get_world().get_actors()
        (ego,) = {sensor.parent.id: sensor.parent for sensor in actors.filter("sensor.other.gnss")}.values()
        pose, speed = ego.get_transform(), ego.get_velocity().length()
        self.seen["lags"] += [GameTime.get_frame() - input_data[sensor["id"]][0] for sensor in self.sensors()]
        self.seen["contrast"].append(float(input_data["front"][1][..., 1].std()))
        self.seen["speeds"].append(speed)
        self.seen["others"] = sorted(car.attributes["role_name"] for car in actors.filter("vehicle.*"))
        self.seen["strays"].append(self.stray(input_data["gps"][1], pose))
        if "radar" in input_data:
            self.seen["radar"].append(np.median(input_data["radar"][1][:, 3]).item() + speed)
        self.misbehave(len(self.seen["speeds"]))
        if "lidar" in input_data:
            x, y, z, _ = input_data["lidar"][1].T
            self.seen["points"].append(len(x))
            self.gaps = [self.gaps[-1], x[(x > 0) & (np.abs(y) < 0.9) & (z > -1.3)].min(initial=100)]
        nearest = np.argmin([at.distance(pose.location) for at in self.plan])
        aim = self.plan[min(nearest + 6, len(self.plan) - 1)] - pose.location
        turn = math.atan2(aim.dot(pose.get_right_vector()), max(aim.dot(pose.get_forward_vector()), 3))
        brake = min(self.gaps) < 5 + speed**2 / 12
        throttle = float(not brake and speed < self.options.get("speed", 12))
        return carla.VehicleControl(throttle, steer=1.4 * turn, brake=float(brake))

    def stray(self, fix, pose):
        """How far the way to the goal by GNSS is from the true one. North is along -y."""
        metres = math.radians(6378137.0)
        east = (self.goal["lon"] - fix[1]) * metres * math.cos(math.radians(fix[0]))
        north = (self.goal["lat"] - fix[0]) * metres
        way = self.plan[-1] - pose.transform(carla.Location(MOUNT["x"]))
        return math.hypot(east - way.x, north + way.y)

    def misbehave(self, step):
        fault = self.options.get("fault") if step == 5 else None
        if fault == "crash":
            raise ZeroDivisionError
        if fault == "interrupt":
            os.kill(os.getpid(), signal.SIGINT)
        if fault == "kill the server":
            os.kill(int(os.environ["SERVER_PID"]), signal.SIGKILL)
            time.sleep(0.2)

    def destroy(self):
        self.file.with_name("seen.json").write_text(json.dumps(self.seen))
