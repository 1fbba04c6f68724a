"""What a camera would notice of an <Environment>: darkness, fog, and rain or snow."""

import re

from reindrive_scenarios.openscenario.nodes import Node

_DUSK_LUX = 400.0
_FOG_METRES = 1000.0
"""The visibility under which weather services speak of fog."""
_DAY_HOURS = range(6, 21)


def adverse_conditions(environment: Node) -> dict[str, str]:
    """For each aspect that the element sets: what it is, or "" if it is as on a clear day.

    Exporters write 0 for what they do not know, so that counts as clear.
    """
    found = {}
    sun, time = environment.find("Weather/Sun"), environment.find("TimeOfDay")
    # The older `intensity` is lux in the standard and a share in practice, so it says nothing.
    elevation, lux = (sun.number(name, 0.0) if sun else 0.0 for name in ("elevation", "illuminance"))
    if elevation or lux:
        found["light"] = "night" if elevation < 0 or 0 < lux < _DUSK_LUX else ""
    elif time and (hour := re.search(r"T(\d\d)", time.text("dateTime", ""))):
        found["light"] = "" if int(hour[1]) in _DAY_HOURS else "night"
    if fog := environment.find("Weather/Fog"):
        metres = fog.number("visualRange", 0.0)
        found["fog"] = f"fog ({metres:g} m)" if 0 < metres < _FOG_METRES else ""
    if falling := environment.find("Weather/Precipitation"):
        kind = falling.text("precipitationType", "dry").strip().lower()
        amount = falling.number("precipitationIntensity", falling.number("intensity", 1.0))
        found["precipitation"] = kind if kind in ("rain", "snow") and amount > 0 else ""
    return found
