"""The blueprint library. Sizes are close to CARLA's but are not its exact values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .geometry import Box, Vec
from .wire import IS_0_9_16

Value = bool | int | float | str
_TYPE_CODES: dict[type, int] = {bool: 1, int: 2, float: 3, str: 4}
_COLOUR_CODE = 5


@dataclass(frozen=True)
class Blueprint:
    id: str
    box: Box = field(default_factory=Box)
    semantic_tags: bytes = b""
    attributes: dict[str, Value] = field(default_factory=dict)

    def definition(self, uid: int) -> list[Any]:
        rows = []
        for name, value in {"role_name": "default", **self.attributes}.items():
            code = _COLOUR_CODE if name == "color" else _TYPE_CODES[type(value)]
            text = str(value).lower()
            rows.append([name, code if IS_0_9_16 else code - 1, text, [text], True, False])
        return [uid, self.id, self.id.replace(".", ","), rows]


def _standing(length: float, width: float, height: float) -> Box:
    """Vehicles and props have their origin on the ground."""
    return Box(Vec(0.0, 0.0, height / 2), Vec(length / 2, width / 2, height / 2))


def _vehicle(name: str, base_type: str, length: float, width: float, height: float) -> Blueprint:
    attributes: dict[str, Value] = {
        "base_type": base_type,
        "special_type": "",
        "generation": 2 if name.endswith("2020") else 1,
        "number_of_wheels": 2 if base_type in ("bicycle", "motorcycle") else 4,
        "has_lights": True,
        "has_dynamic_doors": True,
        "color": "128,128,128",
    }
    tag = {"truck": 15, "motorcycle": 18, "bicycle": 19}.get(base_type, 14)
    return Blueprint(f"vehicle.{name}", _standing(length, width, height), bytes([tag]), attributes)


def _sensor(name: str, **attributes: Value) -> Blueprint:
    return Blueprint(f"sensor.{name}", attributes={"sensor_tick": 0.0, **attributes})


def _zeros(*names: str) -> dict[str, Value]:
    """Attributes that clients set and the stand-in ignores."""
    return dict.fromkeys(names, 0.0)


_CAMERA: dict[str, Value] = {"image_size_x": 800, "image_size_y": 600, "fov": 90.0}
_CAMERA |= _zeros("lens_circle_multiplier", "lens_circle_falloff")
_CAMERA |= _zeros("chromatic_aberration_intensity", "chromatic_aberration_offset")
_GNSS = _zeros(*(f"noise_{a}_{b}" for a in ("alt", "lat", "lon") for b in ("stddev", "bias")))
_IMU = _zeros(*(f"noise_{a}_stddev_{b}" for a in ("accel", "gyro") for b in "xyz"))
_LIDAR: dict[str, Value] = {
    "channels": 32,
    "range": 10.0,
    "rotation_frequency": 10.0,
    "upper_fov": 10.0,
    "lower_fov": -30.0,
    "horizontal_fov": 360.0,
    "points_per_second": 56000,
    "atmosphere_attenuation_rate": 0.004,
    "dropoff_general_rate": 0.45,
    "dropoff_intensity_limit": 0.8,
    "dropoff_zero_intensity": 0.4,
    "noise_stddev": 0.0,
}

LIBRARY: dict[str, Blueprint] = {
    blueprint.id: blueprint
    for blueprint in (
        _vehicle("lincoln.mkz_2017", "car", 4.90, 2.13, 1.51),
        _vehicle("lincoln.mkz_2020", "car", 4.89, 1.84, 1.49),
        _vehicle("tesla.model3", "car", 4.79, 2.16, 1.49),
        _vehicle("audi.tt", "car", 4.18, 1.99, 1.39),
        _vehicle("nissan.micra", "car", 3.63, 1.85, 1.50),
        _vehicle("nissan.patrol", "car", 4.60, 1.93, 1.85),
        _vehicle("micro.microlino", "car", 2.21, 1.48, 1.38),
        _vehicle("audi.a2", "car", 3.71, 1.79, 1.55),
        _vehicle("citroen.c3", "car", 3.99, 1.85, 1.62),
        _vehicle("seat.leon", "car", 4.19, 1.82, 1.47),
        _vehicle("toyota.prius", "car", 4.51, 2.01, 1.52),
        _vehicle("mercedes.coupe_2020", "car", 4.67, 1.81, 1.44),
        _vehicle("mercedes.sprinter", "van", 5.92, 1.99, 2.56),
        _vehicle("carlamotors.firetruck", "truck", 8.47, 2.89, 3.83),
        _vehicle("mitsubishi.fusorosa", "bus", 10.27, 3.94, 4.25),
        _vehicle("yamaha.yzf", "motorcycle", 2.19, 0.87, 1.53),
        _vehicle("volkswagen.t2", "van", 4.48, 2.07, 2.04),
        _vehicle("carlamotors.carlacola", "truck", 5.20, 2.61, 2.47),
        _vehicle("kawasaki.ninja", "motorcycle", 2.04, 0.80, 1.52),
        _vehicle("diamondback.century", "bicycle", 1.66, 0.58, 1.62),
        # A walker's origin is the centre of its box, not its feet.
        Blueprint(
            "walker.pedestrian.0001",
            Box(Vec(), Vec(0.19, 0.19, 0.93)),
            bytes([12]),
            {"is_invincible": True, "generation": 1, "age": "adult"},
        ),
        Blueprint("static.prop.constructioncone", _standing(0.48, 0.48, 0.71), bytes([21])),
        Blueprint("static.prop.container", _standing(1.9, 1.0, 1.7), bytes([21])),
        Blueprint("static.prop.streetbarrier", _standing(1.2, 0.4, 1.1), bytes([21])),
        Blueprint("static.prop.vendingmachine", _standing(1.1, 0.9, 2.1), bytes([21])),
        Blueprint("static.pole", _standing(0.3, 0.3, 5.0), bytes([6])),  # stands for a town's scenery
        Blueprint("static.unknown", _standing(5.0, 0.3, 0.15), bytes([0])),  # stands for a generated road's kerb
        Blueprint(
            "static.trigger.friction",
            attributes=_zeros("friction", "extent_x", "extent_y", "extent_z"),
        ),
        _sensor("camera.rgb", **_CAMERA),
        _sensor("camera.depth", **_CAMERA),
        _sensor("camera.semantic_segmentation", **_CAMERA),
        _sensor("camera.instance_segmentation", **_CAMERA),
        _sensor("camera.dvs", **_CAMERA),
        _sensor("lidar.ray_cast", **_LIDAR),
        _sensor("lidar.ray_cast_semantic", **dict(list(_LIDAR.items())[:7])),
        _sensor("other.radar", horizontal_fov=30.0, vertical_fov=30.0, points_per_second=1500, range=100.0),
        _sensor("other.obstacle"),
        _sensor("other.gnss", **_GNSS),
        _sensor("other.imu", **_IMU),
        _sensor("other.collision"),
        _sensor("other.lane_invasion"),  # computed by the client itself
    )
}
