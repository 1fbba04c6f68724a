"""Named corner cases that work on any scene. Each tries a few layouts, and keeps the one that suits the street best."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reindrive_scenarios.editing import scripts
from reindrive_scenarios.editing.planning import plan_edits
from reindrive_scenarios.editing.scripts import Layout
from reindrive_scenarios.edits import ActorEdit, Edits
from reindrive_scenarios.road.curve import relative
from reindrive_scenarios.road.plan import Plan, colliding_actors, hiding, removal_cost, sample_times, unused_id
from reindrive_scenarios.road.street import FitError, RecordedStreet, in_wall
from reindrive_scenarios.scenario import ParameterValue
from reindrive_scene.support.errors import InputError, suggestion

PARAMETERS = {
    "distance": "metres between the ego's front and the action at their closest",
    "side": "left or right: where the actor comes from or goes to",
}
_STEPS = 48
"""Of about 0.1 s each. 49 frames are one clip of the video model."""
_USUAL_DISTANCE = 6.0
_MAX_STARTS = 6
_TRIES = 60
"""Layouts tried once one fits."""


@dataclass(frozen=True)
class CornerCase:
    description: str
    script: Callable[[Layout], Edits | None]
    variants: Sequence[float] = (0.0,)
    """Values of `Layout.variant`, best first."""
    sided: bool = True
    crosses: bool = False
    """Its actor may leave the road."""


_LANES = (3.4, 2.8, 2.3)
_OFFSETS = (0.0, 1.0, 2.0, 3.2)
CORNER_CASES: Mapping[str, CornerCase] = {
    "lead-collision": CornerCase("The car ahead runs into a standing van.", scripts.lead_collision, (1.2, 0.6, 0.1)),
    "left-turn-collision": CornerCase(
        "An oncoming van turns left, and the car ahead hits its side.",
        scripts.left_turn_collision,
        (0, 1, 2, 3),
        sided=False,
    ),
    "left-turn": CornerCase("The car ahead turns left.", partial(scripts.turn, 1), (0, 1.5, 3), False, crosses=True),
    "right-turn": CornerCase("The car ahead turns right.", partial(scripts.turn, -1), (0, 1.5, 3), False, crosses=True),
    "spin": CornerCase("The car ahead spins right round as it slides to a stop.", scripts.spin, _OFFSETS),
    "drift": CornerCase(
        "The car ahead slides sideways, one way and then the other.", scripts.drift, (1.2, 0.7, 0.3, 0.0)
    ),
    "rollover": CornerCase("The car ahead swerves and rolls onto its roof.", scripts.rollover, (2.6, 1.8, 1.0, 0.2)),
    "doubled-speed": CornerCase("A vehicle drives at twice its speed.", scripts.doubled_speed, range(5), sided=False),
    "vehicle-shift": CornerCase("A vehicle is moved sideways from where it was.", scripts.vehicle_shift, range(5)),
    "cut-in": CornerCase("A slower car cuts in from the next lane.", scripts.cut_in, _LANES),
    "jaywalker": CornerCase("A pedestrian crosses just ahead of the ego.", scripts.jaywalker, (4.25,), crosses=True),
    "crossing-cyclist": CornerCase(
        "A cyclist cuts across the ego's lane.", scripts.crossing_cyclist, (3.2, 2.5, 1.9), crosses=True
    ),
    "ego-lane-change": CornerCase("The ego changes lane.", scripts.ego_lane_change, range(8)),
}


def plan_corner_case(
    street: RecordedStreet,
    name: str,
    parameters: Mapping[str, ParameterValue],
    *,
    seed: int,
    window: tuple[float, float] | None,
) -> Plan:
    case = CORNER_CASES[name]
    best: tuple[float, Plan, Layout] | None = None
    reason = "the street has no room for it"
    for tried, (prior, layout) in enumerate(_layouts(street, name, parameters, seed, window)):
        if best and (prior >= best[0] or tried > _TRIES):
            break
        try:
            if edits := case.script(layout):
                cost, plan = _judged(street, case, name, layout, edits)
                if best is None or prior + cost < best[0]:
                    best = (prior + cost, plan, layout)
        except FitError as error:
            reason = reason if tried else error.reason
    if best is None:
        raise FitError(name, street.name, reason)
    cost, plan, layout = best
    chosen: dict[str, ParameterValue] = {"distance": round(layout.distance, 2)}
    if case.sided:
        chosen["side"] = "left" if layout.side > 0 else "right"
    cues = {
        actor.id: layout.at(scripts.ONSET) for actor in plan.actors if actor.recorded is None and len(plan.actors) == 1
    }
    return replace(plan, report={**plan.report, "parameters": chosen, "cost": round(cost, 3)}, cues=lambda: cues)


def _layouts(
    street: RecordedStreet,
    name: str,
    parameters: Mapping[str, ParameterValue],
    seed: int,
    window: tuple[float, float] | None,
) -> list[tuple[float, Layout]]:
    """Each layout with how far it is from the one wished for, nearest first."""
    case, random = CORNER_CASES[name], np.random.default_rng(abs(seed))
    distance, side = _read_parameters(name, parameters)
    usual, sides = _USUAL_DISTANCE + random.uniform(-1, 2), random.permutation([1, -1]).tolist()
    distances = [usual + more for more in (0, 2, 4, 7, 12)] if distance is None else [distance]
    duration = float(street.times[-1])
    interval = duration / max(len(street.times) - 1, 1)
    length = _STEPS * (interval if 0.1 < interval < 0.105 else 0.1)
    length = min(length, duration) if duration > 0.8 * length else length
    count = min(int((duration - length) / 0.8) + 1, _MAX_STARTS) if duration > length else 1
    starts = street.times[np.searchsorted(street.times, np.linspace(0, max(duration - length, 0), count), "right") - 1]
    spans = [(random.uniform(0, 0.3), start, start + length, 1.0) for start in starts.tolist()]
    if duration < length:  # A very short drive is taken slowly, to leave time for the action.
        spans = [(0.0, 0.0, length, duration / length)]
    spans += [(3.0, 0.0, length, pace * spans[0][3]) for pace in (0.6, 0.3)]
    if window and window[1] - window[0] < 1:
        raise InputError(f"{name}: needs a window of a second or more")
    if window:
        spans = [(0.0, window[0], window[1], 1.0)]
    sides = [side] if side else sides if case.sided else [1]
    layouts = [
        (
            cost + 0.1 * (far - distances[0]) + 0.3 * sides.index(side) + 0.4 * rank,
            Layout(street, start, end, pace, far, side, variant),
        )
        for (cost, start, end, pace), far, side, (rank, variant) in itertools.product(
            spans, distances, sides, enumerate(case.variants)
        )
    ]
    return sorted(layouts, key=lambda each: each[0])


def check_parameter_names(name: str, parameters: Iterable[str]) -> None:
    known = list(PARAMETERS) if CORNER_CASES[name].sided else ["distance"]
    for key in parameters:
        if key not in known:
            raise InputError(f"{name}: has no parameter {key!r}. {suggestion(key, known)}")


def _read_parameters(name: str, parameters: Mapping[str, ParameterValue]) -> tuple[float | None, int | None]:
    side = str(parameters["side"]).strip().lower() if "side" in parameters else None
    if side not in (None, "left", "right"):
        raise InputError(f"{name}: side must be left or right, not {parameters['side']!r}")
    try:
        distance = float(parameters["distance"]) if "distance" in parameters else None
    except ValueError:
        distance = math.nan
    if distance is not None and not 0.5 <= distance <= 100:
        raise InputError(f"{name}: distance must be 0.5 to 100 metres, not {parameters['distance']!r}")
    return distance, None if side is None else 1 if side == "left" else -1


def _judged(street: RecordedStreet, case: CornerCase, name: str, layout: Layout, edits: Edits) -> tuple[float, Plan]:
    """Plan a layout without the recorded actors that are in its way, and say what is wrong with it."""
    actors: dict[str, ActorEdit] = {
        unused_id(actor, set(street.actors)) if edit.insert else actor: edit for actor, edit in edits.actors.items()
    }
    plan = plan_edits(street, edits.model_copy(update={"actors": actors}), name)
    if plan.partner is not None:
        raise FitError(name, street.name, f"the ego would run into {plan.partner.id!r}")
    times, cost = sample_times(plan.start, plan.end), 0.0
    ego, critical = plan.ego.pose2d_at(times), plan.critical or plan.end
    removed = set(plan.removed) | colliding_actors(street, plan.actors, plan.start, plan.end, headway=0.5)
    moved = [*plan.actors, *([plan.ego] if edits.ego.move else [])]
    for track in moved:
        poses2d = track.pose2d_at(times)
        seen = street.in_sight(ego, poses2d) & track.present_at(times)
        clearance = street.clearance(poses2d, track.size)[seen]
        if clearance.min(initial=0) < (-0.4 if track.recorded else -0.05):
            who = "the ego" if track is plan.ego else repr(track.id)
            raise FitError(name, street.name, in_wall(who))
        cost += 2 * np.maximum(0.3 - clearance, 0).max(initial=0)
        cost += (1 if case.crosses else 5) * np.mean(seen & street.off_road(poses2d, track.size))
        if track is not plan.ego:
            ahead, left, _ = relative(ego, poses2d).T
            in_view = track.present_at(times) & (np.abs(left) < math.tan(street.main_half_view) * (ahead - 2))
            weights = 0.2 + (np.abs(times - critical) < 0.8)
            cost += 4 * np.average(np.where(in_view, np.clip(ahead / 25 - 0.8, 0, 1), 1), weights=weights)
            removed |= hiding(street, plan.ego, track, max(critical - 1.5, plan.start), critical)
    removed -= actors.keys()
    # Those who are parked will not give way afterwards either, and a parking lane is no lane to change to.
    later = colliding_actors(street, moved, plan.end, plan.end + 2.0, headway=0.0) - actors.keys() - removed
    cost += any(street.actors[actor].parked for actor in later)
    return float(cost + removal_cost(street, removed) + layout.shortfall), replace(plan, removed=frozenset(removed))
