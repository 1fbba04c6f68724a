"""Putting a scenario of any kind onto a scene, to be replayed or driven through."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Unpack, overload

import numpy as np

from reindrive_scenarios.editing.corner_cases import CORNER_CASES, check_parameter_names, plan_corner_case
from reindrive_scenarios.editing.named import NAMED_SCENARIOS
from reindrive_scenarios.editing.neuroncap import NEURONCAP_SCENARIOS, plan_neuroncap, read_parameters
from reindrive_scenarios.editing.planning import plan_edits
from reindrive_scenarios.edits import Edits, load_edits
from reindrive_scenarios.playback import load_scenario
from reindrive_scenarios.report import FitReport
from reindrive_scenarios.retarget.candidates import EgoStart
from reindrive_scenarios.retarget.fit import fit_scenario
from reindrive_scenarios.retarget.requirements import hidden_threat
from reindrive_scenarios.road.curve import composed, resampled, stacked
from reindrive_scenarios.road.drivable import DrivableArea, own_drivable_area, read_drivable_area
from reindrive_scenarios.road.following import FollowingTraffic
from reindrive_scenarios.road.looks import with_looks
from reindrive_scenarios.road.plan import Plan, colliding_actors, sample_times
from reindrive_scenarios.road.street import FitError, RecordedStreet, street_of
from reindrive_scenarios.road.track import poses2d_of
from reindrive_scenarios.road.traffic import traffic_of
from reindrive_scenarios.scenario import ParameterValue, Scenario
from reindrive_scenarios.spec import REPLAY, FilePath, ScenarioKeywords, ScenarioSpec
from reindrive_scene.assets.model_files import is_model_file, read_model_file
from reindrive_scene.geometry import Array, Pose, Size, pose_at
from reindrive_scene.scene import Scene
from reindrive_scene.state import CLEAR, ActorState, Kind, WorldState
from reindrive_scene.support.errors import InputError, suggestion
from reindrive_scene.support.yaml_files import validated

__all__ = ["REPLAY", "FitError", "Staging", "Stepper", "load", "model_files", "own_classes", "spec_of", "stage"]

MAX_SCENARIO_STEP = 0.1
_FOR_FILES_ONLY = ("index", "placement", "road", "catalogs", "ego", "ego_speed", "lead_time")


def stage(
    scene: Scene,
    scenario: ScenarioSpec | FilePath | Edits | Scenario | None = None,
    *,
    closed_loop: bool = False,
    **options: Unpack[ScenarioKeywords],
) -> "Staging":
    """Put a scenario onto a scene, or raise `FitError` with the reason why it cannot happen there.

    `ScenarioSpec` describes the scenario and the options. `closed_loop` demands a test that a driver can be judged by.
    """
    loaded: Scenario | Edits | str | None
    if isinstance(scenario, Scenario):
        spec, loaded = spec_of(scenario.path, **options), scenario
        if unused := spec.given("parameters", "index", "road", "catalogs", "ego"):
            raise InputError(f"{spec.source}: is already loaded, so give {unused[0]} to load_scenario")
    else:
        spec = spec_of(scenario, **options)
        loaded = load(spec)
    street = street_of(scene)
    area = None if spec.drivable_area is None else read_drivable_area(Path(spec.drivable_area), scene)
    if isinstance(loaded, Scenario):
        placement = None if spec.placement is None else EgoStart(*spec.placement)
        plan = fit_scenario(
            street,
            loaded,
            window=spec.window,
            placement=placement,
            ego_speed=spec.ego_speed,
            lead_time=spec.lead_time,
            ignore_environment=spec.ignore_environment,
            closed_loop=closed_loop,
        )
    elif isinstance(loaded, str) and loaded in NEURONCAP_SCENARIOS:
        plan = plan_neuroncap(street, loaded, spec.parameters, seed=spec.seed)
    elif isinstance(loaded, str):
        plan = plan_corner_case(street, loaded, spec.parameters, seed=spec.seed, window=spec.window)
    else:
        edits = loaded or Edits()
        if spec.window:
            edits = edits.model_copy(update={"start": spec.window[0], "end": spec.window[1]})
        plan = plan_edits(street, edits, spec.source, closed_loop=closed_loop)
    plan = _in_weather(plan, spec)
    plan = _shifted(street, with_looks(plan, spec.seed), spec.shift, spec.source)
    parameters = loaded.variation if isinstance(loaded, Scenario) else plan.report.get("parameters", {})
    return Staging(scene, plan, spec.name, shift=spec.shift, replay=loaded is None, parameters=parameters, area=area)


def spec_of(scenario: ScenarioSpec | FilePath | Edits | None, **options: Unpack[ScenarioKeywords]) -> ScenarioSpec:
    """The spec that a scenario and keywords stand for. Keywords replace the options of a spec that is given."""
    if not isinstance(scenario, ScenarioSpec):
        return validated({"scenario": scenario, **options}, ScenarioSpec, "the scenario's options")
    own = {key: getattr(scenario, key) for key in ScenarioSpec.model_fields}
    return validated(own | dict(options), ScenarioSpec, "the scenario's options")


def load(
    scenario: ScenarioSpec | FilePath | Edits | None, **options: Unpack[ScenarioKeywords]
) -> Scenario | Edits | str | None:
    """Read a scenario's file or confirm its name, and refuse options that it cannot use. No scene is needed."""
    spec = spec_of(scenario, **options)
    path = Path(spec.source)
    if not isinstance(spec.scenario, str):
        _refuse_unused(spec, "parameters", *_FOR_FILES_ONLY)
        return spec.scenario
    if spec.scenario in CORNER_CASES:
        _refuse_unused(spec, *_FOR_FILES_ONLY)
        check_parameter_names(spec.scenario, spec.parameters)
        return spec.scenario
    if spec.scenario in NEURONCAP_SCENARIOS:
        _refuse_unused(spec, *_FOR_FILES_ONLY)
        if spec.window:
            raise InputError(f"{spec.source}: finds its own time and place, so it takes no window")
        read_parameters(spec.scenario, spec.parameters)
        return spec.scenario
    if path.is_dir():
        raise InputError(f"{path}: is a folder, where a scenario is needed. Are scenario and scene swapped?")
    if path.suffix.lower() in (".yaml", ".yml"):
        _refuse_unused(spec, *_FOR_FILES_ONLY)
        return load_edits(path, spec.parameters)
    if not (path.suffix or path.is_file()):
        known = suggestion(spec.source, [*NAMED_SCENARIOS, REPLAY])
        raise InputError(f"{spec.source}: is no scenario file and no corner case. {known}")
    return load_scenario(
        path,
        parameters=spec.parameters,
        road=spec.road,
        catalogs=spec.catalogs,
        seed=spec.seed,
        index=spec.index,
        ego=spec.ego,
    )


