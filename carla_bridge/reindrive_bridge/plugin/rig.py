"""The served sensors of one CARLA actor, which share a connection and one request a tick."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import carla
import numpy as np

from reindrive_bridge.axes import pose_of
from reindrive_bridge.client import Actor, Client
from reindrive_bridge.errors import LeftScene
from reindrive_bridge.plugin.actors import ActorBody, destroy, kind_of
from reindrive_bridge.plugin.placement import Placement
from reindrive_bridge.plugin.sensors import Sensor, ServedSensor, Tick
from reindrive_bridge.wire import Fields

_UNDERFOOT = ("road", "sidewalk", "ground", "terrain")
_ON_BOARD = 1.0
"""A sensor further than this outside its parent's footprint sees its parent, as a chase camera does."""
_MAST = 3.0
"""So does one that is further than this above its roof, as a view from the air does."""


def sees_parent(body: ActorBody, transform: Any) -> bool:
    offset = np.linalg.solve(body.origin_from_base, pose_of(transform))[:3, 3]
    return bool(
        (np.abs(offset[:2]) > np.array(body.size[:2]) / 2 + _ON_BOARD).any() or offset[2] > body.size[2] + _MAST
    )


class AttachedSensors:
    def __init__(
        self, carla_client: Any, parent: Any, server: Client, placement: Placement, *, draws_parent: bool, seed: int
    ) -> None:
        self.parent_id = parent.id
        self.sensors: list[ServedSensor] = []
        self._server = server
        self._placement = placement
        self._draws_parent = draws_parent
        self._seed = seed
        self._carla = carla_client
        self._body = ActorBody.of(parent)
        self._hit_scenery: str | None = None
        self._bumper: Any = None
        if placement.has_scenery:
            world = carla_client.get_world()
            blueprint = world.get_blueprint_library().find("sensor.other.collision")
            self._bumper = world.spawn_actor(blueprint, carla.Transform(), parent)
            self._bumper.listen(self._note_collision)

    def set_sensors(self, sensors: list[ServedSensor]) -> None:
        """If the server refuses them, the rig stays as it was."""
        base_from_origin = np.linalg.inv(self._body.origin_from_base)
        requests = [sensor.request(base_from_origin @ sensor.mount) for sensor in sensors]
        self._server.open_sensors(requests, scene=self._placement.scene, ego_size=self._body.size, seed=self._seed)
        self.sensors = sensors

    def capture(
        self,
        snapshot: Any,
        time: float,
        actors: Mapping[int, Actor],
        velocities: Mapping[int, Sequence[float]],
        weather: Fields,
    ) -> list[tuple[Sensor, Any]]:
        """Each sensor that is due, with its measurement."""
        alive = [sensor for sensor in self.sensors if not sensor.is_gone(snapshot)]
        if len(alive) < len(self.sensors):
            self.set_sensors(alive)
        due = [sensor for sensor in alive if sensor.is_due(snapshot)]
        if not due or self.parent_id not in actors:
            return []
        if self._hit_scenery:
            scenery = self._hit_scenery
            self._hit_scenery = None
            raise LeftScene(f"the ego hit CARLA's {scenery}, which is not in the picture")
        ego = actors[self.parent_id]
        self._placement.check_on_route(ego.world_from_actor)
        drawn = [id for id in actors if id != self.parent_id or self._draws_parent]
        aimed = {sensor.name: sensor.aim(snapshot.timestamp.delta_seconds) for sensor in due}
        reply = self._server.render(
            time,
            ego.world_from_actor,
            [actors[id] for id in drawn],
            ego_speed=ego.speed,
            **weather,
            sensors=list(aimed),
            rays={name: rays for name, rays in aimed.items() if rays is not None},
        )
        if reply["outside"]:
            raise LeftScene(reply["outside"])
        tick = Tick(snapshot, self.parent_id, drawn, velocities)
        return [(sensor, sensor.measure(reply["sensors"][sensor.name], tick)) for sensor in due]

    def close(self) -> None:
        self._server.close()
        actors = [sensor.actor for sensor in self.sensors]
        if self._bumper:
            self._bumper.stop()
            actors.append(self._bumper)
        destroy(self._carla, actors)

    def _note_collision(self, event: Any) -> None:
        other = event.other_actor
        if not kind_of(other.type_id, {}) and not any(word in other.type_id for word in _UNDERFOOT):
            self._hit_scenery = other.type_id
