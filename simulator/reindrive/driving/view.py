"""What the report draws for one episode. It is a script, as a page opened from disk may load nothing else."""

import base64
import json
import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from reindrive.driving.simulation import Simulation
from reindrive_scenarios.road.curve import composed, relative, stacked
from reindrive_scene.geometry import Array
from reindrive_scene.ground import CELL

_MARGIN = 30.0
_MAX_PIXELS = 1_000_000
_NEAR = 80.0
_COLOURS = np.array([(245, 245, 245), (208, 222, 214), (188, 182, 178), (76, 70, 70)], np.uint8)
"""BGR. The report tells them apart by their red, and paints them in its own colours."""
_UNSEEN, _VERGE, _DRIVABLE, _WALL = range(4)


def write_view(path: Path, run: Simulation) -> None:
    """Positions are in axes in which the episode runs to the right."""
    route = run.route.curve.at(np.arange(0, run.route.length + 0.5))
    poses2d = np.array([moment.vehicle.pose2d for moment in run.moments])
    east, north, _ = run.route.curve.at(max(run.route.goal, 10.0)) - route[0]
    frame = np.array([*route[0, :2], math.atan2(north, east)])
    ego = relative(frame, poses2d)
    series = {
        "time": [moment.time for moment in run.moments],
        "speed": [moment.vehicle.speed for moment in run.moments],
        "acceleration": [moment.vehicle.acceleration for moment in run.moments],
        "time_to_collision": [moment.time_to_collision for moment in run.moments],
        "gap": [moment.gap for moment in run.moments],
        "offset": [moment.offset for moment in run.moments],
    }
    view = {
        "series": {
            name: [round(each, 3) if math.isfinite(each) else None for each in row] for name, row in series.items()
        },
        "ego": {"size": list(run.staging.ego_size[:2]), "places": ego.round(3).tolist()},
        "route": relative(frame, route)[:, :2].round(2).tolist(),
        "actors": _actors(run, frame),
        "ground": _ground(run, frame, ego[:, :2].min(axis=0) - _MARGIN, ego[:, :2].max(axis=0) + _MARGIN),
    }
    path.write_text(f"showView({json.dumps(view, separators=(',', ':'))});\n")


def _actors(run: Simulation, frame: Array) -> list[dict[str, Any]]:
    """Each one's `moves` are a row and the place that it has from then on, or a row alone when it is gone."""
    actors: dict[str, dict[str, Any]] = {}
    for row, moment in enumerate(run.moments):
        assert moment.others is not None
        others, shown = moment.others, {}
        poses2d = relative(frame, others.poses2d).round(2).tolist()
        for index in np.flatnonzero(np.hypot(*(others.poses2d - moment.vehicle.pose2d)[:, :2].T) < _NEAR):
            name = others.ids[index]
            shown[name] = poses2d[index]
            if name not in actors:
                size = others.sizes[index, :2].round(2).tolist()
                actors[name] = {"id": name, "size": size, "own": name in run.staging.actor_ids, "moves": []}
        for name, actor in actors.items():
            if not actor["moves"] or actor["moves"][-1][1:] != shown.get(name, []):
                actor["moves"].append([row, *shown.get(name, [])])
    return list(actors.values())


def _ground(run: Simulation, frame: Array, low: Array, high: Array) -> dict[str, Any]:
    cell = max(CELL, math.sqrt(np.prod(high - low) / _MAX_PIXELS))
    columns, rows = (np.arange(start + cell / 2, end, cell) for start, end in zip(low, high, strict=True))
    xy, street = composed(frame, stacked(*np.meshgrid(columns, rows), 0)), run.staging.street
    kinds = np.where(street.free_distance(xy) > 0, _VERGE, _UNSEEN)
    kinds[run.staging.drivable_area.contains(xy)] = _DRIVABLE
    kinds[street.ground.blocked(xy)] = _WALL
    png = cv2.imencode(".png", _COLOURS[kinds], [cv2.IMWRITE_PNG_COMPRESSION, 6])[1]
    box = [*low.tolist(), cell * len(columns), cell * len(rows)]
    return {"png": base64.b64encode(png.tobytes()).decode(), "box": [round(each, 3) for each in box]}
