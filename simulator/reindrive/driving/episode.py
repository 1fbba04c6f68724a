"""A simulation and its sensors in lockstep. The Gymnasium environment and `run_episode` both step this."""

import zlib
from typing import Any

import numpy as np

from reindrive.driving import vehicle
from reindrive.driving.actions import Action
from reindrive.driving.scores import Outcome
from reindrive.driving.sensing import Observation, Senses, describe_sensors
from reindrive.driving.simulation import End, Simulation, constant_speed_baseline
from reindrive.rig import Sensors
from reindrive_generator.generator import Generator
from reindrive_scenarios.staging import FitError, Staging
from reindrive_scene.render.renderer import Renderer

MIN_OBSERVED = 0.1
"""A camera is refused if less of its first picture than this was recorded."""
MAX_LOSS_OF_VIEW = 0.5
"""The ego has left the scene once the recorded share of its pictures has fallen by this much of what it was."""


class Episode:
    """Raises `FitError` if the staging leaves no room to react and stop, or a camera faces what was never seen."""

    def __init__(
        self,
        renderer: Renderer,
        generator: Generator,
        staging: Staging,
        sensors: Sensors,
        *,
        depth: bool,
        fps: float,
        seed: int,
    ) -> None:
        self._reference = constant_speed_baseline(staging, fps=fps)
        self._sensors, self.seed = sensors, seed
        self.simulation = Simulation(staging, fps=fps)
        self._senses = Senses(renderer, generator, sensors, depth=depth, seed=seed)
        self.observed: list[float] = []
        """For each observation, the share of its pixels that a recorded camera really saw."""
        try:
            for name, share in self._observe().items():
                if share < MIN_OBSERVED:
                    reason = f"the camera {name!r} faces what was never seen: {share:.0%} of its view was recorded"
                    raise FitError(staging.name, staging.scene.name, reason)
        except BaseException:
            self.close()
            raise

    @property
    def setup(self) -> dict[str, Any]:
        """What a policy is told before it drives. It holds nothing about the scenario."""
        run = self.simulation
        ego = {
            "size": [float(side) for side in run.staging.ego_size],
            "wheelbase": run.vehicle.wheelbase,
            "max_acceleration": vehicle.MAX_ACCELERATION,
            "max_braking": vehicle.MAX_BRAKING,
            "max_steering": vehicle.MAX_STEERING,
        }
        return {"seed": self.seed, "dt": 1 / run.fps, "ego": ego, **describe_sensors(self._sensors)}

    @property
    def outcome(self) -> Outcome:
        run = self.simulation
        assert run.end is not None
        return Outcome(
            moments=run.moments,
            end=run.end,
            goal=run.route.goal,
            reason=run.reason,
            collision=run.collision,
            reference=self._reference,
            held_up=run.held_up,
        )

    @property
    def checksums(self) -> str:
        """Of the world and of the observation, as they are now."""
        state = self.simulation.state
        world = [state.world_from_ego, *(actor.world_from_actor for actor in state.actors)]
        return f"{_checksum(np.array(world)):08x}:{_checksum(self.observation):08x}"

    def step(self, action: Action) -> None:
        run = self.simulation
        run.step(action)
        self._observe()
        if run.end is None and self.observed[-1] < (1 - MAX_LOSS_OF_VIEW) * self.observed[0]:
            seen = f"{self.observed[-1]:.0%} of their view was recorded"
            run.stop(End.LEFT_SCENE, f"the ego's cameras turned to what the scene never observed: {seen}")

    def close(self) -> None:
        self._senses.close()

    def _observe(self) -> dict[str, float]:
        self.observation: Observation
        self.observation, shares = self._senses.observe(self.simulation)
        self.observed.append(float(np.mean(list(shares.values()))))
        return shares


def _checksum(value: Any, running: int = 0) -> int:
    if not isinstance(value, dict):
        return zlib.crc32(np.ascontiguousarray(value).data, running)
    for part in value.values():
        running = _checksum(part, running)
    return running
