"""How an exported actor waits for a live ego.

Players disagree about positions that are relative to an actor, so an export holds only world positions. An actor
that stands until its cue needs one trajectory. One that is moving gets a copy of its manoeuvre for each time at which
it might begin, moved along the street to where it will be by then.
"""

from dataclasses import dataclass, replace

import numpy as np

from reindrive_scenarios.road.curve import stacked
from reindrive_scenarios.road.plan import Plan
from reindrive_scenarios.road.street import WALL_TOLERANCE, RecordedStreet
from reindrive_scenarios.road.track import STEP, Track

SLOT = 0.25
"""Seconds between the times at which a moving actor may begin."""
DECISION = (0.4, 0.4 - SLOT)
"""From and until how long before such a time the distance to the ego is watched."""
_EARLIEST, _LATEST = -2.0, 8.0
_STILL, _STEADY = 0.1, 0.5


@dataclass(frozen=True, kw_only=True)
class Cue:
    waiting: Track
    """What the actor does until the cue."""
    time: float
    """When the cue comes to an ego that keeps to its plan."""
    rule: str
    distance: float
    """The cue comes when the distance between its centre and the ego's is `rule` this."""
    manoeuvres: list[Track]
    """Each begins at its first sample."""
    standing: bool


def cue_for(street: RecordedStreet, plan: Plan, track: Track, time: float) -> Cue | None:
    row = int(np.searchsorted(track.times, time - STEP / 2))
    moves = np.hypot(*track.velocities[row:].T) > _STILL / 10
    if not moves.any() or not track.present[row]:
        return None
    standing = abs(track.speeds[max(row - 1, 0)]) < _STILL
    # Until it enters, an actor waits underground at its entrance, where its distance to the ego says nothing.
    entered = max(plan.start, track.times[:row][~track.present[:row]].max(initial=-np.inf) + STEP)
    earliest = int(np.searchsorted(track.times, entered + (STEP if standing else DECISION[0] + STEP) - 1e-6))
    if standing:
        row += int(np.argmax(moves))
    row = max(row, earliest)
    time = float(track.times[row])
    if time >= plan.end:
        return None
    watched = time - (STEP / 2 if standing else sum(DECISION) / 2)
    times = watched + np.array([-STEP, 0, STEP])
    before, distance, after = np.hypot(*(track.pose2d_at(times) - plan.ego.pose2d_at(times))[:, :2].T).tolist()
    closing = (before - after) / (2 * STEP)
    rule = "greaterThan" if closing < -_STEADY else "lessThan"
    if abs(closing) <= _STEADY:
        if standing:
            return None
        distance += 1.0

    speed = 0.0 if standing else float(track.speeds[row - 1])
    poses2d = track.poses2d.copy()
    poses2d[row:] = street.onward(poses2d[row], speed * (track.times[row:] - time))
    waiting = _on_ground(street, replace(track, poses2d=poses2d), row)
    manoeuvre = track.part(slice(row, None))
    if standing:
        return Cue(waiting=waiting, time=time, rule=rule, distance=distance, manoeuvres=[manoeuvre], standing=True)
    located = street.centre.locate(manoeuvre.poses2d)
    copies = []
    for delay in np.arange(_EARLIEST if abs(closing) > _STEADY else 0.0, _LATEST, SLOT).tolist():
        if track.times[earliest] - 1e-6 <= time + delay < plan.horizon:
            station, offset, _ = street.centre.locate(waiting.pose2d_at(time + delay)) - located[0]
            moved = street.centre.at(*(located + stacked(station, offset, 0)).T)
            moved[:, 2] = np.unwrap(moved[:, 2])
            copies.append(_on_ground(street, replace(manoeuvre, times=manoeuvre.times + delay, poses2d=moved), 0))
    return Cue(waiting=waiting, time=time, rule=rule, distance=distance, manoeuvres=copies, standing=False)


def _on_ground(street: RecordedStreet, track: Track, row: int) -> Track:
    """From `row` on, the actor is there until it leaves the open ground."""
    present = track.present.copy()
    present[row:] = np.minimum.accumulate(street.clearance(track.poses2d[row:], track.size) >= -3 * WALL_TOLERANCE)
    return replace(track, present=present)
