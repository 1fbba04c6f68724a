"""NeuroNCAP's three kinds of scenario, laid out on any street: an ego that holds its speed hits one target car.

The nominal layout is the one that suits the street best, whatever the seed. The seed then perturbs it, as NeuroNCAP's
files do: each range is the median of those files', and the draws are uniform.
"""

import itertools
import math
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from reindrive_scenarios.editing.planning import edited_ego, plan_edits
from reindrive_scenarios.edits import ActorEdit, Edits, EgoEdit, Waypoint
from reindrive_scenarios.retarget.encounter import time_to_stop
from reindrive_scenarios.road.curve import composed, stacked
from reindrive_scenarios.road.plan import Plan, colliding_actors, hiding, removal_cost, unused_id
from reindrive_scenarios.road.street import FitError, RecordedStreet
from reindrive_scenarios.scenario import ParameterValue
from reindrive_scene.geometry import Array
from reindrive_scene.state import USUAL_SIZE, Kind
from reindrive_scene.support.errors import InputError
from reindrive_scene.support.yaml_files import YamlModel, validated


@dataclass(frozen=True)
class NeuroNcapScenario:
    description: str
    target_speed: float
    longitudinal: float
    lateral: float
    """Metres either way by which a seed moves the target along its own way, and across it."""
    yaw: float = 0.0
    crosses: bool = False


NEURONCAP_SCENARIOS: Mapping[str, NeuroNcapScenario] = {
    "neuroncap-stationary": NeuroNcapScenario("NeuroNCAP: a car stands in the ego's lane.", 0.0, 6.0, 1.0, yaw=0.5),
    "neuroncap-frontal": NeuroNcapScenario("NeuroNCAP: a car comes head on, and never brakes.", 6.0, 10.0, 0.75),
    "neuroncap-side": NeuroNcapScenario("NeuroNCAP: a car crosses from the side.", 3.0, 1.0, 0.5, crosses=True),
}

_CAR = USUAL_SIZE[Kind.CAR]
_LEAD_TIMES = (5.0, 4.0, 3.4)
"""Seconds from the start to the contact, best first."""
_WARM_UP = 1.0
"""Seconds that a layout leaves for one, on top of the time to react and stop."""
_PACES = (1.0, 0.75, 0.5)
_LEAST_SPEED = 4.0
_AFTERWARDS = 15.0
"""Seconds for which the target goes on."""
_CROSSING_ANGLES = np.radians([90, 60, 40, 25, 12])
_WAY = np.arange(0.0, 20.0, 0.25)
_ROOM_TO_PASS = 2.6
"""Metres beside the route at which an ego gets past a car on it."""
_PLACES, _TRIES, _DRAWS = 40, 30, 20


class NeuroNcapParameters(YamlModel):
    """Those that are left out come from the street, or from the seed."""

    speed: Annotated[float, Field(ge=1, le=40)] | None = None
    target_speed: Annotated[float, Field(ge=0.5, le=40)] | None = None
    side: Annotated[Literal["left", "right"], BeforeValidator(lambda given: str(given).strip().lower())] | None = None
    longitudinal: Annotated[float, Field(ge=-50, le=50)] | None = None
    lateral: Annotated[float, Field(ge=-5, le=5)] | None = None
    yaw_deg: Annotated[float, Field(ge=-180, le=180)] | None = None


@dataclass(frozen=True)
class _Layout:
    start: float
    speed: float
    lead_time: float
    target_speed: float
    front: float
    """The station of the ego's front at the contact."""
    heading: float = math.pi
    """Of a target that moves, from the street's direction."""
    before: float = math.inf
    after: float = math.inf
    """Metres that the target has room to drive, up to the ego's lane and beyond it."""


_NOMINAL: "weakref.WeakKeyDictionary[RecordedStreet, dict[object, _Layout]]" = weakref.WeakKeyDictionary()


def read_parameters(name: str, parameters: Mapping[str, ParameterValue]) -> NeuroNcapParameters:
    given = validated(dict(parameters), NeuroNcapParameters, name)
    scenario = NEURONCAP_SCENARIOS[name]
    applies = {"side": scenario.crosses, "target_speed": scenario.target_speed, "yaw_deg": scenario.yaw}
    for key in given.model_fields_set:
        if not applies.get(key, True):
            raise InputError(f"{name}: has no parameter {key!r}")
    return given


