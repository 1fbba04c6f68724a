"""An episode's scores and verdict. A score that cannot be measured is None. docs/driving.md defines each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reindrive.driving.contact import Collision
from reindrive.driving.records import Scores
from reindrive.driving.simulation import End, Moment
from reindrive.status import Status
from reindrive_scene.geometry import Array

COMFORT_BOUNDS = {
    "acceleration": (-4.05, 2.40),
    "lateral_acceleration": (-4.89, 4.89),
    "jerk": (-8.37, 8.37),
    "yaw_rate": (-0.95, 0.95),
    "yaw_acceleration": (-1.93, 1.93),
}
MIN_PROGRESS = 0.2
"""nuPlan's threshold for making progress at all."""
_DIFFERENCE_SPAN = 0.5
"""Seconds over which derivatives are taken, so that comfort does not depend on the rate."""
_PLAN_LENGTH, _SAFE_TTC = 3.0, 1.0
_SHORTEST_GOAL = 2.0
_UNFINISHED = (End.LEFT_SCENE, End.SIMULATOR_FAULT)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """All that the scores are made from."""

    moments: Sequence[Moment]
    end: End
    goal: float
    """Metres of route that count as all of it."""
    reason: str = ""
    collision: Collision | None = None
    reference: Collision | None = None
    """What an ego that did nothing ran into."""
    held_up: bool = False


def score(outcome: Outcome) -> Scores:
    moments, hit = outcome.moments, outcome.collision
    times = np.array([moment.time for moment in moments])
    cut_short = outcome.end in _UNFINISHED
    off_road = _off_road(moments)
    progress = progress_of(outcome)
    motion = comfort_measures(moments)
    comfortable = None if motion is None else _within_bounds(motion)
    status, reason = _verdict(outcome, off_road, progress)
    own_hit = hit is not None and hit.actor is not None and moments[-1].gap < 0.05
    apart = [0.0 if own_hit and moment is moments[-1] else moment.gap for moment in moments]
    hd_score = None
    if not cut_short and progress is not None and comfortable is not None and None not in _road_flags(moments):
        hd_score = progress * float(np.mean(_hd_terms(moments, times, comfortable, hit)))
    extremes = None
    if motion is not None:
        extremes = {name: [float(values.min()), float(values.max())] for name, values in motion.items()}
    return {
        "status": status,
        "end": outcome.end.value,
        "reason": reason,
        "duration": float(times[-1]),
        "collision": hit is not None,
        "at_fault": hit.at_fault if hit else None,
        "collision_with": {"actor": hit.actor, "kind": hit.kind, "ego_side": hit.ego_side} if hit else None,
        "impact_speed": hit.impact_speed if hit else None,
        "reference_impact_speed": outcome.reference.impact_speed if outcome.reference else None,
        "min_time_to_collision": _finite(min(moment.time_to_collision for moment in moments)),
        "min_gap": _finite(min(apart)),
        "final_gap": _finite(apart[-1]),
        "final_speed": moments[-1].vehicle.speed,
        "off_road": off_road,
        "distance": moments[-1].vehicle.odometer,
        "progress": None if cut_short else progress,
        "comfort": None if comfortable is None else float(np.mean(comfortable)),
        "motion": extremes,
        "neuroncap": _neuroncap(outcome),
        "hd_score": 0.0 if outcome.end is End.POLICY_ERROR else hd_score,
    }


def progress_of(outcome: Outcome) -> float | None:
    if outcome.goal < _SHORTEST_GOAL:
        return None
    if outcome.end is End.ARRIVED:
        return 1.0
    return min(max(0.0, *(moment.station for moment in outcome.moments)) / outcome.goal, 1.0)


