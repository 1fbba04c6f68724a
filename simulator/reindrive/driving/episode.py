"""A simulation and its sensors in lockstep. The Gymnasium environment and `run_episode` both step this."""

import statistics
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from reindrive.bounds import Departure, ViewWatch
from reindrive.driving.baseline import Baseline, baseline_of, check_warm_up
from reindrive.driving.records import Action, Observation, Scores, Setup
from reindrive.driving.sensing import Senses, describe_sensors
from reindrive.driving.simulation import LEFT_SCENE_REMEDY, End, Simulation, fps_of
from reindrive.driving.twin import Twin
from reindrive.driving.verdict import judge
from reindrive.rig import Sensors
from reindrive.simulator import Simulator
from reindrive.spec import RunSpec
from reindrive_scenarios.staging import FitError, Staging
from reindrive_scene.support.errors import InputError, suggestion

_NOT_IN_THE_CHECKSUM = ("truth", "command", "history", "world_from_ego", "warming_up")
"""They follow from the poses, which have a checksum of their own."""


class Episode:
    """Raises `FitError` if the staging is no fair test, or a camera faces what was never seen.

    With no sensors it renders nothing. `truth` adds the true state to the observations.
    """

    observation: Observation

    def __init__(
        self,
        simulator: Simulator,
        spec: RunSpec,
        staging: Staging,
        sensors: Sensors,
        *,
        truth: bool = False,
        is_twin: bool = False,
    ) -> None:
        self.spec = spec
        self.sensors = sensors
        self._simulator = simulator
        self._truth = truth
        bounds = simulator.bounds(staging.ego_size)
        self.baseline = Baseline() if is_twin else baseline_of(staging, bounds)
        self.watch = _watch_of(simulator, spec, staging, sensors)
        self.simulation = Simulation(
            staging, bounds, fps=fps_of(spec), vehicle=spec.vehicle, warm_up=spec.warm_up or 0.0
        )
        if not is_twin:
            check_warm_up(self.simulation, self.baseline)
        self.observed: list[float] = []
        """For each observation, the share of its pixels that a recorded camera really saw."""
        self._senses = Senses(simulator, sensors, depth=spec.depth, truth=truth, seed=spec.seed)
        try:
            departure = self._observe()
            if departure and not is_twin:
                raise FitError(staging.name, staging.scene.name, f"{departure.reason}. Start further along the drive")
        except BaseException:
            self.close()
            raise

    @property
    def setup(self) -> Setup:
        run = self.simulation
        vehicle = self.spec.vehicle
        return {
            "seed": self.spec.seed,
            "dt": 1 / run.fps,
            "cruising_speed": run.route.cruising_speed,
            "ego": {
                "size": [float(side) for side in run.staging.ego_size],
                "wheelbase": run.vehicle.wheelbase,
                "max_acceleration": vehicle.max_acceleration,
                "max_braking": vehicle.max_braking,
                "max_steering": vehicle.max_steering,
                "brake_build_up": vehicle.brake_build_up,
                "latency": vehicle.latency,
            },
            **describe_sensors(self.sensors),
        }

    @property
    def checksums(self) -> str:
        """Of the world and of what the sensors show, as they are now."""
        state = self.simulation.state
        world = [state.world_from_ego, *(actor.world_from_actor for actor in state.actors)]
        sensed = {key: value for key, value in self.observation.items() if key not in _NOT_IN_THE_CHECKSUM}
        return f"{_checksum(np.array(world)):08x}:{_checksum(sensed):08x}"

    def step(self, action: Action) -> None:
        run = self.simulation
        run.step(action)
        departure = self._observe()
        if departure and run.end is None:
            run.stop(End.LEFT_SCENE, departure.reason, LEFT_SCENE_REMEDY)

    def twin(self) -> "Episode":
        """A fresh start of the same episode, without the scenario's actors."""
        staging = self.simulation.staging.without_actors()
        return Episode(self._simulator, self.spec, staging, self.sensors, truth=self._truth, is_twin=True)

    def judge(self, drive_twin: Callable[[], Twin] | None = None) -> Scores:
        """Without `drive_twin`, the policy's own pace is estimated from how it began."""
        return judge(self.simulation, self.baseline, self.spec.criteria, drive_twin)

    def close(self) -> None:
        self._senses.close()

    def _observe(self) -> Departure | None:
        self.observation, shares = self._senses.observe(self.simulation)
        self.observed.append(statistics.fmean(shares.values()) if shares else 1.0)
        return self.watch.departure(self.simulation.state, shares)


def _watch_of(simulator: Simulator, spec: RunSpec, staging: Staging, sensors: Sensors) -> ViewWatch:
    names = [camera.name for camera in sensors.cameras]
    for name in spec.allow_unseen:
        if name not in names:
            raise InputError(f"--allow-unseen: there is no camera {name!r}. {suggestion(name, names)}")
    watch = simulator.watch(sensors.cameras, allow_unseen=spec.allow_unseen)
    if watch.refusal:
        allowed = ",".join([*spec.allow_unseen, *watch.refused])
        reason = f"{watch.refusal}. Turn it, leave it out, or drive all the same with --allow-unseen {allowed}"
        raise FitError(staging.name, staging.scene.name, reason)
    return watch


def _checksum(value: Any, running: int = 0) -> int:
    if not isinstance(value, dict):
        return zlib.crc32(np.ascontiguousarray(value).data, running)
    for part in value.values():
        running = _checksum(part, running)
    return running
