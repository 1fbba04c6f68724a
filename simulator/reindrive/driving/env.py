"""The Gymnasium environment."""

from functools import partial
from typing import Any, Unpack

import gymnasium
import numpy as np
from gymnasium import spaces

from reindrive.driving.actions import WAYPOINT_INTERVAL, read_action
from reindrive.driving.episode import Episode
from reindrive.driving.evaluation import PolicySource
from reindrive.driving.policy import OpenPolicy
from reindrive.driving.protocols import check_policy, open_policy
from reindrive.driving.records import Observation, Scores
from reindrive.driving.sensing import observation_space
from reindrive.driving.simulation import DEFAULT_FPS, End, fps_of
from reindrive.driving.trial import Trial
from reindrive.driving.vehicle import MAX_SPEED
from reindrive.simulator import Simulator
from reindrive.spec import ClosedLoopKeywords, RunSpec, ScenarioSource
from reindrive_scenarios.spec import FilePath
from reindrive_scenarios.staging import FitError, Staging
from reindrive_scene.geometry import Array
from reindrive_scene.scene import Scene
from reindrive_scene.support.errors import InputError, suggestion

ENV_ID = "ReinDrive-v0"
_WAYPOINTS = 6
_DRAWS = 5


class DrivingEnv(gymnasium.Env[Any, Any]):
    """A scenario on a scene, driven by the caller. docs/driving.md describes observations, actions and rewards.

    `action` chooses the action space, "controls" or "trajectory"; `step` takes every form of action either way.
    `scenario` and the `options` make a `RunSpec`, or `scenario` is one. The seed given to `reset` is the
    scenario's and the generator's. `twin` is the agent as a policy, in any form that `drive` takes: it drives the twin
    run whenever a verdict depends on one.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": DEFAULT_FPS}  # noqa: RUF012 - Gymnasium declares it so

    def __init__(
        self,
        scene: Scene | FilePath,
        scenario: RunSpec | ScenarioSource = None,
        *,
        action: str = "controls",
        render_mode: str | None = None,
        twin: PolicySource | None = None,
        **options: Unpack[ClosedLoopKeywords],
    ) -> None:
        reach = _WAYPOINTS * WAYPOINT_INTERVAL * MAX_SPEED
        action_spaces = {"controls": spaces.Box(-1, 1, (2,)), "trajectory": spaces.Box(-reach, reach, (_WAYPOINTS, 2))}
        if action not in action_spaces:
            raise InputError(f"unknown kind of action {action!r}. {suggestion(action, action_spaces)}")
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode is 'rgb_array' or None, not {render_mode!r}")
        if "seed" in options:
            raise InputError("the seed goes to reset(seed=...)")
        self._spec = RunSpec.of("DrivingEnv", scenario, options).absolute()
        self.metadata = {**self.metadata, "render_fps": fps_of(self._spec)}
        self.render_mode = render_mode
        self._simulator = Simulator(scene, self._spec)
        self.scene = self._simulator.scene
        self._sensors = self._simulator.sensors(main_only=True)
        self._simulator.load()
        self._twin_source = twin
        self._twin: OpenPolicy | None = None
        check_policy(twin)
        self._episode: Episode | None = None
        self._staged: tuple[int, Staging] | None = None
        self.action_space = action_spaces[action]
        self.observation_space = observation_space(self._sensors, self._spec.vehicle, depth=self._spec.depth)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """`info["setup"]` is what a policy's `reset` takes. Raises `FitError` if the episode is refused."""
        super().reset(seed=seed)
        self._close_episode()
        for draws_left in reversed(range(_DRAWS)):
            try:
                episode = self._episode = self._start(int(self.np_random.integers(2**31)) if seed is None else seed)
                break
            except FitError:  # One unlucky draw should not end a night's training.
                if seed is not None or not draws_left:
                    raise
        return episode.observation, {"setup": episode.setup, "observed": episode.observed[-1]}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """When the episode ends, `info["scores"]` holds those of its scores that could be measured."""
        episode = self._episode
        if episode is None or episode.simulation.end is not None:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset() first")
        run = episode.simulation
        first = len(run.moments) - 1
        episode.step(read_action(action, self._spec.vehicle))
        before = run.moments[first]
        now = run.moments[-1]
        reward = (now.station - before.station) / max(run.route.goal, 1.0)
        if not now.on_road:
            reward -= now.time - before.time
        if run.end is End.COLLISION:
            reward -= 1
        info: dict[str, Any] = {"observed": episode.observed[-1]}
        if run.end is not None:
            # Vector environments merge infos by the first one's types, so a None would break or be cast.
            info["scores"] = {name: value for name, value in self._judge(episode).items() if value is not None}
        terminated = run.end in (End.COLLISION, End.ARRIVED)
        return episode.observation, reward, terminated, run.end is not None and not terminated, info

    def render(self) -> Array | None:
        """The first camera's latest picture."""
        if self.render_mode is None or self._episode is None:
            return None
        return np.array(self._episode.observation["rgb"][self._sensors.cameras[0].name])

    def close(self) -> None:
        self._close_episode()
        if self._twin and self._twin is not self._twin_source:
            self._twin.close()
        self._twin = None

    def _close_episode(self) -> None:
        if self._episode:
            self._episode.close()
        self._episode = None

    def _judge(self, episode: Episode) -> Scores:
        if self._twin is None:
            return episode.judge()
        with self._twin.while_driving():
            return episode.judge(partial(Trial(episode, self._twin).drive_twin, self._twin))

    def _start(self, seed: int) -> Episode:
        source = self._twin_source
        if source is not None and self._twin is None:
            self._twin = source if isinstance(source, OpenPolicy) else open_policy(source)
        spec = self._spec.with_seed(seed)
        if self._staged is None or self._staged[0] != seed:
            self._staged = seed, self._simulator.stage(spec, closed_loop=True)
        return Episode(self._simulator, spec, self._staged[1], self._sensors)


gymnasium.register(ENV_ID, entry_point="reindrive.driving.env:DrivingEnv")
