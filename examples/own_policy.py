"""A policy of your own. It needs only NumPy, so it also runs in an environment that has just the bridge.

reindrive drive SCENE --scenario cut-in --policy examples/own_policy.py:KeepDistance -o out

python -m reindrive_bridge.policy examples/own_policy.py:KeepDistance
reindrive drive SCENE --scenario cut-in --policy tcp://127.0.0.1:5560 -o out
"""

from typing import Any

import numpy as np

WAYPOINTS, INTERVAL = 12, 0.25


class KeepDistance:
    """Plans a trajectory along the route that stays able to stop short of whatever the LiDAR finds on it."""

    needs = ("lidar",)

    def __init__(self, margin: float = 4.0, braking: float = 3.0) -> None:
        self.margin, self.braking = margin, braking

    def reset(self, setup: dict[str, Any]) -> None:
        self.length, self.width, self.height = setup["ego"]["size"]
        self.ego_from_lidar = np.array(setup["lidar"]["ego_from_lidar"])
        self.cruising_speed: float | None = None

    def act(self, observation: dict[str, Any]) -> dict[str, Any]:
        speed, route = float(observation["speed"]), observation["route"]
        if self.cruising_speed is None:
            self.cruising_speed = speed
        room = self.free_distance(observation["lidar"], route[:40]) - self.length / 2 - self.margin
        stations, station = [], 0.0
        for _ in range(WAYPOINTS):
            safe = np.sqrt(2 * self.braking * max(room - station - speed * INTERVAL, 0.0))
            next_speed = min(self.cruising_speed, speed + 1.5 * INTERVAL, safe)
            station, speed = station + (speed + next_speed) / 2 * INTERVAL, next_speed
            stations.append(station)
        # The route's points are a metre apart, so a station is an index.
        trajectory = np.column_stack([np.interp(stations, np.arange(len(route)), axis) for axis in route.T])
        return {"trajectory": trajectory, "dt": INTERVAL}

    def free_distance(self, scan: np.ndarray, route: np.ndarray) -> float:
        points = scan[scan.any(axis=-1)] @ self.ego_from_lidar[:3, :3].T + self.ego_from_lidar[:3, 3]
        points = points[(points[:, 0] > 0) & (points[:, 2] < self.height + 2)]
        for station, place in enumerate(route):
            heights = points[np.hypot(*(points[:, :2] - place).T) < self.width / 2, 2]
            if len(heights) and np.count_nonzero(heights > heights.min() + 0.5) > 3:
                return float(station)
        return np.inf
