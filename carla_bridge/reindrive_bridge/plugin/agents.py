"""What ScenarioRunner and the Leaderboard have in common: one agent, in one scenario, on the scene's sensors."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import py_trees
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider
from srunner.scenariomanager.scenarioatomics.atomic_criteria import RunningRedLightTest, RunningStopTest

from reindrive_bridge.client import Client
from reindrive_bridge.connection import log
from reindrive_bridge.errors import BridgeError, LeftScene, Refused
from reindrive_bridge.outcome import LaunchOutcome
from reindrive_bridge.plugin import placement as placing
from reindrive_bridge.plugin.gnss import agreeing_with_gnss
from reindrive_bridge.plugin.parked import park
from reindrive_bridge.plugin.rig import AttachedSensors
from reindrive_bridge.plugin.sensing import IMU, SERVED, SensingWorld, check_servable
from reindrive_bridge.plugin.sensors import CAMERA_OUTPUTS, ServedSensor
from reindrive_bridge.routes import SCENE_TOWN

_READ_BY_THE_LEADERBOARD = ("sensor.speedometer", "sensor.opendrive_map")
_REMEDY = " To use them all the same, allow these as unseen: "
"""In the server's refusal, before the cameras' names."""
_SENSOR_WAIT = 10.0
_SUBSCRIBING = 0.1
"""Seconds for a listener to connect. `listen` returns before it has, and CARLA skips a sensor that nobody hears."""


class Abort(BaseException):
    """Ends the run past the runners' own handlers, which would print a traceback and score the agent."""


@dataclass
class Launch:
    """The launcher's options, and how its scenarios have gone."""

    connect: Callable[[], Client]
    scene: str | None
    seed: int
    allow_unseen: Collection[str] = ()
    outcomes: list[LaunchOutcome] = field(default_factory=list)

    def report(self, error: BridgeError) -> None:
        if isinstance(error, LeftScene):
            log.warning("The run ends here: %s. This is the scene's limit, and no failure of the agent.", error)
        else:
            log.error("error: %s", error)
        self.outcomes.append(LaunchOutcome.LEFT_SCENE if isinstance(error, LeftScene) else LaunchOutcome.ERROR)

    @contextmanager
    def aborting(self) -> Iterator[None]:
        try:
            yield
        except BridgeError as error:
            self.report(error)
            raise Abort from None

    def prepare_town(self, carla_client: Any, town: str, *, reset_settings: bool) -> None:
        if town == SCENE_TOWN:
            with self.aborting(), self.connect() as server:
                placing.load_road(carla_client, server.road(self.scene), reset_settings=reset_settings)


