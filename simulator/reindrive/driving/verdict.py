"""An episode's verdict. Passed means that the test took place, and that the policy survived it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reindrive.criteria import COLLISION_MEASURES, Criterion
from reindrive.driving.baseline import Baseline, sideways_travel
from reindrive.driving.contact import Moment
from reindrive.driving.records import CriterionResult, Measures, Scores
from reindrive.driving.scores import measure
from reindrive.driving.simulation import End, Simulation
from reindrive.driving.threats import is_held_up
from reindrive.driving.twin import Twin, assumed_twin, first_crawl, left_its_line, needs_twin, swerved, usual_speed
from reindrive.status import Status

MIN_PROGRESS = 0.2
"""nuPlan's threshold for making progress at all."""
_UNFINISHED = (End.CUT_SHORT, End.LEFT_SCENE, End.SIMULATOR_FAULT)
_MANOEUVRE, _UNDER_WAY = 1.0, 0.3
"""Metres across the route that make a target's manoeuvre part of the test, and that show it has begun."""
_EXTREMES = {"max_lateral_acceleration": "lateral_acceleration", "max_jerk": "jerk"}


@dataclass(frozen=True)
class _Objection:
    status: Status
    reason: str
    moment: Moment
    remedy: str = ""
    forfeits: bool = False
    """The policy did not really drive, so what it avoided earns it nothing."""


def judge(
    run: Simulation, baseline: Baseline, criteria: Sequence[str], drive_twin: Callable[[], Twin] | None
) -> Scores:
    """`drive_twin` is called if the verdict depends on it. Without it, the run has to speak for itself."""
    rules = [Criterion.parse(text) for text in criteria]
    accident = _accident(run, accepts_collision=any(rule.measure in COLLISION_MEASURES for rule in rules))
    is_survived = accident is None and run.end not in _UNFINISHED
    twin = None
    if needs_twin(run, would_pass_a_collision_test=is_survived and baseline.target is not None):
        if drive_twin:
            twin = drive_twin()
        elif baseline.target:
            twin = assumed_twin(run)
    assert run.end is not None
    measures = measure(run.moments, run.end, goal=run.route.goal, collision=run.collision, reference=baseline.collision)
    results = [_check(rule, measures) for rule in rules]
    idling = _idling(run, twin, measures)
    # What the policy did wrong stands, even if the episode then could not go on.
    finding = (
        _policy_error(run)
        or accident
        or idling
        or _unfinished(run)
        or _missed_test(run, baseline, twin)
        or _unmet_criterion(run, results)
    )
    if finding and finding.status is Status.INVALID:
        _withhold(measures, None)
    elif idling or (finding and finding.forfeits):
        _withhold(measures, 0.0)
    elif run.end in _UNFINISHED:
        _withhold(measures, None)
    scores: Scores = {
        "status": finding.status if finding else Status.PASSED,
        "reason": finding.reason if finding else "",
        "finding": None,
        **measures,
        "criteria": results,
        "twin": {"least_speed": twin.least_speed, "met_target": twin.meets_target}
        if twin and not twin.is_assumed
        else None,
    }
    if finding:
        scores["finding"] = {"time": finding.moment.time, "station": finding.moment.station, "remedy": finding.remedy}
    return scores


def _withhold(measures: Measures, score: float | None) -> None:
    """Replace the scores that reward avoiding a collision: by 0, or by None where that is not known."""
    measures["neuroncap"] = None if measures["neuroncap"] is None else score
    measures["hd_score"] = score
    measures["speed_reduction"] = None
    if score is None:
        measures["progress"] = None


def _at(moment: Moment) -> str:
    return f"after {moment.time:.1f} s and {max(moment.station, 0):.0f} m"


def _for_nothing(twin: Twin) -> str:
    return "sooner than it could have reacted" if twin.is_assumed else "as it does without the scenario's actors too"


def _policy_error(run: Simulation) -> _Objection | None:
    if run.end is not End.POLICY_ERROR:
        return None
    return _Objection(Status.FAILED, f"the policy failed: {run.reason}", run.moments[-1], forfeits=True)


def _accident(run: Simulation, *, accepts_collision: bool) -> _Objection | None:
    hit = run.collision
    if run.end is End.COLLISION and hit and not (accepts_collision and hit.actor in run.staging.actor_ids):
        other = "a static obstacle" if hit.actor is None else repr(hit.actor)
        fault = "at fault" if hit.at_fault else "not at fault"
        reason = f"collision with {other} at {hit.impact_speed:.1f} m/s after {hit.time:.1f} s, {fault}"
        return _Objection(Status.FAILED, reason, run.moments[-1])
    for moment in run.moments:
        if not moment.on_road:
            side = "left" if moment.offset > 0 else "right"
            reason = f"the ego left the road {_at(moment)}, {abs(moment.offset):.1f} m {side} of its route"
            is_estimated = run.staging.drivable_area.source == "scene"
            remedy = "If that is road, give the scene's --drivable-area." if is_estimated else ""
            return _Objection(Status.FAILED, reason, moment, remedy)
    return None


