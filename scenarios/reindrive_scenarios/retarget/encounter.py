"""What makes a scenario that scenario: its critical moment, and the window of time that must hold it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from reindrive_scenarios.report import CriticalKind
from reindrive_scenarios.retarget.rollout import SourceRollout
from reindrive_scenarios.road.boxes import gaps, overlaps, time_to_collision
from reindrive_scenarios.road.curve import relative, stacked
from reindrive_scenarios.road.street import SIGHT
from reindrive_scenarios.road.track import STEP, Track
from reindrive_scene.geometry import Array

_THREAT = 4.0
"""A time to collision under this is a near miss."""
LEAD_TIME = 4.0
"""Seconds before the critical moment at which a test starts: Euro NCAP's T0."""
_APPROACH, _SHORTEST_APPROACH = 5.0, 2.0
_LONGEST_MANOEUVRE = 10.0
_LEAD_IN, _SHORTEST_LEAD_IN = 1.0, 0.5
"""Seconds that are shown before a manoeuvre begins."""
_AFTER, _SHORTEST_AFTER = 1.5, 0.5
_REACTION = 1.0
_HARD_BRAKING, _GENTLE_BRAKING = 6.0, 2.5
_START_UP = 4
"""Files often set an entity's speed in the first steps that it exists, and not as it is placed."""
_SIDEWAYS = ("LaneChangeAction", "LaneOffsetAction", "LateralDistanceAction")


@dataclass(frozen=True)
class Encounter:
    kind: CriticalKind
    time: float
    partner: int | None = None
    """The other actor's place in the list."""


@dataclass(frozen=True, kw_only=True)
class Window:
    """The times that would best be shown, and those that must be."""

    start: float
    end: float
    latest_start: float
    earliest_end: float
    onset: float | None = None
    """When the manoeuvre that leads to the critical moment begins."""
    by_hand: bool = False


def contact_time(ego: Track, other: Track, start: float, end: float) -> float | None:
    """When two first touch, to the millisecond. Touching from the start, as a trailer does, does not count."""
    times = np.append(np.arange(start, end - 1e-6, STEP), end)
    touching = _touching(ego, other, times)
    begins = np.flatnonzero(touching[1:] & ~touching[:-1])
    if not len(begins) or touching[0]:
        return None
    close = np.linspace(times[begins[0]], times[begins[0] + 1], 51)
    return float(close[np.argmax(_touching(ego, other, close))])


def first_contact(ego: Track, actors: Sequence[Track], start: float, end: float) -> Encounter | None:
    times = ((contact_time(ego, actor, start, end), number) for number, actor in enumerate(actors))
    found = [(time, number) for time, number in times if time is not None]
    return Encounter("contact", *min(found)) if found else None


def gaps_between(ego: Track, other: Track, times: Array) -> Array:
    apart = gaps(ego.pose2d_at(times), ego.size, other.pose2d_at(times), other.size)
    return np.where(ego.present_at(times) & other.present_at(times), apart, np.inf)


def find_encounter(ego: Track, actors: Sequence[Track], start: float, end: float) -> Encounter:
    """The ego's first contact; else its nearest miss; else its closest pass; else the sharpest manoeuvre about it."""
    if contact := first_contact(ego, actors, start, end):
        return contact
    rows = np.flatnonzero((ego.times >= start - 1e-6) & (ego.times <= end + 1e-6))
    times = ego.times[rows]
    apart = np.array([gaps_between(ego, actor, times) for actor in actors]).reshape(len(actors), len(times))
    apart[apart[:, 0] == 0] = np.inf
    threats = np.full(apart.shape, np.inf)
    for number, actor in enumerate(actors):
        left = time_to_collision(ego.poses2d, ego.velocities, ego.size, actor.poses2d, actor.velocities, actor.size)
        settled = (_has_started(ego) & _has_started(actor))[rows]
        threats[number] = np.where(np.isfinite(apart[number]) & settled, left[rows], np.inf)
    if threats.min(initial=np.inf) < _THREAT:
        partner, row = np.unravel_index(np.argmin(threats), threats.shape)
        return Encounter("near miss", float(times[row]), int(partner))
    for number in np.argsort(apart.min(axis=1)).tolist():
        row = np.argmax(apart[number] < apart[number].min() + 0.05)
        if apart[number, row] < 10 and apart[number, 0] > apart[number, row] + 1:
            return Encounter("closest pass", float(times[row]), number)
    near = [np.ones(len(rows), bool), *(apart < 40)]
    efforts = np.array([_accelerations(each)[rows] * close for each, close in zip([ego, *actors], near, strict=True)])
    if efforts.max() > 0.1:
        row, which = np.argwhere(0.9 * efforts.max() <= efforts.T)[0]
        return Encounter("manoeuvre", float(times[row]), int(which) - 1 if which else None)
    return Encounter("none", min(start + _APPROACH, end))


