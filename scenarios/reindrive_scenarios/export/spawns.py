"""Which CARLA blueprint stands for each exported actor. CARLA refuses to spawn one that touches another."""

import math

import numpy as np

from reindrive_scenarios.road.boxes import overlaps
from reindrive_scene.geometry import Array, Size
from reindrive_scene.state import Kind

BLUEPRINTS = {
    Kind.CAR: {
        "vehicle.micro.microlino": (2.21, 1.48, 1.38),
        "vehicle.nissan.micra": (3.63, 1.85, 1.50),
        "vehicle.audi.a2": (3.71, 1.79, 1.55),
        "vehicle.citroen.c3": (3.99, 1.85, 1.62),
        "vehicle.seat.leon": (4.19, 1.82, 1.47),
        "vehicle.toyota.prius": (4.51, 2.01, 1.52),
        "vehicle.nissan.patrol": (4.60, 1.93, 1.85),
        "vehicle.mercedes.coupe_2020": (4.67, 1.81, 1.44),
        "vehicle.lincoln.mkz_2020": (4.89, 1.84, 1.49),
        "vehicle.lincoln.mkz_2017": (4.90, 2.13, 1.51),
    },
    Kind.VAN: {"vehicle.volkswagen.t2": (4.48, 2.07, 2.04), "vehicle.mercedes.sprinter": (5.92, 1.99, 2.56)},
    Kind.TRUCK: {
        "vehicle.carlamotors.carlacola": (5.20, 2.63, 2.47),
        "vehicle.carlamotors.firetruck": (8.47, 2.89, 3.83),
    },
    Kind.BUS: {"vehicle.mitsubishi.fusorosa": (10.27, 3.94, 4.25)},
    Kind.MOTORCYCLE: {"vehicle.yamaha.yzf": (2.19, 0.87, 1.53)},
    Kind.CYCLIST: {"vehicle.diamondback.century": (1.66, 0.58, 1.62)},
    Kind.PEDESTRIAN: {"walker.pedestrian.0001": (0.38, 0.38, 1.86)},
    Kind.OBSTACLE: {
        "static.prop.constructioncone": (0.48, 0.48, 0.71),
        "static.prop.streetbarrier": (1.21, 0.37, 1.07),
    },
}
"""Length, width and height. The vehicles' are from blueprint_sizes_vehicle.json in CARLA's NuRec example."""
_OFF_CENTRE = {"vehicle.mitsubishi.fusorosa": 0.45, "vehicle.carlamotors.firetruck": 0.25}
"""Metres from the origin to the box's centre, where the margin does not cover it."""
_MARGIN = 0.1
_SLACK = 0.3
"""How much further from the actor's size than the nearest blueprint another may be."""
WAITING_DEPTH = 200.0
"""An actor that is out of the scene waits underground, as in ScenarioRunner's own scenarios."""
_STOREY = 10.0


class Spawns:
    """Gives out room to spawn in, first come first served."""

    def __init__(self) -> None:
        self._taken = np.zeros((0, 6))
        """Rows of x, y, heading, z, length and width."""

    def claim(self, kind: Kind, size: Size, x: float, y: float, z: float, heading: float) -> tuple[str, float]:
        """A blueprint of about this size, and the height at which it touches nobody: `z`, or else underground."""
        models = BLUEPRINTS[kind]
        size_errors = {model: math.dist(known, size) for model, known in models.items()}
        ranked = sorted(models, key=size_errors.__getitem__)
        for model in ranked:
            row = np.array([x, y, heading, z, *_footprint(kind, model)])
            if size_errors[model] <= size_errors[ranked[0]] + _SLACK and self._is_free(row):
                break
        else:
            model = ranked[0]
            row = np.array([x, y, heading, z - WAITING_DEPTH, *_footprint(kind, model)])
            while not self._is_free(row):
                row[3] -= _STOREY
        self._taken = np.vstack([self._taken, row])
        return model, float(row[3])

    def _is_free(self, row: Array) -> bool:
        level = self._taken[np.abs(self._taken[:, 3] - row[3]) < _STOREY]
        return not overlaps(row[:3], row[4:], level[:, :3], level[:, 4:]).any()


def _footprint(kind: Kind, model: str) -> Array:
    return np.add(BLUEPRINTS[kind][model][:2], 2 * (_MARGIN + _OFF_CENTRE.get(model, 0.0)))
