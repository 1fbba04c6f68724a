"""The Leaderboard's own evaluator, with the agent wrapped so that its sensors are the scene's."""

from contextlib import suppress
from typing import Any
from unittest.mock import patch

import carla
from leaderboard import leaderboard_evaluator as stock
from leaderboard.autoagents.ros_base_agent import ROSBaseAgent
from leaderboard.scenarios.scenario_manager import ScenarioManager
from leaderboard.utils.statistics_manager import FAILURE_MESSAGES

from reindrive_bridge.errors import BridgeError, LeftScene, Refused
from reindrive_bridge.outcome import LaunchOutcome
from reindrive_bridge.plugin.agents import Abort, AgentWorld, Launch

LEFT_SCENE = "Left the recorded scene"


def main(run: Launch) -> None:
    """Runs on `sys.argv`."""
    with patch.multiple(
        stock,
        ScenarioManager=lambda *arguments: _RouteManager(run, *arguments),
        LeaderboardEvaluator=lambda *arguments: _Evaluator(run, *arguments),
    ):
        stock.main()


class _Evaluator(stock.LeaderboardEvaluator):
    def __init__(self, run: Launch, *arguments: Any) -> None:
        self._run = run
        super().__init__(*arguments)

    def _load_and_wait_for_world(self, args: Any, town: str) -> None:
        self.world = self.client.get_world()
        self._run.prepare_town(self.client, town, reset_settings=False)
        super()._load_and_wait_for_world(args, town)

    def _load_and_run_scenario(self, args: Any, config: Any) -> bool:
        """True stops the evaluation, with no global score."""
        self.manager.ended_by = None
        with suppress(Abort):
            crashed = super()._load_and_run_scenario(args, config)
            return crashed or self.manager.broke
        self._register_statistics(config.index, *FAILURE_MESSAGES["Simulation"])
        self._cleanup()
        return True

    def _register_statistics(self, route_index: int, entry_status: str, crash_message: str = "") -> None:
        if self.manager.broke:
            entry_status, crash_message = FAILURE_MESSAGES["Simulation"]
        super()._register_statistics(route_index, entry_status, LEFT_SCENE if self.manager.left else crash_message)
        record = self.statistics_manager._results.checkpoint.records[route_index]
        if crash_message:
            self._run.outcomes.append(LaunchOutcome.ERROR)
        elif not self.manager.left:
            self._run.outcomes.append(
                LaunchOutcome.FAILED if record.status.startswith("Failed") else LaunchOutcome.PASSED
            )

    def _cleanup(self) -> None:
        self.manager.close_world()
        super()._cleanup()


class _RouteManager(ScenarioManager):
    _agent_wrapper: Any

    def __init__(self, run: Launch, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._run = run
        self._world: AgentWorld | None = None
        self.ended_by: BridgeError | None = None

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
                super().load_scenario(scenario, agent, *numbers)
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

    def close_world(self) -> None:
        world, self._world = self._world, None
        if world:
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
