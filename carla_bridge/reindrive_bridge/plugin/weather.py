"""CARLA's weather as the scene's fog and rain. Its percentages have no units, so these scales are our own."""

from __future__ import annotations

from typing import Any

from reindrive_bridge.wire import Fields

THICKEST_FOG = 30.0
"""Metres of visibility at a `fog_density` of 100."""
HEAVIEST_RAIN = 25.0
"""mm/h at a `precipitation` of 100, as for OpenSCENARIO's intensity of 1."""
_CLEAR_BEYOND = 1000.0
"""CARLA's clear days have a little fog."""


def fog_and_rain(weather: Any) -> Fields:
    """The keywords of `Client.render` for a `carla.WeatherParameters`."""
    # ScenarioRunner gives a file's visual range as the distance of the thickest fog.
    visibility = max(THICKEST_FOG * 100 / min(max(weather.fog_density, 1.0), 100.0), weather.fog_distance)
    return {
        "visibility": visibility if visibility < _CLEAR_BEYOND else None,
        "rain": HEAVIEST_RAIN * min(max(weather.precipitation, 0.0), 100.0) / 100,
    }
