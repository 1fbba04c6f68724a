"""Latitude and longitude to a network's x and y, for the transverse Mercator projections that road files use."""

import cmath
import math
import re

from reindrive_scenarios.opendrive.network import RoadNetwork
from reindrive_scenarios.xmlfile import to_number
from reindrive_scene.support.errors import InputError

_FLATTENING = 1 / 298.257223563
_N = _FLATTENING / (2 - _FLATTENING)
_RADIUS = 6378137.0 / (1 + _N) * (1 + _N**2 / 4 + _N**4 / 64)
_KRUEGER = (_N / 2 - 2 * _N**2 / 3 + 5 * _N**3 / 16, 13 * _N**2 / 48 - 3 * _N**3 / 5, 61 * _N**3 / 240)


def _transverse_mercator(latitude: float, longitude: float) -> complex:
    """Northing + i easting on WGS 84, by Krueger's series, with the longitude taken from the central meridian."""
    eccentricity = 2 * math.sqrt(_N) / (1 + _N)
    conformal = math.sinh(math.asinh(math.tan(latitude)) - eccentricity * math.atanh(eccentricity * math.sin(latitude)))
    across = math.cos(longitude)
    sphere = complex(math.atan2(conformal, across), math.asinh(math.sin(longitude) / math.hypot(conformal, across)))
    return _RADIUS * (sphere + sum(c * cmath.sin(2 * j * sphere) for j, c in enumerate(_KRUEGER, 1)))


def from_geographic(network: RoadNetwork, latitude: float, longitude: float) -> tuple[float, float]:
    """The x and y of a WGS 84 position given in degrees."""
    terms = dict(re.findall(r"\+(\w+)(?:=(\S+))?", network.geo_reference))
    numbers = {name: value for name, text in terms.items() if (value := to_number(text)) is not None}
    projection = terms.get("proj", "tmerc" if "lon_0" in numbers else None)
    if projection == "utm" and "zone" in numbers:
        numbers = {"lon_0": numbers["zone"] * 6 - 183, "k": 0.9996, "x_0": 5e5, "y_0": 1e7 if "south" in terms else 0}
    elif projection not in ("tmerc", "etmerc") or terms.get("ellps", "WGS84") not in ("WGS84", "GRS80"):
        raise InputError(
            f"{network.path}: geographic positions need a geoReference of +proj=tmerc or +proj=utm on WGS 84, "
            f"not {network.geo_reference!r}"
        )
    from_meridian = math.remainder(longitude - numbers.get("lon_0", 0.0), 360)
    if abs(latitude) > 90 or abs(from_meridian) > 60:
        raise InputError(f"{network.path}: latitude {latitude:g}, longitude {longitude:g} is outside its projection")
    point = _transverse_mercator(math.radians(latitude), math.radians(from_meridian))
    point -= _transverse_mercator(math.radians(numbers.get("lat_0", 0.0)), 0.0)
    point *= numbers.get("k", numbers.get("k_0", 1.0))
    x, y, _, heading = network.geo_offset
    east, north = point.imag + numbers.get("x_0", 0.0) - x, point.real + numbers.get("y_0", 0.0) - y
    return east * math.cos(heading) + north * math.sin(heading), north * math.cos(heading) - east * math.sin(heading)