def carried_on(track: Track, time: float) -> Track:
    """A track as it would be if, from `time`, it kept its velocity and heading."""
    row = round((time - track.times[0]) / STEP)
    east, north = track.velocities[row]
    elapsed = track.times - track.times[row]
    straight = track.poses2d[row] + stacked(east * elapsed, north * elapsed, 0)
    return replace(track, poses2d=straight, present=np.ones(len(elapsed), bool))


def choose_window(
    rollout: SourceRollout, encounter: Encounter, *, closed_loop: bool, lead_time: float | None
) -> Window:
    critical = encounter.time
    main = [rollout.ego] if encounter.partner is None else [rollout.ego, rollout.actors[encounter.partner]]
    before = rollout.ego.times < critical
    missing = rollout.ego.times[before & ~np.all([track.present for track in main], axis=0)]
    earliest = float(missing.max(initial=-STEP)) + STEP
    names = {track.id for track in main}
    begun = [
        each
        for each in rollout.log
        if each.change == "start" and each.element == "action" and each.moves
        if max(critical - _LONGEST_MANOEUVRE, earliest + 2 * STEP) < each.time <= critical
    ]
    manoeuvres = [each for each in begun if names.intersection(each.actors)]
    sideways = [each.time for each in manoeuvres if each.action in _SIDEWAYS]
    if not sideways:  # A third party may be what it is about, as when a lead swerves and reveals an obstacle.
        lately = [each for each in begun if each.action in _SIDEWAYS and each.time > critical - _APPROACH]
        sideways = [each.time for each in lately if _is_ahead(rollout, each.actors, each.time)]
    onset = sideways[-1] if sideways else None
    for each in () if sideways else reversed(manoeuvres):  # Actions in quick succession are one manoeuvre.
        onset = each.time if onset is None or onset - each.time < _SHORTEST_APPROACH else onset
    start, latest = critical - _APPROACH, critical - _SHORTEST_APPROACH
    if onset is not None:
        start = min(start, onset - _LEAD_IN)
    if sideways:
        latest = min(latest, sideways[-1] - 2 * STEP)
    if lead_time is not None:
        start = latest = critical - lead_time
    elif closed_loop:
        to_stop = time_to_stop(rollout.ego.speed_at(max(latest, 0.0))) + _SHORTEST_LEAD_IN
        start = latest = min(latest, critical - LEAD_TIME, critical - to_stop)
        # Someone who set off long before is simply on their way, but a lane change is always seen to begin.
        if onset is not None and (sideways or onset > critical - _APPROACH):
            start, latest = min(start, onset - _SHORTEST_LEAD_IN), min(latest, onset - 2 * STEP)
    end = earliest_end = critical
    if encounter.kind != "contact":
        ends = [each.time for each in rollout.log if each.change == "end" and each.action in _SIDEWAYS and sideways]
        finished = next((time for time in ends if sideways[-1] < time < critical + _APPROACH), critical)
        after = 2 * _AFTER if encounter.kind == "manoeuvre" else _AFTER
        end = min(max(critical + after, finished + _SHORTEST_AFTER), rollout.end)
        earliest_end = min(critical + _SHORTEST_AFTER, end)
    start, latest = (max(STEP * math.floor(time / STEP + 1e-6), earliest) for time in (min(start, latest), latest))
    return Window(start=start, end=end, latest_start=latest, earliest_end=earliest_end, onset=onset)


def time_to_stop(speed: float) -> float:
    """How many seconds at its speed an ego must be from something to notice it and brake hard short of it."""
    return _REACTION + abs(speed) / (2 * _HARD_BRAKING)


def time_to_settle(speed: float) -> float:
    """How long after the critical moment a cautious ego may still be coming to rest."""
    return min(3.0 + abs(speed) / _GENTLE_BRAKING, 15.0)


def _is_ahead(rollout: SourceRollout, names: Sequence[str], time: float) -> bool:
    seen = (
        relative(rollout.ego.pose2d_at(time), actor.pose2d_at(time)) for actor in rollout.actors if actor.id in names
    )
    return any(0 < ahead < SIGHT and abs(left) < 6 for ahead, left, _ in seen)


def _has_started(track: Track) -> Array:
    return np.concatenate([np.zeros(_START_UP, bool), track.present[:-_START_UP]])


def _touching(ego: Track, other: Track, times: Array) -> Array:
    touching = overlaps(ego.pose2d_at(times), ego.size, other.pose2d_at(times), other.size)
    return touching & ego.present_at(times) & other.present_at(times)


def _accelerations(track: Track) -> Array:
    steady = np.all([np.roll(track.present, steps) for steps in range(-2, 3)], axis=0)
    changes = np.gradient(track.velocities, STEP, axis=0) * steady[:, None]
    changes[:_START_UP] = 0
    return np.hypot(*cv2.blur(changes, (1, round(1 / STEP)), borderType=cv2.BORDER_REFLECT).T)
