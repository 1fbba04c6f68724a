"""CARLA's actors, tick by tick, as the actors of a world state."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reindrive_bridge.axes import poses_of
from reindrive_bridge.client import Actor
from reindrive_bridge.plugin.actors import Body, kind_of
from reindrive_bridge.plugin.parked import as_recorded
from reindrive_bridge.plugin.placement import Placement

_TELEPORT_SPEED = 100.0


@dataclass
class _Tracked:
    name: str
    kind: str
    body: Body
    position: list[float] | None = None
    travelled: float = 0.0
    transform: Any = None
    drawn: Actor | None = None


class Tracker:
    """Follows a world's snapshots. An actor whose role name is a recorded id stands for that recorded actor."""

    def __init__(self, world: Any, placement: Placement) -> None:
        self._world, self._scene_from_world, self._road = world, placement.scene_from_world, placement.road
        self._recorded = set(self._road["actors"] if self._road else ())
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
        moved = []
        for id, tracked in self._tracked.items():
            if tracked is None:
                continue
            transform = present[id].get_transform()
            if tracked.drawn is None or transform != tracked.transform:
                tracked.transform = transform
                moved.append(tracked)
            elif tracked.drawn.speed:
                tracked.drawn = replace(tracked.drawn, speed=0.0)
        if moved:
            self._move(moved, step)
        return {id: it.drawn for id, it in self._tracked.items() if it and it.drawn}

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

    def _move(self, moved: list[_Tracked], step: float) -> None:
        bases = np.array([it.body.origin_from_base for it in moved])
        poses = self._scene_from_world @ poses_of(it.transform for it in moved) @ bases
        rows = zip(moved, poses, poses[:, :3, 3].tolist(), poses[:, :3, 0].tolist(), strict=True)
        for tracked, pose, at, ahead in rows:
            # From positions, because CARLA reports no velocity for an actor that is moved with physics off.
            x, y, z = tracked.position or at
            speed = ((at[0] - x) * ahead[0] + (at[1] - y) * ahead[1] + (at[2] - z) * ahead[2]) / step
            speed = speed if abs(speed) < _TELEPORT_SPEED else 0.0
            tracked.position = at
            tracked.travelled += abs(speed) * step
            actor = Actor(
                id=tracked.name,
                kind=tracked.kind,
                world_from_actor=pose,
                size=tracked.body.size,
                speed=speed,
                travelled=tracked.travelled,
            )
            tracked.drawn = as_recorded(actor, self._road) if self._road and actor.id in self._recorded else actor
