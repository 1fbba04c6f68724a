"""A simulation and its sensors in lockstep. The Gymnasium environment and `run_episode` both step this."""

import statistics
import zlib
from typing import Any

import numpy as np

from reindrive.bounds import Departure
from reindrive.driving import vehicle
from reindrive.driving.records import Action, Observation, Setup
from reindrive.driving.scores import Outcome
from reindrive.driving.sensing import Senses, describe_sensors
from reindrive.driving.simulation import End, Simulation, constant_speed_baseline, fps_of
from reindrive.rig import Sensors
from reindrive.simulator import Simulator
from reindrive.spec import RunSpec
from reindrive_scenarios.staging import FitError, Staging


class Episode:
    """Raises `FitError` if the staging leaves no room to react and stop, or a camera faces what was never seen."""

    observation: Observation

    def __init__(self, simulator: Simulator, spec: RunSpec, staging: Staging, sensors: Sensors) -> None:
        self.seed = spec.seed
        self._sensors = sensors
        bounds = simulator.bounds(staging.ego_size)
        self._reference = constant_speed_baseline(staging, bounds, fps=fps_of(spec))
        self._watch = simulator.watch(sensors.cameras)
        if refusal := self._watch.refusal:
            raise FitError(staging.name, staging.scene.name, refusal)
        self.simulation = Simulation(staging, bounds, fps=fps_of(spec))
        self.observed: list[float] = []
        """For each observation, the share of its pixels that a recorded camera really saw."""
        self._senses = Senses(simulator, sensors, depth=spec.depth, seed=spec.seed)
        try:
            if departure := self._observe():
                raise FitError(staging.name, staging.scene.name, departure.reason)
        except BaseException:
            self.close()
            raise

    @property
    def setup(self) -> Setup:
        run = self.simulation
        return {
            "seed": self.seed,
            "dt": 1 / run.fps,
            "ego": {
                "size": [float(side) for side in run.staging.ego_size],
                "wheelbase": run.vehicle.wheelbase,
                "max_acceleration": vehicle.MAX_ACCELERATION,
                "max_braking": vehicle.MAX_BRAKING,
                "max_steering": vehicle.MAX_STEERING,
            },
            **describe_sensors(self._sensors),
        }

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
        departure = self._observe()
        if departure and run.end is None:
            run.stop(End.LEFT_SCENE, departure.reason)

    def close(self) -> None:
        self._senses.close()

    def _observe(self) -> Departure | None:
        self.observation, shares = self._senses.observe(self.simulation)
        self.observed.append(statistics.fmean(shares.values()) if shares else 1.0)
        return self._watch.departure(self.simulation.state, shares)


def _checksum(value: Any, running: int = 0) -> int:
    if not isinstance(value, dict):
        return zlib.crc32(np.ascontiguousarray(value).data, running)
    for part in value.values():
        running = _checksum(part, running)
    return running
