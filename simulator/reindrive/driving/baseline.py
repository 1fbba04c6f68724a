"""What happens to an ego that only holds its speed. That defines the test, and shows whether it is a fair one."""

import copy
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from reindrive.bounds import RUN_OUT, Bounds
from reindrive.driving.contact import Collision
from reindrive.driving.route import EgoRoute
from reindrive.driving.simulation import EXTRA_SECONDS, End, Simulation
from reindrive_scenarios.retarget.encounter import time_to_stop
from reindrive_scenarios.road.track import Track
from reindrive_scenarios.road.traffic import traffic_of
from reindrive_scenarios.staging import FitError, Staging

_NEAR = 1.5
"""Metres between an actor and the lane that the ego sweeps."""
_SLACK = 10.0
_BASELINES: "weakref.WeakKeyDictionary[Staging, Baseline]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Baseline:
    collision: Collision | None = None
    """With a road user. If it is one of the scenario's own, this is a collision test."""
    target: str | None = None
    """Whom the policy has to avoid, in a collision test."""
    time: float = 0.0
    """When it ends: the target is hit, or the street or the time has run out."""
    target_sideways: float = 0.0
    """Metres that the target moves across the route before it is hit."""


def baseline_of(staging: Staging, bounds: Bounds) -> Baseline:
    """Raises `FitError` if no policy could be judged by this staging."""
    if staging not in _BASELINES:
        _BASELINES[staging] = _run_baseline(staging, bounds)
    return _BASELINES[staging]


def check_warm_up(run: Simulation, baseline: Baseline) -> None:
    """Raises `FitError` unless the policy, once it has taken over, still has the time that any test must leave it."""
    hit = baseline.collision
    speed = hit.ego_speed if hit else run.route.cruising_speed if baseline.target else 0.0
    left, needed = baseline.time - run.takeover, time_to_stop(speed)
    if run.takeover and left < needed - 0.05:
        staging = run.staging
        remedy = "a shorter --warm-up" + (", or a longer --lead-time" if _is_from_a_file(staging) else "")
        reason = f"a warm-up of {run.takeover:g} s leaves the policy {max(left, 0):.1f} s, and it needs {needed:.1f} s"
        raise FitError(staging.name, staging.scene.name, f"{reason}. Give {remedy}")


def sideways_travel(run: Simulation, name: str) -> float:
    """How far across the route an actor got from where it started."""
    seen = [each.others for each in run.moments if each.others and name in each.others.ids]
    if not seen:
        return 0.0
    offsets = run.route.curve.locate(np.array([others.poses2d[others.ids.index(name)] for others in seen]))[:, 1]
    return float(np.abs(offsets - offsets[0]).max())


def _run_baseline(staging: Staging, bounds: Bounds) -> Baseline:
    if staging.ego_speed < -0.5:
        raise FitError(staging.name, staging.scene.name, "its ego starts in reverse, and a policy drives forwards only")
    run = _driven(staging, bounds, Simulation.cruise)
    if _planned_target(staging) and not _is_from_a_file(staging) and run.end is not End.COLLISION:
        # Edits may be timed for the recorded ego, whose speed varies.
        run = _driven(staging, bounds, _keep_planned_speed)
    if unfairness := _unfairness(run):
        raise FitError(staging.name, staging.scene.name, unfairness)
    hit = run.collision if run.end is End.COLLISION else None
    hit = hit if hit and hit.actor is not None else None
    target = hit.actor if hit else run.threat
    if target not in staging.actor_ids or target is None:
        return Baseline(hit, time=run.time)
    return Baseline(hit, target, run.time, sideways_travel(run, target))


def _keep_planned_speed(run: Simulation) -> None:
    run.follow_route(run.staging.plan.ego.speed_at(run.state.time + 1 / run.fps))


def _driven(staging: Staging, bounds: Bounds, step: Callable[[Simulation], None]) -> Simulation:
    """Traffic is most of the cost, and this ego heeds none. So only those who come near its way take part."""
    seconds = staging.plan.horizon - staging.start_time
    for metres in (_SLACK + seconds * float(staging.plan.ego.speeds.max()), math.inf):
        run = Simulation(_with_traffic_near_route(staging, metres + _SLACK), bounds)
        while run.end is None:
            step(run)
        if run.vehicle.odometer <= metres:
            break
    return run


def _with_traffic_near_route(staging: Staging, metres: float) -> Staging:
    """With the recorded actors that come near the first `metres` of the route, or the run-out after it, in time."""
    curve = EgoRoute(staging).curve
    way = KDTree(curve.at(np.arange(0.0, min(metres, curve.stations[-1] + RUN_OUT)))[:, :2])
    traffic = traffic_of(staging.street)
    # They may fall behind their recording, but never run ahead of it.
    during = (traffic.times > staging.start_time - 0.2) & (traffic.times < staging.plan.horizon + EXTRA_SECONDS + 0.2)

    def comes_near(track: Track) -> bool:
        reach = (math.hypot(*track.size[:2]) + staging.ego_size[1]) / 2 + _NEAR
        places = track.poses2d[during & track.present, :2][: 1 if staging.scene.actors[track.id].parked else None]
        return bool((way.query(places, distance_upper_bound=reach)[0] < reach).any())

    thinned = copy.copy(staging)
    thinned.traffic_ids = tuple(name for name in staging.traffic_ids if comes_near(traffic.tracks[name]))
    return thinned


def _unfairness(run: Simulation) -> str | None:
    staging = run.staging
    hit = run.collision if run.end is End.COLLISION else None
    whom = None if hit is None else repr(hit.actor) if hit.actor else "a wall"
    if hit and hit.time < (needed := time_to_stop(hit.ego_speed)) - 0.05:
        return (
            f"it leaves the ego {hit.time:.1f} s before it hits {whom}, and reacting and stopping take {needed:.1f} s. "
            "Start it earlier, or more slowly"
        )
    if staging.actor_ids and not any(name in run.kinds for name in staging.actor_ids):
        return f"none of its actors is ever in the scene ({', '.join(staging.actor_ids)}). Use a longer or wider street"
    where = f"after {run.time:.1f} s and {run.moments[-1].station:.0f} m"
    if hit and _is_from_a_file(staging) and hit.actor not in staging.actor_ids:
        return f"an ego that holds its speed hits {whom} {where}, which is not in the file. Try another --placement"
    planned = _planned_target(staging)
    if _is_from_a_file(staging):
        is_missed = hit is None or hit.actor != planned
    else:
        is_missed = hit is None and staging.report["shift"] != 0
    if planned and is_missed:
        outcome = f"hits {whom}" if hit else f"gets no further ({run.reason})" if run.reason else "has met nobody"
        remedy = "a smaller --shift or --jitter" if staging.report["shift"] else "another --window or scene"
        return (
            f"its ego collides with {planned!r}, but one that holds its {run.route.cruising_speed:.1f} m/s {outcome} "
            f"{where}, so there would be nothing to avoid. Try {remedy}"
        )
    return None


def _planned_target(staging: Staging) -> str | None:
    """Whom the scenario's own ego collides with."""
    critical = staging.report["critical"]
    return critical["with"] if critical["kind"] == "contact" else None


def _is_from_a_file(staging: Staging) -> bool:
    """As against edits and corner cases."""
    return "collision" in staging.report
