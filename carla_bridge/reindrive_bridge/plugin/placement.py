"""Where CARLA's world lies in the scene. The mapping is always rigid, so both agree on every gap and collision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import carla
import numpy as np

from reindrive_bridge.axes import MIRROR
from reindrive_bridge.client import Client
from reindrive_bridge.connection import log
from reindrive_bridge.errors import LeftScene, Refused
from reindrive_bridge.routes import SCENE_TOWN
from reindrive_bridge.wire import Array, Fields

LANE_AHEAD = 2000
"""Metres of the ego's lane that stand for its route when there is no other."""
MAX_STRAY = 10.0
_OVERSHOOT = 3.0
"""Metres past a fitted route's ends that still count, so that a route is finished before it is left."""


@dataclass(frozen=True, eq=False)
class Placement:
    scene: str
    scene_from_world: Array = field(default_factory=lambda: np.eye(4))
    road: Fields | None = None
    """The server's `road`, if that is what CARLA has loaded."""
    route: Array | None = None
    """In a town: the points of its route that fit, in the scene's coordinates."""
    has_scenery: bool = False
    """A world made from OpenDRIVE has only its road, which CARLA reports as `static.unknown` when a car scrapes it."""

    def check_on_route(self, scene_from_ego: Any) -> None:
        """Off the fitted route, the town's road is no longer the one in the picture."""
        if self.route is not None and not _covers(self.route, scene_from_ego[:3, 3], _OVERSHOOT):
            raise LeftScene(f"the ego has left the part of the town's road that fits {self.scene}")

    def check_plan(self, route: Sequence[Any]) -> None:
        """The scene's road runs on past the recording, where a planned route could not be finished."""
        for at in route:
            if self.road and not _covers(self.road["route"], _points([at])[0], 0.0):
                first, last = (f"x={x:.1f} y={y:.1f}" for x, y, _ in self.road["route"][[0, -1]] * MIRROR)
                raise Refused(
                    f"the route leaves {self.scene} at x={at.x:.1f} y={at.y:.1f}. The scene runs from {first} to {last}"
                )


def _points(locations: Sequence[Any]) -> Array:
    return np.array([[at.x, at.y, at.z] for at in locations]).reshape(-1, 3) * MIRROR


def _covers(route: Array, position: Array, overshoot: float) -> bool:
    """Whether a position is beside a route, and at most `overshoot` past either end."""
    distances = np.linalg.norm(route[:, :2] - position[:2], axis=1)
    for end, inner in ((0, 1), (len(route) - 1, -2)):
        outwards = route[end, :2] - route[inner, :2]
        if distances.argmin() == end and (position - route[end])[:2] @ outwards > overshoot * np.linalg.norm(outwards):
            return False
    return bool(distances.min() <= MAX_STRAY)


def road_parameters(**_: object) -> Any:
    """A generated road has no walls here, because the picture does not show them."""
    return _RoadParameters(wall_height=0.0, additional_width=4.0)


_RoadParameters = carla.OpendriveGenerationParameters


def load_road(carla_client: Any, road: Fields, *, reset_settings: bool = True) -> Any:
    return carla_client.generate_opendrive_world(road["opendrive"], road_parameters(), reset_settings)


def recognise_road(world: Any, server: Client, scene: str | None) -> Placement | None:
    """The placement, if CARLA's map is the road of this scene, or with no name of any served scene."""
    town = world.get_map()
    if not town.name.endswith(SCENE_TOWN):
        return None
    loaded = _roads_only(town.to_opendrive())
    for name in [scene] if scene else [served["name"] for served in server.info()["scenes"]]:
        road = server.road(name)
        if _roads_only(road["opendrive"]) == loaded:
            return Placement(scene=road["scene"], road=road)
    return None


def _roads_only(opendrive: str) -> list[str]:
    """Without what editors and ScenarioRunner change: the XML declaration and white space."""
    return opendrive.partition("<OpenDRIVE")[2].split()


def fit_town(world: Any, server: Client, scene: str | None, route: Sequence[Any], *, whole: bool) -> Placement:
    """Lay a route of `carla.Location`s along the scene. Unless `whole` is set, its first part is enough."""
    town = world.get_map()
    points = _points(route)
    # Routes are often lifted for spawning, and the runners lift their first point alone.
    points[:, 2] = [town.get_waypoint(at).transform.location.z for at in route]
    points = points[np.linalg.norm(np.diff(points, axis=0, prepend=np.inf), axis=1) > 0.05]
    if len(points) < 2:
        raise Refused(f"{town.name} has no road ahead of the ego to fit to the scene")
    fit = server.fit(points, scene=scene, lane_width=town.get_waypoint(route[0]).lane_width)
    along = np.append(0, np.cumsum(np.linalg.norm(np.diff(points[:, :2], axis=0), axis=1)))
    if whole and fit["length"] < along[-1] - _OVERSHOOT / 2:
        raise Refused(
            f"only the first {fit['length']:.0f} m of this {along[-1]:.0f} m route fit {fit['scene']}. "
            f'Shorten it, or drive on the scene\'s own road with town="{SCENE_TOWN}"'
        )
    log.info("%.0f m of %s fit %s, within %.2f m.", fit["length"], town.name, fit["scene"], fit["error"])
    pose = fit["scene_from_world"]
    fitted = points[: max(2, int(np.searchsorted(along, fit["length"] + 1e-6)))] @ pose[:3, :3].T + pose[:3, 3]
    has_scenery = not town.name.endswith(SCENE_TOWN)
    return Placement(scene=fit["scene"], scene_from_world=pose, route=fitted, has_scenery=has_scenery)


def lane_ahead(town: Any, start: Any) -> list[Any]:
    """Waypoints a metre apart from a `carla.Location`, going as straight as the junctions allow."""
    waypoints = [town.get_waypoint(start)]
    while len(waypoints) < LANE_AHEAD:
        choices = waypoints[-1].next(1.0)
        if not choices:
            break
        heading = waypoints[-1].transform.get_forward_vector()

        def straightness(choice: Any, heading: Any = heading) -> float:
            return float((choice.next(10.0) or [choice])[0].transform.get_forward_vector().dot(heading))

        waypoints.append(max(choices, key=straightness) if len(choices) > 1 else choices[0])
    return waypoints


def turn_lights_green(world: Any) -> None:
    """The picture shows none of the town's lights, so traffic must not act on them either."""
    lights = world.get_actors().filter("traffic.traffic_light*")
    if len(lights):
        world.freeze_all_traffic_lights(True)
    for light in lights:
        light.set_state(carla.TrafficLightState.Green)
