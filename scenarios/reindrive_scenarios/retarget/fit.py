"""Finding the place and the time window in which a scenario file happens in a scene."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reindrive_scenarios.report import EncounterErrors, MotionErrors, PlanReport
from reindrive_scenarios.retarget.candidates import (
    MAX_ADDED_ACCELERATION,
    Candidate,
    EgoStart,
    Ranking,
    added_acceleration,
)
from reindrive_scenarios.retarget.encounter import (
    Encounter,
    Window,
    carried_on,
    choose_window,
    contact_time,
    find_encounter,
    first_contact,
    gaps_between,
    time_to_settle,
)
from reindrive_scenarios.retarget.live import LiveActors, find_cues
from reindrive_scenarios.retarget.requirements import (
    DoesNotFit,
    adverse_environment,
    check_test,
    check_window,
    missing_road,
)
from reindrive_scenarios.retarget.rollout import AFTERMATH, EGO_SPEED, SourceRollout, cornering_speed, play
from reindrive_scenarios.retarget.warp import Warp
from reindrive_scenarios.road.boxes import side_touched
from reindrive_scenarios.road.plan import Plan, colliding_actors, hiding, removal_cost, sample_times, unused_id
from reindrive_scenarios.road.street import EGO_OVERRUN, WALL_TOLERANCE, FitError, RecordedStreet, in_wall
from reindrive_scenarios.road.track import STEP, Track
from reindrive_scenarios.road.traffic import traffic_of
from reindrive_scenarios.scenario import Scenario
from reindrive_scene.support.errors import InputError

MAX_GAP_ERROR, MAX_TIME_ERROR = 0.25, 0.1
_MAX_SPEED_ERROR = (0.5, 0.1)
"""In m/s, or as a share of the speed if that is more. Lanes beside the ego's are longer or shorter in a bend."""
_TRIES_PER_FAMILY = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class _Job:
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
    job = _Job(street=street, rollout=rollout, encounter=encounter, window=chosen, closed_loop=closed_loop)
    adverse = adverse_environment(rollout, chosen)
    try:
        if adverse and closed_loop and not ignore_environment:
            remedy = "If the scene was recorded so, or it does not matter, pass --ignore-environment"
            raise DoesNotFit(f"it asks for {adverse}, and a scene shows only the light and weather it had. {remedy}")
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
    if adverse:
        notes.append(f"It asks for {adverse}, and is shown in the light and weather that the scene had.")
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


def _check_length(job: _Job) -> None:
    ego, window = job.rollout.ego, job.window
    travelled = np.interp([window.latest_start, window.earliest_end], ego.times, ego.travelled)
    if (length := travelled[1] - travelled[0]) > job.street.length + sum(EGO_OVERRUN):
        shorter = ". Or give a shorter --lead-time" if job.closed_loop and not window.by_hand else ""
        raise DoesNotFit(
            f"the ego needs {length:.0f} m of street, from {window.latest_start:.1f} to {window.earliest_end:.1f} s, "
            f"and the drive is {job.street.length:.0f} m long{_how_to_slow(job.rollout.scenario)}{shorter}"
        )


def _how_to_slow(scenario: Scenario) -> str:
    if scenario.takes_ego_speed:
        return ". A lower --ego-speed needs less"
    speeds = [name for name in scenario.parameters if "speed" in name.lower()]
    return f". A lower speed needs less: --set takes {', '.join(speeds[:4])}" if speeds else ". A longer drive would do"


def _cut_to_window(job: _Job) -> _Job:
    rows = slice(math.floor(job.window.start / STEP + 1e-6), math.floor((job.window.end + AFTERMATH) / STEP))
    ego, *actors = (track.part(rows) for track in (job.rollout.ego, *job.rollout.actors))
    return replace(job, rollout=replace(job.rollout, ego=ego, actors=actors))


def _search(job: _Job, placement: EgoStart | None) -> Plan:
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


def _plan(job: _Job, candidate: Candidate) -> Plan:
    """Look closely at a candidate, on the scenario's clock, and if it holds move it to the scene's."""
    street, rollout, encounter = job.street, job.rollout, job.encounter
    warp, start, end = candidate.warp(), candidate.start, candidate.end
    ego = replace(warp.track_in_scene(rollout.ego), tilts=None)
    whole = [warp.track_in_scene(actor) for actor in rollout.actors]
    actors = [_while_on_ground(street, ego, actor, start, end) for actor in whole]
    contact, encounter_errors = _compare(job, warp, ego, actors, start, end)
    critical = contact.time if contact else encounter.time
    ends_at_contact = contact is not None and not job.window.by_hand
    end = critical if ends_at_contact else end
    motion_errors = _measure_motion(job, ego, actors, start, end)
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


