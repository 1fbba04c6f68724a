"""What ScenarioRunner and the Leaderboard have in common: one agent, in one scenario, on the scene's sensors."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable, Iterator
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
from reindrive_bridge.plugin.parked import park
from reindrive_bridge.plugin.sensing import SensingWorld
from reindrive_bridge.plugin.sensors import OF_MOTION, SERVED, check_servable

_READ_BY_THE_LEADERBOARD = ("sensor.speedometer", "sensor.opendrive_map")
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
        if town == placing.SCENE_TOWN:
            with self.aborting(), self.connect() as server:
                placing.load_road(carla_client, server.road(self.scene), reset_settings=reset_settings)


class AgentWorld(SensingWorld):
    """The runners' own code spawns the agent's sensors in this world. `feed` then goes before each of its steps."""

    def __init__(self, run: Launch, scenario: Any, sensors: list[dict[str, Any]]) -> None:
        for sensor in sensors:
            if sensor["type"] not in _READ_BY_THE_LEADERBOARD:
                try:
                    check_servable(sensor["type"])
                except Refused as error:
                    raise Refused(f"the agent's sensor {sensor['id']!r}: {error}") from None
        client = CarlaDataProvider.get_client()
        world = CarlaDataProvider.get_world()
        planned = [transform.location for transform, _ in getattr(scenario, "route", None) or ()]
        self.lane = [] if planned else placing.lane_ahead(world.get_map(), scenario.ego_vehicles[0].get_location())
        route = planned or [waypoint.transform.location for waypoint in self.lane]
        with run.connect() as server:
            own_road = placing.recognise_road(world, server, run.scene)
            placement = own_road or placing.fit_town(world, server, run.scene, route, whole=bool(planned))
        placement.check_plan(planned)
        super().__init__(client, placement, run.connect, run.seed)
        self._names = iter([str(sensor["id"]) for sensor in sensors if sensor["type"] in SERVED])
        self._of_motion: list[tuple[str, queue.Queue[Any], Callable[[Any], object]]] = []
        if placement.road and not _is_our_export(scenario.config):
            self._parked = park(client, placement.road)
        placing.turn_lights_green(world)
        _drop_signal_criteria(scenario)

    @contextmanager
    def spawning(self) -> Iterator[None]:
        CarlaDataProvider._world = self
        try:
            yield
        finally:
            CarlaDataProvider._world = self.carla_world

    def spawn_actor(self, blueprint: Any, *placing: Any, **named: Any) -> Any:
        actor = super().spawn_actor(blueprint, *placing, **named)
        if blueprint.id in OF_MOTION:
            # ScenarioRunner takes readings in order of arrival, so each extra tick would leave these a frame behind.
            readings: queue.Queue[Any] = queue.Queue()
            actor.listen(readings.put)
            time.sleep(_SUBSCRIBING)
            actor.listen = lambda callback: self._of_motion.append((blueprint.id, readings, callback))
        return actor

    def feed(self, watchdog: Any) -> None:
        """Give the agent this tick's readings. The watchdog is for the agent: it does not time our generator."""
        watchdog.pause()
        try:
            self.deliver()
        finally:
            watchdog.update()
            watchdog.resume()
        for name, readings, callback in self._of_motion:
            frame = self.carla_world.get_snapshot().frame
            try:
                reading = readings.get(timeout=_SENSOR_WAIT)
                while reading.frame < frame:
                    reading = readings.get(timeout=_SENSOR_WAIT)
            except queue.Empty:
                raise BridgeError(f"CARLA's {name} sent nothing for {_SENSOR_WAIT:g} s") from None
            callback(reading)

    def _name(self, actor: Any) -> str:
        return next(self._names)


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
