"""The scenes being served. Clients know them by name alone, and never give a path."""

import os
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from reindrive.simulator import Simulator
from reindrive_bridge.wire import Fields
from reindrive_generator.remote import camera_fields
from reindrive_scenarios.carla.town import fit_route
from reindrive_scenarios.export.opendrive import opendrive_text
from reindrive_scenarios.road.street import EGO_OVERRUN, street_of
from reindrive_scene.geometry import Array
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError

MAX_ROUTE_POINTS = 100_000


class ServedScene:
    def __init__(self, name: str, simulator: Simulator) -> None:
        self.name = name
        self.simulator = simulator
        self.scene = simulator.scene

    def description(self) -> Fields:
        scene = self.scene
        return {
            "name": self.name,
            "log": scene.name,
            "terms": scene.terms,
            "duration": scene.duration,
            "length": scene.length,
            "ego_size": scene.ego_size,
            "cameras": list(map(camera_fields, scene.cameras)),
        }

    @cached_property
    def road(self) -> Fields:
        parked = (actor for actor in self.scene.actors.values() if actor.parked and actor.kind.is_vehicle)
        street = street_of(self.scene)
        centre = street.centre.at(np.arange(-EGO_OVERRUN[0], street.length + EGO_OVERRUN[1]))[:, :2]
        return {
            "scene": self.name,
            "route": np.column_stack([centre, self.scene.ground.height(centre)]),
            "opendrive": opendrive_text(self.scene),
            "start": np.array(self.scene.world_from_ego[0]),
            "actors": list(self.scene.actors),
            "parked": [
                {"id": actor.id, "kind": actor.kind.value, "size": actor.size, "world_from_actor": actor.pose_at(0)}
                for actor in parked
            ],
        }

    def fit(self, route: Array, lane_width: float) -> Fields:
        if route.ndim != 2 or route.shape[1] != 3 or not 2 <= len(route) <= MAX_ROUTE_POINTS:
            raise InputError(f"route: expected 2 to {MAX_ROUTE_POINTS} rows of x, y and z, got shape {route.shape}")
        if not (np.abs(route) < 1e7).all():
            raise InputError("route: holds a number that is not finite, or over 10,000 km")
        fit = fit_route(self.scene, route.astype(np.float64), lane_width=lane_width)
        return {"scene": self.name, "scene_from_world": fit.scene_from_town, "length": fit.length, "error": fit.error}


def named_scenes(scenes: Sequence[Scene | str | os.PathLike[str]]) -> dict[str, Scene]:
    """By the names of their folders, since several scenes may come from one log."""
    served: dict[str, Scene] = {}
    for given in scenes:
        scene = given if isinstance(given, Scene) else Scene.open(given)
        name = os.path.basename(os.path.abspath(scene.folder))
        if name in served:
            raise InputError(f"{scene.folder} and {served[name].folder} would both be served as {name!r}. Rename one")
        served[name] = scene
    return served
