"""The scene's parked cars, as vehicles that CARLA can collide with."""

from __future__ import annotations

from typing import Any

import carla
import numpy as np

from reindrive_bridge.axes import pose_of, transform_of
from reindrive_bridge.client import Actor
from reindrive_bridge.plugin.actors import in_the_air, kind_of, measure
from reindrive_bridge.wire import Array, Fields

FACE_TOLERANCE = 0.25
"""Metres between a face of CARLA's box and the recorded one, which is about as loose as recorded labels are."""
_TURN_TOLERANCE = 0.03


def as_recorded(actor: Actor, road: Fields) -> Actor:
    """The recorded car, if the actor stands in for a parked one and has not been moved. Otherwise the actor.

    Only a car of its recorded size and pose is shown from the photographs, with its real shadow.
    """
    car = next((car for car in road["parked"] if car["id"] == actor.id), None)
    if car is None:
        return actor
    offset = np.linalg.solve(car["world_from_actor"], np.asarray(actor.world_from_actor))
    growth = np.subtract(actor.size, car["size"])[:2] / 2
    facing = _towards_road(car, road)
    faces = np.where(facing, np.abs(facing * offset[:2, 3] + growth), np.abs(offset[:2, 3]) + np.abs(growth))
    upright = np.abs(offset[:3, :3] - np.eye(3)).max() < _TURN_TOLERANCE
    return Actor(**car) if upright and max(*faces, abs(offset[2, 3])) <= FACE_TOLERANCE else actor


def _towards_road(car: Fields, road: Fields) -> Array:
    """Which of the car's faces the ego passes, as a unit step along its x or y."""
    pose = car["world_from_actor"]
    offsets = (road["route"] - pose[:3, 3]) @ pose[:3, :2]
    nearest = offsets[np.linalg.norm(offsets, axis=1).argmin()]
    # Beyond the drive's ends the nearest point is far behind the car, which still stands beside the road.
    sideways = abs(nearest[1]) > car["size"][1] / 2
    return np.sign(nearest) * (not sideways, sideways)


def park(carla_client: Any, road: Fields) -> list[Any]:
    """Stand a CARLA vehicle of the nearest size on each parked one, with their faces to the road flush.

    A place that another actor already has is left to it.
    """
    world = carla_client.get_world()
    others = [actor for actor in world.get_actors() if kind_of(actor.type_id, actor.attributes)]
    taken = np.array([pose_of(actor.get_transform())[:, 3] for actor in others]).reshape(-1, 4)
    roles = {actor.attributes.get("role_name") for actor in others}

    def is_free(car: Fields) -> bool:
        offsets = np.abs(taken @ np.linalg.inv(car["world_from_actor"]).T)[:, :3]
        return car["id"] not in roles and not (offsets < np.array(car["size"]) / 2 + (2.0, 0.8, 2.0)).all(axis=1).any()

    wanted = [car for car in road["parked"] if is_free(car)]
    blueprints = world.get_blueprint_library().filter("vehicle.*") if wanted else ()
    measured = ((each, measure(carla_client, each, carla.Location())) for each in blueprints)
    models = [(each, body) for each, body in measured if body]
    spawned = []
    for number, car in enumerate(wanted, 1):
        blueprint, body = min(models, key=lambda model: np.linalg.norm(np.subtract(model[1].size, car["size"])))
        blueprint.set_attribute("role_name", car["id"])
        # Spawned in the air and then put down, since CARLA refuses a spawn that touches a neighbour.
        actor = world.spawn_actor(blueprint, in_the_air(carla.Location(z=10.0 * number)))
        actor.set_simulate_physics(False)
        flush = np.eye(4)
        flush[:2, 3] = _towards_road(car, road) * np.subtract(car["size"], body.size)[:2] / 2
        actor.set_transform(transform_of(car["world_from_actor"] @ flush @ np.linalg.inv(body.origin_from_base)))
        spawned.append(actor)
    return spawned
