"""One policy through one episode, and through its twin if the verdict depends on that. It writes no file."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from reindrive.driving.episode import Episode
from reindrive.driving.policy import OpenPolicy
from reindrive.driving.records import Action, Scores
from reindrive.driving.simulation import End
from reindrive.driving.twin import Twin, judge_twin
from reindrive.rig import Sensors
from reindrive.simulator import Simulator
from reindrive.spec import RunSpec
from reindrive_bridge.policy import PolicyFailure
from reindrive_scenarios.staging import Staging
from reindrive_scene.render.lidar import Lidar

Watcher = Callable[[Episode], contextlib.AbstractContextManager[object]]
"""Entered at each observation before the policy sees it, and left when the step has been taken."""


def open_episode(
    simulator: Simulator, spec: RunSpec, staging: Staging, sensors: Sensors, policy: OpenPolicy
) -> Episode:
    """With all that the policy `needs`."""
    needs = policy.policy.needs
    if "lidar" in needs and sensors.lidar is None:
        sensors = replace(sensors, lidar=Lidar.of(simulator.scene))
    if "depth" in needs:
        spec = spec.model_copy(update={"depth": True})
    return Episode(simulator, spec, staging, sensors, truth="truth" in needs)


@dataclass
class Trial:
    episode: Episode
    policy: OpenPolicy
    progress: Callable[[str], object] = lambda text: None
    actions: list[Action] = field(default_factory=list)
    twin_actions: list[Action] = field(default_factory=list)

    def run(self, watcher: Watcher = lambda episode: contextlib.nullcontext()) -> Scores:
        run = self.episode.simulation
        for_twin = self.policy.for_twin()
        is_over = False
        with self.policy.while_driving():
            while not is_over:
                with watcher(self.episode):
                    is_over = run.end is not None or not self._step(self.episode, self.policy, self.actions)
            return self.episode.judge(None if for_twin is None else lambda: self.drive_twin(for_twin))

    def drive_twin(self, policy: OpenPolicy) -> Twin:
        run = self.episode.simulation
        with contextlib.closing(self.episode.twin()) as twin:

            def step() -> None:
                if not self._step(twin, policy, self.twin_actions):
                    run.stop(End.POLICY_ERROR, f"without the scenario's actors, {twin.simulation.reason}")
                    self.policy.interruption = policy.interruption

            return judge_twin(run, twin.simulation, step, has_target=self.episode.baseline.target is not None)

    def _step(self, episode: Episode, policy: OpenPolicy, actions: list[Action]) -> bool:
        """Whether the policy gave an action."""
        try:
            if not actions:
                policy.reset(episode.setup)
            actions.append(policy.act(episode.observation, episode.spec.vehicle))
        except PolicyFailure as failure:
            episode.simulation.stop(End.POLICY_ERROR, str(failure))
            return False
        episode.step(actions[-1])
        which = "driven" if episode is self.episode else "of the twin run"
        self.progress(f"{policy.name}, seed {episode.spec.seed}: {episode.simulation.time:.1f} s {which}")
        return True
