"""Emergency braking, for any way of measuring the gap ahead."""

import itertools
import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Sequence

from reindrive.driving.policies.cruise import Cruise
from reindrive.driving.records import Observation, Setup
from reindrive.driving.route import ROUTE_POINTS
from reindrive.driving.sensing import read_sensors
from reindrive_scene.support.errors import InputError

_TRIGGER = 3.0
"""m/s². It steps in once stopping in time takes more than this."""
_GENTLE = 2.0
_LATENCY, _CONFIRMATION = 0.2, 0.15
_MEMORY = 0.8
"""Seconds for which sightings are kept, and for which it goes on braking for something that it has lost."""
_STILL = 1.0
_FASTEST = 40.0


class EmergencyBraking(Cruise, ABC):
    """Cruises until something is in the way, and then brakes so as to stop `margin` metres short of it."""

    def __init__(self, speed: float | None = None, margin: float = 3.0) -> None:
        super().__init__(speed)
        if not (isinstance(margin, int | float) and 0 < margin <= 100):
            raise InputError(f"margin must be above 0 and at most 100 metres, not {margin!r}")
        self._margin = margin

    @abstractmethod
    def gap(self, observation: Observation) -> float | None:
        """Metres along the route from the ego's front to whatever is in its way."""

    def reset(self, setup: Setup) -> None:
        super().reset(setup)
        self.size = setup["ego"]["size"]
        self._dt = setup["dt"]
        self.camera = max(read_sensors(setup).cameras, key=lambda camera: camera.ego_from_camera[0, 2])
        self._odometer = 0.0
        self._last_speed = math.nan
        self._sightings: list[tuple[float, float]] = []
        """Times, and the odometer's reading at which the ego would have touched the obstacle then."""
        self._engaged, self._streak = False, 0

    def reach(self, observation: Observation) -> float:
        """How far along the route to look: to where the ego's front will end, or at whatever it is following."""
        followed = self._sightings[-1][1] - self._odometer + 5 if self._engaged and self._sightings else 0.0
        return min(max(float(observation["route_left"]) + 1, followed) + self.size[0] / 2, ROUTE_POINTS - 1)

    def act(self, observation: Observation) -> dict[str, float]:
        action = super().act(observation)
        time, speed = float(observation["time"]), float(observation["speed"])
        self._odometer += 0.0 if math.isnan(self._last_speed) else (speed + self._last_speed) / 2 * self._dt
        self._last_speed = speed
        self._remember(time, self.gap(observation))
        # Noise comes and goes, so it takes a few sightings in a row to begin braking.
        if not (self._sightings and (self._engaged or (self._streak - 1) * self._dt > _CONFIRMATION)):
            self._engaged = False
            return action
        lead_speed, lead_braking = _motion(self._sightings)
        seen_at, position = self._sightings[-1]
        gap = position + lead_speed * (time - seen_at) - self._odometer
        needed = self._braking_needed(speed, gap, lead_speed, lead_braking)
        pulling_away = lead_speed > speed + _STILL and gap > self._margin + speed + 2
        self._engaged = needed > _TRIGGER or (self._engaged and not pulling_away)
        if self._engaged:
            if speed < _STILL and lead_speed <= 0:
                needed = max(needed, _GENTLE)
            elif speed > lead_speed + _STILL:  # Noise can make a standing car seem to move off for a moment.
                needed = max(needed, min(self._braking_needed(speed, gap, 0.0, 0.0), _GENTLE))
            action["acceleration"] = -needed
        return action

    def _remember(self, time: float, gap: float | None) -> None:
        if gap is not None:
            position = self._odometer + gap
            if self._sightings:
                seen_at, before = self._sightings[-1]
                if abs(position - before) > _FASTEST * (time - seen_at):  # It is something else.
                    self._sightings = []
            self._sightings.append((time, position))
        self._streak = 0 if gap is None else min(self._streak + 1, len(self._sightings))
        kept = max(_MEMORY, 2 * self._dt) + 1e-6
        self._sightings = [each for each in self._sightings if time - each[0] <= kept]

    def _braking_needed(self, speed: float, gap: float, lead_speed: float, lead_braking: float) -> float:
        closing = max(speed - lead_speed, 0.0)
        room = gap - self._margin - closing * (_LATENCY / 2 if self._engaged else _LATENCY + self._dt)
        needed = closing**2 / (2 * max(room, 0.05))
        if lead_speed > 0 and lead_braking > 0:
            needed = max(needed, speed**2 / (2 * max(room + lead_speed**2 / (2 * lead_braking), 0.05)))
        return needed


def _motion(sightings: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The obstacle's speed along the route now, and how hard it brakes. Either is 0 unless it is plain."""
    speed = _slope(sightings)
    braking = 0.0
    if sightings[-1][0] - sightings[0][0] < _MEMORY / 2:  # Too soon to believe that it is coming this way.
        speed = max(speed, 0.0)
    if len(sightings) >= 7:
        middle = len(sightings) // 2
        early = _slope(sightings[: middle + 1])
        late = _slope(sightings[middle:])
        span = sightings[-1][0] - sightings[0][0]
        if early - late > _STILL and late > _STILL:
            speed = late - (early - late) / 2
            braking = (early - late) / (span / 2)
    return (speed if abs(speed) > _STILL else 0.0), braking


def _slope(sightings: Sequence[tuple[float, float]]) -> float:
    """Theil and Sen's median of slopes, which a wild measurement does not move."""
    slopes = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.combinations(sightings, 2)]
    return statistics.median(slopes) if slopes else 0.0
