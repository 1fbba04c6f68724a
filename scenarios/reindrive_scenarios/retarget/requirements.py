"""What a scenario must offer: a window that can be shown and, in closed loop, a test that can be judged."""

import math
from collections.abc import Sequence

import numpy as np

from reindrive_scenarios.retarget.encounter import Encounter, Window, time_to_stop
from reindrive_scenarios.retarget.rollout import SourceRollout
from reindrive_scenarios.road.boxes import time_to_collision
from reindrive_scenarios.road.plan import sample_times
from reindrive_scenarios.road.street import SIGHT, RecordedStreet
from reindrive_scenarios.road.track import STEP, poses2d_of
from reindrive_scene.geometry import Array
from reindrive_scene.state import ActorState


class DoesNotFit(Exception):
    """Why a scenario, or one way of placing it, fails."""


def check_window(rollout: SourceRollout, encounter: Encounter, window: Window) -> None:
    if window.end - window.latest_start < STEP:
        cause = _late_entry(rollout, encounter, window)
        raise DoesNotFit(f"it is over at {window.end:.2f} s, as soon as it begins{cause}")
    if not rollout.ego.present_at(sample_times(window.latest_start, window.earliest_end)).all():
        raise DoesNotFit(f"the ego is teleported or absent between {window.latest_start:.1f} and {window.end:.1f} s")


def check_test(rollout: SourceRollout, encounter: Encounter, window: Window) -> None:
    """A policy must not pass a test that it was never set, nor fail one that nobody could pass."""
    given = encounter.time - window.latest_start
    needed = time_to_stop(rollout.ego.speed_at(window.latest_start))
    if encounter.kind == "contact" and given < needed:
        raise DoesNotFit(
            f"it leaves the ego {given:.1f} s before contact, and reacting and stopping take {needed:.1f} s"
            + _late_entry(rollout, encounter, window)
        )
    road = rollout.scenario.missing_road
    if road and rollout.actors and encounter.kind not in ("contact", "near miss"):
        raise missing_road(road)
    if rollout.actors and encounter.partner is None:
        _check_someone_is_met(rollout, window)


def missing_road(name: str) -> DoesNotFit:
    return DoesNotFit(f"its road {name!r} is not found, and without it the ego meets nobody. Give it with --road")


def undrawn_environment(rollout: SourceRollout, window: Window) -> str:
    """What the file asks for during the window that a camera would notice and that is not drawn, or ""."""
    in_force = [each for each in rollout.environments if each.time <= window.start][-1:]
    in_force += [each for each in rollout.environments if window.start < each.time <= window.end]
    return " and ".join(dict.fromkeys(what for each in in_force for what in each.undrawn))


def _check_someone_is_met(rollout: SourceRollout, window: Window) -> None:
    times, nearest = sample_times(window.latest_start, window.earliest_end), []
    for actor in rollout.actors:
        distances = np.hypot(*(actor.pose2d_at(times) - rollout.ego.pose2d_at(times))[:, :2].T)
        nearest.append((float(np.where(actor.present_at(times), distances, np.inf).min()), actor.id))
    distance, name = min(nearest)
    if distance > SIGHT:
        where = f"{name!r} stays {distance:.0f} m or more away" if np.isfinite(distance) else "none of them is there"
        raise DoesNotFit(
            f"the ego meets none of its actors: from {times[0]:.1f} to {times[-1]:.1f} s {where}. "
            "Change its speeds or distances with --set or --ego-speed, or choose other seconds with --window"
        )


def _late_entry(rollout: SourceRollout, encounter: Encounter, window: Window) -> str:
    """Why the window cannot start earlier, if one of the two parties has only just jumped or appeared."""
    parties = [rollout.ego, *([] if encounter.partner is None else [rollout.actors[encounter.partner]])]
    row = round(window.latest_start / STEP)
    for track in parties if row else ():
        if not track.present[row - 1]:
            metres = float(np.hypot(*(track.poses2d[row] - track.poses2d[row - 1])[:2]))
            if row > 1 and track.present[row - 2]:
                return f": {track.id!r} jumps {metres:.1f} m at {track.times[row - 1]:.2f} s. Give that move a duration"
            return f": {track.id!r} only appears at {track.times[row]:.2f} s. Have it there earlier"
    return ""


def hidden_threat(street: RecordedStreet, ego: ActorState, actors: Sequence[ActorState], time: float) -> str | None:
    """An actor that is about to meet the ego from inside a wall is one that no policy could have seen."""
    own = poses2d_of(ego.world_from_actor)
    for actor in actors:
        pose2d = poses2d_of(actor.world_from_actor)
        if street.free_distance(pose2d) > 0 or not street.is_walled_in(pose2d):
            continue
        left = time_to_collision(own, _velocity(own, ego), ego.size, pose2d, _velocity(pose2d, actor), actor.size)
        if left < time_to_stop(ego.speed):
            along = street.centre.locate(pose2d)[0]
            return (
                f"{actor.id!r} is inside a wall {along:.0f} m along the drive, at {time:.1f} s, with {left:.1f} s to "
                "contact. Use a longer or wider scene, or another --placement"
            )
    return None


def _velocity(pose2d: Array, actor: ActorState) -> Array:
    return actor.speed * np.array([math.cos(pose2d[2]), math.sin(pose2d[2])])
