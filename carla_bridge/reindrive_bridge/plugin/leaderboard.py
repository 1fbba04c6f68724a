"""A Leaderboard's own evaluator, with the agent wrapped so that its sensors are the scene's.

Forks such as Bench2Drive's and carla_garage's add arguments to these methods, which are passed on as they come.
"""

from __future__ import annotations

from contextlib import suppress
from inspect import signature
from types import ModuleType
from typing import Any
from unittest.mock import patch

import carla
from leaderboard.autoagents.ros_base_agent import ROSBaseAgent

from reindrive_bridge.connection import log
from reindrive_bridge.errors import BridgeError, LeftScene, Refused
from reindrive_bridge.outcome import LaunchOutcome
from reindrive_bridge.plugin.agents import Abort, AgentWorld, Launch
from reindrive_bridge.wire import Fields

LEFT_SCENE = "Left the recorded scene"
_OUT_OF_TIME = "TickRuntime"
"""Bench2Drive reports its time limit as it does a crash."""


def main(run: Launch, stock: ModuleType) -> None:
    """Runs the evaluator's module on `sys.argv`."""
    own = {"_run": run, "_crashed": stock.FAILURE_MESSAGES["Simulation"]}
    with patch.multiple(
        stock,
        ScenarioManager=type("RouteManager", (_RouteManager, stock.ScenarioManager), own),
        LeaderboardEvaluator=type("Evaluator", (_Evaluator, stock.LeaderboardEvaluator), own),
    ):
        stock.main()


class _Mixin:
    """Goes in front of one of the evaluator's own classes."""

    _run: Launch
    _crashed: tuple[str, str]
    """The entry's status and the route's message when the simulator is at fault."""


class _Evaluator(_Mixin):
    client: Any
    manager: _RouteManager
    statistics_manager: Any

    @property
    def _stock(self) -> Any:
        return super()

    def _load_and_wait_for_world(self, args: Any, town: str) -> None:
        self.world = self.client.get_world()
        self._run.prepare_town(self.client, town, reset_settings=False)
        self._stock._load_and_wait_for_world(args, town)

    def _load_and_run_scenario(self, args: Any, config: Any) -> bool:
        """True stops the evaluation, with no global score."""
        self.manager.ended_by = None
        self.manager.caveats = {}
        with suppress(Abort):
            return bool(self._stock._load_and_run_scenario(args, config) or self.manager.broke)
        # carla_garage's takes a timestamp for the record first.
        extra = len(signature(self._stock._register_statistics).parameters) - 3
        self._register_statistics(*[""] * extra, config.index, *self._crashed)
        self._cleanup()
        return True

    def _register_statistics(self, *arguments: Any) -> Any:
        call = signature(self._stock._register_statistics).bind(*arguments)
        given = call.arguments
        if self.manager.broke:
            given["entry_status"], given["crash_message"] = self._crashed
        crashed = given.get("crash_message", "") not in ("", _OUT_OF_TIME)
        if self.manager.left:
            given["crash_message"] = LEFT_SCENE
        result = self._stock._register_statistics(*call.args)
        record = self.statistics_manager._results.checkpoint.records[given["route_index"]]
        record.meta.update(self.manager.caveats)
        if crashed or "skipped_scenarios" in self.manager.caveats:
            self._run.outcomes.append(LaunchOutcome.ERROR)
        elif not self.manager.left:
            failed = record.status.startswith("Failed")
            self._run.outcomes.append(LaunchOutcome.FAILED if failed else LaunchOutcome.PASSED)
        return result

    def _cleanup(self, *results: Any) -> None:
        self.manager.close_world()
        self._stock._cleanup(*results)


class _RouteManager(_Mixin):
    _agent_wrapper: Any
    _agent_watchdog: Any
    _world: AgentWorld | None = None
    ended_by: BridgeError | None = None
    caveats: Fields
    """What the record of the route must say besides its score."""
    scenario: Any

    @property
    def _stock(self) -> Any:
        return super()

    @property
    def left(self) -> bool:
        return isinstance(self.ended_by, LeftScene)

    @property
    def broke(self) -> bool:
        return self.ended_by is not None and not self.left

    def load_scenario(self, scenario: Any, agent: Any, *numbers: int) -> None:
        with self._run.aborting():
            if isinstance(agent, ROSBaseAgent):
                raise Refused("a ROS agent gets its sensors from CARLA's ROS bridge, so it cannot see the scene")
            self._world = world = AgentWorld(self._run, scenario, agent.sensors())
            with world.spawning():
                self._stock.load_scenario(scenario, agent, *numbers)
        self._agent_wrapper = _FedAgent(self._agent_wrapper, self)

    def feed(self) -> bool:
        """Whether the agent has this tick's readings. If not, the route ends."""
        assert self._world
        try:
            self._world.feed(self._agent_watchdog)
        except BridgeError as error:
            self._run.report(error)
            self._running = False
            self.ended_by = error
        return self.ended_by is None

    def stop_scenario(self) -> None:
        self._stock.stop_scenario()
        if self._world:
            caveats = {
                "unseen_cameras": {name: round(share, 3) for name, share in self._world.note_unseen().items()},
                "night_not_drawn": self._world.was_night,
                "skipped_scenarios": self._skipped_scenarios(),
            }
            self.caveats = {name: caveat for name, caveat in caveats.items() if caveat}

    def _skipped_scenarios(self) -> list[str]:
        """The Leaderboard scores a route without those that it could not set up, as on a road with no junction."""
        route = self.scenario
        kept = [*(each.config for each in route.list_scenarios), *route.missing_scenario_configurations]
        skipped = [config.name for config in route.config.scenario_configs if config not in kept]
        if skipped:
            log.error("error: the route was scored without %s, which could not be set up on it.", ", ".join(skipped))
        return skipped

    def close_world(self) -> None:
        world, self._world = self._world, None
        if world:
            # A route that never started has not stopped its sensors.
            if self._agent_wrapper and not isinstance(self._agent_wrapper, _FedAgent):
                self._agent_wrapper.cleanup()
                self._agent_wrapper = None
            world.close()
            world.tick()  # Or the Leaderboard finds our sensors in its snapshot, and destroys them again.


class _FedAgent:
    """Wraps the Leaderboard's wrapper."""

    def __init__(self, wrapper: Any, manager: _RouteManager) -> None:
        self._wrapper = wrapper
        self._manager = manager
        self.cleanup = wrapper.cleanup

    def __call__(self) -> Any:
        return self._wrapper() if self._manager.feed() else carla.VehicleControl(brake=1.0)
