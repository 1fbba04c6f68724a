"""The map expansion, which is flat: nuScenes' poses have no height either."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from reindrive_scene.geometry import Array
from reindrive_scene.logs.log import MapFeature
from reindrive_scene.logs.nuscenes.tables import Row, read_json, understood

LANE_STEP = 1.0
_TURNS = {"L": 1.0, "S": 0.0, "R": -1.0}


def read_map(path: Path) -> list[MapFeature]:
    """A whole city's features."""
    layers = read_json(path)
    with understood(path):
        return list(_features(layers))


def _features(layers: Row) -> Iterator[MapFeature]:
    nodes = {node["token"]: (node["x"], node["y"], 0.0) for node in layers["node"]}
    lines, polygons = ({row["token"]: row for row in layers[name]} for name in ("line", "polygon"))

    def through(tokens: list[str]) -> Array:
        return np.reshape([nodes[token] for token in tokens], (-1, 3))

    # Releases before 1.2 have no centre lines.
    for token, paths in layers.get("arcline_path_3", {}).items():
        if paths:
            yield MapFeature(id=token, kind="lane", points=_centre_line(paths))
    for row in (*layers["road_divider"], *layers["lane_divider"]):
        yield MapFeature(id=row["token"], kind="road_line", points=through(lines[row["line_token"]]["node_tokens"]))
    for row in layers["ped_crossing"]:
        outline = polygons[row["polygon_token"]]["exterior_node_tokens"]
        yield MapFeature(id=row["token"], kind="crosswalk", points=through(outline))
    for token in (token for area in layers["drivable_area"] for token in area["polygon_tokens"] if token):
        rings = [polygons[token]["exterior_node_tokens"], *(hole["node_tokens"] for hole in polygons[token]["holes"])]
        for index, ring in enumerate(rings):
            yield MapFeature(id=f"{token}-{index}", kind="road_edge", points=through(ring + ring[:1]))


def _centre_line(paths: list[Row]) -> Array:
    """Each path is three pieces that turn left or right at its radius, or go straight."""
    parts = [np.array([complex(*paths[0]["start_pose"][:2])])]
    for path in paths:
        x, y, yaw = path["start_pose"]
        start = complex(x, y)
        for turn, length in zip(path["shape"], path["segment_length"], strict=True):
            if length > 1e-3:
                along = np.linspace(0, length, math.ceil(length / LANE_STEP) + 1)[1:]
                turned = along * _TURNS[turn] / path["radius"]
                parts.append(start + along * np.sinc(turned / math.tau) * np.exp(1j * (yaw + turned / 2)))
                start, yaw = parts[-1][-1], yaw + turned[-1]
    line = np.concatenate(parts)
    return np.column_stack([line.real, line.imag, np.zeros(len(line))])
