"""A policy that is told the true state. What it passes can be passed, so it shows that a verdict is not impossible."""

import math
from dataclasses import dataclass

import numpy as np

from reindrive.driving.actions import steering_along
from reindrive.driving.records import Observation, Setup, TrueState
from reindrive.driving.vehicle import GENTLE_ACCELERATION
from reindrive_scenarios.road.curve import ground_distances
from reindrive_scene.geometry import Array

_TIMES = np.arange(0.0, 12.0, 0.1)
"""Seconds ahead. Clear for so long, an encounter counts as over."""
_RECORDED_HORIZON, _ROAD_HORIZON = 2.0, 6.0
_SPEEDING_UP_FOR = 1.5
_BRAKING_SHARES = (0.45, 0.7, 1.0)
_OFFSETS = np.arange(-6.0, 6.1, 0.5)
_SCENARIO_MARGINS, _RECORDED_MARGINS = (1.5, 0.3), (0.5, -0.05)
"""Metres along and across the route."""
_LOOK_AHEAD_TIME, _SHORTEST_LOOK_AHEAD = 0.9, 4.0
_ONCOMING, _PASSED = 0.5, 6.0
"""m/s against the route, and metres behind the ego's centre."""
_EDGE_MARGIN = 0.2
"""Metres that the ego's centre keeps from the edge of what it may drive on."""
_COST_OF_A_METRE_ASIDE = 20.0
"""As against 1 for each m/s² of braking, so that it steers only where braking will not do."""


@dataclass(frozen=True)
class _Foresight:
    centres: Array
    """(actors, times, 2), along and across the route."""
    reach: Array
    """(actors, 1, 2): how near the ego's centre may come before they touch."""
    margins: Array
    counts: Array
    """(actors, times): whether that far ahead is worth foreseeing."""


