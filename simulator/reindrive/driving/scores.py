"""What is measured of an episode. A measure that cannot be taken is None. docs/driving.md defines each."""

import math
from collections.abc import Sequence

import numpy as np

from reindrive.driving.contact import Collision, Moment
from reindrive.driving.records import Measures
from reindrive.driving.simulation import End
from reindrive_scene.geometry import Array

COMFORT_BOUNDS = {
    "acceleration": (-4.05, 2.40),
    "lateral_acceleration": (-4.89, 4.89),
    "jerk": (-8.37, 8.37),
    "yaw_rate": (-0.95, 0.95),
    "yaw_acceleration": (-1.93, 1.93),
}
_DIFFERENCE_SPAN = 0.5
"""Seconds over which derivatives are taken, so that comfort does not depend on the rate."""
_PLAN_LENGTH, _SAFE_TTC = 3.0, 1.0
_SHORTEST_GOAL = 2.0
_TOUCHING = 0.05


def measure(
    moments: Sequence[Moment],
    end: End,
    *,
    goal: float,
    collision: Collision | None = None,
    reference: Collision | None = None,
) -> Measures:
    """`goal` is the metres of route that count as all of it, and `reference` what an ego that held its speed hit."""
    last = moments[-1]
    progress = _progress(moments, end, goal)
    motion = comfort_measures(moments)
    comfortable = None if motion is None else _within_bounds(motion)
    final_gap = 0.0 if collision and collision.actor is not None and last.gap < _TOUCHING else last.gap
    impact_speed = collision.impact_speed if collision else None
    measures: Measures = {
        "end": end.value,
        "duration": float(last.time),
        "test_speed": moments[0].vehicle.speed,
        "collision": collision is not None,
        "at_fault": collision.at_fault if collision else None,
        "collision_with": None,
        "impact_speed": impact_speed,
        "reference_impact_speed": reference.impact_speed if reference else None,
        "speed_reduction": reference.impact_speed - (impact_speed or 0.0) if reference else None,
        "min_time_to_collision": _finite(min(moment.time_to_collision for moment in moments)),
        "min_gap": _finite(min(final_gap, *(moment.gap for moment in moments))),
        "final_gap": _finite(final_gap),
        "final_speed": last.vehicle.speed,
        "off_road": not all(moment.on_road for moment in moments),
        "distance": last.vehicle.odometer,
        "progress": progress,
        "comfort": None if comfortable is None else float(np.mean(comfortable)),
        "motion": None,
        "neuroncap": _neuroncap(collision, reference),
        "hd_score": None,
    }
    if collision:
        measures["collision_with"] = {"actor": collision.actor, "kind": collision.kind, "ego_side": collision.ego_side}
    if motion is not None:
        measures["motion"] = {name: [float(values.min()), float(values.max())] for name, values in motion.items()}
    if progress is not None and comfortable is not None:
        measures["hd_score"] = progress * float(np.mean(_hd_terms(moments, comfortable, collision)))
    return measures


def comfort_measures(moments: Sequence[Moment]) -> dict[str, Array] | None:
    """Each quantity in `COMFORT_BOUNDS` at every moment, or None if the run is too short to tell."""
    times = np.array([moment.time for moment in moments])
    if times[-1] < 2 * _DIFFERENCE_SPAN - 1e-6:
        return None
    early = np.clip(times - _DIFFERENCE_SPAN / 2, 0, times[-1] - _DIFFERENCE_SPAN)

    def rate_of(values: Array) -> Array:
        return (np.interp(early + _DIFFERENCE_SPAN, times, values) - np.interp(early, times, values)) / _DIFFERENCE_SPAN

    speeds = np.array([moment.vehicle.speed for moment in moments])
    acceleration = rate_of(speeds)
    yaw_rate = rate_of(np.array([moment.vehicle.yaw for moment in moments]))
    return {
        "acceleration": acceleration,
        "lateral_acceleration": speeds * yaw_rate,
        "jerk": rate_of(acceleration),
        "yaw_rate": yaw_rate,
        "yaw_acceleration": rate_of(yaw_rate),
    }


def _progress(moments: Sequence[Moment], end: End, goal: float) -> float | None:
    if goal < _SHORTEST_GOAL:
        return None
    if end is End.ARRIVED:
        return 1.0
    return min(max(0.0, *(moment.station for moment in moments)) / goal, 1.0)


def _within_bounds(motion: dict[str, Array]) -> Array:
    return np.all([(low <= motion[name]) & (motion[name] <= high) for name, (low, high) in COMFORT_BOUNDS.items()], 0)


def _neuroncap(collision: Collision | None, reference: Collision | None) -> float | None:
    """Where doing nothing hits nobody there is nothing to avoid, and five stars would be a gift."""
    if reference is None:
        return None
    if collision is None:
        return 5.0
    return 4 * max(0.0, 1 - collision.impact_speed / max(reference.impact_speed, 1e-9))


def _hd_terms(moments: Sequence[Moment], comfortable: Array, hit: Collision | None) -> Array:
    """HUGSIM judges at each moment the plan for the next seconds. Here that plan is what was then driven."""
    times = np.array([moment.time for moment in moments])
    ends = np.searchsorted(times, times + _PLAN_LENGTH + 1e-6)

    def holds_ahead(good: Sequence[bool] | Array) -> Array:
        lapses = np.concatenate([[0], np.cumsum(~np.array(good, bool))])
        return lapses[ends] == lapses[:-1]

    no_collision = holds_ahead(times < (hit.time - 1e-9 if hit else math.inf))
    on_road = holds_ahead([moment.on_road for moment in moments])
    safe = holds_ahead([moment.time_to_collision > _SAFE_TTC for moment in moments])
    return no_collision * on_road * (5 * safe + 2 * holds_ahead(comfortable)) / 7


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
