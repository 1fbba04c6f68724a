"""What every kind of scenario becomes once it has a place in a scene."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from reindrive_scenarios.report import PlanReport
from reindrive_scenarios.road.curve import stacked
from reindrive_scenarios.road.street import RecordedStreet
from reindrive_scenarios.road.track import Track
from reindrive_scenarios.road.traffic import traffic_of
from reindrive_scene.geometry import Array
from reindrive_scene.state import CLEAR, ActorState, Weather

_CLEAR_VIEW = 3.0
"""Seconds before the critical moment in which no recorded vehicle may hide the other party."""


class ScenarioActors(Protocol):
    """One run of a scenario's own actors."""

    @property
    def weather(self) -> Weather | None:
        """Where its changes may wait for the ego. None keeps to the plan."""

    def step(self, dt: float, ego: Array | None, speed: float) -> list[ActorState]:
        """Advance by `dt`, which may be 0. `ego` is the place that an outside driver has reached."""


class ScriptedActors:
    """Actors that keep to their tracks whatever the ego does."""

    weather = None

    def __init__(self, street: RecordedStreet, tracks: Sequence[Track], start: float) -> None:
        self._ground, self._tracks, self._time = street.ground, tracks, start

    def step(self, dt: float, ego: Array | None, speed: float) -> list[ActorState]:
        self._time += dt
        return [track.state_at(self._time, self._ground) for track in self._tracks if track.present_at(self._time)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    """Times are on the scene's clock."""

    ego: Track
    actors: Sequence[Track] = ()
    start: float
    end: float
    horizon: float
    """The end of a closed-loop run."""
    critical: float | None = None
    partner: Track | None = None
    ends_at_contact: bool = False
    ego_as_recorded: bool = False
    removed: frozenset[str] = frozenset()
    """Recorded actors that are taken out."""
    report: PlanReport
    live_actors: Callable[[], ScenarioActors] | None = None
    """Starts the actors for a closed-loop run. Without it, they keep to the tracks of `actors`."""
    cues: Callable[[], Mapping[str, float]] = dict
    """For each actor that waits for the ego before it acts, when it does."""
    weather: Sequence[tuple[float, Weather]] = ()
    """Each from its time on."""
    weather_is_fixed: bool = False
    """The caller has chosen it, so the scenario's own counts for nothing."""

    def weather_at(self, time: float) -> Weather:
        return next((weather for since, weather in reversed(self.weather) if since <= time + 1e-6), CLEAR)

    def in_weather(self, weather: Weather) -> "Plan":
        return replace(self, weather=[(-math.inf, weather)], weather_is_fixed=True)


def sample_times(start: float, end: float) -> Array:
    return np.linspace(start, end, int((end - start) / 0.1) + 2)


def colliding_actors(
    street: RecordedStreet, tracks: Sequence[Track], start: float, end: float, *, headway: float = 1.0
) -> set[str]:
    """The recorded actors that these tracks would run into."""
    times, names = sample_times(start, end), set()
    for track in tracks:
        shown = times[track.present_at(times)]
        names |= traffic_of(street).in_the_way(shown, track.pose2d_at(shown), track.size, headway=headway)
    return names


def hiding(street: RecordedStreet, ego: Track, partner: Track, start: float, critical: float) -> set[str]:
    """The recorded vehicles that come between the two parties as they close."""
    times = sample_times(max(start, critical - _CLEAR_VIEW), critical)
    own, other = ego.pose2d_at(times), partner.pose2d_at(times)
    east, north, _ = (other - own).T
    line = stacked(own[:, 0] + east / 2, own[:, 1] + north / 2, np.arctan2(north, east))
    between = traffic_of(street).in_the_way(times, line, stacked(np.hypot(east, north), 0.1))
    return {name for name in between if street.actors[name].kind.is_vehicle}


def removal_cost(street: RecordedStreet, names: set[str]) -> float:
    """A parked actor costs most to remove, as the ground under it was never seen."""
    return sum(2.0 if street.actors[name].parked else 0.3 for name in names)


def unused_id(name: str, taken: set[str]) -> str:
    """An id that the scene recorded would bring that actor's looks, and take it out of the recording."""
    while name in taken:
        name += "+"
    return name