def plan_neuroncap(street: RecordedStreet, name: str, parameters: Mapping[str, ParameterValue], *, seed: int) -> Plan:
    """A perturbation that leaves no collision, or no time to avoid it, is drawn again."""
    scenario, given = NEURONCAP_SCENARIOS[name], read_parameters(name, parameters)
    known, key = _NOMINAL.setdefault(street, {}), (name, given.speed, given.target_speed, given.side)
    if key not in known:
        known[key] = _best_layout(street, name, given)
    layout = known[key]
    ranges = {"longitudinal": scenario.longitudinal, "lateral": scenario.lateral, "yaw_deg": math.degrees(scenario.yaw)}
    fixed = given.model_dump(include=set(ranges), exclude_none=True)
    random, failure = np.random.default_rng(abs(seed)), None
    for _ in range(_DRAWS):
        drawn = {key: round(random.uniform(-most, most), 2) for key, most in ranges.items() if most} | fixed
        try:
            plan = _plan(street, name, layout, **drawn)
        except FitError as error:
            failure = error
            continue
        chosen: dict[str, ParameterValue] = {"speed": layout.speed, **drawn}
        if layout.target_speed:
            chosen["target_speed"] = layout.target_speed
        if scenario.crosses:
            chosen["side"] = "left" if layout.heading < 0 else "right"
        return replace(plan, report={**plan.report, "parameters": chosen, "notes": _notes(street, scenario, layout)})
    assert failure is not None
    raise failure


def _notes(street: RecordedStreet, scenario: NeuroNcapScenario, layout: _Layout) -> list[str]:
    angle = round(math.degrees(abs(layout.heading)))
    if scenario.crosses and angle < 90:
        return [f"The street has no room for a square crossing, so the target pulls out at {angle} degrees."]
    if scenario.target_speed and not scenario.crosses and _share_without_room_to_pass(street, layout) > 0.25:
        return ["The street leaves little room to steer round the target. If `reference` passes, it can be done."]
    return []


def _best_layout(street: RecordedStreet, name: str, given: NeuroNcapParameters) -> _Layout:
    best: tuple[float, _Layout] | None = None
    reason = None
    for prior, layout in sorted(_layouts(street, NEURONCAP_SCENARIOS[name], given), key=lambda each: each[0])[:_TRIES]:
        if best and prior >= best[0]:
            break
        try:
            plan = _plan(street, name, layout)
        except FitError as error:
            reason = reason or error.reason
            continue
        cost = prior + removal_cost(street, {each for each in plan.removed if street.actors[each].parked}) / 2
        if best is None or cost < best[0]:
            best = cost, layout
    if best is None:
        raise FitError(name, street.name, reason or "the street is too short or too narrow for it")
    return best[1]


def _layouts(
    street: RecordedStreet, scenario: NeuroNcapScenario, given: NeuroNcapParameters
) -> Iterator[tuple[float, _Layout]]:
    """Each with how far it is from what NeuroNCAP would stage."""
    stations = np.maximum.accumulate(street.ego_stations)
    target_speed = given.target_speed or scenario.target_speed
    spread = np.linspace(0, street.length, min(int(street.length / 2) + 1, _PLACES))
    paces = _PACES[:1] if given.speed else _PACES
    for first, lead_time, pace in itertools.product(spread.tolist(), _LEAD_TIMES, paces):
        start = round(street.time_at(first), 1)
        station, later = np.interp([start, start + 2], street.times, stations).tolist()
        recorded = (later - station) / max(min(2, street.times[-1] - start), 0.1)
        speed = given.speed or round(max(pace * recorded, _LEAST_SPEED), 1)
        front = station + speed * lead_time + street.ego_size[0] / 2
        # There must be street left for a target that is moved further off, and for an ego that steers round it.
        if start > street.times[-1] or front + _CAR[0] > street.length:
            continue
        layout = _Layout(start, speed, lead_time, target_speed, front)
        cost = 0.8 * (_LEAD_TIMES[0] - lead_time) + 3 * (1 - pace) + 0.3 * max(speed - recorded, 0)
        cost += 0.1 * max(front + _CAR[0] + scenario.longitudinal - street.length, 0) - 0.05 * min(speed, 10)
        cost += 2 * float(np.ptp(street.centre.at(np.linspace(station, front, 12))[:, 2]))
        if scenario.crosses:
            yield from ((cost + more, each) for more, each in _crossings(street, layout, given.side))
        else:
            yield cost + (4 if target_speed else 1) * _share_without_room_to_pass(street, layout), layout


def _share_without_room_to_pass(street: RecordedStreet, layout: _Layout) -> float:
    beside = street.centre.at(layout.front + np.arange(-10.0, 10.0, 2.0), [[_ROOM_TO_PASS], [-_ROOM_TO_PASS]])
    is_free = street.clearance(beside, street.ego_size, parked=True) > 0
    return float(np.mean(~is_free | street.off_road(beside, street.ego_size), axis=1).min())