def own_classes(loaded: Scenario | Edits) -> set[str]:
    """The classes of the user's naming that a scenario gives its actors."""
    actors = loaded.entities.values() if isinstance(loaded, Scenario) else loaded.actors.values()
    return {actor.class_name for actor in actors if actor.class_name}


def model_files(loaded: Scenario | Edits) -> list[Path]:
    """The files of the user's own models in a scenario, with their materials and textures."""
    if isinstance(loaded, Scenario):
        looks = [(entity.model_file, entity.kind) for entity in loaded.entities.values()]
    else:
        looks = [(edit.looks_like, edit.insert or Kind.CAR) for edit in loaded.actors.values()]
    models = (read_model_file(name, kind) for name, kind in looks if name and is_model_file(name))
    return list(dict.fromkeys(file for model in models for file in model.files))


class Staging:
    """A scenario with its place in a scene. Times are on the scene's clock, as `WorldState.time` is."""

    def __init__(
        self,
        scene: Scene,
        plan: Plan,
        name: str,
        *,
        shift: float,
        replay: bool,
        parameters: Mapping[str, ParameterValue] | None = None,
        area: DrivableArea | None = None,
    ) -> None:
        self.scene, self.plan, self.name = scene, plan, name
        self.parameters = dict(parameters or {})
        """The values that a distribution, the caller or a corner case's search gave, each in its declared type."""
        self.street = street_of(scene)
        self.drivable_area = area or own_drivable_area(self.street)
        self.start_time, self.critical_time = plan.start, plan.critical
        self.end_time = plan.end
        """Of the open-loop states. A closed-loop run goes on until the ego has had time to stop."""
        self.ego_size: Size = plan.ego.size
        self.ego_speed = plan.ego.speed_at(plan.start)
        self.actor_ids = tuple(actor.id for actor in plan.actors)
        """The scenario's own actors: inserted ones, and recorded ones that it edits."""
        self.traffic_ids = tuple(name for name in scene.actors if name not in {*plan.removed, *self.actor_ids})
        interval = scene.duration / (len(scene.times) - 1) if len(scene.times) > 1 else MAX_SCENARIO_STEP
        self.step = interval if replay or interval < 1.05 * MAX_SCENARIO_STEP else MAX_SCENARIO_STEP
        """The default seconds between states."""
        self._shift, self._replay = shift, replay
        self._on_frames = plan.ego_as_recorded and self.step == interval and not plan.ends_at_contact

    @property
    def report(self) -> FitReport:
        """How the scenario was fitted, ready for JSON."""
        return {
            "scenario": self.name,
            "scene": self.scene.name,
            **self.plan.report,
            "scene_time": [round(self.start_time, 3), round(self.end_time, 3)],
            "shift": self._shift,
            "actors": list(self.actor_ids),
            "removed": sorted(self.plan.removed),
        }

    @property
    def own_classes(self) -> list[tuple[str, str]]:
        """Each class of the user's naming, with the kind of an actor that has it."""
        return sorted({(actor.class_name, actor.kind.value) for actor in self.plan.actors if actor.class_name})

    @cached_property
    def route(self) -> Array:
        """(N, 2): the ego's planned path every half metre, carried on to where the scene stops being good."""
        ego, street = self.plan.ego, self.street
        planned = np.vstack([ego.pose2d_at([self.start_time]), ego.poses2d[ego.times > self.start_time]])
        onward = street.onward(planned[-1], np.arange(1.0, street.length + 20))
        poses2d = resampled(np.vstack([planned, onward]))
        station, offset, turn = street.centre.locate(poses2d).T
        good = (street.overrun(station) <= 1) & (street.free_distance(poses2d) > ego.size[1] / 2 - 0.2)
        good &= (np.abs(offset) < 8) & (np.abs(turn) < 1)
        needed = np.diff(np.interp([self.start_time, self.end_time], ego.times, ego.travelled))[0]
        good[: int(2 * needed) + 2] = True
        return poses2d[np.minimum.accumulate(good), :2]

    def states(self, step: float | None = None) -> Sequence[WorldState]:
        """The world at every step, open loop. If the ego hits someone, the last state is the moment of contact."""
        start, end = self.start_time, self.end_time
        if step is None and self._on_frames:
            frames = self.scene.times[(self.scene.times >= start - 1e-6) & (self.scene.times <= end + 1e-6)]
            return _States(self.state_at, frames if len(frames) else np.array([start]))
        step = self.step if step is None else step
        _check_step(step)
        elapsed = step * np.arange(math.floor((end - start) / step + 1e-6) + 1)
        return _States(self.state_at, end - elapsed[::-1] if self.plan.ends_at_contact else start + elapsed)

    def state_at(self, time: float) -> WorldState:
        if self.plan.ego_as_recorded:
            kept = set(self.traffic_ids)
            traffic = [actor for actor in self.scene.state_at(time).actors if actor.id in kept]
        else:
            states = (traffic_of(self.street).state_at(name, time) for name in self.traffic_ids)
            traffic = [state for state in states if state is not None]
        world_from_ego, speed = self.planned_ego(time)
        actors = (*self.planned_actors(time), *traffic)
        weather = self.plan.weather_at(time)
        return WorldState(time=time, world_from_ego=world_from_ego, ego_speed=speed, actors=actors, weather=weather)

    def without_actors(self) -> "Staging":
        """The twin of this staging: the same ego, route, time and traffic, and none of the scenario's own actors."""
        removed = self.plan.removed | (self.scene.actors.keys() & self.actor_ids)
        plan = replace(self.plan, actors=(), partner=None, live_actors=None, cues=dict, removed=removed)
        return Staging(
            self.scene,
            plan,
            self.name,
            shift=self._shift,
            replay=self._replay,
            parameters=self.parameters,
            area=self.drivable_area,
        )

    def start(self) -> "Stepper":
        """Begin a closed-loop run."""
        return Stepper(self)

    def planned_ego(self, time: float) -> tuple[Pose, float]:
        """The ego's pose and speed when nobody else drives it."""
        ego = self.plan.ego
        if not self.plan.ego_as_recorded or time > self.scene.duration + 1e-6:
            return self.street.ego_pose(*ego.pose2d_at(time).tolist()), ego.speed_at(time)
        recorded = pose_at(self.scene.times, self.scene.world_from_ego, time)
        if self._shift:
            moved = composed(poses2d_of(recorded), stacked(0, self._shift, 0))[:2]
            recorded[:3, 3] = *moved, recorded[2, 3] + self.street.rise(recorded[:2, 3], moved)
        return recorded, ego.speed_at(time)

    def planned_actors(self, time: float) -> list[ActorState]:
        return [actor.state_at(time, self.scene.ground) for actor in self.plan.actors if actor.present_at(time)]


