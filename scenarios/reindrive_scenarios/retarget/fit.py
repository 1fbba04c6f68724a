"""Finding the place and the time window in which a scenario file happens in a scene."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reindrive_scenarios.report import PlanReport
from reindrive_scenarios.retarget.candidates import (
    Candidate,
    EgoStart,
    Ranking,
)
from reindrive_scenarios.retarget.encounter import (
    Encounter,
    Window,
    choose_window,
    find_encounter,
    time_to_settle,
    time_to_stop,
)
from reindrive_scenarios.retarget.fidelity import compare_encounter, measure_motion
from reindrive_scenarios.retarget.live import LiveActors, find_cues
from reindrive_scenarios.retarget.requirements import (
    DoesNotFit,
    check_test,
    check_window,
    missing_road,
    undrawn_environment,
)
from reindrive_scenarios.retarget.rollout import AFTERMATH, EGO_SPEED, SourceRollout, cornering_speed, play
from reindrive_scenarios.road.plan import Plan, colliding_actors, hiding, removal_cost, sample_times, unused_id
from reindrive_scenarios.road.street import EGO_OVERRUN, WALL_TOLERANCE, FitError, RecordedStreet, in_wall
from reindrive_scenarios.road.track import STEP, Track
from reindrive_scenarios.road.traffic import traffic_of
from reindrive_scenarios.scenario import Scenario
from reindrive_scene.support.errors import InputError

_TRIES_PER_FAMILY = 8
_SPARE = 1.0
"""Metres, as starts are only tried at intervals."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _FitRequest:
    street: RecordedStreet
    rollout: SourceRollout
    encounter: Encounter
    window: Window
    closed_loop: bool


def fit_scenario(
    street: RecordedStreet,
    scenario: Scenario,
    *,
    window: tuple[float, float] | None,
    placement: EgoStart | None,
    ego_speed: float | None,
    lead_time: float | None,
    ignore_environment: bool,
    closed_loop: bool,
) -> Plan:
    rollout = _played(scenario, ego_speed, until=window[1] if window else None)
    start, end = window or (0.0, rollout.end)
    if end > rollout.end + STEP:
        raise InputError(f"{scenario.path}: ends at {rollout.end:.2f} s, before the window does at {end:g} s")
    encounter = find_encounter(rollout.ego, rollout.actors, start, end)
    if window:
        chosen = Window(start=start, end=end, latest_start=start, earliest_end=end, by_hand=True)
    else:
        chosen = choose_window(rollout, encounter, closed_loop=closed_loop, lead_time=lead_time)
        if closed_loop and placement is None:  # A test starts at the same moment on every street.
            chosen = replace(chosen, latest_start=chosen.start)
    job = _FitRequest(street=street, rollout=rollout, encounter=encounter, window=chosen, closed_loop=closed_loop)
    undrawn = undrawn_environment(rollout, chosen)
    try:
        if undrawn and closed_loop and not ignore_environment:
            remedy = "If the scene was recorded so, or it does not matter, pass --ignore-environment"
            raise DoesNotFit(f"it asks for {undrawn}, and only fog and rain can be added to a scene. {remedy}")
        check_window(rollout, encounter, chosen)
        if lead_time is not None and (given := encounter.time - chosen.start) < lead_time - STEP:
            raise DoesNotFit(f"it has only {given:.1f} s before its critical moment. Give a shorter --lead-time")
        if closed_loop:
            check_test(rollout, encounter, chosen)
        _check_length(job)
        plan = _search(_cut_to_window(job), placement)
        left_out = plan.report["left_out"]
        if scenario.missing_road and plan.actors and len(left_out) == len(plan.actors):
            raise missing_road(scenario.missing_road)
    except DoesNotFit as failure:
        raise FitError(str(scenario.path), street.name, str(failure)) from None
    notes = list(scenario.notes)
    if undrawn:
        notes.append(f"It asks for {undrawn}, which is not drawn.")
    if rollout.never_started:
        notes.append(f"These events never start: {', '.join(rollout.never_started)}.")
    if left_out:
        notes.append(f"These are too far off to be in the scene: {', '.join(left_out)}.")
    if ego_speed is not None and not scenario.takes_ego_speed:
        notes.append(f"--ego-speed is not used, as the file itself says how {scenario.ego} moves.")
    return replace(plan, report={**plan.report, "notes": notes})


