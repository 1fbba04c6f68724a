"""ScenarioRunner's own `main`, with an agent on the scene's sensors in every mode."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import Any
from unittest.mock import patch

import carla
import scenario_runner as stock
from agents.navigation.local_planner import RoadOption
from srunner.scenariomanager.actorcontrols.actor_control import ActorControl
from srunner.scenariomanager.actorcontrols.external_control import ExternalControl
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider
from srunner.scenariomanager.scenario_manager import ScenarioManager
from srunner.scenariomanager.scenarioatomics import atomic_behaviors
from srunner.scenariomanager.scenarioatomics.atomic_criteria import CollisionTest, Criterion

from reindrive_bridge.errors import BridgeError, LeftScene
from reindrive_bridge.outcome import LaunchOutcome
from reindrive_bridge.plugin.agents import Abort, AgentWorld, Launch
from reindrive_bridge.plugin.placement import road_parameters


def main(run: Launch, agent: str | None) -> None:
    """Runs on `sys.argv`, which holds no --agent: the stock `main` refuses one beside a scenario."""
    runners = []

    def new_runner(arguments: Any) -> _Runner:
        arguments.agent = agent
        arguments.sync = True
        runners.append(_Runner(arguments, run))
        return runners[-1]

    def new_control(actor: Any, *arguments: Any, **named: Any) -> Any:
        """Whatever controller a file gives the ego would overrule the agent."""
        if actor.id != runners[-1].ego_vehicles[0].id:
            return ActorControl(actor, *arguments, **named)
        control = ActorControl(actor, ExternalControl.__module__, {}, None)
        control.control_instance = _AgentControl(actor)
        return control

    with ExitStack() as stack:
        stack.enter_context(patch.object(stock, "ScenarioRunner", new_runner))
        stack.enter_context(patch.object(atomic_behaviors, "ActorControl", new_control))
        stack.enter_context(patch.object(carla, "OpendriveGenerationParameters", road_parameters))
        stack.enter_context(suppress(Abort))
        if stock.main():
            run.outcomes.append(LaunchOutcome.ERROR)


class _AgentControl(ExternalControl):
    """Gives the ego the file's initial speed, and leaves the rest to the agent."""

    def set_init_speed(self) -> None:
        self._actor.set_target_velocity(self._actor.get_transform().get_forward_vector() * float(self._target_speed))


class _Runner(stock.ScenarioRunner):
    def __init__(self, arguments: Any, run: Launch) -> None:
        super().__init__(arguments)
        self._run = run
        self.manager = _Manager(run, arguments.debug, arguments.sync, arguments.timeout)

    def run(self) -> bool:
        succeeded = False
        try:
            succeeded = super().run()
        finally:
            if not succeeded:
                self._run.outcomes.append(LaunchOutcome.ERROR)
        return succeeded

    def _signal_handler(self, *signal: Any) -> None:
        """The stock handler destroys the ego under the tick that it interrupts. It is left the watchdog's signal."""
        if not (self.manager and self.manager.timed_out):
            raise KeyboardInterrupt
        super()._signal_handler(*signal)

    def _load_and_wait_for_world(self, town: str, ego_vehicles: Any = None) -> bool:
        self._run.prepare_town(self.client, town, reset_settings=True)
        return super()._load_and_wait_for_world(town, ego_vehicles)

    def _load_and_run_scenario(self, config: Any) -> bool:
        self.finished = False
        if not super()._load_and_run_scenario(config):
            self._run.outcomes.append(LaunchOutcome.ERROR)
            return False
        return True


class _Manager(ScenarioManager):
    _running: bool

    def __init__(self, run: Launch, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._run = run
        self._world: AgentWorld | None = None
        self._left_scene = False
        self._unseen: dict[str, float] = {}

    @property
    def timed_out(self) -> bool:
        return self._watchdog is not None and not self._watchdog.get_status()

    def load_scenario(self, scenario: Any, agent: Any = None) -> None:
        self.scenario = scenario
        self._left_scene = False
        try:
            with self._run.aborting():
                self._world = world = AgentWorld(self._run, scenario, agent.sensors())
                if world.lane:
                    _plan_along(world.lane, agent)
                with world.spawning():
                    super().load_scenario(scenario, agent)
        except BaseException:
            self.cleanup()
            raise

    def run_scenario(self) -> None:
        try:
            super().run_scenario()
        except BaseException:
            self.cleanup()  # Or the watchdog's thread keeps the process alive.
            raise

    def _tick_scenario(self, timestamp: Any) -> None:
        if self._world and self._running and self._timestamp_last_run < timestamp.elapsed_seconds:
            try:
                self._world.feed(self._watchdog)
            except BridgeError as error:
                self._run.report(error)
                if not isinstance(error, LeftScene):
                    raise Abort from None
                self._running, self._left_scene = False, True
        super()._tick_scenario(timestamp)

    def cleanup(self) -> None:
        try:
            super().cleanup()
        finally:
            world, self._world = self._world, None
            if world:
                self._unseen = world.note_unseen()
                world.close()

    def analyze_scenario(self, *outputs: Any) -> bool:
        criteria = self.scenario.get_criteria()
        added = []
        for name, share in self._unseen.items():
            allowed = Criterion(f"UnseenCamera {name}", self.ego_vehicles[0], optional=True)
            allowed.test_status, allowed.actual_value, allowed.units = "SUCCESS", round(100 * share), "% recorded"
            added.append(allowed)
        if self._left_scene:
            # A run that was cut short must not read as a success in the table, the JSON or the JUnit file.
            cut_short = Criterion("StayedInRecordedScene", self.ego_vehicles[0])
            cut_short.test_status, cut_short.actual_value = "FAILURE", 1
            added.append(cut_short)
        self.scenario.get_criteria = lambda: [*criteria, *added]
        flagged = bool(super().analyze_scenario(*outputs) and self.scenario.get_criteria())
        # Criteria that needed the rest of such a run fail too. Only a collision is surely the agent's.
        collided = any(isinstance(test, CollisionTest) and test.test_status == "FAILURE" for test in criteria)
        self._run.outcomes.append(
            LaunchOutcome.FAILED if (collided if self._left_scene else flagged) else LaunchOutcome.PASSED
        )
        return flagged


def _plan_along(lane: list[Any], agent: Any) -> None:
    """Only route mode gives an agent a plan, and most agents need one."""
    town = CarlaDataProvider.get_map()  # By now it converts positions as the agent's GNSS does.
    places = (town.transform_to_geolocation(waypoint.transform.location) for waypoint in lane)
    gps = [({"lat": at.latitude, "lon": at.longitude, "z": at.altitude}, RoadOption.LANEFOLLOW) for at in places]
    agent.set_global_plan(gps, [(waypoint.transform, RoadOption.LANEFOLLOW) for waypoint in lane])
