"""Turning edits into tracks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from reindrive_scenarios.edits import ActorEdit, Change, Edits, EgoEdit, Place, Waypoint
from reindrive_scenarios.report import CriticalKind, PlanReport
from reindrive_scenarios.retarget.encounter import first_contact, time_to_settle, time_to_stop
from reindrive_scenarios.retarget.rollout import AFTERMATH
from reindrive_scenarios.road.curve import composed, stacked
from reindrive_scenarios.road.plan import Plan, ScriptedActors, colliding_actors, sample_times
from reindrive_scenarios.road.street import FitError, RecordedStreet, in_wall
from reindrive_scenarios.road.track import STEP, Track, driven, interpolated
from reindrive_scenarios.road.traffic import traffic_of
from reindrive_scenarios.road.vehicle_signals import is_flash_on
from reindrive_scene.assets.model_files import is_model_file, read_model_file
from reindrive_scene.assets.shapes import SHAPES
from reindrive_scene.geometry import Array, Size
from reindrive_scene.state import USUAL_SIZE, Kind, Lights
from reindrive_scene.support.errors import InputError, suggestion

MAX_EXTRA_TIME = 30.0
"""Seconds by which edits may outlast the recording."""
_BRUSH = round(0.5 / STEP)
"""An edited actor may be in an obstacle for fewer steps than this: a pole, a bush, a trace of something that moved."""
_CHILD_CYCLIST = (1.3, 0.5, 1.3)

_Route = Callable[[Array], Array]
"""The places at distances along an actor's path."""


def plan_edits(street: RecordedStreet, edits: Edits, name: str, *, closed_loop: bool = False) -> Plan:
    duration = float(street.times[-1])
    start, end = edits.start, duration if edits.end is None else edits.end
    if start > duration or end > duration + MAX_EXTRA_TIME:
        raise FitError(name, street.name, f"it runs from {start:g} to {end:g} s, and the drive lasts {duration:.1f} s")
    as_recorded = edits.ego == EgoEdit() and end <= duration + 1e-6
    ego = edited_ego(street, edits.ego, start, end)
    if not as_recorded:
        end = _checked_ego(street, ego, start, end, name, may_end_early=edits.end is None)
    actors = []
    for actor, edit in edits.actors.items():
        _check_name(street, actor, edit, name)
        if not edit.remove:
            base, route = _base(street, actor, edit, ego.times)
            actors.append(_edited(street, base, edit, start, route))
    contact = first_contact(ego, actors, start, end)
    ends_at_contact = contact is not None and edits.end is None
    marked = edits.critical if edits.critical is not None and start <= edits.critical <= end else None
    critical = contact.time if contact else marked
    if contact and closed_loop and contact.time - start < (needed := time_to_stop(ego.speed_at(start))):
        left = f"it leaves the ego {contact.time - start:.1f} s before contact"
        raise FitError(name, street.name, f"{left}, and reacting and stopping take {needed:.1f} s")
    end = contact.time if contact and ends_at_contact else end
    grounded = [_on_ground(street, ego, actor, edits.actors[actor.id], start, end, name) for actor in actors]
    # An ego that drives otherwise could see an actor leave the open ground, so in a run nobody does.
    staying = [replace(track, present=whole.present) for track, whole in zip(grounded, actors, strict=True)]
    actors = grounded
    partner = None if contact is None or contact.partner is None else actors[contact.partner]

    removed = set()
    if not as_recorded:
        shown = sample_times(start, end)
        removed = colliding_actors(street, [ego], start, end, headway=0.0)
        removed |= traffic_of(street).popping(street, shown, ego.pose2d_at(shown))
    removed -= edits.actors.keys()
    removed |= {actor for actor, edit in edits.actors.items() if edit.remove}
    kind: CriticalKind = "contact" if contact else "none" if critical is None else "manoeuvre"
    report: PlanReport = {
        "window": [round(start, 3), round(end, 3)],
        "critical": {"kind": kind, "time": critical and round(critical, 3), "with": partner.id if partner else None},
    }
    if edits.parameters:
        report["parameters"] = edits.parameters
    return Plan(
        ego=ego,
        actors=actors,
        start=start,
        end=end,
        horizon=end + time_to_settle(ego.speed_at(start)),
        critical=critical,
        partner=partner,
        ends_at_contact=ends_at_contact,
        ego_as_recorded=as_recorded,
        removed=frozenset(removed),
        live_actors=partial(ScriptedActors, street, staying, start),
        weather=[(0.0, edits.weather.weather())],
        report=report,
    )


def edited_ego(street: RecordedStreet, edit: EgoEdit, start: float, end: float) -> Track:
    times = STEP * np.arange(int(start / STEP), int((end + AFTERMATH) / STEP))
    return _edited(street, _recorded_ego(street, times), ActorEdit(**dict(edit)), start)


def _check_name(street: RecordedStreet, actor: str, edit: ActorEdit, name: str) -> None:
    if (edit.insert or edit.clone) and actor in street.actors:
        raise InputError(f"{name}: {street.name} has recorded an actor {actor!r}, so a new one needs another id")
    recorded = edit.clone or actor
    if not edit.insert and recorded not in street.actors:
        raise InputError(f"{name}: {street.name} has no actor {recorded!r}. {suggestion(recorded, street.actors)}")


