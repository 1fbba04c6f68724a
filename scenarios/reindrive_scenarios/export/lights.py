"""A track's lamps as the switchings that `LightStateAction`s make."""

from typing import NamedTuple

import numpy as np

from reindrive_scenarios.road.track import STEP, Track
from reindrive_scenarios.road.vehicle_signals import FLASH
from reindrive_scene.state import Lights

_NAMES = {
    Lights.BRAKE: "brakeLights",
    Lights.LEFT: "indicatorLeft",
    Lights.RIGHT: "indicatorRight",
    Lights.HEAD: "lowBeam",
    Lights.REVERSE: "reversingLights",
}
_LONGEST_PAUSE = FLASH[1] + 6 * STEP
"""An indicator that is dark for longer has been switched off."""


class Switching(NamedTuple):
    time: float
    lamp: str
    """OpenSCENARIO's `vehicleLightType`."""
    mode: str


def switchings(track: Track, start: float, end: float) -> list[Switching]:
    shown = (track.times > start - STEP / 2) & (track.times <= end)
    times, lights = track.times[shown], np.array(track.lights, int)[shown]
    found = []
    for lamp, name in _NAMES.items():
        flashes = bool(lamp & Lights.HAZARD)
        lit = times[(lights & lamp) > 0]
        for run in np.split(lit, np.flatnonzero(np.diff(lit) > (_LONGEST_PAUSE if flashes else 1.5 * STEP)) + 1):
            if len(run):
                found.append(Switching(float(run[0]), name, "flashing" if flashes else "on"))
                found += [Switching(float(run[-1]) + STEP, name, "off")] * bool(run[-1] < times[-1])
    return sorted(found)