def _idling(run: Simulation, twin: Twin | None, measures: Measures) -> _Objection | None:
    """Stopping or crawling for nothing."""
    if crawl := twin.crawl if twin else first_crawl(run):
        cause = _for_nothing(twin) if twin else "with nobody in its way"
        reason = f"the ego fell under half of the scenario's {usual_speed(run, crawl):.1f} m/s {_at(crawl)}, {cause}"
        return _Objection(Status.FAILED, reason, crawl, forfeits=True)
    # Where the scenario's own ego waits, no speed is too slow. But it went on, and so must the policy.
    last = run.moments[-1]
    progress = measures["progress"]
    is_stuck = twin is None and run.end is End.TIME_UP and progress is not None and progress < MIN_PROGRESS
    if is_stuck and not is_held_up(run.route, last, run.staging.ego_size, usual_speed(run, last)):
        reason = f"the ego covered {progress:.0%} of its route, with nobody in its way"
        return _Objection(Status.FAILED, reason, last, forfeits=True)
    return None


def _unfinished(run: Simulation) -> _Objection | None:
    if run.end not in _UNFINISHED:
        return None
    # The scenario's own faults come with their place, time and remedy.
    reason = f"{run.reason}, {_at(run.moments[-1])}" if run.remedy else run.reason
    return _Objection(Status.INVALID, reason, run.moments[-1], run.remedy)


def _missed_test(run: Simulation, baseline: Baseline, twin: Twin | None) -> _Objection | None:
    """A collision test that was survived without having been faced."""
    target = baseline.target
    if target is None:
        return None
    speed = run.route.cruising_speed
    planned = min(run.moments, key=lambda moment: abs(moment.time - baseline.time))
    remedy = f"Let the policy keep the test's {speed:.1f} m/s, or set the scenario's speed to the policy's."
    if twin and not twin.meets_target and twin.slowed_for_nothing:
        reason = (
            f"the ego missed {target!r} only by slowing from {speed:.1f} to {twin.least_speed:.1f} m/s, "
            f"{_for_nothing(twin)}"
        )
        return _Objection(Status.FAILED, reason, planned, forfeits=True)
    is_unfaced = (twin.is_same_drive or not twin.meets_target) if twin else not swerved(run)
    if is_unfaced and run.collision is None and left_its_line(run) and not swerved(run):
        reason = f"the ego missed {target!r} only by drifting off its route with its wheel held still, {_at(planned)}"
        return _Objection(Status.INVALID, reason, planned, "Let the policy steer along its route.")
    if is_unfaced and run.collision is None:
        reason = f"the ego would have missed {target!r} at its own pace, without reacting, {_at(planned)}"
        return _Objection(Status.INVALID, reason, planned, remedy)
    has_manoeuvre = baseline.target_sideways > _MANOEUVRE
    if target not in run.kinds or (has_manoeuvre and sideways_travel(run, target) < _UNDER_WAY):
        reason = f"{target!r} had not begun its manoeuvre {_at(run.moments[-1])}, as the ego never set it off"
        return _Objection(Status.INVALID, reason, planned, remedy)
    return None


def _unmet_criterion(run: Simulation, results: Sequence[CriterionResult]) -> _Objection | None:
    last = run.moments[-1]
    for result in results:
        if result["met"] is False:
            value = "unbounded" if result["value"] is None else f"{result['value']:.3g}"
            return _Objection(Status.FAILED, f"the criterion {result['rule']} is not met: it is {value}", last)
    for result in results:
        if result["met"] is None:
            reason = f"the criterion {result['rule']} cannot be measured in this episode"
            return _Objection(Status.INVALID, reason, last, "Give it only with scenarios that have this score.")
    return None


def _check(rule: Criterion, measures: Measures) -> CriterionResult:
    value = _value_of(rule.measure, measures)
    if value is None:
        return {"rule": str(rule), "value": None, "met": None}
    return {"rule": str(rule), "value": value if math.isfinite(value) else None, "met": rule.is_met_by(value)}


def _value_of(name: str, measures: Mapping[str, Any]) -> float | None:
    motion = measures["motion"]
    if name == "max_braking":
        return max(-motion["acceleration"][0], 0.0) if motion else None
    if name in _EXTREMES:
        return max(map(abs, motion[_EXTREMES[name]])) if motion else None
    if measures[name] is None:
        return {"impact_speed": 0.0, "min_time_to_collision": math.inf}.get(name)
    return float(measures[name])
