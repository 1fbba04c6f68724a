"""Latitude and longitude as the Leaderboard plans its routes, and as agents decode them.

That is a Mercator projection about the map's reference, with north along CARLA's -y, where its compass reads zero.
CARLA 0.9.16's own GNSS has north along +y, so none of CARLA's readings is used.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import carla

from reindrive_bridge.plugin.measurements import GnssMeasurement
from reindrive_bridge.plugin.sensors import Sensor

GNSS = "sensor.other.gnss"
EARTH_RADIUS = 6378137.0


@dataclass(frozen=True)
class GeoReference:
    """Where CARLA's origin is, in degrees. The defaults are CARLA's."""

    lat_0: float = 42.0
    lon_0: float = 2.0

    @classmethod
    def of(cls, town: Any) -> GeoReference:
        element = re.search(r"<geoReference.*?</geoReference>", town.to_opendrive(), re.DOTALL)
        given = re.findall(r"\+(lat_0|lon_0)=([-+.\deE]+)", element[0]) if element else []
        return cls(**{name: float(value) for name, value in given})

    def place(self, location: Any) -> tuple[float, float, float]:
        """The latitude, longitude and altitude of a `carla.Location`."""
        latitude = math.atan(math.sinh(_northing(self.lat_0) - location.y / self._radius))
        return math.degrees(latitude), self.lon_0 + math.degrees(location.x / self._radius), location.z

    def location(self, latitude: float, longitude: float, altitude: float) -> Any:
        east, south = math.radians(longitude - self.lon_0), _northing(self.lat_0) - _northing(latitude)
        return carla.Location(east * self._radius, south * self._radius, altitude)

    @property
    def _radius(self) -> float:
        return EARTH_RADIUS * math.cos(math.radians(self.lat_0))


def _northing(latitude: float) -> float:
    return math.asinh(math.tan(math.radians(latitude)))


class _GeoMap(carla.Map):
    reference: GeoReference

    def transform_to_geolocation(self, location: Any) -> Any:
        return carla.GeoLocation(*self.reference.place(location))

    def geolocation_to_transform(self, place: Any) -> Any:
        return self.reference.location(place.latitude, place.longitude, place.altitude)


def agreeing_with_gnss(town: Any, reference: GeoReference) -> Any:
    """The same `carla.Map`, which from now on converts positions as our receivers do."""
    town.__class__ = _GeoMap
    town.reference = reference
    return town


class GnssSensor(Sensor):
    """With the bias and noise of CARLA's attributes."""

    def measure(self, snapshot: Any, reference: GeoReference) -> GnssMeasurement:
        transform = self._capture(snapshot)
        place = [
            self._random.normal(
                true + self._number(f"noise_{axis}_bias", 0), abs(self._number(f"noise_{axis}_stddev", 0))
            )
            for axis, true in zip(("lat", "lon", "alt"), reference.place(transform.location))
        ]
        return GnssMeasurement(snapshot, transform, place)