def _crossings(street: RecordedStreet, layout: _Layout, side: str | None) -> Iterator[tuple[float, _Layout]]:
    """From each side, the squarest way across that lets the target start clear of the ego's lane."""
    for sign in {"left": [-1], "right": [1], None: [1, -1]}[side]:
        for angle in _CROSSING_ANGLES.tolist():
            crossing = replace(layout, heading=sign * angle)
            way = composed(_meeting(street, crossing), stacked([-_WAY, _WAY], 0, 0))
            before, after = _WAY[np.maximum(np.cumprod(street.clearance(way, _CAR) > 0.3, axis=1).sum(axis=1) - 1, 0)]
            wanted = layout.target_speed * layout.lead_time
            needed = (_reach(_CAR, angle) + street.ego_size[1] / 2 + 0.5) / math.sin(angle)
            if before >= needed:
                is_parked = street.clearance(way, _CAR, parked=True) < 0.2
                before = max(min(before, _WAY[is_parked[0]].min(initial=np.inf) - 0.25), needed)
                after = min(after, max(_WAY[is_parked[1]].min(initial=np.inf) - 0.25, 0))
                cost = 3 * (math.pi / 2 - angle) + 1.5 * max(1 - before / wanted, 0) + 0.1 * max(needed - after, 0)
                yield cost + is_parked[0, needed > _WAY].any(), replace(crossing, before=before, after=after)
                break


def _reach(size: tuple[float, ...], angle: float) -> float:
    """How far across the street a box extends from its centre, at this angle to it."""
    return (size[0] * abs(math.sin(angle)) + size[1] * abs(math.cos(angle))) / 2


def _meeting(street: RecordedStreet, layout: _Layout) -> Array:
    """The crossing target's pose when the ego reaches it."""
    return street.centre.at(layout.front + _reach(_CAR, layout.heading + math.pi / 2), 0, layout.heading)


def _plan(
    street: RecordedStreet,
    name: str,
    layout: _Layout,
    longitudinal: float = 0.0,
    lateral: float = 0.0,
    yaw_deg: float = 0.0,
) -> Plan:
    times = layout.start + np.arange(0, layout.lead_time + _AFTERWARDS, 0.25)
    metres = layout.target_speed * (times - layout.start - layout.lead_time) + longitudinal
    if NEURONCAP_SCENARIOS[name].crosses:
        way = stacked(np.clip(metres, -layout.before, layout.after), lateral, 0)
        along, left, _ = street.centre.locate(composed(_meeting(street, layout), way), layout.front + 0 * times).T
        yaws = np.degrees(_meeting(street, layout)[2] - street.centre.at(along)[:, 2])
    elif layout.target_speed:
        along, left, yaws = layout.front + _CAR[0] / 2 - metres, -lateral, 180.0
    else:
        along, left, yaws = layout.front + _CAR[0] / 2 + metres, lateral, yaw_deg
    rows = stacked(times, along, left, yaws).tolist()
    path = [Waypoint(time=time, along=along, left=left, yaw_deg=yaw) for time, along, left, yaw in rows]
    target = unused_id("target", set(street.actors))
    # As in NeuroNCAP, nobody else moves.
    actors = {other: ActorEdit(remove=True) for other, actor in street.actors.items() if not actor.parked}
    actors[target] = ActorEdit(insert=Kind.CAR, path=path)
    edits = Edits.model_construct(start=layout.start, ego=EgoEdit(speed=layout.speed), actors=actors)
    plan = _until_contact(street, edits, name, layout)
    assert plan.partner is not None
    crossed = colliding_actors(street, plan.actors, plan.start, plan.horizon, headway=0.0)
    removed = plan.removed | crossed | hiding(street, plan.ego, plan.partner, plan.end - 2, plan.end)
    return replace(plan, removed=removed)


def _until_contact(street: RecordedStreet, edits: Edits, name: str, layout: _Layout) -> Plan:
    latest = layout.start + 2 * layout.lead_time
    ego = edited_ego(street, edits.ego, layout.start, latest)
    beyond = street.overrun(street.centre.locate(ego.poses2d)[:, 0]) > 0.1
    end = float(ego.times[beyond].min(initial=latest))
    contact = plan_edits(street, edits.model_copy(update={"end": end}), name).critical
    if contact is None:
        raise FitError(name, street.name, "an ego that holds its speed would not meet the target")
    if contact - layout.start < _WARM_UP + time_to_stop(layout.speed):
        raise FitError(name, street.name, f"it leaves the ego only {contact - layout.start:.1f} s before contact")
    plan = plan_edits(street, edits.model_copy(update={"end": contact + 0.1}), name)
    return replace(plan, end=contact, ends_at_contact=True)