def comfort_measures(moments: Sequence[Moment]) -> dict[str, Array] | None:
    """Each quantity in `COMFORT_BOUNDS` at every moment, or None if the run is too short to tell."""
    times = np.array([moment.time for moment in moments])
    if times[-1] < 2 * _DIFFERENCE_SPAN - 1e-6:
        return None
    early = np.clip(times - _DIFFERENCE_SPAN / 2, 0, times[-1] - _DIFFERENCE_SPAN)

    def rate_of(values: Array) -> Array:
        return (np.interp(early + _DIFFERENCE_SPAN, times, values) - np.interp(early, times, values)) / _DIFFERENCE_SPAN

    speeds, yaws = np.array([(moment.vehicle.speed, moment.vehicle.yaw) for moment in moments]).T
    acceleration, yaw_rate = rate_of(speeds), rate_of(yaws)
    return {
        "acceleration": acceleration,
        "lateral_acceleration": speeds * yaw_rate,
        "jerk": rate_of(acceleration),
        "yaw_rate": yaw_rate,
        "yaw_acceleration": rate_of(yaw_rate),
    }


def _within_bounds(motion: dict[str, Array]) -> Array:
    return np.all([(low <= motion[name]) & (motion[name] <= high) for name, (low, high) in COMFORT_BOUNDS.items()], 0)


def _road_flags(moments: Sequence[Moment]) -> list[bool | None]:
    return [moment.on_road for moment in moments]


def _off_road(moments: Sequence[Moment]) -> bool | None:
    flags = _road_flags(moments)
    return True if False in flags else None if None in flags else False


def _neuroncap(outcome: Outcome) -> float | None:
    """Where doing nothing hits nobody there is nothing to avoid, and five stars would be a gift."""
    if outcome.reference is None or outcome.end in _UNFINISHED:
        return None
    if outcome.end is End.POLICY_ERROR:
        return 0.0
    if outcome.collision is None:
        return 5.0
    return 4 * max(0.0, 1 - outcome.collision.impact_speed / max(outcome.reference.impact_speed, 1e-9))


def _hd_terms(moments: Sequence[Moment], times: Array, comfortable: Array, hit: Collision | None) -> Array:
    """HUGSIM judges at each moment the plan for the next seconds. Here that plan is what was then driven."""
    ends = np.searchsorted(times, times + _PLAN_LENGTH + 1e-6)

    def holds_ahead(good: Sequence[bool | None] | Array) -> Array:
        lapses = np.concatenate([[0], np.cumsum(~np.array(good, bool))])
        return lapses[ends] == lapses[:-1]

    no_collision = holds_ahead(times < (hit.time - 1e-9 if hit else math.inf))
    safe = holds_ahead([moment.time_to_collision > _SAFE_TTC for moment in moments])
    return no_collision * holds_ahead(_road_flags(moments)) * (5 * safe + 2 * holds_ahead(comfortable)) / 7


def _verdict(outcome: Outcome, off_road: bool | None, progress: float | None) -> tuple[Status, str]:
    """What the policy did wrong stands, even if the episode then could not go on."""
    hit = outcome.collision
    if outcome.end is End.POLICY_ERROR:
        return Status.FAILED, f"the policy failed: {outcome.reason}"
    if outcome.end is End.COLLISION and hit:
        other = "a static obstacle" if hit.actor is None else repr(hit.actor)
        fault = "at fault" if hit.at_fault else "not at fault"
        return Status.FAILED, f"collision with {other} at {hit.impact_speed:.1f} m/s after {hit.time:.1f} s, {fault}"
    if off_road:
        left = next(moment.time for moment in outcome.moments if moment.on_road is False)
        return Status.FAILED, f"the ego left the road after {left:.1f} s"
    if outcome.end in _UNFINISHED:
        return Status.INVALID, outcome.reason
    if off_road is None:
        return (
            Status.INVALID,
            "the ego drove where no recorded vehicle did, and the scene has no map to say if that is road",
        )
    if progress is not None and progress < MIN_PROGRESS and not outcome.held_up:
        return Status.FAILED, f"the ego covered {progress:.0%} of its route, with nobody in its way"
    return Status.PASSED, ""


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