def _played(scenario: Scenario, ego_speed: float | None, until: float | None) -> SourceRollout:
    if ego_speed is not None or not scenario.ego_needs_driver:
        return play(scenario, ego_speed=ego_speed if scenario.takes_ego_speed else None, until=until)
    rollout = play(scenario, ego_speed=EGO_SPEED, until=until)
    critical = find_encounter(rollout.ego, rollout.actors, 0.0, rollout.end).time
    slower = cornering_speed(rollout.ego, critical)
    return play(scenario, ego_speed=slower, until=until) if slower < EGO_SPEED else rollout


def _check_length(job: _FitRequest) -> None:
    ego, window = job.rollout.ego, job.window
    travelled = np.interp([window.latest_start, window.earliest_end], ego.times, ego.travelled)
    if (length := travelled[1] - travelled[0]) > (room := job.street.length + sum(EGO_OVERRUN)):
        shorter = _how_to_shorten(job, travelled[1] - room) if job.closed_loop and not window.by_hand else ""
        raise DoesNotFit(
            f"the ego needs {length:.0f} m of street, from {window.latest_start:.1f} to {window.earliest_end:.1f} s, "
            f"and the drive is {job.street.length:.0f} m long{_how_to_slow(job.rollout.scenario)}{shorter}"
        )


def _how_to_shorten(job: _FitRequest, travelled: float) -> str:
    """The longest lead time with which the ego starts after it has travelled this far, if it can still stop."""
    ego = job.rollout.ego
    start = float(np.interp(travelled + _SPARE, ego.travelled, ego.times))
    lead_time = math.floor(10 * (job.encounter.time - start)) / 10
    needed = time_to_stop(ego.speed_at(start)) if job.encounter.kind == "contact" else 0.1
    if lead_time < needed:
        return ". A shorter --lead-time would leave no room to stop"
    return f". Or start later, with --lead-time {lead_time:g} or less"


def _how_to_slow(scenario: Scenario) -> str:
    if scenario.takes_ego_speed:
        return ". A lower --ego-speed needs less"
    speeds = [name for name in scenario.parameters if "speed" in name.lower() and not name.startswith("_")]
    return f". A lower speed needs less: --set takes {', '.join(speeds[:4])}" if speeds else ". A longer drive would do"


def _cut_to_window(job: _FitRequest) -> _FitRequest:
    rows = slice(math.floor(job.window.start / STEP + 1e-6), math.floor((job.window.end + AFTERMATH) / STEP))
    ego, *actors = (track.part(rows) for track in (job.rollout.ego, *job.rollout.actors))
    return replace(job, rollout=replace(job.rollout, ego=ego, actors=actors))


def _search(job: _FitRequest, placement: EgoStart | None) -> Plan:
    reason = ""
    for window in _windows_to_try(job.window, placement):
        ranking = Ranking(job.street, job.rollout, job.encounter, window, placement)
        best: tuple[float, Plan] | None = None
        tries: Counter[str] = Counter()
        failures = []
        for candidate in ranking.candidates:
            if best and candidate.cost >= best[0]:
                break
            tries[candidate.family] += 1
            if tries[candidate.family] > _TRIES_PER_FAMILY * (1 if best else 2):
                continue
            try:
                plan = _plan(job, candidate)
            except DoesNotFit as failure:
                failures.append(str(failure))
                continue
            cost = candidate.cost + removal_cost(job.street, set(plan.removed))
            if best is None or cost < best[0]:
                best = (cost, plan)
        if best:
            return replace(best[1], report={**best[1].report, "cost": round(best[0], 3)})
        reason = failures[0] if failures else ranking.reason
    raise DoesNotFit(reason if placement else f"wherever it is put, something is wrong; at best, {reason}")


def _windows_to_try(window: Window, placement: EgoStart | None) -> Iterator[Window]:
    """The search settles the start by itself. With the ego's place given, each start is a search of its own."""
    if placement is None:
        yield window
        return
    for start in [*np.arange(window.start, window.latest_start - STEP, 10 * STEP).tolist(), window.latest_start]:
        yield replace(window, start=start, latest_start=start)


