"""What a CARLA actor is: its box and its kind."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import carla
import numpy as np

from reindrive_bridge.axes import pose_from_carla
from reindrive_bridge.wire import Array

_KINDS = {"bicycle": "cyclist", **{kind: kind for kind in ("car", "van", "truck", "bus", "motorcycle")}}
_SIDES = (0.05, 50.0)
"""Some of CARLA's boxes are flat or absurd."""


@dataclass(frozen=True, eq=False)
class ActorBody:
    """An actor's box. Reading one is a round trip to CARLA, so it is kept."""

    size: tuple[float, ...]
    origin_from_base: Array
    """From the centre of the box's bottom face to CARLA's origin, which for a walker is at mid-height."""

    @classmethod
    def of(cls, actor: Any) -> ActorBody:
        return cls.of_box(actor.bounding_box, on_wheels=isinstance(actor, carla.Vehicle))

    @classmethod
    def of_box(cls, box: Any, *, on_wheels: bool) -> ActorBody:
        centre, half = box.location, box.extent
        # A vehicle's origin is on the ground, and some of their boxes reach well below it.
        buried = max(half.z - centre.z, 0.0) if on_wheels else 0.0
        size = np.clip(np.nan_to_num([2 * half.x, 2 * half.y, 2 * half.z - buried]), *_SIDES).tolist()
        return cls(tuple(size), pose_from_carla(centre.x, centre.y, centre.z + (buried - size[2]) / 2))


def in_the_air(over: Any) -> Any:
    """A level transform high over a `carla.Location`, where a spawn touches nothing."""
    return carla.Transform(over + carla.Location(z=200.0))


def measure(carla_client: Any, blueprint: Any, over: Any) -> ActorBody | None:
    """A blueprint does not know its size, so it is spawned for a moment."""
    actor = carla_client.get_world().try_spawn_actor(blueprint, in_the_air(over))
    if actor is None:
        return None
    body = ActorBody.of(actor)
    destroy(carla_client, [actor])
    return body


def destroy(carla_client: Any, actors: Iterable[Any]) -> None:
    """`Actor.destroy` may take an actor that has not yet been in a snapshot for dead, and leave it there."""
    carla_client.apply_batch_sync([carla.command.DestroyActor(actor.id) for actor in actors])


def kind_of(type_id: str, attributes: dict[str, str]) -> str | None:
    """What to draw for an actor. None for what the picture does not show: sensors, signs, lights, triggers."""
    if type_id.startswith("vehicle."):
        by_wheels = "motorcycle" if attributes.get("number_of_wheels") == "2" else "car"
        return _KINDS.get(attributes.get("base_type", "").lower(), by_wheels)
    if type_id.startswith("walker."):
        return "pedestrian"
    if type_id.startswith("static.prop."):  # The Leaderboard's parked cars are bare meshes.
        return "car" if "vehicle" in attributes.get("mesh_path", "").lower() else "obstacle"
    return None
