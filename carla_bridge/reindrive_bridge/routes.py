"""A route file for the Leaderboard and ScenarioRunner that runs along a scene's own road."""

from __future__ import annotations

import math
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from reindrive_bridge.axes import MIRROR
from reindrive_bridge.errors import Refused
from reindrive_bridge.wire import Array, Fields

SCENE_TOWN = "OpenDriveMap"
"""CARLA's name for any world made from OpenDRIVE. As a scenario's town, it asks for the scene's road."""
PLAIN_SCENARIO = "BackgroundActivityParametrizer"
"""It changes nothing. Bench2Drive's evaluator needs a scenario in every route."""
MIN_LENGTH = 10.0
LEAD_IN = 4.0
"""Metres of the drive before the route begins. A log's front cameras never saw what lies beside their first pose."""
_TRIGGER_AFTER = 5.0
_SPACING = 20.0


def route_file(
    road: Fields, drive_length: float, *, length: float | None = None, scenario: str = PLAIN_SCENARIO
) -> str:
    """`road` is the server's. The route follows the recorded drive for `length` metres, or to its end."""
    lane = road["route"]
    stations = np.append(0, np.cumsum(np.linalg.norm(np.diff(lane[:, :2], axis=0), axis=1)))
    stations -= stations[np.linalg.norm(lane - road["start"][:3, 3], axis=1).argmin()] + LEAD_IN
    # The route planner may run a little past the last position.
    longest = min(drive_length - LEAD_IN, stations[-1] - 3.0)
    if longest < MIN_LENGTH:
        raise Refused(f"{road['scene']} has {longest:.0f} m to drive, and a route needs {MIN_LENGTH:g}")
    length = longest if length is None else length
    if not MIN_LENGTH <= length <= longest:
        raise Refused(
            f"a route on {road['scene']} may be {MIN_LENGTH:g} to {math.floor(longest)} m long, not {length:g}"
        )

    def at(station: float) -> Array:
        return np.array([np.interp(station, stations, column) for column in lane.T]) * MIRROR

    def position(station: float) -> dict[str, str]:
        return {axis: f"{value:.2f}" for axis, value in zip("xyz", at(station))}

    root = Element("routes")
    route = SubElement(root, "route", id="0", town=SCENE_TOWN)
    weathers = SubElement(route, "weathers")
    SubElement(weathers, "weather", route_percentage="0", sun_altitude_angle="70")
    waypoints = SubElement(route, "waypoints")
    for station in np.linspace(0, length, math.ceil(length / _SPACING) + 1):
        SubElement(waypoints, "position", position(station))
    event = SubElement(SubElement(route, "scenarios"), "scenario", name=f"{scenario}_1", type=scenario)
    x, y, _ = at(_TRIGGER_AFTER + 1) - at(_TRIGGER_AFTER - 1)
    SubElement(event, "trigger_point", position(_TRIGGER_AFTER), yaw=f"{math.degrees(math.atan2(y, x)):.1f}")
    return tostring(root, encoding="unicode").replace("><", ">\n<") + "\n"
