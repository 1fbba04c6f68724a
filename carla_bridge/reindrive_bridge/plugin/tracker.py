"""CARLA's actors, tick by tick, as the actors of a world state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import carla
import numpy as np

from reindrive_bridge.axes import poses_of
from reindrive_bridge.client import Actor
from reindrive_bridge.plugin.actors import ActorBody, kind_of, measure
from reindrive_bridge.plugin.lamps import lit_lamps
from reindrive_bridge.plugin.parked import as_recorded
from reindrive_bridge.plugin.placement import Placement

_TELEPORT_SPEED = 100.0


@dataclass
class _Tracked:
    actor: Actor
    body: ActorBody
    drawn: Actor
    """The actor, or the recorded car that it stands for."""
    position: list[float] | None = None
    transform: Any = None


class Tracker:
    """Follows a world's snapshots. An actor whose role name is a recorded id stands for that recorded actor."""

    def __init__(self, carla_client: Any, placement: Placement) -> None:
        self._carla = carla_client
        self._world = carla_client.get_world()
        self._scene_from_world = placement.scene_from_world
        self._road = placement.road
        self._recorded = set(self._road["actors"] if self._road else ())
        self._met: set[int] = set()
        self._tracked: dict[int, _Tracked] = {}
        self._props: dict[tuple[str, ...], ActorBody | None] = {}
        self._seconds = 0.0
        self.sensors: dict[int, Any] = {}
        """The sensor actors in the latest snapshot, whoever spawned them."""
        self.velocities: dict[int, tuple[float, float, float]] = {}
        """Of what is drawn, in CARLA's axes."""

    def actors(self, snapshot: Any) -> dict[int, Actor]:
        """What is to be drawn, by CARLA's id, in the scene's coordinates. The next call changes them."""
        present = {seen.id: seen for seen in snapshot}
        if present.keys() != self._met:
            for gone in self._met.difference(present):
                self._met.remove(gone)
                self._tracked.pop(gone, None)
                self.sensors.pop(gone, None)
                self.velocities.pop(gone, None)
            for actor in self._world.get_actors(sorted(present.keys() - self._met)):
                self._meet(actor)
        before = self._seconds
        self._seconds = snapshot.timestamp.elapsed_seconds
        step = max(self._seconds - before, 1e-6)
        moved = []
        for id, tracked in self._tracked.items():
            transform = present[id].get_transform()
            if tracked.transform is None or transform != tracked.transform:
                self.velocities[id] = _velocity(present[id], transform, tracked.transform, step)
                tracked.transform = transform
                moved.append(tracked)
            else:
                self.velocities[id] = (0.0, 0.0, 0.0)
                tracked.actor.speed = 0.0
        if moved:
            self._move(moved, step)
        states = self._world.get_vehicles_light_states()
        for id, tracked in self._tracked.items():
            state = int(states.get(id, 0))
            tracked.drawn.lights = state and lit_lamps(state, self._seconds)
        return {id: tracked.drawn for id, tracked in self._tracked.items()}

    def _meet(self, actor: Any) -> None:
        attributes = actor.attributes
        kind = kind_of(actor.type_id, attributes)
        if actor.type_id.startswith("sensor."):
            self.sensors[actor.id] = actor
        elif kind:
            body = self._body(actor)
            if body is None:
                return
            role = attributes.get("role_name", "")
            free = role in self._recorded and all(it.actor.id != role for it in self._tracked.values())
            ours = Actor(id=role if free else f"carla-{actor.id}", kind=kind, world_from_actor=(), size=body.size)
            self._tracked[actor.id] = _Tracked(ours, body, drawn=ours)
        self._met.add(actor.id)

    def _body(self, actor: Any) -> ActorBody | None:
        """None while CARLA has no box for it: it was just destroyed, or is dormant far away in a large map."""
        box = None if actor.is_dormant else actor.bounding_box
        if box is None or not box.extent.length():
            return None
        twin = self._unturned_prop(actor) if box.rotation != carla.Rotation() else None
        return twin or ActorBody.of_box(box, on_wheels=isinstance(actor, carla.Vehicle))

    def _unturned_prop(self, actor: Any) -> ActorBody | None:
        """CARLA's server gets the sides of a prop wrong if it is spawned turned, so an unturned twin is measured."""
        shape = {name: value for name, value in actor.attributes.items() if name in ("mesh_path", "scale")}
        key = (actor.type_id, *shape.values())
        if key not in self._props:
            blueprint = self._world.get_blueprint_library().find(actor.type_id)
            for name, value in shape.items():
                blueprint.set_attribute(name, value)
            self._props[key] = measure(self._carla, blueprint, actor.get_location())
        return self._props[key]

    def _move(self, moved: list[_Tracked], step: float) -> None:
        bases = np.array([it.body.origin_from_base for it in moved])
        poses = self._scene_from_world @ poses_of(it.transform for it in moved) @ bases
        rows = zip(moved, poses, poses[:, :3, 3].tolist(), poses[:, :3, 0].tolist())
        for tracked, pose, at, ahead in rows:
            # From positions, because CARLA reports no velocity for an actor that is moved with physics off.
            x, y, z = tracked.position or at
            speed = ((at[0] - x) * ahead[0] + (at[1] - y) * ahead[1] + (at[2] - z) * ahead[2]) / step
            tracked.position, actor = at, tracked.actor
            actor.world_from_actor = pose
            actor.speed = speed if abs(speed) < _TELEPORT_SPEED else 0.0
            actor.travelled += abs(actor.speed) * step
            if self._road and actor.id in self._recorded:
                tracked.drawn = as_recorded(actor, self._road)


def _velocity(seen: Any, transform: Any, earlier: Any, step: float) -> tuple[float, float, float]:
    """CARLA's own serves only where there is no earlier position: it is zero for an actor with physics off."""
    velocity = seen.get_velocity() if earlier is None else (transform.location - earlier.location) / step
    return (velocity.x, velocity.y, velocity.z) if velocity.length() < _TELEPORT_SPEED else (0.0, 0.0, 0.0)