def _recorded_ego(street: RecordedStreet, times: Array) -> Track:
    """Past the recording's end it drives on at its last speed."""
    poses2d = interpolated(times, street.times, street.ego_poses2d)
    late = times > street.times[-1]
    if len(street.times) > 1:
        speed = np.hypot(*np.diff(street.ego_poses2d[-2:, :2], axis=0)[0]) / np.diff(street.times[-2:])[0]
        poses2d[late] = street.onward(street.ego_poses2d[-1], speed * (times[late] - street.times[-1]))
    present = np.ones(len(times), bool)
    return Track(id="ego", kind=Kind.CAR, size=street.ego_size, times=times, poses2d=poses2d, present=present)


def _base(street: RecordedStreet, actor: str, edit: ActorEdit, times: Array) -> tuple[Track, _Route | None]:
    """The track that an actor's moves, turns and changes of speed are made on top of."""
    recorded = None if edit.insert else street.actors[edit.clone or actor]
    present, route = np.ones(len(times), bool), None
    if edit.place:
        route = _straight_from(street, edit.place)
        poses2d = route(np.zeros(len(times)))
    elif edit.path:
        poses2d = _through(street, edit.path, times)
    else:
        track = traffic_of(street).tracks[edit.clone or actor]
        poses2d, present = track.pose2d_at(times), track.present_at(times)
    kind = recorded.kind if recorded else edit.insert
    assert kind is not None
    if edit.lights and not kind.has_lights:
        raise InputError(f"actor {actor!r} is a {kind}, and only vehicles and motorcycles have lights")
    own_size = _size_of_look(street, edit.looks_like or "", kind)
    size = edit.size or (recorded.size if recorded else own_size)
    base = Track(id=actor, kind=kind, size=size, times=times, poses2d=poses2d, present=present)
    base = replace(base, looks_like=edit.looks_like or edit.clone, colour=edit.colour, class_name=edit.class_name)
    return replace(base, recorded=recorded), route


def _size_of_look(street: RecordedStreet, name: str, kind: Kind) -> Size:
    if name in street.actors:
        return street.actors[name].size
    if is_model_file(name):
        return read_model_file(name, kind).model.size
    if name == "child" and kind is Kind.CYCLIST:
        return _CHILD_CYCLIST
    return SHAPES[name][1] if name in SHAPES and kind not in (Kind.CYCLIST, Kind.MOTORCYCLE) else USUAL_SIZE[kind]


def _straight_from(street: RecordedStreet, place: Place) -> _Route:
    yaw = np.radians(place.yaw_deg)
    if abs(np.sin(yaw)) > 0.7:
        return lambda metres: composed(street.centre.at(place.along, place.left, yaw), stacked(metres, 0, 0))
    return lambda metres: street.centre.at(place.along + metres * np.cos(yaw), place.left + metres * np.sin(yaw), yaw)


def _through(street: RecordedStreet, path: Sequence[Waypoint], times: Array) -> Array:
    """Smoothly through waypoints. The actor stands at the first until then, and at the last after."""
    from scipy.interpolate import PchipInterpolator  # Slow to import, and only waypoints need it.

    given = np.array([(waypoint.time, waypoint.along, waypoint.left, waypoint.yaw_deg or 0) for waypoint in path])
    held = np.clip(times, path[0].time, path[-1].time)
    along, left, yaw = PchipInterpolator(given[:, 0], given[:, 1:])(held).T  # PCHIP never overshoots a waypoint.
    poses2d = street.centre.at(along, left, np.radians(yaw))
    steps = np.gradient(poses2d[:, :2], axis=0)
    moving = np.hypot(*steps.T) > 0.1 * STEP
    if moving.any() and path[0].yaw_deg is None:
        poses2d[:, 2] = np.interp(times, times[moving], np.unwrap(np.arctan2(*steps[moving].T[::-1])))
    return poses2d


def _own_route(street: RecordedStreet, base: Track) -> _Route:
    def route(metres: Array) -> Array:
        poses2d = interpolated(metres, base.travelled, base.poses2d)
        for end, beyond in ((0, metres < 0), (-1, metres > base.travelled[-1])):
            poses2d[beyond] = street.onward(base.poses2d[end], metres[beyond] - base.travelled[end])
        return poses2d

    return route


def _done(change: Change, times: Array) -> Array:
    """How much of a change has happened, easing in and out."""
    if not change.duration:
        return (times >= change.start - 1e-9).astype(float)
    return (1 - np.cos(np.pi * np.clip((times - change.start) / change.duration, 0, 1))) / 2


