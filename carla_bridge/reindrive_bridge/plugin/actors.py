"""What a CARLA actor is: its box and its kind."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import carla
import numpy as np

from reindrive_bridge.axes import pose_from_carla, pose_of
from reindrive_bridge.wire import Array

_KINDS = {kind: kind for kind in ("car", "van", "truck", "bus", "motorcycle")} | {"bicycle": "cyclist"}
_SIDES = (0.05, 50.0)
"""Some of CARLA's boxes are flat or absurd."""


@dataclass(frozen=True, eq=False)
class Body:
    """An actor's box. Reading one is a round trip to CARLA, so it is kept."""

    size: tuple[float, ...]
    origin_from_base: Array
    """From the centre of the box's bottom face to CARLA's origin, which for a walker is at mid-height."""

    @classmethod
    def of(cls, actor: Any) -> "Body":
        box = actor.bounding_box
        size = np.clip(np.nan_to_num(2 * np.array([box.extent.x, box.extent.y, box.extent.z])), *_SIDES)
        return cls(tuple(size.tolist()), pose_of(box) @ pose_from_carla(z=-size[2] / 2))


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
