"""Telling a policy that brakes for what it sees from one that would have gone slowly anyway.

The twin is the same episode without the scenario's actors. Its speeds are then driven through the scenario by a blind
ego. If that one misses the target too, the policy survived by its own pace, and the test never took place.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reindrive.driving.contact import Moment
from reindrive.driving.simulation import DEFAULT_FPS, End, Simulation
from reindrive.driving.threats import is_held_up
from reindrive.ego_vehicle import VehicleSpec
from reindrive_scene.geometry import Array

CRAWL = 0.5
"""Of the scenario's speed."""
CRAWL_SECONDS = 2.0
_MUCH_SLOWER = 0.8
_PULLING_AWAY = 0.3
"""m/s²."""
_SAME_SPEED, _SAME_LINE, _SAME_STEERING = 0.1, 0.25, 0.002
_WHEEL_SETTLED = 0.5
"""Seconds in which the wheel goes from the route's angle to the policy's."""
_PACE_NEARBY = 10.0
"""Metres either way within which the scenario's own ego may have been slow too."""
_REACTION_TIME, _HARD_BRAKING = 1.0, 4.05
_EXACT = VehicleSpec(max_acceleration=100, max_braking=100, brake_build_up=0)
"""Follows any speeds that a real vehicle had."""


@dataclass(frozen=True, kw_only=True)
class Twin:
    least_speed: float
    crawl: Moment | None
    """When it began to stop or crawl with nobody in its way."""
    slowed_for_nothing: bool
    """It lost a fifth of its speed with nobody in its way."""
    meets_target: bool
    """A blind ego at its speeds runs into one of the scenario's actors."""
    is_same_drive: bool
    """The policy neither braked nor steered for them."""
    is_assumed: bool = False


def needs_twin(run: Simulation, *, would_pass_a_collision_test: bool) -> bool:
    """Whether the verdict may depend on why the ego changed its speed."""
    if not run.staging.actor_ids or run.end is End.POLICY_ERROR:
        return False
    if would_pass_a_collision_test:
        return bool(np.abs(_speeds(run) - run.route.cruising_speed).max() > _SAME_SPEED)
    return _first_lasting(run.moments, lambda moment: _is_slow(run, moment)) is not None


def judge_twin(run: Simulation, twin: Simulation, step_twin: Callable[[], None], *, has_target: bool) -> Twin:
    """Drives `twin` with `step_twin` only as far as it takes to tell."""

    blind = Simulation(run.staging, run.bounds, vehicle=_EXACT) if has_target else None
    crawl = None
    for count in itertools.count(1):
        time = count / DEFAULT_FPS
        while twin.end is None and twin.time < time - 1e-6:
            step_twin()
        if blind:
            blind.follow_route(float(np.interp(time, _times(twin), _speeds(twin))))
        is_over = blind.end is not None if blind else time >= run.time or twin.end is not None
        if is_over or count % DEFAULT_FPS == 0:
            crawl = first_crawl(twin, since=time - CRAWL_SECONDS - 1.5)
        if is_over or crawl:
            break
    has_hit = blind is not None and blind.collision is not None and blind.collision.actor in run.staging.actor_ids
    shared = _times(run) <= twin.time
    speeds_differ = np.abs(np.interp(_times(run), _times(twin), _speeds(twin)) - _speeds(run))[shared] > _SAME_SPEED
    return Twin(
        least_speed=float(_speeds(twin).min()),
        crawl=crawl,
        slowed_for_nothing=_slowed_for_nothing(twin),
        meets_target=has_hit or (blind is not None and blind.end is End.CUT_SHORT),
        is_same_drive=not (speeds_differ.any() or swerved(run)),
    )


def assumed_twin(run: Simulation) -> Twin:
    """For a policy that cannot be run again, as in Gymnasium: what it did before it could have reacted is its own pace.

    That is the first second, and any hard braking that began in it.
    """
    later = (moment for moment in run.moments if moment.time > _REACTION_TIME - 1e-6)
    last = next((moment for moment in later if moment.vehicle.acceleration > -_HARD_BRAKING), run.moments[-1])
    twin = Simulation(run.staging.without_actors(), run.bounds, vehicle=_EXACT)

    def step() -> None:
        twin.follow_route(float(np.interp(min(twin.time + 1 / DEFAULT_FPS, last.time), _times(run), _speeds(run))))

    return replace(judge_twin(run, twin, step, has_target=True), is_assumed=True)


def first_crawl(run: Simulation, *, since: float = 0.0) -> Moment | None:
    """When the ego began to stay under half of the scenario's speed with nobody in its way."""

    def is_crawling(moment: Moment) -> bool:
        if not _is_slow(run, moment) or moment.vehicle.acceleration > _PULLING_AWAY:
            return False
        return not is_held_up(run.route, moment, run.staging.ego_size, usual_speed(run, moment))

    return _first_lasting([moment for moment in run.moments if moment.time >= since], is_crawling)


def usual_speed(run: Simulation, moment: Moment) -> float:
    """The least that the scenario's own ego has near there. It is never above the cruising speed."""
    ego = run.staging.plan.ego
    staging = run.staging
    shown = (ego.times >= staging.start_time) & (ego.times < staging.end_time)
    stations = ego.travelled[shown] - np.interp(staging.start_time, ego.times, ego.travelled)
    nearby = np.abs(stations - min(moment.station, stations.max(initial=0.0))) < _PACE_NEARBY
    return float(ego.speeds[shown][nearby].min(initial=run.route.cruising_speed))


def _slowed_for_nothing(run: Simulation) -> bool:
    start = run.moments[0].vehicle.speed
    slower = (each for each in run.moments if each.vehicle.speed < _MUCH_SLOWER * min(start, usual_speed(run, each)))
    first = next(slower, None)
    return first is not None and not is_held_up(run.route, first, run.staging.ego_size, usual_speed(run, first))


def swerved(run: Simulation) -> bool:
    """Whether the ego steered off its route. One that holds its wheel still leaves a bend without having steered."""
    steering = [moment.vehicle.steering for moment in run.moments if moment.time > run.takeover + _WHEEL_SETTLED]
    return left_its_line(run) and max(steering, default=0.0) - min(steering, default=0.0) > _SAME_STEERING


def left_its_line(run: Simulation) -> bool:
    return max(abs(moment.offset) for moment in run.moments) > _SAME_LINE


def _is_slow(run: Simulation, moment: Moment) -> bool:
    is_slower = moment.vehicle.speed < CRAWL * run.route.cruising_speed
    return is_slower and moment.vehicle.speed < CRAWL * usual_speed(run, moment) - _SAME_SPEED


def _first_lasting(moments: Sequence[Moment], holds: Callable[[Moment], bool]) -> Moment | None:
    start = None
    for moment in moments:
        start = (start or moment) if holds(moment) else None
        if start and moment.time - start.time >= CRAWL_SECONDS - 1e-6:
            return start
    return None


def _times(run: Simulation) -> Array:
    return np.array([moment.time for moment in run.moments])


def _speeds(run: Simulation) -> Array:
    return np.array([moment.vehicle.speed for moment in run.moments])
