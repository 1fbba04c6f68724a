"""What happens to an ego that only holds its speed. That defines the test, and shows whether it is a fair one."""

import weakref
from dataclasses import dataclass

import numpy as np

from reindrive.bounds import Bounds
from reindrive.driving.contact import Collision
from reindrive.driving.simulation import End, Simulation
from reindrive.driving.vehicle import GENTLE_ACCELERATION
from reindrive_scenarios.retarget.encounter import time_to_stop
from reindrive_scenarios.staging import FitError, Staging

_BASELINES: "weakref.WeakKeyDictionary[Staging, Baseline]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Baseline:
    collision: Collision | None = None
    """With a road user. If it is one of the scenario's own, this is a collision test."""
    target: str | None = None
    """Whom the policy has to avoid, in a collision test."""
    target_sideways: float = 0.0
    """Metres that the target moves across the route before it is hit."""


def baseline_of(staging: Staging, bounds: Bounds) -> Baseline:
    """Raises `FitError` if no policy could be judged by this staging."""
    if staging not in _BASELINES:
        _BASELINES[staging] = _run_baseline(staging, bounds)
    return _BASELINES[staging]


def sideways_travel(run: Simulation, name: str) -> float:
    """How far across the route an actor got from where it started."""
    seen = [each.others for each in run.moments if each.others and name in each.others.ids]
    if not seen:
        return 0.0
    offsets = run.route.curve.locate(np.array([others.poses2d[others.ids.index(name)] for others in seen]))[:, 1]
    return float(np.abs(offsets - offsets[0]).max())


def _run_baseline(staging: Staging, bounds: Bounds) -> Baseline:
    run = Simulation(staging, bounds)
    if run.state.ego_speed < -0.5:
        raise FitError(staging.name, staging.scene.name, "its ego starts in reverse, and a policy drives forwards only")
    while run.end is None:
        run.follow_route(min(run.vehicle.speed + GENTLE_ACCELERATION / run.fps, run.route.cruising_speed))
    if unfairness := _unfairness(run):
        raise FitError(staging.name, staging.scene.name, unfairness)
    hit = run.collision if run.end is End.COLLISION else None
    if hit is None or hit.actor is None:
        return Baseline()
    if hit.actor not in staging.actor_ids:
        return Baseline(hit)
    return Baseline(hit, hit.actor, sideways_travel(run, hit.actor))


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
    planned = staging.report.get("collision")
    if hit and "collision" in staging.report and hit.actor not in staging.actor_ids:
        where = f"after {hit.time:.1f} s and {run.moments[-1].station:.0f} m"
        return f"an ego that holds its speed hits {whom} {where}, which is not in the file. Try another --placement"
    if planned and (hit is None or hit.actor != planned["with"]):
        outcome = f"hits {whom}" if hit else "meets nobody" if run.end in (End.ARRIVED, End.TIME_UP) else None
        return (
            f"its ego collides with {planned['with']!r}, but one that holds its {run.moments[0].vehicle.speed:.1f} m/s "
            f"{outcome or 'gets no further'} ({run.reason + ', ' if run.reason else ''}after {run.time:.1f} s and "
            f"{run.moments[-1].station:.0f} m), so there would be nothing to avoid. Try another --window or scene"
        )
    return None