class Stepper:
    """One closed-loop run. The scenario reacts to the ego that `step` is given, and recorded traffic waits for it."""

    def __init__(self, staging: Staging) -> None:
        self._staging = staging
        self._live_actors = staging.plan.live_actors() if staging.plan.live_actors else None
        self._traffic = FollowingTraffic(staging.street, staging.traffic_ids, staging.start_time)
        self._progress = 0
        self.arrived = False
        """The ego has reached the route's end."""
        self.fault: str | None = None
        """Why the run can no longer be judged, from the first step at which that is so."""
        time = staging.start_time
        world_from_ego, speed = staging.planned_ego(time)
        actors = self._live_actors.step(0.0, None, speed) if self._live_actors else staging.planned_actors(time)
        self.state = self._state(time, world_from_ego, speed, actors)

    @property
    def done(self) -> bool:
        return self.arrived or self.state.time >= self._staging.plan.horizon - 1e-6

    def step(self, dt: float, ego: tuple[Pose, float] | None = None) -> WorldState:
        """Advance by `dt`. `ego` is the ego's pose and speed at the end of the step; without it, it keeps its plan."""
        _check_step(dt)
        staging, time = self._staging, self.state.time + dt
        world_from_ego, speed = staging.planned_ego(time) if ego is None else ego
        if not (np.isfinite(world_from_ego).all() and math.isfinite(speed)):
            raise InputError(f"the ego's pose and speed must be finite, and at {time:.2f} s they are not")
        pose2d = poses2d_of(world_from_ego)
        if self._live_actors:
            actors = self._live_actors.step(dt, None if ego is None else pose2d, speed)
        else:
            actors = staging.planned_actors(time)
        body = ActorState(id="", kind=Kind.CAR, world_from_actor=world_from_ego, size=staging.ego_size, speed=speed)
        self._traffic.step(dt, body, actors)
        self.fault = self.fault or hidden_threat(staging.street, body, actors, time - staging.start_time)
        ahead = staging.route[self._progress : self._progress + 40 + int(4 * abs(speed) * dt)]
        self._progress += int(np.argmin(np.hypot(*(ahead - pose2d[:2]).T)))
        self.arrived = self._progress == len(staging.route) - 1
        self.state = self._state(time, world_from_ego, speed, actors)
        return self.state

    def _state(self, time: float, world_from_ego: Pose, speed: float, actors: Sequence[ActorState]) -> WorldState:
        plan = self._staging.plan
        live = None if plan.weather_is_fixed or self._live_actors is None else self._live_actors.weather
        return WorldState(
            time=time,
            world_from_ego=world_from_ego,
            ego_speed=speed,
            actors=(*actors, *self._traffic.states),
            weather=live or plan.weather_at(time),
        )