def _plan(job: _FitRequest, candidate: Candidate) -> Plan:
    """Look closely at a candidate, on the scenario's clock, and if it holds move it to the scene's."""
    street, rollout, encounter = job.street, job.rollout, job.encounter
    warp, start, end = candidate.warp(), candidate.start, candidate.end
    ego = replace(warp.track_in_scene(rollout.ego), tilts=None)
    whole = [warp.track_in_scene(actor) for actor in rollout.actors]
    actors = [_while_on_ground(street, ego, actor, start, end) for actor in whole]
    contact, encounter_errors = compare_encounter(rollout, encounter, warp, ego, actors, start, end)
    critical = contact.time if contact else encounter.time
    ends_at_contact = contact is not None and not job.window.by_hand
    end = critical if ends_at_contact else end
    motion_errors = measure_motion(street, rollout, ego, actors, start, end)
    horizon = end if job.window.by_hand else max(end, critical + time_to_settle(ego.speed_at(start)))
    if job.closed_loop:  # A test's actors are there throughout, even where the ground was never seen.
        actors = whole

    station, offset, _ = street.centre.locate(ego.pose2d_at(start)).tolist()
    # Where the recorded ego waited, any time will do, so take one that leaves enough of the recording.
    began = np.clip(street.times[-1] - (end - start), street.time_at(station - 1), street.time_at(station + 0.01))
    delay = float(began) - start
    taken = {*street.actors, *rollout.scenario.entities}
    names = {actor.id: unused_id(actor.id, taken) if actor.id in street.actors else actor.id for actor in actors}
    ego = replace(ego, times=ego.times + delay)
    actors = [replace(actor, id=names[actor.id], times=actor.times + delay) for actor in actors]
    partner = None if encounter.partner is None else actors[encounter.partner]

    until = delay + (horizon if job.closed_loop else end)
    times = sample_times(start + delay, until)
    removed = colliding_actors(street, [ego], start + delay, end + delay) | colliding_actors(
        street, actors, start + delay, until
    )
    removed |= traffic_of(street).popping(street, times, ego.pose2d_at(np.minimum(times, end + delay)))
    if partner is not None:
        removed |= hiding(street, ego, partner, start + delay, critical + delay)
    onset = job.window.onset
    report: PlanReport = {
        "window": [round(start, 3), round(end, 3)],
        "onset": None if onset is None else round(onset, 3),
        "critical": {"kind": encounter.kind, "time": round(critical, 3), "with": partner.id if partner else None},
        "placement": {"along": round(station, 2), "left": round(offset, 2), "rigid": candidate.family == "rigid"},
        "driven_at": rollout.ego_speed,
        **encounter_errors,
        **motion_errors,
        "left_out": [actor.id for actor in actors if not actor.present_at(times).any()],
        "passed_over_or_under": rollout.unmet,
    }
    return Plan(
        ego=ego,
        actors=actors,
        start=start + delay,
        end=end + delay,
        horizon=horizon + delay,
        critical=None if encounter.kind == "none" else critical + delay,
        partner=partner,
        ends_at_contact=ends_at_contact,
        removed=frozenset(removed),
        report=report,
        weather=[(each.time + delay, each.weather) for each in rollout.environments],
        live_actors=partial(LiveActors, street, rollout, warp, dict(zip(names, actors, strict=True)), start, delay),
        cues=lambda: {names[name]: time + delay for name, time in find_cues(rollout, start, end).items()},
    )


def _while_on_ground(street: RecordedStreet, ego: Track, actor: Track, start: float, end: float) -> Track:
    """An actor enters and leaves where the scene's open ground does, which must be out of the ego's sight."""
    clear = street.clearance(actor.poses2d, actor.size) >= -WALL_TOLERANCE
    window = (actor.times > start - STEP) & (actor.times < end + STEP)
    distances = np.where(actor.present & window, np.hypot(*(actor.poses2d - ego.poses2d)[:, :2].T), np.inf)
    runs = np.cumsum(~clear)
    present = actor.present & clear & (runs == runs[np.argmin(distances)])
    noticed = actor.present & ~present & window & street.in_sight(ego.poses2d, actor.poses2d)
    if noticed.any():
        raise DoesNotFit(in_wall(repr(actor.id), float(actor.times[np.argmax(noticed)])))
    return replace(actor, present=present)
