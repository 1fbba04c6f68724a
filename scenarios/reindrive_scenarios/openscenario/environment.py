"""What a camera would notice of an <Environment>: fog and rain, which are drawn, and darkness and snow."""

import re
from typing import Any

from reindrive_scenarios.openscenario.nodes import Node
from reindrive_scenarios.scenario import HEAVIEST_RAIN
from reindrive_scene.state import MAX_RAIN, MIN_VISIBILITY

_DUSK_LUX = 400.0
_FOG_METRES = 1000.0
"""The visibility under which weather services speak of fog."""
_DAY_HOURS = range(6, 21)


def read_environment(environment: Node) -> dict[str, Any]:
    """The fields of an `Environment` that the element sets. The others stay as they were.

    Exporters write 0 for what they do not know, so that counts as clear.
    """
    found: dict[str, Any] = {}
    sun, time = environment.find("Weather/Sun"), environment.find("TimeOfDay")
    # The older `intensity` is lux in the standard and a share in practice, so it says nothing.
    elevation, lux = (sun.number(name, 0.0) if sun else 0.0 for name in ("elevation", "illuminance"))
    if elevation or lux:
        found["night"] = elevation < 0 or 0 < lux < _DUSK_LUX
    elif time and (hour := re.search(r"T(\d\d)", time.text("dateTime", ""))):
        found["night"] = int(hour[1]) not in _DAY_HOURS
    if fog := environment.find("Weather/Fog"):
        metres = fog.number("visualRange", 0.0)
        found["visibility"] = max(metres, MIN_VISIBILITY) if 0 < metres < _FOG_METRES else None
    if falling := environment.find("Weather/Precipitation"):
        kind = falling.text("precipitationType", "dry").strip().lower()
        amount = falling.number("precipitationIntensity", HEAVIEST_RAIN * min(falling.number("intensity", 1.0), 1))
        found["rain"] = min(max(amount, 0.0), MAX_RAIN) if kind == "rain" else 0.0
        found["snow"] = kind == "snow" and amount > 0
    return found