def _edited(street: RecordedStreet, base: Track, edit: ActorEdit, start: float, route: _Route | None = None) -> Track:
    times, metres = base.times, base.travelled
    moves, turns = np.zeros((len(times), 3)), np.zeros((len(times), 3))
    sideways = np.zeros(len(times))
    for move in edit.move:
        moves += _done(move, times)[:, None] * (move.ahead, move.left, move.up)
        sideways += np.gradient(_done(move, times), STEP) * move.left if move.duration else 0
    for turn in edit.rotate:
        turns += _done(turn, times)[:, None] * np.radians([turn.yaw_deg, turn.pitch_deg, turn.roll_deg])
    poses2d, present = base.poses2d, base.present
    if edit.changes_speed:
        metres = _metres_driven(base, edit, start)
        present = np.maximum.accumulate(present)
    if edit.changes_speed or moves[:, 0].any():
        poses2d = (route or _own_route(street, base))(metres + moves[:, 0])
    speeds = np.gradient(metres, STEP)
    steering = np.arctan(sideways * speeds / (speeds**2 + 1))  # Someone who stands still slides over instead.
    return replace(
        base,
        poses2d=composed(poses2d, stacked(0, moves[:, 1], steering + turns[:, 0])),
        present=present,
        tilts=stacked(moves[:, 2], turns[:, 1], turns[:, 2]),
        switches=_switches(base, edit),
    )


def _switches(base: Track, edit: ActorEdit) -> Array | None:
    """None for a recorded actor that keeps its speed, whose photographs show its lamps as they were."""
    is_driven = base.recorded is None or edit.changes_speed or edit.path
    if not (is_driven or edit.lights):
        return None
    switches = np.zeros((len(base.times), 2), int)
    switches[:, 0] = Lights.NONE if is_driven else ~Lights.NONE
    for light in edit.lights:
        lamps, seconds = Lights[light.name.upper()], base.times - light.start + 1e-9
        lit = (seconds >= 0) & (seconds < (np.inf if light.duration is None else light.duration))
        switches[lit & is_flash_on(seconds) if lamps & Lights.HAZARD else lit, 1] |= lamps
    return switches


def _metres_driven(base: Track, edit: ActorEdit, start: float) -> Array:
    times = base.times
    speeds = np.gradient(base.travelled, STEP) if edit.speed is None else np.full(len(times), edit.speed)
    if edit.speed is None and base.present.any():  # One that has left the recording still has its last speed.
        known = base.present & np.roll(base.present, -2)
        speeds = np.interp(times, times[known], speeds[known]) if known.any() else speeds
    speeds = speeds * edit.speed_factor
    for change in sorted(edit.speed_change, key=lambda change: change.start):
        before = np.interp(change.start, times, speeds)
        ramp = np.interp(times, [change.start, change.start + max(change.duration, 1e-9)], [before, change.to])
        speeds = np.where(times >= change.start, ramp if change.duration else change.to, speeds)
    metres = driven(speeds, STEP)
    return metres - np.interp(start, times, metres - base.travelled)


def _lasting(flags: Array) -> Array:
    """Without the runs that are shorter than `_BRUSH`."""
    brush = np.ones(_BRUSH)
    return np.convolve(np.convolve(flags, brush, "valid") == _BRUSH, brush) > 0


def _checked_ego(
    street: RecordedStreet, ego: Track, start: float, end: float, name: str, *, may_end_early: bool
) -> float:
    """The end, brought forward if a faster ego runs out of street."""
    shown = (ego.times >= start - STEP) & (ego.times <= end)
    beyond = shown & (street.overrun(street.centre.locate(ego.poses2d)[:, 0]) > (0.1 if may_end_early else 1))
    if beyond.any():
        leaves = float(ego.times[beyond][0])
        if not may_end_early or leaves <= start + STEP:
            raise FitError(name, street.name, f"the ego would leave the recorded stretch at {leaves:.1f} s")
        end = leaves - STEP
    walled = _lasting(street.free_distance(ego.poses2d) <= 0) & shown & (ego.times <= end)
    if walled.any():
        raise FitError(name, street.name, in_wall("the ego", ego.times[walled][0]))
    return end


def _on_ground(
    street: RecordedStreet, ego: Track, actor: Track, edit: ActorEdit, start: float, end: float, name: str
) -> Track:
    """An actor is hidden while it is off the open ground, which the ego must not see. One on foot stops short."""
    if not (edit.place or edit.path or edit.move or edit.changes_speed):
        return actor
    outside = street.free_distance(actor.poses2d) <= 0
    walled = _lasting(np.pad(outside, _BRUSH, mode="edge"))[_BRUSH:-_BRUSH]
    if actor.kind is Kind.PEDESTRIAN and walled.any() and not walled[0]:
        last = max(int(np.argmax(walled)) - round(0.3 / STEP), 0)
        return replace(actor, poses2d=actor.poses2d[np.minimum(np.arange(len(walled)), last)])
    shown = actor.present & (actor.times > start - STEP) & (actor.times <= end)
    noticed = walled & shown & street.in_sight(ego.poses2d, actor.poses2d)
    if noticed.any() or (shown.any() and walled[shown].all()):
        when = actor.times[noticed if noticed.any() else shown][0]
        raise FitError(name, street.name, in_wall(repr(actor.id), when))
    return replace(actor, present=actor.present & ~walled)
