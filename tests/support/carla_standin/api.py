"""The remote procedures. Every public method of Api is callable under its own name."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import wire
from .actors import Actor, Sensor, TrafficLight, Vehicle, VehicleControl, Walker
from .blueprints import LIBRARY
from .geometry import Box, Pose, Rot, Vec
from .streams import Streams
from .world import MASS, Refused, World

Wire = list[Any]
FREE_STEP = 0.05  # seconds per frame when the client has set no fixed step
# synchronous, no rendering, optional fixed step, then fields that are only stored
DEFAULT_SETTINGS: Wire = [False, False, [False], True, 0.01, 10, 0.0, True, 3000.0, 2000.0, True]
# Accepted without effect. Any other unknown call is an error, and is logged.
IGNORED = frozenset(
    [
        "apply_physics_control",
        "clear_debug_shape",
        "clear_debug_string",
        "close_vehicle_door",
        "draw_debug_shape",
        "freeze_all_traffic_lights",
        "freeze_traffic_light",
        "open_vehicle_door",
        "reset_all_traffic_lights",
        "reset_traffic_light_group",
        "set_actor_autopilot",
        "set_actor_enable_gravity",
        "set_traffic_light_green_time",
        "set_traffic_light_red_time",
        "set_traffic_light_yellow_time",
        "update_day_night_cycle",
        "update_lights_state",
    ]
)
# Batch command index -> the procedure that takes the same arguments. Index 0 spawns.
COMMANDS = {
    1: "destroy_actor",
    2: "apply_control_to_vehicle",
    4: "apply_control_to_walker",
    5: "apply_physics_control",
    6: "set_actor_transform",
    8: "set_actor_target_velocity",
    9: "set_actor_target_angular_velocity",
    14: "set_actor_simulate_physics",
    15: "set_actor_enable_gravity",
    16: "set_actor_autopilot",
    18: "set_vehicle_light_state",
    19: "set_actor_location",
    21: "set_traffic_light_state",
}


def lookup(api: Api, name: str) -> Callable[..., Any]:
    if name in IGNORED:
        return lambda *_: None
    if name.startswith("_") or name not in vars(Api):
        raise Refused(f"the stand-in does not implement {name}")
    procedure: Callable[..., Any] = getattr(api, name)
    return procedure


class Api:
    def __init__(self, maps: Path, town: str, streams: Streams) -> None:
        self._maps, self._streams = maps, streams
        self._ids, self._episodes = itertools.count(1), itertools.count(1)
        self._frame = 0
        self._fresh = True  # no snapshot of this map has been sent yet
        self._uploaded: str | None = None
        self._managers: dict[int, str] = {}
        self._weather: Wire = [0.0] * 14
        self._settings = DEFAULT_SETTINGS
        self.load_new_episode(town, True, 0)

    # Time

    def tick_cue(self) -> int:
        fixed = self._settings[2]
        dt = fixed[1] if fixed[0] and fixed[1] > 0 else FREE_STEP
        self._frame += 1
        self._world.step(dt)
        self._streams.send(wire.EPISODE_STREAM, self._world.snapshot(self._frame, dt, self._fresh))
        self._fresh = False
        for actor in self._world.actors.values():
            if isinstance(actor, Sensor) and self._streams.wanted(actor.stream):
                for message in self._world.measure(actor, self._frame):
                    self._streams.send(actor.stream, message)
        return self._frame

    def get_episode_settings(self) -> Wire:
        return self._settings

    def set_episode_settings(self, settings: Wire) -> int:
        self._settings = settings
        return self.tick_cue()  # the client waits to see this frame

    # Episode and map

    def version(self) -> str:
        return wire.VERSION

    def get_episode_info(self) -> Wire:
        return [self._world.episode, [wire.token(wire.EPISODE_STREAM, self._streams.port)]]

    def get_sensor_token(self, stream: int) -> Wire:
        self._streams.expect(stream)
        return [wire.token(stream, self._streams.port)]

    def get_available_maps(self) -> list[str]:
        return [f"/Game/Carla/Maps/{path.stem}" for path in sorted(self._maps.glob("*.xodr"))]

    def copy_opendrive_to_file(self, xodr: str, _mesh_parameters: Wire) -> None:
        self._uploaded = xodr

    def load_new_episode(self, name: str, reset_settings: bool, _layers: int) -> None:
        name = name.rpartition("/")[2] or self._world.name
        path = self._maps / f"{name}.xodr"
        if name == "OpenDriveMap" and self._uploaded is not None:
            xodr = self._uploaded
        elif path.is_file():
            xodr = path.read_text(encoding="utf-8")
        else:
            raise Refused(f"map not found: {name}")
        self._world: World = World(next(self._episodes), name, xodr, self._ids, self._streams.port)
        self._fresh = True
        if reset_settings:
            self._settings = DEFAULT_SETTINGS

    def get_map_info(self) -> Wire:
        return [f"Carla/Maps/{self._world.name}", self._world.spawn_points()]

    def get_map_data(self) -> str:
        return self._world.xodr

    def get_required_files(self, _folder: str) -> Wire:
        return []

    def query_lights_state(self, _client: str) -> Wire:
        return []

    def get_weather_parameters(self) -> Wire:
        return self._weather

    def set_weather_parameters(self, weather: Wire) -> None:
        self._weather = weather

    # The traffic manager runs inside a client; the server only keeps its address.

    def is_traffic_manager_running(self, port: int) -> bool:
        return port in self._managers

    def get_traffic_manager_running(self, port: int) -> Wire:
        return [self._managers.get(port, ""), port]

    def add_traffic_manager_running(self, address: Wire) -> bool:
        self._managers[address[1]] = wire.HOST
        return True

    def destroy_traffic_manager(self, port: int) -> bool:
        return self._managers.pop(port, None) is not None

    # Actors

    def get_actor_definitions(self) -> Wire:
        return [kind.definition(uid) for uid, kind in enumerate(LIBRARY.values(), 1)]

    def get_spectator(self) -> Wire:
        return self._world.describe(self._world.spectator)

    def get_actors_by_id(self, ids: list[int]) -> Wire:
        return [self._world.describe(self._world.actors[i]) for i in ids if i in self._world.actors]

    def get_actor_bounding_box(self, actor: int) -> Any:
        found = self._world.actors.get(actor)
        return found.reported_box if found and not found.dormant else [*Box(), Rot(), actor]

    def spawn_actor(self, description: Wire, pose: Wire) -> Wire:
        return self.spawn_actor_with_parent(description, pose, None)

    def spawn_actor_with_parent(self, kind: Wire, pose: Wire, parent: int | None, *_: Any) -> Wire:
        return self._world.describe(self._world.spawn(kind, Pose.parse(pose), parent))

    def destroy_actor(self, actor: int) -> bool:
        del self._world.actors[self._world.get(actor, Actor).id]
        return True

    def set_actor_transform(self, actor: int, pose: Wire) -> None:
        self._world.get(actor, Actor).pose = Pose.parse(pose)

    def set_actor_location(self, actor: int, location: Wire) -> None:
        target = self._world.get(actor, Actor)
        target.pose = target.pose._replace(location=Vec(*location))

    def set_actor_target_velocity(self, actor: int, velocity: Wire) -> None:
        self._world.get(actor, Actor).velocity = Vec(*velocity)

    def set_actor_target_angular_velocity(self, actor: int, velocity: Wire) -> None:
        self._world.get(actor, Actor).angular_velocity = Vec(*velocity)

    def set_actor_simulate_physics(self, actor: int, enabled: bool) -> None:
        target = self._world.get(actor, Actor)
        target.physics = enabled
        if not enabled:
            target.velocity = target.angular_velocity = target.acceleration = Vec()

    def enable_actor_constant_velocity(self, actor: int, velocity: Wire) -> None:
        self._world.get(actor, Vehicle).constant_velocity = Vec(*velocity)

    def disable_actor_constant_velocity(self, actor: int) -> None:
        self._world.get(actor, Vehicle).constant_velocity = None

    def apply_control_to_vehicle(self, actor: int, control: Wire) -> None:
        # The traffic manager divides by its target speed, so a vehicle that is told to stop gets NaN.
        self._world.get(actor, Vehicle).control = VehicleControl(*(0.0 if math.isnan(it) else it for it in control))

    def apply_control_to_walker(self, actor: int, control: Wire) -> None:
        walker = self._world.get(actor, Walker)
        walker.direction, walker.speed = Vec(*control[0]), control[1]

    def get_physics_control(self, actor: int) -> Wire:
        """Placeholder numbers, except the wheel positions (world frame, centimetres)."""
        car = self._world.get(actor, Vehicle)
        x, y = car.wheelbase / 2, 0.8 * car.blueprint.box.extent.y
        hubs = [Vec(x, -y, 0.35), Vec(x, y, 0.35), Vec(-x, -y, 0.35), Vec(-x, y, 0.35)]
        wheels = [
            [3.5, 0.25, 45.0 * (hub.x > 0), 35.0, 1e3, 2e3, 3.0, 20.0, 1e3, at.times(100.0)]
            for hub, at in zip(hubs, map(car.world_pose.apply, hubs), strict=True)
        ]
        engine = [[[0.0, 400.0]], 5000.0, 1.0, 0.15, 2.0, 0.35, True, 0.5, 10.0, 4.0, []]
        return [*engine, MASS, 0.3, Vec(), [[0.0, 1.0]], wheels, False]

    def get_vehicle_light_state(self, actor: int) -> Wire:
        return [self._world.get(actor, Vehicle).lights]

    def get_vehicle_light_states(self) -> Wire:
        return [[a.id, a.lights] for a in self._world.actors.values() if isinstance(a, Vehicle)]

    def set_vehicle_light_state(self, actor: int, state: Wire | int) -> None:
        self._world.get(actor, Vehicle).lights = state if isinstance(state, int) else state[0]

    def set_traffic_light_state(self, actor: int, colour: int) -> None:
        self._world.get(actor, TrafficLight).colour = colour

    def get_group_traffic_lights(self, actor: int) -> list[int]:
        junction = self._world.get(actor, TrafficLight).junction
        lights = (a for a in self._world.actors.values() if isinstance(a, TrafficLight))
        return [light.id for light in lights if light.junction == junction]

    # Batches

    def apply_batch(self, commands: Wire, tick: bool) -> Wire:
        results: Wire = []
        for command in commands:
            try:
                results.append([[1, self._run(command)]])
            except Refused as error:
                results.append([[0, [str(error)]]])
        if tick:
            self.tick_cue()
        return results

    def _run(self, command: Wire, spawned: int | None = None) -> int:
        index, arguments = command[0]
        if index == 0:
            description, pose, parent, *_, follow_ups = arguments
            actor = self._world.spawn(description, Pose.parse(pose), parent[-1] or None).id
            for follow_up in follow_ups:
                self._run(follow_up, actor)
            return actor
        procedure = lookup(self, COMMANDS.get(index, f"batch command {index}"))
        actor = spawned or arguments[0]
        procedure(actor, *arguments[1:])
        return actor
