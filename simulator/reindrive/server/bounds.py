"""Whether a live ego is still where the scene can give a true picture. It is asked on every tick."""

import numpy as np

from reindrive_scenarios.road.street import EGO_OVERRUN, street_of
from reindrive_scene.geometry import Array, Pose, Size
from reindrive_scene.scene import Scene
from reindrive_scene.support.threads import kernel

MAX_HEIGHT_ERROR = 1.5
"""Metres between the ego and the ground. CARLA drops a new vehicle from up to half of this."""
MAX_OVERLAP = 0.3
"""Metres that the ego's box may reach into a wall or unseen ground, which are known only to a cell of the grid."""


class Bounds:
    def __init__(self, name: str, scene: Scene) -> None:
        self._name, self._street = name, street_of(scene)
        ground = scene.ground
        room_and_height = np.stack([self._street.free_distance(ground.centres()), ground.heights], axis=-1)
        self._grid = np.array(ground.grid_from_world), room_and_height
        self._centre = self._street.centre.poses2d[:, :2].copy()

    def outside(self, world_from_ego: Pose, size: Size) -> str | None:
        """Why an ego standing there has left the scene, if it has."""
        nearest, room, height = _surroundings(world_from_ego, max(size[0] - size[1], 0.0), self._centre, *self._grid)
        station = self._street.centre.stations[nearest]
        if not -EGO_OVERRUN[0] <= station <= self._street.length + EGO_OVERRUN[1]:
            return f"the ego is past the {'end' if station > 0 else 'start'} of the recorded drive in {self._name}"
        if room < size[1] / 2 - MAX_OVERLAP:
            return f"the ego has driven into a wall, or off the ground that {self._name} recorded"
        if abs(height) > MAX_HEIGHT_ERROR:
            return f"the ego is {abs(height):.1f} m {'above' if height > 0 else 'below'} the ground of {self._name}"
        return None


@kernel
def _surroundings(
    pose: Pose, span: float, centre: Array, grid_from_world: Array, grid: Array
) -> tuple[int, float, float]:
    """The nearest point of `centre`, the least room round three discs along `span`, and the height over the ground."""
    nearest, least = 0, np.inf
    for index in range(len(centre)):
        squared = (centre[index, 0] - pose[0, 3]) ** 2 + (centre[index, 1] - pose[1, 3]) ** 2
        if squared < least:
            nearest, least = index, squared
    room, row, column = np.inf, 0, 0
    for along in (-span / 2, span / 2, 0.0):
        x, y = pose[0, 3] + along * pose[0, 0], pose[1, 3] + along * pose[1, 0]
        column = round(grid_from_world[0, 0] * x + grid_from_world[0, 1] * y + grid_from_world[0, 2])
        row = round(grid_from_world[1, 0] * x + grid_from_world[1, 1] * y + grid_from_world[1, 2])
        row, column = min(max(row, 0), grid.shape[0] - 1), min(max(column, 0), grid.shape[1] - 1)
        room = min(room, grid[row, column, 0])
    return nearest, room, pose[2, 3] - grid[row, column, 1]
