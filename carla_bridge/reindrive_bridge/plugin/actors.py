"""CARLA's actors, tick by tick, as the actors of a world state."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import carla
import numpy as np

from reindrive_bridge.axes import pose_from_carla, pose_of
from reindrive_bridge.client import Actor
from reindrive_bridge.wire import Array

_KINDS = {kind: kind for kind in ("car", "van", "truck", "bus", "motorcycle")} | {"bicycle": "cyclist"}
_SIDES = (0.05, 50.0)
"""Some of CARLA's boxes are flat or absurd."""
_TELEPORT_SPEED = 100.0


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


@dataclass
class _Tracked:
    name: str
    kind: str
    body: Body
    position: Array | None = None
    travelled: float = 0.0


class Tracker:
    """Follows a world's snapshots. An actor whose role name is in `recorded` stands for that recorded actor."""

    def __init__(self, world: Any, scene_from_world: Array, recorded: Collection[str]) -> None:
        self._world, self._scene_from_world, self._recorded = world, scene_from_world, recorded
        self._tracked: dict[int, _Tracked | None] = {}
        self._seconds = 0.0
        self.sensors: dict[int, Any] = {}
        """The sensor actors in the latest snapshot, whoever spawned them."""

    def actors(self, snapshot: Any) -> dict[int, Actor]:
        """What is to be drawn, by CARLA's id, in the scene's coordinates."""
        present = {seen.id: seen for seen in snapshot}
        for gone in self._tracked.keys() - present.keys():
            del self._tracked[gone]
            self.sensors.pop(gone, None)
        if new := sorted(present.keys() - self._tracked.keys()):
            self._tracked.update(dict.fromkeys(new))
            for actor in self._world.get_actors(new):
                self._meet(actor)
        step = max(snapshot.timestamp.elapsed_seconds - self._seconds, 1e-6)
        self._seconds = snapshot.timestamp.elapsed_seconds
        return {id: self._moved(it, present[id], step) for id, it in self._tracked.items() if it}

    def _meet(self, actor: Any) -> None:
        attributes = actor.attributes
        if actor.type_id.startswith("sensor."):
            self.sensors[actor.id] = actor
        elif kind := kind_of(actor.type_id, attributes):
            role = attributes.get("role_name", "")
            free = role in self._recorded and all(it.name != role for it in self._tracked.values() if it)
            try:
                self._tracked[actor.id] = _Tracked(role if free else f"carla-{actor.id}", kind, Body.of(actor))
            except RuntimeError:
                if actor.is_alive:  # Otherwise another client destroyed it since the snapshot.
                    raise

    def _moved(self, tracked: _Tracked, seen: Any, step: float) -> Actor:
        pose = self._scene_from_world @ pose_of(seen.get_transform()) @ tracked.body.origin_from_base
        # From positions, because CARLA reports no velocity for an actor that is moved with physics off.
        speed = 0.0 if tracked.position is None else float((pose[:3, 3] - tracked.position) @ pose[:3, 0]) / step
        speed = speed if abs(speed) < _TELEPORT_SPEED else 0.0
        tracked.position = pose[:3, 3]
        tracked.travelled += abs(speed) * step
        return Actor(
            id=tracked.name,
            kind=tracked.kind,
            world_from_actor=pose,
            size=tracked.body.size,
            speed=speed,
            travelled=tracked.travelled,
        )