class AgentWorld(SensingWorld):
    """The runners' own code spawns the agent's sensors in this world. `feed` then goes before each of its steps."""

    def __init__(self, run: Launch, scenario: Any, sensors: list[dict[str, Any]]) -> None:
        _check_sensors(sensors, run.allow_unseen)
        client = CarlaDataProvider.get_client()
        world = CarlaDataProvider.get_world()
        planned = [transform.location for transform, _ in getattr(scenario, "route", None) or ()]
        self.lane = [] if planned else placing.lane_ahead(world.get_map(), scenario.ego_vehicles[0].get_location())
        route = planned or [waypoint.transform.location for waypoint in self.lane]
        with run.connect() as server:
            own_road = placing.recognise_road(world, server, run.scene)
            placement = own_road or placing.fit_town(world, server, run.scene, route, whole=bool(planned))
        placement.check_plan(planned)
        super().__init__(client, placement, run.connect, run.seed, run.allow_unseen)
        agreeing_with_gnss(CarlaDataProvider.get_map(), self._reference)
        self._names = iter([str(sensor["id"]) for sensor in sensors if sensor["type"] in SERVED])
        self._imus: list[tuple[queue.Queue[Any], Callable[[Any], object]]] = []
        if placement.road and not _is_our_export(scenario.config):
            self._parked = park(client, placement.road)
        placing.turn_lights_green(world)
        _drop_signal_criteria(scenario)

    @contextmanager
    def spawning(self) -> Iterator[None]:
        """The sensors are opened together at the end, so that one refusal names every camera that it concerns."""
        CarlaDataProvider._world = self
        try:
            yield
        finally:
            CarlaDataProvider._world = self.carla_world
        refusals = []
        for rig in self._rigs.values():
            try:
                rig.set_sensors(rig.sensors)
            except Refused as error:
                refusals.append(str(error))
        if refusals:
            reasons, _, cameras = zip(*(refusal.partition(_REMEDY) for refusal in refusals))
            names = ",".join([*self._allow_unseen, *filter(None, cameras)])
            remedy = f"\nTo use them all the same: --allow-unseen {names}" if any(cameras) else ""
            raise Refused("\n".join(reasons) + remedy)

    def spawn_actor(self, blueprint: Any, *placing: Any, **named: Any) -> Any:
        actor = super().spawn_actor(blueprint, *placing, **named)
        if blueprint.id == IMU:
            # ScenarioRunner takes readings in order of arrival, so each extra tick would leave these a frame behind.
            readings: queue.Queue[Any] = queue.Queue()
            actor.listen(readings.put)
            time.sleep(_SUBSCRIBING)
            actor.listen = lambda callback: self._imus.append((readings, callback))
        return actor

    def feed(self, watchdog: Any) -> None:
        """Give the agent this tick's readings. The watchdog is for the agent: it does not time our generator."""
        watchdog.pause()
        try:
            self.deliver()
        finally:
            watchdog.update()
            watchdog.resume()
        for readings, callback in self._imus:
            frame = self.carla_world.get_snapshot().frame
            try:
                reading = readings.get(timeout=_SENSOR_WAIT)
                while reading.frame < frame:
                    reading = readings.get(timeout=_SENSOR_WAIT)
            except queue.Empty:
                raise BridgeError(f"CARLA's {IMU} sent nothing for {_SENSOR_WAIT:g} s") from None
            callback(reading)

    def note_unseen(self) -> dict[str, float]:
        """`unseen`, which is also logged."""
        for name, share in self.unseen.items():
            log.warning(
                "The camera %r was allowed to face what was never seen. At worst %.0f%% of its view was recorded, "
                "and the rest is made up.",
                name,
                100 * share,
            )
        return self.unseen

    def _name(self, actor: Any) -> str:
        return next(self._names)

    def _attach(self, rig: AttachedSensors, sensor: ServedSensor) -> None:
        rig.sensors.append(sensor)


def _check_sensors(sensors: list[dict[str, Any]], allow_unseen: Collection[str]) -> None:
    for sensor in sensors:
        if sensor["type"] not in _READ_BY_THE_LEADERBOARD:
            try:
                check_servable(sensor["type"])
            except Refused as error:
                raise Refused(f"the agent's sensor {sensor['id']!r}: {error}") from None
    cameras = [str(sensor["id"]) for sensor in sensors if sensor["type"] in CAMERA_OUTPUTS]
    for name in allow_unseen:
        if name not in cameras:
            raise Refused(f"--allow-unseen: the agent has no camera {name!r}. It has: {', '.join(cameras) or 'none'}")


def _is_our_export(config: Any) -> bool:
    """An export has the parked cars already, less any that were in the scenario's way."""
    tree = getattr(config, "xml_tree", None)
    return tree is not None and tree.find("FileHeader").get("author", "").startswith("ReinDriveGen")


def _drop_signal_criteria(scenario: Any) -> None:
    """They are taken out, and not passed: the picture shows none of CARLA's lights and signs."""
    for criterion in scenario.get_criteria():
        if isinstance(criterion, (RunningRedLightTest, RunningStopTest)):
            log.info("%s is not scored: the picture does not show CARLA's signals.", criterion.name)
            criterion.parent.replace_child(criterion, py_trees.behaviours.Running(criterion.name))
