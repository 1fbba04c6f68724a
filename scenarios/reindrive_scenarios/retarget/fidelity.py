"""How far a scenario that was laid on a street differs from itself, and the limits on that."""

import math

import numpy as np

from reindrive_scenarios.report import EncounterErrors, MotionErrors
from reindrive_scenarios.retarget.candidates import (
    MAX_ADDED_ACCELERATION,
    added_acceleration,
)
from reindrive_scenarios.retarget.encounter import (
    Encounter,
    carried_on,
    contact_time,
    first_contact,
    gaps_between,
)
from reindrive_scenarios.retarget.requirements import (
    DoesNotFit,
)
from reindrive_scenarios.retarget.rollout import SourceRollout
from reindrive_scenarios.retarget.warp import Warp
from reindrive_scenarios.road.boxes import side_touched
from reindrive_scenarios.road.street import WALL_TOLERANCE, RecordedStreet, in_wall
from reindrive_scenarios.road.track import STEP, Track

MAX_GAP_ERROR, MAX_TIME_ERROR = 0.25, 0.1
_MAX_SPEED_ERROR = (0.5, 0.1)
"""In m/s, or as a share of the speed if that is more. Lanes beside the ego's are longer or shorter in a bend."""


def compare_encounter(
    rollout: SourceRollout, encounter: Encounter, warp: Warp, ego: Track, actors: list[Track], start: float, end: float
) -> tuple[Encounter | None, EncounterErrors]:
    """Measure the encounter in the scene, with the real boxes, against the same in the scenario's own world."""
    hits = encounter.kind == "contact"
    contact = first_contact(ego, actors, start, end + 2 * MAX_TIME_ERROR if hits else end)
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


def measure_motion(
    street: RecordedStreet, rollout: SourceRollout, ego: Track, actors: list[Track], start: float, end: float
) -> MotionErrors:
    rows = (ego.times > start - STEP / 2) & (ego.times < end + STEP / 2)
    if street.clearance(ego.poses2d[rows], ego.size).min() < -WALL_TOLERANCE:
        raise DoesNotFit(in_wall("the ego"))
    acceleration = speed_error = off_road = 0.0
    for source, track in zip([rollout.ego, *rollout.actors], [ego, *actors], strict=True):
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
