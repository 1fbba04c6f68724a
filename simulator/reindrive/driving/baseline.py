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
    time: float = 0.0
    """When the target is hit, or the street ends with that still to come."""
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
    if staging.ego_speed < -0.5:
        raise FitError(staging.name, staging.scene.name, "its ego starts in reverse, and a policy drives forwards only")
    run = Simulation(staging, bounds)
    while run.end is None:
        run.follow_route(min(run.vehicle.speed + GENTLE_ACCELERATION / run.fps, run.route.cruising_speed))
    if _planned_target(staging) and not _is_from_a_file(staging) and run.end is not End.COLLISION:
        # Edits may be timed for the recorded ego, whose speed varies.
        run = Simulation(staging, bounds)
        while run.end is None:
            run.follow_route(staging.plan.ego.speed_at(run.state.time + 1 / run.fps))
    if unfairness := _unfairness(run):
        raise FitError(staging.name, staging.scene.name, unfairness)
    hit = run.collision if run.end is End.COLLISION else None
    hit = hit if hit and hit.actor is not None else None
    target = hit.actor if hit else run.threat
    if target not in staging.actor_ids or target is None:
        return Baseline(hit)
    return Baseline(hit, target, run.time, sideways_travel(run, target))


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