class _States(Sequence[WorldState]):
    """States that are worked out as they are read."""

    def __init__(self, state_at: Callable[[float], WorldState], times: Array) -> None:
        self._state_at, self._times = state_at, times

    def __len__(self) -> int:
        return len(self._times)

    @overload
    def __getitem__(self, index: int) -> WorldState: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[WorldState]: ...
    def __getitem__(self, index: int | slice) -> WorldState | Sequence[WorldState]:
        if isinstance(index, slice):
            return _States(self._state_at, self._times[index])
        return self._state_at(float(self._times[index]))


def _in_weather(plan: Plan, spec: ScenarioSpec) -> Plan:
    if spec.weather or spec.ignore_environment:
        plan = plan.in_weather(spec.weather.weather() if spec.weather else CLEAR)
    shown = [plan.weather_at(plan.start), *(each for since, each in plan.weather if plan.start < since <= plan.end)]
    if all(weather.is_clear for weather in shown):
        return plan
    names = dict.fromkeys(str(weather) or "clear" for weather in shown)
    return replace(plan, report={**plan.report, "weather": ", then ".join(names)})


def _shifted(street: RecordedStreet, plan: Plan, shift: float, name: str) -> Plan:
    if not shift:
        return plan
    ego = replace(plan.ego, poses2d=composed(plan.ego.poses2d, stacked(0, shift, 0)))
    if np.mean(street.free_distance(ego.pose2d_at(sample_times(plan.start, plan.end))) <= 0) > 0.4:
        side = f"{abs(shift):g} m to the {'left' if shift > 0 else 'right'}"
        raise FitError(name, street.name, f"{side}, the ego would be in walls or on ground that was never seen")
    crossed = colliding_actors(street, [ego], plan.start, plan.end, headway=0.0) - {actor.id for actor in plan.actors}
    return replace(plan, ego=ego, removed=plan.removed | crossed)


def _check_step(step: float) -> None:
    if not 1e-3 <= step <= 10:
        raise InputError(f"the step must be between 0.001 and 10 seconds, not {step}")


def _refuse_unused(spec: ScenarioSpec, *options: str) -> None:
    if unused := spec.given(*options):
        raise InputError(f"{spec.source}: takes no {unused[0]}, which is for OpenSCENARIO files and recordings")
