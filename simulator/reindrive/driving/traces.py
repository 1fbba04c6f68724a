"""An episode's tables: the ego in trace.csv and everyone else in actors.csv, at the same times and in the same axes."""

import csv
import math
from pathlib import Path

import numpy as np

from reindrive.driving.simulation import Simulation
from reindrive_scene.support.tables import csv_text

_OF_THE_VEHICLE = ("x", "y", "yaw", "speed", "acceleration", "steering")
_OF_THE_MOMENT = ("station", "offset", "time_to_collision", "gap", "on_road")


def write_traces(folder: Path, run: Simulation) -> None:
    _write_ego(folder / "trace.csv", run)
    _write_actors(folder / "actors.csv", run)


def _write_ego(path: Path, run: Simulation) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["time", *_OF_THE_VEHICLE, *_OF_THE_MOMENT])
        for moment in run.moments:
            values = [moment.time, *(getattr(moment.vehicle, name) for name in _OF_THE_VEHICLE)]
            values += [getattr(moment, name) for name in _OF_THE_MOMENT]
            writer.writerow("" if math.isinf(each) else round(each, 4) + 0 for each in values)


def _write_actors(path: Path, run: Simulation) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["time", "id", "kind", "source", "x", "y", "yaw", "speed", "length", "width"])
        for moment in run.moments:
            others = moment.others
            assert others is not None
            numbers = np.column_stack([others.poses2d, np.hypot(*others.velocities.T), others.sizes[:, :2]])
            for name, row in zip(others.ids, (numbers.round(3) + 0.0).tolist(), strict=True):
                source = "scenario" if name in run.staging.actor_ids else "recorded"
                writer.writerow([round(moment.time, 4), csv_text(name), run.kinds[name], source, *row])