def _compare(
    job: _Job, warp: Warp, ego: Track, actors: list[Track], start: float, end: float
) -> tuple[Encounter | None, EncounterErrors]:
    """Measure the encounter in the scene, with the real boxes, against the same in the scenario's own world."""
    rollout, encounter = job.rollout, job.encounter
    hits = encounter.kind == "contact"
    contact = first_contact(ego, actors, start, end + 2 * MAX_TIME_ERROR * hits)
    if (contact and contact.partner) != (encounter.partner if hits else None):
        raise DoesNotFit("the street's bend would change who hits whom")
    figures: EncounterErrors = {"collision": None, "min_gap": None, "time_to_collision": None}
    times = np.append(np.arange(start, end, STEP), end)
    gap_error = time_error = 0.0
    for number, (source, actor) in enumerate(zip(rollout.actors, actors, strict=True)):
        wanted, got = (
            float(gaps_between(rollout.ego, source, times).min()),
            float(gaps_between(ego, actor, times).min()),
        )
        if number == encounter.partner:
            if not actor.present_at(encounter.time):
                raise DoesNotFit(in_wall(repr(actor.id)))
            got = 0.0 if contact else got
            figures["min_gap"] = {"scenario": round(wanted, 3), "scene": round(got, 3)}
        if number == encounter.partner or (wanted < 10 and math.isfinite(got)):
            gap_error = max(gap_error, abs(got - wanted))
    if gap_error > MAX_GAP_ERROR:
        raise DoesNotFit(f"the street's bend would change a minimum gap by {gap_error:.2f} m")

    if encounter.partner is not None and encounter.kind in ("contact", "near miss"):
        pair, source_pair = (ego, actors[encounter.partner]), (rollout.ego, rollout.actors[encounter.partner])
        if contact:
            left = [encounter.time - start, contact.time - start]
            sides = _sides(*pair, contact.time)
            if sides[0] != _sides(*source_pair, encounter.time)[0]:
                raise DoesNotFit("the street's bend would change where the ego is hit")
            figures["collision"] = {"with": pair[1].id, "ego_side": sides[0], "other_side": sides[1]}
        else:
            left = _times_left(warp, *source_pair, encounter.time)
        time_error = abs(left[1] - left[0])
        if time_error > MAX_TIME_ERROR:
            raise DoesNotFit(f"the street's bend would change the time to collision by over {MAX_TIME_ERROR:g} s")
        figures["time_to_collision"] = {"scenario": round(left[0], 3), "scene": round(left[1], 3)}
    return contact, figures | {"gap_error": round(gap_error, 3), "time_to_collision_error": round(time_error, 3)}


def _sides(ego: Track, other: Track, time: float) -> tuple[str, str]:
    own, theirs = ego.pose2d_at(time), other.pose2d_at(time)
    return side_touched(own, ego.size, theirs, other.size), side_touched(theirs, other.size, own, ego.size)


def _times_left(warp: Warp, ego: Track, other: Track, time: float) -> list[float]:
    """Seconds to contact if both held their velocities from `time`: as in the file, and round the street's bend."""
    straight = [carried_on(track, time) for track in (ego, other)]
    bent = [warp.track_in_scene(track) for track in straight]
    wanted, got = (contact_time(own, theirs, time, time + 5.0) for own, theirs in (straight, bent))
    if wanted is None and got is None:  # They only graze, between two samples.
        return [0.0, 0.0]
    return [math.inf if each is None else each - time for each in (wanted, got)]


def _measure_motion(job: _Job, ego: Track, actors: list[Track], start: float, end: float) -> MotionErrors:
    street, rows = job.street, (ego.times > start - STEP / 2) & (ego.times < end + STEP / 2)
    if street.clearance(ego.poses2d[rows], ego.size).min() < -WALL_TOLERANCE:
        raise DoesNotFit(in_wall("the ego"))
    acceleration = speed_error = off_road = 0.0
    for source, track in zip([job.rollout.ego, *job.rollout.actors], [ego, *actors], strict=True):
        seen = rows & track.present & np.roll(track.present, -1) & street.in_sight(ego.poses2d, track.poses2d)
        added = added_acceleration(track.poses2d[:, 2], source.poses2d[:, 2], source.speeds, track.times)[seen]
        errors = np.abs(track.speeds - source.speeds)[seen]
        if (errors > np.maximum(_MAX_SPEED_ERROR[0], _MAX_SPEED_ERROR[1] * np.abs(source.speeds[seen]))).any():
            raise DoesNotFit(f"the street's bend would change the speed of {track.id!r} by {errors.max():.1f} m/s")
        acceleration, speed_error = added.max(initial=acceleration), errors.max(initial=speed_error)
        if track.kind.is_vehicle and seen.any():
            off_road = max(off_road, street.off_road(track.poses2d[seen], track.size).mean())
    if acceleration > MAX_ADDED_ACCELERATION:
        raise DoesNotFit(f"the street's bends would add {acceleration:.1f} m/s² of lateral acceleration")
    path_error = np.abs(street.centre.locate(ego.poses2d[rows])[:, 1]).max()
    return {
        "path_error": round(float(path_error), 3),
        "speed_error": round(float(speed_error), 3),
        "added_lateral_acceleration": round(float(acceleration), 3),
        "share_off_road": round(float(off_road), 3),
    }