class Reference:
    """Holds its speed. When that would hit someone, it takes the mildest of a grid of manoeuvres that does not."""

    needs = ("truth",)

    def reset(self, setup: Setup) -> None:
        self._ego = setup["ego"]
        self._dt = setup["dt"]
        self._cruising_speed = setup["cruising_speed"]
        self._aim = 0.0

    def act(self, observation: Observation) -> dict[str, float]:
        speed = float(observation["speed"])
        truth = observation["truth"]
        foresight = self._foresee(truth, float(observation["route_left"]))
        resume = min((self._cruising_speed - speed) / max(self._dt, 0.2), GENTLE_ACCELERATION)
        braking = [-share * self._ego["max_braking"] for share in _BRAKING_SHARES]
        pushes = np.array([resume, min(resume, 0.0), *braking])
        # Once it has made way for someone who is coming, it keeps to that side until they have passed.
        is_coming = truth["is_scenario"] & (truth["velocities"][:, 0] < -_ONCOMING) & (truth["poses"][:, 0] > -_PASSED)
        aims = np.array([self._aim if is_coming.any() else 0.0])
        costs = self._costs(truth, foresight, speed, pushes, aims)
        if costs.min() - _COST_OF_A_METRE_ASIDE * abs(aims[0]) >= _COST_OF_A_METRE_ASIDE / 2:
            aims = _OFFSETS[_OFFSETS * aims[0] >= aims[0] ** 2] if is_coming.any() else _OFFSETS
            costs = self._costs(truth, foresight, speed, pushes, aims)
        push, aim = np.unravel_index(np.argmin(costs), costs.shape)
        self._aim = float(aims[aim])
        return {"acceleration": float(pushes[push]), "steering": self._steering(observation["route"], speed)}

    def _foresee(self, truth: TrueState, route_left: float) -> _Foresight:
        """Each actor keeps its direction. One that brakes comes to rest, and one that speeds up does so briefly."""
        speeds = np.hypot(*truth["velocities"].T)[:, None]
        accelerations = truth["accelerations"][:, None]
        lasting = np.where(accelerations < 0, speeds / np.maximum(-accelerations, 1e-6), _SPEEDING_UP_FOR)
        changing = np.minimum(_TIMES, lasting)
        distances = speeds * _TIMES + accelerations * changing * (_TIMES - changing / 2)
        directions = truth["velocities"] / np.maximum(speeds, 1e-6)
        centres = truth["poses"][:, None, :2] + distances[..., None] * directions[:, None]
        # A vehicle that moves sideways is changing lane, and goes no further than the ego's or the next.
        side = truth["poses"][:, 1:2]
        is_lengthways = np.abs(np.sin(truth["poses"][:, 2:])) < 0.5
        settled = np.clip(centres[..., 1], np.where(side > 0, 0, -np.inf), np.where(side > 0, np.inf, 0))
        centres[..., 1] = np.where(is_lengthways & (np.abs(side) > 1), settled, centres[..., 1])

        is_own = truth["is_scenario"][:, None]
        reach = truth["half_extents"] + np.array(self._ego["size"][:2]) / 2
        is_on_route = centres[..., 0] - reach[:, :1] < route_left
        is_ahead = truth["poses"][:, :1] > -reach[:, :1]
        return _Foresight(
            centres=centres,
            reach=reach[:, None],
            margins=np.where(is_own, _SCENARIO_MARGINS, _RECORDED_MARGINS)[:, None],
            counts=np.where(is_own, True, is_on_route & is_ahead & (_TIMES < _RECORDED_HORIZON)),
        )

    def _costs(self, truth: TrueState, foresight: _Foresight, speed: float, pushes: Array, aims: Array) -> Array:
        """(pushes, aims)."""
        delay = self._ego["latency"] + self._ego["brake_build_up"] / 2
        speeds = np.clip(speed + pushes[:, None] * np.maximum(_TIMES - delay, 0), 0, max(self._cruising_speed, speed))
        along = (np.cumsum(speeds, axis=1) - speed)[:, None] * _TIMES[1]
        across = _pursuit(float(truth["offset"]), float(truth["heading"]), aims[:, None], along, _look_ahead(speed))

        # Axes from here on: pushes, aims, actors, times.
        apart = np.abs(foresight.centres[..., 0] - along[:, :, None]) - foresight.reach[..., 0]
        beside = np.abs(foresight.centres[..., 1] - across[:, :, None]) - foresight.reach[..., 1]
        margins = foresight.margins
        is_close = foresight.counts & (apart < margins[..., 0]) & (beside < margins[..., 1])
        touches = is_close & (apart < 0) & (beside < 0)
        urgency = 1 + 1 / (_TIMES + 0.5)
        risk = 1e4 * (touches.any(axis=2) * urgency).max(axis=-1) + 300 * (is_close.any(axis=2) * urgency).max(axis=-1)

        rows = np.minimum(along.astype(int), len(truth["room"]) - 1)
        left, right = truth["room"][rows, 0], truth["room"][rows, 1]
        # Past the scenario's actors it returns to its route, so the road there does not matter.
        is_own = truth["is_scenario"]
        is_to_pass = (foresight.centres[is_own, :, 0] > along[:, :, None] - _PASSED).any(axis=2)
        is_soon = (_TIMES < _RECORDED_HORIZON) | (is_to_pass & (_TIMES < _ROAD_HORIZON))
        is_outside = (across > np.maximum(left - _EDGE_MARGIN, 0.8)) | (-across > np.maximum(right - _EDGE_MARGIN, 0.8))
        risk = risk + 2e3 * (is_outside & is_soon).any(axis=-1)
        effort = (pushes[0] - pushes)[:, None] + _COST_OF_A_METRE_ASIDE * np.abs(aims) + 2 * np.abs(aims - self._aim)
        return risk + effort

    def _steering(self, route: Array, speed: float) -> float:
        """Pure pursuit. It looks further ahead for its offset than for the route's bends, which it must not cut."""
        wheelbase = self._ego["wheelbase"]
        reach = _look_ahead(speed)
        tangents = np.gradient(route, axis=0)
        path = route + self._aim * np.column_stack([-tangents[:, 1], tangents[:, 0]])
        if self._aim == 0 and abs(route[0, 1]) < 0.3:
            return steering_along(route, speed, wheelbase)
        x, y = (float(np.interp(reach, ground_distances(path), column)) for column in path.T)
        return math.atan2(2 * wheelbase * y, x * x + y * y + wheelbase * x)


def _look_ahead(speed: float) -> float:
    return max(_LOOK_AHEAD_TIME * speed, _SHORTEST_LOOK_AHEAD)


def _pursuit(offset: float, heading: float, aims: Array, along: Array, look_ahead: float) -> Array:
    """The offsets that pure pursuit gives, to first order: a damped swing with the look-ahead as its length scale."""
    turns = along / look_ahead
    error = offset - aims
    return aims + np.exp(-turns) * (error * np.cos(turns) + (error + look_ahead * heading) * np.sin(turns))
